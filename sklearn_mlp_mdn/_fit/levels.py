"""The folds in which levels' effects are cross-fitted, and the inputs that result."""

from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn._data.effects import N_FOLDS, Effects
from sklearn_mlp_mdn._data.hashing import mix
from sklearn_mlp_mdn._data.schema import MAX_LEVELS
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._utils.arrays import Array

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


def fold_keys(copies: Copies, n_steps: int) -> Array:
    """Return a random key for each row, which it keeps if a later call brings it again.

    A draw gets a new one, by how long the model has trained: keeping equal draws
    together would sort a level's rows into folds by their targets.
    """
    is_new = copies.is_draw | (len(copies.keys) < MIN_ROWS_FOR_COPIES)
    return mix(copies.blind_keys + mix(np.array([n_steps])) * is_new)


def make_folds(data: Data, keys: Array, effects: Effects) -> Folds:
    codes = data.matrix[np.ix_(data.rows, effects.columns)].astype(np.intp)
    return Folds(keys[data.rows], codes)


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
