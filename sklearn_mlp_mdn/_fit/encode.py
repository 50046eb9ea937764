"""Fit the encoder, which turns X's columns into inputs, or update it with more rows."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import Effects, LevelSums
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._fit.parameters import SharedParameters, is_affine
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array


def _number_vectors(codes: Array, n_levels: int, n_before: int, min_rows: int) -> Array:
    """Return the number of each level's embedding vector, or 0 if it gets none.

    The commonest levels with at least ``min_rows`` rows get one. Their numbers continue
    after ``n_before``. The last entry stands for unseen labels.
    """
    counts = np.bincount(codes, minlength=n_levels)[:n_levels]
    common = np.argsort(-counts, kind="stable")[: recipe.MAX_VECTORS]
    common = common[counts[common] >= min_rows]
    numbers = np.zeros(n_levels + 1, np.intp)
    numbers[common] = n_before + 1 + np.arange(len(common))
    return numbers


def learn_encoder(
    settings: SharedParameters,
    schema: Schema,
    data: TrainingData,
    likelihood: Likelihood,
    exposure_column: int | None,
    ordered: Collection[int],
) -> Encoder:
    """Fit the encoder of a new model. The levels' effects in it are still empty.

    ``ordered`` holds the columns with a monotonic constraint.
    """
    encoder = Encoder.learn(
        schema,
        data.matrix,
        data.rows,
        data.weights,
        standardize=bool(settings.standardize),
        compress=not is_affine(settings),
        stream=data.is_chunk,
        ignored=exposure_column,
        ordered=ordered,
    )
    if not schema.many:
        return encoder
    n_effects = min(likelihood.layout.n_predictors, recipe.MAX_EFFECTS)
    is_validated = settings.early_stopping and not data.is_chunk
    min_rows = (
        recipe.MIN_VECTOR_ROWS if is_validated else recipe.MIN_UNCHECKED_VECTOR_ROWS
    )
    sums, n_vectors = [], 0
    for j in schema.many:
        codes = data.matrix[data.rows, j].astype(np.intp)
        vectors = _number_vectors(codes, schema.levels[j].unseen, n_vectors, min_rows)
        n_vectors = max(n_vectors, vectors.max())
        sums.append(
            LevelSums.empty(n_effects, None if is_affine(settings) else vectors)
        )
    return replace(encoder, effects=Effects(np.array(schema.many), sums))


def extend_encoder(settings: SharedParameters, model: Model, data: Data) -> Model:
    """Update an encoder that was fitted on other rows with these rows."""
    schema, standardize = model.schema, bool(settings.standardize)
    encoder = model.encoder.extended(
        schema, data.matrix, data.rows, data.weights, standardize=standardize
    )
    if settings.n_frozen_layers:  # Frozen weights could not follow a change of scale.
        encoder = replace(model.encoder, profile=encoder.profile)
    elif profile := encoder.profile:
        constant = [j for j in schema.constant if not profile.half_range[j]]
        schema = replace(schema, constant=constant)
    return replace(model, schema=schema, encoder=encoder)
