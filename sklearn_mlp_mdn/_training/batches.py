"""Batches, sliced whole from tensors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array, chunks


class Batch(NamedTuple):
    """Each is ``(members, columns, rows)``. A member's weights sum to about 1."""

    inputs: Tensor
    targets: Tensor
    weights: Tensor


class Rows(Dataset):
    """The rows that each member trains or validates on: ``index[member]``.

    ``inputs`` is a tensor, or a function that makes the inputs of some rows, for a
    table that must not be made dense at once. ``log_jacobian`` is the rows' mean
    difference between log-likelihoods in y's units and in the targets' units.
    """

    def __init__(
        self,
        inputs: Tensor | Callable[[Array], Tensor],
        targets: Tensor,
        weights: Tensor,
        index: Array,
        log_jacobian: float,
    ) -> None:
        self.inputs, self.targets, self.weights = inputs, targets, weights
        self.index, self.log_jacobian = index, log_jacobian
        self.mean_weight = float(
            np.mean([weights[rows].mean().item() for rows in index])
        )

    def __len__(self) -> int:
        return self.index.shape[1]

    def __getitem__(self, position: int) -> tuple[Tensor, Tensor]:
        """Return one of the first member's rows, for skorch's callbacks."""
        inputs, targets, _ = self.gather(self.index[:1, [position]])
        return inputs[0, :, 0], targets[0, :, 0].squeeze()

    @property
    def X(self) -> Tensor:
        """The first member's inputs, for scoring callbacks that keep no cache."""
        return self.gather(self.index[:1]).inputs[0].T

    @property
    def y(self) -> Tensor:
        return self.targets[self.index[0]].squeeze(1)

    @property
    def effective_size(self) -> float:
        """How many equally weighted rows would give a mean of the same variance."""
        weights = self.weights[self.index[0]].double()
        return (weights.sum().square() / weights.square().sum()).item()

    def sample(self, size: int) -> "Rows":
        """Return evenly spaced rows, at most ``size`` for each member."""
        index = self.index[:, :: -(-len(self) // size)]
        return Rows(self.inputs, self.targets, self.weights, index, self.log_jacobian)

    def gather(self, index: Array) -> Batch:
        flat = index.ravel()
        rows = torch.from_numpy(flat).to(self.targets.device)
        if isinstance(self.inputs, Tensor):
            inputs = self.inputs.index_select(0, rows)
        else:
            inputs = self.inputs(flat)
        weights = self.weights.index_select(0, rows) / self.mean_weight
        parts = inputs, self.targets.index_select(0, rows), weights
        return Batch(*(part.view(*index.shape, -1).mT.contiguous() for part in parts))

    def batches(
        self,
        batch_size: int,
        n_inputs: int,
        rng: np.random.Generator | None = None,
        perturb: Callable[[Tensor], None] | None = None,
    ) -> Iterator[Batch]:
        """Yield one epoch, shuffled if there is an ``rng``; ``perturb`` edits inputs.

        Batches differ by one row at most, so that none is a noisy remainder. Many
        are gathered in one block, which costs little more than gathering one.
        """
        index = self.index if rng is None else rng.permuted(self.index, axis=1)
        n_members, n_rows = index.shape
        n_batches = -(-n_rows // batch_size)
        edges = np.arange(n_batches + 1) * n_rows // n_batches
        for block in chunks(n_batches, n_members * batch_size * n_inputs):
            gathered = self.gather(index[:, edges[block.start] : edges[block.stop]])
            gathered.weights.mul_(n_batches / n_rows)
            if perturb:
                perturb(gathered.inputs)
            sizes = np.diff(edges[block.start : block.stop + 1]).tolist()
            yield from map(
                Batch, *(part.split_with_sizes(sizes, 2) for part in gathered)
            )
