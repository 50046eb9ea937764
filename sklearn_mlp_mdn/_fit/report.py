"""The report that a fit keeps for `inspection`: row counts and held-out scores."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._fit.blend import Choice
from sklearn_mlp_mdn._fit.data import Reading, TrainingData
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._model.findings import Report
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import mean_loss
from sklearn_mlp_mdn._training.evaluation import evaluate, null_loss


def count_rows(data: TrainingData, earlier: Report | None = None) -> Report:
    """Return a report with only the counts of rows, added to any ``earlier`` ones."""
    earlier = earlier or Report(0, 0, 0)
    return Report(
        earlier.n_given + data.n_given,
        earlier.n_distinct + data.n_observations,
        earlier.n_repeats + data.n_repeats,
    )


def _gain_and_coverage(model: Model, predictor: Predictor, valid: Rows) -> list[float]:
    """Return the log-likelihood gained by y's bounds and skew, and the coverage.

    Both are means over a sample of held-out rows. The coverage is that of the 90%
    intervals.
    """
    likelihood = model.likelihood
    outputs, observed, weights, _ = evaluate(
        predictor, valid.sample(recipe.COVERAGE_ROWS)
    )
    observed = observed.map(Tensor.cpu)
    outputs = plain = likelihood.calibrated(
        outputs.cpu().double(), predictor.calibration
    )
    y = observed.shown[0].T.numpy()
    if observed.log_exposure is not None:
        outputs = likelihood.with_exposure(outputs, observed.log_exposure)
    dist = model.target.distribution(outputs)
    lower, upper = dist.interval(0.9).reshape(len(y), 2, -1).swapaxes(0, 1)
    is_inside = ((lower <= y) & (y <= upper)).mean(axis=1, where=~np.isnan(y))
    gain = 0.0
    if likelihood.is_reshaped:
        # Outliers are tempered as in the loss that this gain is added to.
        after = torch.from_numpy(dist._log_likelihood(y) - likelihood.log_jacobian(y))
        losses = -torch.stack([likelihood.log_prob(plain, observed)[0], after])
        gain = (
            -mean_loss(losses, weights, likelihood.is_tempered(observed)).diff().item()
        )
    return [gain, float(np.average(is_inside, weights=weights.cpu()))]


def with_report(
    model: Model, reading: Reading, prepared: Prepared, choice: Choice
) -> Model:
    """Add the report: held-out scores of a constant, the regression and the model."""
    report = replace(count_rows(reading.data), network_share=choice.share)
    if valid := prepared.valid:
        gain, coverage = 0.0, None
        if not (model.likelihood.layout.is_labels or is_censored(reading.data.y)):
            gain, coverage = _gain_and_coverage(model, choice.predictor, valid)
        constant = -null_loss(
            model.likelihood.simplest(),
            prepared.train.sample(recipe.REPORT_ROWS),
            valid,
        )
        regression = (0.0 if choice.share else gain) - choice.regression_loss
        report = replace(
            report, scores=(constant, regression, gain - choice.loss), coverage=coverage
        )
    return replace(model, report=report)
