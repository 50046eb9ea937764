"""Which kind of table X is, and how to get at its rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np
from narwhals import dependencies as libraries
from scipy import sparse
from sklearn.utils import check_array

from sklearn_mlp_mdn._utils.arrays import Array, Table, chunks

# A dense, memory-mapped or CSR matrix of numbers.
Matrix: TypeAlias = Table

# Twice the width of scikit-learn's hashing vectorisers.
MAX_COLUMNS = 2**21
# From here on, float64 cannot hold every whole number.
WIDE = 2**53


def is_wide(values: Array) -> bool:
    """Tell whether float64 may have rounded some of these whole numbers."""
    return bool((np.abs(values) >= WIDE).any())


def take_rows(matrix: Matrix, rows: slice | Array) -> Array:
    """Return some rows as a dense float64 copy."""
    part = matrix[rows]
    dense = part if isinstance(part, np.ndarray) else part.toarray()
    return np.array(dense, np.float64)


def dense_columns(matrix: Matrix, columns: Array) -> Iterator[Array]:
    """Yield these columns one at a time, in float64."""
    matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
    for part in chunks(len(columns), matrix.shape[0]):
        yield from take_rows(matrix[:, columns[part]], slice(None)).T


def is_out_of_core(matrix: Matrix) -> bool:
    """Tell whether a matrix is sparse or memory-mapped, so must not be made dense."""
    while isinstance(matrix, np.ndarray) and not isinstance(matrix, np.memmap):
        matrix = matrix.base
    return isinstance(matrix, np.memmap) or sparse.issparse(matrix)


def is_frame(X: Table) -> bool:
    return (
        libraries.is_pandas_like_dataframe(X)
        or libraries.is_polars_dataframe(X)
        or libraries.is_pyarrow_table(X)
    )


def frame_columns(X: Table) -> tuple[Any, ...] | None:
    """Return the names of a frame's columns."""
    if isinstance(X, np.ndarray):
        return None
    # As in ReadTable.cells, narwhals would slow the prediction of one row.
    if libraries.is_pandas_like_dataframe(X):
        return tuple(X.columns.tolist())
    if libraries.is_polars_dataframe(X):
        return tuple(X.columns)
    return tuple(X.column_names) if libraries.is_pyarrow_table(X) else None


def string_names(X: Table) -> tuple[str, ...] | None:
    """Return the names of a frame's columns, if all of them are strings."""
    names = frame_columns(X)
    return names if names and all(type(name) is str for name in names) else None


def check_names(names: Sequence[str], known: Sequence[str]) -> None:
    """Refuse other columns than fit saw, in scikit-learn's words.

    scikit-learn's check does not see the names of every kind of frame in all
    its versions.
    """
    lines = []
    for heading, odd in [
        ("unseen at fit time", sorted(set(names) - set(known))),
        ("seen at fit time, yet now missing", sorted(set(known) - set(names))),
    ]:
        if odd:
            shown = odd if len(odd) <= 5 else [*odd[:5], "..."]
            lines += [f"Feature names {heading}:", *(f"- {name}" for name in shown)]
    moved = [pair for pair in zip_longest(names, known) if pair[0] != pair[1]]
    if moved and not lines:
        lines = [
            "Feature names must be in the same order as they were in fit.",
            f"X has {moved[0][0]!r} where fit saw {moved[0][1]!r}. Select the columns "
            "in the order of feature_names_in_.",
        ]
    if lines:
        first = "The feature names should match those that were passed during fit."
        raise ValueError("\n".join([first, *lines, ""]))


@dataclass(frozen=True)
class ReadTable:
    """A numeric matrix, never copied; or a frame or object array, to read by column."""

    data: Table
    by_column: bool

    def __len__(self) -> int:
        return self.data.shape[0]

    def cells(self) -> Array:
        """Return the table as an array of Python objects."""
        X = self.data
        # For a row of 80 columns, narwhals takes 300 times as long as pandas does,
        # 8 times as long as polars, and 3 times as long as Arrow.
        if libraries.is_pandas_like_dataframe(X):
            return X.to_numpy(dtype=object)
        if libraries.is_polars_dataframe(X):
            cells = (cell for row in X.rows() for cell in row)
        elif libraries.is_pyarrow_table(X):
            columns = [column.to_pylist() for column in X.columns]
            cells = (cell for row in zip(*columns, strict=True) for cell in row)
        else:
            # NumPy would turn nanoseconds into plain integers.
            return X if X.dtype.kind in "mM" else X.astype(object)
        return np.fromiter(cells, object).reshape(X.shape)


def _refuse_unconverted(X: Table) -> None:
    """Refuse a table that is lazy or not yet a frame, and say how to convert it."""
    kind = f"a {type(X).__name__}"
    if isinstance(X, Mapping) and not sparse.issparse(X):
        remedy = "pandas.DataFrame(X), or pandas.DataFrame([X]) if it is one row"
    elif isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        kind, remedy = f"{kind} of dicts", "pandas.DataFrame(X)"
    elif isinstance(X, np.ndarray) and X.dtype.names:
        kind, remedy = "a structured array", "pandas.DataFrame(X)"
    elif libraries.is_polars_lazyframe(X):
        remedy = "X.collect()"
    elif libraries.is_dask_dataframe(X):
        kind = "a Dask frame"
        remedy = "X.compute(), or pass its partitions one by one to partial_fit"
    else:
        return
    raise TypeError(f"X is {kind}, not an array or a frame in memory. Use {remedy}.")


def read_table(X: Table) -> ReadTable:
    """Check a table's shape, and find out how its cells have to be read."""
    table = _read_table(X)
    if table.data.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"X has {table.data.shape[1]:,} columns, over the limit of "
            f"{MAX_COLUMNS:,}: each needs a weight for every unit of the first layer. "
            "Select or compress them first, for example with TruncatedSVD."
        )
    return table


def _read_table(X: Table) -> ReadTable:
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size:
        return ReadTable(X, False)  # check_array would take longer than one prediction.
    if (arrow := libraries.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(
                f"X is an empty frame of shape {X.shape}. If it came from a file, "
                "check the separator and the header."
            )
        return ReadTable(X, True)
    _refuse_unconverted(X)
    if isinstance(X, list | tuple):
        array = np.asarray(X)
        # NumPy would turn the numbers beside a string into strings, and round the long
        # integers beside a float.
        kind = array.dtype.kind
        is_changed = kind in "US" or (array.dtype == np.float64 and is_wide(array))
        X = np.array(X, dtype=object) if is_changed else array
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    X = check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"
    )
    return ReadTable(X, X.dtype.kind not in "biuf")
