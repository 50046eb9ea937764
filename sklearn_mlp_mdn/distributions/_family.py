"""What a mixture needs to know about its components."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._covariance import Covariance

RowIndex: TypeAlias = slice | Array


@dataclass(frozen=True)
class Components(ABC):
    """The components of every row. Each array starts with ``(components, rows)``.

    Methods answer for each component, in y's units. Those that take values of y are
    for one target, and put the components' axis before that of the rows.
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
        return map_arrays(lambda a: a[:, rows], self)

    def marginal(self, j: int) -> Self:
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
    def tails(self, y: Array, above: bool) -> Array:
        """Return P(Y > y) or P(Y <= y)."""

    @abstractmethod
    def partial_means(self, lower: Array, upper: Array) -> Array | None:
        """Return E[Y; lower < Y <= upper], or None if that has no closed form."""

    @abstractmethod
    def draw(self, components: Array, rng: np.random.Generator) -> Array:
        """Draw ``(count, rows, targets)`` from the components ``(count, rows)``."""


class Family(ABC):
    """A symmetric density with location 0 and scale 1; elliptical for several targets.

    Arguments end in the axes ``(components, rows)``, as a family's parameters do.
    ``distance`` is always the squared Mahalanobis distance from the centre.
    """

    def take(self, rows: RowIndex) -> Self:
        """Return the family of some rows."""
        return self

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

    def between(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Return the probability between two scores, and the greater of its terms."""
        first, second = self.cdf(-np.abs(a)), self.cdf(-np.abs(b))
        near = np.where(a > 0, first, np.where(b > 0, 1 - second, second))
        return np.maximum(near - np.where(a > 0, second, first), 0) * (a < b), near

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

    @abstractmethod
    def stretch(self, uniform: Array, picked: tuple[Array, Array]) -> Array | float:
        """Return the factors that turn Gaussian draws into this family's draws.

        ``picked`` indexes the (component, row) that each draw comes from.
        """

    def crps(
        self, weights: Array, means: Array, scales: Array, y: Array
    ) -> Array | None:
        """Return a mixture's CRPS in closed form, or None to have it integrated."""
        return None


def log_sum_exp(values: Array) -> Array:
    """Add over the components' axis in the log domain, faster than SciPy does."""
    top = values.max(axis=-2)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(values - top[..., None, :]).sum(axis=-2))


def map_arrays(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    """Rebuild a dataclass from a function of each array in it, and in others alike."""
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    mapped = {
        field.name: map_arrays(
            function, *(getattr(x, field.name) for x in (first, *others))
        )
        for field in fields(first)
    }
    return replace(first, **mapped)
