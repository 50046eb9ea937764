"""Scale matrices of components. Arrays start with the axes ``(components, rows)``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_mlp_mdn._arrays import Array


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...j->...i", matrices, vectors)


class Covariance(ABC):
    """One positive definite matrix for each component of each row."""

    @abstractmethod
    def __getitem__(self, index: Any) -> Self:
        """Index the first two axes."""

    @property
    @abstractmethod
    def scales(self) -> Array:
        """The square roots of the diagonals."""

    @property
    def n_noises(self) -> int:
        """How many standard Gaussian numbers make one draw."""
        return self.scales.shape[-1]

    @abstractmethod
    def dense(self) -> Array:
        """Return the matrices."""

    @abstractmethod
    def measure(self, offsets: Array) -> tuple[Array, Array]:
        """Return squared Mahalanobis distances and half the log-determinants."""

    @abstractmethod
    def color(self, noise: Array) -> Array:
        """Turn standard Gaussian noise into draws with these covariances."""

    def precision(self) -> Array:
        """Return the inverse matrices."""
        units = self.scales[..., None] * self.scales[..., None, :]
        return np.linalg.inv(self.dense() / units) / units


@dataclass(frozen=True)
class Diagonal(Covariance):
    diagonal: Array

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.diagonal[index])

    @property
    def scales(self) -> Array:
        return self.diagonal

    def dense(self) -> Array:
        return self.diagonal[..., None] ** 2 * np.eye(self.diagonal.shape[-1])

    def measure(self, offsets: Array) -> tuple[Array, Array]:
        z = offsets / self.diagonal
        return np.einsum("...i,...i->...", z, z), np.log(self.diagonal).sum(axis=-1)

    def color(self, noise: Array) -> Array:
        return self.diagonal * noise


@dataclass(frozen=True)
class Full(Covariance):
    """``cholesky @ cholesky.T``."""

    cholesky: Array

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.cholesky[index])

    @cached_property
    def scales(self) -> Array:
        return np.linalg.norm(self.cholesky, axis=-1)

    @cached_property
    def _whitener(self) -> Array:
        return (
            np.linalg.inv(self.cholesky / self.scales[..., None])
            / self.scales[..., None, :]
        )

    def dense(self) -> Array:
        return self.cholesky @ self.cholesky.mT

    def precision(self) -> Array:
        return self._whitener.mT @ self._whitener

    def measure(self, offsets: Array) -> tuple[Array, Array]:
        diagonal = np.diagonal(self.cholesky, axis1=-2, axis2=-1)
        z = _apply(self._whitener, offsets)
        return np.square(z).sum(axis=-1), np.log(diagonal).sum(axis=-1)

    def color(self, noise: Array) -> Array:
        return _apply(self.cholesky, noise)


@dataclass(frozen=True)
class LowRank(Covariance):
    """``diag(diagonal**2) + factors @ factors.T``; only ``dense`` builds the matrix."""

    diagonal: Array
    factors: Array

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.diagonal[index], self.factors[index])

    @cached_property
    def scales(self) -> Array:
        return np.hypot(self.diagonal, np.linalg.norm(self.factors, axis=-1))

    @property
    def n_noises(self) -> int:
        return sum(self.factors.shape[-2:])

    def dense(self) -> Array:
        return Diagonal(self.diagonal).dense() + self.factors @ self.factors.mT

    def measure(self, offsets: Array) -> tuple[Array, Array]:
        z, loadings = offsets / self.diagonal, self.factors / self.diagonal[..., None]
        system = loadings.mT @ loadings + np.eye(loadings.shape[-1])
        latent = _apply(np.linalg.solve(system, loadings.mT), z)
        residual = z - _apply(loadings, latent)
        distance = np.square(residual).sum(axis=-1) + np.square(latent).sum(axis=-1)
        log_volume = (
            np.log(self.diagonal).sum(axis=-1) + np.linalg.slogdet(system)[1] / 2
        )
        return distance, log_volume

    def color(self, noise: Array) -> Array:
        own, shared = np.split(noise, [self.diagonal.shape[-1]], axis=-1)
        return self.diagonal * own + _apply(self.factors, shared)
