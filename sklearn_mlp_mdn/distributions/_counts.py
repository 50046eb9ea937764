"""Mixtures of Poisson and negative binomial components."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arguments import check_mixing, check_shape
from sklearn_mlp_mdn.distributions._arrays import (
    ignore_float_errors,
    log_sum_exp,
    take_components,
)
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._family import Components
from sklearn_mlp_mdn.distributions._grid import (
    in_steps,
)
from sklearn_mlp_mdn.distributions._integrals import MEAN, Detail, Function
from sklearn_mlp_mdn.distributions._mixture import Mixture
from sklearn_mlp_mdn.distributions._primitives import LAST_TAIL


def _stirling(x: Array) -> Array:
    """Return ``log(x!) - x * log(x) + x``, whose terms cancel for a large x."""
    large = np.maximum(x, 100)
    inverse = 1 / large
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    small = special.gammaln(x + 1) - special.xlogy(x, x) + x
    return np.where(x < 100, small, np.log(2 * np.pi * large) / 2 + series)


def _deviance(x: Array, mean: Array, excess: Array) -> Array:
    """Return ``x * log(x / mean) - excess``, given ``excess = x - mean`` exactly."""
    near = np.abs(excess) < mean / 2
    return (
        np.where(near, x * np.log1p(excess / mean), special.rel_entr(x, mean)) - excess
    )


def _beta(a: Array, b: Array, x: Array, complement: Array) -> Array:
    """Return the incomplete beta function, also where x is too near 1 to be held."""
    a, b, x, complement = np.broadcast_arrays(a, b, x, complement)
    result, near = special.betainc(a, b, x), complement < 1e-5
    result[near] = 1 - special.betainc(b[near], a[near], complement[near])
    near &= result < 1e-4  # The exact complement takes ten times as long.
    result[near] = special.betaincc(b[near], a[near], complement[near])
    return result


@dataclass(frozen=True)
class Poisson(Components):
    """Poisson components, with parameters of shape ``(components, rows)``.

    Counts k are whole, finite and not negative. Log-probabilities take Loader's (2000)
    saddle-point form. SciPy's subtract terms of the size of ``k * log(k)``, which
    leaves too few digits to find a large mode.
    """

    @property
    def variance_ratios(self) -> Array:
        """Each component's variance over its mean."""
        return np.ones_like(self.means)

    def component_means(self) -> Array:
        return self.means[..., None]

    def component_variances(self) -> Array:
        return (self.means * self.variance_ratios)[..., None]

    def scale_matrices(self) -> Diagonal:
        return Diagonal(np.sqrt(self.component_variances()))

    def tail(self, y: Array, above: bool) -> Array:
        """Return the mixture's P(Y <= y) or, if ``above``, its P(Y > y)."""
        return np.minimum(
            (self.weights * self.component_tails(y, above)).sum(axis=-2), 1.0
        )

    def component_tails(self, y: Array, above: bool) -> Array:
        """Return the same for each component, ``(..., components, rows)``."""
        k = np.floor(in_steps(y, 1))[..., None, :]
        inside = (k >= 0) & (k < 1e100)
        tails = (self.sf if above else self.cdf)(np.where(inside, k, 0))
        return np.where(inside, tails, (k < 0) == above)

    def partial_means(self, lower: Array, upper: Array) -> Array:
        """Return each component's E[Y; lower < Y <= upper], ``(components, rows)``."""
        # k * P(Y = k) is the mean times the size-biased probability of k - 1.
        biased, ends = self.size_biased(), np.stack([lower, upper]) - 1
        below, above = (biased.component_tails(ends, side) for side in (False, True))
        mass = np.where(below[1] < above[0], below[1] - below[0], above[0] - above[1])
        return self.means * np.maximum(mass, 0)

    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        rates = take_components(self, components).draw_rates(rng)
        # NumPy refuses a rate near 2**63, where the noise is a billionth of it.
        counts = np.where(rates < 1e18, rng.poisson(np.minimum(rates, 1e18)), rates)
        return counts[..., None]

    def logpmf(self, k: Array) -> Array:
        return -_stirling(k) - _deviance(k, self.means, k - self.means)

    def cdf(self, k: Array) -> Array:
        return special.pdtr(k, self.means)

    def sf(self, k: Array) -> Array:
        k, means = np.broadcast_arrays(k, self.means)
        result = special.pdtrc(k, means)
        # SciPy's series stops too soon in the upper tail of a large mean. The negative
        # binomial's limit is exact there.
        far = (means > 1e5) & (k > means + 4 * np.sqrt(means)) & (result > 0)
        result[far] = special.betainc(k[far] + 1, 1e20 * means[far], 1e-20)
        return result

    def size_biased(self) -> Self:
        """Return the components of Y - 1, where Y is weighted by its value."""
        return self

    def draw_rates(self, rng: np.random.Generator) -> Array:
        """Draw a Poisson mean from each component."""
        return self.means


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """A Poisson whose mean has a gamma distribution, of shape ``1 / dispersions``."""

    dispersions: Array

    @property
    def variance_ratios(self) -> Array:
        return 1 + self.dispersions * self.means

    def _odds(self) -> tuple[Array, Array, Array]:
        """Return the shape r, the chance of a success and the chance of a failure."""
        success = 1 / self.variance_ratios
        return 1 / self.dispersions, success, self.dispersions * self.means * success

    def logpmf(self, k: Array) -> Array:
        r, success, failure = self._odds()
        trials, excess = r + k, (k - self.means) * success
        binomial = _stirling(trials) - _stirling(r) - _stirling(k) - np.log1p(k / r)
        binomial -= _deviance(r, trials * success, -excess)
        return binomial - _deviance(k, trials * failure, excess)

    def cdf(self, k: Array) -> Array:
        r, success, failure = self._odds()
        return _beta(r, k + 1, success, failure)

    def sf(self, k: Array) -> Array:
        r, success, failure = self._odds()
        return _beta(k + 1, r, failure, success)

    def size_biased(self) -> Self:
        factor = 1 + self.dispersions
        return type(self)(self.weights, self.means * factor, self.dispersions / factor)

    def draw_rates(self, rng: np.random.Generator) -> Array:
        return rng.gamma(1 / self.dispersions, self.means * self.dispersions)


