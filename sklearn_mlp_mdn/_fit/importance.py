"""Measure each column's importance: the log-likelihood lost if it is shuffled."""

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.unknown_values import measure_unknown_values
from sklearn_mlp_mdn._model.findings import Importance
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows


def _columns_to_try(model: Model) -> list[int]:
    """Return the columns to shuffle: in a wide table, those with the largest slopes."""
    assert model.regression is not None
    sources = model.encoder.sources
    slopes = model.regression.weight[0, :, 1 : 1 + len(sources)].square().sum(0)
    sizes = np.bincount(sources, slopes.cpu().numpy())
    order = sorted(set(sources.tolist()), key=lambda j: -sizes[j])
    return order[: recipe.n_columns_tried(len(sources))]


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
    masks = {j: sources[:, None] == j for j in columns}
    gains = np.full(model.n_features, np.nan)
    gains[columns] = _gains(members, train, held, [*masks.values()])
    return Importance(gains, measure_unknown_values(model, train, masks))
