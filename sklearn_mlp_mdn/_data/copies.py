"""The rule that says which equal rows are copies, and which are separate observations.

A *distinct row* is a distinct (X, y), and a *cell* is a distinct X. A cell is *mixed*
if it has several values of y, and a value of y is *common* if several cells have it, if
it is censored, or if its row is listed far more often than the others.
"""

import math
from collections.abc import Collection
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._data.tables import Matrix, dense_columns
from sklearn_mlp_mdn._utils.arrays import Array

# What the rows that are held out together have in common.
UnitKind: TypeAlias = Literal["observation", "cell", "group", "run"]


class Distinct(NamedTuple):
    """The result of `find_distinct`. Each array has an entry for each of its rows."""

    # A hash of the row's X, y and any group.
    keys: Array
    # Whether the row is a separate observation from those that equal it, and no copy.
    is_separate: Array
    # Whether a separate row's weight is a number of observations.
    has_counts: bool
    # A hash that is equal for the rows which are held out together.
    units: Array
    unit_kind: UnitKind


def count_earlier(keys: Array) -> Array:
    """Return for each key how many equal ones come before it."""
    order, result = np.argsort(keys, kind="stable"), np.empty(len(keys), np.intp)
    result[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return result


def once_per_unit(y: Array, units: Array) -> Array:
    """Return the values of y, each once for every unit that has it."""
    return y[np.unique(mix(units) + hash_labels(y), return_index=True)[1]]


def _is_categorical(matrix: Matrix, rows: Array, labelled: Collection[int]) -> bool:
    """Tell whether each column holds labels or, like a one-hot column, two values."""
    numeric = np.setdiff1d(np.arange(matrix.shape[1]), list(labelled))
    return all(len(np.unique(x)) <= 2 for x in dense_columns(matrix[rows], numeric))


def _chance_matches(matrix: Matrix) -> float:
    """Return how many pairs of rows would be equal if each column were shuffled."""
    n_pairs, chance = math.comb(matrix.shape[0], 2), 1.0
    for x in dense_columns(matrix, np.arange(matrix.shape[1])):
        counts = np.unique(x, return_counts=True)[1]
        chance *= np.sum(counts * (counts - 1)) / (2 * n_pairs)
    return n_pairs * chance


def find_distinct(
    matrix: Matrix,
    rows: Array,
    y: Array,
    weights: Array,
    labelled: Collection[int],
    groups: Array | None = None,
    is_chunk: bool = False,
) -> Distinct:
    """Decide which of ``rows`` are copies, and which are held out together.

    Equal rows are copies, with two exceptions. They are separate observations if they
    can match by chance: their y is common, and mixed cells show that X recurs. They
    also are in a lookup table, whose rows recur many times, and which has either few
    distinct rows or categories that determine y. Numbers are such categories if they
    have so few values that a sample of this size would have had mixed cells.

    Weights are counts if they are whole numbers, no row is listed twice, and most of
    the repeats that they would imply could be matches by chance.

    A chunk of ``partial_fit`` is too small to show that its rows recur, so it counts as
    a lookup table whenever all its columns are categorical. The ``labelled`` columns
    hold category codes.
    """
    cells, targets = mix(hash_rows(matrix, rows)), hash_labels(y[rows])
    keys = cells + targets
    _, first, distinct, counts = np.unique_all(keys)
    _, _, cell, n_targets = np.unique_all(cells[first])
    _, _, target, n_cells = np.unique_all(targets[first])
    is_mixed, is_common = n_targets[cell] > 1, n_cells[target] > 1
    # A point mass may belong to one cell, as zeros do to a control group.
    is_common |= counts > recipe.COMMON_ROW_RATIO * counts.mean()
    if is_censored(y):  # An end of follow-up is shared by design, even within one cell.
        is_common |= (y["lower"] < y["upper"])[rows[first]]

    # Resampling and oversampling leave few rows of a value of y that are listed once.
    is_single = counts == 1
    is_uncopied = (np.bincount(target, is_single) > n_cells / 2)[target]
    has_recurred = is_mixed & is_uncopied
    # If nearly all rows have one y, few cells are mixed however often X recurs.
    is_rarer = n_cells[target] < n_cells.max()
    is_recurrent = (
        is_mixed.mean() >= 0.5 or has_recurred[is_rarer].sum() > is_rarer.sum() / 2
    )
    can_match = is_common & (is_recurrent | has_recurred)

    is_repetitive = len(rows) >= recipe.LOOKUP_REPEATS * len(first)
    # A few wrong entries, each listed once, do not make a lookup table a resample.
    n_wrong_entries = (is_mixed & is_common & is_single).sum()
    is_determined = n_wrong_entries >= recipe.WRONG_ENTRY_SHARE * (n_targets - 1).sum()
    may_be_lookup = is_repetitive and is_determined
    is_lookup = (
        (is_repetitive and len(first) < recipe.LOOKUP_ROWS)
        or (
            (is_chunk or may_be_lookup)
            and _is_categorical(matrix, rows[first], labelled)
        )
        or (
            may_be_lookup
            and _chance_matches(matrix[rows[first]]) >= recipe.LOOKUP_MATCHES
        )
    )
    is_separate = (can_match | is_lookup)[distinct]
    repeats = weights[rows[first]] - 1
    has_counts = bool(
        len(first) == len(rows)
        and not (weights[rows] % 1).any()
        and repeats[can_match].sum() > repeats.sum() / 2
    )
    if groups is not None:
        units = mix(hash_labels(groups[rows]))
        return Distinct(keys + mix(units), is_separate, has_counts, units, "group")
    if is_recurrent or is_lookup or has_counts or (can_match & ~is_single).any():
        units = keys + mix(count_earlier(keys) * is_separate)
        return Distinct(keys, is_separate, has_counts, units, "observation")
    # X nearly identifies these rows, so their split need not depend on y.
    return Distinct(keys, is_separate, has_counts, cells, "cell")
