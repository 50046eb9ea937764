"""Give a trained model the calibration of the weights that were kept."""

from dataclasses import replace

from sklearn_mlp_mdn._calibration import NoiseScale
from sklearn_mlp_mdn._fit.train import Run
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.evaluation import evaluate

# Without validation rows, constant noise is estimated on this many training rows.
NOISE_ROWS = 20_000


def calibrate(run: Run, rows: Rows, valid: Rows | None) -> Model:
    """Without validation rows a model keeps the calibration that it had."""
    model, calibration = run.model, run.outcome.calibration
    if valid is None:
        if isinstance(calibration, NoiseScale):  # The network has no scale of its own.
            evaluated = evaluate(model.network, rows.sample(NOISE_ROWS))
            model = replace(
                model, calibration=calibration.fit(model.likelihood, evaluated)[0]
            )
        return model
    if run.outcome.was_reloaded:
        evaluated = evaluate(model.network, valid)
        calibration, loss = calibration.fit(model.likelihood, evaluated)
        loss -= valid.log_jacobian
    else:
        epochs = model.progress.history[-run.outcome.n_epochs :]
        loss = min(epoch["valid_loss"] for epoch in epochs if "valid_loss" in epoch)
    return replace(
        model,
        calibration=calibration.pooled(model.network.n_members),
        progress=replace(model.progress, validation_score=-loss),
    )


def calibrate_chunk(run: Run, rows: Rows) -> Model:
    """In a stream, constant noise follows the recent chunks."""
    model, earlier = calibrate(run, rows, None), run.model.calibration
    if isinstance(earlier, NoiseScale) and len(model.progress.history) > 1:
        assert isinstance(model.calibration, NoiseScale)
        return replace(model, calibration=earlier.updated(model.calibration, len(rows)))
    return model
