"""The sets where a density is at least a given level, and the mass outside them."""

import numpy as np
from scipy.special import ndtri

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._basins import HEIGHT_RANGE
from sklearn_mlp_mdn.distributions._joint import N_DRAWS, Joint
from sklearn_mlp_mdn.distributions._modes import turning_points
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._univariate import Univariate


class ExactLevelSets:
    """For one target, between two bounds. Levels are log densities, one for each row.

    Each peak has two flanks on which the density is monotone, so a level crosses
    each at most once. Arrays over flanks hold a peak's left flank, then its right.
    """

    def __init__(self, mixture: Univariate, lower: float, upper: float) -> None:
        self.mixture = mixture
        low, high = mixture.transform.forward(np.array([lower, upper]))
        points, is_peak = turning_points(mixture)
        peak = np.repeat(np.flatnonzero(is_peak), 2)
        self.rows, self.outward = points.rows[peak], np.tile([-1, 1], len(peak) // 2)
        self.flanks = flanks = mixture.take(self.rows)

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
        self.side, self.end_tail = -self.outward, np.zeros(len(peak))
        inner = np.flatnonzero(np.isfinite(self.end))
        self.side[inner] = np.where(
            flanks.take(inner).cdf(self.end[inner]) < 0.5, 1, -1
        )
        self.end_tail[inner] = self._mass(inner, self.end[inner])
        self.whole = self._mass(np.arange(len(peak)), self.top)
        # A flank is nearly linear in its depth, sqrt(2 * fall from the top), so each
        # search starts on the tangent at the edge before: t = origin + width * depth.
        self._origin = self.top.copy()
        self._width = self.outward * (flanks.weights * flanks.scales).sum(axis=0)

    def _mass(self, flanks: Array, t: Array) -> Array:
        """Return the mass between points of some flanks and those flanks' ends."""
        side = self.side[flanks]
        tail = self.flanks.take(flanks).mirrored(side).cdf(side * t)
        return np.abs(tail - self.end_tail[flanks])

    def _edges(self, flanks: Array, level: Array) -> tuple[Array, Array]:
        """Return where each flank meets its level, and the log density's slope there.

        The slope is infinite where the flank does not cross the level.
        """
        too_high = level >= self.top_level[flanks]
        crosses = ~too_high & (level > self.foot_level[flanks])
        edges = np.where(too_high, self.top[flanks], self.end[flanks])
        some, slopes = flanks[crosses], np.full(len(flanks), np.inf)
        top, foot, outward = self.top[some], self.foot[some], self.outward[some]
        top_level, level = self.top_level[some], level[crosses]
        depth, found = np.sqrt(2 * (top_level - level)), np.empty(len(some))

        def shortfall(t: Array, which: Array) -> tuple[Array, Array]:
            height, slope = self.flanks.take(some[which]).log_density_and_slope(t)
            found[which] = slope
            # This factor makes it Newton's step on the depth.
            here = np.sqrt(2 * np.abs(top_level[which] - height))
            factor = -outward[which] * (1 + depth[which] / here) / 2
            return outward[which] * (level[which] - height), factor * slope

        start = self._origin[some] + self._width[some] * depth
        t = solve_increasing(
            shortfall, np.fmin(top, foot), np.fmax(top, foot), start, 1e-7
        )
        with np.errstate(divide="ignore", over="ignore"):
            width = -depth / found
        self._width[some] = width = np.where(np.isfinite(width), width, 0)
        self._origin[some] = t - width * depth
        edges[crosses], slopes[crosses] = t, found
        return edges, slopes

    def _outside(self, level: Array, rows: Array) -> tuple[Array, Array]:
        """Return the mass below some rows' levels, and its derivative by the level."""
        position = np.full(len(self.mixture), -1)
        position[rows] = np.arange(len(rows))
        flanks = np.flatnonzero(position[self.rows] >= 0)
        owner = position[self.rows[flanks]]
        edges, slopes = self._edges(flanks, level[owner])
        mass = self.whole[flanks] * (level[owner] >= self.top_level[flanks])
        crossing = np.flatnonzero(slopes != np.inf)
        t, crossed = edges[crossing], owner[crossing]
        mass[crossing] = self._mass(flanks[crossing], t)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            density = np.exp(level[crossed] - self.mixture.transform.log_jacobian(t))
            rate = np.bincount(crossed, density / np.abs(slopes[crossing]), len(rows))
        return np.bincount(owner, mass, len(rows)), rate

    def mass_outside(self, level: Array) -> Array:
        return self._outside(level, np.arange(len(level)))[0]

    def level(self, outside: Array) -> Array:
        rows = np.flatnonzero(outside > NEGLIGIBLE_MASS)
        first = np.searchsorted(self.rows, np.arange(len(outside)))
        highest = np.maximum.reduceat(self.top_level, first)[rows]
        lowest = np.minimum.reduceat(self.foot_level, first)[rows]
        lowest = np.maximum(lowest, highest - HEIGHT_RANGE)

        def log_ratio(level: Array, which: Array) -> tuple[Array, Array]:
            mass, rate = self._outside(level, rows[which])
            value = np.log(mass / outside[rows[which]])
            # In a tail the slope is near 1, and a lesser one overshoots from afar.
            return value, np.maximum(rate / mass, np.abs(value) > 0.1)

        level = np.full(len(outside), -np.inf)
        # The start is exact for one Gaussian.
        parts = self.mixture.take(rows)
        start = (parts.weights * parts.log_density(parts.means)).sum(axis=0)
        start -= ndtri(outside[rows] / 2) ** 2 / 2
        level[rows] = solve_increasing(log_ratio, lowest, highest, start, 1e-8)
        return level

    def pieces(self, level: Array) -> tuple[Array, Array]:
        level = level[self.rows]
        edges, _ = self._edges(np.arange(len(level)), level)
        submerged = level <= self.foot_level
        edges = np.where(submerged, self.end, edges)
        # Two peaks share a piece when the dip between them is above the level.
        is_end = (level <= self.top_level) & (self.is_tail | ~submerged)
        ends = self.mixture.transform.inverse(edges[is_end])
        return self.rows[is_end][::2], ends.reshape(-1, 2)


class SampledLevelSets:
    """For several targets: the same questions, answered from seeded draws."""

    def __init__(self, mixture: Joint, seed: int) -> None:
        self.heights = np.sort(mixture.log_density(mixture.common_draws(seed)), axis=0)

    def mass_outside(self, level: Array) -> Array:
        # Below the lowest draw the mass falls with the density, so that far values
        # keep their order.
        beyond = np.exp(np.minimum(level - self.heights[0], 0)) / N_DRAWS
        return np.maximum((self.heights <= level).mean(axis=0), beyond)

    def level(self, outside: Array) -> Array:
        rank = np.maximum(np.ceil(outside * N_DRAWS).astype(int) - 1, 0)
        level = self.heights[rank, np.arange(len(rank))]
        with np.errstate(divide="ignore"):
            level += np.log(np.minimum(outside * N_DRAWS, 1))
        return np.where(outside > NEGLIGIBLE_MASS, level, -np.inf)

    def pieces(self, level: Array) -> None:
        return None
