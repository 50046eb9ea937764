"""Columns with many levels, as inputs: each level's effects, and the doubt in them.

The additive regression estimates the effects. In training, a row gets those from the
rows of the other folds, so that no target reaches its own inputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array

N_FOLDS = 10
# Few training rows have a new level, so its input is large, to be learnt in time.
DOUBT_SCALE = 3.0


@dataclass(frozen=True)
class LevelSums:
    """What the rows so far say of one column's levels, as Gaussian evidence.

    The first axis is the fold that is left out, and its last entry leaves none out. The
    last level stands for every unseen label, and stays empty.
    """

    counts: Array  # (folds + 1, levels, 1)
    # The rows' precision about each effect, and that times their estimate of it.
    precisions: Array  # (folds + 1, levels, effects)
    totals: Array
    # The precision of each effect's prior, and how many rows it is worth.
    penalty: Array
    prior_rows: Array

    @classmethod
    def empty(cls, n_effects: int) -> Self:
        zeros = np.zeros((N_FOLDS + 1, 1, n_effects), np.float32)
        return cls(zeros[..., :1], zeros, zeros, np.ones(n_effects), np.ones(n_effects))

    def resized(self, n_levels: int, forget: Array) -> Self:
        """Make room for new levels, and empty those to ``forget``."""
        padding = (0, 0), (0, n_levels + 1 - self.counts.shape[1]), (0, 0)
        sums = self.counts, self.precisions, self.totals
        padded = [np.pad(part, padding) for part in sums]
        for part in padded:
            part[:, forget] = 0
        return replace(self, counts=padded[0], precisions=padded[1], totals=padded[2])

    def inputs(self, folds: Array | int, levels: Array | slice) -> Array:
        """Return the effects, and then the prior's share in them."""
        own = folds, levels
        effects = self.totals[own] / (self.precisions[own] + self.penalty)
        doubt = self.prior_rows / (self.counts[own] + self.prior_rows)
        return np.hstack([effects, DOUBT_SCALE * doubt.mean(axis=1, keepdims=True)])

    @cached_property
    def table(self) -> Array:
        """Each level's inputs from all the rows."""
        return self.inputs(N_FOLDS, slice(None))


@dataclass(frozen=True)
class Effects:
    """The effects of all such columns. Training leaves fixed ones as they are."""

    columns: Array
    sums: list[LevelSums]
    is_fixed: bool = False

    @classmethod
    def empty(cls, columns: list[int], n_effects: int) -> Self:
        return cls(np.array(columns), [LevelSums.empty(n_effects) for _ in columns])

    @property
    def n_inputs(self) -> int:
        return sum(len(sums.penalty) + 1 for sums in self.sums)

    def inputs(self, codes: Array, folds: Array | None = None) -> Array:
        """Return the network's inputs, from all rows or from those of other folds."""
        parts = []
        for sums, own in zip(self.sums, codes.astype(np.intp).T, strict=True):
            levels = np.minimum(own, sums.counts.shape[1] - 1)
            parts.append(
                sums.table[levels] if folds is None else sums.inputs(folds, levels)
            )
        return np.hstack(parts)
