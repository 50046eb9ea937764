"""What a distribution's public queries are computed from.

Five methods are abstract. The others follow from them, and a subclass replaces those
that it can do faster or more exactly.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions import _integrals
from sklearn_mlp_mdn.distributions._basins import (
    Basins,
    BisectedLevelSets,
    LevelSets,
    Peaks,
    find_basins,
    ranked_peaks,
)
from sklearn_mlp_mdn.distributions._family import RowIndex
from sklearn_mlp_mdn.distributions._grid import before


class Primitives(ABC):
    """Unchecked arithmetic, on arrays whose last axis is the rows.

    ``points`` have a further axis of targets. Methods that take ``y`` or ``q`` are for
    one target.
    """

    step: float | None = None
    # Whether y has an axis of targets, as a column has.
    _is_vector = False
    _n_members = 1

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    @abstractmethod
    def _take(self, rows: RowIndex) -> Self:
        """Return the distribution of some rows."""

    @abstractmethod
    def _logpdf(self, y: Array) -> Array:
        """Return the log density; where y has a probability, the log of that."""

    @abstractmethod
    def _cdf(self, y: Array) -> Array:
        """Return P(Y <= y)."""

    @abstractmethod
    def _ppf(self, q: Array) -> Array:
        """Return the least y with ``_cdf(y) >= q``."""

    @property
    def n_targets(self) -> int:
        """The number of targets, d."""
        return 1

    @property
    def point_masses(self) -> Array:
        """The values that were given a probability of their own, in order."""
        return np.empty(0)

    @property
    def _values_per_row(self) -> int:
        """The size of the temporaries when one point is evaluated for one row."""
        return 1

    def _chunks(self, cost: int = 1) -> Iterator[tuple[RowIndex, Self]]:
        """Yield a few rows at a time, given how many points each is evaluated at."""
        for rows in chunks(len(self), cost * self._values_per_row):
            if rows.stop:
                yield rows, self._take(rows)

    def _target(self, j: int) -> Self:
        """Return one target's distribution."""
        return self

    def _reweighted(self, shares: Array) -> Self:
        """Pool an ensemble's members in these shares, ``(members, rows)``."""
        return self

    def _member_shares(self) -> Array:
        """Return the shares in which they are pooled now."""
        return np.ones((1, len(self)))

    def _joined(self, others: Sequence[Self]) -> Self | None:
        """Append the rows of others of this class, if one object can hold them all."""
        return None

    def _sf(self, y: Array) -> Array:
        """Return P(Y > y)."""
        return 1 - self._cdf(y)

    def _isf(self, q: Array) -> Array:
        """Return the least y with ``_sf(y) <= q``."""
        return self._ppf(1 - q)

    def _pmf(self, y: Array) -> Array:
        return np.zeros(y.shape) if self.step is None else np.exp(self._logpdf(y))

    def _between(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Return P(lower < Y <= upper), and the size of the terms that cancel in it."""
        below, above, start = self._cdf(upper), self._sf(lower), self._cdf(lower)
        mass = np.where(below < above, below - start, above - self._sf(upper))
        size = np.where(above == 1 - start, 1, above)  # As ``_sf`` is by default.
        return np.maximum(mass, 0), np.where(below < above, below, size)

    def _log_between(self, lower: Array, upper: Array) -> Array:
        """Return log P(lower < Y <= upper), finite far into the tails."""
        return _integrals.log_between(self, lower, upper)

    def _log_censored(self, lower: Array, upper: Array) -> Array:
        """Return log P(lower <= Y <= upper), or ``_logpdf`` where they are equal."""
        result, wide = self._logpdf(lower), np.flatnonzero(lower < upper)
        if len(wide):
            start = before(lower[wide], self.step)
            result[wide] = self._take(wide)._log_between(start, upper[wide])
        return result

    def _joint_logpdf(self, points: Array) -> Array:
        return self._logpdf(points[..., 0])

    def _height(self, points: Array) -> Array:
        """Rank points as highest-density regions do."""
        return self._joint_logpdf(points)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws, ``(count, rows, targets)``."""
        return self._ppf(np.maximum(rng.random((count, len(self))), 2**-54))[..., None]

    def _knots(self) -> Array:
        """Return increasing values, from tail to tail, that resolve the density."""
        return _integrals.quantiles_at(self, _integrals.spread_log_odds(65, len(self)))

    def _expect(
        self, function: _integrals.Function, lower: Array, upper: Array, n_panels: int
    ) -> Array:
        """Return E[function(Y); lower < Y <= upper], starting from some panels."""
        if self.step is None:
            return _integrals.expect_continuous(self, function, lower, upper, n_panels)
        return _integrals.expect_discrete(self, self.step, function, lower, upper)

    def _partial_mean(self, lower: Array, upper: Array) -> Array:
        """Return E[Y; lower < Y <= upper]."""
        return self._expect(lambda y, rows: y, lower, upper, 8)

    def _crps(self, y: Array) -> Array:
        return np.array([_integrals.crps(self, point) for point in y]).reshape(y.shape)

    def _rule(self, seed: int) -> _integrals.Rule:
        """Return fixed nodes, on which many functions can be averaged."""
        return _integrals.fixed_rule(self)

    def _basins(self) -> Basins:
        return find_basins(self)

    def _peaks(self, with_mass: bool) -> Peaks:
        return ranked_peaks(self, with_mass)

    def _level_sets(self, seed: int, lower: float, upper: float) -> LevelSets:
        """Return the level sets of the part that lies between two bounds."""
        return BisectedLevelSets(self, lower, upper)

    def _unbounded(self) -> tuple[Array, Array]:
        """Return the ``lower`` and ``upper`` that leave nothing out."""
        return np.full(len(self), -np.inf), np.full(len(self), np.inf)
