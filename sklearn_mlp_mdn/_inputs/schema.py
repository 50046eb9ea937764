"""Which columns a table has, and which of them hold categories."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.preprocessing import OrdinalEncoder
from sklearn.utils import check_array

from sklearn_mlp_mdn._arrays import Array, Table, chunks
from sklearn_mlp_mdn._inputs.columns import (
    MISSING,
    Column,
    as_labels,
    describe_column,
    is_frame,
    iter_columns,
    refuse_ambiguous_text,
    spells_a_number,
)

# A dense, memory-mapped or CSR matrix of numbers.
Matrix: TypeAlias = Table

MAX_CATEGORIES = 100
# In fewer rows than this, a value that occurs once is neither rare nor suspect.
MIN_ROWS_FOR_IDENTIFIER = 50


def take_rows(matrix: Matrix, rows: slice | Array) -> Array:
    """Return some rows as a dense float64 copy."""
    part = matrix[rows]
    dense = part if isinstance(part, np.ndarray) else part.toarray()
    return np.array(dense, np.float64)


def is_out_of_core(matrix: Matrix) -> bool:
    """Tell whether a dense copy in memory is what the user set out to avoid."""
    while isinstance(matrix, np.ndarray) and not isinstance(matrix, np.memmap):
        matrix = matrix.base
    return isinstance(matrix, np.memmap) or sparse.issparse(matrix)


@dataclass(frozen=True)
class ReadTable:
    """A numeric matrix, never copied; or a frame or object array, to read by column."""

    data: Table
    by_column: bool

    def __len__(self) -> int:
        return self.data.shape[0]


def read_table(X: Table) -> ReadTable:
    """Check a table's shape, and find out how its cells have to be read."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and X.size:
        return ReadTable(X, False)  # check_array would take longer than one prediction.
    if is_frame(X):
        if 0 in X.shape:
            raise ValueError(
                f"X is an empty frame of shape {X.shape}. If it came from a file, "
                "check the separator and the header."
            )
        return ReadTable(X, True)
    if isinstance(X, list | tuple):
        array = np.asarray(X)
        # NumPy would turn the numbers beside a string into strings.
        X = np.array(X, dtype=object) if array.dtype.kind in "US" else array
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    X = check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X"
    )
    return ReadTable(X, X.dtype.kind not in "biuf")


def _warn_if_identifier(column: Column, values: Array) -> None:
    if len(values) < MIN_ROWS_FOR_IDENTIFIER:
        return
    if column.kind == "number":
        # Whole numbers, all different, that fill most of their range.
        suspect = bool(np.isfinite(values).all()) and not (values % 1).any()
        suspect = suspect and np.ptp(values) < 2 * len(values)
        suspect = suspect and len(np.unique(values)) == len(values)
    else:
        suspect = len(set(values)) > 0.9 * len(values)
    if suspect:
        warnings.warn(
            f"{column.name} looks like an identifier: nearly every row has its own "
            "value. It says nothing about new rows, or it leaks their order; drop it.",
            UserWarning,
            stacklevel=2,
        )


def _learn_categories(labels: Array, weights: Array) -> list[str]:
    """Return the labels that are common enough to learn about."""
    least = 2 if len(labels) >= MIN_ROWS_FOR_IDENTIFIER else 1
    encoder = OrdinalEncoder(min_frequency=least, max_categories=MAX_CATEGORIES)
    # A row of weight 2 is no rarer than two rows.
    encoder.fit(np.concatenate([labels, labels[weights >= 2]])[:, None])
    (found,), (rare,) = encoder.categories_, encoder.infrequent_categories_
    return sorted(set(found) - set(() if rare is None else rare))


@dataclass(frozen=True)
class Schema:
    """The categories of each column, or None for a column of numbers."""

    categories: list[list[str] | None]

    @classmethod
    def learn(cls, table: ReadTable, rows: Array, weights: Array) -> Self:
        if not table.by_column:
            return cls([None] * table.data.shape[1])
        categories = []
        for column in iter_columns(table.data):
            values = column.values[rows]
            if column.kind == "text":
                refuse_ambiguous_text(column.name, values)
            _warn_if_identifier(column, values)
            categories.append(
                None
                if column.kind == "number"
                else _learn_categories(values, weights[rows])
            )
        return cls(categories)

    @cached_property
    def _encoders(self) -> dict[int, OrdinalEncoder]:
        """One per categorical column. Rare and unseen labels share the last code."""
        encoders = {}
        for j, known in enumerate(self.categories):
            if known:
                encoder = OrdinalEncoder(
                    handle_unknown="use_encoded_value", unknown_value=len(known)
                )
                encoder.set_output(transform="default")  # Whatever the global setting.
                encoders[j] = encoder.fit(np.array(known, dtype=object)[:, None])
        return encoders

    def to_matrix(self, table: ReadTable) -> Matrix:
        """Return the table with each label replaced by its code."""
        X = table.data
        if table.by_column or any(known is not None for known in self.categories):
            matrix = np.empty(X.shape)
            dense = X.toarray() if sparse.issparse(X) else X
            for j, column in enumerate(iter_columns(dense)):
                matrix[:, j] = self._convert(j, column)
        else:
            matrix = X
        _refuse_infinity(matrix, list(X.columns) if is_frame(X) else None)
        return matrix

    def _convert(self, j: int, column: Column) -> Array | float:
        known, values = self.categories[j], column.values
        if known is None:
            if column.kind == "number":
                return values
            present = values[values != MISSING]
            if len(present):
                raise ValueError(
                    f"{column.name} held numbers in training, but now holds text or "
                    f"categories, such as {max(present)!r}. Convert it to numbers."
                )
            return np.nan
        if not known:
            return 0.0
        if column.kind == "number":
            values = as_labels(values)
            was_text = not any(map(spells_a_number, known))
            if was_text and {"True", "False"} >= set(known) - {MISSING}:
                values = np.select(
                    [values == "1", values == "0"], ["True", "False"], values
                )
            elif was_text and (values != MISSING).any():
                raise ValueError(
                    f"{column.name} held categories such as {known[-1]!r} in training, "
                    "but now holds numbers. Pass the same columns in the same order."
                )
        return self._encoders[j].transform(values[:, None])[:, 0]


def _refuse_infinity(matrix: Matrix, names: list[object] | None) -> None:
    if isinstance(matrix, np.ndarray):
        for rows in chunks(*matrix.shape):
            infinite = np.isinf(matrix[rows])
            if infinite.any():
                found = np.nonzero(infinite)[1]
                break
        else:
            return
    else:
        found = matrix.indices[np.isinf(matrix.data)]
    if len(found):
        raise ValueError(
            f"{describe_column(names, int(found[0]))} contains infinity. Replace it "
            "with a finite number, or with NaN to mark it as missing."
        )
