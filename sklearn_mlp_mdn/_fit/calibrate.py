"""From the members that have trained to a calibrated model."""

from dataclasses import replace

import numpy as np
import torch
from scipy import stats

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.blend import (
    Choice,
    as_it_is,
    calibrate,
    choose_share,
    with_calibration,
)
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.importance import measure_importance
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._fit.train import Run
from sklearn_mlp_mdn._likelihoods import Calibration
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.posterior import Posterior
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.evaluation import evaluate
from sklearn_mlp_mdn._utils.runtime import converted


def _unvalidated(model: Model, train: Rows) -> Calibration:
    """Keep the calibration, but for the noise of a network that gives no scale."""
    if not model.calibration.noise_scale:
        return model.calibration
    rows = evaluate(model.predictor, train.sample(recipe.NOISE_ROWS))
    return model.likelihood.estimated(model.calibration, rows)


def _unvalidated_share(network: Predictor, train: Rows) -> float:
    """Return a share that is too small to do harm, and decides a table such as XOR."""
    if not network.likelihood.layout.is_labels:
        return 0.0
    logits = evaluate(network, train).outputs
    return recipe.UNVALIDATED_LOGIT / max(1.0, logits.abs().max().item())


def choose(run: Run, prepared: Prepared) -> Choice:
    """Choose the network's share and the calibration.

    With no rows to judge it by, the network yields to the regression.
    """
    _, _, train, valid, regressions = prepared
    start = run.net.predictor_
    start = replace(start, regression=converted(start.regression, torch.float64))
    if regressions:
        noise = regressions.held_out_noise
        regression = with_calibration(start, network_share=0.0, noise_scale=noise)
    if not valid:
        if regressions:
            share = _unvalidated_share(start, train)
            return Choice(with_calibration(regression, network_share=share))
        return Choice(replace(start, calibration=_unvalidated(run.model, train)))
    choice, alone = (
        calibrate(replace(start, calibration=run.outcome.calibration), valid),
        None,
    )
    if regressions:
        alone = as_it_is(regression, valid)
        choice = (
            choose_share(choice, alone, valid) if regressions.is_blended else choice
        )
    losses = np.subtract(
        [choice.loss, alone.loss if alone else np.nan], valid.log_jacobian
    )
    return Choice(choice.predictor, *losses.tolist())


def _agreement(predictor: Predictor, posterior: Posterior, rows: Rows) -> float:
    """Return the squared share of the regression's noise that the blend leaves.

    The share is that of a typical row, since a few large ones may hold most of it.
    """
    blend, alone = (
        predictor.network.layout.predictors(evaluate(each, rows.sample(500)).outputs)
        for each in (predictor, with_calibration(predictor, network_share=0.0))
    )
    squares = (posterior.row_precision * (blend - alone).square()).mean(1)
    explained = np.median(squares.cpu().numpy()) / stats.chi2.median(1)
    return float(max(0.0, 1 - explained)) ** 2


def keep(model: Model, n_kept: int, prepared: Prepared, choice: Choice) -> Model:
    """Return the model of the kept members, under the chosen calibration."""
    _, data, train, valid, regressions = prepared
    members, calibration = model.network, choice.predictor.calibration
    importance = regressions and measure_importance(
        model, choice.predictor, train, valid or train
    )
    network, folds = members.select(slice(n_kept)), None
    if members.n_members > n_kept:
        folds = members.select(slice(n_kept, None))
    network = network.to(members.head.bias).eval()
    model = replace(model, network=network, folds=folds, importance=importance or None)
    regression = model.regression
    if regressions is None or regression is None:
        return with_rows_in_posterior(replace(model, calibration=calibration), data)
    if regressions.is_blended and not choice.regression_loss > choice.loss:
        calibration = replace(calibration, noise_scale=regressions.noise)
    if regression.posterior and choice.share:
        # A network that beats the regression is surer than that one's posterior says.
        lead = np.fmax(choice.regression_loss - choice.loss, 0)
        lead /= max(1, network.layout.n_locations)
        factor = float(np.exp(-recipe.POSTERIOR_FADING * lead))
        if regressions.is_blended:
            fading = _agreement(choice.predictor, regression.posterior, valid or train)
            calibration = replace(calibration, fading=fading)
        regression = replace(
            regression, posterior=replace(regression.posterior, factor=factor)
        )
    return replace(model, regression=regression, calibration=calibration)


def with_rows_in_posterior(model: Model, data: Data) -> Model:
    """Update the posterior of an earlier fit by those rows that are unfamiliar.

    The others may be the earlier rows again, which must not count twice.
    """
    regression, familiarity = model.regression, model.familiarity
    if not (regression and regression.posterior and familiarity):
        return model
    posterior, rows = regression.posterior, data.rows
    matrix = data.matrix[rows[model.novelty(data.matrix[rows]) > familiarity.rare]]
    if not matrix.shape[0]:
        return model
    for terms in model.in_chunks(
        matrix, lambda _, inputs: model.posterior_terms(inputs.x)
    ):
        posterior = posterior.given(terms)
    posterior = converted(converted(posterior, torch.float32), torch.float64)
    return replace(model, regression=replace(regression, posterior=posterior))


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
