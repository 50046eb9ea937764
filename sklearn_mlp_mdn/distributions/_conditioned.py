"""The distribution of one continuous target of a coupled mixture, given others."""

from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import (
    RowIndex,
    Side,
    ignore_float_errors,
    log_sum_exp,
    weigh,
)
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._copula import scores_of
from sklearn_mlp_mdn.distributions._derived import TwoSided
from sklearn_mlp_mdn.distributions._integrals import Detail, Function
from sklearn_mlp_mdn.distributions._roots import solve_increasing


def flat_rows(n_components: int, n_rows: int, rows: RowIndex) -> Array:
    """Return the positions of rows in a flattened ``(components, rows)`` array."""
    return np.arange(n_components * n_rows).reshape(n_components, -1)[:, rows].ravel()


class Shifted(TwoSided, Distribution):
    """The y whose normal score under the base has each row's mean and scale."""

    def __init__(self, base: Distribution, mean: Array, scale: Array) -> None:
        self._base, self._mean, self._scale = base, mean, scale

    def __len__(self) -> int:
        return len(self._base)

    def _take(self, rows: RowIndex) -> Self:
        return type(self)(self._base._take(rows), self._mean[rows], self._scale[rows])

    @ignore_float_errors
    def _logpdf(self, y: Array) -> Array:
        score = scores_of(self._base, y)[0]
        logs = (score**2 - ((score - self._mean) / self._scale) ** 2) / 2
        logs += self._base._logpdf(y) - np.log(self._scale)
        return np.where(np.isfinite(score), logs, -np.inf)

    def _tail(self, y: Array, above: Side) -> Array:
        z = (scores_of(self._base, y)[0] - self._mean) / self._scale
        return ndtr(np.where(above, -z, z))

    def _quantile(self, q: Array, above: Side) -> Array:
        score = self._mean + np.where(above, -self._scale, self._scale) * ndtri(q)
        tail = np.where(np.isinf(score), 0, ndtr(-np.abs(score)).clip(min=1e-300))
        return self._base._quantile(tail, score >= 0)


class Pooled(TwoSided, Distribution):
    """A mixture of any continuous components, with weights ``(components, rows)``.

    The components are the rows of one distribution, in the order of ``flat_rows``.
    """

    def __init__(self, weights: Array, components: Distribution) -> None:
        self._weights, self._components = weights, components

    def __len__(self) -> int:
        return self._weights.shape[1]

    def _take(self, rows: RowIndex) -> Self:
        component_rows = flat_rows(len(self._weights), len(self), rows)
        return type(self)(
            self._weights[:, rows], self._components._take(component_rows)
        )

    @property
    def _values_per_row(self) -> int:
        return len(self._weights) * self._components._values_per_row

    def _per_component(self, method: str, *args: Side) -> Array:
        """Call a method on arrays (..., rows), and return (..., components, rows)."""
        tiled = (np.tile(arg, len(self._weights)) for arg in np.broadcast_arrays(*args))
        result = getattr(self._components, method)(*tiled)
        return result.reshape(*result.shape[:-1], *self._weights.shape)

    @ignore_float_errors
    def _logpdf(self, y: Array) -> Array:
        return log_sum_exp(self._per_component("_logpdf", y) + np.log(self._weights))

    def _tail(self, y: Array, above: Side) -> Array:
        tails = self._per_component("_tail", y, above)
        return (tails * self._weights).sum(axis=-2).clip(max=1)

    def _quantile(self, q: Array, above: Side) -> Array:
        # The mixture's quantile lies between those of its components.
        quantiles = self._per_component("_quantile", q, above)
        lower, upper = quantiles.min(axis=-2), quantiles.max(axis=-2)
        result = np.where((q > 0) ^ above, upper, lower)
        at = np.nonzero(q % 1 > 0)
        levels, sides = q[at], np.broadcast_to(above, q.shape)[at]

        def equation(y: Array, active: Array) -> tuple[Array, Array]:
            dist = self._take(at[-1][active])
            tail = dist._tail(y, sides[active])
            error = np.log(tail / levels[active])
            return np.where(sides[active], -error, error), np.exp(
                dist._logpdf(y)
            ) / tail

        result[at] = solve_increasing(equation, lower[at], upper[at])
        return result

    def _knots(self) -> Array:
        return np.sort(self._components._knots().reshape(-1, len(self)), axis=0)

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        lower, upper = (np.tile(end, len(self._weights)) for end in (lower, upper))
        expectations = self._components._expect(
            lambda y, rows: function(y, rows % len(self)), lower, upper, detail
        )
        return weigh(self._weights, expectations.reshape(self._weights.shape)).sum(
            axis=0
        )
