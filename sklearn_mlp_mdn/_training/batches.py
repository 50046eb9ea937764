"""Batches, sliced whole from tensors."""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from skorch.dataset import Dataset
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import Observation
from sklearn_mlp_mdn._utils.arrays import Array, chunks


class Batch(NamedTuple):
    """Tensors are ``(members, columns, rows)``. A member's weights sum to about 1."""

    inputs: Tensor
    observed: Observation
    weights: Tensor


class Source(NamedTuple):
    """All the rows of a table, on the device.

    ``inputs`` is a tensor, or a function that makes the inputs of some rows, for a
    table that must not be made dense at once. ``log_jacobian`` is each row's
    difference between log-likelihoods in y's units and in the encoded ones.
    """

    inputs: Tensor | Callable[[Array], Tensor]
    observed: Observation
    weights: Tensor
    log_jacobian: Array

    def take_inputs(self, rows: Array) -> Tensor:
        if not isinstance(self.inputs, Tensor):
            return self.inputs(rows)
        return self.inputs.index_select(
            0, torch.from_numpy(rows).to(self.inputs.device)
        )

    def join(self, other: "Source") -> "Source":
        """Return these rows and then the other's, without copying the inputs."""
        n_own = len(self.weights)

        def take_inputs(rows: Array) -> Tensor:
            is_own = rows < n_own
            parts = (
                self.take_inputs(rows[is_own]),
                other.take_inputs(rows[~is_own] - n_own),
            )
            order = np.argsort(np.argsort(~is_own, kind="stable"))
            return torch.cat(parts)[order]

        both = self.observed.like(other.observed), other.observed.like(self.observed)
        pairs = zip(*both, strict=True)
        return Source(
            take_inputs,
            Observation(*[a if a is None else torch.cat([a, b]) for a, b in pairs]),
            torch.cat([self.weights, other.weights]),
            np.concatenate([self.log_jacobian, other.log_jacobian]),
        )


class Rows(Dataset):
    """The rows of a source that each member trains or validates on.

    Members step together, so a shorter list is padded with repeats of its own rows
    that have no weight. In ``index``, such a repeat of row i stands as ``~i``.
    If the rows ``are_related``, by group or by time, related ones are neighbours.
    """

    def __init__(
        self, source: Source, members: Sequence[Array], are_related: bool = False
    ) -> None:
        self.source, self.members, self.are_related = source, members, are_related
        size = max(map(len, members))
        self.index = np.stack(
            [np.append(rows, ~np.resize(rows, size - len(rows))) for rows in members]
        )
        self.is_padded = any(len(rows) < size for rows in members)
        weights = source.weights.cpu().numpy()
        totals = [weights[rows].sum(dtype=float) for rows in members]
        self.total_weights = source.weights.new_tensor(totals).view(-1, 1, 1)
        self._mean_weights = self.total_weights / size
        # The weight of the heaviest row, in mean weights.
        self.heaviest = float(weights[members[0]].max() * size / totals[0])
        self.log_jacobian = float(
            np.mean(
                [
                    np.average(source.log_jacobian[i], weights=weights[i])
                    for i in members
                ]
            )
        )

    def __len__(self) -> int:
        return self.index.shape[1]

    def __getitem__(self, position: int) -> tuple[Tensor, Tensor]:
        """Return one of the first member's rows, for skorch's callbacks."""
        rows = self.members[0].take([position], mode="wrap")
        return self._shown_inputs(rows)[0], self.source.observed.shown[
            rows[0]
        ].squeeze()

    def _shown_inputs(self, rows: Array) -> Tensor:
        """Any logarithm of the exposure follows the network's inputs."""
        inputs, logs = self.source.take_inputs(rows), self.source.observed.log_exposure
        return inputs if logs is None else torch.cat([inputs, logs[rows].to(inputs)], 1)

    @property
    def inputs(self) -> Tensor:
        """The first member's, as ``(rows, inputs)``."""
        return self.source.take_inputs(self.members[0])

    @property
    def X(self) -> Tensor:
        """The first member's inputs, for scoring callbacks that keep no cache."""
        return self._shown_inputs(self.members[0])

    @property
    def y(self) -> Tensor:
        return self.source.observed.shown[self.members[0]].squeeze(1)

    @property
    def effective_size(self) -> float:
        """How many equally weighted rows would give a mean of the same variance."""
        weights = self.source.weights[self.members[0]].double()
        return (weights.sum().square() / weights.square().sum()).item()

    def sample(self, size: int) -> "Rows":
        """Return evenly spaced rows, at most ``size`` for each member."""
        stride = -(-len(self) // size)
        return Rows(self.source, [rows[::stride] for rows in self.members])

    def gather(self, index: Array) -> Batch:
        """Return the rows in some columns of ``index``."""
        source, flat = self.source, np.maximum(index, ~index).ravel()
        rows = torch.from_numpy(flat).to(source.weights.device)

        def by_member(values: Tensor) -> Tensor:
            return values.view(*index.shape, -1).mT.contiguous()

        weights = by_member(source.weights.index_select(0, rows)) / self._mean_weights
        if self.is_padded:
            weights *= torch.from_numpy(index >= 0).to(weights).unsqueeze(1)
        return Batch(
            by_member(source.take_inputs(flat)),
            source.observed.map(lambda part: by_member(part.index_select(0, rows))),
            weights,
        )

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
