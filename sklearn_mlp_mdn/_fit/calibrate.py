"""Give a trained model the calibration of the weights that were kept."""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.train import Run
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import fit_calibration
from sklearn_mlp_mdn._training.evaluation import evaluate

# Without validation rows, constant noise is estimated on this many training rows.
NOISE_ROWS = 20_000


def calibrate(run: Run, rows: Rows, valid: Rows | None, n_members: int = 1) -> Model:
    """Return the model with a calibration for a pool of so many members.

    Without validation rows it keeps the one that it had.
    """
    model, (departure, calibration, loss) = run.model, run.outcome.choice
    likelihood = model.likelihood
    if valid is None:
        if not any(departure):  # The regression alone knows its own noise.
            return replace(model, calibration=calibration)
        if calibration.noise_scale:  # The network has no scale of its own.
            evaluated = evaluate(model.network, likelihood, rows.sample(NOISE_ROWS))
            return replace(
                model, calibration=likelihood.estimated(calibration, evaluated)
            )
        return model
    if run.outcome.was_reloaded:
        evaluated = evaluate(model.network, likelihood, valid)
        calibration, loss = fit_calibration(likelihood, calibration, evaluated)
        loss -= valid.log_jacobian
    if any(departure) or run.outcome.was_reloaded:
        calibration = calibration.pooled(n_members)
    return replace(
        model,
        calibration=calibration,
        progress=replace(model.progress, validation_score=-loss),
    )


def calibrate_chunk(run: Run, rows: Rows, weight_factor: float) -> Model:
    """In a stream, constant noise follows the recent chunks."""
    model, earlier = calibrate(run, rows, None), run.model.calibration
    if not earlier.noise_scale or len(model.progress.history) == 1:
        return model
    variance = np.average(
        np.square([earlier.noise_scale, model.calibration.noise_scale]),
        axis=0,
        weights=[recipe.NOISE_PRIOR_WEIGHT, len(rows) * weight_factor],
    )
    noise_scale = tuple(np.sqrt(variance).tolist())
    return replace(model, calibration=replace(earlier, noise_scale=noise_scale))
