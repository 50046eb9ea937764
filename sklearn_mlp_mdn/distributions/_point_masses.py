"""Values of y with a probability of their own, beside any one-target distribution."""

from copy import copy
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp, softmax

from sklearn_mlp_mdn._utils.arrays import Array, draw_categories
from sklearn_mlp_mdn.distributions._arguments import as_floats
from sklearn_mlp_mdn.distributions._arrays import (
    Side,
    ignore_float_errors,
    log_sum_exp,
    weigh,
)
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._basins import HEIGHT_RANGE, Bound, LevelSets, Peaks
from sklearn_mlp_mdn.distributions._derived import Wrapper
from sklearn_mlp_mdn.distributions._grid import before, in_steps, snap, snap_to
from sklearn_mlp_mdn.distributions._integrals import (
    Detail,
    Function,
    Rule,
    restrict,
    where_possible,
)
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS


class WithPointMasses(Wrapper, Distribution):
    """Y is ``values[j]`` with probability p[j], and else ``clip(Z, lower, upper)``.

    Z follows the base, whose probability beyond a bound is piled on that bound, as in
    a Tobit model. A base of counts gives zero inflation, and one on the log scale
    gives a hurdle.

    Parameters
    ----------
    base : Distribution
        The distribution of Z, with all its members.
    values : array-like of shape (J,)
        The values that have a probability of their own.
    log_probabilities : array-like of shape (n, J + 1) or (n, n_members, J + 1)
        Those of the values and, last, that of the base.
    lower, upper : float
        Each is one of the values, or infinite.
    """

    _base: Distribution
    _nested = ("_base", "_given", "_unpooled")
    _row_arrays = ("_logs", "_shares", "_log_own", "_log_rest")

    def __init__(
        self,
        base: Distribution,
        values: ArrayLike,
        log_probabilities: ArrayLike,
        lower: float = -np.inf,
        upper: float = np.inf,
    ) -> None:
        points = as_floats(values, "values").ravel()
        logs = as_floats(log_probabilities, "log_probabilities")
        shape = len(base), base._n_members, len(points) + 1
        if base.n_targets > 1 or len(base.point_masses):
            raise ValueError(
                "Point masses need a base of one target that has none yet."
            )
        if logs.shape not in (shape, shape[::2]):
            raise ValueError(
                f"log_probabilities must have shape {shape} or {shape[::2]}; got "
                f"{logs.shape}."
            )
        if not np.allclose(np.exp(logs).sum(axis=-1), 1, atol=1e-4):
            raise ValueError("The point masses' and the base's shares must sum to 1.")
        if not 0 < len(np.unique(points[np.isfinite(points)])) == len(points):
            raise ValueError(f"Point masses must be finite and distinct; got {points}.")
        if base.step and (in_steps(points, base.step) % 1).any():
            raise ValueError(
                f"Point masses on a discrete distribution must be multiples of "
                f"{base.step:g}; got {points}."
            )
        if lower not in (-np.inf, points.min()) or upper not in (np.inf, points.max()):
            raise ValueError(
                "lower and upper must be infinite, or the least and the greatest point "
                f"mass; got {lower:g} and {upper:g} for {points}."
            )
        order = np.argsort(points)
        logs = np.broadcast_to(logs if logs.ndim == 3 else logs[:, None], shape)
        super().__init__(base)
        self._values, self._lower, self._upper = points[order], lower, upper
        # The log-probabilities of the values and of the base, (members, J + 1, rows).
        self._logs = log_softmax(logs[..., [*order, -1]], axis=-1).transpose(1, 2, 0)
        self._unpooled = base._target(0)
        self._pool(base._member_shares())

    @ignore_float_errors
    def _pool(self, shares: Array) -> None:
        """Mix the members in the shares ``(members, rows)``.

        Each member's base is also weighted by the probability that the member gives it.
        """
        logs = self._logs + np.log(shares)[:, None]
        self._shares = np.broadcast_to(shares, logs[:, 0].shape)
        pooled = logsumexp(logs, axis=0)
        # The log-probabilities of the values, (J, rows), and of the base, (rows,).
        self._log_own, self._log_rest = pooled[:-1], pooled[-1]
        uses = softmax(np.maximum(logs[:, -1], -1e300), axis=0)
        self._base = self._unpooled._reweighted(uses)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._base!r}, values={self._values.tolist()})"

    @property
    def point_masses(self) -> Array:
        """The values that were given a probability of their own, in order."""
        return self._values.copy()

    @property
    def _values_per_row(self) -> int:
        return self._base._values_per_row + len(self._values)

    def _reweighted(self, shares: Array) -> Self:
        pooled = copy(self)
        pooled._pool(shares)
        if self._given is not None:
            pooled._given = self._given._reweighted(shares)
        return pooled

    def _member_shares(self) -> Array:
        return self._shares

    def _unclipped(self, y: Array) -> Array:
        """Return the z for which Z <= z exactly when clip(Z) <= y."""
        return np.where(y < self._lower, -np.inf, np.where(y < self._upper, y, np.inf))

    def _inner_range(self) -> tuple[Array, Array]:
        """Return the interval (lower, upper] of the Z that are not piled on a bound."""
        last = before(np.full(len(self), self._upper), self.step)
        first = np.full(len(self), self._lower)
        return first, np.maximum(first, last)

    @property
    def _value_grid(self) -> Array:
        """The point masses' values for each row, ``(J, rows)``."""
        return np.repeat(self._values[:, None], len(self), axis=1)

    def _mass_in_tail(self, is_below: Array, above: Side) -> Array:
        """Sum the point masses in a tail, given those below its end, (..., J, rows)."""
        in_tail = is_below ^ np.atleast_1d(above)[..., None, :]
        return (np.exp(self._log_own) * in_tail).sum(axis=-2)

    def _tail(self, y: Array, above: Side) -> Array:
        y = snap(y, self.step)
        total = self._mass_in_tail(self._values[:, None] <= y[..., None, :], above)
        total += np.exp(self._log_rest) * self._base._tail(self._unclipped(y), above)
        is_whole = np.where(above, y < self._lower, y >= self._upper)
        return np.where(is_whole, 1, np.minimum(total, 1))

    def _log_between(self, lower: Array, upper: Array) -> Array:
        lower, upper = snap(lower, self.step), snap(upper, self.step)
        values = self._values[:, None]
        inside = (lower[..., None, :] < values) & (values <= upper[..., None, :])
        log_masses = log_sum_exp(np.where(inside, self._log_own, -np.inf))
        log_base = self._base._log_between(
            self._unclipped(lower), self._unclipped(upper)
        )
        return np.logaddexp(log_masses, self._log_rest + log_base)

    def _log_masses(self) -> Array:
        """Return the point masses' total log-probabilities, ``(J, rows)``."""
        return self._logpdf(self._value_grid)

    def _logpdf(self, y: Array) -> Array:
        y = snap(y, self.step)
        clipped = np.clip(y, self._lower, self._upper)  # Far tails are costly.
        logs = np.where(
            y == clipped, self._log_rest + self._base._logpdf(clipped), -np.inf
        )
        for value, log_mass in zip(self._values, self._log_own, strict=True):
            at = np.nonzero(y == value)
            if not len(rows := at[-1]):
                continue
            if value in (self._lower, self._upper):  # The base's tail is piled on it.
                ends = self._unclipped(np.array([before(value, self.step), value]))
                log_tail = self._base._take(rows)._log_between(
                    *np.outer(ends, np.ones(len(rows)))
                )
                logs[at] = self._log_rest[rows] + log_tail
            elif not self.step:
                logs[at] = -np.inf
            logs[at] = np.logaddexp(log_mass[rows], logs[at])
        return logs

    def _height(self, points: Array) -> Array:
        logs = self._joint_logpdf(points)
        if self.step:
            return logs
        return np.where(self._has_mass(points[..., 0]), _above_densities(logs), logs)

    @ignore_float_errors
    def _quantile(self, q: Array, above: Side) -> Array:
        # Between two point masses the quantile is the base's, at a level less theirs.
        sides = np.atleast_1d(above)[..., None, :]
        is_below = ~self._reaches(self._value_grid, q[..., None, :], sides)
        base_share = np.exp(self._log_rest)
        level = (q - self._mass_in_tail(is_below, above)) / base_share
        base_q = np.where((q > 0) & (q < 1), np.fmin(np.fmax(level, 0), 1), q)
        z, margin = self._base._quantile_with_margin(base_q, above)
        n_values = len(self._values)
        n_below = np.where(q == 1 - above, n_values, is_below.sum(axis=-2))
        # A base whose support ends before the next point mass cannot reach the level.
        is_exhausted = np.where(above, level < 0, level > 1) & (n_below < n_values)
        ends = np.array([self._lower, *self._values, self._upper])
        y = np.clip(np.where(is_exhausted, np.inf, z), ends[n_below], ends[n_below + 1])
        return self._corrected(y, margin * base_share, q, above)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        shares = np.exp(np.vstack([self._log_own, self._log_rest]))
        picked = draw_categories(shares.T, count, rng).T
        z = np.clip(self._base._draw(count, rng)[..., 0], self._lower, self._upper)
        values = np.append(self._values, np.nan)[picked]
        return np.where(np.isnan(values), z, values)[..., None]

    def _knots(self) -> Array:
        values = self._value_grid
        near = [before(values, self.step), values, -before(-values, self.step)]
        knots = np.concatenate([self._base._knots(), *near])
        return np.sort(np.clip(knots, self._lower, self._upper), axis=0)

    @ignore_float_errors
    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        first, last = self._inner_range()
        values, rows = self._value_grid, np.arange(len(self))
        mass, base_share = np.exp(self._log_own), np.exp(self._log_rest)
        mass[0] += base_share * self._base._cdf(first)
        mass[-1] += base_share * self._base._sf(last)
        mass *= (lower < values) & (values <= upper)
        at_values = where_possible(function, values, rows, mass).sum(axis=0)

        start, stop = (np.clip(end, first, last) for end in (lower, upper))
        clipped = restrict(function, first, np.full(len(self), self._upper), rows)
        inner = self._base._expect(
            clipped, start, np.where(base_share > 0, stop, start), detail
        )
        return at_values + weigh(base_share, inner)

    def _masses_between(self, lower: Array, upper: Array) -> Distribution | None:
        if self.step:
            return None
        # Clipping Z and then truncating is truncating Z and then clipping.
        ends, values = self._unclipped(np.stack([lower, upper])), self._values[:, None]
        log_base = self._base._log_between(*ends)
        log_masses = np.where(
            (lower < values) & (values <= upper), self._log_own, -np.inf
        )
        logs = log_softmax(np.vstack([log_masses, self._log_rest + log_base]), axis=0)
        base = self._base.truncated(
            *np.where(log_base > -np.inf, ends, self._unbounded())
        )
        return WithPointMasses(base, self._values, logs.T, self._lower, self._upper)

    def _rule(self, seed: int) -> Rule:
        rule = self._base._rule(seed)
        y, marks = (
            np.vstack(
                [np.clip(cast(Array, a), self._lower, self._upper), self._value_grid]
            )
            for a in (rule.y, rule.landmarks)
        )
        mass = np.vstack([np.exp(self._log_rest) * rule.mass, np.exp(self._log_own)])
        return Rule(y, mass, marks)

    def _peaks(self, with_mass: bool) -> Peaks:
        """Return the point masses and the density's peaks, the most probable first."""
        if self.step:
            return super()._peaks(with_mass)
        basins, value_mass = self._base._basins(), np.exp(self._log_masses())
        ends = np.clip([basins.start, basins.end], self._lower, self._upper)
        mass, _ = self._base._take(basins.rows)._between(*ends)
        mass *= np.exp(self._log_rest)[basins.rows]
        # A basin whose peak lies beyond a bound belongs to the point mass there.
        low = (basins.peak <= self._lower) & (value_mass[0, basins.rows] > 0)
        high = (basins.peak >= self._upper) & (value_mass[-1, basins.rows] > 0)
        value_mass[0] += np.bincount(basins.rows, mass * low, len(self))
        value_mass[-1] += np.bincount(basins.rows, mass * (high & ~low), len(self))
        rows = np.append(np.tile(np.arange(len(self)), len(value_mass)), basins.rows)
        y = np.append(np.repeat(self._values, len(self)), basins.peak)
        mass = np.append(value_mass, np.where(low | high, 0, mass))
        # In a row whose point masses are all empty, the densities can be compared.
        heights = np.append(np.zeros(value_mass.size), basins.height)
        order = np.lexsort(
            (-np.where(value_mass.sum(axis=0)[rows] > 0, mass, heights), rows)
        )
        order = order[mass[order] > 0]
        return Peaks(rows[order], y[order, None], mass[order] if with_mass else None)

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        if self.step:
            return super()._level_sets(seed, lower, upper)
        return _MassesFirst(
            self, self._base._level_sets(seed, self._lower, self._upper)
        )


