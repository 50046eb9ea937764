"""Turn the trained members into one calibrated model."""

from dataclasses import replace

import numpy as np
import torch
from scipy import stats

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.blend import (
    Choice,
    calibrate,
    choose_share,
    score_unchanged,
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


def _calibration_from_training(model: Model, train: Rows) -> Calibration:
    """Return the calibration, with any constant noise estimated on training rows."""
    if not model.calibration.noise_scale:
        return model.calibration
    rows = evaluate(model.predictor, train.sample(recipe.NOISE_ROWS))
    return model.likelihood.estimated(model.calibration, rows)


def _unvalidated_share(network: Predictor, train: Rows) -> float:
    """Return the network's share in the blend when no rows are held out.

    A regressor's is 0. A classifier's is too small to do harm, but breaks the
    regression's ties, as on XOR.
    """
    if not network.likelihood.layout.is_labels:
        return 0.0
    regression = with_calibration(network, network_share=0.0)
    gaps = evaluate(network, train).outputs - evaluate(regression, train).outputs
    return recipe.UNVALIDATED_LOGIT / max(1.0, gaps.abs().max().item())


def choose_blend(run: Run, prepared: Prepared) -> Choice:
    """Choose the network's share in the blend, and the calibration.

    Without held-out rows the regression predicts, if there is one. The losses that are
    returned are in y's units.
    """
    _, _, train, valid, regressions, _ = prepared
    start = run.net.predictor_
    start = replace(start, regression=converted(start.regression, torch.float64))
    if regressions:
        noise = regressions.held_out_noise
        regression = with_calibration(start, network_share=0.0, noise_scale=noise)
    if not valid:
        if regressions:
            share = _unvalidated_share(start, train)
            return Choice(with_calibration(regression, network_share=share))
        return Choice(
            replace(start, calibration=_calibration_from_training(run.model, train))
        )
    choice = calibrate(replace(start, calibration=run.outcome.calibration), valid)
    regression_loss = np.nan
    if regressions:
        baseline = score_unchanged(regression, valid)
        regression_loss = baseline.loss
        if regressions.is_blended:
            choice = choose_share(choice, baseline, valid)
    losses = np.subtract([choice.loss, regression_loss], valid.log_jacobian)
    return Choice(choice.predictor, *losses.tolist())


def _agreement(predictor: Predictor, posterior: Posterior, rows: Rows) -> float:
    """Return how closely the blend agrees with the regression, from 0 to 1.

    It is ``max(0, 1 - d) ** 2``. Here d is their median squared difference, over that
    of two values which differ by the noise. A mean would be set by a few rows. The
    noise is the regression's, or the blend's if that is less on average, as it is where
    a mixture gives outliers a component of their own.
    """
    outputs = [
        evaluate(each, rows.sample(recipe.AGREEMENT_ROWS)).outputs
        for each in (predictor, with_calibration(predictor, network_share=0.0))
    ]
    blend, alone = map(predictor.network.layout.predictors, outputs)
    precision = posterior.row_precision
    if predictor.likelihood.base.is_gaussian:
        noise = torch.as_tensor(predictor.noise(outputs[0])).mean(2, keepdim=True)
        precision = precision.maximum((1 / noise).where(noise > 0, 0))
    squares = (precision * (blend - alone).square()).mean(1)
    disagreement = np.median(squares.cpu().numpy()) / stats.chi2.median(1)
    return float(max(0.0, 1 - disagreement)) ** 2


def make_final_model(
    model: Model, n_kept: int, prepared: Prepared, choice: Choice
) -> Model:
    """Return the final model: the first ``n_kept`` members, calibrated as chosen.

    This also measures the columns' importance, and scales the regression's posterior.
    """
    _, data, train, valid, regressions, _ = prepared
    members, calibration = model.network, choice.predictor.calibration
    rows = valid or train
    network, folds = members.select(slice(n_kept)), None
    if members.n_members > n_kept:
        folds = members.select(slice(n_kept, None))
    network = network.to(members.head.bias).eval()
    model = replace(model, network=network, folds=folds, calibration=calibration)
    regression = model.regression
    if regressions is None or regression is None:
        return with_rows_in_posterior(model, data)
    importance = measure_importance(model, choice.predictor, train, rows)
    if regressions.is_blended and not choice.regression_loss > choice.loss:
        calibration = replace(calibration, noise_scale=regressions.noise)
    if regression.posterior and choice.share:
        # A network that beats the regression has less variance than the regression's
        # posterior implies.
        advantage = np.fmax(choice.regression_loss - choice.loss, 0)
        advantage /= max(1, network.layout.n_locations)
        factor = float(np.exp(-recipe.POSTERIOR_SHRINK_RATE * advantage))
        # Beyond the training range, predictions move towards the regression's. That
        # would break a monotonic constraint.
        if regressions.is_blended and not network.monotone:
            fading = _agreement(choice.predictor, regression.posterior, rows)
            calibration = replace(calibration, fading=fading)
        regression = replace(
            regression, posterior=replace(regression.posterior, factor=factor)
        )
    return replace(
        model, regression=regression, calibration=calibration, importance=importance
    )


def with_rows_in_posterior(model: Model, data: Data) -> Model:
    """Update an earlier fit's posterior with those of the rows that are unfamiliar.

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
    """Update any constant noise as a moving average over the chunks.

    ``weight_factor`` is this chunk's weight relative to the recent ones.
    """
    earlier, calibration = model.calibration, _calibration_from_training(model, rows)
    if earlier.noise_scale and len(model.progress.history) > 1:
        variance = np.average(
            np.square([earlier.noise_scale, calibration.noise_scale]),
            axis=0,
            weights=[recipe.NOISE_PRIOR_WEIGHT, len(rows) * weight_factor],
        )
        calibration = replace(earlier, noise_scale=tuple(np.sqrt(variance).tolist()))
    return replace(model, calibration=calibration)
