"""Measure what a model loses if a column is shuffled, or if its value is unknown."""

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.findings import Importance
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import offsets_from_median

# The variance of a standard Gaussian that is clipped at its 5% and 95% quantiles.
WINSORIZED_GAUSSIAN_VARIANCE = 0.831


def _columns_to_try(model: Model) -> list[int]:
    """Return the columns to shuffle: in a wide table, those with the largest slopes."""
    assert model.regression is not None
    sources = model.encoder.sources
    slopes = model.regression.weight[0, :, 1 : 1 + len(sources)].square().sum(0)
    sizes = np.bincount(sources, slopes.cpu().numpy())
    order = sorted(set(sources.tolist()), key=lambda j: -sizes[j])
    return order[: recipe.n_columns_tried(len(sources))]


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


def _gains(
    predictor: Predictor, train: Rows, held: Rows, masks: list[Tensor]
) -> list[float]:
    """Return the log-likelihood that ``held`` rows lose if each column is shuffled."""
    likelihood, input_range = predictor.likelihood, predictor.network.input_range
    assert input_range is not None
    held = held.sample(recipe.IMPORTANCE_ROWS // sum(len(i) > 0 for i in held.members))
    inputs, observed, weights = held.gather(held.index)
    inputs, shares = input_range.clamped(inputs), weights[:, 0] / weights.sum()
    # Replacement values come from the training rows, since the held-out rows of a time
    # series may all have the same value.
    rng = np.random.default_rng(0)
    others = train.gather(np.stack([rng.choice(i, len(held)) for i in train.members]))

    def log_probs(x: Tensor) -> Tensor:
        outputs = predictor.blend(x.double())
        calibrated = likelihood.calibrated(outputs, predictor.calibration)
        return likelihood.log_prob(calibrated, observed)

    usual, gains = log_probs(inputs), []
    for mask in masks:
        losses = (usual - log_probs(others.inputs.where(mask, inputs))).nan_to_num()
        losses = losses.clamp(-recipe.MAX_ROW_GAIN, recipe.MAX_ROW_GAIN)
        gains.append((losses * shares).sum().item() * held.effective_size)
    return gains


def _variances(model: Model, train: Rows, masks: list[Tensor]) -> list[Array]:
    """Return the variance of the predictors' shifts if each column is unknown."""
    network = model.network
    assert network.input_range is not None
    train = train.sample(recipe.UNKNOWN_SAMPLE_ROWS)
    batch, kept = train.gather(train.index), slice(network.n_members)
    inputs = network.input_range.clamped(batch.inputs[kept].double())
    shares = batch.weights[kept, 0] / batch.weights[kept].sum()
    unknown_row = model.encoder.encode(model.unseen_codes[None], slice(None))
    unknown = inputs.new_tensor(unknown_row).T

    def predictors(x: Tensor) -> Tensor:
        return network.layout.predictors(model.predictor.blend(x))

    usual = predictors(inputs)
    shifts = (predictors(unknown.where(mask, inputs)) - usual for mask in masks)
    return [_winsorized_variance(shift, shares) for shift in shifts]


@torch.no_grad()
def measure_importance(
    model: Model, members: Predictor, train: Rows, held: Rows
) -> Importance:
    """Measure what each column is worth to the final ``model``.

    Its gain is judged on the rows that the ``members`` have ``held`` out. A column's
    mask marks the inputs that are made from it.
    """
    columns = _columns_to_try(model)
    sources = torch.from_numpy(model.encoder.sources).to(train.weights.device)
    masks = [sources[:, None] == j for j in columns]
    gains = np.full(model.n_features, np.nan)
    variances = np.zeros((model.n_features, model.network.layout.n_predictors))
    gains[columns] = _gains(members, train, held, masks)
    variances[columns] = _variances(model, train, masks)
    return Importance(gains, variances.T)
