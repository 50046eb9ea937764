"""One continuous target of a coupled mixture, once others are known."""

from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._copula import scores_of
from sklearn_mlp_mdn.distributions._family import RowIndex, log_sum_exp
from sklearn_mlp_mdn.distributions._integrals import Detail, Function
from sklearn_mlp_mdn.distributions._quadrature import weigh
from sklearn_mlp_mdn.distributions._roots import solve_increasing


def flat_rows(n_components: int, n_rows: int, rows: RowIndex) -> Array:
    """Return some rows' places where all of one component's rows precede the next's."""
    return np.arange(n_components * n_rows).reshape(n_components, -1)[:, rows].ravel()


class Shifted(Distribution):
    """The y whose score under the base is Gaussian, of each row's mean and scale."""

    def __init__(self, base: Distribution, mean: Array, scale: Array) -> None:
        self._base, self._mean, self._scale = base, mean, scale

    def __len__(self) -> int:
        return len(self._base)

    def _take(self, rows: RowIndex) -> Self:
        return type(self)(self._base._take(rows), self._mean[rows], self._scale[rows])

    def _standard(self, y: Array) -> Array:
        return (scores_of(self._base, y)[0] - self._mean) / self._scale

    def _logpdf(self, y: Array) -> Array:
        score = scores_of(self._base, y)[0]
        with np.errstate(invalid="ignore"):
            logs = (score**2 - ((score - self._mean) / self._scale) ** 2) / 2
        logs += self._base._logpdf(y) - np.log(self._scale)
        return np.where(np.isfinite(score), logs, -np.inf)

    def _cdf(self, y: Array) -> Array:
        return ndtr(self._standard(y))

    def _sf(self, y: Array) -> Array:
        return ndtr(-self._standard(y))

    def _at(self, standard: Array) -> Array:
        score = self._mean + self._scale * standard
        tail = np.where(np.isinf(score), 0, ndtr(-np.abs(score)).clip(min=1e-300))
        return np.where(score < 0, self._base._ppf(tail), self._base._isf(tail))

    def _ppf(self, q: Array) -> Array:
        return self._at(ndtri(q))

    def _isf(self, q: Array) -> Array:
        return self._at(-ndtri(q))


class Pooled(Distribution):
    """A mixture, by ``(components, rows)`` weights, of a density's ``flat_rows``."""

    def __init__(self, weights: Array, components: Distribution) -> None:
        self._weights, self._components = weights, components

    def __len__(self) -> int:
        return self._weights.shape[1]

    def _take(self, rows: RowIndex) -> Self:
        own = flat_rows(len(self._weights), len(self), rows)
        return type(self)(self._weights[:, rows], self._components._take(own))

    @property
    def _values_per_row(self) -> int:
        return len(self._weights) * self._components._values_per_row

    def _each(self, method: str, values: Array) -> Array:
        result = getattr(self._components, method)(np.tile(values, len(self._weights)))
        return result.reshape(*values.shape[:-1], *self._weights.shape)

    def _logpdf(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            return log_sum_exp(self._each("_logpdf", y) + np.log(self._weights))

    def _cdf(self, y: Array) -> Array:
        return (self._each("_cdf", y) * self._weights).sum(axis=-2).clip(max=1)

    def _sf(self, y: Array) -> Array:
        return (self._each("_sf", y) * self._weights).sum(axis=-2).clip(max=1)

    def _quantile(self, q: Array, side: int) -> Array:
        """It lies between the components' own."""
        own = self._each("_ppf" if side > 0 else "_isf", q)
        lower, upper, levels = (
            own.min(axis=-2).ravel(),
            own.max(axis=-2).ravel(),
            q.ravel(),
        )
        result = np.where((levels > 0) == (side > 0), upper, lower)
        inner = np.flatnonzero(levels % 1 > 0)

        def error(y: Array, which: Array) -> tuple[Array, Array]:
            part = self._take(inner[which] % len(self))
            mass = part._cdf(y) if side > 0 else part._sf(y)
            slope = np.exp(part._logpdf(y)) / mass
            return side * np.log(mass / levels[inner[which]]), slope

        result[inner] = solve_increasing(error, lower[inner], upper[inner])
        return result.reshape(q.shape)

    def _ppf(self, q: Array) -> Array:
        return self._quantile(q, 1)

    def _isf(self, q: Array) -> Array:
        return self._quantile(q, -1)

    def _knots(self) -> Array:
        return np.sort(self._components._knots().reshape(-1, len(self)), axis=0)

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        lower, upper = (np.tile(end, len(self._weights)) for end in (lower, upper))
        each = self._components._expect(
            lambda y, rows: function(y, rows % len(self)), lower, upper, detail
        )
        return weigh(self._weights, each.reshape(self._weights.shape)).sum(axis=0)
