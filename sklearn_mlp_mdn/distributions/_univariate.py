"""The arithmetic of one target's mixture: densities, tails and quantiles."""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._family import Family, log_sum_exp, map_arrays
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._transforms import Transform


@dataclass(frozen=True)
class Univariate:
    """Parameters of shape ``(components, rows)``.

    Points ``t`` are in the latent space, with the rows on their last axis. Densities
    are those of y, so they include the transform's Jacobian.
    """

    weights: Array
    means: Array
    scales: Array
    family: Family
    transform: Transform

    def __len__(self) -> int:
        return self.weights.shape[1]

    def take(self, rows: Array) -> Self:
        weights, means, scales = (
            a.take(rows, axis=1) for a in (self.weights, self.means, self.scales)
        )
        family = self.family.take(rows)
        part = type(self)(weights, means, scales, family, self.transform)
        if "_log_heights" in vars(self):  # Copying is quicker than the logarithm.
            vars(part)["_log_heights"] = self._log_heights.take(rows, axis=1)
        return part

    def mirrored(self, side: Array | int = -1) -> Self:
        """Return the mixture of ``side * t``: for -1, its tails change places."""
        return replace(self, means=side * self.means)

    def _standardize(self, t: Array) -> Array:
        return (t[..., None, :] - self.means) / self.scales

    @cached_property
    def _log_heights(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.weights / self.scales)

    def _log_components(self, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return self._log_heights + self.family.log_density(z * z, 1)

    def log_density(self, t: Array) -> Array:
        latent = log_sum_exp(self._log_components(self._standardize(t)))
        return self.transform.density_in_y(latent, t)

    def log_density_and_slopes(self, t: Array) -> tuple[Array, Array, Array]:
        """Return the log density and its first two derivatives with respect to t."""
        z = self._standardize(t)
        log_components = self._log_components(z)
        latent = log_sum_exp(log_components)
        shares = np.exp(log_components - latent[..., None, :])
        first, second = self.family.slopes(z * z, 1)
        slopes = 2 * first * z / self.scales
        curvatures = (2 * first + 4 * second * z * z) / self.scales**2
        slope = (shares * slopes).sum(axis=-2)
        scatter = (slopes - slope[..., None, :]) ** 2
        curvature = (shares * (curvatures + scatter)).sum(axis=-2)
        first, second = self.transform.slopes(t)
        return (
            latent + self.transform.log_jacobian(t),
            slope + first,
            curvature + second,
        )

    def rise(self, t: Array) -> Array:
        """Return a positive multiple of the density's slope, near components' peaks.

        That needs no logarithm, and one component at a time stays in
        the processor's cache.
        """
        log_heights = self._log_heights - self._log_heights.max(axis=0)
        slope, jacobian = np.zeros(t.shape), self.transform.slopes(t)[0]
        with np.errstate(over="ignore", invalid="ignore"):
            for k, inverse in enumerate(1 / self.scales):
                family = map_arrays(itemgetter(k), self.family)
                z = t - self.means[k]
                z *= inverse
                distance = z * z
                height = family.log_density(distance, 1)
                height += log_heights[k]
                np.exp(np.maximum(height, -700, out=height), out=height)
                z *= 2 * inverse * family.slopes(distance, 1)[0]
                height *= z + jacobian if self.transform.name else z
                slope += height
        is_faint = ~(np.abs(slope) > 1e-200)
        if is_faint.any():
            faint = np.nonzero(is_faint)
            slope[faint] = self.take(faint[1]).log_density_and_slopes(t[faint])[1]
        return slope

    def cdf(self, t: Array) -> Array:
        total = (self.weights * self.family.cdf(self._standardize(t))).sum(axis=-2)
        return np.minimum(total, 1.0)

    def quantile(self, q: Array, side: int) -> Array:
        """Return the t with mass q below it or, for side -1, above it."""
        if q.size != len(self):
            rows = np.tile(np.arange(len(self)), q.size // len(self))
            return self.take(rows).quantile(q.ravel(), side).reshape(q.shape)
        # Each is solved in its own tail, where a small mass is exact.
        sides, tail = (
            np.where(q <= 0.5, side, -side).ravel(),
            np.minimum(q, 1 - q).ravel(),
        )
        t = self.mirrored(sides)._left_quantile(np.where(tail > 0, tail, 0.5))
        return (sides * np.where(tail > 0, t, -np.inf)).reshape(q.shape)

    def _left_quantile(self, q: Array) -> Array:
        # The mixture's quantile lies between those of its components.
        own = self.means + self.scales * self.family.ppf(q)
        if len(own) == 1:
            return own[0]

        def log_ratio(t: Array, which: Array) -> tuple[Array, Array]:
            part = self if len(which) == len(self) else self.take(which)
            z = part._standardize(t)
            mass = np.einsum("kn,kn->n", part.weights, part.family.cdf(z))
            heights = np.exp(part.family.log_density(z * z, 1)) / part.scales
            slope = np.einsum("kn,kn->n", part.weights, heights) / mass
            return np.log(mass / q[which]), slope

        start = (self.weights * own).sum(axis=0)
        return solve_increasing(log_ratio, own.min(axis=0), own.max(axis=0), start)
