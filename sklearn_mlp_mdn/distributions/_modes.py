"""The local maxima, local minima and level sets of a mixture over one target."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors
from sklearn_mlp_mdn.distributions._basins import HEIGHT_RANGE, Basins, Bound
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._univariate import Univariate

# A sum has a peak only where a term is concave: within one scale of that term's peak.
# Knots are densest at the centre, where a narrow component can put a dip beside a peak.
KNOTS = np.outer([-1, 1], [0.01, 0.07, 0.25, 0.55, 0.8, 1.0, 1.15]).ravel()


class Points(NamedTuple):
    """Points in the latent space, each with its row and its log density."""

    rows: Array
    t: Array
    log_density: Array

    def take(self, index: Array) -> "Points":
        return Points(*(a[index] for a in self))


def central_knots(mixture: Univariate) -> Array:
    """Return points around each component's own peak, ``(knots, rows)``, unsorted."""
    slopes = np.reshape(mixture.transform.jacobian_slopes, (-1, 1, 1, 1))
    offsets = KNOTS[:, None, None] + slopes * mixture.scales
    return (mixture.means + mixture.scales * offsets).reshape(-1, len(mixture))


@ignore_float_errors
def _close_turning_points(
    mixture: Univariate, knots: Array, rise: Array
) -> tuple[Array, ...]:
    """Bracket a dip and a peak that lie so close that no knot separates them.

    The slope then comes near 0 at a knot. It is tried on a finer grid between that
    knot's neighbours, and at the vertex of the parabola through the three.
    """
    size = np.abs(rise)
    falls = size[1:] < size[:-1]
    rows, first = np.nonzero((falls[:-1] & ~falls[1:]).T)
    three = first + np.arange(3)[:, None]
    s = rise[three, rows]
    near = (np.abs(np.sign(s).sum(axis=0)) == 3) & (
        np.abs(s[0] + s[2]) > 4 * np.abs(s[1])
    )
    rows, s, t = rows[near], s[:, near], knots[three[:, near], rows[near]]
    left, right = np.diff(s, axis=0) / np.diff(t, axis=0)
    vertex = (t[0] + t[1] + (t[2] - t[0]) * left / (left - right)) / 2
    tried = np.vstack([np.fmax(vertex, t[0]), np.linspace(t[0], t[2], 10)[1:-1]])
    slopes = np.sign(s[1]) * mixture.take(rows).scaled_slope(tried)
    i = np.flatnonzero(slopes.min(axis=0) < 0)
    middle = tried[slopes[:, i].argmin(axis=0), i]
    is_peak = np.append(s[1, i] > 0, s[1, i] < 0)
    lower, upper = np.append(t[0, i], middle), np.append(middle, t[2, i])
    return np.tile(rows[i], 2), is_peak, lower, upper


def _brackets(mixture: Univariate) -> list[Array]:
    """Return the rows, the kinds and the bounds of the turning points, in order."""
    knots = np.sort(central_knots(mixture), axis=0)
    rise = mixture.scaled_slope(knots)
    rising = rise > 0
    # True in exact arithmetic, but a scale can be below the mean's last digit.
    rising[0], rising[-1] = True, False
    rows, i = np.nonzero((rising[:-1] != rising[1:]).T)
    plain = rows, rising[i, rows], knots[i, rows], knots[i + 1, rows]
    hidden = _close_turning_points(mixture, knots[1:-1], rise[1:-1])
    brackets = [np.append(*pair) for pair in zip(plain, hidden, strict=True)]
    order = np.lexsort((brackets[2], brackets[0]))
    return [a[order] for a in brackets]


