"""Learn a model's encoder, and move the rows that it encodes to the device."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._fit.data import Data, to_source
from sklearn_mlp_mdn._fit.levels import cross_fit, with_effects
from sklearn_mlp_mdn._fit.parameters import SharedParameters, is_affine
from sklearn_mlp_mdn._fit.split import Split
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.batches import Source
from sklearn_mlp_mdn._utils.arrays import Array


def learn_encoder(
    settings: SharedParameters,
    schema: Schema,
    data: Data,
    likelihood: Likelihood,
    exposure_column: int | None,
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
    )
    return with_effects(encoder, schema, data, likelihood)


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


def _with_last_inputs(source: Source, last: Array) -> Source:
    """Repeat the rows per ``(rows, inputs)`` in ``last``, as their last inputs."""
    n_copies, n_rows, width = last.shape
    endings = torch.from_numpy(last).flatten(0, 1).to(source.weights.device)

    def take_inputs(rows: Array) -> Tensor:
        inputs = source.take_inputs(rows % n_rows)
        inputs[:, -width:] = endings[rows]
        return inputs

    return Source(
        take_inputs,
        source.observed.map(lambda part: torch.cat([part] * n_copies)),
        source.weights.repeat(n_copies),
        np.tile(source.log_jacobian, n_copies),
    )


def _joined(data: Data, other: Data) -> Data:
    return Data(
        np.concatenate([data.matrix, other.matrix]),
        np.concatenate([data.y, other.y]),
        np.concatenate([data.weights, other.weights]),
        np.concatenate([data.rows, len(data.y) + other.rows]),
    )


def to_rows(
    settings: SharedParameters,
    model: Model,
    data: Data,
    given_valid: Data | None,
    split: Split,
    device: torch.device,
) -> tuple[Model, Rows, Rows | None]:
    """Return the model with its levels' effects, and its training and validation rows.

    Where members see different effects, the source holds the table once for each.
    """
    train, valid, n_rows = split.train, split.valid, len(data.y)
    last = None
    if model.encoder.effects:
        taught = _joined(data, given_valid) if given_valid and settings.refit else data
        is_shared = all(np.array_equal(rows, train[0]) for rows in train)
        encoder, last = cross_fit(
            model,
            taught,
            train[:1] if is_shared else train,
            settings.pretrained is None,
        )
        model = replace(model, encoder=encoder)
        if valid and not is_shared:
            train, valid = (
                [m * n_rows + rows for m, rows in enumerate(side)]
                for side in (train, valid)
            )
    source = held = to_source(model, data, device)
    if last is not None:
        source = held = _with_last_inputs(source, last[:, :n_rows])
    if given_valid is not None:
        held, valid = (
            to_source(model, given_valid, device),
            [given_valid.rows] * len(train),
        )
        if last is not None and settings.refit:
            held = _with_last_inputs(held, last[:, n_rows:])
    return (
        model,
        Rows(source, train),
        Rows(held, valid, split.are_related) if valid else None,
    )
