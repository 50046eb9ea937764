"""Which rows calibrate a conformal model. They must be as new to it as future rows."""

import math
from collections.abc import Hashable, Iterable, Iterator
from hashlib import blake2b
from itertools import pairwise, starmap
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, TimeSeriesSplit
from sklearn.utils import _safe_indexing

from sklearn_mlp_mdn._compose.pipeline import unwrap
from sklearn_mlp_mdn._data.groups import read_groups
from sklearn_mlp_mdn._data.hashing import hash_labels
from sklearn_mlp_mdn._data.repeats import Design, count_draws
from sklearn_mlp_mdn._recipe import MIN_DISTINCT_ROWS
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES, Array, Table, chunks


def _number(keys: Iterable[Hashable]) -> Array:
    """Number the distinct keys in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), int)


def number_groups(groups: ArrayLike | None, n_rows: int) -> Array | None:
    """Return a number for each row's group, if there are groups."""
    labels = read_groups(groups, n_rows)
    return None if labels is None else _number(hash_labels(labels).tolist())


def _contents(table: Table, rows: Array) -> Iterator[bytes]:
    """Spell out some rows of anything that a pipeline may take, documents included."""
    if sparse.issparse(table):
        matrix = table.tocsr()[rows].sorted_indices()
        for cells in starmap(slice, pairwise(matrix.indptr)):
            yield matrix.indices[cells].tobytes() + matrix.data[cells].tobytes()
        return
    dtype = None if hasattr(table, "shape") else object
    for part in chunks(len(rows), math.prod(getattr(table, "shape", ())[1:])):
        block = np.asarray(_safe_indexing(table, rows[part]), dtype=dtype)
        for row in block.reshape(len(block), -1):
            yield repr(row.tolist()).encode() if row.dtype == object else row.tobytes()


def _rank(table: Table, rows: Array) -> Array:
    """Number the distinct rows by their contents alone, whatever their order."""
    hashes = (blake2b(row, digest_size=8).digest() for row in _contents(table, rows))
    return np.unique(np.fromiter(hashes, "S8"), return_inverse=True)[1]


def _design(X: Table, patterns: Array) -> Design:
    """Read the columns of anything that has some, with labels as numbers."""
    shape = np.shape(_safe_indexing(X, patterns[:1]))
    if len(shape) != 2 or len(patterns) * math.prod(shape) > 8 * CHUNK_VALUES:
        return Design()
    block = _safe_indexing(X, patterns)
    cells = block.toarray() if sparse.issparse(block) else np.asarray(block, object)
    is_label = np.array([not all(isinstance(c, Real) for c in col) for col in cells.T])
    columns = [
        _number(map(repr, column)) if labelled else column
        for column, labelled in zip(cells.T, is_label, strict=True)
    ]
    return Design.of(np.array(columns, float).T, is_label)


def find_copies(X: Table, y: Table, rows: Array) -> Array | None:
    """Return a number for each of `rows` that its copies share, or None for no copies.

    A tiny table is always numbered, so that its split is the same whether rows are
    repeated or weighted.
    """
    targets, is_tiny = _rank(y, rows), len(rows) < MIN_DISTINCT_ROWS
    if targets.max() == len(rows) - 1 and not is_tiny:
        return None
    inputs = _rank(X, rows)
    _, first, pairs, counts = np.unique_all(inputs * len(rows) + targets)
    if len(first) == len(rows):
        return pairs if is_tiny else None
    design = _design(X, rows[np.unique(inputs, return_index=True)[1]])
    draws, _ = count_draws(inputs[first], targets[first], counts, design)
    # Of a row's repeats, each in turn is one of its draws.
    order, rank = np.argsort(pairs, kind="stable"), np.empty(len(rows), np.intp)
    rank[order] = np.arange(len(rows))
    units = pairs * len(rows) + rank % np.maximum(draws, 1)[pairs]
    return units if is_tiny or len(np.unique(units)) < len(rows) else None


def is_in_time_order(estimator: Any) -> bool:
    """Tell whether any part of the estimator validates on later rows."""
    return any(
        isinstance(value, TimeSeriesSplit)
        or (key.endswith("validation_split") and value == "last")
        for key, value in estimator.get_params(deep=True).items()
    )


def has_found_runs(fitted: Any) -> bool:
    """Tell whether a fitted network's rows proved to resemble their neighbours."""
    model = getattr(unwrap(fitted)[1], "_model", None)
    return model is not None and model.progress.has_runs


def split_for_calibration(
    in_order: bool,
    X: Table,
    y: Table,
    rows: Array,
    groups: Array | None,
    fraction: float,
    random_state: Any,
) -> tuple[Array, Array]:
    """Return the `rows` that train and those that calibrate, if `in_order` the last."""
    units = None if groups is None else groups[rows]
    if groups is None and not in_order:
        units = find_copies(X, y, rows)
    n_units = len(rows if units is None else np.unique(units))
    n_held = math.ceil(fraction * n_units)
    if n_held == n_units:
        found = f"{n_units} {'sample' if groups is None else 'group'}(s)"
        raise ValueError(
            f"calibration_fraction={fraction} of {found} leaves nothing to train on. "
            "Add data, or lower calibration_fraction."
        )
    if in_order:
        from_the_end = _number((rows if units is None else units)[::-1].tolist())[::-1]
        return rows[from_the_end >= n_held], rows[from_the_end < n_held]
    kind = ShuffleSplit if units is None else GroupShuffleSplit
    splitter = kind(1, test_size=n_held, random_state=random_state)
    train, held = next(splitter.split(rows, groups=units))
    return np.sort(rows[train]), rows[held]
