"""Increasing maps from y to the latent variable t that a mixture describes."""

import numpy as np
from scipy.special import expit, log_expit, logit

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors


class Transform:
    """The identity, and the interface of the others. Outside the domain t is ±inf."""

    name: str | None = None
    domain = (-np.inf, np.inf)
    # The span of ``log_jacobian``'s slope. A Gaussian peaks in y at
    # t = mean + slope * variance.
    jacobian_slopes: tuple[float, ...] = (0.0,)

    def forward(self, y: Array) -> Array:
        return y

    def inverse(self, t: Array) -> Array:
        return t

    def log_jacobian(self, t: Array) -> Array | float:
        """Return ``log dt/dy``."""
        return 0.0

    def slopes(self, t: Array) -> tuple[Array | float, Array | float]:
        """Return the first two derivatives of ``log_jacobian`` with respect to t."""
        return 0.0, 0.0

    def mean(self, mean: Array, scale: Array) -> Array:
        """Return the mean of y where t is Gaussian."""
        return mean

    def covariance(
        self, means: Array, scales: Array, correlation: Array | float
    ) -> Array:
        """Return the covariance of two y whose t are Gaussian, paired on axis 0."""
        return correlation * scales[0] * scales[1]

    @ignore_float_errors
    def density_in_y(self, log_density: Array, t: Array) -> Array:
        """Add the Jacobian to a log density in t; it is -inf outside the domain."""
        return np.where(np.isinf(t), -np.inf, log_density + self.log_jacobian(t))


class Log(Transform):
    """``t = log(y)``, for a positive y."""

    name = "log"
    domain = (0.0, np.inf)
    jacobian_slopes = (-1.0,)

    @ignore_float_errors
    def forward(self, y: Array) -> Array:
        return np.log(np.maximum(y, 0))

    @ignore_float_errors
    def inverse(self, t: Array) -> Array:
        return np.exp(t)

    def log_jacobian(self, t: Array) -> Array:
        return -t

    def slopes(self, t: Array) -> tuple[float, float]:
        return -1.0, 0.0

    def mean(self, mean: Array, scale: Array) -> Array:
        return self.inverse(mean + scale**2 / 2)

    @ignore_float_errors
    def covariance(
        self, means: Array, scales: Array, correlation: Array | float
    ) -> Array:
        product = np.exp((means + scales**2 / 2).sum(axis=0))
        return product * np.expm1(correlation * scales[0] * scales[1])


class Log1p(Log):
    """``t = log(1 + y)``, for a y above -1."""

    name = "log1p"
    domain = (-1.0, np.inf)

    @ignore_float_errors
    def forward(self, y: Array) -> Array:
        return np.log1p(np.maximum(y, -1))

    @ignore_float_errors
    def inverse(self, t: Array) -> Array:
        return np.expm1(t)


class Logit(Transform):
    """``t = logit(y)``. Moments have no closed form, and take the trapezoid rule."""

    name = "logit"
    domain = (0.0, 1.0)
    jacobian_slopes = (-1.0, -0.5, 0.0, 0.5, 1.0)
    _NODES = np.linspace(-8, 8, 129)
    _WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()

    def forward(self, y: Array) -> Array:
        return logit(np.clip(y, 0, 1))

    def inverse(self, t: Array) -> Array:
        return expit(t)

    def log_jacobian(self, t: Array) -> Array:
        return -log_expit(t) - log_expit(-t)

    def slopes(self, t: Array) -> tuple[Array, Array]:
        return np.tanh(t / 2), 2 * expit(t) * expit(-t)

    def mean(self, mean: Array, scale: Array) -> Array:
        total = np.zeros_like(mean)
        for z, weight in zip(self._NODES, self._WEIGHTS, strict=True):
            total += weight * expit(mean + scale * z)
        return total

    def covariance(
        self, means: Array, scales: Array, correlation: Array | float
    ) -> Array:
        centers, total = self.mean(means, scales), np.zeros_like(means[0])
        remaining = scales[1] * np.sqrt(np.maximum(1 - np.square(correlation), 0))
        for z, weight in zip(self._NODES, self._WEIGHTS, strict=True):
            first = expit(means[0] + scales[0] * z)
            given = means[1] + correlation * scales[1] * z
            second = self.mean(given, remaining) if remaining.any() else expit(given)
            total += weight * (first - centers[0]) * (second - centers[1])
        return total


TRANSFORMS = {t.name: t for t in (Transform(), Log(), Log1p(), Logit())}
