"""What follows from the primitives by integration or search."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from sklearn_mlp_mdn._data.censoring import entry_of
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import _integrals
from sklearn_mlp_mdn.distributions._basins import (
    Basins,
    BisectedLevelSets,
    Bound,
    LevelSets,
    Peaks,
    find_basins,
    ranked_peaks,
)
from sklearn_mlp_mdn.distributions._grid import before
from sklearn_mlp_mdn.distributions._integrals import Detail
from sklearn_mlp_mdn.distributions._primitives import INTEGRAL_COST, Primitives
from sklearn_mlp_mdn.distributions._quadrature import weigh


class Derived(Primitives):
    """General algorithms. A subclass replaces those that have a closed form for it."""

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
            lasts = self._log_between(before(entry, self.step), self._unbounded()[1])
            result -= np.where(lasts > -np.inf, lasts, 0)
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
        return self._expect(lambda y, rows: y, lower, upper, Detail.SMOOTH)

    def _partial_variance(self, center: Array, lower: Array, upper: Array) -> Array:
        """Return E[(Y - center)**2; lower < Y <= upper]."""
        return self._expect(
            lambda y, rows: (y - center[rows]) ** 2, lower, upper, Detail.SMOOTH
        )

    def _member_moments(self) -> tuple[Array, Array]:
        """Return the members' means and variances, ``(members, rows, targets)``."""
        means, variances = np.empty((2, self._n_members, len(self), 1))
        for rows, part in self._chunks(INTEGRAL_COST):
            for i, shares in enumerate(np.eye(self._n_members)):
                member, ends = part._reweighted(shares[:, None]), part._unbounded()
                means[i, rows, 0] = mean = member._partial_mean(*ends)
                variances[i, rows, 0] = member._partial_variance(mean, *ends)
        return means, variances

    def _shortfall(self, levels: Array) -> Array:
        """Return the mean of the quantiles above levels ``(m, rows)``."""
        if (levels == 1).any():
            raise ValueError("level must be under 1, such as 0.975.")
        start, end = self._ppf(levels), self._unbounded()[1]
        beyond = np.array([self._partial_mean(y, end) for y in start])
        # The quantile itself fills what the values above it leave of the tail.
        rest = np.where(np.isinf(start), 0, 1 - levels - self._sf(start))
        return (beyond + weigh(rest, start)) / (1 - levels)

    def _crps(self, y: Array) -> Array:
        return np.array([_integrals.crps(self, point) for point in y]).reshape(y.shape)

    def _rule(self, seed: int) -> _integrals.Rule:
        """Return fixed nodes, on which many functions can be averaged."""
        return _integrals.fixed_rule(self)

    def _basins(self) -> Basins:
        return find_basins(self)

    def _peaks(self, with_mass: bool) -> Peaks:
        return ranked_peaks(self, self._basins(), with_mass)

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        """Return the level sets of the part that lies between two bounds."""
        return BisectedLevelSets(self, self._basins(), lower, upper)

    def _masses_between(self, lower: Array, upper: Array) -> "Derived | None":
        """Return Y given lower < Y <= upper, if it is point masses beside a density."""
        return None


class Wrapper(Derived):
    """A distribution of one target that is made from another, and shows its mixture."""

    _base: Derived
    # The mixture to show, where the base's components were derived from another's.
    _given: Any = None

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

    def _showing(self, other: Self, change: Callable[[Any], Any]) -> Self:
        """Return ``other``, which shows this one's mixture after the same change."""
        if self._given is not None:
            other._given = change(self._given)
        return other
