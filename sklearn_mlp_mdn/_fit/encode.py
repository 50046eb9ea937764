"""Learn a model's encoder, or let it take in more rows."""

from collections.abc import Collection
from dataclasses import replace

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import Effects
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.parameters import SharedParameters, is_affine
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model


def learn_encoder(
    settings: SharedParameters,
    schema: Schema,
    data: Data,
    likelihood: Likelihood,
    exposure_column: int | None,
    ordered: Collection[int],
) -> Encoder:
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
    return replace(encoder, effects=Effects.empty(schema.many, n_effects))


def extend_encoder(settings: SharedParameters, model: Model, data: Data) -> Model:
    """Let an encoder that was learnt from other rows take these in."""
    schema, encoder = (
        model.schema,
        model.encoder.extended(
            model.schema,
            data.matrix,
            data.rows,
            data.weights,
            standardize=bool(settings.standardize),
        ),
    )
    if settings.n_frozen_layers:  # Frozen weights could not follow a change of scale.
        encoder = replace(model.encoder, profile=encoder.profile)
    elif profile := encoder.profile:
        constant = [j for j in schema.constant if not profile.half_range[j]]
        schema = replace(schema, constant=constant)
    return replace(model, schema=schema, encoder=encoder)
