"""From the members that have trained to a calibrated model."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.blend import (
    Choice,
    blended,
    choose_share,
    regression_loss,
)
from sklearn_mlp_mdn._fit.importance import measure_importance
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._fit.train import Run
from sklearn_mlp_mdn._likelihoods import Calibration
from sklearn_mlp_mdn._model.findings import LEVELS, Familiarity
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network import Network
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


def _unvalidated_share(model: Model, train: Rows) -> float:
    """Return a share that is too small to do harm, and decides a table such as XOR."""
    if not model.likelihood.layout.is_labels:
        return 0.0
    logits = evaluate(model.network, model.likelihood, train).outputs
    return recipe.UNVALIDATED_LOGIT / max(1.0, logits.abs().max().item())


def choose(run: Run, prepared: Prepared) -> tuple[Choice, Network]:
    """Choose the network's share and the calibration, and return the blended members.

    With no rows to judge it by, the network yields to the regression.
    """
    network, likelihood = run.model.network, run.model.likelihood
    _, _, train, valid, regression = prepared
    if valid:
        rows = evaluate(network, likelihood, valid)
        choice = Choice(
            1.0, *fit_calibration(likelihood, run.outcome.calibration, rows)
        )
        if regression:
            given = network, likelihood, regression.fits, valid
            choice = choice._replace(regression_loss=regression_loss(*given))
            choice = choose_share(*given, choice) if regression.is_blended else choice
        losses = np.subtract(choice[2:], valid.log_jacobian).tolist()
        choice = Choice(choice.share, choice.calibration, *losses)
    elif regression:
        choice = Choice(
            _unvalidated_share(run.model, train), regression.whole.calibration
        )
    else:
        choice = Choice(1.0, _unvalidated(run.model, train))
    return choice, blended(
        network, regression.fits, choice.share
    ) if regression else network


def keep(
    model: Model, n_kept: int, prepared: Prepared, choice: Choice, judged: Network
) -> Model:
    """Return the model of the kept members, and of any regression on all the rows."""
    trained, calibration = model.network, choice.calibration
    _, _, train, valid, regression = prepared
    if regression is None:
        network = trained.with_members(n_kept).to(trained.head.bias.device)
        others = trained if trained.n_members > n_kept else None
        return replace(
            model,
            network=network.eval().double(),
            calibration=calibration,
            trained=others,
        )

    importance = measure_importance(
        model, judged, choice.calibration, train, valid or train
    )
    # A network that beats the regression is surer than that one's posterior says.
    lead = np.fmax(choice.regression_loss - choice.loss, 0) if choice.share else 0.0
    if regression.is_blended and not choice.regression_loss > choice.loss:
        calibration = regression.whole.calibration
    lead /= max(1, trained.layout.n_locations)
    posterior = regression.posterior | {
        "factor": torch.tensor(np.exp(-recipe.POSTERIOR_FADING * lead)),
        "relevance": torch.from_numpy(
            importance.relevance[model.encoder.numeric, None]
        ),
    }
    network = blended(trained, [regression.whole] * n_kept, choice.share, posterior)
    return replace(
        model,
        network=network.double(),
        calibration=calibration,
        importance=importance,
        familiarity=Familiarity(np.quantile(posterior["novelties"].numpy(), LEVELS))
        if len(posterior["root"])
        else None,
        trained=trained,
    )


@torch.no_grad()
def with_intercept_in_head(model: Model) -> Model:
    """Move the calibration's intercept to the head, where more training corrects it."""
    if not (intercept := model.calibration.intercept):
        return model
    network, likelihood = model.network.trainable_copy(), model.likelihood
    factor = float(model.calibration.temperature) if likelihood.layout.is_labels else 1
    network.head.bias.add_(factor * torch.tensor(intercept)[:, None])
    calibration = replace(model.calibration, intercept=())
    return replace(model, network=network, calibration=calibration)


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
