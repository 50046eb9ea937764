"""The SOAP optimiser (Vyas et al. 2024, arXiv 2409.11321), in its one-sided form."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._training.optimizer import FlatAdamW


class _Eigenbasis:
    """The eigenvectors of a decaying sum of ``G.T @ G``, for a matrix's gradient G.

    Each member has a separate basis.
    """

    def __init__(self, weight: Tensor, mean: Tensor, square: Tensor) -> None:
        n_members, _, width = weight.shape
        self.vectors = torch.eye(width).to(weight).repeat(n_members, 1, 1)
        self.covariance = torch.zeros_like(self.vectors)
        # Adam's moments, its gradient and its step, all in this basis.
        self.mean, self.square = mean, square
        self.grad, self.step = torch.zeros_like(mean), torch.zeros_like(mean)

    def refresh(self) -> None:
        """Take one step of orthogonal iteration, and rotate Adam's moments to match."""
        mean_eigenvalue = self.covariance.diagonal(dim1=1, dim2=2).mean(1)[
            :, None, None
        ]
        # Damping keeps the basis fixed in directions that have had no gradient.
        image = (self.covariance / mean_eigenvalue.clamp(min=1e-30)) @ self.vectors
        image.add_(self.vectors, alpha=recipe.SOAP_DAMPING)
        vectors = torch.linalg.qr(image).Q
        rotation = self.vectors.mT @ vectors
        self.mean.copy_(self.mean @ rotation)
        self.square.copy_(self.square @ rotation.square())
        self.vectors.copy_(vectors)


class FlatSoap(FlatAdamW):
    """AdamW in the eigenbasis of the gradient's second moments, for chosen groups.

    Each matrix is rotated on its input side only, which undoes the correlation of the
    layer's inputs. A group opts in by ``rotated=True``, and must then hold only
    ``(members, outputs, inputs)`` matrices.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups)
        self._bases = {
            p: _Eigenbasis(
                p.data, self.state[p]["exp_avg"], self.state[p]["exp_avg_sq"]
            )
            for group in self.param_groups
            if group["rotated"]
            for p in group["params"]
        }

    def _update_group(self, group: dict[str, Any], tensors: list[list[Tensor]]) -> None:
        if not group["rotated"]:
            return super()._update_group(group, tensors)
        trainable = [(p, self._bases[p]) for p in group["params"] if p.requires_grad]
        # The basis is refreshed at steps 1, 2, 4, 8, ..., and at a fixed interval.
        n = self.n_steps
        is_refresh_step = n & (n - 1) == 0 or n % recipe.SOAP_RENEWAL == 0
        for p, basis in trainable:
            if is_refresh_step or n % recipe.SOAP_SAMPLING == 0:
                basis.covariance.baddbmm_(p.grad.mT, p.grad, beta=recipe.SOAP_DECAY)
            if is_refresh_step:
                basis.refresh()
            torch.bmm(p.grad, basis.vectors, out=basis.grad)
            basis.step.zero_()
        # Adam's update of a tensor of zeros is its step, which is then rotated back.
        rotated = zip(
            *[(b.step, b.grad, b.mean, b.square) for _, b in trainable], strict=True
        )
        super()._update_group(group, [*map(list, rotated)])
        decay = group["weight_decay"] * self.decay_factor
        shrinkage = 1 - group["lr"] * self.rate_factor * decay
        for p, basis in trainable:
            p.data.baddbmm_(basis.step, basis.vectors.mT, beta=shrinkage)

    def _matrices(self) -> dict[str, Tensor]:
        """Return the bases' tensors, under the names by which they are saved."""
        return {
            f"{name}_{i}": getattr(basis, name)
            for i, basis in enumerate(self._bases.values())
            for name in ("vectors", "covariance")
        }

    def memory(self) -> dict[str, Tensor]:
        bases = {
            name: matrix.cpu().clone() for name, matrix in self._matrices().items()
        }
        return super().memory() | bases

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        super().load_memory(memory)
        for name, matrix in self._matrices().items():
            matrix.copy_(memory[name])
