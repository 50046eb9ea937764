"""Learn a new model's encoder from the rows of its first fit."""

from sklearn_mlp_mdn._fitting.data import Data
from sklearn_mlp_mdn._inputs import Encoder, Schema
from sklearn_mlp_mdn._parameters import SharedParameters, is_affine


def learn_encoder(settings: SharedParameters, schema: Schema, data: Data) -> Encoder:
    return Encoder.learn(
        schema,
        data.matrix,
        data.rows,
        data.weights,
        standardize=bool(settings.standardize),
        compress=not is_affine(settings),
    )
