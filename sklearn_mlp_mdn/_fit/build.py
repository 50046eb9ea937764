"""Build an untrained model for a table: its encoder and its initialised network."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.exposure import log_exposure
from sklearn_mlp_mdn._data.monotone import read_signs
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._fit.copies import sort_by_hash
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._fit.encode import learn_encoder
from sklearn_mlp_mdn._fit.parameters import (
    SharedParameters,
    is_affine,
    layer_sizes,
    structure_of,
)
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network import Architecture, Network
from sklearn_mlp_mdn._model.trunk import copy_into, parts_of
from sklearn_mlp_mdn._utils.arrays import chunks, draw_seed


class Columns(NamedTuple):
    """The names of X's and y's columns, and the position of any exposure in X."""

    feature_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None
    exposure_column: int | None


def _architecture(
    settings: SharedParameters, encoder: Encoder, signs: tuple[int, ...]
) -> Architecture:
    """Return a new network's architecture. ``signs`` are its monotonic constraints."""
    n_frequencies = n_curves = None
    effects = encoder.effects
    is_embedded = settings.feature_embedding == "auto" and not is_affine(settings)
    if is_embedded or settings.feature_embedding == "periodic":
        n_curves = max(int(not is_embedded), recipe.n_curves(encoder.n_continuous))
        n_frequencies = recipe.N_FREQUENCIES * bool(n_curves)
    return Architecture(
        encoder.n_inputs,
        encoder.n_continuous,
        n_frequencies,
        layer_sizes(settings),
        str(settings.activation),
        settings.normalization and str(settings.normalization),
        bool(settings.residual),
        n_curves,
        n_bounded=None
        if n_curves is None or is_affine(settings)
        else len(encoder.numeric),
        compressed=bool(encoder.compress),
        signs=signs,
        vector_inputs=tuple(effects.vector_inputs) if effects else (),
        vector_shape=(effects.n_vectors, recipe.VECTOR_SIZE) if effects else (0, 0),
    )


def _numeric_sample(encoder: Encoder, data: Data, architecture: Architecture) -> Tensor:
    """Return a sample of the leading inputs, ``(rows, inputs)``, for initialisation.

    It covers the inputs that get learned curves or a monotonic constraint.
    """
    width = max(
        architecture.n_continuous * bool(architecture.n_curves), len(architecture.signs)
    )
    if not width:
        return torch.empty(0, 0)
    rows = data.rows[data.sample]
    parts = (
        encoder.encode(data.matrix, rows[part])[:, :width].copy()
        for part in chunks(len(rows), architecture.n_inputs)
    )
    return torch.cat([*map(torch.from_numpy, parts)])


def build_model(
    settings: SharedParameters,
    schema: Schema,
    data: TrainingData,
    likelihood: Likelihood,
    columns: Columns,
) -> Model:
    """Return an untrained model, which starts from any pretrained trunk.

    The head's bias is left to ``prepare``, since it depends on the regression.
    """
    trunk, exposure = settings.pretrained, columns.exposure_column
    by_column = read_signs(
        settings.monotonic_cst, columns.feature_names, schema, exposure
    )
    if by_column and not any(likelihood.rising):
        raise ValueError(
            "monotonic_cst has no meaning for several classes or labels, which have no "
            "order. Leave it out, or fit one classifier for each two-class question."
        )
    if trunk is None:
        encoder = learn_encoder(settings, schema, data, likelihood, exposure, by_column)
    else:
        encoder = parts_of(trunk).encoder
    signs = tuple(by_column.get(j, 0) for j in encoder.numeric.tolist() if by_column)
    if trunk is None:
        architecture = _architecture(settings, encoder, signs)
    else:
        architecture = parts_of(trunk).architecture
        if [*map(bool, signs)] != [*map(bool, architecture.signs)]:
            raise ValueError(
                "monotonic_cst contradicts the pretrained trunk. Export the trunk from "
                "a model that constrains the same columns."
            )
        architecture = replace(architecture, signs=signs)
        if encoder.effects:
            encoder = replace(encoder, effects=replace(encoder.effects, is_fixed=True))
        if exposure in encoder.numeric.tolist():
            raise ValueError(
                "The pretrained trunk takes exposure_column as an input, which would "
                "count it twice. Export the trunk from a model with the same "
                "exposure_column."
            )
    mean_log_exposure = 0.0
    if exposure is not None:
        logs = log_exposure(data.matrix, exposure, data.rows)[:, 0]
        mean_log_exposure = float(np.average(logs, weights=data.weights[data.rows]))
        likelihood = likelihood.with_exposure_law(log_unit=mean_log_exposure)
    network = Network(
        architecture,
        int(settings.n_members),
        likelihood.layout,
        likelihood.rising * bool(signs),
    )
    model = Model(
        *columns,
        schema=schema,
        encoder=encoder,
        network=network,
        calibration=likelihood.initial_calibration(),
        likelihood=likelihood,
        seed=draw_seed(settings.random_state),
        structure=structure_of(settings),
        usual_exposure=float(np.exp(mean_log_exposure)),
    )
    sample = _numeric_sample(encoder, sort_by_hash(model, data), architecture)
    network.reset(model.seed, sample)
    if trunk is not None:
        copy_into(trunk, network)
    return model
