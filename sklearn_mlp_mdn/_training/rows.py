"""An encoded table as tensors, and the batches that are sliced from it."""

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
from sklearn_mlp_mdn._utils.arrays import Array, chunks, sample_positions


class Batch(NamedTuple):
    """Tensors of shape ``(members, columns, rows)``.

    In a batch from ``Rows.batches``, each member's weights sum to about 1.
    """

    inputs: Tensor
    observed: Observation
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Rows(Dataset):
    """All the rows of a fit, on the device, and the indices that each member uses.

    Members step together, so a member with fewer rows is padded with rows of weight 0.
    """

    # (rows, inputs). For a table too large to hold, a function that encodes given rows.
    inputs: Tensor | Callable[[Array], Tensor]
    observed: Observation
    weights: Tensor
    # Each row's difference between log-likelihoods in y's units and in encoded ones.
    log_jacobians: Array
    members: Sequence[Array]  # Each member's row indices.
    # The sample weight, in the user's units, that corresponds to 1 in ``weights``.
    unit_weight: float = 1.0
    # (members, rows, size): each member's level effects, which replace the last inputs.
    level_inputs: Tensor | None = None
    # Whether rows are dependent, by group or by time. If so, related ones are adjacent.
    are_related: bool = False

    def of(self, members: Sequence[Array]) -> Self:
        """Return the same table, with these rows for each member."""
        return replace(self, members=members)

    def sample(self, size: int) -> Self:
        """Return random rows, at most ``size`` for each member."""
        return self.of(
            [rows[sample_positions(len(rows), size)] for rows in self.members]
        )

    def __len__(self) -> int:
        return max(map(len, self.members))

    @cached_property
    def index(self) -> Array:
        """The ``(members, rows)`` row indices. Row i is written ``~i`` as padding."""
        padded = [
            np.append(
                rows,
                ~np.resize(rows if len(rows) else self.first, len(self) - len(rows)),
            )
            for rows in self.members
        ]
        return np.stack(padded)

    @cached_property
    def is_padded(self) -> bool:
        return any(len(rows) < len(self) for rows in self.members)

    @cached_property
    def first_member(self) -> int:
        """The index of the first member that has any rows."""
        return next(m for m, rows in enumerate(self.members) if len(rows))

    @property
    def first(self) -> Array:
        """The row indices of ``first_member``."""
        return self.members[self.first_member]

    @cached_property
    def _numpy_weights(self) -> Array:
        return self.weights.cpu().double().numpy()

    @cached_property
    def _mean_weights(self) -> Tensor:
        """Each member's mean weight, padding included, as ``(members, 1, 1)``."""
        totals = [self._numpy_weights[rows].sum() or 1.0 for rows in self.members]
        return self.weights.new_tensor(totals).view(-1, 1, 1) / len(self)

    @cached_property
    def max_relative_weight(self) -> float:
        """The first member's largest weight over its mean weight, padding included."""
        weights = self._numpy_weights[self.first]
        return float(weights.max() * len(self) / weights.sum())

    @cached_property
    def log_jacobian(self) -> float:
        """The weighted mean of ``log_jacobians``, averaged over the members."""
        by_member = [
            np.average(self.log_jacobians[rows], weights=self._numpy_weights[rows])
            for rows in self.members
            if len(rows)
        ]
        return float(np.mean(by_member))

    @cached_property
    def effective_size(self) -> float:
        """Kish's effective sample size of the rows that any member uses."""
        weights = self._numpy_weights[np.unique(np.concatenate(self.members))]
        return float(weights.sum() ** 2 / (weights @ weights))

    def take_inputs(self, rows: Array) -> Tensor:
        """Return ``(rows, inputs)``, with the first member's level effects."""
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
        """Return a batch for ``(members, rows)`` indices, written as in ``self.index``.

        Its weights are relative to each member's mean weight.
        """
        flat = np.maximum(index, ~index).ravel()
        rows = torch.from_numpy(flat).to(self.weights.device)

        def by_member(values: Tensor) -> Tensor:
            return values.view(*index.shape, -1).mT.contiguous()

        weights = by_member(self.weights.index_select(0, rows)) / self._mean_weights
        if self.is_padded:
            weights *= torch.from_numpy(index >= 0).to(weights).unsqueeze(1)
        inputs = by_member(self._encoded(flat))
        if (levels := self.level_inputs) is not None:
            member_levels = levels.take_along_dim(rows.view(*index.shape, 1), 1)
            inputs[:, -levels.shape[2] :] = member_levels.mT
        observed = self.observed.map(
            lambda field: by_member(field.index_select(0, rows))
        )
        return Batch(inputs, observed, weights)

    def batches(
        self,
        batch_size: int,
        n_inputs: int,
        rng: np.random.Generator | None = None,
    ) -> Iterator[Batch]:
        """Yield one epoch, shuffled if there is an ``rng``.

        Batch sizes differ by at most one row, so there is no small, noisy last batch.
        Many batches are gathered at once, which costs little more than gathering one.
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
            fields = (
                repeat(None) if field is None else field.split_with_sizes(sizes, 2)
                for field in gathered.observed
            )
            yield from map(Batch, inputs, map(Observation, *fields), weights)

    # The dataset interface for skorch's callbacks, which see the first member's rows.

    def __getitem__(self, position: int) -> tuple[Tensor, Tensor]:
        rows = self.first.take([position], mode="wrap")
        return self._inputs_with_exposure(rows)[0], self.observed.shown[
            rows[0]
        ].squeeze()

    def _inputs_with_exposure(self, rows: Array) -> Tensor:
        """Return the network's inputs, followed by any logarithm of the exposure."""
        inputs, logs = self.take_inputs(rows), self.observed.log_exposure
        return inputs if logs is None else torch.cat([inputs, logs[rows].to(inputs)], 1)

    @property
    def X(self) -> Tensor:
        return self._inputs_with_exposure(self.first)

    @property
    def y(self) -> Tensor:
        return self.observed.shown[self.first].squeeze(1)
