"""The base class of mixtures, and the closed forms of continuous ones.

In an ensemble, each member has an equally long, consecutive run of the components.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._utils.arrays import Array, draw_categories
from sklearn_mlp_mdn.distributions import _component_integrals as integrals
from sklearn_mlp_mdn.distributions._arguments import check_given
from sklearn_mlp_mdn.distributions._arrays import (
    RowIndex,
    Side,
    ignore_float_errors,
    map_arrays,
    weigh,
)
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._basins import Basins, Bound, LevelSets, Peaks
from sklearn_mlp_mdn.distributions._derived import TwoSided
from sklearn_mlp_mdn.distributions._family import Components
from sklearn_mlp_mdn.distributions._integrals import (
    Detail,
    Function,
    Moment,
    Rule,
)
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._joint_modes import SampledLevelSets, joint_peaks
from sklearn_mlp_mdn.distributions._modes import (
    ExactLevelSets,
    central_knots,
    mixture_basins,
)
from sklearn_mlp_mdn.distributions._univariate import Univariate


def _by_member(values: Array, n_members: int) -> Array:
    """Split the first axis, of components, into ``(members, components)``."""
    return values.reshape(n_members, len(values) // n_members, *values.shape[1:])


def _padded(parts: Components, n_members: int, run: int) -> Components:
    """Lengthen each member's run of components to ``run``, with weights of zero."""
    positions = _by_member(np.arange(len(parts.weights)), n_members)
    picked = positions[:, np.minimum(np.arange(run), positions.shape[1] - 1)].ravel()
    is_original = np.tile(np.arange(run) < positions.shape[1], n_members)
    parts = map_arrays(lambda a: a[picked], parts)
    return replace(parts, weights=parts.weights * is_original[:, None])


