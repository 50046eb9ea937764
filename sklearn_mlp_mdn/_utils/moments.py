"""Weighted means and standard deviations that are robust to extreme values."""

from typing import TypeVar

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._utils.arrays import Array

Values = TypeVar("Values", float, Array)


def weighted_quantile(values: Array, weights: Array, q: float | Array) -> Array:
    """Return the smallest values that have a share ``q`` of the weight at or below."""
    return np.quantile(values, q, weights=weights, method="inverted_cdf")


def pooled_moments(
    earlier: tuple[Values, Values], later: tuple[Values, Values], share: Values
) -> tuple[Values, Values]:
    """Pool two pairs of mean and standard deviation. ``later`` has this ``share``."""
    shift = later[0] - earlier[0]
    within = np.hypot(np.sqrt(1 - share) * earlier[1], np.sqrt(share) * later[1])
    between = np.sqrt(share * (1 - share)) * shift
    return earlier[0] + share * shift, np.hypot(within, between)


def offsets_from_median(values: Array, weights: Array) -> tuple[float, Array, float]:
    """Return the median, the offsets from it, and the 90% quantile of their sizes.

    That quantile leaves out the offsets that are 0 up to rounding error.
    """
    median = float(weighted_quantile(values, weights, 0.5))
    offsets = values - median
    differs = np.abs(offsets) > 8 * np.finfo(float).eps * abs(median)
    if not differs.any():
        return median, np.zeros_like(offsets), 0.0
    radius = weighted_quantile(np.abs(offsets[differs]), weights[differs], 0.9)
    return median, offsets, float(radius)


def find_extremes(values: Array, weights: Array) -> Array:
    """Mark values many times further from the median than nine tenths of the others."""
    _, offsets, radius = offsets_from_median(values, weights)
    return np.abs(offsets) / recipe.EXTREME > radius


def find_outliers(values: Array, weights: Array) -> Array:
    """Mark the extreme values that lie beyond a gap. A smooth long tail has none."""
    sizes = np.abs(offsets_from_median(values, weights)[1])
    is_extreme = find_extremes(values, weights)
    steps = np.sort(np.append(sizes[is_extreme], sizes[~is_extreme].max()))
    after_gaps = steps[1:][steps[1:] / recipe.EXTREME_GAP > steps[:-1]]
    return sizes >= after_gaps.min(initial=np.inf)


def center_and_spread(
    values: Array, weights: Array, is_robust: bool = True
) -> tuple[float, float]:
    """Return the weighted mean and deviation; if ``is_robust``, without extreme values.

    The spread is 0 where the values differ by rounding error at most.
    """
    median, offsets, radius = offsets_from_median(values, weights)
    if not radius:
        return median, 0.0
    radius = radius if is_robust else np.abs(offsets).max()
    is_ordinary = np.abs(offsets) / recipe.EXTREME <= radius
    # In units of the radius, squares neither overflow nor vanish.
    offsets, weights = offsets[is_ordinary] / radius, weights[is_ordinary]
    mean = np.average(offsets, weights=weights)
    variance = np.average((offsets - mean) ** 2, weights=weights)
    return float(median + radius * mean), float(radius * np.sqrt(variance))
