"""The arithmetic of a mixture over all targets: densities, moments and draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array, draw_categories
from sklearn_mlp_mdn.distributions._covariance import Covariance
from sklearn_mlp_mdn.distributions._family import (
    Family,
    RowIndex,
    log_sum_exp,
    map_arrays,
)
from sklearn_mlp_mdn.distributions._transforms import Transform
from sklearn_mlp_mdn.distributions._univariate import Univariate

# Draws per row where several targets leave no way but Monte Carlo.
N_DRAWS = 4096


@dataclass(frozen=True)
class Joint:
    """Weights ``(components, rows)`` and means ``(components, rows, targets)``.

    Points ``t`` are in the latent space and end in the axes ``(rows, targets)``.
    """

    weights: Array
    means: Array
    covariance: Covariance
    family: Family
    transform: Transform

    def __len__(self) -> int:
        return self.weights.shape[1]

    @property
    def n_targets(self) -> int:
        return self.means.shape[2]

    def take(self, rows: RowIndex) -> Self:
        return type(self)(
            self.weights[:, rows],
            self.means[:, rows],
            self.covariance[:, rows],
            self.family.take(rows),
            self.transform,
        )

    def map(self, function: Callable[[Array], Array]) -> Self:
        """Apply a function of the axes ``(components, rows)`` to every parameter."""
        return map_arrays(function, self)

    def target(self, j: int) -> Univariate:
        arrays = self.weights, self.means[..., j], self.covariance.scales[..., j]
        weights, means, scales = map(np.ascontiguousarray, arrays)
        return Univariate(weights, means, scales, self.family, self.transform)

    def log_components(self, t: Array) -> tuple[Array, Array]:
        """Return each weighted component's latent log density, and t's distance."""
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            distance, log_volume = self.covariance.measure(
                t[..., None, :, :] - self.means
            )
            log_heights = np.log(self.weights) - log_volume
        return log_heights + self.family.log_density(distance, self.n_targets), distance

    def log_density(self, t: Array) -> Array:
        jacobian = self.transform.density_in_y(np.zeros(t.shape), t).sum(axis=-1)
        log_components, _ = self.log_components(np.where(np.isinf(t), 0, t))
        return log_sum_exp(log_components) + jacobian

    def given(self, known: Array, t: Array) -> Self:
        """Return the mixture of the other targets, given those numbered ``known``."""
        rest = np.setdiff1d(np.arange(self.n_targets), known)
        seen = replace(
            self,
            means=self.means[..., known],
            covariance=self.covariance.of_targets(known),
        )
        log_weights, distance = seen.log_components(t)
        shift, covariance = self.covariance.given(known, rest, t - seen.means)
        family, factor = self.family.given(distance, len(known))
        factors = np.broadcast_to(factor, distance.shape)
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return type(self)(
            weights / weights.sum(axis=0),
            self.means[..., rest] + shift,
            map_arrays(lambda a: (a.T * factors.T).T, covariance),
            family,
            self.transform,
        )

    def component_means(self) -> Array:
        """Return each component's mean in y's units."""
        means = self.transform.mean(self.means, self.covariance.scales)
        return means + np.asarray(self.family.moments()[0])[..., None]

    def component_variances(self) -> Array:
        means, scales = (np.stack([a, a]) for a in (self.means, self.covariance.scales))
        factor = np.asarray(self.family.moments()[1])[..., None]
        return factor * self.transform.covariance(means, scales, 1.0)

    def component_covariances(self) -> Array:
        def pairs(a: Array) -> Array:
            return np.stack(np.broadcast_arrays(a[..., None], a[..., None, :]))

        scales = pairs(self.covariance.scales)
        correlation = self.covariance.dense() / (scales[0] * scales[1])
        factor = np.asarray(self.family.moments()[1])[..., None, None]
        with np.errstate(invalid="ignore"):
            return factor * self.transform.covariance(
                pairs(self.means), scales, correlation
            )

    def average(self, values: Array) -> Array:
        """Weight components' values. Weight zero cancels even an infinite one."""
        weights = self.weights.reshape(self.weights.shape + (1,) * (values.ndim - 2))
        return (weights * np.where(weights > 0, values, 0)).sum(axis=0)

    def place(self, components: Array, noise: Array, uniform: Array) -> Array:
        """Turn Gaussian and uniform numbers into points of the given components."""
        picked = components, np.arange(len(self))
        stretch = np.asarray(self.family.stretch(uniform, picked))[..., None]
        return self.means[picked] + stretch * self.covariance[picked].correlate(noise)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws of t, of shape ``(count, rows, targets)``."""
        components = draw_categories(self.weights.T, count, rng).T
        noise = rng.standard_normal((count, len(self), self.covariance.n_noises))
        return self.place(components, noise, rng.random((count, len(self))))

    def common_draws(self, seed: int) -> Array:
        """Return ``N_DRAWS`` draws of t, made from the same numbers for every row.

        A row's result then does not depend on the rows beside it. Components are
        drawn in proportion to their weights.
        """
        rng = np.random.default_rng(seed)
        levels = (np.arange(N_DRAWS) + 0.5) / N_DRAWS
        edges = self.weights.cumsum(axis=0)[:-1]
        components = (levels[:, None, None] > edges).sum(axis=1)
        noise = rng.standard_normal((N_DRAWS, 1, self.covariance.n_noises))
        return self.place(components, noise, rng.random((N_DRAWS, 1)))
