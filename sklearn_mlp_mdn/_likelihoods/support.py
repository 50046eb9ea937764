"""The values that y can take, and their inference from the training y.

A *grid* is the multiples of a step. *Levels* are a few values that fill no grid. A
*point mass* is a value with far more rows than those around it, or a least value of 0
that a continuous y takes several times. They are inferred from y alone, in which a
value counts once for each independent observation. A *bound* found here is only a
candidate, which ``_fit/bounds.py`` tests against the trained model.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._cells import rank_of
from sklearn_mlp_mdn.distributions._grid import in_steps, multiples, snap

# No common step is sought below this share of the greatest value.
FINEST_STEP = 1e-7


@dataclass(frozen=True)
class Support:
    """The bounds of y, the step of its grid, its point masses and its levels."""

    lower: float = -np.inf
    upper: float = np.inf
    step: float | None = None
    point_masses: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    @property
    def bounds(self) -> tuple[float, ...]:
        """The bounds that are finite."""
        return tuple(end for end in (self.lower, self.upper) if np.isfinite(end))

    @property
    def clipping_bounds(self) -> tuple[float, float]:
        """The lower and the upper bound if it has a point mass, and else infinity."""
        return (
            self.lower if self.lower in self.point_masses else -np.inf,
            self.upper if self.upper in self.point_masses else np.inf,
        )

    def bounds_with_mass(self, y: Array) -> tuple[float, ...]:
        """Return the bounds that have a probability of their own.

        Those are the bounds on which a discrete y is seen, or else those with point
        masses.
        """
        is_discrete = bool(self.step or self.levels)
        seen = snap(ends_of(y)[0], self.step) if is_discrete else self.point_masses
        return tuple(bound for bound in self.bounds if bound in seen)

    def can_take(self, y: Array) -> Array:
        """Mark the intervals, and the values that the grid or the levels allow."""
        lower, upper = ends_of(y)
        if self.levels:
            nearest = np.array(self.levels)[rank_of(self.levels, lower)]
            return (lower < upper) | np.isclose(lower, nearest, 1e-6, 0)
        if self.step is None:
            return np.ones(len(lower), bool)
        count = in_steps(lower, self.step)
        return (lower < upper) | (count == np.floor(count))

    def holds(self, y: Array) -> Array:
        """Mark the values, or the intervals, that the bounds and the grid allow."""
        lower, upper = (snap(end, self.step) for end in ends_of(y))
        return (upper >= self.lower) & (lower <= self.upper) & self.can_take(y)

    def widened(self, y: Array) -> Self:
        """Return the support without the restrictions that these new values violate.

        A bound is dropped. A grid is refined or dropped, and levels are dropped, unless
        only a few values miss them.
        """
        lower, upper = (snap(end, self.step) for end in ends_of(y))
        step, levels = self.step, self.levels
        if (~self.can_take(y)).sum() > max_off_grid(len(y)) * (len(y) > 1):
            finer = step and common_step(np.unique([step, *lower[lower == upper]]))
            is_coarse = step and finer and finer >= step / recipe.MAX_GRID_VALUES
            step, levels = finer if is_coarse else None, ()
        return replace(
            self,
            lower=self.lower if upper.min() >= self.lower else -np.inf,
            upper=self.upper if lower.max() <= self.upper else np.inf,
            step=step,
            levels=levels,
        )


def rank_cuts(levels: tuple[float, ...]) -> Array:
    """Return the edges between the levels' ranks, from minus to plus infinity."""
    return np.concatenate([[-np.inf], np.arange(len(levels) - 1) + 0.5, [np.inf]])


def max_off_grid(n_rows: int) -> float:
    """Return how many values, such as imputed ones, may miss a grid or the levels."""
    return max(1.0, recipe.STRAY_SHARE * n_rows)


def common_step(values: Array) -> float | None:
    """Return the greatest step that divides all these sorted values, if any."""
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
            # With more digits than this, rounding could explain the common step.
            if np.abs(counts).max() < 1e5 or power >= 0:
                return float(f"{np.gcd.reduce(counts) * unit:.12g}")
    step = float(size / round(size / gaps.min()))  # Such as thirds.
    return step if divides(step) else None


def _step_of_most_values(values: Array, counts: Array) -> float | None:
    """Return a step that all but ``max_off_grid`` rows are multiples of, if any.

    ``values`` are distinct, and ``counts`` are their rows. The candidates are the
    common steps of ever more of the most frequent values.
    """
    order, allowed = np.argsort(-counts), max_off_grid(counts.sum() - counts.max())
    for power in range(1, len(values).bit_length() + 1):
        for size in (2**power, 2**power + 1):
            step = common_step(np.sort(values[order[:size]]))
            if step and counts[in_steps(values, step) % 1 != 0].sum() <= allowed:
                return step
    return None


