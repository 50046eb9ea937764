"""Which rows are one observation, for the split, the regression, the levels' effects
and conformal calibration.

Equal rows may be copies, as in a bootstrap sample, or separate draws, as in a frequency
table, and a weight may be a count or a survey's factor. Taking a copy for a draw lets a
row vouch for itself, while the reverse only wastes some evidence. So a distinct row is
one observation, whatever its weight, unless the table shows that it could recur by
chance. That is judged by which rows are present, which a resample or weights leave be.
A *cell* is a distinct row of X.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks


class Distinct(NamedTuple):
    """A table's distinct rows. The first two arrays have an entry for each row."""

    # Which distinct row it is, and a hash of that.
    of_row: Array
    keys: Array
    # How many independent observations each distinct row is.
    draws: Array
    # Whether an equal row, here or in a later chunk, may be another observation.
    may_recur: Array
    # For each row, a hash that does not depend on y if X alone tells the rows apart.
    input_keys: Array


def _with_near_copies_equal(
    matrix: Matrix,
    rows: Array,
    inputs: Array,
    targets: Array,
    labelled: Collection[int],
) -> Array:
    """Give one hash to the rows of a value of y, if they all lie close together."""
    _, first, value, counts = np.unique_all(targets)
    candidates = np.flatnonzero(counts[value] > 1)
    if (inputs == inputs[first[value]]).all():
        return inputs
    sample = take_rows(matrix, rows[:: -(-len(rows) // 200)])
    ends = np.sort(np.nan_to_num(sample), axis=0)[
        [len(sample) // 20, ~(len(sample) // 20)]
    ]
    reach = recipe.NEAR_COPY * (ends[1] - ends[0])
    reach[list(labelled)] = 0
    is_close = counts > 1
    for part in chunks(len(candidates), matrix.shape[1]):
        own = candidates[part][is_close[value[candidates[part]]]]
        a, b = (take_rows(matrix, rows[i]) for i in (own, first[value[own]]))
        is_near = (np.abs(a / 2 - b / 2) <= reach / 2) | (np.isnan(a) & np.isnan(b))
        is_close[value[own[~is_near.all(axis=1)]]] = False
    return np.where(is_close[value], inputs[first[value]], inputs)


def _occupancy(matrix: Matrix, cells: Array, labelled: Collection[int]) -> float:
    """Return the share that these cells are of all that their columns could form."""
    seen = [np.empty(0)] * matrix.shape[1]
    for part in chunks(len(cells), matrix.shape[1], min_rows=64):
        for j, column in enumerate(take_rows(matrix, cells[part]).T):
            seen[j] = np.union1d(seen[j], column)
            if len(seen[j]) > recipe.FEW_VALUES and j not in labelled:
                return 0.0
    flags = [j for j, values in enumerate(seen) if len(values) == 2]
    size = math.prod(len(values) for values in seen if len(values) != 2)
    if flags:  # One-hot columns have the same number of flags set in every row.
        lows, own = np.array([seen[j][0] for j in flags]), matrix[:, flags]
        n_set = {
            count
            for part in chunks(len(cells), len(flags))
            for count in (take_rows(own, cells[part]) != lows).sum(axis=1).tolist()
        }
        size *= sum(math.comb(len(flags), count) for count in n_set)
    return len(cells) / size


def _depth(occupancy: float) -> float:
    """Return the draws in an occupied cell, where random ones occupy this share."""
    if occupancy >= 1:
        return math.inf
    return -math.log1p(-occupancy) / occupancy if occupancy else 1.0


def _have_neighbors(y: Array, cell: Array) -> Array:
    """Mark the distinct rows whose cell also has the next value on y's grid."""
    marked = np.zeros(len(y), bool)
    if y.dtype.kind in "iuf" and y.size == len(y):
        values = y.ravel().astype(float)
        order = np.lexsort((values, cell))
        step = np.diff(np.unique(values)).min(initial=np.inf)
        is_next = (np.diff(cell[order]) == 0) & (np.diff(values[order]) < 1.5 * step)
        marked[order[1:][is_next]] = marked[order[:-1][is_next]] = True
    return marked


def _finest_unit(weights: Array) -> float:
    """Return what one row weighs, if the weights are counts or were scaled from any."""
    if (weights % 1 == 0).all():
        return 1.0
    ratios = np.unique(weights)[:100] / weights.min()
    multiples = np.arange(1, recipe.MAX_LEAST_COUNT + 1)[:, None] * ratios
    fits = (np.abs(multiples - multiples.round()) < 1e-6 * multiples).all(axis=1)
    return float(weights.min() / (1 + fits.argmax()))


def _disagreement(weights: Array, cell: Array) -> float:
    """Return the chance that two units of weight in one cell have different targets."""
    shares = weights / weights.sum()
    return float(1 - (shares**2 / np.bincount(cell, shares)[cell]).sum())


def _dispersion(counts: Array, cell: Array) -> float:
    """Return how unevenly the rows of a cell recur. Resampling gives about 1."""
    n_rows = np.bincount(cell)
    expected = (np.bincount(cell, counts) / n_rows)[cell]
    return float(
        ((counts - expected) ** 2 / expected).sum() / max(1, (n_rows - 1).sum())
    )


def find_distinct(
    matrix: Matrix, rows: Array, y: Array, weights: Array, labelled: Collection[int]
) -> Distinct:
    """Judge some ``rows``. The ``labelled`` columns hold the codes of categories."""
    y, weights = y[rows], weights[rows]
    inputs, targets = hash_rows(matrix, rows), hash_labels(y)
    occupancy = _occupancy(matrix, rows[np.unique_all(inputs).indices], labelled)
    if not occupancy:
        inputs = _with_near_copies_equal(matrix, rows, inputs, targets, labelled)
    keys = mix(inputs) + targets
    _, first, of_row, counts = np.unique_all(keys)
    totals = np.bincount(of_row, weights)
    _, _, cell, n_targets = np.unique_all(inputs[first])
    _, _, target, n_cells = np.unique_all(targets[first])
    is_mixed, is_common = n_targets[cell] > 1, n_cells[target] > 1

    # A cell with one target may hide as many draws as the others suggest that a cell
    # has: by how often a cell's rows disagree, or by how few cells are still empty.
    by_chance = _disagreement(np.bincount(target, totals), np.zeros_like(n_cells))
    agreement = 1 - _disagreement(totals, cell) / max(by_chance, 1e-12)
    of_common = max(1 / max(agreement, 1e-12), _depth(occupancy))
    # A target that no other cell has recurs only if X fixes it, or fixes a few, such as
    # a price and its discount. A weight is then its precision, and only rows count.
    is_shared = is_common | _have_neighbors(y[first], cell)
    if is_censored(y):  # An interval has a probability, as a count has.
        is_shared |= np.not_equal(*ends_of(y[first]))
    n_unfixed = len(np.unique(cell[is_mixed & ~is_shared]))
    has_few = _dispersion(counts, cell) > recipe.UNEVEN_REPEATS
    of_own = _depth(occupancy * (1 if has_few else 1 - n_unfixed / len(n_targets)))
    of_mixed = np.where(is_shared, np.inf, of_own if has_few else 1.0)
    most = np.where(is_mixed, of_mixed, np.where(is_common, of_common, of_own))

    # The rows that are single observations tell what one weighs. They are the lightest.
    n_single = int((1 / most).sum())
    unit = np.sort(totals)[n_single - 1] if n_single else _finest_unit(weights)
    most = np.where(is_shared, most, np.minimum(most, counts))
    draws = np.clip(totals / unit + 1e-6, 1, most.clip(max=1e12)).astype(np.int64)
    are_told_apart = not (occupancy or is_mixed.any())
    return Distinct(of_row, keys, draws, most >= 2, inputs if are_told_apart else keys)
