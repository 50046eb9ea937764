"""An untrained model for a table: its encoder and its network's starting weights."""

from typing import Any

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._arrays import draw_seed
from sklearn_mlp_mdn._calibration import initial_calibration
from sklearn_mlp_mdn._fitting.data import Data
from sklearn_mlp_mdn._fitting.encode import learn_encoder
from sklearn_mlp_mdn._inputs import Encoder, Schema
from sklearn_mlp_mdn._model import Model
from sklearn_mlp_mdn._network import Architecture, Network
from sklearn_mlp_mdn._parameters import (
    SharedParameters,
    is_affine,
    layer_sizes,
    structure_of,
)
from sklearn_mlp_mdn._training import make_criterion
from sklearn_mlp_mdn._transfer import copy_into, parts_of


def _architecture(
    settings: SharedParameters, encoder: Encoder, n_rows: int
) -> Architecture:
    n_frequencies = None
    if settings.feature_embedding == "periodic":
        n_frequencies = max(1, recipe.n_frequencies(n_rows, encoder.n_continuous))
    elif settings.feature_embedding == "auto" and not is_affine(settings):
        n_frequencies = recipe.n_frequencies(n_rows, encoder.n_continuous)
    return Architecture(
        encoder.n_inputs,
        encoder.n_continuous,
        n_frequencies,
        layer_sizes(settings),
        str(settings.activation),
        settings.normalization and str(settings.normalization),
        bool(settings.residual),
    )


def build_model(
    settings: SharedParameters,
    schema: Schema,
    data: Data,
    likelihood: Any,
    weighted: Data,
    names: tuple[tuple[str, ...] | None, tuple[str, ...] | None],
) -> Model:
    """``weighted`` is the data as the loss weighs it; ``names`` are X's and y's."""
    trunk = settings.pretrained
    if trunk is None:
        encoder = learn_encoder(settings, schema, data, likelihood)
        architecture = _architecture(settings, encoder, len(data.rows))
    else:
        encoder, architecture = parts_of(trunk).encoder, parts_of(trunk).architecture
    network = Network(architecture, int(settings.n_members), likelihood.n_outputs)
    seed, rows = draw_seed(settings.random_state), weighted.rows
    targets = make_criterion(likelihood).targets(weighted.y[rows])
    network.reset(likelihood.initial_outputs(targets, weighted.weights[rows]), seed)
    if trunk is not None:
        copy_into(trunk, network)
    return Model(
        *names,
        schema=schema,
        encoder=encoder,
        network=network,
        calibration=initial_calibration(likelihood),
        likelihood=likelihood,
        seed=seed,
        structure=structure_of(settings),
    )
