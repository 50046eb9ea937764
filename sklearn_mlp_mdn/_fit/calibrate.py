"""From the members that have trained to a calibrated model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.blend import (
    NETWORK,
    REGRESSION,
    Choice,
    blended,
    choose_departure,
)
from sklearn_mlp_mdn._fit.train import Run
from sklearn_mlp_mdn._likelihoods import Calibration
from sklearn_mlp_mdn._model.model import Importance, Model
from sklearn_mlp_mdn._regression.fit import Fit
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import fit_calibration
from sklearn_mlp_mdn._training.evaluation import evaluate

# Without validation rows, constant noise is estimated on this many training rows.
NOISE_ROWS = 20_000


def _unvalidated(model: Model, train: Rows) -> Calibration:
    """Keep the calibration, but for the noise of a network that gives no scale."""
    if not model.calibration.noise_scale:
        return model.calibration
    rows = evaluate(model.network, model.likelihood, train.sample(NOISE_ROWS))
    return model.likelihood.estimated(model.calibration, rows)


def choose(run: Run, train: Rows, valid: Rows | None, fits: list[Fit] | None) -> Choice:
    """Choose the departure and the calibration. ``fits`` are the members' regressions.

    With no rows to earn a departure on, the network yields to the regression.
    """
    network, likelihood = run.model.network, run.model.likelihood
    if valid is None:
        if fits:
            return Choice(REGRESSION, fits[0].calibration, np.nan)
        return Choice(NETWORK, _unvalidated(run.model, train), np.nan)
    rows = evaluate(network, likelihood, valid)
    choice = Choice(
        NETWORK, *fit_calibration(likelihood, run.outcome.calibration, rows)
    )
    if fits:
        choice = choose_departure(network, likelihood, fits, valid, choice)
    losses = np.subtract(choice[2:], valid.log_jacobian).tolist()
    return Choice(*choice[:2], *losses)


def kept_network(model: Model, n_kept: int, choice: Choice) -> Model:
    """Return the model of the kept members, where there is no regression to blend."""
    trained, calibration = model.network, choice.calibration
    network = trained.with_members(n_kept).to(trained.head.bias.device)
    return replace(
        model,
        network=network.eval().double(),
        calibration=calibration
        if np.isnan(choice.loss)
        else calibration.pooled(n_kept),
        judges=trained if trained.n_members > n_kept else None,
    )


def kept_blend(
    model: Model,
    n_kept: int,
    choice: Choice,
    whole: Fit,
    posterior: dict[str, Tensor],
    importance: Importance,
) -> Model:
    """Return the model of the kept members and of the regression on all the rows.

    A model that beats the regression is surer than that regression's posterior says.
    """
    is_alone = choice.departure == REGRESSION
    lead = 0 if is_alone else choice.regression_loss - choice.loss
    lead /= max(1, model.likelihood.layout.n_locations)
    posterior = posterior | {
        "factor": torch.tensor(np.exp(-recipe.POSTERIOR_FADING * lead)),
        "relevance": torch.from_numpy(
            importance.relevance[model.encoder.numeric, None]
        ),
    }
    network = blended(model.network, [whole] * n_kept, choice.departure, posterior)
    return replace(
        model,
        network=network.double(),
        calibration=whole.calibration
        if is_alone
        else choice.calibration.pooled(n_kept),
        importance=importance,
        judges=model.network,
    )


def calibrate_chunk(model: Model, rows: Rows, weight_factor: float) -> Model:
    """In a stream, constant noise follows the recent chunks."""
    earlier, calibration = model.calibration, _unvalidated(model, rows)
    if earlier.noise_scale and len(model.progress.history) > 1:
        variance = np.average(
            np.square([earlier.noise_scale, calibration.noise_scale]),
            axis=0,
            weights=[recipe.NOISE_PRIOR_WEIGHT, len(rows) * weight_factor],
        )
        calibration = replace(earlier, noise_scale=tuple(np.sqrt(variance).tolist()))
    return replace(model, calibration=calibration)
