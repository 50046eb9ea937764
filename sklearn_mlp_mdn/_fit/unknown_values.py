"""Measure how far a prediction moves if a column's value is missing or new."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import offsets_from_median

# The variance of a standard Gaussian that is clipped at its 5% and 95% quantiles.
WINSORIZED_GAUSSIAN_VARIANCE = 0.831


def _winsorized_variance(shifts: Tensor, shares: Tensor) -> Array:
    """Return each predictor's variance, with the largest tenth of its shifts clipped.

    ``shifts`` are ``(members, predictors, rows)``, and ``shares`` weigh their rows. The
    plain variance of a long-tailed column's shifts would be that of a few rows. Shifts
    of 0, as most of a rare flag's are, do not count towards that tenth.
    """
    weights, variances = shares[shares > 0].cpu().numpy(), []
    for values in shifts.transpose(0, 1)[:, shares > 0].cpu().numpy():
        _, offsets, radius = offsets_from_median(values, weights)
        variances.append(weights @ offsets.clip(-radius, radius) ** 2)
    return np.divide(variances, WINSORIZED_GAUSSIAN_VARIANCE)


def variances_if_unknown(model: Model, train: Rows, masks: list[Tensor]) -> list[Array]:
    """Return the variance of the predictors' shifts if each column is unknown.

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
    unknown_row = model.encoder.encode(model.unseen_codes[None], slice(None))
    unknown = inputs.new_tensor(unknown_row).T

    def predictors(x: Tensor) -> Tensor:
        return network.layout.predictors(model.predictor.blend(x))

    usual = predictors(inputs)
    shifts = (predictors(unknown.where(mask, inputs)) - usual for mask in masks)
    return [_winsorized_variance(shift, shares) for shift in shifts]