def turning_points(mixture: Univariate) -> tuple[Points, Array]:
    """Return each row's peaks and dips in order, and which are peaks."""
    brackets = []
    for chunk_rows in chunks(len(mixture), 6 * len(KNOTS) * len(mixture.weights)):
        rows, *others = _brackets(
            mixture.take(np.arange(chunk_rows.start, chunk_rows.stop))
        )
        brackets.append((rows + chunk_rows.start, *others))
    rows, is_peak, lower, upper = map(np.concatenate, zip(*brackets, strict=True))
    unit, points = np.where(is_peak, -1, 1) * (upper - lower), mixture.take(rows)

    def slope(t: Array, active: Array) -> tuple[Array, Array]:
        _, first, second = points.take(active).log_density_and_slopes(t)
        return unit[active] * first, unit[active] * second

    t = solve_increasing(slope, lower, upper, tolerance=1e-10)
    return Points(rows, t, points.log_density(t)), is_peak


def mixture_basins(mixture: Univariate) -> Basins:
    """Return each row's peaks in y's units, from left to right."""
    points, is_peak = turning_points(mixture)
    y = mixture.transform.inverse(points.t)
    end = np.where(np.roll(is_peak, -1), np.inf, np.roll(y, -1))
    return Basins(*(a[is_peak] for a in (points.rows, y, points.log_density, end)))


