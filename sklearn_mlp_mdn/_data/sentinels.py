"""Codes such as 999999 or -1, which stand for "unknown" in a column of amounts."""

from itertools import product

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._utils.arrays import Array

# The relative tolerance for matching a code, which allows for rounding to float32.
TOLERANCE = 2e-7


def find_sentinels(values: Array) -> Array:
    """Return the recurring extreme values that a wide gap separates from the others."""
    distinct, counts = np.unique(values, return_counts=True)
    recurs = counts >= max(
        recipe.MIN_SENTINEL_ROWS, recipe.MIN_SENTINEL_SHARE * len(values)
    )
    n_low, n_high = (
        int(side[: recipe.MAX_SENTINELS].cumprod().sum())
        for side in (recurs, recurs[::-1])
    )
    choices = product(range(n_low + 1), range(n_high + 1))
    for low, high in sorted(choices, key=sum, reverse=True)[:-1]:
        stop = len(distinct) - high
        rest = distinct[low:stop]
        # The ordinary values must outnumber the codes, and have a spread.
        if (
            len(rest) < max(2, low + high)
            or counts[low:stop].sum() < recipe.MIN_ORDINARY
        ):
            continue
        mass = counts[low:stop].cumsum()
        inner = rest[np.searchsorted(mass, np.array([0.05, 0.95]) * mass[-1])]
        least_gap = max(recipe.EXTREME * (np.ptp(inner) or np.ptp(rest)), np.ptp(rest))
        if (not low or rest[0] - distinct[low - 1] > least_gap) and (
            not high or distinct[stop] - rest[-1] > least_gap
        ):
            return np.concatenate([distinct[:low], distinct[stop:]])
    return distinct[:0]


def is_sentinel(values: Array, sentinels: Array) -> Array:
    return abs(values - sentinels) <= TOLERANCE * abs(sentinels)


def find_onsets(sentinels: Array, ordinary: Array) -> Array:
    """Return the value at which each sentinel's indicator starts to rise.

    A recurring extreme may be a code, or a true amount such as a high dose, so values
    between it and the ordinary ones are a blend of the two. The blend starts half a
    range beyond the ordinary values, or at the previous sentinel on the same side.
    """
    reach = np.ptp(ordinary) / 2
    low, high = ordinary.min() - reach, ordinary.max() + reach
    knots = np.sort([*sentinels, low, high])
    return knots[np.searchsorted(knots, sentinels) + np.where(sentinels < low, 1, -1)]
