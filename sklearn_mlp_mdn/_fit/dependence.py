"""Find related rows that no one has declared, from the regression's residuals."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.tables import take_rows
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES, Array


def _likeness(first: Array, second: Array) -> float:
    """Return the correlation of pairs of residuals, less what chance could give."""
    is_known = first.any(axis=1) & second.any(axis=1)
    first, second = first[is_known], second[is_known]
    size = np.sqrt(np.square(first).sum() * np.square(second).sum())
    return (
        float((first * second).sum() / size - 3 / np.sqrt(len(first))) if size else -1.0
    )


def _without_sort_keys(values: Array, labelled: list[int]) -> Array:
    """Return the numeric columns of ``(rows, columns)`` that it is not sorted by."""
    ranks = rankdata(np.nan_to_num(values, nan=np.inf), "dense", axis=0)
    for j in labelled:  # Their blocks may come in any order.
        _, first, code, _ = np.unique_all(ranks[:, j])
        ranks[:, j] = first[code]
    steps = np.diff(ranks, axis=0)
    is_free = np.ones(ranks.shape[1], bool)
    # A later key orders the rows on which the earlier ones tie.
    while len(steps) >= recipe.MIN_DISTINCT_ROWS:
        is_key = is_free & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        if not is_key.any():
            break
        is_free &= ~is_key
        has_ties = ~steps.all(axis=0)  # A row's number may stand beside the keys.
        steps = steps[~steps[:, is_key & has_ties].any(axis=1)]
    is_free[labelled] = False
    return ranks[:, is_free]


def has_wandering_input(model: Model, data: Data) -> bool:
    """Tell whether neighbouring rows have like inputs, and not by being sorted.

    Only then can a network recall a row from its neighbours in a way that new rows will
    not allow. Sorting puts like rows together too, but new rows fall among those.
    """
    rows = np.sort(data.rows)[: max(256, 8 * CHUNK_VALUES // model.n_features)]
    target = model.likelihood.encode(data.y[rows]).value[:, 0]
    table = np.column_stack([take_rows(data.matrix, rows), target])
    # Equal rows side by side, as a frequency table's draws are, show no order.
    table = table[np.append(True, (np.diff(np.nan_to_num(table), axis=0) != 0).any(1))]
    if len(table) <= 2 * recipe.DISTANT_LAG:
        return False
    ranks = _without_sort_keys(table, [*model.schema.levels, model.n_features])
    steps = np.diff(ranks, axis=0)
    distant = ranks[recipe.DISTANT_LAG :] - ranks[: -recipe.DISTANT_LAG]
    is_slow = 1.5 * np.abs(steps).mean(axis=0) < np.abs(distant).mean(axis=0)
    # A function of a sort key moves slowly too, but it seldom turns.
    moves = (np.sign(own[own != 0]) for own in steps.T[is_slow])
    return any(4 * np.count_nonzero(np.diff(own)) > len(own) for own in moves)


def with_runs(data: TrainingData, residuals: Array) -> TrainingData:
    """Make runs of rows the units, if neighbours' residuals are correlated.

    A run is long beside the lag at which that correlation fades.
    """
    order = np.argsort(data.rows)
    rows, residuals = data.rows[order], residuals[order]
    if _likeness(residuals[1:], residuals[:-1]) < recipe.RELATED:
        return data
    n_rows, least = len(residuals), recipe.LEAST_RUNS
    longest, reach = -(-n_rows // least), 2
    while reach < longest and _likeness(residuals[reach:], residuals[:-reach]) > 0:
        reach *= 2
    n_runs = least * max(1, longest // (recipe.RUN_REACHES * reach))
    # The rows of a unit all go to the run of its first.
    units, (_, first, unit, _) = data.units.copy(), np.unique_all(data.units[rows])
    units[rows] = first[unit] * n_runs // n_rows
    return replace(data, units=units, unit_kind="run")
