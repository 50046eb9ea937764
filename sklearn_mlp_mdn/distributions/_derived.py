"""What follows from the primitives by integration or search."""

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import _integrals
from sklearn_mlp_mdn.distributions._basins import (
    Basins,
    BisectedLevelSets,
    LevelSets,
    Peaks,
    find_basins,
    ranked_peaks,
)
from sklearn_mlp_mdn.distributions._grid import before
from sklearn_mlp_mdn.distributions._integrals import Detail
from sklearn_mlp_mdn.distributions._primitives import Primitives


class Derived(Primitives):
    """General algorithms. A subclass replaces those that have a closed form for it."""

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

    def _crps(self, y: Array) -> Array:
        return np.array([_integrals.crps(self, point) for point in y]).reshape(y.shape)

    def _rule(self, seed: int) -> _integrals.Rule:
        """Return fixed nodes, on which many functions can be averaged."""
        return _integrals.fixed_rule(self)

    def _basins(self) -> Basins:
        return find_basins(self)

    def _peaks(self, with_mass: bool) -> Peaks:
        return ranked_peaks(self, self._basins(), with_mass)

    def _level_sets(self, seed: int, lower: float, upper: float) -> LevelSets:
        """Return the level sets of the part that lies between two bounds."""
        return BisectedLevelSets(self, self._basins(), lower, upper)
