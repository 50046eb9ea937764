"""Warnings about fits, and about rows, whose predictions should not be trusted."""

from typing import Any

import numpy as np

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._data.copies import once_per_unit
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._fit.data import TrainingData
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array, sample_positions
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.distributions import concatenate
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS
from sklearn_mlp_mdn.exceptions import DataWarning, DriftWarning


def _find_spikes(dist: Any, values: Array, all_values: Array, floor: float) -> Array:
    """Mark the rows whose value recurs in ``all_values`` and is explained by a spike.

    ``dist`` is the mixture predicted for ``values``. A spike is a component that is
    much narrower than the gap to the next value, or whose scale is near the ``floor``.
    A row does not count if its whole prediction is narrow, since X then determines y.
    """
    distinct, counts = np.unique(all_values, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    position = np.searchsorted(distinct, values)
    gap = np.minimum(gaps[position], gaps[position + 1])
    scales = dist.scales
    scores = (values[:, None] - dist.means) / scales
    heights = dist.weights / scales * np.exp(-(scores**2) / 2)
    scale = np.take_along_axis(scales, heights.argmax(axis=1)[:, None], 1)[:, 0]
    narrow = np.maximum(gap / 5, 5 * floor)
    is_uncertain = np.diff(dist.interval(0.9))[:, 0] > 5 * narrow
    return (scale < narrow) & (counts[position] >= 5) & is_uncertain


def warn_of_spikes(model: Model, data: TrainingData) -> None:
    """Warn if mixture components have collapsed onto repeated values of y."""
    likelihood, sample = model.likelihood.base, data.sample
    y, units, scaling = data.y[data.rows], data.units[data.rows], likelihood.scaling
    if likelihood.targets:  # A target with point masses already models its ties.
        y = np.where([target.has_masses for target in likelihood.targets], np.nan, y)
    columns = scaling.latent(y).T
    recurring = [
        j
        for j, values in enumerate(columns)
        if len(np.unique(values, equal_nan=False)) < len(y)
    ]
    if not recurring:
        return
    dists = model.distributions(data.matrix[data.rows[sample]])
    marginals = [[dist.marginal(j) for j in recurring] for dist in dists]
    for j, parts in zip(recurring, zip(*marginals, strict=True), strict=True):
        floor, values = scaling.scale[j] * likelihood.floor[j], columns[j]
        is_known = ~np.isnan(values)
        if not (is_known_in_sample := is_known[sample]).any():
            continue
        spiked = _find_spikes(
            concatenate(parts)[is_known_in_sample],
            values[sample][is_known_in_sample],
            once_per_unit(values[is_known], units[is_known]),
            floor,
        )
        if (share := spiked.mean()) > recipe.SPIKED_SHARE:
            warn(
                "Components have collapsed into spikes on repeated values of y, for "
                f"{share:.0%} of the rows, which inflates the score. If y is rounded, "
                "set target_resolution to its step (1 for integers); if a few values "
                "recur, list them in point_masses.",
                DataWarning,
            )
            return


def _find_outliers(values: Array) -> Array:
    """Return the positions of a few values that lie far beyond all the others."""
    offsets = np.nan_to_num(np.abs(values - np.nanmedian(values)))
    order = np.argsort(-offsets)[: np.count_nonzero(offsets) // 20 + 2]
    sizes = offsets[order]
    is_gap = (sizes[:-1] > recipe.FAR_VALUE_RATIO * sizes[1:]) & (sizes[1:] > 0)
    return order[: np.flatnonzero(is_gap).max(initial=-1) + 1]


def warn_of_far_values(model: Model, data: TrainingData, transform: str | None) -> None:
    """Warn of a few rows whose y is far beyond all others, unless X explains them."""
    if is_censored(data.y) or data.is_tiny:
        return
    columns = data.y[data.rows].reshape(len(data.rows), -1)
    with np.errstate(all="ignore"):
        latent = TRANSFORMS[transform].forward(columns)
    for j, values in enumerate(np.where(np.isfinite(latent), latent, np.nan).T):
        if np.isnan(values).all() or not len(far := _find_outliers(values)):
            continue
        y, rows = columns[far, j], data.rows[far]
        means = model.mean(data.matrix[rows]).reshape(len(rows), -1)[:, j]
        median = np.nanmedian(columns[:, j])
        is_unexplained = (means - median) / (y - median) < 1 / recipe.EXTREME
        if len(rows := np.unique(data.origin[rows[is_unexplained]])):
            farthest = y[is_unexplained][0]
            listed = ", ".join(map(str, rows[:10])) + ", ..." * (len(rows) > 10)
            name = f"y[:, {j}]" if latent.shape[1] > 1 else "y"
            warn(
                f"In row(s) {listed}, counted from 0, {name} is as far out as "
                f"{farthest:g}, which dwarfs its other values, and the model does not "
                "predict that from X. If these are errors, or codes for a missing "
                'value, correct or drop them, or use family="student_t". If they are '
                "real, it takes MDNRegressor to get both the mean and the intervals "
                "right.",
                DataWarning,
            )


def warn_of_inflated_means(means: Array, y: Array, transform: str) -> None:
    """Warn if some predicted ``means`` of training rows far exceed every observed y."""
    if (
        means.max(axis=0) > recipe.MEAN_OVER_LARGEST * np.nanmax(np.abs(y), axis=0)
    ).any():
        warn(
            f"Under target_transform={transform!r} a wide component sets the mean: "
            f"predictions for the training rows reach {means.max():.3g}, where y "
            f"reaches {np.nanmax(y):.3g}. Their upper quantiles may be too high as "
            "well. Compare the CRPS with that under target_transform=None.",
            DataWarning,
        )


def warn_of_unfamiliar_rows(model: Model, matrix: Matrix) -> None:
    """Warn if a substantial share of the rows is clearly unlike the training rows.

    A single row never warns: it is no sample, and other libraries probe a model with a
    row of zeros.
    """
    if model.familiarity is None or matrix.shape[0] < 2:
        return
    matrix = matrix[sample_positions(matrix.shape[0], frozen.NOVELTY_CHECKED)]
    is_unfamiliar = model.novelty(matrix) > model.familiarity.limit
    # A missing value or an unseen label does not make a row unfamiliar here.
    if (unknown := model.unknown(take_rows(matrix, slice(None)))) is not None:
        is_unfamiliar &= ~unknown.any(axis=1)
    if (share := is_unfamiliar.mean()) >= frozen.FOREIGN_SHARE + 1 / len(is_unfamiliar):
        warn(
            f"{share:.0%} of the rows of X are unlike the training rows, in the "
            "columns that the model uses or in their combination. Their "
            "predictions are extrapolations, and may be off by more than their "
            "intervals say. inspection.unfamiliarity tells which rows they are.",
            DriftWarning,
        )
