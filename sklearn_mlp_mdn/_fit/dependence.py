"""Detect serial correlation among rows, so that they can be held out in runs."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.tables import take_rows
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES, Array


def _correlation_bound(first: Array, second: Array) -> float:
    """Return the correlation of paired residuals, less three standard errors.

    Both arrays are ``(rows, predictors)``. A row of zeros has no residual.
    """
    is_known = first.any(axis=1) & second.any(axis=1)
    first, second = first[is_known], second[is_known]
    size = np.sqrt(np.square(first).sum() * np.square(second).sum())
    return (
        float((first * second).sum() / size - 3 / np.sqrt(len(first))) if size else -1.0
    )


def _without_sort_keys(values: Array, labelled: list[int]) -> Array:
    """Return the ranks of the numeric columns that the table is not sorted by.

    ``values`` is ``(rows, columns)``, and the ``labelled`` columns hold categories.
    """
    ranks = rankdata(np.nan_to_num(values, nan=np.inf), "dense", axis=0)
    for j in labelled:  # Rank categories by first appearance: any order is sorted.
        _, first, code, _ = np.unique_all(ranks[:, j])
        ranks[:, j] = first[code]
    steps = np.diff(ranks, axis=0)
    is_unsorted = np.ones(ranks.shape[1], bool)
    # A later key orders the rows on which the earlier ones tie.
    while len(steps) >= recipe.MIN_DISTINCT_ROWS:
        is_key = is_unsorted & ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        if not is_key.any():
            break
        is_unsorted &= ~is_key
        # Skip a key without ties, such as a row index: it would hide any further keys.
        has_ties = ~steps.all(axis=0)
        steps = steps[~steps[:, is_key & has_ties].any(axis=1)]
    is_unsorted[labelled] = False
    return ranks[:, is_unsorted]


def has_autocorrelated_input(model: Model, data: Data) -> bool:
    """Tell whether consecutive rows have similar inputs, other than by being sorted.

    Only then can a network predict a held-out row from its neighbours in a way that new
    rows will not allow. Sorting puts similar rows together too, but new rows fall among
    those.
    """
    rows = np.sort(data.rows)[: max(256, 8 * CHUNK_VALUES // model.n_features)]
    target = model.likelihood.encode(data.y[rows]).value[:, 0]
    table = np.column_stack([take_rows(data.matrix, rows), target])
    # Drop consecutive equal rows, such as those of an expanded frequency table.
    table = table[np.append(True, (np.diff(np.nan_to_num(table), axis=0) != 0).any(1))]
    if len(table) <= 2 * recipe.DISTANT_LAG:
        return False
    ranks = _without_sort_keys(table, [*model.schema.levels, model.n_features])
    steps = np.diff(ranks, axis=0)
    distant = ranks[recipe.DISTANT_LAG :] - ranks[: -recipe.DISTANT_LAG]
    is_slow = recipe.SLOW_RATIO * np.abs(steps).mean(axis=0) < np.abs(distant).mean(
        axis=0
    )
    # A function of a sort key changes slowly too, but seldom changes direction.
    directions = (np.sign(column[column != 0]) for column in steps.T[is_slow])
    return any(4 * np.count_nonzero(np.diff(d)) > len(d) for d in directions)


def with_runs(data: TrainingData, residuals: Array) -> TrainingData:
    """Make runs of consecutive rows the units, if their residuals are autocorrelated.

    ``residuals`` has a row for each of ``data.rows``. A run is several times as long as
    the lag at which the correlation vanishes.
    """
    order = np.argsort(data.rows)
    rows, residuals = data.rows[order], residuals[order]
    if _correlation_bound(residuals[1:], residuals[:-1]) < recipe.RELATED:
        return data
    n_rows, min_runs = len(residuals), recipe.LEAST_RUNS
    longest, lag = -(-n_rows // min_runs), 2
    while lag < longest and _correlation_bound(residuals[lag:], residuals[:-lag]) > 0:
        lag *= 2
    n_runs = min_runs * max(1, longest // (recipe.RUN_REACHES * lag))
    # The rows of a unit all go to the run of its first.
    units, (_, first, unit, _) = data.units.copy(), np.unique_all(data.units[rows])
    units[rows] = first[unit] * n_runs // n_rows
    return replace(data, units=units, unit_kind="run")
