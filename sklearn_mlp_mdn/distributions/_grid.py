"""Arithmetic on the values that y can take: the multiples of a step, or all floats.

Both are numbered in order by integers, so one bisection searches either.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors

# Floats tell whole numbers apart up to here.
MAX_INDEX = 2**53


@ignore_float_errors
def in_steps(y: Array, step: float) -> Array:
    """Return ``y / step``, made whole where it is so to single precision."""
    ratio = y / step
    nearest = np.rint(ratio)
    slack = np.minimum(1e-9 + 2e-7 * np.abs(nearest), 1e-3)
    return np.where(np.abs(ratio - nearest) <= slack, nearest, ratio)


@lru_cache
def _decimal(step: float) -> tuple[float, float]:
    """Return the numerator and the denominator of a step, as it would be typed."""
    fraction = Fraction(repr(float(step)))
    return float(fraction.numerator), float(fraction.denominator)


@ignore_float_errors
def multiples(count: Array, step: float) -> Array:
    """Return ``count * step`` as it would be typed: 3 times 0.1 is 0.3."""
    if step == 1:
        return count + 0.0
    numerator, denominator = _decimal(step)
    return count * numerator / denominator + 0.0


def snap(y: Array, step: float | None) -> Array:
    """Put y exactly on a discrete value that it misses only by rounding."""
    return multiples(in_steps(y, step), step) if step else y


def before(y: Array, step: float | None) -> Array:
    """Return the greatest value under y, at which the cdf is P(Y < y)."""
    if step is None:
        return np.where(np.isinf(y), y, np.nextafter(y, -np.inf))
    return multiples(np.ceil(in_steps(y, step)) - 1, step)


def to_index(y: Array, step: float | None) -> Array:
    """Return the number of the greatest value that is at most y."""
    if step is None:
        bits = np.abs(y).view(np.int64)
        return np.where(y < 0, -bits, bits)
    return np.clip(np.floor(in_steps(y, step)), -MAX_INDEX, MAX_INDEX).astype(np.int64)


def from_index(index: Array, step: float | None) -> Array:
    """Return the values of these numbers. The first and the last are infinite."""
    if step is None:
        return np.copysign(np.abs(index).view(np.float64), index)
    endless = np.abs(index) >= MAX_INDEX
    return multiples(np.where(endless, np.copysign(np.inf, index), index), step)


def first_true(
    holds: Callable[[Array, Array], Array], lower: Array, upper: Array
) -> Array:
    """Bisect for the least integer from ``lower`` on at which a condition holds.

    ``holds(index, active)`` tests the searches numbered ``active``. It is taken to hold
    at ``upper``.
    """
    lower, upper = lower.copy(), upper.copy()
    active = np.flatnonzero(lower < upper)
    while len(active):
        low, high = lower[active], upper[active]
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # Their sum may overflow.
        is_true = holds(middle, active)
        lower[active] = np.where(is_true, low, middle + 1)
        upper[active] = np.where(is_true, middle, high)
        active = active[lower[active] < upper[active]]
    return upper


def snap_to(y: Array, values: Iterable[Array | float]) -> Array:
    """Put y exactly on any of the values that a transform's rounding made it miss."""
    for value in values:
        y = np.where(np.isclose(y, value, rtol=1e-14, atol=1e-300), value, y)
    return y
