"""Which rows calibrate a conformal model. They must be as new to it as future rows."""

import math
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, TimeSeriesSplit
from sklearn.utils import _safe_indexing

from sklearn_mlp_mdn._arrays import Array, Table, chunks
from sklearn_mlp_mdn._fitting.hashing import hash_labels
from sklearn_mlp_mdn._fitting.split import read_groups
from sklearn_mlp_mdn._recipe import MIN_DISTINCT_ROWS


def _number(keys: Iterable[Hashable]) -> Array:
    """Number the distinct keys in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), int)


def number_groups(groups: ArrayLike | None, n_rows: int) -> Array | None:
    """Return a number for each row's group, if there are groups."""
    labels = read_groups(groups, n_rows)
    return None if labels is None else _number(hash_labels(labels).tolist())


def _hashes(table: Table, rows: Array) -> Iterator[int]:
    """Hash some rows of anything that a pipeline may take, documents included."""
    if sparse.issparse(table):
        matrix = table.tocsr()[rows].sorted_indices()
        for cells in starmap(slice, pairwise(matrix.indptr)):
            yield hash((matrix.indices[cells].tobytes(), matrix.data[cells].tobytes()))
        return
    dtype = None if hasattr(table, "shape") else object
    for part in chunks(len(rows), math.prod(getattr(table, "shape", ())[1:])):
        block = np.asarray(_safe_indexing(table, rows[part]), dtype=dtype)
        for row in block.reshape(len(block), -1):
            yield hash(repr(row.tolist()) if row.dtype == object else row.tobytes())


def find_copies(X: Table, y: Table, rows: Array) -> Array:
    """Return a number for each of `rows`, which its copies share.

    Equal rows are a coincidence, and no copies, if their inputs also occur with
    another target and their target with other inputs, as in a table of counts.
    """
    own, targets = np.arange(len(rows)), _number(_hashes(y, rows))
    if targets.max() == own[-1]:
        return own
    inputs = _number(_hashes(X, rows))
    _, first, pairs = np.unique(
        inputs * len(rows) + targets, return_index=True, return_inverse=True
    )
    if len(first) < MIN_DISTINCT_ROWS:  # A few patterns, which new rows will repeat.
        return own
    varies = [np.bincount(side[first])[side] > 1 for side in (inputs, targets)]
    return np.where(varies[0] & varies[1], own, first[pairs])


def is_in_time_order(estimator: Any) -> bool:
    """Tell whether any part of the estimator validates on later rows."""
    return any(
        isinstance(value, TimeSeriesSplit)
        or (key.endswith("validation_split") and value == "last")
        for key, value in estimator.get_params(deep=True).items()
    )


def split_for_calibration(
    estimator: Any,
    X: Table,
    y: Table,
    rows: Array,
    groups: Array | None,
    fraction: float,
    random_state: Any,
) -> tuple[Array, Array]:
    """Divide `rows` into those that train `estimator` and those that calibrate it."""
    in_order = is_in_time_order(estimator)
    if groups is not None:
        units = groups[rows]
    else:
        units = np.arange(len(rows)) if in_order else find_copies(X, y, rows)
    n_units = len(np.unique(units))
    n_held = math.ceil(fraction * n_units)
    if n_held == n_units:
        found = f"{n_units} {'sample' if groups is None else 'group'}(s)"
        raise ValueError(
            f"calibration_fraction={fraction} of {found} leaves nothing to train on. "
            "Add data, or lower calibration_fraction."
        )
    if in_order:
        is_held = _number(units[::-1].tolist())[::-1] < n_held  # Those that end last.
        return rows[~is_held], rows[is_held]
    splitter = ShuffleSplit if n_units == len(rows) else GroupShuffleSplit
    splits = splitter(1, test_size=n_held, random_state=random_state)
    train, held = next(
        splits.split(rows, groups=units if n_units < len(rows) else None)
    )
    return rows[train], rows[held]
