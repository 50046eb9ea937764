"""The joint distribution of targets that have bounds, grids or point masses."""

from collections.abc import Callable, Mapping
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from sklearn_mlp_mdn._utils.arrays import Array, chunks, draw_categories
from sklearn_mlp_mdn.distributions._arguments import check_given, check_target
from sklearn_mlp_mdn.distributions._arrays import (
    RowIndex,
    ignore_float_errors,
    log_sum_exp,
    take_components,
    take_rows,
    weigh,
)
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._basins import HEIGHT_RANGE, Bound, LevelSets, Peaks
from sklearn_mlp_mdn.distributions._bounded_modes import bounded_peaks
from sklearn_mlp_mdn.distributions._component_integrals import spread_normals
from sklearn_mlp_mdn.distributions._conditioned import Pooled, Shifted, flat_rows
from sklearn_mlp_mdn.distributions._copula import N_POINTS, Copula, scores_of, values_at
from sklearn_mlp_mdn.distributions._integrals import (
    Detail,
    Function,
    Rule,
    rule_of_draws,
)
from sklearn_mlp_mdn.distributions._joint import N_DRAWS, Joint, stratified_components
from sklearn_mlp_mdn.distributions._joint_modes import SampledLevelSets
from sklearn_mlp_mdn.distributions._mixture import Mixture
from sklearn_mlp_mdn.distributions._primitives import POINT_COST

# The series for covariances: its number of Hermite polynomials, and of grid points.
N_POLYNOMIALS, N_NODES = 64, 1025


def _hermite_rule() -> tuple[Array, Array]:
    """Return nodes, and the weights that give a function's orthonormal coefficients."""
    nodes = np.linspace(-7, 7, N_NODES)
    terms = [np.ones(N_NODES), nodes]
    for m in range(1, N_POLYNOMIALS):
        terms.append((nodes * terms[m] - np.sqrt(m) * terms[m - 1]) / np.sqrt(m + 1))
    return nodes, np.array(terms[1:]) * softmax(-(nodes**2) / 2)


