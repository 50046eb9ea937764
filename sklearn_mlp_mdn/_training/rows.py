"""A table's rows as tensors, and batches that are sliced whole from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import Observation
from sklearn_mlp_mdn._utils.arrays import Array, chunks, some_of


class Batch(NamedTuple):
    """Tensors are ``(members, columns, rows)``. A member's weights sum to about 1."""

    inputs: Tensor
    observed: Observation
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Rows(Dataset):
    """All the rows of a fit on the device, and those of them that each member uses.

    Members step together, so a shorter list is padded with rows that have no weight.
    """

    # A tensor, or what makes the inputs of some rows of a table too large to hold.
    inputs: Tensor | Callable[[Array], Tensor]
    observed: Observation
    weights: Tensor
    # Each row's difference between log-likelihoods in y's units and in encoded ones.
    log_jacobians: Array
    members: Sequence[Array]
    # The user's weight of a row that weighs 1 here.
    unit_weight: float = 1.0
    # ``(members, rows, size)``: the last inputs, where each member sees its own.
    level_inputs: Tensor | None = None
    # Whether they are related, by group or by time. Related rows are then neighbours.
    are_related: bool = False

    def of(self, members: Sequence[Array]) -> Self:
        """Return the same table, with these rows for each member."""
        return replace(self, members=members)

    def sample(self, size: int) -> Self:
        """Return random rows, at most ``size`` for each member."""
        return self.of([rows[some_of(len(rows), size)] for rows in self.members])

    def __len__(self) -> int:
        return max(map(len, self.members))

    @cached_property
    def index(self) -> Array:
        """``(members, rows)``, in which row i stands as ``~i`` where it only pads."""
        size, own = len(self), self.first
        return np.stack(
            [
                np.append(i, ~np.resize(i if len(i) else own, size - len(i)))
                for i in self.members
            ]
        )

    @cached_property
    def is_padded(self) -> bool:
        return any(len(rows) < len(self) for rows in self.members)

    @cached_property
    def first_member(self) -> int:
        """The first that has any rows."""
        return next(m for m, rows in enumerate(self.members) if len(rows))

    @property
    def first(self) -> Array:
        """That member's rows."""
        return self.members[self.first_member]

    @cached_property
    def _weights(self) -> Array:
        return self.weights.cpu().double().numpy()

    @cached_property
    def _mean_weights(self) -> Tensor:
        totals = [self._weights[rows].sum() or 1.0 for rows in self.members]
        return self.weights.new_tensor(totals).view(-1, 1, 1) / len(self)

    @cached_property
    def heaviest(self) -> float:
        """The weight of the heaviest row, in mean weights."""
        weights = self._weights[self.first]
        return float(weights.max() * len(self) / weights.sum())

    @cached_property
    def log_jacobian(self) -> float:
        """The mean of the rows' ``log_jacobians``."""
        each = [
            np.average(self.log_jacobians[rows], weights=self._weights[rows])
            for rows in self.members
            if len(rows)
        ]
        return float(np.mean(each))

    @cached_property
    def effective_size(self) -> float:
        """How many equally weighted rows would give a mean of the same variance."""
        weights = self._weights[np.unique(np.concatenate(self.members))]
        return float(weights.sum() ** 2 / (weights @ weights))

    def take_inputs(self, rows: Array) -> Tensor:
        """Return ``(rows, inputs)``, with the levels' inputs of the first member."""
        inputs = self._encoded(rows)
        if (levels := self.level_inputs) is not None:
            inputs[:, -levels.shape[2] :] = levels[self.first_member, rows]
        return inputs

    def _encoded(self, rows: Array) -> Tensor:
        if not isinstance(self.inputs, Tensor):
            return self.inputs(rows)
        return self.inputs.index_select(
            0, torch.from_numpy(rows).to(self.inputs.device)
        )

    def gather(self, index: Array) -> Batch:
        """Return the rows in some columns of ``index``."""
        flat = np.maximum(index, ~index).ravel()
        rows = torch.from_numpy(flat).to(self.weights.device)

        def by_member(values: Tensor) -> Tensor:
            return values.view(*index.shape, -1).mT.contiguous()

        weights = by_member(self.weights.index_select(0, rows)) / self._mean_weights
        if self.is_padded:
            weights *= torch.from_numpy(index >= 0).to(weights).unsqueeze(1)
        inputs = by_member(self._encoded(flat))
        if (levels := self.level_inputs) is not None:
            own = levels.take_along_dim(rows.view(*index.shape, 1), 1)
            inputs[:, -levels.shape[2] :] = own.mT
        observed = self.observed.map(lambda part: by_member(part.index_select(0, rows)))
        return Batch(inputs, observed, weights)

    def batches(
        self,
        batch_size: int,
        n_inputs: int,
        rng: np.random.Generator | None = None,
    ) -> Iterator[Batch]:
        """Yield one epoch, shuffled if there is an ``rng``.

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
            sizes = np.diff(edges[block.start : block.stop + 1]).tolist()
            inputs = gathered.inputs.split_with_sizes(sizes, 2)
            weights = gathered.weights.split_with_sizes(sizes, 2)
            parts = (
                repeat(None) if part is None else part.split_with_sizes(sizes, 2)
                for part in gathered.observed
            )
            yield from map(Batch, inputs, map(Observation, *parts), weights)

    # What skorch's callbacks ask of a dataset. They see the first member's rows.

    def __getitem__(self, position: int) -> tuple[Tensor, Tensor]:
        rows = self.first.take([position], mode="wrap")
        return self._shown_inputs(rows)[0], self.observed.shown[rows[0]].squeeze()

    def _shown_inputs(self, rows: Array) -> Tensor:
        """Any logarithm of the exposure follows the network's inputs."""
        inputs, logs = self.take_inputs(rows), self.observed.log_exposure
        return inputs if logs is None else torch.cat([inputs, logs[rows].to(inputs)], 1)

    @property
    def X(self) -> Tensor:
        return self._shown_inputs(self.first)

    @property
    def y(self) -> Tensor:
        return self.observed.shown[self.first].squeeze(1)
