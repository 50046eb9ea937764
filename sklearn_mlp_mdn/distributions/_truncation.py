"""The distribution of y given that it lies between two bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, cast

import numpy as np
from scipy.special import expit, softmax

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import Side, ignore_float_errors
from sklearn_mlp_mdn.distributions._basins import Basins, Bound, LevelSets, Peaks
from sklearn_mlp_mdn.distributions._derived import Derived, Wrapper, join
from sklearn_mlp_mdn.distributions._grid import (
    before,
    in_steps,
    multiples,
    snap,
    snap_to,
)
from sklearn_mlp_mdn.distributions._integrals import Detail, Function, restrict
from sklearn_mlp_mdn.distributions._primitives import spread_log_odds

# A difference of probabilities is trusted down to this share of its terms.
MIN_DIFFERENCE = 1e-5
# The base's integrals leave out a tiny probability. It must also be negligible beside
# the probability between the bounds.
MIN_INTEGRATED_MASS = 1e-30
MIN_FLOAT_MASS = 1e-280


class Truncation(Wrapper):
    """The base given ``lower < y <= upper``, with a pair of bounds for each row.

    Probabilities are ratios of the base's, taken in logarithms. Quantiles, integrals
    and level sets come from the base where its cdf resolves the range between the
    bounds. Where that is too narrow or too far in a tail, they follow from the
    probabilities.
    """

    _row_arrays = (
        "_lower",
        "_upper",
        "_first",
        "_below",
        "_above",
        "_log_mass",
        "_is_resolved",
    )

    def __init__(self, base: Derived, lower: Array, upper: Array) -> None:
        if base.step:
            ends = np.floor(in_steps(np.stack([lower, upper]), base.step))
            lower, upper = multiples(ends, base.step)
        super().__init__(base)
        self._lower, self._upper = lower, upper
        self._log_mass = base._log_between(lower, upper)
        if (is_empty := ~(self._log_mass > -np.inf)).any():
            row = is_empty.argmax()
            raise ValueError(
                f"No probability is left between the bounds in {is_empty.sum()} "
                f"row(s), such as for {lower[row]:g} < y <= {upper[row]:g}. Widen "
                "them, or leave those rows out."
            )
        self._is_resolved = np.exp(self._log_mass) > MIN_DIFFERENCE
        if not self._is_resolved.all():  # In a tail, the terms are small too.
            mass, term_size = base._between(lower, upper)
            self._is_resolved = mass > MIN_DIFFERENCE * term_size + MIN_FLOAT_MASS
        self._below, self._above = base._cdf(lower), base._sf(upper)
        # The least value. A density includes its bound, which changes no probability.
        self._first = np.where(base._has_mass(lower), -before(-lower, self.step), lower)

    def __repr__(self) -> str:
        def shown(bound: Array) -> str:
            return f"{bound[0]:g}" if len(np.unique(bound)) == 1 else "..."

        return f"{self._base!r}.truncated({shown(self._lower)}, {shown(self._upper)})"

    @property
    def point_masses(self) -> Array:
        """The values that have a probability of their own in any row, in order."""
        values = self._base.point_masses
        return values[self._contains(values[:, None]).any(axis=1)]

    @property
    def _is_integrable(self) -> Array:
        """Tell in which rows the base's integrals and level sets are exact enough."""
        return self._is_resolved & (self._log_mass > np.log(MIN_INTEGRATED_MASS))

    def _contains(self, y: Array) -> Array:
        return (self._first <= y) & (y <= self._upper)

    def _clip(self, y: Bound) -> Array:
        return np.clip(y, self._lower, self._upper)

    def _spikes(self) -> Array:
        return self._base._spikes()

    def _joined(self, others: Sequence[Self]) -> Self | None:
        dists = self, *others
        base = join([dist._base for dist in dists])
        if base is None or self._given is None:
            return None
        bounds = np.hstack([(dist._lower, dist._upper) for dist in dists])
        joined = type(self)(base, *bounds)
        joined._given = join([dist._given for dist in dists])
        return None if joined._given is None else joined

    def _log_member_masses(self) -> Array:
        """Return each member's log-probability between the bounds, (members, rows)."""
        members = self._base._members()
        return np.array([m._log_between(self._lower, self._upper) for m in members])

    @ignore_float_errors
    def _member_shares(self) -> Array:
        if self._n_members == 1:
            return super()._member_shares()
        logs = np.log(self._base._member_shares()) + self._log_member_masses()
        return softmax(logs, axis=0)

    @ignore_float_errors
    def _reweighted(self, shares: Array) -> Self:
        if self._n_members == 1:
            return self
        log_masses = self._log_member_masses()
        logs = np.where(log_masses > -np.inf, np.log(shares) - log_masses, -np.inf)
        base_shares = softmax(logs, axis=0)
        # Where no chosen member has probability between the bounds, nothing changes.
        base_shares = np.where(
            np.isnan(base_shares), self._base._member_shares(), base_shares
        )
        pooled = type(self)(
            self._base._reweighted(base_shares), self._lower, self._upper
        )
        if self._given is not None:
            pooled._given = self._given._reweighted(shares)
        return pooled

    def _logpdf(self, y: Array) -> Array:
        y = snap(y, self.step)
        logs = self._base._logpdf(y) - self._log_mass
        return np.where(self._contains(y), logs, -np.inf)

    def _log_between(self, lower: Array, upper: Array) -> Array:
        lower, upper = self._clip(lower), self._clip(upper)
        log_share = self._base._log_between(lower, upper) - self._log_mass
        is_whole = (lower == self._lower) & (upper == self._upper)
        return np.where(is_whole, 0, np.minimum(log_share, 0))

    @ignore_float_errors
    def _tail(self, y: Array, above: Side) -> Array:
        ends = np.where(above, y, -np.inf), np.where(above, np.inf, y)
        return np.exp(self._log_between(*ends))

    def _quantile(self, q: Array, above: Side, is_rough: bool = False) -> Array:
        """Return the base's quantile at the matching level, or else bisect for it.

        Bisection also takes over where that level cannot resolve q. If ``is_rough``,
        it need only resolve the whole probability between the bounds.
        """
        if (
            not self.step
        ):  # Each is solved in the nearer tail, where a small q is exact.
            q, above = np.minimum(q, 1 - q), above ^ (q > 0.5)
        # The probabilities on either side of the quantile, and the same under the base.
        q_below, q_above = np.abs(above - q), np.abs(1 - above - q)
        mass, is_inner = np.exp(self._log_mass), (q > 0) & (q < 1)
        base_below = self._below + q_below * mass
        base_above = self._above + q_above * mass
        level = np.minimum(base_below, base_above)
        from_above = np.where(is_inner, base_below >= base_above, q_below > 0)
        y = self._base._quantile(level * is_inner, from_above)
        least = np.where(is_inner | bool(self.step), self._first, self._lower)
        y = np.clip(y, least, self._upper)

        is_exact = self._is_resolved & np.isfinite(y) & (level > MIN_FLOAT_MASS)
        if self.step:
            is_exact &= self._reaches(y, q, above)
            is_exact &= ~self._reaches(before(y, self.step), q, above)
        else:
            is_exact &= (1 if is_rough else q) * mass >= 1e-7 * level
            for value in self.point_masses:  # Rounding must not carry a level past one.
                at_value = self._reaches(value, q, above) & is_inner
                y = np.where(at_value & self._contains(value), np.minimum(y, value), y)
        if (is_inexact := is_inner & ~is_exact).any():
            at = np.nonzero(is_inexact)
            dist = self._take(at[-1])
            sides = np.broadcast_to(above, q.shape)[at]
            y[at] = dist._bisect_quantile(q[at], sides, dist._first, dist._upper)
        return y

    def _quantiles_at(self, log_odds: Array) -> Array:
        # Quadrature nodes that crowd against a bound need not be told apart.
        return self._quantile(expit(-np.abs(log_odds)), log_odds >= 0, is_rough=True)

    def _knots(self) -> Array:
        quantiles = self._quantiles_at(spread_log_odds(13, len(self)))
        knots = np.clip(
            self._base._knots(), quantiles.min(axis=0), quantiles.max(axis=0)
        )
        return np.sort(np.concatenate([quantiles, knots]), axis=0)

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        result, from_base = np.empty(len(self)), self._is_integrable
        # A discrete base looks for a function's spikes only where its own y is likely.
        from_base &= not self.step or detail is Detail.SMOOTH
        restricted = partial(restrict, function, self._first, self._upper)
        if len(rows := np.flatnonzero(from_base)):
            ends = self._clip(lower)[rows], self._clip(upper)[rows]
            total = self._base._take(rows)._expect(restricted(rows), *ends, detail)
            result[rows] = total / np.exp(self._log_mass[rows])
        if len(rows := np.flatnonzero(~from_base)):
            result[rows] = Derived._expect(
                self._take(rows), restricted(rows), lower[rows], upper[rows], detail
            )
        return result

    def _masses_between(self, lower: Bound, upper: Bound) -> Derived | None:
        return self._base._masses_between(self._clip(lower), self._clip(upper))

    def _height(self, points: Array) -> Array:
        if with_masses := self._masses_between(-np.inf, np.inf):
            return with_masses._height(points)
        return super()._height(points)

    def _basins(self) -> Basins:
        if not self.step and len(self._base.point_masses):
            return super()._basins()
        basins = self._base._basins()
        first, upper = self._first[basins.rows], self._upper[basins.rows]
        is_last = basins.end >= upper
        kept = (basins.start < upper) & (is_last | (basins.end > first))
        rows, peak = basins.rows[kept], np.clip(basins.peak, first, upper)[kept]
        end = np.where(is_last, np.inf, basins.end)[kept]
        return Basins(rows, peak, self._take(rows)._logpdf(peak), end)

    def _peaks(self, with_mass: bool) -> Peaks:
        if with_masses := self._masses_between(-np.inf, np.inf):
            rows, y, mass = with_masses._peaks(with_mass)
            return Peaks(rows, np.maximum(y, self._first[rows, None]), mass)
        return super()._peaks(with_mass)

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        ends = self._clip(lower), self._clip(upper)
        if with_masses := self._masses_between(-np.inf, np.inf):
            sets = with_masses._level_sets(seed, lower, upper)
            return _TruncatedLevelSets(sets, np.zeros(len(self)), *ends)
        if self.step or not self._is_integrable.all():
            return super()._level_sets(seed, lower, upper)
        return _TruncatedLevelSets(
            self._base._level_sets(seed, *ends), self._log_mass, *ends
        )


@dataclass
class _TruncatedLevelSets:
    """Level sets between bounds, of a density divided by the mass between them."""

    base: LevelSets
    log_mass: Array
    lower: Array
    upper: Array

    def mass_outside(self, level: Array) -> Array:
        return self.base.mass_outside(level + self.log_mass) / np.exp(self.log_mass)

    def level(self, outside: Array) -> Array:
        return self.base.level(outside * np.exp(self.log_mass)) - self.log_mass

    def pieces(self, level: Array) -> tuple[Array, Array]:
        rows, ends = cast(tuple[Array, Array], self.base.pieces(level + self.log_mass))
        bounds = self.lower[rows, None], self.upper[rows, None]
        return rows, np.clip(snap_to(ends, bounds), *bounds)
