"""The interfaces of a mixture's components, and of their standard density."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import RowIndex, take_rows
from sklearn_mlp_mdn.distributions._covariance import Covariance


@dataclass(frozen=True)
class Components(ABC):
    """The components of every row. Each array starts with ``(components, rows)``.

    Methods answer for each component, in y's units.
    """

    weights: Array
    means: Array

    def __len__(self) -> int:
        return self.weights.shape[1]

    @property
    def n_targets(self) -> int:
        return 1

    @property
    def kind(self) -> tuple[object, ...]:
        """What the components of rows must have in common to be held together."""
        return (type(self),)

    def take(self, rows: RowIndex) -> Self:
        """Return the components of the given rows."""
        return take_rows(self, rows)

    def marginal(self, j: int) -> Self:
        """Return the components of target j alone."""
        return self

    def conditional(self, known: Array, y: Array) -> Self:
        """Return the components of the other targets, given those in ``known``."""
        raise NotImplementedError("These components describe one target.")

    @abstractmethod
    def scale_matrices(self) -> Covariance:
        """Return the matrices that give the components their widths."""

    @abstractmethod
    def component_means(self) -> Array:
        """Return the means, with a last axis of targets."""

    @abstractmethod
    def component_variances(self) -> Array:
        """Return the variances, with a last axis of targets."""

    def component_covariances(self) -> Array:
        return self.component_variances()[..., None]

    @abstractmethod
    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        """Draw ``(count, rows, targets)`` from the components ``(count, rows)``."""


class Family(ABC):
    """A symmetric density with location 0 and scale 1; elliptical for several targets.

    Arguments end in the axes ``(components, rows)``, as a family's parameters do.
    ``distance`` is always the squared Mahalanobis distance from the centre.
    """

    def given(self, distance: Array, n_given: int) -> tuple[Self, Array | float]:
        """Return the family of the other targets, and a factor for their scales."""
        return self, 1.0

    @abstractmethod
    def log_density(self, distance: Array, n_targets: int) -> Array:
        """Return the log density."""

    @abstractmethod
    def slopes(
        self, distance: Array, n_targets: int
    ) -> tuple[Array | float, Array | float]:
        """Return the log density's first two derivatives with respect to distance."""

    @abstractmethod
    def cdf(self, z: Array) -> Array:
        """Return one target's cdf, with full relative accuracy in the left tail."""

    def fast_cdf(self, z: Array, density: Array) -> Array:
        """Return an approximation of ``cdf``, given the density at z."""
        return self.cdf(z)

    def between(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Return the probability between two scores, and the greater of its terms."""
        sign = 1.0 - 2 * (a > 0)  # Mirror the upper tail, so that both terms are small.
        first, second = self.cdf(sign * a), self.cdf(sign * b)
        return np.maximum(sign * (second - first), 0), np.maximum(first, second)

    @abstractmethod
    def ppf(self, q: Array | float) -> Array:
        """Return the inverse of ``cdf``."""

    @abstractmethod
    def moment_beyond(self, z: Array) -> Array:
        """Return minus an antiderivative of z times the density, 0 at a light tail."""

    def square_between(self, mass: Array, edges: Array) -> Array:
        """Return the integral of z**2 times the density, or NaN to have it integrated.

        ``mass`` is the range's probability, and ``edges`` is how much
        ``z * moment_beyond(z)`` falls across it.
        """
        return np.full(mass.shape, np.nan)

    @abstractmethod
    def moments(self) -> tuple[Array | float, Array | float]:
        """Return the mean and the variance: NaN or infinite where they do not exist."""

    def stretch(self, uniform: Array) -> Array | float:
        """Return the factors that turn Gaussian draws into this family's draws."""
        return 1.0

    def crps(
        self, weights: Array, means: Array, scales: Array, y: Array
    ) -> Array | None:
        """Return a mixture's CRPS in closed form, or None to have it integrated."""
        return None
