"""The forms of the covariance between the targets within one component, in torch.

``offset``, which is y minus the mean, and ``scale`` have shape ``(members, components,
targets, rows)``. ``extra`` holds the form's further outputs along the third axis.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.correlations import (
    shared_factors,
    shrunken_correlations,
)
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions import _covariance as predicted


def to_components(tensor: Tensor) -> Array:
    """Return ``(members, components, ..., rows)`` as a NumPy array.

    Its shape is ``(members * components, rows, ...)``.
    """
    return tensor.flatten(0, 1).movedim(-1, 1).numpy()


@dataclass(frozen=True)
class Diagonal:
    """Uncorrelated targets, each with its own scale."""

    n_targets: int
    rank: int

    @property
    def n_extra(self) -> int:
        """The number of outputs that a component needs beside its scales."""
        return 0

    def widen(self, extra: Tensor, factor: Tensor | float) -> Tensor:
        """Return ``extra`` for components that are ``factor`` times as wide."""
        return extra

    def estimate(
        self, scales: Array, z: Array, is_measured: Array, n_rows: float
    ) -> tuple[Array, Array]:
        """Return ``scale`` and ``extra`` for these marginal scales and residuals.

        The module ``correlations`` describes the other arguments.
        """
        return scales, np.empty(0)

    def marginal_scales(self, scale: Tensor, extra: Tensor) -> Tensor:
        """Return each target's standard deviation, by operations that ONNX has."""
        return scale

    def factors(self, scale: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
        """Return the unique scales and the loadings, as in a factor analysis.

        The loadings have shape ``(members, components, targets, factors, rows)``.
        """
        return scale, scale.unsqueeze(3)[:, :, :, :0]

    def measure(
        self, offset: Tensor, scale: Tensor, extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the squared Mahalanobis distance and half the log-determinant."""
        return (offset / scale).square().sum(2), scale.log().sum(2)

    def measure_observed(
        self, offset: Tensor, scale: Tensor, extra: Tensor, is_missing: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Like ``measure``, under the marginal of the targets that are not missing."""
        return self.measure(offset * ~is_missing, scale.where(~is_missing, 1.0), extra)

    def predict(
        self, scale: Tensor, extra: Tensor, units: Array
    ) -> predicted.Covariance:
        """Return the covariance in NumPy, with each target multiplied by its unit."""
        return predicted.Diagonal(to_components(scale) * units)


class Full(Diagonal):
    """Any covariance, through a triangular factor of its inverse.

    With U unit lower triangular, ``U @ offset / scale`` is standard: each target is
    regressed on those before it. Training thus needs no factorisation and no solve.
    """

    @property
    def n_extra(self) -> int:
        return self.n_targets * (self.n_targets - 1) // 2

    def estimate(
        self, scales: Array, z: Array, is_measured: Array, n_rows: float
    ) -> tuple[Array, Array]:
        root = np.linalg.cholesky(shrunken_correlations(z, is_measured, n_rows))
        slopes = np.linalg.inv(root / root.diagonal()) * scales[:, None] / scales
        return scales * root.diagonal(), slopes[np.tril_indices(len(scales), -1)]

    def marginal_scales(self, scale: Tensor, extra: Tensor) -> Tensor:
        # Forward substitution, for the Cholesky factor inv(U) @ diag(scale).
        rows: list[Tensor] = []
        for i, unit in enumerate(constant(np.eye(self.n_targets), scale).unbind()):
            row, start = scale * unit[:, None], i * (i - 1) // 2
            if rows:
                slopes = extra[:, :, start : start + i, None]
                row = row - (slopes * torch.stack(rows, 2)).sum(2)
            rows.append(row)
        return torch.stack(rows, 2).square().sum(3).sqrt()

    def _below_diagonal(self, extra: Tensor) -> Tensor:
        """Return the row and the column in U of each of the ``extra`` outputs."""
        return torch.tril_indices(
            self.n_targets, self.n_targets, -1, device=extra.device
        )

    def measure(
        self, offset: Tensor, scale: Tensor, extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        row, column = self._below_diagonal(extra)
        residual = offset.index_add(2, row, extra * offset.index_select(2, column))
        return super().measure(residual, scale, extra)

    def _unit_lower(self, extra: Tensor) -> Tensor:
        """Return U, as ``(members, components, rows, targets, targets)``."""
        row, column = self._below_diagonal(extra)
        matrices = torch.diag_embed(extra.new_ones(*extra.mT.shape[:3], self.n_targets))
        matrices[..., row, column] = extra.mT
        return matrices

    def measure_observed(
        self, offset: Tensor, scale: Tensor, extra: Tensor, is_missing: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Integrating over the missing targets puts them at their likeliest values, and
        # takes the determinant of their block of the precision.
        whitener = self._unit_lower(extra.double()) / scale.mT[..., None]
        of_missing = whitener * is_missing.mT[..., None, :]
        z = whitener @ (offset * ~is_missing).double().mT[..., None]
        block = of_missing.mT @ of_missing + torch.diag_embed(~is_missing.mT)
        root = torch.linalg.cholesky_ex(block).L
        with torch.no_grad():  # At the minimum they add nothing to the gradient.
            likeliest = torch.cholesky_solve(of_missing.mT @ z, root)
        distance = (z - of_missing @ likeliest).square().sum((3, 4))
        log_root = root.diagonal(dim1=3, dim2=4).log().sum(3)
        return distance.to(scale), scale.log().sum(2) + log_root.to(scale)

    def factors(self, scale: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(scale), self._cholesky(scale, extra).movedim(2, -1)

    def _cholesky(self, scale: Tensor, extra: Tensor) -> Tensor:
        """Return the covariance's Cholesky factor, shaped like ``_unit_lower``."""
        diagonal = torch.diag_embed(scale.mT)
        return torch.linalg.solve_triangular(
            self._unit_lower(extra), diagonal, upper=False, unitriangular=True
        )

    def predict(
        self, scale: Tensor, extra: Tensor, units: Array
    ) -> predicted.Covariance:
        cholesky = self._cholesky(scale, extra).flatten(0, 1).numpy()
        cholesky *= units[:, None]  # In place, since it can take hundreds of megabytes.
        return predicted.Full(cholesky)


class LowRank(Diagonal):
    """``diag(scale**2) + V @ V.T``, in time linear in the number of targets."""

    @property
    def n_extra(self) -> int:
        return self.n_targets * self.rank

    def widen(self, extra: Tensor, factor: Tensor | float) -> Tensor:
        return extra * factor

    def estimate(
        self, scales: Array, z: Array, is_measured: Array, n_rows: float
    ) -> tuple[Array, Array]:
        loadings = shared_factors(z, is_measured, n_rows, self.rank)
        unique = np.sqrt(1 - np.square(loadings).sum(axis=1))
        return scales * unique, (scales[:, None] * loadings).ravel()

    def marginal_scales(self, scale: Tensor, extra: Tensor) -> Tensor:
        return (scale.square() + self._factors(extra).square().sum(3)).sqrt()

    def factors(self, scale: Tensor, extra: Tensor) -> tuple[Tensor, Tensor]:
        return scale, self._factors(extra)

    def _factors(self, extra: Tensor) -> Tensor:
        """Return V, as ``(members, components, targets, rank, rows)``."""
        return extra.unflatten(2, (self.n_targets, self.rank))

    def measure(
        self, offset: Tensor, scale: Tensor, extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        # Woodbury's identity, as a sum of squares so that nothing cancels. The small
        # system is ill conditioned when targets nearly coincide: it needs float64.
        loadings = (self._factors(extra) / scale.unsqueeze(3)).double()
        loadings = loadings.movedim(-1, 2)  # (members, components, rows, targets, rank)
        z = (offset / scale).double().mT.unsqueeze(-1)
        system = loadings.mT @ loadings + constant(np.eye(self.rank), loadings)
        root = torch.linalg.cholesky_ex(system).L
        latent = torch.cholesky_solve(loadings.mT @ z, root)
        distance = (z - loadings @ latent).square().sum((3, 4))
        distance = distance + latent.square().sum((3, 4))
        log_root = root.diagonal(dim1=3, dim2=4).log().sum(3)
        return distance.to(scale), scale.log().sum(2) + log_root.to(scale)

    def measure_observed(
        self, offset: Tensor, scale: Tensor, extra: Tensor, is_missing: Tensor
    ) -> tuple[Tensor, Tensor]:
        extra = (self._factors(extra) * ~is_missing.unsqueeze(3)).flatten(2, 3)
        return super().measure_observed(offset, scale, extra, is_missing)

    def predict(
        self, scale: Tensor, extra: Tensor, units: Array
    ) -> predicted.Covariance:
        factors = to_components(self._factors(extra)) * units[:, None]
        return predicted.LowRank(to_components(scale) * units, factors)


COVARIANCES = {"diag": Diagonal, "lowrank": LowRank, "full": Full}
