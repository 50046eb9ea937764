"""The folds in which levels' effects are cross-fitted, and the inputs that result."""

from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn._data.effects import N_FOLDS, Effects
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._data.schema import MAX_LEVELS
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._utils.arrays import Array, chunks

# One row in this many has a column's level hidden, so that the network learns how
# little it knows about a level that is new.
HIDE_ONE_IN = 32
# In fewer rows than this, nothing tells copies from rows that are equal by chance.
MIN_ROWS_FOR_COPIES = 10


class Folds(NamedTuple):
    """For each of a table's ``rows``: a key that its copies share, and its levels."""

    keys: Array
    codes: Array

    @property
    def folds(self) -> Array:
        return (self.keys % N_FOLDS).astype(np.intp)


def _n_distinct(keys: Array) -> int:
    return len(np.unique(keys))


def _row_keys(data: Data, of_both: Array, effects: Effects, n_steps: int) -> Array:
    """Return a random 64-bit key for each row, the same for all of its copies.

    The key depends on the inputs alone where they tell rows apart, and otherwise it is
    that ``of_both`` inputs and targets, so a row that comes again in a later call keeps
    its key. Where even both leave equals by chance, a later chunk's are separate rows:
    keeping them together would sort a level's rows into folds by their targets.
    """
    rows, positions = data.rows, np.arange(len(data.rows))
    if len(rows) < MIN_ROWS_FOR_COPIES:
        return mix(positions + MIN_ROWS_FOR_COPIES * n_steps)
    of_inputs = mix(hash_rows(data.matrix, rows))
    of_targets = hash_labels(data.y[rows])
    n_inputs, n_both = _n_distinct(of_inputs), _n_distinct(of_both)
    if n_both > 1.05 * n_inputs:  # Equal inputs often have different targets.
        if 2 * _n_distinct(of_targets) > n_both:
            return of_both
    elif n_inputs > 1.2 * max(
        _n_distinct(data.matrix[rows, j]) for j in effects.columns
    ):
        return of_inputs
    else:  # Levels have one row each here, but a later chunk may bring their equals.
        others = [
            np.delete(data.matrix[rows[part]], effects.columns, axis=1)
            for part in chunks(len(rows), data.matrix.shape[1])
        ]
        of_others = np.concatenate([hash_rows(a, np.arange(len(a))) for a in others])
        if 2 * _n_distinct(of_others) > n_inputs:
            return of_inputs
    return mix(of_both + positions.astype(np.uint64))


def make_folds(data: Data, keys: Array, effects: Effects, n_steps: int) -> Folds:
    """``n_steps`` is how long the model has trained, which tells chunks apart."""
    codes = data.matrix[np.ix_(data.rows, effects.columns)].astype(np.intp)
    return Folds(_row_keys(data, mix(keys[data.rows]), effects, n_steps), codes)


def level_inputs(effects: Effects, folds: Folds, trains: Array, hides: bool) -> Array:
    """Return each row's inputs for a member, whose effects rest on the rows it trains.

    A row that is new to the effects sees all of them, as it would at predict. Any other
    sees those from the other folds, or now and then none if the member ``hides`` some.
    """
    keys, codes = folds.keys, folds.codes.copy()
    if hides:
        turn = (keys // N_FOLDS % HIDE_ONE_IN)[:, None]
        is_hidden = turn == np.arange(codes.shape[1]) % HIDE_ONE_IN
        codes[is_hidden & trains[:, None]] = MAX_LEVELS
    is_known = np.isin(keys, keys[trains]) | effects.is_fixed
    return effects.inputs(codes, np.where(is_known, folds.folds, N_FOLDS))
