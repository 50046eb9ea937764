"""Measure how much of a prediction holds if a column's value is missing or new.

Each column in turn is made unknown in some training rows. Their usual predictors are
then regressed on the new ones, which gives a slope and a residual variance.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.findings import UnknownValues
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import weighted_quantile

# The variance of a standard Gaussian that is clipped at its 2.5% and 97.5% quantiles.
WINSORIZED_GAUSSIAN_VARIANCE = 0.913


def _winsorized_mean(squares: Array, weights: Array) -> float:
    """Return the mean of some squared errors, with the largest 5% clipped.

    The plain mean of a long-tailed column's squares would be that of a few rows. Errors
    of 0, as most of a rare flag's are, do not count towards those 5%.
    """
    moved = squares > 0
    limit = moved.any() and weighted_quantile(squares[moved], weights[moved], 0.95)
    return float(weights @ squares.clip(max=limit)) / WINSORIZED_GAUSSIAN_VARIANCE


def _fit_variance(squares: Array, noises: Array, weights: Array) -> tuple[float, float]:
    """Fit ``a + b * noises`` to one predictor's squared errors, and return a and b.

    Where effects are multiplicative, a row with more noise also moves further. Of a few
    ratios of b to a, the one with the greatest Gaussian likelihood is chosen.
    """
    usual, fits = _winsorized_mean(noises, weights), []
    for ratio in np.divide(recipe.UNKNOWN_NOISE_RATIOS, usual) if usual else [0.0]:
        shape = 1 + ratio * noises
        a = _winsorized_mean(squares / shape, weights)
        fits.append((a * np.exp(weights @ np.log(shape)), a, a * ratio))
    return min(fits)[1:]


def _fit_errors(
    usual: Array, filled: Array, noises: Array, weights: Array
) -> tuple[float, float, float]:
    """Return one predictor's shrinkage, and the a and b of its error's variance.

    ``usual`` and ``filled`` are its distances from the centre, with and without the
    column. The slope is a median of ratios, which no long tail dominates. A logit has
    no noise, and no shrinkage here, since its variance alone shrinks it.
    """
    ratios = np.divide(
        usual, filled, out=np.ones_like(usual), where=filled * noises != 0
    )
    slope = float(weighted_quantile(ratios, weights, 0.5).clip(0, 1))
    return 1 - slope, *_fit_variance((usual - slope * filled) ** 2, noises, weights)


def measure_unknown_values(
    model: Model, train: Rows, masks: dict[int, Tensor]
) -> UnknownValues:
    """Measure the columns that have a mask, which marks the inputs made from it."""
    network = model.network
    assert network.input_range is not None
    kept = slice(network.n_members)  # The others are the folds.
    levels = None if train.level_inputs is None else train.level_inputs[kept]
    train = replace(train, members=train.members[kept], level_inputs=levels)
    train = train.sample(recipe.UNKNOWN_SAMPLE_ROWS)
    inputs, _, weights = train.gather(train.index)
    inputs = network.input_range.clamped(inputs.double())
    has_weight = weights[:, 0] > 0
    shares = (weights[:, 0] / weights.sum())[has_weight].cpu().numpy()
    encoder = model.encoder
    unknown_row = encoder.encode(model.unseen_codes[None], slice(None))
    # What an indicator of missing values adds has been learnt, and is no error.
    unknown_row[:, len(encoder.numeric) :][:, : len(encoder.with_gaps)] = 0
    # Rounded as the training inputs are, so that a row with this value has no shift.
    unknown = inputs.new_tensor(unknown_row.astype(np.float32)).T

    def predictors_and_noises(x: Tensor) -> list[Array]:
        """Return two arrays of shape (predictors, rows)."""
        outputs = model.predictor.blend(x)
        predictors = network.layout.predictors(outputs)
        noises = model.predictor.noise(outputs) + torch.zeros_like(predictors)
        return [
            part.transpose(0, 1)[:, has_weight].cpu().numpy()
            for part in (predictors, noises)
        ]

    usual, _ = predictors_and_noises(inputs)
    center = np.median(usual, axis=1, keepdims=True)
    fits = np.zeros((len(usual), model.n_features, 3))
    for j, mask in masks.items():
        filled, noises = predictors_and_noises(unknown.where(mask, inputs))
        parts = zip(usual - center, filled - center, noises, strict=True)
        fits[:, j] = [_fit_errors(*part, shares) for part in parts]
    return UnknownValues(center, *np.moveaxis(fits, 2, 0))
