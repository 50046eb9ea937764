"""The peaks and the level sets of any one-target distribution, by bisection."""

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors
from sklearn_mlp_mdn.distributions._grid import (
    first_true,
    from_index,
    to_index,
)
from sklearn_mlp_mdn.distributions._primitives import Primitives
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS

# No log density that a float can hold lies further from 0, or from another.
HEIGHT_RANGE = 2000.0
# Log densities that differ by less are equal but for rounding.
TIE = 1e-13


# A bound of y: one for all rows, or one for each.
Bound: TypeAlias = Array | float


class Basins(NamedTuple):
    """The peaks of each row from left to right, as flat arrays ``(peaks,)``.

    A basin is the range between the local minima on either side of a peak. ``height``
    is the log density at the peak, and ``end`` is the basin's upper end.
    """

    rows: Array
    peak: Array
    height: Array
    end: Array

    @property
    def start(self) -> Array:
        """The lower end of each basin."""
        previous = np.roll(self.end, 1)
        return np.where(np.diff(self.rows, prepend=-1) > 0, -np.inf, previous)


class Peaks(NamedTuple):
    """Peaks ``(peaks, targets)`` by row, the highest first, with their basins' mass."""

    rows: Array
    y: Array
    mass: Array | None


class LevelSets(Protocol):
    """The sets where the log density reaches a level, one level for each row."""

    def mass_outside(self, level: Array) -> Array:
        """Return the probability of a log density of at most ``level``."""

    def level(self, outside: Array) -> Array:
        """Return the highest levels that leave at most a given mass outside."""

    def pieces(self, level: Array) -> tuple[Array, Array] | None:
        """Return rows and intervals ``(pieces, 2)`` in order, for one target."""


@ignore_float_errors
def find_basins(dist: Primitives) -> Basins:
    """Find the local maxima and minima of any one-target distribution.

    Bisection runs between the knots at which the slope of the density changes sign.
    """
    step, knots = dist.step, dist._knots()
    least = dist._ppf(np.zeros(len(dist)))
    knots = np.vstack([np.where(least > -np.inf, least, knots[0]), knots.clip(least)])
    index = to_index(knots, step)
    gaps = np.diff(knots, axis=0, append=knots[-1:])

    def rise(row_dist: Primitives, index: Array, gap: Array) -> Array:
        y = from_index(index, step)
        ahead = y + 1e-6 * gap if step is None else from_index(index + 1, step)
        return row_dist._logpdf(ahead) - row_dist._logpdf(y)

    # The density rises before the first knot and falls after the last. In between,
    # knots at which it is flat are ignored.
    ones = np.ones((1, len(dist)))
    slopes = np.concatenate([ones, rise(dist, index, gaps), -ones]).T
    index = np.concatenate([index[:1] - 1, index, index[-1:]]).T
    rows, column = np.nonzero(np.abs(slopes) > TIE)
    rising, index = slopes[rows, column] > 0, index[rows, column]
    turn = np.flatnonzero((rising[:-1] != rising[1:]) & (rows[:-1] == rows[1:]))
    rows, is_peak, upper = rows[turn], rising[turn], index[turn + 1]
    lower = np.minimum(index[turn] + 1, upper)
    width = from_index(upper, step) - from_index(lower, step)

    def has_turned(index: Array, active: Array) -> Array:
        rising = rise(dist._take(rows[active]), index, width[active]) > 0
        return rising != is_peak[active]

    y = from_index(first_true(has_turned, lower, upper), step)
    rows, peak = rows[is_peak], y[is_peak]
    end = np.where(np.roll(is_peak, -1), np.inf, np.roll(y, -1))[is_peak]
    return Basins(rows, peak, dist._take(rows)._logpdf(peak), end)


