"""Find related rows that no one has declared, from the regression's residuals."""

import warnings

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.tables import is_out_of_core
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.exceptions import DataWarning


def _likeness(first: Array, second: Array) -> float:
    """Return the correlation of pairs of residuals, less what chance could give."""
    is_known = first.any(axis=1) & second.any(axis=1)
    first, second = first[is_known], second[is_known]
    size = np.sqrt(np.square(first).sum() * np.square(second).sum())
    return (
        float((first * second).sum() / size - 3 / np.sqrt(len(first))) if size else -1.0
    )


def _is_sorted(values: Array) -> bool:
    """Tell whether values never turn over a long stretch, have such a stretch on
    either side of a threshold, or each have a run of their own.
    """
    margin = int(recipe.SORTED_SHARE * len(values))
    for own in values, -values:
        before, after = (
            np.maximum.accumulate(own),
            np.minimum.accumulate(own[::-1])[::-1],
        )
        if (before[:-1] <= after[1:])[margin : len(values) - margin].any():
            return True
    moves = np.diff(values)
    turns = (np.flatnonzero(np.r_[True, side * moves < 0, True]) for side in (1, -1))
    longest = max(np.diff(places).max() for places in turns)
    n_runs = np.count_nonzero(moves) + 1
    is_blocked = 2 * n_runs < len(values) and n_runs <= 2 * len(np.unique(values))
    return bool(is_blocked or longest >= recipe.SORTED_SHARE * len(values))


def may_be_serial(model: Model) -> bool:
    """Only where neighbours have like inputs can a network recall one from another.

    With a single input, rows in order are just sorted by it, and any new row lies
    between two of them.
    """
    return bool(model.schema.serial) and model.n_features > 1


def find_runs(model: Model, data: Data, residuals: Array) -> Array | None:
    """Number stretches of the rows that are long beside the reach of their likeness."""
    if (
        not may_be_serial(model)
        or _likeness(residuals[1:], residuals[:-1]) < recipe.RELATED
    ):
        return None
    strata, _ = model.likelihood.strata(model.likelihood.encode(data.y[data.rows]))
    if _is_sorted(strata):
        return None
    longest, reach = -(-len(strata) // recipe.N_FOLDS), 2
    while reach < longest and _likeness(residuals[reach:], residuals[:-reach]) > 0:
        reach *= 2
    n_runs = recipe.N_FOLDS * max(1, longest // (recipe.RUN_REACHES * reach))
    return np.arange(len(strata)) * n_runs // len(strata)


def warn_of_groups(model: Model, data: Data, residuals: Array) -> None:
    """Warn if rows that share a number's exact value also share their errors.

    Rows of neighbouring values do so too where the regression lacks some detail.
    """
    encoder, found = model.encoder, []
    if is_out_of_core(data.matrix):
        return
    known = np.flatnonzero(residuals.any(axis=1))
    for j in np.sort(encoder.numeric[: encoder.n_continuous]).tolist():
        values = data.matrix[data.rows[known], j]
        distinct = np.unique(values)
        gaps = np.diff(distinct[~np.isnan(distinct)])
        if not recipe.MIN_DISTINCT_ROWS <= len(gaps) < len(values) / 2 or (
            np.median(gaps) < recipe.CONTINUOUS_GAPS * gaps.min()
        ):
            continue
        order = known[np.lexsort((np.random.default_rng(0).random(len(known)), values))]
        first, second = residuals[order[:-1]], residuals[order[1:]]
        is_tie = np.diff(np.sort(values)) == 0
        apart = _likeness(first[~is_tie], second[~is_tie]) + 3 / np.sqrt(len(gaps))
        if (
            _likeness(first[is_tie], second[is_tie]) - max(0, apart)
            > 2 * recipe.RELATED
        ):
            found.append(model.feature_names[j] if model.feature_names else j)
    if found:
        warnings.warn(
            f"Rows with the same exact values in the column(s) {found} of X also share "
            "their errors, like several rows of one person or site. To predict for new "
            "ones, pass groups= to fit, or the intervals will be too narrow. For "
            "the same ones, add a categorical column that names them.",
            DataWarning,
            stacklevel=2,
        )
