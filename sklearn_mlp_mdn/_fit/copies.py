"""Reduce or expand a table to one row for each observation, in a canonical order."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.copies import count_earlier, find_distinct
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows, mix
from sklearn_mlp_mdn._data.tables import take_rows
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array, chunks


def merge_copies(
    data: Data,
    labelled: Collection[int],
    groups: Array | None = None,
    is_chunk: bool = False,
) -> TrainingData:
    """Merge each row's copies into one row, and expand the counts of a frequency table.

    ``_data/copies.py`` has the rule. The ``labelled`` columns hold categories.
    """
    matrix, y, given = data.matrix, data.y, data.rows
    found = find_distinct(matrix, given, y, data.weights, labelled, groups, is_chunk)
    _, first, distinct, counts = np.unique_all(found.keys)
    totals = np.bincount(distinct, data.weights[given])
    is_separate = found.is_separate[first]

    n_observations = np.where(is_separate, counts, 1)
    if found.has_counts and not is_chunk:  # A chunk holds nothing out.
        share = min(1, max(len(given), recipe.MAX_EXPANDED_ROWS) / totals.sum())
        n_observations[is_separate] = np.ceil(share * totals[is_separate])
    is_tiny = bool(n_observations.sum() < recipe.MIN_DISTINCT_ROWS)
    # An observation with very many copies keeps several rows, so that no one weight
    # dominates a batch.
    max_copies = recipe.MAX_RELATIVE_COPIES * np.median(
        np.where(is_separate, 1, counts)
    )
    n_kept = np.where(
        is_separate | is_tiny, n_observations, np.ceil(counts / max_copies)
    )

    # These are positions in ``given``. The repeats become new rows at the table's end.
    kept = np.flatnonzero(count_earlier(found.keys) < n_kept[distinct])
    repeats = np.repeat(first, (n_observations - counts).clip(min=0))
    source = np.append(kept, repeats)
    rows = np.append(given[kept], len(y) + np.arange(len(repeats)))
    origin = np.append(np.arange(len(y)), given[repeats])
    if len(repeats):
        matrix, y = matrix[origin], y[origin]
    origin[given] = np.where(found.is_separate, given, given[first[distinct]])

    weights, units = np.zeros(len(y)), np.zeros(len(y), np.uint64)
    weights[rows] = (totals / n_kept)[distinct[source]]
    units[rows] = found.units[source]
    if groups is None:
        units[len(data.y) :] += mix(1 + count_earlier(repeats))
    return TrainingData(
        matrix,
        y,
        weights,
        rows,
        units=units,
        unit_kind=found.unit_kind,
        origin=origin,
        groups=groups,
        n_table_rows=len(data.y),
        n_given=len(given),
        n_observations=int(n_observations.sum()),
        n_repeats=int((counts - 1)[is_separate].sum()) if groups is None else 0,
        is_chunk=is_chunk,
    )


def sort_by_hash(model: Model, data: TrainingData) -> TrainingData:
    """Sort the rows by their hashes, so that the table's order does not affect the fit.

    X is hashed after standardisation, so its units of measurement do not either.
    """
    encoder, rows, units = model.encoder, data.rows, data.units.copy()
    cells = np.empty(len(rows), np.uint64)
    for part in chunks(len(rows), data.matrix.shape[1]):
        values = take_rows(data.matrix, rows[part])
        values[:, encoder.numeric] -= encoder.fill
        values[:, encoder.numeric] /= encoder.scale
        if model.exposure_column is not None:
            values[:, model.exposure_column] /= model.usual_exposure
        values = values.clip(-1e38, 1e38).astype(np.float32)
        cells[part] = hash_rows(values, np.arange(len(values)))
    if data.unit_kind == "cell":
        # Rows with equal X are held out together, unless they are many: new rows will
        # then have that X too.
        _, _, cell, sizes = np.unique_all(cells)
        units[rows] = (
            cells
            + hash_labels(data.y[rows]) * (sizes >= recipe.MIN_POINT_MASS_ROWS)[cell]
        )
    targets = model.likelihood.encode(data.y[rows]).value[:, 0]
    return replace(
        data, units=units, rows=rows[np.lexsort((targets, cells, units[rows]))]
    )
