"""Densities, tail probabilities and quantiles of a mixture over one target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import (
    Side,
    ignore_float_errors,
    log_sum_exp,
    take_rows,
)
from sklearn_mlp_mdn.distributions._family import Family
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._transforms import Transform

# Halley's method has converged when its step is under this share of the least scale.
# The error that remains is of the order of the cube of that.
CONVERGED_STEP = 1e-5


@dataclass(frozen=True)
class Univariate:
    """A mixture over one target, with parameters of shape ``(components, rows)``.

    Points ``t`` are transformed values of y, with the rows on their last axis.
    Densities are those of y, so they include the transform's Jacobian.
    """

    weights: Array
    means: Array
    scales: Array
    family: Family
    transform: Transform

    def __len__(self) -> int:
        return self.weights.shape[1]

    def take(self, rows: Array) -> Self:
        """Return the mixture of the given rows."""
        return take_rows(self, rows)

    def standardize(self, t: Array) -> Array:
        """Return the standard scores of t, ``(..., components, rows)``."""
        return (t[..., None, :] - self.means) / self.scales

    @ignore_float_errors
    def _log_components(self, z: Array) -> Array:
        """Return each weighted component's log density at its standard score."""
        return np.log(self.weights / self.scales) + self.family.log_density(z * z, 1)

    def log_density(self, t: Array) -> Array:
        """Return the log density of y at t."""
        latent = log_sum_exp(self._log_components(self.standardize(t)))
        return self.transform.density_in_y(latent, t)

    def log_density_and_slopes(self, t: Array) -> tuple[Array, Array, Array]:
        """Return the log density and its first two derivatives with respect to t."""
        z = self.standardize(t)
        log_components = self._log_components(z)
        latent = log_sum_exp(log_components)
        responsibilities = np.exp(log_components - latent[..., None, :])
        first, second = self.family.slopes(z * z, 1)
        slopes = 2 * first * z / self.scales
        curvatures = (2 * first + 4 * second * z * z) / self.scales**2
        slope = (responsibilities * slopes).sum(axis=-2)
        scatter = (slopes - slope[..., None, :]) ** 2
        curvature = (responsibilities * (curvatures + scatter)).sum(axis=-2)
        first, second = self.transform.slopes(t)
        return (
            latent + self.transform.log_jacobian(t),
            slope + first,
            curvature + second,
        )

    @ignore_float_errors
    def scaled_slope(self, t: Array) -> Array:
        """Return a positive multiple of the density's slope at t, (points, rows)."""
        z = self.standardize(t)
        heights = self._log_components(z)
        heights -= heights.max(axis=1, keepdims=True)
        # The exponential is slow where it underflows.
        np.exp(np.maximum(heights, -700, out=heights), out=heights)
        z *= 2 * self.family.slopes(z * z, 1)[0] / self.scales
        slope = np.einsum("pkn,pkn->pn", heights, z)
        return slope + heights.sum(axis=1) * self.transform.slopes(t)[0]

    def tail(self, t: Array, above: Side) -> Array:
        """Return the probability of at most t or, where ``above``, of more than t."""
        z = self.standardize(t) * np.atleast_1d(1.0 - 2 * above)[..., None, :]
        return np.minimum((self.weights * self.family.cdf(z)).sum(axis=-2), 1.0)

    @ignore_float_errors
    def quantile(self, q: Array, above: Side) -> Array:
        """Return the t with probability q below it or, where ``above``, above it."""
        # Each level is solved in the nearer tail, where a small probability is exact.
        # An upper tail is the lower tail of the mirrored mixture.
        signs = 1.0 - 2 * (above ^ (q > 0.5)).ravel()
        levels = np.minimum(q, 1 - q).ravel()
        flat = self.take(np.arange(q.size) % len(self)) if q.size > len(self) else self
        mirrored = replace(flat, means=signs * flat.means)
        t = mirrored._lower_quantile(np.where(levels > 0, levels, 0.5))
        return (signs * np.where(levels > 0, t, -np.inf)).reshape(q.shape)

    def _lower_quantile(self, q: Array) -> Array:
        """Return the quantiles at levels ``(rows,)`` of at most one half.

        Three steps of Halley's method solve most rows, and only the last needs the
        exact cdf. The other rows go on to a search within a bracket.
        """
        if len(self.weights) == 1:
            return (self.means + self.scales * self.family.ppf(q))[0]
        # Start from the Gaussian of the same moments, by Pólya's approximation.
        center = (self.weights * self.means).sum(axis=0)
        squares = self.weights * (self.scales**2 + (self.means - center) ** 2)
        t = center - np.sqrt(-np.pi / 2 * np.log(4 * q * (1 - q)) * squares.sum(axis=0))
        for is_exact in (False, False, True):
            step = np.divide(*self._quantile_error(t, q, is_exact))
            t -= step
        is_solved = np.abs(step) < CONVERGED_STEP * self.scales.min(axis=0)
        if len(rows := np.flatnonzero(~is_solved)):
            t[rows] = self.take(rows)._bracketed_quantile(q[rows], t[rows])
        return t

    def _bracketed_quantile(self, q: Array, guess: Array) -> Array:
        """Search for the quantile between those of the components, which bound it."""
        quantiles = self.means + self.scales * self.family.ppf(q)
        lower, upper = quantiles.min(axis=0), quantiles.max(axis=0)
        is_inside = (lower < guess) & (guess < upper)
        start = np.where(is_inside, guess, (self.weights * quantiles).sum(axis=0))

        def equation(t: Array, active: Array) -> tuple[Array, Array]:
            return self.take(active)._quantile_error(t, q[active], is_exact=True)

        return solve_increasing(equation, lower, upper, start)

    def _quantile_error(
        self, t: Array, q: Array, is_exact: bool
    ) -> tuple[Array, Array]:
        """Return ``log(cdf(t) / q)``, and the slope that gives Halley's step on it."""
        z = self.standardize(t)
        distance = z * z
        densities = np.exp(self.family.log_density(distance, 1))
        cdfs = self.family.cdf(z) if is_exact else self.family.fast_cdf(z, densities)
        cdf = np.einsum("kn,kn->n", self.weights, cdfs)
        densities *= self.weights / self.scales
        density = densities.sum(axis=0)
        z *= self.family.slopes(distance, 1)[0] / self.scales
        log_slope = 2 * np.einsum("kn,kn->n", densities, z) / density
        error, slope = np.log(cdf / q), density / cdf
        correction = 1 + error / 2 * (1 - log_slope / slope)
        return error, slope * correction.clip(0.5, 2)
