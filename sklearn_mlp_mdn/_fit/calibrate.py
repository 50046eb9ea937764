"""From the members that have trained to a calibrated model."""

from dataclasses import replace

import numpy as np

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
from sklearn_mlp_mdn._model.model import Model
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
    return choice._replace(loss=choice.loss - valid.log_jacobian)


def as_chosen(model: Model, n_kept: int, choice: Choice, whole: Fit | None) -> Model:
    """Return the model of the kept members, with the regression on all the rows."""
    trained, calibration = model.network, choice.calibration
    if whole is None:
        network = trained.with_members(n_kept).to(trained.head.bias.device)
    else:
        network = blended(trained, [whole] * n_kept, choice.departure)
    if whole and choice.departure == REGRESSION:
        calibration = whole.calibration
    elif not np.isnan(choice.loss):
        calibration = calibration.pooled(n_kept)
    is_all = whole is None and trained.n_members == n_kept
    return replace(
        model,
        network=network.eval().double(),
        calibration=calibration,
        judges=None if is_all else trained,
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
