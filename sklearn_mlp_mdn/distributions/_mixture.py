"""Mixtures of Gaussian or Student-t components, with their fast and exact paths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import _component_integrals as integrals
from sklearn_mlp_mdn.distributions._arguments import check_given
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._basins import Basins, LevelSets, Peaks
from sklearn_mlp_mdn.distributions._components import (
    join_rows,
    member_shares,
    reweigh_members,
    split_variance,
)
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._family import RowIndex
from sklearn_mlp_mdn.distributions._integrals import Function, Rule
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._joint_modes import SampledLevelSets, joint_peaks
from sklearn_mlp_mdn.distributions._modes import (
    ExactLevelSets,
    central_knots,
    mixture_basins,
)
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS
from sklearn_mlp_mdn.distributions._univariate import Univariate


class Mixture(Distribution):
    """One mixture for each of n rows, with K components over d targets.

    It is the base of :class:`GaussianMixture` and :class:`StudentTMixture`. See
    :class:`Distribution` for the queries and their shapes.

    Components have no stable identity between rows or between fits, and the heaviest
    component's mean is not the mode.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import GaussianMixture
    >>> dist = GaussianMixture([[1.0], [1.0]], [[0.0], [10.0]], [[1.0], [2.0]])
    >>> dist.ppf([0.5, 0.975]).round(2)
    array([[ 0.  ,  1.96],
           [10.  , 13.92]])
    >>> dist[1]
    GaussianMixture(n_rows=1, n_components=1, n_targets=1)
    """

    def __init__(self, joint: Joint, n_members: int, is_vector: bool) -> None:
        self._joint, self._n_members, self._is_vector = joint, n_members, is_vector

    @classmethod
    def _wrap(cls, joint: Joint, n_members: int, is_vector: bool) -> Self:
        """Build a distribution from parts that are known to be valid."""
        mixture = object.__new__(cls)
        Mixture.__init__(mixture, joint, n_members, is_vector)
        return mixture

    def __len__(self) -> int:
        return len(self._joint)

    def __repr__(self) -> str:
        n_components, n_rows, n_targets = self._joint.means.shape
        name = self._joint.transform.name
        return (
            f"{type(self).__name__}(n_rows={n_rows}, n_components={n_components}, "
            f"n_targets={n_targets}{f', transform={name!r}' if name else ''})"
        )

    @property
    def n_targets(self) -> int:
        """The number of targets, d."""
        return self._joint.n_targets

    @property
    def weights(self) -> Array:
        """The components' probabilities, of shape (n, K)."""
        return self._joint.weights.T.copy()

    @property
    def means(self) -> Array:
        """The components' centres, (n, K); those of the transformed target, if any."""
        return self._shaped(self._joint.means.swapaxes(0, 1).copy())

    @property
    def scales(self) -> Array:
        """The components' scales, (n, K); those of the transformed target, if any."""
        return self._shaped(self._joint.covariance.scales.swapaxes(0, 1).copy())

    @property
    def covariances(self) -> Array:
        """The components' scale matrices, (n, K, d, d), with diagonal ``scales**2``."""
        return self._joint.covariance.dense().swapaxes(0, 1)

    def mean(self) -> Array:
        return self._shaped(self._joint.average(self._joint.component_means()))

    def var(self) -> Array:
        joint, means = self._joint, self._joint.component_means()
        scatter = (means - joint.average(means)) ** 2
        return self._shaped(joint.average(joint.component_variances() + scatter))

    def cov(self) -> Array:
        result = np.empty((len(self), self.n_targets, self.n_targets))
        for rows, part in self._chunks(self.n_targets):
            joint, means = part._joint, part._joint.component_means()
            offsets = means - joint.average(means)
            scatter = offsets[..., None] * offsets[..., None, :]
            result[rows] = joint.average(joint.component_covariances() + scatter)
        return result

    def variance_parts(self) -> tuple[Array, Array]:
        joint = self._joint
        moments = joint.component_means(), joint.component_variances()
        within, between = split_variance(joint.weights, *moments, self._n_members)
        return self._shaped(within), self._shaped(between)

    def conditional(self, given: Mapping[int, ArrayLike]) -> Self:
        """Return the distribution of the other targets, given the values of some.

        Parameters
        ----------
        given : dict
            From a target's number to its value in y's units: one for all rows, or (n,).

        Returns
        -------
        Mixture
            Over the remaining targets in their order. With one left, it is as for a
            one-dimensional y.

        Examples
        --------
        >>> from sklearn_mlp_mdn.distributions import GaussianMixture
        >>> matrix = [[1, 0.8], [0.8, 1]]
        >>> dist = GaussianMixture([[1]], [[[0, 0]]], covariances=[[matrix]])
        >>> other = dist.conditional({0: 2.0})
        >>> other.mean().round(2), other.std().round(2)
        (array([1.6]), array([0.6]))
        """
        known, values = check_given(given, len(self), self.n_targets)
        t = self._joint.transform.forward(values)
        if not np.isfinite(t).all():
            low, high = self._joint.transform.domain
            raise ValueError(
                f"The given values must lie strictly between {low:g} and {high:g}, as "
                f"y does; got {values[~np.isfinite(t)][0]:g}."
            )
        rest = self._wrap(self._joint.given(known, t), self._n_members, True)
        return rest._target(0) if rest.n_targets == 1 else rest

    @property
    def _values_per_row(self) -> int:
        return len(self._joint.weights) * self.n_targets

    @property
    def _crps_cost(self) -> int:
        return len(self._joint.weights)

    @property
    def _one(self) -> Univariate:
        return self._joint.target(0)

    def _with(self, joint: Joint) -> Self:
        return self._wrap(joint, self._n_members, self._is_vector)

    def _take(self, rows: RowIndex) -> Self:
        return self._with(self._joint.take(rows))

    def _target(self, j: int) -> Self:
        joint = self._joint
        scales = Diagonal(joint.covariance.scales[..., j : j + 1])
        alone = replace(joint, means=joint.means[..., j : j + 1], covariance=scales)
        return self._wrap(alone, self._n_members, False)

    def _reweighted(self, shares: Array) -> Self:
        weights = reweigh_members(self._joint.weights, shares)
        return self._with(replace(self._joint, weights=weights))

    def _member_shares(self) -> Array:
        return member_shares(self._joint.weights, self._n_members)

    def _joined(self, others: Sequence[Self]) -> Self | None:
        def kind(mixture: Self) -> tuple[object, ...]:
            joint = mixture._joint
            form = type(joint.covariance), joint.covariance.n_noises
            return mixture._n_members, joint.transform.name, type(joint.family), form

        if any(kind(other) != kind(self) for other in others):
            return None
        joints = [mixture._joint for mixture in (self, *others)]
        return self._with(join_rows(joints, self._n_members))

    def _joint_logpdf(self, points: Array) -> Array:
        return self._joint.log_density(self._joint.transform.forward(points))

    def _logpdf(self, y: Array) -> Array:
        return self._one.log_density(self._joint.transform.forward(y))

    def _cdf(self, y: Array) -> Array:
        return self._one.cdf(self._joint.transform.forward(y))

    def _sf(self, y: Array) -> Array:
        return self._one.sf(self._joint.transform.forward(y))

    def _ppf(self, q: Array) -> Array:
        return self._joint.transform.inverse(self._one.quantile(q, 1))

    def _isf(self, q: Array) -> Array:
        return self._joint.transform.inverse(self._one.quantile(q, -1))

    def _log_between(self, lower: Array, upper: Array) -> Array:
        forward = self._joint.transform.forward
        latent = self._with(replace(self._joint, transform=TRANSFORMS[None]))
        return Distribution._log_between(latent, forward(lower), forward(upper))

    def _crps(self, y: Array) -> Array:
        return integrals.crps(self._one, y)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._joint.transform.inverse(self._joint.draw(count, rng))

    def _knots(self) -> Array:
        one = self._one
        t = np.concatenate([central_knots(one), integrals.tail_knots(one)])
        return np.clip(one.transform.inverse(np.sort(t, axis=0)), -1e300, 1e300)

    def _expect(
        self, function: Function, lower: Array, upper: Array, n_panels: int
    ) -> Array:
        if self.n_targets > 1:
            return integrals.expect_several(self._joint, function)
        return integrals.expect_one(self._joint, function, lower, upper, n_panels)

    def _partial_mean(self, lower: Array, upper: Array) -> Array:
        exact = integrals.partial_mean(self._one, lower, upper)
        return super()._partial_mean(lower, upper) if exact is None else exact

    def _rule(self, seed: int) -> Rule:
        return integrals.fixed_rule(self._joint, seed)

    def _basins(self) -> Basins:
        return mixture_basins(self._one)

    def _peaks(self, with_mass: bool) -> Peaks:
        if self.n_targets > 1:
            return joint_peaks(self._joint, with_mass)
        return super()._peaks(with_mass)

    def _level_sets(self, seed: int, lower: float, upper: float) -> LevelSets:
        if self.n_targets > 1:
            return SampledLevelSets(self._joint, seed)
        return ExactLevelSets(self._one, lower, upper)