class Mixture(Distribution):
    """One mixture for each of n rows, with K components over d targets.

    It is the base of the Gaussian, Student-t, Poisson and negative binomial mixtures.
    See :class:`Distribution` for the queries and their shapes.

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

    def __init__(self, parts: Components, n_members: int, is_vector: bool) -> None:
        self._parts, self._n_members, self._is_vector = parts, n_members, is_vector

    @classmethod
    def _wrap(cls, joint: Components, n_members: int, is_vector: bool) -> Self:
        """Build a distribution from parts that are known to be valid."""
        mixture = object.__new__(cls)
        Mixture.__init__(mixture, joint, n_members, is_vector)
        return mixture

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if "_joint" in state:  # As versions 0.1 and 0.2 saved a continuous mixture.
            self._parts = vars(self).pop("_joint")

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(n_rows={len(self)}, "
            f"n_components={len(self._parts.weights)}{self._details()})"
        )

    def _details(self) -> str:
        """Return what the ``repr`` says beyond the mixture's size."""
        return ""

    @property
    def n_targets(self) -> int:
        """The number of targets, d."""
        return self._parts.n_targets

    @property
    def weights(self) -> Array:
        """The components' probabilities, of shape (n, K)."""
        return self._parts.weights.T.copy()

    @property
    def means(self) -> Array:
        """The components' centres, (n, K); those of the transformed target, if any."""
        return self._shaped(np.atleast_3d(self._parts.means).swapaxes(0, 1).copy())

    @property
    def scales(self) -> Array:
        """The components' scales, like `means`; for counts, standard deviations."""
        return self._shaped(self._parts.scale_matrices().scales.swapaxes(0, 1).copy())

    @property
    def covariances(self) -> Array:
        """The components' scale matrices, (n, K, d, d), with diagonal ``scales**2``."""
        return self._parts.scale_matrices().dense().swapaxes(0, 1)

    def mean(self) -> Array:
        return self._shaped(self._average(self._parts.component_means()))

    def var(self) -> Array:
        means = self._parts.component_means()
        scatter = (means - self._average(means)) ** 2
        return self._shaped(self._average(self._parts.component_variances() + scatter))

    def cov(self) -> Array:
        result = np.empty((len(self), self.n_targets, self.n_targets))
        for rows, chunk in self._chunks(self.n_targets):
            means = chunk._parts.component_means()
            offsets = means - chunk._average(means)
            scatter = offsets[..., None] * offsets[..., None, :]
            result[rows] = chunk._average(
                chunk._parts.component_covariances() + scatter
            )
        return result

    def conditional(self, given: Mapping[Any, ArrayLike]) -> Self:
        """Return the distribution of the other targets, given the values of some.

        Parameters
        ----------
        given : dict
            From a target's number or name to its value in y's units: one for all rows,
            or (n,).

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
        known, values = check_given(given, len(self), self.n_targets, self.target_names)
        conditioned = self._wrap(
            self._parts.conditional(known, values), self._n_members, True
        )
        others = np.setdiff1d(range(self.n_targets), known)
        return self._labelled(
            conditioned._target(0) if len(others) == 1 else conditioned, others
        )

    @property
    def _values_per_row(self) -> int:
        return len(self._parts.weights) * self.n_targets

    def _average(self, values: Array) -> Array:
        """Average ``(components, rows, ...)``; a weight of zero cancels an infinity."""
        weights = self._parts.weights
        weights = weights.reshape(weights.shape + (1,) * (values.ndim - 2))
        return weigh(weights, values).sum(axis=0)

    def _with(self, parts: Components) -> Self:
        """Return a mixture of the same class with other components."""
        return self._wrap(parts, self._n_members, self._is_vector)

    def _take(self, rows: RowIndex) -> Self:
        return self._with(self._parts.take(rows))

    def _target(self, j: int) -> Self:
        return self._wrap(self._parts.marginal(j), self._n_members, False)

    def _reweighted(self, shares: Array) -> Self:
        runs = _by_member(self._parts.weights, self._n_members)
        totals = np.maximum(runs.sum(axis=1, keepdims=True), 1e-300)
        weights = (runs / totals * shares[:, None]).reshape(self._parts.weights.shape)
        return self._with(replace(self._parts, weights=weights))

    def _member_shares(self) -> Array:
        return _by_member(self._parts.weights, self._n_members).sum(axis=1)

    @ignore_float_errors
    def _member_moments(self) -> tuple[Array, Array]:
        count = self._n_members
        members = self._reweighted(np.ones((count, 1)))._parts
        weights, means, variances = (
            _by_member(a, count)
            for a in (
                members.weights[..., None],
                members.component_means(),
                members.component_variances(),
            )
        )
        centers = weigh(weights, means).sum(axis=1)
        scatter = (means - centers[:, None]) ** 2
        return centers, weigh(weights, variances + scatter).sum(axis=1)

    def _joined(self, others: Sequence[Self]) -> Self | None:
        mixtures, count = (self, *others), self._n_members
        if len({(mixture._n_members, mixture._parts.kind) for mixture in mixtures}) > 1:
            return None
        run = max(len(mixture._parts.weights) for mixture in mixtures) // count
        padded = (_padded(mixture._parts, count, run) for mixture in mixtures)
        return self._with(map_arrays(lambda *a: np.concatenate(a, axis=1), *padded))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        components = draw_categories(self._parts.weights.T, count, rng).T
        return self._parts.draw(components, rng)


class ContinuousMixture(TwoSided, Mixture):
    """A mixture of location-scale components, with faster searches and integrals."""

    _parts: Joint

    def _details(self) -> str:
        name = self._parts.transform.name
        return f", n_targets={self.n_targets}{f', transform={name!r}' if name else ''}"

    @property
    def _crps_cost(self) -> int:
        return len(self._parts.weights)

    @property
    def _one(self) -> Univariate:
        """The first target's mixture."""
        return self._parts.target(0)

    def _joint_logpdf(self, points: Array) -> Array:
        if self.n_targets == 1:
            return super()._joint_logpdf(points)
        return self._parts.log_density(self._parts.transform.forward(points))

    def _logpdf(self, y: Array) -> Array:
        return self._one.log_density(self._parts.transform.forward(y))

    def _tail(self, y: Array, above: Side) -> Array:
        return self._one.tail(self._parts.transform.forward(y), above)

    def _quantile(self, q: Array, above: Side) -> Array:
        return self._parts.transform.inverse(self._one.quantile(q, above))

    def _between(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        parts = self._parts
        per_component = parts.family.between(
            parts.standardize(lower), parts.standardize(upper)
        )
        mass, tail = ((parts.weights * values).sum(axis=-2) for values in per_component)
        return mass, tail

    def _crps(self, y: Array) -> Array:
        return integrals.crps(self._one, y)

    def _knots(self) -> Array:
        mixture = self._one
        t = np.concatenate([central_knots(mixture), integrals.tail_knots(mixture)])
        return np.clip(mixture.transform.inverse(np.sort(t, axis=0)), -1e300, 1e300)

    @ignore_float_errors
    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        if self.n_targets > 1:
            return integrals.expect_several(self._parts, function)
        if not isinstance(function, Moment):
            return integrals.expect_one(self._parts, function, lower, upper, detail)
        closed_form = self._parts.partial_moments(
            function.power, function.center, lower, upper
        )
        result, term_size = map(self._average, closed_form)
        # Integrate the rows that have no closed form, or whose terms cancel.
        is_inexact = ~(result > 1e-6 * term_size) & (term_size != 0)
        if len(rows := np.flatnonzero(is_inexact)):
            result[rows] = integrals.expect_one(
                self._parts.take(rows),
                function.take(rows),
                lower[rows],
                upper[rows],
                detail,
            )
        return result

    def _rule(self, seed: int) -> Rule:
        return integrals.fixed_rule(self._parts, seed)

    def _basins(self) -> Basins:
        return mixture_basins(self._one)

    def _peaks(self, with_mass: bool) -> Peaks:
        if self.n_targets > 1:
            return joint_peaks(self._parts, with_mass)
        return super()._peaks(with_mass)

    def _level_sets(self, seed: int, lower: Bound, upper: Bound) -> LevelSets:
        if self.n_targets > 1:
            draws = self._parts.common_draws(seed)
            return SampledLevelSets(self._parts.log_density(draws))
        return ExactLevelSets(self._one, lower, upper)
