"""Default moments, scores and modes, and the bases of derived distributions."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from sklearn_mlp_mdn._data.censoring import entry_of
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import _integrals
from sklearn_mlp_mdn.distributions._arrays import RowIndex, Side, weigh
from sklearn_mlp_mdn.distributions._basins import (
    Basins,
    BisectedLevelSets,
    Bound,
    LevelSets,
    Peaks,
    find_basins,
    ranked_peaks,
)
from sklearn_mlp_mdn.distributions._grid import before, in_steps, multiples
from sklearn_mlp_mdn.distributions._integrals import Detail
from sklearn_mlp_mdn.distributions._primitives import INTEGRAL_COST, Primitives

# Rounding error cannot move a level across a jump of the cdf that is this far away.
MIN_MARGIN = 1e-9


class Derived(Primitives):
    """Queries by integration or search, which subclasses replace by closed forms."""

    def _log_between(self, lower: Array, upper: Array) -> Array:
        """Return log P(lower < Y <= upper), finite far into the tails."""
        return _integrals.log_between(self, lower, upper)

    def _log_censored(self, y: Array) -> Array:
        """Return log P(lower <= Y <= upper | Y >= entry), or a density if exact."""
        lower, upper = y["lower"].copy(), y["upper"]
        result, wide = self._logpdf(lower), np.flatnonzero(lower < upper)
        if len(wide):
            start = before(lower[wide], self.step)
            result[wide] = self._take(wide)._log_between(start, upper[wide])
        if (entry := entry_of(y)) is not None:
            log_survival = self._log_between(
                before(entry, self.step), self._unbounded()[1]
            )
            result -= np.where(log_survival > -np.inf, log_survival, 0)
        return result

    def _expect(
        self, function: _integrals.Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        """Return E[function(Y); lower < Y <= upper]."""
        if self.step is None:
            return _integrals.expect_continuous(
                self, function, lower, upper, detail.n_panels
            )
        return _integrals.expect_discrete(
            self, self.step, function, lower, upper, detail
        )

    def _partial_mean(self, lower: Array, upper: Array) -> Array:
        """Return E[Y; lower < Y <= upper]."""
        return self._expect(_integrals.MEAN, lower, upper, Detail.SMOOTH)

    def _variance_about(self, center: Array) -> Array:
        """Return E[(Y - center)**2], of shape (rows,)."""
        moment = _integrals.Moment(2, center)
        return self._expect(moment, *self._unbounded(), Detail.SMOOTH)

    def _member_moments(self) -> tuple[Array, Array]:
        """Return the members' means and variances, ``(members, rows, targets)``."""
        means, variances = np.empty((2, self._n_members, len(self), 1))
        for rows, chunk in self._chunks(INTEGRAL_COST):
            for i, member in enumerate(chunk._members()):
                means[i, rows, 0] = mean = member._partial_mean(*chunk._unbounded())
                variances[i, rows, 0] = member._variance_about(mean)
        return means, variances

    def _shortfall(self, levels: Array) -> Array:
        """Return the mean of the quantiles above levels ``(m, rows)``."""
        if (levels == 1).any():
            raise ValueError("level must be under 1, such as 0.975.")
        start, end = self._ppf(levels), self._unbounded()[1]
        beyond = np.array([self._partial_mean(y, end) for y in start])
        # If the quantile has a probability, a part of that belongs to the tail.
        mass_at_start = np.where(np.isinf(start), 0, 1 - levels - self._sf(start))
        return (beyond + weigh(mass_at_start, start)) / (1 - levels)

    def _crps(self, y: Array) -> Array:
        """Return the CRPS at y of shape ``(points, rows)``."""
        return np.array([_integrals.crps(self, point) for point in y]).reshape(y.shape)

    def _rule(self, seed: int) -> _integrals.Rule:
        """Return fixed nodes, on which many functions can be averaged."""
        return _integrals.fixed_rule(self)

    def _basins(self) -> Basins:
        """Return one target's peaks from left to right, with the minima between."""
        return find_basins(self)

    def _peaks(self, with_mass: bool) -> Peaks:
        """Return each row's peaks, the highest first."""
        return ranked_peaks(self, self._basins(), with_mass)

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        """Return the level sets of the density between two bounds."""
        return BisectedLevelSets(self, self._basins(), lower, upper)

    def _masses_between(self, lower: Array, upper: Array) -> "Derived | None":
        """Return Y given lower < Y <= upper, if it is point masses beside a density."""
        return None


