"""The record of the validation split in formats 2 to 4: a hash for each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_mlp_mdn._data.copies import count_earlier
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._utils.arrays import Array


@dataclass(frozen=True)
class HashedSplit:
    """Stands in for a ``SplitRecord`` until the next fit replaces it.

    Each member validated on its own ``held`` hashes and trained on the other ``seen``.
    """

    seen: Array
    held: list[Array]

    def trained_rows(self, rows: Any, member: int) -> Array:
        """Know a row by its own hash or its group's, or else by y alone."""
        data = rows.data
        row_hashes, targets = data.units[data.rows], hash_labels(data.y[data.rows])
        if data.groups is None:
            row_hashes = mix(hash_rows(data.matrix, data.rows)) + targets
            row_hashes += mix(count_earlier(row_hashes))
        if np.count_nonzero(np.diff(np.sort(targets))) < 0.99 * (len(targets) - 1):
            targets = mix(targets + data.rows.astype(np.uint64)).cumsum()
        names = np.array([row_hashes, targets]).astype(np.uint32)
        is_held = np.isin(names, self.held[member] if self.held else [])
        is_known = is_held | np.isin(names, self.seen)
        return is_known.any(axis=0) & ~np.where(is_known[0], is_held[0], is_held[1])