class CountMixture(Mixture):
    """A mixture on the whole numbers, whose cost does not grow with the counts."""

    step = 1.0
    _parts: Poisson

    @ignore_float_errors
    def _logpdf(self, y: Array) -> Array:
        k = in_steps(y, 1)
        is_count = (k >= 0) & (k < np.inf) & (k == np.floor(k))
        heights = self._parts.logpmf(np.where(is_count, k, 0)[..., None, :])
        heights += np.log(self._parts.weights)
        return np.where(is_count, log_sum_exp(heights), -np.inf)

    def _bounds(self, below: Array, above: Array) -> tuple[Array, Array]:
        """Return counts with at most these masses beyond them, for each component.

        The lower tail is sub-Gaussian, and the upper one obeys Bernstein's inequality.
        """
        means, ratios = self._parts.means, self._parts.variance_ratios
        left, right = (-np.log(np.maximum(q, 1e-320)) for q in (below, above))
        lower = np.maximum(means - np.sqrt(2 * means * ratios * left) - 1, 0)
        upper = means + np.sqrt(2 * means * ratios * right) + ratios * right
        return np.floor(lower), np.ceil(upper)

    def _cdf(self, y: Array) -> Array:
        return self._parts.tail(y, above=False)

    def _sf(self, y: Array) -> Array:
        return self._parts.tail(y, above=True)

    def _search(self, q: Array, above: bool) -> Array:
        """Bisect for quantiles, between counts that bound those of the components."""
        flat, levels = self._take(np.arange(q.size) % len(self)), q.ravel()
        q_below, q_above = (1 - levels, levels) if above else (levels, 1 - levels)
        lower, upper = flat._bounds(q_below, q_above)
        upper = np.where(levels % 1 > 0, upper.max(axis=0), 0)
        k = flat._bisect_quantile(levels, above, lower.min(axis=0), upper)
        is_endless = (q_above == 0) & (flat.mean().ravel() > 0)
        return np.where(is_endless, np.inf, k).reshape(q.shape)

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        if function is MEAN:
            return self._average(self._parts.partial_means(lower, upper))
        return super()._expect(function, lower, upper, detail)

    def _ppf(self, q: Array) -> Array:
        return self._search(q, above=False)

    def _isf(self, q: Array) -> Array:
        return self._search(q, above=True)

    def _knots(self) -> Array:
        ratios = self._parts.variance_ratios
        peak = np.maximum(self._parts.means - ratios + 1, 0)
        central = peak + np.linspace(-1.1, 1.1, 24)[:, None, None] * (
            np.sqrt(peak * ratios) + 1
        )
        tails = np.array([0.1, 1e-3, 1e-7, LAST_TAIL])[:, None, None]
        knots = np.concatenate([np.maximum(central, 0), *self._bounds(tails, tails)])
        return np.sort(np.floor(knots).reshape(-1, len(self)), axis=0)