class CoupledMixture(Distribution):
    """A mixture in whose components a Gaussian copula joins the targets.

    What is per target is exact, and so are draws. `logpdf` is exact unless two or more
    of a row's values have a probability; it is then a mean over 128 Sobol' points.
    `cov` is a series, and `expect` a mean over 4,096 such points for each component.
    `modes` maximizes this density, starting from the Gaussian mixture's peaks.

    `weights`, `means`, `scales` and `covariances` are those of the Gaussian mixture
    that it is made from, which knows nothing of bounds, grids or point masses.
    """

    _is_vector = True

    def __init__(
        self,
        weights: Array,
        marginals: list[Distribution],
        components: list[Distribution],
        copula: Copula,
        made_from: Mixture | None = None,
    ) -> None:
        """Each target's ``components`` are the ``flat_rows`` of one distribution."""
        self._weights, self._marginals = weights, marginals
        self._components = components
        self._copula, self._made_from = copula, made_from

    def __len__(self) -> int:
        return self._weights.shape[1]

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(n_rows={len(self)}, "
            f"n_components={len(self._weights)}, n_targets={self.n_targets})"
        )

    @property
    def n_targets(self) -> int:
        """The number of targets, d."""
        return len(self._marginals)

    @property
    def _mixture(self) -> Mixture:
        if self._made_from is None:
            raise AttributeError(
                "This conditional distribution has no Gaussians to show."
            )
        return self._made_from

    @property
    def weights(self) -> Array:
        """The components' probabilities, of shape (n, K)."""
        return self._weights.T.copy()

    @property
    def means(self) -> Array:
        """The centres of the Gaussians that this is made from, (n, K, d)."""
        return self._mixture.means

    @property
    def scales(self) -> Array:
        """Their scales, (n, K, d)."""
        return self._mixture.scales

    @property
    def covariances(self) -> Array:
        """Their covariances, (n, K, d, d)."""
        return self._mixture.covariances

    @property
    def _n_with_masses(self) -> int:
        """The number of targets that have a grid or point masses."""
        return sum(not marginal._is_continuous for marginal in self._marginals)

    @property
    def _values_per_row(self) -> int:
        rank = self._copula.loadings.shape[-1]
        size = rank * (rank + N_POINTS * (self._n_with_masses > 1))
        return len(self._weights) * (self.n_targets + size // 4)

    def _take(self, rows: RowIndex) -> Self:
        component_rows = flat_rows(len(self._weights), len(self), rows)
        return type(self)(
            self._weights[:, rows],
            [dist._labelled(dist._take(rows)) for dist in self._marginals],
            [dist._take(component_rows) for dist in self._components],
            take_rows(self._copula, rows),
            None if self._made_from is None else self._made_from._take(rows),
        )

    # Queries of one target at a time

    def _target(self, j: int) -> Self:
        return cast(Self, self._marginals[j])

    def marginal(self, j: int | str) -> Self:
        j = check_target(j, self.n_targets, self.target_names)
        marginal = self._marginals[j]._labelled(self._target(j))
        marginal.target_names = self.target_names and self.target_names[j : j + 1]
        return marginal

    def _per_target(
        self,
        function: Callable[[Self, Array], Array],
        points: Array,
        cost: int = POINT_COST,
    ) -> Array:
        results = (
            self._target(j)._per_target(function, points[..., j : j + 1], cost)
            for j in range(self.n_targets)
        )
        return np.stack([*results], axis=-1)

    def _logpdf(self, y: Array) -> Array:
        raise NotImplementedError("Only its marginals take the values of one target.")

    _cdf = _ppf = _logpdf  # type: ignore[assignment]

    def mean(self) -> Array:
        return np.stack([marginal.mean() for marginal in self._marginals], axis=1)

    def var(self) -> Array:
        return np.stack([marginal.var() for marginal in self._marginals], axis=1)

    def variance_parts(self) -> tuple[Array, Array]:
        within, between = np.stack(
            [marginal.variance_parts() for marginal in self._marginals], -1
        )
        return within, between

    # Joint queries

    def cov(self) -> Array:
        """Return the covariance between the targets, (n, d, d), by Mehler's series."""
        nodes, rule = _hermite_rule()
        result = np.empty((len(self), self.n_targets, self.n_targets))
        for rows, chunk in self._chunks(max(self.n_targets, N_POLYNOMIALS)):
            weights, loadings = chunk._weights, chunk._copula.loadings
            grid = np.repeat(nodes[:, None], weights.size, axis=1)
            terms = np.stack(
                [rule @ values_at(dist, grid) for dist in chunk._components], -1
            )
            means = np.stack([dist.mean() for dist in chunk._components], axis=-1)
            correlation, within = loadings @ loadings.mT, 0.0
            for term in terms.reshape(len(rule), *weights.shape, -1)[::-1]:
                within = correlation * (within + term[..., None] * term[..., None, :])
            offsets = means.reshape(*weights.shape, -1) - chunk.mean()
            total = within + offsets[..., None] * offsets[..., None, :]
            result[rows] = weigh(weights[..., None, None], total).sum(axis=0)
        np.einsum("nii->ni", result)[:] = self.var()
        return result

    @ignore_float_errors
    def _log_density(self, points: Array) -> tuple[Array, Array]:
        """Return the log density of the possible values, and a mask of the others.

        ``points`` is ``(..., rows, targets)``. A target that is NaN is integrated out.
        """
        shape = (*points.shape[:-2], *self._weights.shape)
        total = np.broadcast_to(np.log(self._weights), shape).copy()
        ends, is_outside = np.empty((2, *shape, self.n_targets)), np.isinf(points)
        ends[0], ends[1] = -np.inf, np.inf
        for j, components in enumerate(self._components):
            is_given = np.isfinite(points[..., j])
            y = np.tile(np.where(is_given, points[..., j], 0), len(self._weights))
            logs = components._logpdf(y).reshape(shape)
            is_outside[..., j] |= is_given & (logs == -np.inf).all(axis=-2)
            is_used = (is_given & ~is_outside[..., j])[..., None, :]
            total += np.where(is_used, logs, 0)
            if self._copula.loadings.size:
                scores = scores_of(components, y).reshape(2, *shape)
                ends[..., j] = np.where(is_used, scores, ends[..., j])
        return log_sum_exp(total + self._copula.log_ratio(*ends)), is_outside

    def _joint_logpdf(self, points: Array) -> Array:
        logs, is_outside = self._log_density(points)
        costs = [marginal._log_outside for marginal in self._marginals]
        return logs + np.where(is_outside, costs, 0).sum(axis=-1)

    def _log_likelihood(self, y: Array) -> Array:
        scored = [
            marginal._as_density(column)
            for marginal, column in zip(self._marginals, y.T, strict=True)
        ]
        values, added = np.where(np.isnan(y), np.nan, np.transpose(scored, (1, 2, 0)))
        logs = self._by_chunks(
            lambda rows, chunk: chunk._joint_logpdf(values[rows]), POINT_COST
        )
        return logs + np.nansum(added, axis=1)

    def _height(self, points: Array) -> Array:
        """Rank points by density, with point masses first since they take no volume."""
        logs, is_outside = self._log_density(points)
        for j, marginal in enumerate(self._marginals):
            if not marginal.step:
                logs = logs + HEIGHT_RANGE * np.isin(
                    points[..., j], marginal.point_masses
                )
        return np.where(is_outside.any(axis=-1), -np.inf, logs)

    def _place(self, components: Array, noise: Array) -> Array:
        """Turn Gaussian noise into values of the ``(count, rows)`` components."""
        scores = take_components(self._copula.correlation, components).correlate(noise)
        component_rows = (components * len(self) + np.arange(len(self))).ravel()
        for j, dist in enumerate(self._components):
            values = values_at(dist._take(component_rows), scores[..., j].ravel())
            scores[..., j] = values.reshape(components.shape)
        return scores

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        components = draw_categories(self._weights.T, count, rng).T
        noise = rng.standard_normal(
            (*components.shape, self._copula.correlation.n_noises)
        )
        return self._place(components, noise)

    def _common_draws(self, seed: int) -> Array:
        """Return draws from the same numbers for every row, as ``Joint`` does."""
        components = stratified_components(self._weights)
        shape = N_DRAWS, 1, self._copula.correlation.n_noises
        return self._place(
            components, np.random.default_rng(seed).standard_normal(shape)
        )

    def _rule(self, seed: int) -> Rule:
        return rule_of_draws(self._common_draws(seed))

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        draws = self._common_draws(seed)
        parts = chunks(N_DRAWS, len(self) * self._values_per_row)
        return SampledLevelSets(np.concatenate([self._height(draws[i]) for i in parts]))

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        """Average the function over the same Sobol' points in each component."""
        noise = spread_normals(N_DRAWS, self._copula.correlation.n_noises)[:, None]
        total, rows = np.zeros(len(self)), np.arange(len(self))
        for k, weights in enumerate(self._weights):
            y = self._place(np.full((N_DRAWS, len(self)), k), noise)
            total += weigh(weights, function(y, rows).mean(axis=0))
        return total

    def _peaks(self, with_mass: bool) -> Peaks:
        if self._n_with_masses or self._made_from is None:
            raise ValueError(
                "Joint modes are not exact where a target has a grid or point masses, "
                "or for bounded targets given others. Use marginal(j).modes() or "
                'draws, or fit with target_support="real".'
            )
        return bounded_peaks(self, cast(Joint, self._made_from._parts), with_mass)

    @ignore_float_errors
    def conditional(self, given: Mapping[Any, ArrayLike]) -> Distribution:
        """Return the other targets given some, as :meth:`Mixture.conditional` does.

        The targets may have bounds, but no grid and no point masses.
        """
        known, values = check_given(given, len(self), self.n_targets, self.target_names)
        if self._n_with_masses:
            raise ValueError(
                "conditional is not exact where a target has a grid or point masses. "
                "Keep the draws that match, make the known target a column of X, or "
                'fit with target_support="real".'
            )
        shape, unknown = self._weights.shape, np.setdiff1d(range(self.n_targets), known)
        logs, scores = np.log(self._weights), []
        for j, y in zip(known, np.tile(values.T, shape[0]), strict=True):
            logs = logs + self._components[j]._logpdf(y).reshape(shape)
            scores.append(scores_of(self._components[j], y)[0].reshape(shape))
        if (is_outside := (logs == -np.inf).all(axis=0)).any():
            raise ValueError(
                f"The given values {values[is_outside][0].tolist()} lie outside their "
                'targets\' bounds. Correct them, or fit with target_support="real".'
            )
        ratio, means, scales, copula = self._copula.given(
            known, unknown, np.stack(scores, -1)
        )
        weights = softmax(logs + ratio, axis=0)
        components: list[Distribution] = [
            Shifted(self._components[j], means[..., i].ravel(), scales[..., i].ravel())
            for i, j in enumerate(unknown)
        ]
        marginals: list[Distribution] = [Pooled(weights, dist) for dist in components]
        for dist, j in zip(marginals, unknown, strict=True):
            dist._log_outside = self._marginals[j]._log_outside
        others = type(self)(weights, marginals, components, copula)
        others = self._labelled(others, unknown)
        return others.marginal(0) if len(unknown) == 1 else others
