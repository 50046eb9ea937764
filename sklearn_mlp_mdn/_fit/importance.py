"""The permutation importance of each column, on held-out rows."""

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


@torch.no_grad()
def measure_importance(
    model: Model, predictor: Predictor, train: Rows, held: Rows
) -> Importance:
    """Shuffle each column in turn in the rows that the members have ``held`` out.

    The result has the total log-likelihood that each column's shuffle costs, and the
    variance of the predictors that the column accounts for.
    """
    network = predictor.network
    assert network.input_range is not None
    likelihood, layout, rng = model.likelihood, network.layout, np.random.default_rng(0)
    held = held.sample(recipe.IMPORTANCE_ROWS // sum(len(i) > 0 for i in held.members))
    inputs, observed, weights = held.gather(held.index)
    inputs = network.input_range.clamped(inputs)
    # Replacement values come from the training rows, since the held-out rows of a time
    # series may all have the same value.
    others = train.gather(np.stack([rng.choice(i, len(held)) for i in train.members]))
    shares = weights[:, 0] / weights.sum()

    def log_probs_and_predictors(x: Tensor) -> tuple[Tensor, Tensor]:
        outputs = predictor.blend(x.double())
        calibrated = likelihood.calibrated(outputs, predictor.calibration)
        return likelihood.log_prob(calibrated, observed), layout.predictors(outputs)

    log_probs, predictors = log_probs_and_predictors(inputs)
    gains = np.full(model.n_features, np.nan)
    variances = np.zeros((layout.n_predictors, model.n_features))
    for j in _columns_to_try(model):
        is_shuffled = torch.from_numpy(model.encoder.sources[:, None] == j)
        shuffled = torch.where(is_shuffled.to(inputs.device), others.inputs, inputs)
        other_log_probs, moved = log_probs_and_predictors(shuffled)
        losses = (
            (log_probs - other_log_probs)
            .nan_to_num()
            .clamp(-recipe.MAX_ROW_GAIN, recipe.MAX_ROW_GAIN)
        )
        gains[j] = (losses * shares).sum().item() * held.effective_size
        variances[:, j] = _winsorized_variance(moved - predictors, shares) / 2
    return Importance(gains, variances)
