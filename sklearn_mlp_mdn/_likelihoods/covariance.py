"""How the targets of one component vary together.

``offset`` and ``scale`` have shape ``(members, components, targets, rows)``. ``extra``
holds the form's own outputs along the third axis.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.components import constant
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import _covariance as predicted


def to_components(tensor: Tensor) -> Array:
    """Reorder ``(members, components, ..., rows)`` to ``(pooled, rows, ...)``."""
    return tensor.flatten(0, 1).movedim(-1, 1).numpy()


@dataclass(frozen=True)
class Diagonal:
    """Uncorrelated targets, each with its own scale."""

    n_targets: int
    rank: int

    @property
    def n_extra(self) -> int:
        return 0

    def widen(self, extra: Tensor, factor: Tensor | float) -> Tensor:
        """Return ``extra`` for components that are ``factor`` times as wide."""
        return extra

    def marginal_scales(self, scale: Tensor, extra: Tensor) -> Tensor:
        """Return the roots of the covariance's diagonal, in a way that ONNX can."""
        return scale

    def measure(
        self, offset: Tensor, scale: Tensor, extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the squared Mahalanobis distance and half the log-determinant."""
        return (offset / scale).square().sum(2), scale.log().sum(2)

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
        return torch.tril_indices(
            self.n_targets, self.n_targets, -1, device=extra.device
        )

    def measure(
        self, offset: Tensor, scale: Tensor, extra: Tensor
    ) -> tuple[Tensor, Tensor]:
        row, column = self._below_diagonal(extra)
        residual = offset.index_add(2, row, extra * offset.index_select(2, column))
        return super().measure(residual, scale, extra)

    def predict(
        self, scale: Tensor, extra: Tensor, units: Array
    ) -> predicted.Covariance:
        row, column = self._below_diagonal(extra)
        diagonal = torch.diag_embed(scale.flatten(0, 1).mT)
        unit_lower = torch.zeros_like(diagonal)
        unit_lower[..., row, column] = extra.flatten(0, 1).mT
        cholesky = torch.linalg.solve_triangular(
            unit_lower, diagonal, upper=False, unitriangular=True
        )
        return predicted.Full(cholesky.numpy() * units[:, None])


class LowRank(Diagonal):
    """``diag(scale**2) + V @ V.T``, in time linear in the number of targets."""

    @property
    def n_extra(self) -> int:
        return self.n_targets * self.rank

    def widen(self, extra: Tensor, factor: Tensor | float) -> Tensor:
        return extra * factor

    def marginal_scales(self, scale: Tensor, extra: Tensor) -> Tensor:
        return (scale.square() + self._factors(extra).square().sum(3)).sqrt()

    def _factors(self, extra: Tensor) -> Tensor:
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

    def predict(
        self, scale: Tensor, extra: Tensor, units: Array
    ) -> predicted.Covariance:
        factors = to_components(self._factors(extra)) * units[:, None]
        return predicted.LowRank(to_components(scale) * units, factors)


COVARIANCES = {"diag": Diagonal, "lowrank": LowRank, "full": Full}