def _is_point_mass(counts: Array, is_grid: bool) -> Array:
    """Mark the values that have far more rows than the three on either side.

    ``counts`` are the rows of y's sorted distinct values. Without a grid the most
    frequent neighbour is ignored, since it may be a point mass too. A value other than
    the first or the last also needs a share of all the rows, since its probability is
    learnt without regard to y's order.
    """
    neighbours = np.sort(
        np.delete(sliding_window_view(np.pad(counts, 3), 7), 3, axis=1)
    )
    usual = neighbours[:, -1 if is_grid else -2]
    if not is_grid:
        usual[1:-1] = np.minimum(usual[1:-1], np.median(counts))
    is_mass = counts >= recipe.MIN_POINT_MASS_ROWS + recipe.POINT_MASS_HEIGHT * usual
    is_mass[1:-1] &= counts[1:-1] >= recipe.POINT_MASS_SHARE * counts.sum()
    return is_mass


def _are_few_values(counts: Array) -> bool:
    """Tell whether two rows tie as often as among ``MAX_GRID_VALUES`` values.

    The first and the last value, and any point masses, are left out.
    """
    inner = counts[1:-1][~_is_point_mass(counts, is_grid=True)[1:-1]]
    pairs = (inner * (inner - 1.0)).sum() * recipe.MAX_GRID_VALUES
    return bool(pairs >= inner.sum() * (inner.sum() - 1.0))


def _find_levels(values: Array, counts: Array) -> tuple[float, ...]:
    """Return y's levels, or none if a new row could well have another value.

    A value that is seen once, between values that recur, is not a level.
    """
    recurring = values[counts > 1]
    are_few = 1 < len(recurring) <= 2 * recipe.MAX_GRID_VALUES
    if not are_few or (counts == 1).sum() > max_off_grid(counts.sum() - counts.max()):
        return ()
    is_one_off = (counts == 1) & (recurring[0] < values) & (values < recurring[-1])
    return tuple(values[~is_one_off].tolist())


def lower_exponent(y: Array, bound: float) -> float:
    """Estimate k in ``P(y - bound < t) ~ (t / mean) ** k``, from the 10% quantile.

    For a gamma distribution k is nearly the shape. The result is at most 1, and at
    least ``LEAST_EXPONENT``.
    """
    distances = ends_of(y)[1] - bound
    distances = distances[(distances > 0) & (distances < np.inf)]
    if len(distances) // 5 < recipe.MIN_POINT_MASS_ROWS:
        return 1.0
    n_decades = np.log10(distances.mean()) - np.log10(np.quantile(distances, 0.1))
    return float(1 / np.clip(n_decades, 1, 1 / recipe.LEAST_EXPONENT))


def find_period(y: Array) -> float | None:
    """Return the step to which a censored y's event times are rounded, if they tie."""
    values, counts = np.unique(y["lower"][y["lower"] == y["upper"]], return_counts=True)
    recurs = counts.sum() >= max(recipe.MIN_DISTINCT_ROWS, 2 * len(values))
    return common_step(values) if recurs else None


def find_support(y: Array) -> Support:
    """Infer the support from the values of one target."""
    lower, upper = ends_of(y)
    known = np.where(np.isinf(lower), np.minimum(upper, 0) - 1, lower)
    values, counts = np.unique(known, return_counts=True)
    is_near_zero = 0 <= values[0] < recipe.NEAR_ZERO * (values[-1] - values[0])
    support = Support(0.0 if is_near_zero else -np.inf)
    if is_censored(y) or len(y) < recipe.MIN_DISTINCT_ROWS or len(values) < 2:
        return support

    step = None
    if _are_few_values(counts):
        step = _step_of_most_values(values, counts)
        levels = _find_levels(values, counts)
        gaps = np.diff(values[counts > 1])
        if levels and not (step and np.quantile(gaps, 0.25) < 1.5 * step):
            return Support(levels[0], levels[-1], levels=levels)
    if step:
        known = snap(known, step)
        on_grid = multiples(np.rint(in_steps(known, step)), step)
        values, counts = np.unique(on_grid, return_counts=True)
    if len(values) < 2:
        return support
    is_mass = _is_point_mass(counts, step is not None)
    if not step and values[0] == 0:  # No interval of a density would hold its bound.
        is_mass[0] = counts[0] >= recipe.MIN_POINT_MASS_ROWS
    is_bound = is_mass[[0, -1]]
    if step:
        # An end may be a bound if, at the rate at which the counts fall, the next value
        # would have been seen.
        ends, inner = counts[[0, -1]], counts[[1, -2]]
        is_bound |= ends * np.minimum(1, ends / inner) >= recipe.MIN_POINT_MASS_ROWS
        is_bound &= values[[0, -1]] == [known.min(), known.max()]
    return Support(
        float(values[0]) if is_bound[0] else support.lower,
        float(values[-1]) if is_bound[1] else np.inf,
        step,
        tuple(values[is_mass].tolist()),
    )
