"""The split of a conformal model's rows into training and calibration rows.

A *unit* is a set of rows that must stay on one side: a group, or the copies of a row.
"""

import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils import _safe_indexing, check_random_state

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
    """Return some rows as a numeric matrix, and which columns are codes of labels."""
    if sparse.issparse(table):
        return table.tocsr()[rows], []
    block = _safe_indexing(table, rows)
    cells = np.asarray(block, None if hasattr(block, "shape") else object)
    matrix = cells.reshape(len(rows), -1)
    if cells.dtype.kind in "biuf":
        return matrix, []
    numbers, labelled = np.empty(matrix.shape), []
    for j, column in enumerate(matrix.T):
        if not all(isinstance(cell, Real | None) for cell in column):
            column = _number(map(repr, column))
            labelled.append(j)
        numbers[:, j] = column
    # A flat X holds documents, which are not categories.
    return numbers, labelled if cells.ndim == 2 else []


def find_units(X: Table, y: Table, rows: Array, groups: ArrayLike | None) -> Array:
    """Return the unit of each of `rows`, numbered from 0."""
    if (labels := read_groups(groups, num_samples(y))) is not None:
        hashes = hash_labels(labels[rows])
    else:
        (matrix, labelled), (targets, _) = _as_numbers(X, rows), _as_numbers(y, rows)
        positions, ones = np.arange(len(rows)), np.ones(len(rows))
        hashes = find_distinct(matrix, positions, targets, ones, labelled).units
    return np.unique_inverse(hashes).inverse_indices


def is_in_time_order(estimator: Any) -> bool:
    """Tell whether any part of the estimator validates on later rows."""
    return any(
        isinstance(value, TimeSeriesSplit)
        or (key.endswith("validation_split") and value == "last")
        for key, value in estimator.get_params(deep=True).items()
    )


def has_found_runs(fitted: Any) -> bool:
    """Tell whether a fitted network found its rows to be serially correlated."""
    model = getattr(unwrap(fitted)[1], "_model", None)
    return model is not None and model.progress.has_runs


def choose_calibration_rows(
    units: Array, unit_name: str, fraction: float, in_order: bool, random_state: Any
) -> Array:
    """Return a mask of the rows that calibrate, which are a `fraction` of the units.

    These are the units that end last if `in_order`, and otherwise random ones.
    """
    n_units = units.max() + 1
    n_held = math.ceil(fraction * n_units)
    if n_held == n_units:
        raise ValueError(
            f"calibration_fraction={fraction} of {n_units} {unit_name}(s) leaves "
            "nothing to train on. Add data, or lower calibration_fraction."
        )
    if in_order:
        return _number(units[::-1])[::-1] < n_held
    # A tiny table's units stay in the order of their hashes, so that it splits alike
    # whether its rows are weighted or repeated.
    if n_units >= MIN_DISTINCT_ROWS:
        units = _number(units)
    shuffled = check_random_state(random_state).permutation(n_units)
    return np.isin(units, shuffled[:n_held])
