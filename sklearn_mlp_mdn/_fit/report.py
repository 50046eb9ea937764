"""What a fit keeps for `inspection`: its rows, and its figures on those held out."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._fit.blend import Choice
from sklearn_mlp_mdn._fit.data import Reading
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._model.findings import Report
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import tempered_mean
from sklearn_mlp_mdn._training.evaluation import evaluate, null_outputs


def count_rows(reading: Reading, earlier: Report | None = None) -> Report:
    """Return the report of a call that holds nothing out, after any earlier rows."""
    data, earlier = reading.data, earlier or Report(0, 0)
    return Report(
        earlier.n_given + data.n_given, earlier.n_distinct + data.n_observations
    )


def _constant_score(model: Model, train: Rows, valid: Rows) -> float:
    likelihood, rows = model.likelihood.simplest(), np.concatenate(valid.members)
    observed = valid.observed.map(lambda part: part[rows].cpu().T[None])
    outputs = torch.tensor(null_outputs(likelihood, train.sample(10_000)))
    losses = likelihood.loss(outputs.view(1, -1, 1).repeat(1, 1, len(rows)), observed)
    return valid.log_jacobian - tempered_mean(losses, valid.weights[rows]).item()


def _coverage(model: Model, network: Network, choice: Choice, valid: Rows) -> float:
    likelihood = model.likelihood
    outputs, observed, weights, _ = evaluate(network, likelihood, valid.sample(400))
    outputs = likelihood.calibrated(outputs.cpu().double(), choice.calibration)
    if observed.log_exposure is not None:
        outputs = likelihood.with_exposure(outputs, observed.log_exposure.cpu())
    dist, y = likelihood.distribution(outputs), observed.shown[0].T.cpu().numpy()
    lower, upper = dist.interval(0.9).reshape(len(y), 2, -1).swapaxes(0, 1)
    is_inside = ((lower <= y) & (y <= upper)).mean(axis=1, where=~np.isnan(y))
    return float(np.average(is_inside, weights=weights.cpu()))


def with_findings(
    model: Model, reading: Reading, prepared: Prepared, choice: Choice, judged: Network
) -> Model:
    """``judged`` has the members that the validation rows are new to."""
    report = replace(count_rows(reading), network_share=choice.share)
    if valid := prepared.valid:
        constant = _constant_score(model, prepared.train, valid)
        report = replace(
            report, scores=(constant, -choice.regression_loss, -choice.loss)
        )
        if not (model.likelihood.layout.is_labels or is_censored(reading.data.y)):
            report = replace(report, coverage=_coverage(model, judged, choice, valid))
    return replace(model, report=report)