def _check_means(
    weights: ArrayLike, means: ArrayLike, n_members: int
) -> tuple[Array, Array]:
    """Return valid weights and means of counts, ``(components, rows)``."""
    shape = np.shape(means)
    shares = check_mixing(weights, shape, n_members)
    rates = check_shape(means, "means", [shape[:2], (*shape[:2], 1)])
    if (rates < 0).any():
        raise ValueError("means of counts must not be negative.")
    return shares, rates.reshape(shares.shape)


class PoissonMixture(CountMixture):
    """A mixture of Poisson counts for each row. See :class:`Mixture`.

    Parameters
    ----------
    weights : array-like of shape (n, K)
        The components' probabilities. Each row sums to 1.
    means : array-like of shape (n, K), or (n, K, 1) if y is a column
        The components' means.
    n_members : int, default=1
        How many equal runs of components come from different members of an ensemble.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import PoissonMixture
    >>> PoissonMixture([[1.0]], [[2.0]]).pmf([[0, 1, 2, 3]]).round(2)
    array([[0.14, 0.27, 0.27, 0.18]])
    """

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, *, n_members: int = 1
    ) -> None:
        parts = Poisson(*_check_means(weights, means, n_members))
        super().__init__(parts, n_members, np.ndim(means) == 3)


class NegativeBinomialMixture(CountMixture):
    """A mixture of negative binomial counts for each row. See :class:`Mixture`.

    Parameters
    ----------
    weights : array-like of shape (n, K)
        The components' probabilities. Each row sums to 1.
    means : array-like of shape (n, K), or (n, K, 1) if y is a column
        The components' means.
    dispersions : array-like of shape (n, K)
        A component's variance is ``mean + dispersion * mean**2``.
    n_members : int, default=1
        How many equal runs of components come from different members of an ensemble.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import NegativeBinomialMixture
    >>> NegativeBinomialMixture([[1.0]], [[10.0]], [[0.5]]).interval(0.9)
    array([[ 1., 25.]])
    """

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        dispersions: ArrayLike,
        *,
        n_members: int = 1,
    ) -> None:
        shares, rates = _check_means(weights, means, n_members)
        shapes = {np.shape(weights), np.shape(means)}
        spread = check_shape(dispersions, "dispersions", shapes, positive=True)
        parts = NegativeBinomial(shares, rates, spread.reshape(shares.shape))
        super().__init__(parts, n_members, np.ndim(means) == 3)

    @property
    def dispersions(self) -> Array:
        """The components' dispersions, of shape (n, K)."""
        return cast(NegativeBinomial, self._parts).dispersions.T.copy()
