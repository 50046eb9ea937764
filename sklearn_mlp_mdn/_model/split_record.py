"""Which rows each member has trained on, so that a warm fit validates on others.

The record holds no row. A random split takes ranges of the rows' hashes, and an ordered
one takes ranges of their positions, so it is enough to save where those ranges end.
"""

from dataclasses import dataclass, field
from operator import eq
from typing import Any, NamedTuple, Self

import numpy as np

from sklearn_mlp_mdn._data.hashing import mix
from sklearn_mlp_mdn._utils.arrays import Array


class RowCoordinates(NamedTuple):
    """Where the ``rows`` of some training data lie, in the terms of a record."""

    data: Any
    # Each row's class, plus a number in [0, 1) that is a hash of its unit.
    hashes: Array
    # Its position in the user's table, and a hash of its y.
    positions: Array
    targets: Array

    def checksums(self, n_rows: int) -> tuple[str, str]:
        """Return those of y and of the units, in the table's first ``n_rows``."""
        mask = self.positions < n_rows
        salts = mix(self.positions[mask] + 1)
        parts = self.targets, self.hashes.view(np.uint64)
        first, second = (f"{mix(part[mask] + salts).sum():x}" for part in parts)
        return first, second


def _edges(values: Array, is_trained: Array) -> Array:
    """Return the points at which sorted values change sides. They start as trained."""
    order = np.argsort(values, kind="stable")
    values, is_trained = (
        np.append(-1, values[order]),
        np.append(True, is_trained[order]),
    )
    changes = np.flatnonzero(is_trained[1:] != is_trained[:-1])
    return (values[changes] + values[changes + 1]) / 2


@dataclass(frozen=True)
class SplitRecord:
    """For each member, the edges between the ranges that have trained and the others.

    The default knows of no row that has not trained.
    """

    # Of the last table: its length, and its checksums.
    n_rows: int = 0
    checksums: tuple[str, ...] = ()
    by_position: list[Array] = field(default_factory=list)
    # Empty unless the split was random.
    by_hash: list[Array] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        rows: RowCoordinates,
        trained: Array,
        is_random: bool,
        is_warm: bool,
    ) -> Self:
        """Record which rows have ``trained``, a mask of ``(members, rows)``.

        By position, a random split has an edge every few rows. That is saved only for
        a warm fit, in which a scaler that is refitted in front changes every hash.
        """
        n_rows, is_exact = rows.data.n_table_rows, is_warm or not is_random
        # Rows that are appended later have not trained.
        positions = np.append(rows.positions, n_rows)
        by_position = [
            _edges(positions, np.append(mask | (not is_exact), False))
            for mask in trained
        ]
        by_hash = [_edges(rows.hashes, mask) for mask in trained if is_random]
        return cls(n_rows, rows.checksums(n_rows), by_position, by_hash)

    def trained_rows(self, rows: RowCoordinates, member: int) -> Array:
        """Mark the rows that a member may have trained on."""
        if not self.by_position:
            return np.ones(len(rows.positions), bool)
        has_same_y, has_same_units = map(
            eq, rows.checksums(self.n_rows), self.checksums
        )
        has_ranges = self.by_hash and len(self.by_hash[member])
        if has_same_y and not (has_same_units and has_ranges):
            edges, values = self.by_position[member], rows.positions
        elif self.by_hash:
            edges, values = self.by_hash[member], rows.hashes
        else:  # After an ordered split, another table is taken to hold later rows.
            return np.zeros(len(rows.positions), bool)
        return edges.searchsorted(values) % 2 == 0