def _above_densities(log_masses: Array) -> Array:
    """Rank point masses above every density, since they take up no length."""
    heights = HEIGHT_RANGE + np.maximum(log_masses, -HEIGHT_RANGE / 2)
    return np.where(log_masses > -np.inf, heights, -np.inf)


class _MassesFirst:
    """Level sets of point masses on a continuous base; the masses enter first."""

    def __init__(self, dist: WithPointMasses, inner: LevelSets) -> None:
        log_masses = dist._log_masses()
        self.dist, self.inner = dist, inner
        self.mass, self.heights = np.exp(log_masses), _above_densities(log_masses)
        self.log_base_share = np.maximum(dist._log_rest, np.log(1e-300))
        self.inner_mass, _ = dist._base._between(*dist._inner_range())

    def mass_outside(self, level: Array) -> Array:
        inner = self.inner.mass_outside(level - self.log_base_share)
        value_mass = (self.mass * (self.heights <= level)).sum(axis=0)
        return value_mass + np.exp(self.log_base_share) * inner

    def level(self, outside: Array) -> Array:
        base_share = np.exp(self.log_base_share)
        has_density = outside < base_share * self.inner_mass
        inner = self.inner.level(np.where(has_density, outside / base_share, 0))
        # Otherwise leave out all the density, and then the smallest point masses.
        left_out = base_share * self.inner_mass + np.sort(self.mass, axis=0).cumsum(
            axis=0
        )
        kept = (left_out[:-1] <= outside).sum(axis=0)
        value_level = np.sort(self.heights, axis=0)[kept, np.arange(len(kept))]
        level = np.where(has_density, inner + self.log_base_share, value_level)
        return np.where(outside > NEGLIGIBLE_MASS, level, -np.inf)

    def pieces(self, level: Array) -> tuple[Array, Array]:
        values = self.dist._values
        rows, ends = cast(
            tuple[Array, Array], self.inner.pieces(level - self.log_base_share)
        )
        ends = snap_to(ends, values)
        alone = (self.heights >= level) & (self.heights > -np.inf)
        j, piece = np.nonzero(
            (ends[:, 0] <= values[:, None]) & (values[:, None] <= ends[:, 1])
        )
        alone[j, rows[piece]] = False
        j, value_rows = np.nonzero(alone)
        rows = np.append(rows, value_rows)
        ends = np.vstack([ends, np.column_stack([values[j], values[j]])])
        order = np.lexsort((ends[:, 0], rows))
        return rows[order], ends[order]
