"""Densities, moments and draws of a continuous mixture over all its targets."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import (
    ignore_float_errors,
    log_sum_exp,
    map_arrays,
    take_components,
    weigh,
)
from sklearn_mlp_mdn.distributions._covariance import Covariance, Diagonal
from sklearn_mlp_mdn.distributions._family import Components, Family
from sklearn_mlp_mdn.distributions._transforms import Log, Transform
from sklearn_mlp_mdn.distributions._univariate import Univariate

# Draws for each row, in the queries of several targets that use Monte Carlo.
N_DRAWS = 4096


def stratified_components(weights: Array) -> Array:
    """Return ``(N_DRAWS, rows)`` components, in proportion to their weights."""
    levels = (np.arange(N_DRAWS) + 0.5) / N_DRAWS
    return (levels[:, None, None] > weights.cumsum(axis=0)[:-1]).sum(axis=1)


@dataclass(frozen=True)
class Joint(Components):
    """Weights ``(components, rows)`` and means ``(components, rows, targets)``.

    Points ``t`` are in the latent space and end in the axes ``(rows, targets)``.
    """

    covariance: Covariance
    family: Family
    transform: Transform

    @property
    def n_targets(self) -> int:
        return self.means.shape[2]

    @property
    def kind(self) -> tuple[object, ...]:
        form = type(self.covariance), self.covariance.n_noises
        return self.transform.name, type(self.family), form

    def marginal(self, j: int) -> Self:
        scales = Diagonal(self.covariance.scales[..., j : j + 1])
        return replace(self, means=self.means[..., j : j + 1], covariance=scales)

    def scale_matrices(self) -> Covariance:
        return self.covariance

    def target(self, j: int) -> Univariate:
        """Return target j's mixture, in the layout for one target."""
        arrays = self.weights, self.means[..., j], self.covariance.scales[..., j]
        weights, means, scales = map(np.ascontiguousarray, arrays)
        return Univariate(weights, means, scales, self.family, self.transform)

    @ignore_float_errors
    def log_components(self, t: Array) -> tuple[Array, Array]:
        """Return each weighted component's latent log density, and t's distance."""
        distance, log_volume = self.covariance.measure(t[..., None, :, :] - self.means)
        log_heights = np.log(self.weights) - log_volume
        return log_heights + self.family.log_density(distance, self.n_targets), distance

    def log_density(self, t: Array) -> Array:
        """Return the log density of y at t, of shape ``(..., rows)``."""
        jacobian = self.transform.density_in_y(np.zeros(t.shape), t).sum(axis=-1)
        log_components, _ = self.log_components(np.where(np.isinf(t), 0, t))
        return log_sum_exp(log_components) + jacobian

    def conditional(self, known: Array, y: Array) -> Self:
        t = self.transform.forward(y)
        if not np.isfinite(t).all():
            low, high = self.transform.domain
            raise ValueError(
                f"The given values must lie strictly between {low:g} and {high:g}, as "
                f"y does; got {y[~np.isfinite(t)][0]:g}."
            )
        unknown = np.setdiff1d(np.arange(self.n_targets), known)
        seen = replace(
            self,
            means=self.means[..., known],
            covariance=self.covariance.of_targets(known),
        )
        log_weights, distance = seen.log_components(t)
        shift, covariance = self.covariance.given(known, unknown, t - seen.means)
        family, factor = self.family.given(distance, len(known))
        factors = np.broadcast_to(factor, distance.shape)
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return type(self)(
            weights / weights.sum(axis=0),
            self.means[..., unknown] + shift,
            map_arrays(lambda a: (a.T * factors.T).T, covariance),
            family,
            self.transform,
        )

    def component_means(self) -> Array:
        means = self.transform.mean(self.means, self.covariance.scales)
        return means + np.asarray(self.family.moments()[0])[..., None]

    def component_variances(self) -> Array:
        means, scales = (np.stack([a, a]) for a in (self.means, self.covariance.scales))
        factor = np.asarray(self.family.moments()[1])[..., None]
        return factor * self.transform.covariance(means, scales, 1.0)

    @ignore_float_errors
    def component_covariances(self) -> Array:
        def pairs(a: Array) -> Array:
            return np.stack(np.broadcast_arrays(a[..., None], a[..., None, :]))

        scales = pairs(self.covariance.scales)
        correlation = self.covariance.dense() / (scales[0] * scales[1])
        factor = np.asarray(self.family.moments()[1])[..., None, None]
        return factor * self.transform.covariance(
            pairs(self.means), scales, correlation
        )

    def standardize(self, y: Array) -> Array:
        """Return the first target's standard scores, ``(..., components, rows)``."""
        t = self.transform.forward(y)[..., None, :]
        return (t - self.means[..., 0]) / self.covariance.scales[..., 0]

    def _partial_power(self, power: int, a: Array, b: Array) -> tuple[Array, Array]:
        """Return E[exp(power * t); a < z <= b] of Gaussians, and its terms' size."""
        means, shift = self.means[..., 0], power * self.covariance.scales[..., 0]
        # Weighting a Gaussian by exp(t) moves it up by its variance.
        logs = np.log(self.family.between(a - shift, b - shift))
        value, size = np.exp(power * means + shift**2 / 2 + logs)
        return value, size

    def partial_moments(
        self, power: int, center: Array | float, lower: Array, upper: Array
    ) -> tuple[Array, Array]:
        """Return each component's E[(Y - center)**power; lower < Y <= upper].

        ``power`` is 1 or 2. The result is NaN where it has no closed form. Beside it is
        the size of the terms that may cancel in a second moment, or 0 for a first.
        """
        family, transform = self.family, self.transform
        ends = self.standardize(np.stack([lower, np.maximum(lower, upper)]))
        mass, tail = family.between(*ends)
        # Y - center = offset + X, where X has the moments `first` and `second`.
        if isinstance(transform, Log):
            offset, first = (
                transform.domain[0] - center,
                self._partial_power(1, *ends)[0],
            )
        elif transform.name is None:
            offset, scales = self.means[..., 0] - center, self.covariance.scales[..., 0]
            beyond = family.moment_beyond(ends)
            first = scales * np.where(ends[0] < ends[1], beyond[0] - beyond[1], 0)
        else:
            return np.nan * mass, np.nan * tail
        if power == 1:
            return offset * mass + first, np.zeros(mass.shape)
        if transform.name:
            second, size = self._partial_power(2, *ends)
        else:
            edges = weigh(beyond, ends)
            second = scales**2 * family.square_between(mass, edges[0] - edges[1])
            size = scales**2 * (tail + np.abs(edges).sum(axis=0))
        return offset**2 * mass + 2 * offset * first + second, offset**2 * tail + size

    def place(self, components: Array, noise: Array, uniform: Array) -> Array:
        """Turn Gaussian and uniform numbers into points t of components (..., rows)."""
        offsets = take_components(self.covariance, components).correlate(noise)
        stretch = take_components(self.family, components).stretch(uniform)
        offsets *= np.asarray(stretch)[..., None]
        return take_components(self.means, components) + offsets

    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((*components.shape, self.covariance.n_noises))
        t = self.place(components, noise, rng.random(components.shape))
        return self.transform.inverse(t)

    def common_draws(self, seed: int) -> Array:
        """Return ``N_DRAWS`` draws of t, made from the same numbers for every row.

        A row's result then does not depend on the rows beside it. Components are
        drawn in proportion to their weights.
        """
        rng = np.random.default_rng(seed)
        components = stratified_components(self.weights)
        noise = rng.standard_normal((N_DRAWS, 1, self.covariance.n_noises))
        return self.place(components, noise, rng.random((N_DRAWS, 1)))
