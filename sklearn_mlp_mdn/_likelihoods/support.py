"""The values that y can take, and how the training y shows them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._grid import in_steps, snap

# No common step is sought below this share of the greatest value.
FINEST_STEP = 1e-7


@dataclass(frozen=True)
class Support:
    """The bounds of y, the step of its grid, and the values that it heaps on."""

    lower: float = -np.inf
    upper: float = np.inf
    step: float | None = None
    point_masses: tuple[float, ...] = ()

    @property
    def bounds(self) -> tuple[float, ...]:
        """Those that are finite."""
        return tuple(end for end in (self.lower, self.upper) if np.isfinite(end))

    def holds(self, y: Array) -> Array:
        """Mark the values, or the intervals, that are possible."""
        lower, upper = (snap(end, self.step) for end in ends_of(y))
        is_inside = (upper >= self.lower) & (lower <= self.upper)
        if self.step is None:
            return is_inside
        count = in_steps(lower, self.step)
        return is_inside & ((lower < upper) | (count == np.floor(count)))

    def widened(self, y: Array) -> Self:
        """Return the support without whatever these further values disprove."""
        lower, upper = (snap(end, self.step) for end in ends_of(y))
        step = self.step
        if step and not Support(step=step).holds(y).all():
            finer = common_step(np.unique([step, *lower[lower == upper]]))
            step = finer if finer and finer >= step / recipe.MAX_GRID_VALUES else None
        return replace(
            self,
            lower=self.lower if upper.min() >= self.lower else -np.inf,
            upper=self.upper if lower.max() <= self.upper else np.inf,
            step=step,
        )


def common_step(values: Array) -> float | None:
    """Return the greatest step of which some increasing values are all multiples."""
    size = np.abs(values).max()
    gaps = np.diff(values)
    gaps = gaps[gaps > FINEST_STEP * size]
    if not len(gaps):
        return None

    def divides(step: float) -> bool:
        return not (in_steps(values, step) % 1).any()

    for power in range(int(np.log10(size)), int(np.log10(FINEST_STEP * size)), -1):
        if divides(unit := 10.0**power):
            counts = in_steps(values, unit).astype(np.int64)
            if (
                np.abs(counts).max() < 1e5 or power >= 0
            ):  # Else rounding could explain it.
                return float(f"{np.gcd.reduce(counts) * unit:.12g}")
    step = float(size / round(size / gaps.min()))  # Such as thirds.
    return step if divides(step) else None


def _heaps(values: Array, counts: Array, step: float | None) -> Array:
    """Mark the values that have far more rows than any of the three on either side.

    Where a grid has rows so near, only those within three steps count.
    """
    rows, places = (sliding_window_view(np.pad(a, 3), 7) for a in (counts, values))
    is_near = np.abs(places - values[:, None]) < 3.5 * (step or np.inf)
    is_near |= (rows * is_near).sum(axis=1, keepdims=True) == counts[:, None]
    neighbors = np.delete(rows * is_near, 3, axis=1).max(axis=1)
    return counts >= recipe.TELLING_ROWS + recipe.HEAP_HEIGHT * neighbors


def _are_few(counts: Array) -> bool:
    """Tell whether the values between the ends recur, as a few would."""
    inner = counts[1:-1] if len(counts) > 2 else counts
    pairs = (inner * (inner - 1.0)).sum() * recipe.MAX_GRID_VALUES
    return bool(len(counts) <= 3 or pairs >= inner.sum() * (inner.sum() - 1.0))


def find_period(y: Array) -> float | None:
    """Return the step of the clock that recorded a censored y, if its times recur."""
    values, counts = np.unique(y["lower"][y["lower"] == y["upper"]], return_counts=True)
    recurs = counts.sum() >= max(recipe.MIN_DISTINCT_ROWS, 2 * len(values))
    return common_step(values) if recurs else None


def find_support(y: Array) -> Support:
    """Read the support from one target's rows."""
    lower, upper = ends_of(y)
    known = np.where(np.isinf(lower), np.minimum(upper, 0) - 1, lower)
    values, counts = np.unique(known, return_counts=True)
    is_near_zero = 0 <= values[0] < recipe.NEAR_ZERO * (values[-1] - values[0])
    support = Support(0.0 if is_near_zero else -np.inf)
    if is_censored(y) or len(y) < recipe.MIN_DISTINCT_ROWS or len(values) < 2:
        return support

    if step := common_step(values) if _are_few(counts) else None:
        values, counts = np.unique(snap(known, step), return_counts=True)
    is_heap = _heaps(values, counts, step)
    if step:
        is_heap &= counts >= recipe.HEAP_SHARE * len(y)
        # An end is a bound if, at the rate at which the counts fall, the next value
        # would have been seen.
        ends, inner = counts[[0, -1]], counts[[1, -2]]
        is_heap[[0, -1]] |= ends * np.minimum(1, ends / inner) >= recipe.TELLING_ROWS
        is_closed = is_heap[[0, -1]].all()
    else:
        is_heap[1:-1], is_closed = False, counts.min() >= recipe.TELLING_ROWS
    is_heap |= is_closed and len(values) <= recipe.MAX_OWN_VALUES
    return Support(
        float(values[0]) if is_heap[0] else support.lower,
        float(values[-1]) if is_heap[-1] else np.inf,
        step,
        tuple(values[is_heap].tolist()),
    )