class ExactLevelSets:
    """Level sets of one target's mixture within bounds, by Newton's method.

    Levels are log densities, one for each row. Each peak has two flanks, on which the
    density is monotone from the ``top`` to the ``foot``, so a level crosses each at
    most once. Arrays over flanks hold a peak's left flank, then its right.
    """

    def __init__(self, mixture: Univariate, lower: Bound, upper: Bound) -> None:
        self.mixture = mixture
        points, is_peak = turning_points(mixture)
        peak = np.repeat(np.flatnonzero(is_peak), 2)
        self.rows, self.outward = points.rows[peak], np.tile([-1, 1], len(peak) // 2)
        self.flanks = flanks = mixture.take(self.rows)
        low, high = (
            mixture.transform.forward(np.broadcast_to(bound, len(mixture)))[self.rows]
            for bound in (lower, upper)
        )

        neighbor = (peak + self.outward) % len(is_peak)
        self.is_tail = is_peak[neighbor]  # Otherwise the flank ends in a dip.
        reach = flanks.scales * (
            -flanks.family.ppf(NEGLIGIBLE_MASS)
            + flanks.scales * np.abs(mixture.transform.jacobian_slopes).max()
        )
        far = self.outward * (self.outward * flanks.means + reach).max(axis=0)
        self.top, self.foot, self.end = (
            np.clip(t, low, high)
            for t in (
                points.t[peak],
                np.where(self.is_tail, far, points.t[neighbor]),
                np.where(self.is_tail, self.outward * np.inf, points.t[neighbor]),
            )
        )
        self.top_level, self.foot_level = map(flanks.log_density, (self.top, self.foot))
        # Each flank's mass is a difference in the tail where it is small and exact.
        self.above = flanks.tail(self.end, above=False) >= 0.5
        self.end_tail = flanks.tail(self.end, self.above)
        self.flank_mass = self._mass(np.arange(len(peak)), self.top)
        # A flank is nearly linear in its depth, sqrt(2 * fall from the top), so each
        # search starts on the tangent at the edge before: t = origin + width * depth.
        self._origin = self.top.copy()
        self._width = self.outward * (flanks.weights * flanks.scales).sum(axis=0)

    def _mass(self, flanks: Array, t: Array) -> Array:
        """Return the mass between points of some flanks and those flanks' ends."""
        tail = self.flanks.take(flanks).tail(t, self.above[flanks])
        return np.abs(tail - self.end_tail[flanks])

    @ignore_float_errors
    def _edges(self, flanks: Array, level: Array) -> tuple[Array, Array]:
        """Return where each flank meets its level, and the log density's slope there.

        The slope is infinite where the flank does not cross the level.
        """
        too_high = level >= self.top_level[flanks]
        crosses = ~too_high & (level > self.foot_level[flanks])
        edges = np.where(too_high, self.top[flanks], self.end[flanks])
        crossing, slopes = flanks[crosses], np.full(len(flanks), np.inf)
        top, foot, outward = (
            self.top[crossing],
            self.foot[crossing],
            self.outward[crossing],
        )
        top_level, level = self.top_level[crossing], level[crosses]
        depth, last_slopes = np.sqrt(2 * (top_level - level)), np.empty(len(crossing))

        def shortfall(t: Array, active: Array) -> tuple[Array, Array]:
            height, slope, _ = self.flanks.take(
                crossing[active]
            ).log_density_and_slopes(t)
            last_slopes[active] = slope
            # This factor makes it Newton's step on the depth.
            here = np.sqrt(2 * np.abs(top_level[active] - height))
            factor = -outward[active] * (1 + depth[active] / here) / 2
            return outward[active] * (level[active] - height), factor * slope

        start = self._origin[crossing] + self._width[crossing] * depth
        t = solve_increasing(
            shortfall, np.fmin(top, foot), np.fmax(top, foot), start, 1e-7
        )
        width = -depth / last_slopes
        self._width[crossing] = width = np.where(np.isfinite(width), width, 0)
        self._origin[crossing] = t - width * depth
        edges[crosses], slopes[crosses] = t, last_slopes
        return edges, slopes

    @ignore_float_errors
    def _outside(self, level: Array, rows: Array) -> tuple[Array, Array]:
        """Return the mass below some rows' levels, and its derivative by the level."""
        position = np.full(len(self.mixture), -1)
        position[rows] = np.arange(len(rows))
        flanks = np.flatnonzero(position[self.rows] >= 0)
        flank_rows = position[self.rows[flanks]]
        edges, slopes = self._edges(flanks, level[flank_rows])
        mass = self.flank_mass[flanks] * (level[flank_rows] >= self.top_level[flanks])
        crossing = np.flatnonzero(slopes != np.inf)
        t, crossed = edges[crossing], flank_rows[crossing]
        mass[crossing] = self._mass(flanks[crossing], t)
        density = np.exp(level[crossed] - self.mixture.transform.log_jacobian(t))
        rate = np.bincount(crossed, density / np.abs(slopes[crossing]), len(rows))
        return np.bincount(flank_rows, mass, len(rows)), rate

    def mass_outside(self, level: Array) -> Array:
        return self._outside(level, np.arange(len(level)))[0]

    def level(self, outside: Array) -> Array:
        rows = np.flatnonzero(outside > NEGLIGIBLE_MASS)
        first = np.searchsorted(self.rows, np.arange(len(outside)))
        highest = np.maximum.reduceat(self.top_level, first)[rows]
        lowest = np.minimum.reduceat(self.foot_level, first)[rows]
        lowest = np.maximum(lowest, highest - HEIGHT_RANGE)

        def log_ratio(level: Array, active: Array) -> tuple[Array, Array]:
            mass, rate = self._outside(level, rows[active])
            value = np.log(mass / outside[rows[active]])
            # In a tail the slope is near 1, and a lesser one overshoots from afar.
            return value, np.maximum(rate / mass, np.abs(value) > 0.1)

        level = np.full(len(outside), -np.inf)
        # The start is exact for one Gaussian.
        mixture = self.mixture.take(rows)
        start = (mixture.weights * mixture.log_density(mixture.means)).sum(axis=0)
        start -= ndtri(outside[rows] / 2) ** 2 / 2
        level[rows] = solve_increasing(log_ratio, lowest, highest, start, 1e-8)
        return level

    def pieces(self, level: Array) -> tuple[Array, Array]:
        level = level[self.rows]
        edges, _ = self._edges(np.arange(len(level)), level)
        is_all_above = level <= self.foot_level
        edges = np.where(is_all_above, self.end, edges)
        # Two peaks share a piece when the dip between them is above the level.
        is_end = (level <= self.top_level) & (self.is_tail | ~is_all_above)
        ends = self.mixture.transform.inverse(edges[is_end])
        return self.rows[is_end][::2], ends.reshape(-1, 2)
