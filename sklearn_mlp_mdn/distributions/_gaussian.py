"""Gaussian components."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, ndtr, ndtri

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arguments import check_parameters
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors, weigh
from sklearn_mlp_mdn.distributions._family import Family
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._mixture import ContinuousMixture
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@ignore_float_errors
def _mean_absolute(mean: Array, scale: Array) -> Array:
    """Return E|X| for a Gaussian X."""
    z = mean / (np.sqrt(2) * scale)
    return mean * erf(z) + np.sqrt(2 / np.pi) * scale * np.exp(-z * z)


class Gaussian(Family):
    """The standard Gaussian density."""

    def log_density(self, distance: Array, n_targets: int) -> Array:
        return -0.5 * (distance + n_targets * np.log(2 * np.pi))

    def slopes(self, distance: Array, n_targets: int) -> tuple[float, float]:
        return -0.5, 0.0

    def cdf(self, z: Array) -> Array:
        return ndtr(z)

    def fast_cdf(self, z: Array, density: Array) -> Array:
        """Return the cdf to 1e-7, by formula 26.2.17 of Abramowitz and Stegun."""
        x = 1 / (1 + 0.2316419 * np.abs(z))
        tail = 1.330274429 * x
        for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
            tail += coefficient
            tail *= x
        return np.abs((z > 0) - tail * density)

    def ppf(self, q: Array | float) -> Array:
        return ndtri(q)

    def moment_beyond(self, z: Array) -> Array:
        return np.exp(self.log_density(z * z, 1))

    def square_between(self, mass: Array, edges: Array) -> Array:
        return mass + edges

    def moments(self) -> tuple[float, float]:
        return 0.0, 1.0

    def crps(self, weights: Array, means: Array, scales: Array, y: Array) -> Array:
        # E|Y - y| - E|Y - Y'| / 2. A difference of two components is Gaussian too.
        error = weigh(weights, _mean_absolute(y[:, None] - means, scales)).sum(axis=1)
        spread = (weights**2 * scales).sum(axis=0) / np.sqrt(np.pi)
        for k in range(1, len(weights)):
            gaps = _mean_absolute(means[:k] - means[k], np.hypot(scales[:k], scales[k]))
            spread += weights[k] * (weights[:k] * gaps).sum(axis=0)
        return error - spread


class GaussianMixture(ContinuousMixture):
    """A mixture of Gaussians for each row. See :class:`Mixture` for the methods.

    Build one from another model's output to use this package's metrics and plots.

    Parameters
    ----------
    weights : array-like of shape (n, K)
        The components' probabilities. Each row sums to 1.
    means : array-like of shape (n, K) or (n, K, d)
        The components' means.
    scales : array-like shaped like `means`, default=None
        Standard deviations, for uncorrelated targets.
    covariances : array-like of shape (n, K, d, d), default=None
        Covariance matrices, in place of `scales`.
    transform : {"log", "log1p", "logit"}, default=None
        If given, the mixture describes this function of y, and the methods still
        answer in y's own units.
    n_members : int, default=1
        How many equal runs of components come from different members of an ensemble.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import GaussianMixture
    >>> dist = GaussianMixture([[0.6, 0.4]], means=[[-2, 3]], scales=[[1, 0.1]])
    >>> dist.mean().round(2), dist.mode().round(2)
    (array([0.]), array([3.]))
    """

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        scales: ArrayLike | None = None,
        *,
        covariances: ArrayLike | None = None,
        transform: str | None = None,
        n_members: int = 1,
    ) -> None:
        if transform not in TRANSFORMS:
            raise ValueError(
                f"transform must be one of {[*TRANSFORMS]}; got {transform!r}."
            )
        parts = check_parameters(weights, means, scales, covariances, n_members)
        joint = Joint(*parts, Gaussian(), TRANSFORMS[transform])
        super().__init__(joint, n_members, np.ndim(means) == 3)
