"""Measure how far a prediction moves if a column's value is missing or new."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import weighted_quantile

# The variance of a standard Gaussian that is clipped at its 5% and 95% quantiles.
WINSORIZED_GAUSSIAN_VARIANCE = 0.831


def _winsorized_mean_square(shifts: Tensor, shares: Tensor) -> Array:
    """Return each predictor's mean squared shift, with the largest tenth clipped.

    ``shifts`` are ``(members, predictors, rows)``, and ``shares`` weigh their rows. The
    plain mean square of a long-tailed column's shifts would be that of a few rows.
    Shifts of 0, as most of a rare flag's are, do not count towards that tenth.
    """
    weights, squares = shares[shares > 0].cpu().numpy(), []
    for values in shifts.square().transpose(0, 1)[:, shares > 0].cpu().numpy():
        moved = values > 0
        limit = moved.any() and weighted_quantile(values[moved], weights[moved], 0.9)
        squares.append(weights @ values.clip(max=limit))
    return np.divide(squares, WINSORIZED_GAUSSIAN_VARIANCE)


def variances_if_unknown(model: Model, train: Rows, masks: list[Tensor]) -> list[Array]:
    """Return the predictors' mean squared error if each column is unknown.

    A column's mask marks the inputs that are made from it.
    """
    network = model.network
    assert network.input_range is not None
    kept = slice(network.n_members)  # The others are the folds.
    levels = None if train.level_inputs is None else train.level_inputs[kept]
    train = replace(train, members=train.members[kept], level_inputs=levels)
    train = train.sample(recipe.UNKNOWN_SAMPLE_ROWS)
    inputs, _, weights = train.gather(train.index)
    inputs = network.input_range.clamped(inputs.double())
    shares = weights[:, 0] / weights.sum()
    encoder = model.encoder
    unknown_row = encoder.encode(model.unseen_codes[None], slice(None))
    # What an indicator of missing values adds has been learnt, and is no error.
    unknown_row[:, len(encoder.numeric) :][:, : len(encoder.with_gaps)] = 0
    # Rounded as the training inputs are, so that a row with this value has no shift.
    unknown = inputs.new_tensor(unknown_row.astype(np.float32)).T

    def predictors(x: Tensor) -> Tensor:
        return network.layout.predictors(model.predictor.blend(x))

    usual = predictors(inputs)
    shifts = (predictors(unknown.where(mask, inputs)) - usual for mask in masks)
    return [_winsorized_mean_square(shift, shares) for shift in shifts]
