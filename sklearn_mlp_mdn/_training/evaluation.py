"""Compute a predictor's outputs and losses on given rows, without gradients."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import Calibration, Evaluated, Likelihood, Observation
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training.calibration import mean_loss
from sklearn_mlp_mdn._training.events import BatchEvents
from sklearn_mlp_mdn._training.rows import Rows
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES, Array

MIN_BATCH_SIZE = 256


@torch.no_grad()
def evaluate(
    predictor: Predictor,
    rows: Rows,
    events: BatchEvents | None = None,
) -> Evaluated:
    """Return the uncalibrated outputs of each member on its rows.

    The members' rows are concatenated, as ``(1, outputs, rows)``. The outputs are
    widened by the predictor's variance.
    """
    network, likelihood = predictor.network, predictor.likelihood
    # Switching modes takes time, and matters only for dropout and normalisation.
    if network.depends_on_mode:
        network.eval()
    results = []
    batch_size = max(MIN_BATCH_SIZE, 4 * CHUNK_VALUES // network.values_per_row)
    for batch in rows.batches(batch_size, network.architecture.n_inputs):
        if events:
            events.begin(batch, training=False)
        outputs, variance = predictor(batch.inputs.to(network.head.bias.dtype))
        if variance.any():
            outputs = likelihood.widened(
                outputs, variance, predictor.calibration.center
            )
        if events:
            events.end(likelihood.loss(outputs, batch.observed), outputs)
        results.append((outputs, batch.weights, *batch.observed))

    def join(batches: tuple[Any, ...]) -> Any:
        """Concatenate the batches and then the members, and drop the padding."""
        if batches[0] is None:
            return None
        joined = torch.cat(batches, 2).transpose(0, 1).flatten(1).unsqueeze(0)
        if rows.is_padded:
            return joined[..., torch.from_numpy(rows.index.ravel() >= 0)]
        return joined

    outputs, weights, *observed = map(join, zip(*results, strict=True))
    evaluated = Evaluated(outputs, Observation(*observed), weights.flatten())
    if rows.are_related:
        residuals = likelihood.residuals(outputs, evaluated.observed)
        return evaluated._replace(variance_inflation=variance_inflation(residuals))
    return evaluated


def variance_inflation(residuals: Tensor) -> float:
    """Return the factor by which serial correlation inflates the variance of a mean.

    It is (1 + r) / (1 - r), where r is the lag-1 autocorrelation of the residuals along
    their last axis, or 0 if that is negative.
    """
    products = (residuals[..., 1:] * residuals[..., :-1]).sum()
    r = max(0.0, (products / residuals.square().sum().clamp(min=1e-30)).item())
    return (1 + r) / max(1 - r, 1e-6)


def uncalibrated_loss(predictor: Predictor, rows: Rows) -> float:
    """Return the rows' mean loss, as a negative log-likelihood of the encoded y."""
    likelihood = predictor.likelihood
    outputs, observed, weights, _ = evaluate(predictor, rows)
    losses = likelihood.loss(outputs, observed)
    return likelihood.as_nll(mean_loss(losses, weights).item())


def null_outputs(likelihood: Likelihood, rows: Rows) -> Array:
    """Return the outputs of a model that ignores X, from the first member's rows."""
    observed = rows.observed.map(lambda field: field[rows.first].cpu().numpy())
    return likelihood.initial_outputs(
        observed, rows.weights[rows.first].cpu().double().numpy()
    )


def initial_calibration(likelihood: Likelihood, train: Rows) -> Calibration:
    """Return the initial calibration, centred on the logits of the base rates.

    Those come from the training rows, since a rare class may have no validation row.
    """
    calibration = likelihood.initial_calibration()
    if n_logits := likelihood.layout.n_logits:
        center = null_outputs(likelihood, train)[:n_logits]
        return replace(calibration, center=tuple(center.tolist()))
    return calibration


def null_loss(likelihood: Likelihood, train: Rows, test: Rows) -> float:
    """Return the loss on ``test``, in y's units, of a model that ignores X."""
    rows = np.concatenate(test.members)
    observed = test.observed.map(lambda field: field[rows].cpu().T[None])
    outputs = torch.tensor(null_outputs(likelihood, train)).float().view(1, -1, 1)
    losses = likelihood.loss(outputs.repeat(1, 1, len(rows)), observed)
    loss = mean_loss(
        losses, test.weights[rows], likelihood.is_tempered(observed)
    ).item()
    return likelihood.as_nll(loss) - test.log_jacobian
