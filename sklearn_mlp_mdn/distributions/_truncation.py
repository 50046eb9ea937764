"""The arithmetic of y given that it lies between two bounds."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Self, cast

import numpy as np
from scipy.special import expit, softmax

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._basins import Basins, Bound, LevelSets, Peaks
from sklearn_mlp_mdn.distributions._derived import Derived, Wrapper
from sklearn_mlp_mdn.distributions._family import RowIndex
from sklearn_mlp_mdn.distributions._grid import (
    before,
    first_true,
    from_index,
    in_steps,
    multiples,
    snap,
    to_index,
)
from sklearn_mlp_mdn.distributions._integrals import Detail, Function
from sklearn_mlp_mdn.distributions._primitives import spread_log_odds

# A difference of probabilities is trusted down to this share of its terms.
MIN_DIFFERENCE = 1e-5
# The base's integrals end at a negligible mass, which must stay so beside the part's.
MIN_INTEGRATED_MASS = 1e-30
MIN_FLOAT_MASS = 1e-280


class Truncation(Wrapper):
    """The base given ``lower < y <= upper``, with a pair of bounds for each row.

    Probabilities are ratios of the base's, taken in logarithms. Quantiles, integrals
    and level sets are the base's own where it resolves the part between the bounds.
    Where that is too narrow or too far in a tail, they follow from the probabilities.
    """

    def __init__(self, base: Derived, lower: Array, upper: Array) -> None:
        if base.step:
            ends = np.floor(in_steps(np.stack([lower, upper]), base.step))
            lower, upper = multiples(ends, base.step)
        self._base, self._lower, self._upper = base, lower, upper
        self.step, self._is_vector = base.step, base._is_vector
        self._n_members = base._n_members
        self._log_mass = base._log_between(lower, upper)
        if (is_empty := ~(self._log_mass > -np.inf)).any():
            row = is_empty.argmax()
            raise ValueError(
                f"No probability is left between the bounds in {is_empty.sum()} "
                f"row(s), such as for {lower[row]:g} < y <= {upper[row]:g}. Widen "
                "them, or leave those rows out."
            )
        mass, size = base._between(lower, upper)
        self._is_resolved = mass > MIN_DIFFERENCE * size + MIN_FLOAT_MASS
        self._below, self._above = base._cdf(lower), base._sf(upper)
        # The least value. A density includes its bound, which changes no probability.
        is_open = bool(self.step) | np.isin(lower, base.point_masses)
        self._first = np.where(is_open, -before(-lower, self.step), lower)

    def __repr__(self) -> str:
        def shown(bound: Array) -> str:
            return f"{bound[0]:g}" if len(np.unique(bound)) == 1 else "..."

        return f"{self._base!r}.truncated({shown(self._lower)}, {shown(self._upper)})"

    @property
    def point_masses(self) -> Array:
        """The values that have a probability of their own in any row, in order."""
        values = self._base.point_masses
        return values[self._holds(values[:, None]).any(axis=1)]

    @property
    def _is_integrable(self) -> Array:
        """Tell in which rows the base's integrals and level sets are exact enough."""
        return self._is_resolved & (self._log_mass > np.log(MIN_INTEGRATED_MASS))

    def _holds(self, y: Array) -> Array:
        return (self._first <= y) & (y <= self._upper)

    def _clip(self, y: Bound) -> Array:
        return np.clip(y, self._lower, self._upper)

    def _spikes(self) -> Array:
        return self._base._spikes()

    def _take(self, rows: RowIndex) -> Self:
        part = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                setattr(part, name, value[rows])
        part._base = self._base._take(rows)
        return self._showing(part, lambda given: given._take(rows))

    def _target(self, j: int) -> Self:
        alone = copy(self)
        alone._base, alone._is_vector = self._base._target(j), False
        return self._showing(alone, lambda given: given._target(j))

    def _joined(self, others: Sequence[Self]) -> Self | None:
        def join(name: str) -> Derived | None:
            first, *rest = (getattr(part, name) for part in (self, *others))
            are_alike = all(type(other) is type(first) for other in rest)
            return first._joined(rest) if are_alike and first is not None else None

        base, given = join("_base"), join("_given")
        if base is None or given is None:
            return None
        bounds = np.hstack([(part._lower, part._upper) for part in (self, *others)])
        return self._showing(type(self)(base, *bounds), lambda _: given)

    def _log_member_masses(self) -> Array:
        """Return the log-probability that each member gives to the bounds' range."""
        members = (self._base._reweighted(e[:, None]) for e in np.eye(self._n_members))
        return np.array([m._log_between(self._lower, self._upper) for m in members])

    def _member_shares(self) -> Array:
        if self._n_members == 1:
            return np.ones((1, len(self)))
        with np.errstate(divide="ignore"):
            logs = np.log(self._base._member_shares()) + self._log_member_masses()
        return softmax(logs, axis=0)

    def _reweighted(self, shares: Array) -> Self:
        if self._n_members == 1:
            return self
        log_masses = self._log_member_masses()
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.where(log_masses > -np.inf, np.log(shares) - log_masses, -np.inf)
            wanted = softmax(logs, axis=0)
        # A member with nothing between the bounds has no distribution to stand for.
        wanted = np.where(np.isnan(wanted), self._base._member_shares(), wanted)
        pooled = type(self)(self._base._reweighted(wanted), self._lower, self._upper)
        return self._showing(pooled, lambda given: given._reweighted(shares))

    def _logpdf(self, y: Array) -> Array:
        y = snap(y, self.step)
        return np.where(self._holds(y), self._base._logpdf(y) - self._log_mass, -np.inf)

    def _log_between(self, lower: Array, upper: Array) -> Array:
        return self._log_share(self._clip(lower), self._clip(upper))

    def _log_share(self, lower: Array, upper: Array) -> Array:
        """Return ``_log_between`` for a range within the bounds."""
        log_share = self._base._log_between(lower, upper) - self._log_mass
        is_whole = (lower == self._lower) & (upper == self._upper)
        return np.where(is_whole, 0, np.minimum(log_share, 0))

    def _cdf(self, y: Array) -> Array:
        return np.exp(self._log_share(self._lower, self._clip(y)))

    def _sf(self, y: Array) -> Array:
        return np.exp(self._log_share(self._clip(y), self._upper))

    def _reached(self, y: Array, q: Array, above: Array) -> Array:
        """Tell whether y is at or beyond the quantile with q below it, or above it."""
        ends = np.where(above, y, -np.inf), np.where(above, np.inf, y)
        with np.errstate(all="ignore"):
            mass = np.exp(self._log_between(*ends))
        return np.where(above, mass <= q, mass >= q)

    def _quantile(self, q: Array, above: Array, is_rough: bool = False) -> Array:
        """Return the base's quantile at the matching level, or else bisect for it.

        Bisection also takes over where that level cannot resolve q. If ``is_rough``,
        it need only resolve the whole probability between the bounds.
        """
        if q.shape != (len(self),):
            rows = np.broadcast_to(np.arange(len(self)), q.shape).ravel()
            flat = self._take(rows)._quantile(q.ravel(), above.ravel(), is_rough)
            return flat.reshape(q.shape)
        if not self.step:  # Each is solved in its own tail, where a small q is exact.
            q, above = np.minimum(q, 1 - q), above ^ (q > 0.5)
        under, over = np.where(above, [1 - q, q], [q, 1 - q])
        mass, y = np.exp(self._log_mass), np.empty(len(q))
        left, right = self._below + under * mass, self._above + over * mass
        level, is_inner = np.minimum(left, right), (under > 0) & (over > 0)
        is_left = np.where(is_inner, left < right, under == 0)
        for rows, method in [(is_left, "_ppf"), (~is_left, "_isf")]:
            if len(at := np.flatnonzero(rows)):
                y[at] = getattr(self._base._take(at), method)((level * is_inner)[at])
        least = np.where(is_inner | bool(self.step), self._first, self._lower)
        y = np.clip(y, least, self._upper)

        is_exact = self._is_resolved & np.isfinite(y) & (level > MIN_FLOAT_MASS)
        if self.step:
            is_exact &= self._reached(y, q, above)
            is_exact &= ~self._reached(before(y, self.step), q, above)
        else:
            is_exact &= (1 if is_rough else q) * mass >= 1e-7 * level
            for value in self.point_masses:  # Rounding must not carry a level past one.
                at_value = self._reached(np.full(len(q), value), q, above) & is_inner
                y = np.where(at_value & self._holds(value), np.minimum(y, value), y)
        at = np.flatnonzero(is_inner & ~is_exact)

        def reached(index: Array, which: Array) -> Array:
            rows, y = at[which], from_index(index, self.step)
            return self._take(rows)._reached(y, q[rows], above[rows])

        ends = (to_index(end[at], self.step) for end in (self._first, self._upper))
        y[at] = from_index(first_true(reached, *ends), self.step)
        return y

    def _ppf(self, q: Array) -> Array:
        return self._quantile(q, np.zeros(q.shape, bool))

    def _isf(self, q: Array) -> Array:
        return self._quantile(q, np.ones(q.shape, bool))

    def _quantiles_at(self, log_odds: Array) -> Array:
        # Nodes and knots that crowd against a bound need not be told apart.
        return self._quantile(expit(-np.abs(log_odds)), log_odds >= 0, is_rough=True)

    def _knots(self) -> Array:
        own = self._quantiles_at(spread_log_odds(13, len(self)))
        knots = np.clip(self._base._knots(), own.min(axis=0), own.max(axis=0))
        return np.sort(np.concatenate([own, knots]), axis=0)

    def _integral(
        self,
        by_base: Callable[[Derived, Array, Array, Array], Array],
        function: Function,
        lower: Array,
        upper: Array,
        detail: Detail = Detail.SMOOTH,
    ) -> Array:
        """Return E[function(Y); lower < Y <= upper], from the base where it is exact.

        ``by_base(base, rows, lower, upper)`` is the base's own, for some of the rows.
        """
        result, is_integrable = np.empty(len(self)), self._is_integrable
        # A sum looks for a function's spikes only where y is likely.
        is_integrable &= not self.step or detail is Detail.SMOOTH
        if len(rows := np.flatnonzero(is_integrable)):
            ends = self._clip(lower)[rows], self._clip(upper)[rows]
            total = by_base(self._base._take(rows), rows, *ends)
            result[rows] = total / np.exp(self._log_mass[rows])
        if len(rest := np.flatnonzero(~is_integrable)):
            result[rest] = Derived._expect(
                self._take(rest),
                lambda y, which: function(y, rest[which]),
                lower[rest],
                upper[rest],
                detail,
            )
        return result

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        def by_base(base: Derived, rows: Array, lower: Array, upper: Array) -> Array:
            def inside(y: Array, which: Array) -> Array:
                own = rows[which]
                return function(np.clip(y, self._first[own], self._upper[own]), own)

            return base._expect(inside, lower, upper, detail)

        return self._integral(by_base, function, lower, upper, detail)

    def _partial_mean(self, lower: Array, upper: Array) -> Array:
        def by_base(base: Derived, rows: Array, lower: Array, upper: Array) -> Array:
            return base._partial_mean(lower, upper)

        return self._integral(by_base, lambda y, rows: y, lower, upper)

    def _partial_variance(self, center: Array, lower: Array, upper: Array) -> Array:
        def by_base(base: Derived, rows: Array, lower: Array, upper: Array) -> Array:
            return base._partial_variance(center[rows], lower, upper)

        return self._integral(
            by_base, lambda y, rows: (y - center[rows]) ** 2, lower, upper
        )

    def _masses_between(self, lower: Bound, upper: Bound) -> Derived | None:
        return self._base._masses_between(self._clip(lower), self._clip(upper))

    def _height(self, points: Array) -> Array:
        if masses := self._masses_between(-np.inf, np.inf):
            return masses._height(points)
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
        if masses := self._masses_between(-np.inf, np.inf):
            rows, y, mass = masses._peaks(with_mass)
            return Peaks(rows, np.maximum(y, self._first[rows, None]), mass)
        return super()._peaks(with_mass)

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        ends = self._clip(lower), self._clip(upper)
        if masses := self._masses_between(-np.inf, np.inf):
            sets = masses._level_sets(seed, lower, upper)
            return _Rescaled(sets, np.zeros(len(self)), *ends)
        if self.step or not self._is_integrable.all():
            return super()._level_sets(seed, lower, upper)
        return _Rescaled(self._base._level_sets(seed, *ends), self._log_mass, *ends)


class _Rescaled:
    """Level sets between bounds, of a density divided by the mass between them."""

    def __init__(
        self, inner: LevelSets, log_mass: Array, lower: Array, upper: Array
    ) -> None:
        self.inner, self.log_mass, self.bounds = inner, log_mass, (lower, upper)

    def mass_outside(self, level: Array) -> Array:
        return self.inner.mass_outside(level + self.log_mass) / np.exp(self.log_mass)

    def level(self, outside: Array) -> Array:
        return self.inner.level(outside * np.exp(self.log_mass)) - self.log_mass

    def pieces(self, level: Array) -> tuple[Array, Array]:
        rows, ends = cast(tuple[Array, Array], self.inner.pieces(level + self.log_mass))
        lower, upper = (bound[rows, None] for bound in self.bounds)
        for bound in (lower, upper):  # It comes back from a transform slightly off.
            ends = np.where(np.isclose(ends, bound, 1e-14, 1e-300), bound, ends)
        return rows, np.clip(ends, lower, upper)
