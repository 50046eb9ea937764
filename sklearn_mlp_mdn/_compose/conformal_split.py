"""Which rows calibrate a conformal model. They must be as new to it as future rows."""

import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit, TimeSeriesSplit
from sklearn.utils import _safe_indexing

from sklearn_mlp_mdn._compose.pipeline import unwrap
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._data.copies import find_distinct
from sklearn_mlp_mdn._data.groups import read_groups
from sklearn_mlp_mdn._data.hashing import hash_labels
from sklearn_mlp_mdn._data.tables import Matrix
from sklearn_mlp_mdn._recipe import MIN_DISTINCT_ROWS
from sklearn_mlp_mdn._utils.arrays import Array, Table


def _number(keys: Iterable[Hashable]) -> Array:
    """Number the distinct keys in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), int)


def number_groups(groups: ArrayLike | None, n_rows: int) -> Array | None:
    """Return a number for each row's group, if there are groups."""
    labels = read_groups(groups, n_rows)
    return None if labels is None else _number(hash_labels(labels).tolist())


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


def find_copies(X: Table, y: Table, rows: Array) -> Array | None:
    """Return a number for each of `rows` that its copies share, or None for no copies.

    A tiny table is always numbered, so that its split is the same whether rows are
    repeated or weighted.
    """
    (matrix, labelled), positions = _as_numbers(X, rows), np.arange(len(rows))
    targets = y[rows] if is_censored(y) else _as_numbers(y, rows)[0]
    found = find_distinct(matrix, positions, targets, np.ones(len(rows)), labelled)
    # Of a row's repeats, each in turn is one of its draws.
    rank = np.argsort(np.argsort(found.of_row, kind="stable"))
    units = found.of_row * len(rows) + rank % found.draws[found.of_row]
    has_copies = len(np.unique(units)) < len(rows)
    return units if has_copies or len(rows) < MIN_DISTINCT_ROWS else None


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
