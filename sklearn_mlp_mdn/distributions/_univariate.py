"""The arithmetic of one target's mixture: densities, tails and quantiles."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn.distributions._family import Family, log_sum_exp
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
            np.take(a, rows, axis=1) for a in (self.weights, self.means, self.scales)
        )
        return type(self)(
            weights, means, scales, self.family.take(rows), self.transform
        )

    def mirrored(self) -> Self:
        """Return the mixture of -t, whose left tail is this one's right tail."""
        return replace(self, means=-self.means)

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
        tilt, bend = self.transform.slopes(t)
        return latent + self.transform.log_jacobian(t), slope + tilt, curvature + bend

    def cdf(self, t: Array) -> Array:
        total = (self.weights * self.family.cdf(self._standardize(t))).sum(axis=-2)
        return np.minimum(total, 1.0)

    def sf(self, t: Array) -> Array:
        return self.mirrored().cdf(-t)

    def left_quantile(self, q: float) -> Array:
        """Return the t that has mass ``q`` below it; exact for small q."""
        if q == 0:
            return np.full(len(self), -np.inf)
        # The mixture's quantile lies between those of its components.
        own = self.means + self.scales * self.family.ppf(q)
        if len(own) == 1:
            return own[0]

        def log_ratio(t: Array, which: Array) -> tuple[Array, Array]:
            part = self if len(which) == len(self) else self.take(which)
            z = part._standardize(t)
            mass = np.einsum("kn,kn->n", part.weights, part.family.cdf(z))
            heights = np.exp(part.family.log_density(z * z, 1)) / part.scales
            return np.log(mass / q), np.einsum("kn,kn->n", part.weights, heights) / mass

        start = (self.weights * own).sum(axis=0)
        return solve_increasing(log_ratio, own.min(axis=0), own.max(axis=0), start)

    def right_quantile(self, q: float) -> Array:
        """Return the t that has mass ``q`` above it; exact for small q."""
        return -self.mirrored().left_quantile(q)

    def ppf(self, q: float) -> Array:
        return self.left_quantile(q) if q <= 0.5 else self.right_quantile(1 - q)
