"""Remember which rows have trained and which have validated, for ``warm_start``."""

import numpy as np

from sklearn_mlp_mdn._data.hashing import hash_labels, mix
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.split import Split
from sklearn_mlp_mdn._model.model import Sides
from sklearn_mlp_mdn._utils.arrays import Array

# Past this many hashes only validation rows are remembered, so a model stays small.
MAX_SEEN = 200_000


def identify(data: Data, copies: Copies, groups: Array | None) -> Array:
    """Return the hashes that each row is known by, as ``(2, rows)``, the surer first.

    The first is its group's or its own. A scaler that is refitted in front changes
    every X, so the second rests on y alone: on its value if that is all but unique,
    else on all the targets up to this row, which appended rows leave as they were.
    """
    targets = hash_labels(data.y[data.rows])
    if np.count_nonzero(np.diff(np.sort(targets))) < 0.99 * (len(targets) - 1):
        targets = mix(targets + data.rows.astype(np.uint64)).cumsum()
    names = np.zeros((2, len(data.y)), np.uint32)
    own = copies.keys if groups is None else mix(hash_labels(groups))[copies.origin]
    names[0] = own.astype(np.uint32)
    names[1, data.rows] = targets.astype(np.uint32)
    return names


def recall(sides: Sides, names: Array, member: int) -> tuple[Array, Array]:
    """Return which of these rows a member has trained on, and which it has held out."""
    held = sides.held[member] if sides.held else sides.seen[:0]
    is_held = np.isin(names, held)
    is_known = is_held | np.isin(names, sides.seen)
    was_held = np.where(is_known[0], is_held[0], is_held[1])
    return is_known.any(axis=0) & ~was_held, was_held


def remember(sides: Sides, names: Array, splits: list[Split]) -> Sides:
    """Add the rows of the table that each member has now trained and validated on."""
    held, used = [], np.zeros(names.shape[1], bool)
    for member, split in enumerate(splits):
        train, valid = (rows[rows < len(used)] for rows in split)
        own = sides.held[member] if sides.held else sides.seen[:0]
        if len(own):
            own = own[~np.isin(own, names[:, train])]
        held.append(np.union1d(own, names[:, valid]))
        used[train] = used[valid] = True
    if len(sides.seen) + names.size > MAX_SEEN:
        return Sides(sides.seen, held)
    return Sides(np.union1d(sides.seen, names[:, used]), held)
