"""Scale matrices of components. Arrays start with the axes ``(components, rows)``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array


def _apply(matrices: Array, vectors: Array) -> Array:
    return np.einsum("...ij,...j->...i", matrices, vectors)


def _solve_lower(matrices: Array, vectors: Array) -> Array:
    """Solve lower triangular systems by substitution, all of them at once.

    NumPy's and SciPy's solvers call LAPACK once for each small matrix, which is slower.
    """
    result = np.empty(np.broadcast_shapes(matrices.shape[:-1], vectors.shape))
    for i in range(matrices.shape[-1]):
        known = np.einsum("...j,...j->...", matrices[..., i, :i], result[..., :i])
        result[..., i] = (vectors[..., i] - known) / matrices[..., i, i]
    return result


class Covariance(ABC):
    """One positive definite matrix for each component of each row."""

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
    def correlate(self, noise: Array) -> Array:
        """Turn standard Gaussian noise into draws with these covariances."""

    @abstractmethod
    def of_targets(self, targets: Array) -> Self:
        """Return the matrices of some targets alone."""

    @abstractmethod
    def given(self, known: Array, unknown: Array, offsets: Array) -> tuple[Array, Self]:
        """Return the unknown targets' shift and matrices, given the known offsets."""

    def precision(self) -> Array:
        """Return the inverse matrices."""
        units = self.scales[..., None] * self.scales[..., None, :]
        return np.linalg.inv(self.dense() / units) / units


@dataclass(frozen=True)
class Diagonal(Covariance):
    """Uncorrelated targets, whose standard deviations are ``diagonal``."""

    diagonal: Array

    @property
    def scales(self) -> Array:
        return self.diagonal

    def dense(self) -> Array:
        return self.diagonal[..., None] ** 2 * np.eye(self.diagonal.shape[-1])

    def measure(self, offsets: Array) -> tuple[Array, Array]:
        z = offsets / self.diagonal
        return np.einsum("...i,...i->...", z, z), np.log(self.diagonal).sum(axis=-1)

    def correlate(self, noise: Array) -> Array:
        return self.diagonal * noise

    def of_targets(self, targets: Array) -> Self:
        return type(self)(self.diagonal[..., targets])

    def given(self, known: Array, unknown: Array, offsets: Array) -> tuple[Array, Self]:
        return np.zeros(len(unknown)), self.of_targets(unknown)


@dataclass(frozen=True)
class Full(Covariance):
    """``cholesky @ cholesky.T``."""

    cholesky: Array

    @cached_property
    def scales(self) -> Array:
        return np.linalg.norm(self.cholesky, axis=-1)

    def dense(self) -> Array:
        return self.cholesky @ self.cholesky.mT

    def precision(self) -> Array:
        identity = np.eye(self.cholesky.shape[-1])
        root = _solve_lower(self.cholesky[..., None, :, :], identity)
        return root @ root.mT

    def measure(self, offsets: Array) -> tuple[Array, Array]:
        diagonal = np.diagonal(self.cholesky, axis1=-2, axis2=-1)
        z = _solve_lower(self.cholesky, offsets)
        return np.square(z).sum(axis=-1), np.log(diagonal).sum(axis=-1)

    def correlate(self, noise: Array) -> Array:
        return _apply(self.cholesky, noise)

    def of_targets(self, targets: Array) -> Self:
        # QR finds the new factor without squaring the condition number.
        upper = np.asarray(np.linalg.qr(self.cholesky[..., targets, :].mT, mode="r"))
        signs = np.sign(np.diagonal(upper, axis1=-2, axis2=-1))
        return type(self)(upper.mT * signs[..., None, :])

    def given(self, known: Array, unknown: Array, offsets: Array) -> tuple[Array, Self]:
        factor, p = self.of_targets(np.append(known, unknown)).cholesky, len(known)
        noise = _solve_lower(factor[..., :p, :p], offsets)
        return _apply(factor[..., p:, :p], noise), type(self)(factor[..., p:, p:])


@dataclass(frozen=True)
class LowRank(Covariance):
    """``diag(diagonal**2) + factors @ factors.T``; only ``dense`` builds the matrix."""

    diagonal: Array
    factors: Array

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

    def correlate(self, noise: Array) -> Array:
        independent, shared = np.split(noise, [self.diagonal.shape[-1]], axis=-1)
        return self.diagonal * independent + _apply(self.factors, shared)

    def of_targets(self, targets: Array) -> Self:
        return type(self)(self.diagonal[..., targets], self.factors[..., targets, :])

    def given(self, known: Array, unknown: Array, offsets: Array) -> tuple[Array, Self]:
        # The shared noise has a Gaussian posterior, whose precision is root @ root.T.
        seen, others = self.of_targets(known), self.of_targets(unknown)
        loadings = seen.factors / seen.diagonal[..., None]
        root = np.linalg.cholesky(loadings.mT @ loadings + np.eye(loadings.shape[-1]))
        factors = np.linalg.solve(root, others.factors.mT).mT
        pull = _apply(np.linalg.solve(root, loadings.mT), offsets / seen.diagonal)
        return _apply(factors, pull), type(self)(others.diagonal, factors)