def join(dists: Sequence[Any]) -> Any:
    """Return one distribution of the same class with all the rows, if there is one."""
    first, *others = dists
    if all(type(other) is type(first) for other in others):
        return first._joined(others)
    return None


class TwoSided(Derived):
    """A base for classes that implement ``_tail`` and ``_quantile`` directly."""

    def _cdf(self, y: Array) -> Array:
        return self._tail(y, above=False)

    def _sf(self, y: Array) -> Array:
        return self._tail(y, above=True)

    def _ppf(self, q: Array) -> Array:
        return self._quantile(q, above=False)

    def _isf(self, q: Array) -> Array:
        return self._quantile(q, above=True)


class Wrapper(TwoSided):
    """A distribution of one target that is derived from another, its base.

    It reports the parameters of the mixture that the base is made from.
    """

    _base: Derived
    # The mixture whose parameters are reported, if it is not the base's own.
    _given: Any = None
    # The attributes that hold distributions, and those that hold arrays (..., rows).
    _nested: tuple[str, ...] = ("_base", "_given")
    _row_arrays: tuple[str, ...] = ()

    def __init__(self, base: Derived) -> None:
        self._base, self.step = base, base.step
        self._is_vector, self._n_members = base._is_vector, base._n_members

    def __len__(self) -> int:
        return len(self._base)

    @property
    def weights(self) -> Array:
        """The weights of the mixture that this is made from, of shape (n, K)."""
        return self._mixture.weights

    @property
    def means(self) -> Array:
        """The centres of that mixture's components, of shape (n, K)."""
        return self._shaped(np.atleast_3d(self._mixture.means))

    @property
    def scales(self) -> Array:
        """The scales of that mixture's components, of shape (n, K)."""
        return self._shaped(np.atleast_3d(self._mixture.scales))

    @property
    def _values_per_row(self) -> int:
        return self._base._values_per_row

    @property
    def _mixture(self) -> Any:
        if self._given is not None:
            return self._given
        return getattr(self._base, "_mixture", self._base)

    def _map_nested(self, change: Callable[[Any], Any]) -> Self:
        """Return a shallow copy, with ``change`` applied to nested distributions."""
        result = object.__new__(type(self))
        vars(result).update(vars(self))
        for name in self._nested:
            if (dist := getattr(self, name)) is not None:
                setattr(result, name, change(dist))
        return result

    def _take(self, rows: RowIndex) -> Self:
        result = self._map_nested(lambda dist: dist._take(rows))
        for name in self._row_arrays:
            setattr(result, name, getattr(self, name)[..., rows])
        return result

    def _target(self, j: int) -> Self:
        result = self._map_nested(lambda dist: dist._target(j))
        result._is_vector = False
        return result

    def _corrected(
        self, y: Array, margin: Array | float, q: Array, above: Side
    ) -> Array:
        """Correct discrete quantiles y that rounding error has left one step off.

        Only those with a tiny ``margin`` are checked; see ``_quantile_with_margin``.
        """
        is_doubtful = (q > 0) & (q < 1) & np.logical_not(margin > MIN_MARGIN)
        if self.step and is_doubtful.any():
            at = np.nonzero(is_doubtful)
            near = multiples(in_steps(y[at], self.step) + np.c_[-1:2], self.step)
            sides = np.broadcast_to(above, q.shape)[at]
            reached = self._take(at[-1])._reaches(near[:2], q[at], sides)
            y[at] = np.select(list(reached), list(near[:2]), near[2])
        return y
