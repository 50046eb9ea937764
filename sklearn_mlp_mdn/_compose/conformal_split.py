"""Which rows calibrate a conformal model. They must be as new to it as future rows."""

import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import GroupShuffleSplit, TimeSeriesSplit
from sklearn.utils import _safe_indexing

from sklearn_mlp_mdn._compose.pipeline import unwrap
from sklearn_mlp_mdn._data.copies import find_distinct
from sklearn_mlp_mdn._data.groups import read_groups
from sklearn_mlp_mdn._data.hashing import hash_labels
from sklearn_mlp_mdn._data.tables import Matrix
from sklearn_mlp_mdn._recipe import MIN_DISTINCT_ROWS
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.sklearn import num_samples


def _number(keys: Iterable[Hashable]) -> Array:
    """Number the distinct keys in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), int)


def _as_numbers(table: Table, rows: Array) -> tuple[Matrix, list[int]]:
    """Return some rows as a matrix, and which of its columns number labels."""
    if sparse.issparse(table):
        return table.tocsr()[rows], []
    block = _safe_indexing(table, rows)
    cells = np.asarray(block, None if hasattr(block, "shape") else object)
    if cells.dtype.kind in "biuf":
        return cells.reshape(len(rows), -1), []
    if cells.ndim != 2:  # Documents, which are no labels.
        return hash_labels(np.array([*map(repr, cells.tolist())]))[:, None] / 2**64, []
    labelled = [j for j, x in enumerate(cells.T) if not all(map(_is_number, x))]
    columns = [
        _number(map(repr, column)) if j in labelled else column
        for j, column in enumerate(cells.T)
    ]
    return np.array(columns, float).T, labelled


def _is_number(cell: object) -> bool:
    return cell is None or isinstance(cell, Real)


def find_units(X: Table, y: Table, rows: Array, groups: ArrayLike | None) -> Array:
    """Return a number for each row, equal for `rows` that count as one."""
    units = np.zeros(num_samples(y), int)
    if (labels := read_groups(groups, len(units))) is not None:
        hashes = hash_labels(labels[rows])
    else:
        (matrix, labelled), (targets, _) = _as_numbers(X, rows), _as_numbers(y, rows)
        positions, ones = np.arange(len(rows)), np.ones(len(rows))
        hashes = find_distinct(matrix, positions, targets, ones, labelled).units
    units[rows] = np.unique(hashes, return_inverse=True)[1]
    return units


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
    rows: Array,
    units: Array,
    unit_name: str,
    fraction: float,
    random_state: Any,
) -> tuple[Array, Array]:
    """Return the `rows` that train and those that calibrate, if `in_order` the last."""
    units = units[rows]
    n_units = len(np.unique(units))
    n_held = math.ceil(fraction * n_units)
    if n_held == n_units:
        raise ValueError(
            f"calibration_fraction={fraction} of {n_units} {unit_name}(s) leaves "
            "nothing to train on. Add data, or lower calibration_fraction."
        )
    if in_order:
        from_the_end = _number(units[::-1].tolist())[::-1]
        return rows[from_the_end >= n_held], rows[from_the_end < n_held]
    # A tiny table's units stay in the order of their hashes, so that it splits alike
    # whether its rows are weighted or repeated.
    if n_units >= MIN_DISTINCT_ROWS:
        units = _number(units.tolist())
    splitter = GroupShuffleSplit(1, test_size=n_held, random_state=random_state)
    train, held = next(splitter.split(rows, groups=units))
    return np.sort(rows[train]), rows[held]
