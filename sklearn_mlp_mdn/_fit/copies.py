"""Tell copies of a row from rows that are equal by chance, and merge the copies.

A copy in the validation rows is not new to the model, which is then calibrated for
recall. But where a few inputs recur and y is a class or a count, equal rows are
independent draws, and holding all of them out would hide an outcome from training.
"""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._data.tables import take_rows
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES, Array


@dataclass(frozen=True)
class Copies:
    """What merging found. The arrays have an entry for each row of the table."""

    # Equal for copies, which must stay on one side of a split.
    keys: Array
    # Whether the row stands for inputs that recur, and so has to train.
    must_train: Array
    # How many of the table's rows it stands for.
    counts: Array
    # Whether the table has too few distinct rows to hold any out.
    is_tiny: bool


def _fills_its_grid(data: Data, patterns: Array) -> bool:
    """Tell whether distinct inputs are much of all combinations of their values."""
    if len(patterns) * data.matrix.shape[1] > 8 * CHUNK_VALUES:
        return False
    sizes = [len(np.unique(column)) for column in take_rows(data.matrix, patterns).T]
    most = np.log(len(patterns) / recipe.RECURRING_SHARE)
    return max(sizes) <= len(patterns) / 2 and np.log(sizes).sum() <= most


def _independent_draws(
    data: Data, rows: Array, inputs: Array, targets: Array, counts: Array
) -> tuple[Array, Array]:
    """Judge the distinct rows, which occur ``counts`` times.

    Return how many independent draws each is, or 0 if its repeats are copies; and
    whether it is the first of a recurring pattern of inputs.
    """
    _, first, pattern, n_targets = np.unique_all(inputs)
    is_varied = n_targets[pattern] > 1
    if _fills_its_grid(data, rows[first]):
        recurs, draws = np.ones(len(rows), bool), counts
    else:
        often = counts[is_varied].sum() >= recipe.RECURRING_SHARE * counts.sum()
        # A table that was repeated whole has no count that is not a multiple.
        recurs, draws = is_varied | often, counts // np.gcd.reduce(counts)
    _, _, target, n_inputs = np.unique_all(targets)
    is_common = n_inputs[target] >= max(2, recipe.COMMON_TARGET_SHARE * len(rows))
    draws = np.where(recurs & is_common, draws, 0)
    leads = np.zeros(len(rows), bool)
    if recurs.all():
        leads[first] = (is_varied | (draws > 1))[first]
    return draws, leads


def merge_copies(data: Data) -> tuple[Data, Copies]:
    """Give the first of a row's copies the weight of all, and drop the others.

    A row with very many copies keeps a few, so that no batch is ruled by one row. A
    tiny table comes out in a fixed order, so that its model depends neither on the
    rows' order nor on whether a row was repeated or weighted.
    """
    rows, n_rows = data.rows, len(data.y)
    inputs, targets = hash_rows(data.matrix, rows), hash_labels(data.y[rows])
    keys, must_train = np.zeros(n_rows, np.uint64), np.zeros(n_rows, bool)
    keys[rows] = mix(inputs) + targets
    is_tiny = len(rows) < recipe.MIN_DISTINCT_ROWS
    if not is_tiny and np.diff(np.sort(inputs)).all():
        return data, Copies(keys, must_train, np.broadcast_to(1.0, n_rows), False)

    _, first, distinct, counts = np.unique_all(keys[rows])
    is_tiny = len(first) < recipe.MIN_DISTINCT_ROWS
    if is_tiny:
        kept = first
    else:
        draws, leads = _independent_draws(
            data, rows[first], inputs[first], targets[first], counts
        )
        heaviest = recipe.MAX_RELATIVE_COPIES * np.median(counts)
        n_kept = np.where(draws > 0, draws, np.ceil(counts / heaviest))
        # Each row's position among those that are equal to it.
        rank = np.empty(len(rows), np.intp)
        starts = np.repeat(counts.cumsum() - counts, counts)
        rank[np.argsort(distinct, kind="stable")] = np.arange(len(rows)) - starts
        kept = np.flatnonzero(rank < n_kept[distinct])
        keys[rows] += mix(rank * (draws > 0)[distinct])
        must_train[rows[first[leads]]] = True

    def gathered(values: Array) -> Array:
        """Scale the kept rows' values up to the total of all that are equal."""
        totals = np.bincount(distinct, values)[distinct[kept]]
        own = np.bincount(distinct[kept], values[kept])[distinct[kept]]
        result = np.zeros(n_rows)
        result[rows[kept]] = values[kept] / own * totals
        return result

    merged = replace(data, weights=gathered(data.weights[rows]), rows=rows[kept])
    return merged, Copies(keys, must_train, gathered(np.ones(len(rows))), is_tiny)
