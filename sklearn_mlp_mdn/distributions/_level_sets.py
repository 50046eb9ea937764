"""The sets where a density is at least a given level, and the mass outside them."""

import numpy as np

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn.distributions._joint import N_DRAWS, Joint
from sklearn_mlp_mdn.distributions._modes import turning_points
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._univariate import Univariate

# Where a tail is taken to end.
NEGLIGIBLE_MASS = 1e-100


class ExactLevelSets:
    """For one target. Levels are log densities, one for each row.

    Each peak has two flanks on which the density is monotone, so a level crosses
    each at most once. Arrays over flanks hold a peak's left flank, then its right.
    """

    def __init__(self, mixture: Univariate) -> None:
        self.mixture = mixture
        points, is_peak = turning_points(mixture)
        peak = np.repeat(np.flatnonzero(is_peak), 2)
        self.rows, self.top = points.rows[peak], points.take(peak)
        self.outward = np.tile([-1, 1], len(peak) // 2)
        self.flanks = mixture.take(self.rows)

        neighbor = (peak + self.outward) % max(1, len(is_peak))
        self.is_tail = is_peak[neighbor]  # Otherwise the flank ends in a dip.
        reach = self.flanks.scales * (
            -self.flanks.family.ppf(NEGLIGIBLE_MASS)
            + self.flanks.scales * np.abs(mixture.transform.tilts).max()
        )
        end = self.outward * (self.outward * self.flanks.means + reach).max(axis=0)
        self.foot = np.where(self.is_tail, end, points.t[neighbor])
        self.foot_level = self.flanks.log_density(self.foot)
        self._guess = self.top.t + self.outward * self.flanks.scales.min(axis=0)

    def _edges(self, flanks: Array, level: Array) -> tuple[Array, Array]:
        """Return where each flank meets its level, and whether it does cross it."""
        top, foot = self.top.t[flanks], self.foot[flanks]
        too_high = level >= self.top.log_density[flanks]
        crosses = ~too_high & (level > self.foot_level[flanks])
        edges = np.where(too_high, top, foot)
        some, level = flanks[crosses], level[crosses]

        def shortfall(t: Array, which: Array) -> tuple[Array, Array]:
            height, slope, _ = self.flanks.take(some[which]).log_density_and_slopes(t)
            outward = self.outward[some[which]]
            return outward * (level[which] - height), -outward * slope

        lower, upper = np.minimum(top, foot)[crosses], np.maximum(top, foot)[crosses]
        edges[crosses] = solve_increasing(shortfall, lower, upper, self._guess[some])
        self._guess[some] = edges[crosses]
        return edges, crosses

    def _outside(self, level: Array, rows: Array) -> tuple[Array, Array]:
        """Return the mass below some rows' levels, and its derivative by the level."""
        flanks = np.flatnonzero(np.isin(self.rows, rows))
        owner = np.searchsorted(rows, self.rows[flanks])
        edges, crosses = self._edges(flanks, level[owner])
        part, outward = self.flanks.take(flanks), self.outward[flanks]
        ends = np.stack(
            [edges, np.where(self.is_tail[flanks], outward * np.inf, self.foot[flanks])]
        )
        # Take each difference in the tail where it is small, so that it stays exact.
        below, above = part.cdf(ends), part.sf(ends)
        mass = np.abs(
            np.where(below[0] < 0.5, below[0] - below[1], above[0] - above[1])
        )
        height, slope, _ = part.log_density_and_slopes(edges)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rate = np.exp(height - part.transform.log_jacobian(edges)) / np.abs(slope)
        rate = np.where(crosses, rate, 0)
        return np.bincount(owner, mass, len(rows)), np.bincount(owner, rate, len(rows))

    def mass_outside(self, level: Array) -> Array:
        return self._outside(level, np.arange(len(level)))[0]

    def level(self, outside: float) -> Array:
        """Return the levels that leave a given mass outside."""
        n_rows = len(self.mixture)
        if outside <= NEGLIGIBLE_MASS:
            return np.full(n_rows, -np.inf)
        lowest, highest = np.full(n_rows, np.inf), np.full(n_rows, -np.inf)
        np.minimum.at(lowest, self.rows[self.is_tail], self.foot_level[self.is_tail])
        np.maximum.at(highest, self.rows, self.top.log_density)

        def log_ratio(level: Array, which: Array) -> tuple[Array, Array]:
            mass, rate = self._outside(level, which)
            return np.log(mass / outside), rate / mass

        return solve_increasing(
            log_ratio, lowest, highest, highest + np.log(outside), 1e-10
        )

    def intervals(self, level: Array) -> list[Array]:
        """Return each row's pieces in y's units, ``(pieces, 2)``, in order."""
        level = level[self.rows]
        edges, _ = self._edges(np.arange(len(level)), level)
        submerged = level <= self.foot_level
        edges = np.where(submerged & self.is_tail, self.outward * np.inf, edges)
        # Two peaks share a piece when the dip between them is above the level.
        is_end = (level <= self.top.log_density) & (self.is_tail | ~submerged)
        pieces = self.mixture.transform.inverse(edges[is_end]).reshape(-1, 2)
        counts = np.bincount(self.rows[is_end], minlength=len(self.mixture)) // 2
        return np.split(pieces, counts.cumsum())[:-1]


class SampledLevelSets:
    """For several targets: the same questions, answered from seeded draws."""

    def __init__(self, mixture: Joint, seed: int) -> None:
        self.heights = np.sort(mixture.log_density(mixture.common_draws(seed)), axis=0)

    def mass_outside(self, level: Array) -> Array:
        # Below the lowest draw the mass falls with the density, so that far values
        # keep their order.
        beyond = np.exp(np.minimum(level - self.heights[0], 0)) / N_DRAWS
        return np.maximum((self.heights <= level).mean(axis=0), beyond)

    def level(self, outside: float) -> Array:
        if outside <= NEGLIGIBLE_MASS:
            return np.full(self.heights.shape[1], -np.inf)
        if outside * N_DRAWS < 1:
            return self.heights[0] + np.log(outside * N_DRAWS)
        return self.heights[int(np.ceil(outside * N_DRAWS)) - 1]


def level_sets(mixture: Joint, seed: int) -> ExactLevelSets | SampledLevelSets:
    if mixture.n_targets == 1:
        return ExactLevelSets(mixture.target(0))
    return SampledLevelSets(mixture, seed)
