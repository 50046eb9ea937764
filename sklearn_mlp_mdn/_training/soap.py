"""The SOAP optimiser (Vyas et al. 2024, arXiv 2409.11321), in its one-sided form."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._training.optimizer import FlatAdamW


class _Eigenbasis:
    """Leading eigenvectors of a decaying sum of ``G.T @ G``, for a matrix's gradient G.

    Each member has a separate basis of ``rank`` vectors.
    """

    def __init__(self, weight: Tensor, mean: Tensor, square: Tensor, rank: int) -> None:
        n_members, n_outputs, width = weight.shape
        self.vectors = torch.eye(width, rank).to(weight).repeat(n_members, 1, 1)
        # The decaying sum times the vectors, which is all that a refresh needs of it.
        self.image = torch.zeros_like(self.vectors)
        # Adam's moments, its gradient and its step, all in this basis.
        self.mean, self.square = (
            moment.flatten()[: n_members * n_outputs * rank].view(n_members, -1, rank)
            for moment in (mean, square)
        )
        self.grad, self.step = torch.zeros_like(self.mean), torch.zeros_like(self.mean)

    def refresh(self) -> None:
        """Take one step of orthogonal iteration, and rotate Adam's moments to match."""
        mean_eigenvalue = (self.image * self.vectors).sum(2).mean(1)[:, None, None]
        # Damping keeps the basis fixed in directions that have had no gradient.
        image = self.image / mean_eigenvalue.clamp(min=1e-30)
        vectors = torch.linalg.qr(image.add_(self.vectors, alpha=recipe.SOAP_DAMPING)).Q
        rotation = self.vectors.mT @ vectors
        self.image.copy_(self.image @ rotation)
        self.mean.copy_(self.mean @ rotation)
        self.square.copy_(self.square @ rotation.square())
        self.vectors.copy_(vectors)


class FlatSoap(FlatAdamW):
    """AdamW in the eigenbasis of the gradient's second moments, for chosen groups.

    Each matrix is rotated on its input side only, which undoes the correlation of the
    layer's inputs. A group opts in by a ``rank`` above 0, and must then hold only
    ``(members, outputs, inputs)`` matrices. One with more inputs than that moves only
    within the span of the leading eigenvectors.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups)
        self._bases = {
            p: _Eigenbasis(
                p.data,
                self.state[p]["exp_avg"],
                self.state[p]["exp_avg_sq"],
                min(group["rank"], p.shape[2]),
            )
            for group in self.param_groups
            if group["rank"]
            for p in group["params"]
        }

    def _update_group(self, group: dict[str, Any], tensors: list[list[Tensor]]) -> None:
        if not group["rank"]:
            return super()._update_group(group, tensors)
        trainable = [(p, self._bases[p]) for p in group["params"] if p.requires_grad]
        # The basis is refreshed at steps 1, 2, 4, 8, ..., and at a fixed interval.
        n = self.n_steps
        is_refresh_step = n & (n - 1) == 0 or n % recipe.SOAP_REFRESH == 0
        for p, basis in trainable:
            torch.bmm(p.grad, basis.vectors, out=basis.grad)
            if is_refresh_step or n % recipe.SOAP_SAMPLING == 0:
                basis.image.baddbmm_(p.grad.mT, basis.grad, beta=recipe.SOAP_DECAY)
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
            for name in ("vectors", "image")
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
