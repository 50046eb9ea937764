"""Give a table one row for each independent observation."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.copies import find_distinct
from sklearn_mlp_mdn._data.hashing import mix
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._utils.arrays import Array


@dataclass(frozen=True)
class Copies:
    """What merging found. The arrays have an entry for each row of the table."""

    # Equal for the rows of one observation, which must stay on one side of a split.
    keys: Array
    # The same, but of the inputs alone wherever they tell the rows apart.
    input_keys: Array
    # Whether an equal row, here or in a later chunk, may be another observation.
    may_recur: Array
    # How many of the user's rows it stands for.
    counts: Array
    # Whether the table has too few observations to hold any out.
    is_tiny: bool
    # Which of the user's rows it is, or repeats. Repeats come after all of those.
    origin: Array

    @property
    def n_given(self) -> int:
        """How many rows the user's table has."""
        return int(self.origin.max()) + 1


def _spread_out(of_row: Array, counts: Array, n_pieces: Array) -> tuple[Array, Array]:
    """Choose evenly among the rows equal to each. Return them, and their ranks."""
    distinct = np.repeat(np.arange(len(counts)), n_pieces)
    rank = np.arange(len(distinct)) - (n_pieces.cumsum() - n_pieces)[distinct]
    offsets = rank * counts[distinct] // n_pieces[distinct]
    positions = (counts.cumsum() - counts)[distinct] + offsets
    return np.argsort(of_row, kind="stable")[positions], rank


def merge_copies(data: Data, labelled: Collection[int]) -> tuple[Data, Copies]:
    """Merge a row's copies, and spell out the draws that a frequency table counts.

    A tiny table comes out in a fixed order, so that its model depends neither on the
    rows' order nor on whether a row was repeated or weighted. The ``labelled`` columns
    hold categories.
    """
    found = find_distinct(data.matrix, data.rows, data.y, data.weights, labelled)
    counts, draws = np.bincount(found.of_row), found.draws
    # A chunk is one pass, with nothing held out, so its weights need no spelling out.
    most = max(len(data.rows), recipe.MAX_SPELT_ROWS)
    if data.is_chunk:
        draws = np.minimum(draws, counts)
    elif draws.sum() > most:
        draws = np.ceil(draws * (most / draws.sum())).astype(np.int64)
    is_tiny = bool(draws.sum() < recipe.MIN_DISTINCT_ROWS)
    # An observation with very many copies keeps a few, so that it rules no batch.
    heaviest = recipe.MAX_RELATIVE_COPIES * np.median(
        counts / np.minimum(draws, counts)
    )
    fewest = np.where(found.may_recur | is_tiny, 1, np.ceil(counts / heaviest))
    n_pieces = np.maximum(draws, fewest).astype(np.intp)
    chosen, rank = _spread_out(found.of_row, counts, n_pieces)
    if not is_tiny:
        order = np.argsort(chosen, kind="stable")
        chosen, rank = chosen[order], rank[order]

    rows, distinct = data.rows[chosen], found.of_row[chosen]
    is_repeat = np.append(False, np.diff(rows) == 0)
    origin = np.append(np.arange(len(data.y)), rows[is_repeat])
    rows[is_repeat] = np.arange(len(data.y), len(origin))

    def by_row(values: Array) -> Array:
        result = np.zeros(len(origin), values.dtype)
        result[rows] = values
        return result

    weights = np.bincount(found.of_row, data.weights[data.rows]) / n_pieces
    if is_repeat.any():
        data = replace(data, matrix=data.matrix[origin], y=data.y[origin])
    draw = mix(rank % draws[distinct])
    return replace(data, weights=by_row(weights[distinct]), rows=rows), Copies(
        by_row(found.keys[chosen] + draw),
        by_row(found.input_keys[chosen] + draw),
        by_row(found.may_recur[distinct]),
        by_row((counts / n_pieces)[distinct]),
        is_tiny,
        origin,
    )