class BisectedLevelSets:
    """Level sets within bounds, found by bisection on the log density.

    Each peak has two flanks, on which the density is monotone from the ``top`` to the
    ``foot``. A flank's points are numbered outwards from its peak, and its edge is the
    first point under the level. Arrays over flanks hold a peak's left flank, then its
    right.
    """

    def __init__(
        self, dist: Primitives, basins: Basins, lower: Bound, upper: Bound
    ) -> None:
        self.step, self.n_rows = dist.step, len(dist)
        self.rows = np.repeat(basins.rows, 2)
        self.flanks = dist._take(self.rows)
        self.outward = np.tile([-1, 1], len(basins.rows))
        low, high = (np.broadcast_to(b, len(dist))[basins.rows] for b in (lower, upper))
        start, peak, end = (
            to_index(np.clip(y, low, high), self.step)
            for y in (basins.start, basins.peak, basins.end)
        )
        self.top = self.outward * np.column_stack([peak, peak + 1]).ravel()
        self.foot = self.outward * np.column_stack([start, end + 1]).ravel()
        knots = dist._knots()[(self.outward > 0) * -1, self.rows]
        last_knot = self.outward * to_index(knots, self.step)
        self.last_knot = np.clip(last_knot, self.top, self.foot)
        self.highest = np.full(self.n_rows, -HEIGHT_RANGE)
        np.maximum.at(self.highest, basins.rows, np.minimum(basins.height, 1e3))

    @ignore_float_errors
    def _edges(self, level: Array, flanks: Array, inner: Array, outer: Array) -> Array:
        """Return the given flanks' edges, searching from ``inner`` to ``outer``."""

        def is_under(index: Array, active: Array) -> Array:
            y = from_index(self.outward[flanks[active]] * index, self.step)
            heights = self.flanks._take(flanks[active])._logpdf(y)
            return np.fmax(heights, -np.inf) < level[self.rows[flanks[active]]]

        # Few edges lie beyond the last knot, and densities out there are costly.
        knot = self.last_knot[flanks]
        active = np.flatnonzero((inner <= knot) & (knot < outer))
        if len(active):
            outer = outer.copy()
            outer[active] = np.where(
                is_under(knot[active], active), knot[active], outer[active]
            )
        return first_true(is_under, inner, outer)

    def _all_edges(self, level: Array) -> Array:
        return self._edges(level, np.arange(len(self.rows)), self.top, self.foot)

    def _mass(self, flanks: Array, edges: Array) -> Array:
        """Return each row's probability from these flanks' edges to their feet."""
        foot, is_left = self.foot[flanks], self.outward[flanks] < 0
        ends = np.where(is_left, [-foot, -edges], [edges - 1, foot - 1])
        mass, _ = self.flanks._take(flanks)._between(*from_index(ends, self.step))
        return np.bincount(self.rows[flanks], mass, self.n_rows)

    def mass_outside(self, level: Array) -> Array:
        edges = self._all_edges(np.maximum(level + TIE, np.nextafter(level, np.inf)))
        return self._mass(np.arange(len(edges)), edges)

    def level(self, outside: Array) -> Array:
        """Bisect on the level, narrowing each flank's range of edges along with it."""
        low, high = self.highest - HEIGHT_RANGE, self.highest + TIE
        inner, outer = self.top.copy(), self.foot.copy()
        active = outside > NEGLIGIBLE_MASS
        low[~active] = -np.inf
        while active.any():
            # The level is seldom far below the top, so look there first.
            level = np.maximum(low / 2 + high / 2, 2 * high - self.highest - 4)
            flanks = np.flatnonzero(active[self.rows])
            edges = self._edges(level, flanks, inner[flanks], outer[flanks])
            fits = self._mass(flanks, edges) <= outside
            low = np.where(active & fits, level, low)
            high = np.where(active & ~fits, level, high)
            fitted = fits[self.rows[flanks]]
            outer[flanks[fitted]], inner[flanks[~fitted]] = (
                edges[fitted],
                edges[~fitted],
            )
            undecided = np.bincount(self.rows, outer - inner.astype(float), self.n_rows)
            active &= (self.step is None) | (undecided > 1)
            active &= high - low > 10 * TIE
        return low

    def pieces(self, level: Array) -> tuple[Array, Array]:
        """Return the interval around each peak, merging those that touch."""
        edges = self._all_edges(level)
        first, last = 1 - edges[::2], edges[1::2] - 1
        has_values = first <= last
        rows, first, last = (
            self.rows[::2][has_values],
            first[has_values],
            last[has_values],
        )
        opens = (np.diff(rows, prepend=-1) > 0) | (first > np.roll(last, 1) + 1)
        ends = from_index(np.stack([first[opens], last[np.roll(opens, -1)]]), self.step)
        # A level of -inf is the whole support, and so is a piece that has no end.
        rows = rows[opens]
        piece_dist = self.flanks._take(np.searchsorted(self.rows, rows))
        start = from_index(first[opens] - 1, self.step)
        ends[0] = np.where(np.isinf(start), start, ends[0])
        ends[0] = np.maximum(ends[0], piece_dist._ppf(np.zeros(len(rows))))
        ends[1] = np.minimum(ends[1], piece_dist._isf(np.zeros(len(rows))))
        return rows, ends.T


def ranked_peaks(dist: Primitives, basins: Basins, with_mass: bool) -> Peaks:
    """Return the peaks of a distribution's basins, the highest first."""
    order, mass = np.lexsort((-basins.height, basins.rows)), None
    if with_mass:
        mass = dist._take(basins.rows)._between(basins.start, basins.end)[0][order]
    return Peaks(basins.rows, basins.peak[order, None], mass)
