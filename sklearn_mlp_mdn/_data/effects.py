"""Target encoding for columns with many levels: each level's effects and uncertainty.

The additive regression estimates the effects. In training, a row gets those from the
rows of the other folds, so that no target leaks into its own inputs.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array

N_LEVEL_FOLDS = 10
# The factor on the input that says how uncertain a level is. Few training rows have a
# new level, so that input has to be large to be learnt in time.
PRIOR_SCALE = 3.0


class LevelCodes(NamedTuple):
    """For each row: a random key that the rows of its unit share, and its levels."""

    keys: Array
    codes: Array

    @property
    def folds(self) -> Array:
        return (self.keys % N_LEVEL_FOLDS).astype(np.intp)


@dataclass(frozen=True)
class LevelSums:
    """The sufficient statistics for the Gaussian posterior of one column's effects.

    The first axis is the fold that is left out, and its last entry leaves none out. The
    last level stands for every unseen label, and stays empty.
    """

    counts: Array  # (folds + 1, levels, 1)
    # The precision that the rows give each effect, and that times their estimate of it.
    precisions: Array  # (folds + 1, levels, effects)
    totals: Array
    # The precision of each effect's prior, and how many rows it is worth.
    penalty: Array
    prior_rows: Array
    # The number of each level's embedding vector in the network, or 0 if it has none.
    # None if the network has no such vectors.
    vectors: Array | None = None

    @classmethod
    def empty(cls, n_effects: int, vectors: Array | None) -> Self:
        size = N_LEVEL_FOLDS + 1, 1 if vectors is None else len(vectors), n_effects
        zeros, ones = np.zeros(size, np.float32), np.ones(n_effects)
        return cls(zeros[..., :1], zeros, zeros, ones, ones, vectors)

    @property
    def n_inputs(self) -> int:
        return len(self.penalty) + 1 + (self.vectors is not None)

    def resized(self, n_levels: int, forget: Array) -> Self:
        """Make room for new levels, and empty those to ``forget``."""
        padding = (0, 0), (0, n_levels + 1 - self.counts.shape[1]), (0, 0)
        sums = self.counts, self.precisions, self.totals
        counts, precisions, totals = (np.pad(part, padding) for part in sums)
        for part in counts, precisions, totals:
            part[:, forget] = 0
        vectors = None if self.vectors is None else np.pad(self.vectors, padding[1])
        return replace(
            self, counts=counts, precisions=precisions, totals=totals, vectors=vectors
        )

    def inputs(self, folds: Array | int, levels: Array | slice) -> Array:
        """Return the effects, the prior's share in them, and any vector's number."""
        index = folds, levels
        effects = self.totals[index] / (self.precisions[index] + self.penalty)
        share = self.prior_rows / (self.counts[index] + self.prior_rows)
        numbers = [] if self.vectors is None else [self.vectors[levels]]
        return np.column_stack([effects, PRIOR_SCALE * share.mean(axis=1), *numbers])

    @cached_property
    def table(self) -> Array:
        """Each level's inputs from all the rows."""
        return self.inputs(N_LEVEL_FOLDS, slice(None))


@dataclass(frozen=True)
class Effects:
    """The effects of all such columns. Training leaves them alone if ``is_fixed``."""

    columns: Array
    sums: list[LevelSums]
    is_fixed: bool = False

    @property
    def n_inputs(self) -> int:
        return sum(sums.n_inputs for sums in self.sums)

    @property
    def n_vectors(self) -> int:
        """How many vectors the network holds, with one for the levels without any."""
        numbers = [sums.vectors for sums in self.sums if sums.vectors is not None]
        return 1 + int(np.concatenate(numbers).max()) if numbers else 0

    @property
    def vector_inputs(self) -> list[int]:
        """The positions of the vectors' numbers, counted back from the last input."""
        ends = np.cumsum([sums.n_inputs for sums in self.sums]) - self.n_inputs - 1
        return ends.tolist() if self.n_vectors else []

    def inputs(self, codes: Array, folds: Array | None = None) -> Array:
        """Return the network's inputs, from all rows or from those of other folds."""
        parts = []
        for sums, column_codes in zip(self.sums, codes.astype(np.intp).T, strict=True):
            levels = np.minimum(column_codes, sums.counts.shape[1] - 1)
            parts.append(
                sums.table[levels] if folds is None else sums.inputs(folds, levels)
            )
        return np.hstack(parts)
