"""Notice a y that a continuous density misdescribes, and name the option for it."""

import warnings

import numpy as np

from sklearn_mlp_mdn._likelihoods import MixtureDensity
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import Mixture
from sklearn_mlp_mdn.exceptions import DataWarning

# The warning of spikes needs this share of rows to sit under one.
SPIKED_SHARE = 0.05
# A heap has this share of the rows and this many of them, and this many times as many
# as any of the few values on either side of it.
HEAP_SHARE, HEAP_ROWS, HEAP_HEIGHT, HEAP_NEIGHBORS = 0.03, 20, 5, 3
# Between other values, where answers in round numbers pile up too, it has this share.
INNER_HEAP_SHARE = 0.1
# Small counts are whole numbers, of which half are at most this, in this many rows.
SMALL_COUNT, COUNT_ROWS = 5, 50
# Means are suspect past these multiples of the largest y, and of the mean of y.
MEAN_OVER_LARGEST, TOTAL_OVER_OBSERVED = 2.0, 1.5


def _spelt(values: Array) -> str:
    return ", ".join(np.format_float_positional(value, trim="-") for value in values)


def _find_heaps(values: Array) -> Array:
    distinct, counts = np.unique(values, return_counts=True)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(counts, HEAP_NEIGHBORS), 2 * HEAP_NEIGHBORS + 1
    )
    neighbors = np.delete(windows, HEAP_NEIGHBORS, axis=1).max(axis=1)
    shares = np.full(len(distinct), INNER_HEAP_SHARE)
    shares[[0, -1]] = HEAP_SHARE
    least = np.maximum(HEAP_HEIGHT * neighbors, (shares * len(values)).clip(HEAP_ROWS))
    return distinct[(counts >= least) & (len(distinct) > 2 * HEAP_NEIGHBORS)]


def name_option(values: Array, point_masses: Array) -> str | None:
    """Return what one target's exact values call for, if not a plain density."""
    others = values[~np.isin(values, point_masses)]
    if (
        not len(point_masses)
        and len(values) >= COUNT_ROWS
        and not (values % 1).any()
        and values.min() >= 0
        and np.median(values) <= SMALL_COUNT
        and np.quantile(values, 0.9) <= 10 * SMALL_COUNT
        and np.ptp(values) > 1
    ):
        return (
            "y looks like small counts, and a continuous density would give "
            "probability to fractions and to negative values. Set "
            'family="negative_binomial" or '
            '"poisson"; for ratings or rounded values, set target_resolution=1.'
        )
    heaps = _find_heaps(others) if len(others) else others
    if not len(heaps):
        return None
    return (
        f"{np.isin(values, heaps).mean():.0%} of y is exactly {_spelt(heaps)}, which a "
        "continuous density cannot describe. Set point_masses="
        f"[{_spelt(np.union1d(heaps, point_masses))}] to give each such value a "
        "probability of its own."
    )


def _find_spikes(
    dist: Mixture, values: Array, all_values: Array, repeats: Array, floor: float
) -> Array:
    """Mark the rows whose value recurs and is explained by a spike.

    A spike is much narrower than the gap to the next value, or rests on the floor.
    """
    distinct, inverse = np.unique(all_values, return_inverse=True)
    counts = np.bincount(inverse, repeats)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    position = np.searchsorted(distinct, values)
    gap = np.minimum(gaps[position], gaps[position + 1])
    z = (values[:, None] - dist.means) / dist.scales
    heights = dist.weights / dist.scales * np.exp(-z * z / 2)
    scale = np.take_along_axis(dist.scales, heights.argmax(axis=1)[:, None], 1)[:, 0]
    spiked = (scale < np.maximum(gap / 5, 5 * floor)) & (counts[position] >= 5)
    return spiked & (len(distinct) > 1)


def describe_spikes(
    likelihood: MixtureDensity, dist: Mixture, y: Array, repeats: Array, sample: slice
) -> str | None:
    """Describe any spikes of ``dist``, which is the prediction for ``y[sample]``."""
    scaling = likelihood.scaling
    for j, values in enumerate(scaling.latent(y).T):
        floor = scaling.scale[j] * likelihood.floor[j]
        spiked = _find_spikes(dist.marginal(j), values[sample], values, repeats, floor)
        share = np.average(spiked, weights=repeats[sample])
        if share > SPIKED_SHARE:
            return (
                "Components have collapsed into spikes on repeated values of y, for "
                f"{share:.0%} of the rows, which inflates the score."
            )
    return None


def warn_of_unseen_tail(
    means: Array, y: Array, weights: Array, sample: slice, transform: str
) -> None:
    """Warn if the means of the rows ``y[sample]`` rest on values that never occur."""
    predicted = np.average(means, axis=0, weights=weights[sample])
    observed = np.average(np.abs(y), axis=0, weights=weights)
    if (means.max(axis=0) > MEAN_OVER_LARGEST * np.abs(y).max(axis=0)).any() or (
        predicted > TOTAL_OVER_OBSERVED * observed
    ).any():
        warnings.warn(
            f"Under target_transform={transform!r} a wide component sets the mean: "
            f"predictions for the training rows reach {means.max():.3g} and average "
            f"{predicted.max():.3g}, where y reaches {y.max():.3g} and averages "
            f"{observed.max():.3g}. The quantiles are not affected. Predict the median "
            "with predict_quantiles, or lower n_components.",
            DataWarning,
            stacklevel=2,
        )
