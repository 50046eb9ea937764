"""The public face of a predictive distribution: shapes, checks and chunking."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._arrays import (
    Array,
    Seed,
    check_coverage,
    check_n_samples,
    chunks,
    draw_seed,
    make_generator,
)
from sklearn_mlp_mdn.distributions import _quadrature
from sklearn_mlp_mdn.distributions._arguments import check_levels, check_points
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._joint import N_DRAWS, Joint
from sklearn_mlp_mdn.distributions._level_sets import ExactLevelSets, level_sets
from sklearn_mlp_mdn.distributions._modes import find_modes
from sklearn_mlp_mdn.distributions._regions import Region
from sklearn_mlp_mdn.distributions._univariate import Univariate


class Mixture:
    """One mixture for each of n rows, with K components over d targets.

    This is what ``predict_dist`` returns, and the base of :class:`GaussianMixture`
    and :class:`StudentTMixture`. Shapes are given for a one-dimensional y; for a
    two-dimensional one, what is per target gains a last axis of length d.

    An argument ``y`` is a scalar, one value per row ``(n,)``, m values per row
    ``(n, m)``, or one grid for all rows ``(1, m)``; it too gains the last axis.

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

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, Integral):
            rows = [rows]
        if not isinstance(rows, slice):
            if isinstance(rows, tuple) or np.ndim(rows) != 1:
                raise IndexError("Index rows only; marginal(j) selects a target.")
            rows = np.asarray(rows, dtype=None if len(rows) else int)
        return self._wrap(self._joint.take(rows), self._n_members, self._is_vector)

    def __repr__(self) -> str:
        n_components, n_rows, n_targets = self._joint.means.shape
        name = self._joint.transform.name
        return (
            f"{type(self).__name__}(n_rows={n_rows}, n_components={n_components}, "
            f"n_targets={n_targets}{f', transform={name!r}' if name else ''})"
        )

    def _shaped(self, values: Array) -> Array:
        """Drop the last axis, that of the targets, if y has none."""
        return values if self._is_vector else values[..., 0]

    def _chunks(self, cost: int = 1) -> Iterator[tuple[slice, Joint]]:
        """Yield a few rows at a time, given the values per component and target."""
        n_components, n_rows, n_targets = self._joint.means.shape
        for rows in chunks(n_rows, cost * n_components * n_targets):
            yield rows, self._joint.take(rows)

    def _points(self, y: ArrayLike) -> tuple[Array, bool]:
        return check_points(y, len(self), self._joint.n_targets, self._is_vector)

    def _per_target(
        self, function: Callable[[Univariate, slice, int], Array], m: int, cost: int = 1
    ) -> Array:
        """Collect ``(m, rows)`` results for each target into ``(n, m, d)``."""
        result = np.empty((len(self), m, self._joint.n_targets))
        for rows, part in self._chunks(cost):
            for j in range(part.n_targets):
                result[rows, :, j] = function(part.target(j), rows, j).T
        return self._shaped(result)

    def _evaluate(
        self,
        function: Callable[[Univariate, Array], Array],
        y: ArrayLike,
        cost: int = 4,
    ) -> Array:
        points, has_points = self._points(y)
        m = len(points)
        result = self._per_target(
            lambda one, rows, j: function(one, points[:, rows, j]), m, m * cost
        )
        return result if has_points else result[:, 0]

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
        """Return the mean, of shape (n,). It can lie where no y ever occurs."""
        return self._shaped(self._joint.average(self._joint.component_means()))

    def var(self) -> Array:
        """Return the variance, of shape (n,)."""
        joint, means = self._joint, self._joint.component_means()
        scatter = (means - joint.average(means)) ** 2
        return self._shaped(joint.average(joint.component_variances() + scatter))

    def std(self) -> Array:
        """Return the standard deviation, of shape (n,)."""
        return np.sqrt(self.var())

    def cov(self) -> Array:
        """Return the covariance between the targets, of shape (n, d, d)."""
        results = []
        for _, part in self._chunks(self._joint.n_targets):
            means = part.component_means()
            offsets = means - part.average(means)
            scatter = offsets[..., None] * offsets[..., None, :]
            results.append(part.average(part.component_covariances() + scatter))
        return np.concatenate(results)

    def variance_parts(self) -> tuple[Array, Array]:
        """Split the variance into noise and the members' disagreement.

        Returns
        -------
        within : ndarray of shape (n,)
            The mean of the members' variances.
        between : ndarray of shape (n,)
            The variance of the members' means. It is 0 for one network.
        """
        joint, means = self._joint, self._joint.component_means()
        shape = (self._n_members, len(means) // self._n_members, len(self))
        weights = joint.weights.reshape(*shape, 1)
        totals = (weights * means.reshape(*shape, joint.n_targets)).sum(axis=1)
        own = np.repeat(
            totals / np.maximum(weights.sum(axis=1), 1e-300), shape[1], axis=0
        )
        within = joint.average(joint.component_variances() + (means - own) ** 2)
        between = joint.average((own - joint.average(means)) ** 2)
        between *= self._n_members > 1  # Exactly 0, despite rounding.
        return self._shaped(within), self._shaped(between)

    def logpdf(self, y: ArrayLike) -> Array:
        """Return the log density at `y`, (n,) or (n, m); joint over the targets."""
        points, has_points = self._points(y)
        result = np.empty((len(self), len(points)))
        for rows, part in self._chunks(4 * len(points)):  # With its temporaries.
            result[rows] = part.log_density(part.transform.forward(points[:, rows])).T
        return result if has_points else result[:, 0]

    def pdf(self, y: ArrayLike) -> Array:
        """Return the density at `y`, (n,) or (n, m); joint over the targets."""
        return np.exp(self.logpdf(y))

    def cdf(self, y: ArrayLike) -> Array:
        """Return the probability of at most `y`, (n,) or (n, m), per target."""
        return self._evaluate(lambda one, y: one.cdf(one.transform.forward(y)), y)

    def sf(self, y: ArrayLike) -> Array:
        """Return the probability of over `y`, like `cdf`; exact far in the tail."""
        return self._evaluate(lambda one, y: one.sf(one.transform.forward(y)), y)

    def crps(self, y: ArrayLike) -> Array:
        """Return the continuous ranked probability score at `y`, like `cdf`.

        It is in y's units, and lower is better. Gaussian mixtures have a closed form;
        Student-t mixtures and transformed targets use Gauss-Legendre quadrature.
        """
        return self._evaluate(_quadrature.crps, y, cost=len(self._joint.weights))

    def ppf(self, q: ArrayLike) -> Array:
        """Return quantiles, solved to full precision.

        Parameters
        ----------
        q : float or array-like of shape (m,)
            Probabilities between 0 and 1.

        Returns
        -------
        ndarray of shape (n,) for a scalar, else (n, m)
        """
        levels = check_levels(q, "q")
        distinct, position = np.unique(levels.ravel(), return_inverse=True)

        def quantiles(one: Univariate, rows: slice, j: int) -> Array:
            # Rounding must not let two close quantiles cross.
            t = np.maximum.accumulate([one.ppf(level) for level in distinct])
            return one.transform.inverse(t[position])

        result = self._per_target(quantiles, levels.size, cost=4)
        return result if levels.ndim else result[:, 0]

    def median(self) -> Array:
        """Return the median, of shape (n,)."""
        return self.ppf(0.5)

    def interval(self, coverage: float = 0.9) -> Array:
        """Return the equal-tailed interval that holds `coverage`, of shape (n, 2)."""
        return self._between_tails((1 - check_coverage(coverage)) / 2)

    def _between_tails(self, tail: float | Array) -> Array:
        tails = np.broadcast_to(tail, self._joint.n_targets)

        def ends(one: Univariate, rows: slice, j: int) -> Array:
            t = np.sort(
                [one.left_quantile(tails[j]), one.right_quantile(tails[j])], axis=0
            )
            return one.transform.inverse(t)

        return self._per_target(ends, 2, cost=4)

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw a component and then a value from it, independently for each row.

        Parameters
        ----------
        n_samples : int, default=1
            Draws per row.
        random_state : int, RandomState or Generator, default=None
            Pass an int for repeatable draws.

        Returns
        -------
        ndarray of shape (n, n_samples)
        """
        n_targets = self._joint.n_targets
        check_n_samples(n_samples, len(self) * n_targets)
        rng = make_generator(random_state)
        result = np.empty((len(self), n_samples, n_targets))
        for rows, part in self._chunks(n_samples):
            for draws in chunks(n_samples, len(part) * n_targets):
                t = part.draw(draws.stop - draws.start, rng)
                result[rows, draws] = part.transform.inverse(t).swapaxes(0, 1)
        return self._shaped(result)

    def modes(self) -> list[Array]:
        """Return each row's local maxima, highest first: n arrays of shape (peaks,).

        Every peak counts, however low; `pdf` tells which of them matter. For several
        targets the peaks are those of the joint density, found by climbing from each
        component and from the overlap of each pair.
        """
        n_components, _, n_targets = self._joint.means.shape
        parts = self._chunks(4 * n_components * n_targets)
        return [self._shaped(peaks) for _, part in parts for peaks in find_modes(part)]

    def mode(self) -> Array:
        """Return the density's global maximum, of shape (n,)."""
        highest = np.array([peaks[0] for peaks in self.modes()])
        return self._shaped(highest.reshape(len(self), self._joint.n_targets))

    def hdr(self, coverage: float = 0.9, *, random_state: Seed = 0) -> Region:
        """Return the highest-density region: the smallest set that holds `coverage`.

        Parameters
        ----------
        coverage : float, default=0.9
            The region's probability.
        random_state : int, RandomState or Generator, default=0
            Unused for one target, where the region is exact. For several, the level
            is set from 4,096 draws per row, and a 90% region holds 90% ± 0.5%.

        Returns
        -------
        Region
        """
        return self._region(1 - check_coverage(coverage), random_state)

    def _level_sets(self, random_state: Seed) -> Iterator[tuple[slice, Any]]:
        seed = draw_seed(random_state)
        cost = N_DRAWS if self._joint.n_targets > 1 else 4 * len(self._joint.weights)
        for rows, part in self._chunks(cost):
            yield rows, level_sets(part, seed)

    def _region(self, outside: float, random_state: Seed = 0) -> Region:
        level, intervals = np.empty(len(self)), []
        for rows, sets in self._level_sets(random_state):
            level[rows] = sets.level(outside)
            if isinstance(sets, ExactLevelSets):
                intervals += sets.intervals(level[rows])
        return Region(
            self.logpdf, level, intervals if self._joint.n_targets == 1 else None
        )

    def _mass_below_density_of(self, y: ArrayLike) -> Array:
        level = self.logpdf(y)
        return np.concatenate(
            [sets.mass_outside(level[rows]) for rows, sets in self._level_sets(0)]
        )

    def decide(
        self,
        cost: Callable[[Any, Array], ArrayLike],
        actions: ArrayLike,
        *,
        random_state: Seed = 0,
    ) -> Array:
        """Choose for each row the action with the least expected cost.

        Parameters
        ----------
        cost : callable
            ``cost(action, y)`` gets one action and many values of y, of shape (m,) or
            (m, d), and returns their m costs.
        actions : array-like of shape (n_actions, ...)
            The choices: numbers, labels or vectors. The first wins a tie.
        random_state : int, RandomState or Generator, default=0
            Unused for one target, where the expectation is a quadrature with 1,025
            nodes per component. For several, it is a mean over 4,096 draws per row.

        Returns
        -------
        ndarray of shape (n, ...)
        """
        choices = np.asarray(actions)
        if choices.ndim == 0 or not len(choices):
            raise ValueError(f"actions must list at least one action; got {actions!r}.")
        seed, best = draw_seed(random_state), np.empty(len(self), int)
        for rows, part in self._chunks(_quadrature.N_NODES):
            y, mass = _quadrature.expectation_rule(part, seed)
            y = self._shaped(y.reshape(-1, part.n_targets))
            expected = [
                _quadrature.expected_cost(cost(action, y), mass) for action in choices
            ]
            best[rows] = np.argmin(expected, axis=0)
        return choices[best]

    def marginal(self, j: int) -> Self:
        """Return the distribution of target `j` alone, as for a one-dimensional y."""
        joint = self._joint
        if (
            not isinstance(j, Integral)
            or not -joint.n_targets <= int(j) < joint.n_targets
        ):
            raise ValueError(
                f"j must be a target's number, 0 to {joint.n_targets - 1}; got {j!r}."
            )
        scales = Diagonal(joint.covariance.scales[..., [j]])
        alone = replace(joint, means=joint.means[..., [j]], covariance=scales)
        return self._wrap(alone, self._n_members, False)
