"""Merge the copies of a row, and spell out the draws that a frequency table counts."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._data.repeats import Design, count_draws
from sklearn_mlp_mdn._data.tables import take_rows
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES, Array


@dataclass(frozen=True)
class Copies:
    """What merging found. The arrays have an entry for each row of the table."""

    # Equal for copies, which must stay on one side of a split.
    keys: Array
    # The same, but of the inputs alone wherever they tell the rows apart.
    blind_keys: Array
    # Whether a row that is equal to it, here or in a later chunk, is another draw.
    is_draw: Array
    # Whether the row stands for inputs that recur, and so has to train.
    must_train: Array
    # How many of the table's rows it stands for.
    counts: Array
    # Whether the table has too few independent rows to hold any out.
    is_tiny: bool
    # Which of the user's rows it is, or repeats. Repeats come after all of those.
    origin: Array

    @property
    def n_given(self) -> int:
        """How many rows the user's table has."""
        return int(self.origin.max()) + 1


def _design(data: Data, patterns: Array, labelled: Collection[int]) -> Design:
    width = data.matrix.shape[1]
    if len(patterns) * width > 8 * CHUNK_VALUES:
        return Design()
    return Design.of(
        take_rows(data.matrix, patterns), np.isin(range(width), [*labelled])
    )


def _frequencies(weights: Array, has_repeats: bool) -> Array:
    """Return how many rows each would be, if the weights are counts in some unit."""
    ratios = np.unique(weights)[:100] / weights.min()
    multiples = np.arange(1, recipe.MAX_LEAST_COUNT + 1)[:, None] * ratios
    fits = (np.abs(multiples - multiples.round()) < 1e-6 * multiples).all(axis=1)
    if not has_repeats and (weights % 1 == 0).all():
        unit = 1.0
    elif fits.any():
        unit = weights.min() / (1 + fits.argmax())
    else:
        unit = np.inf if has_repeats else min(1.0, np.median(weights))
    return np.clip(weights / unit, 1, 1e12).round().astype(np.int64)


def _repeated(data: Data, n_pieces: Array) -> tuple[Data, Array]:
    """Cut each of the ``rows`` into pieces of its weight. Return their origin."""
    extra = np.repeat(data.rows, n_pieces - 1)
    origin = np.concatenate([np.arange(len(data.y)), extra])
    weights = data.weights.copy()
    weights[data.rows] /= n_pieces
    rows = np.concatenate([data.rows, len(data.y) + np.arange(len(extra))])
    rows = rows[np.argsort(origin[rows], kind="stable")]
    parts = data.matrix[origin], data.y[origin], weights[origin], rows
    return Data(*parts, data.is_chunk), origin


def merge_copies(data: Data, labelled: Collection[int]) -> tuple[Data, Copies]:
    """Give the first of a row's copies the weight of all, and drop the others.

    A row with very many copies keeps a few, so that no batch is ruled by one row. A
    tiny table comes out in a fixed order, so that its model depends neither on the
    rows' order nor on whether a row was repeated or weighted. The ``labelled`` columns
    hold categories.
    """
    rows, origin = data.rows, np.arange(len(data.y))
    inputs, targets = hash_rows(data.matrix, rows), hash_labels(data.y[rows])
    keys, blind_keys = np.zeros((2, len(origin)), np.uint64)
    keys[rows], blind_keys[rows] = mix(inputs) + targets, inputs
    may_recur = len(rows) < recipe.MIN_DISTINCT_ROWS or (data.is_chunk and labelled)
    if not may_recur and np.diff(np.sort(inputs)).all():
        ones, none = np.broadcast_to(1.0, len(origin)), np.zeros(len(origin), bool)
        return data, Copies(keys, blind_keys, none, none, ones, False, origin)

    _, first, distinct, counts = np.unique_all(keys[rows])
    frequencies = np.ones(len(rows), np.int64)
    # Where each input has a target of its own, a weight is that target's precision.
    is_tally = len(np.unique(inputs)) < len(first)
    is_tally |= 2 * len(np.unique(targets)) <= len(first)
    if is_tally and not data.is_chunk:  # A chunk is one pass, with nothing held out.
        frequencies = _frequencies(data.weights[rows], len(first) < len(rows))
    totals = np.bincount(distinct, frequencies).astype(np.int64)
    design = _design(data, rows[np.unique(inputs, return_index=True)[1]], labelled)
    draws, leads = count_draws(inputs[first], targets[first], totals, design)
    first_rows = rows[first]
    are_told_apart = not (
        design.is_discrete or draws.any() or len(np.unique(inputs)) < len(first)
    )
    if (draws > counts).any():
        share = min(1.0, max(len(rows), recipe.MAX_REPEATED_ROWS) / draws.sum())
        n_pieces = np.ceil(frequencies * (share * draws / totals)[distinct]).clip(1)
        data, origin = _repeated(data, n_pieces.astype(np.intp))
        distinct, keys = np.repeat(distinct, n_pieces.astype(np.intp)), keys[origin]
        rows, counts = data.rows, np.bincount(distinct)

    heaviest = recipe.MAX_RELATIVE_COPIES * np.median(counts)
    n_kept = np.where(draws > 0, draws, np.ceil(counts / heaviest))
    is_tiny = np.minimum(np.maximum(draws, 1), counts).sum() < recipe.MIN_DISTINCT_ROWS
    # Each row's position among those that are equal to it.
    order, rank = np.argsort(distinct, kind="stable"), np.empty(len(rows), np.intp)
    rank[order] = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
    if is_tiny:
        kept = order[rank[order] < np.maximum(draws, 1)[distinct[order]]]
    else:
        kept = np.flatnonzero(rank < n_kept[distinct])
    keys[rows] += mix(rank * (draws > 0)[distinct])
    must_train, is_draw = np.zeros((2, len(origin)), bool)
    must_train[first_rows[leads]], is_draw[rows] = True, (draws > 0)[distinct]

    def gathered(values: Array) -> Array:
        """Scale the kept rows' values up to the total of all that are equal."""
        totals = np.bincount(distinct, values)[distinct[kept]]
        own = np.bincount(distinct[kept], values[kept])[distinct[kept]]
        result = np.zeros(len(origin))
        result[rows[kept]] = values[kept] / own * totals
        return result

    merged = replace(data, weights=gathered(data.weights[rows]), rows=rows[kept])
    stands_for = gathered(np.ones(len(rows)))
    blind_keys = blind_keys[origin] if are_told_apart else keys
    return merged, Copies(
        keys, blind_keys, is_draw, must_train, stands_for, bool(is_tiny), origin
    )
