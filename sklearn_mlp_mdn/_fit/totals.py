"""Make a trained model's predicted totals match the observed ones."""

from dataclasses import replace

import torch

from sklearn_mlp_mdn._fit.amounts import covering_the_bounds, keeping_the_total
from sklearn_mlp_mdn._fit.data import Data, to_rows
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training.balance import balance


def match_totals(model: Model, data: Data, departs: bool) -> Model:
    """``departs`` says whether the network has any part beside the regression."""
    device, count = model.network.head.bias.device, model.network.n_members
    if model.network.regression is not None:
        network = model.network.with_members(count).to(device)
        rows = to_rows(model, [data], torch.device(device)).of([data.rows] * count)
        balance(network, model.likelihood, model.calibration, [rows])
        model = replace(model, network=network.eval().double())
    return keeping_the_total(covering_the_bounds(model, data), data, departs)
