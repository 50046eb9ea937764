"""What a fit keeps for `inspection`: its held-out figures, and what rows it knows."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._data.familiarity import Familiarity
from sklearn_mlp_mdn._fit.blend import Choice
from sklearn_mlp_mdn._fit.data import Data, Reading
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._fit.train import Run
from sklearn_mlp_mdn._model.findings import Report
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.calibration import tempered_mean
from sklearn_mlp_mdn._training.evaluation import evaluate, null_outputs
from sklearn_mlp_mdn._utils.arrays import chunks, some_of


def count_rows(reading: Reading, earlier: Report | None = None) -> Report:
    """Return the report of a call that holds nothing out, after any earlier rows."""
    data, earlier = reading.data, earlier or Report(0, 0)
    return Report(
        earlier.n_given + data.n_given, earlier.n_distinct + data.n_observations
    )


def with_score(
    model: Model, reading: Reading, prepared: Prepared, run: Run, choice: Choice
) -> Model:
    """Give the kept epoch the finished model's score, and no other epoch a better."""
    if prepared.valid is None:
        return model
    score, given = -choice.loss, reading.given_valid
    if given and prepared.regression and not prepared.valid.first_member:
        values = model.log_likelihood(given.matrix[given.rows], given.y[given.rows])
        score = float(np.average(values, weights=given.weights[given.rows]))
    history = [*map(dict, model.progress.history)]
    for epoch in history[run.outcome.first_epoch :]:
        epoch["valid_loss"] = max(epoch["valid_loss"], -score)
    # A callback that loads a checkpoint cuts the history back to it.
    history[min(run.outcome.kept_epoch, len(history) - 1)]["valid_loss"] = -score
    progress = replace(model.progress, history=history, validation_score=score)
    return replace(model, progress=progress)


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


def _familiarity(model: Model, data: Data) -> Familiarity | None:
    """Judge by the inputs that matter most, each as far as it surely does."""
    encoder, importance = model.encoder, model.importance
    sources = encoder.sources[
        : encoder.n_inputs - (encoder.effects.n_inputs if encoder.effects else 0)
    ]
    factors = (
        np.ones(len(sources)) if importance is None else importance.relevance[sources]
    )
    if not len(sources) or len(data.rows) < 2:
        return None
    factors = factors / max(factors.max(), 1e-300)
    inputs = np.sort(np.argsort(-factors, kind="stable")[: recipe.NOVELTY_INPUTS])
    rows = data.rows[some_of(len(data.rows), recipe.NOVELTY_ROWS)]
    x = np.concatenate(
        [
            encoder.encode(data.matrix, rows[part])[:, inputs]
            for part in chunks(len(rows), encoder.n_inputs)
        ]
    )
    n_continuous = int((inputs < encoder.n_continuous).sum())
    return Familiarity.learn(x, inputs, factors[inputs], n_continuous)


def with_findings(
    model: Model, reading: Reading, prepared: Prepared, choice: Choice, judged: Network
) -> Model:
    """``judged`` has the members that the validation rows are new to."""
    report = replace(
        count_rows(reading), network_share=float(np.mean(choice.departure))
    )
    if valid := prepared.valid:
        constant = _constant_score(model, prepared.train, valid)
        report = replace(
            report, scores=(constant, -choice.regression_loss, -choice.loss)
        )
        if not (model.likelihood.layout.is_labels or is_censored(reading.data.y)):
            report = replace(report, coverage=_coverage(model, judged, choice, valid))
    # A warm fit on fewer rows than before does not show all that the model knows.
    earlier = reading.model.report
    is_whole = earlier is None or earlier.n_distinct <= report.n_distinct
    familiarity = _familiarity(model, prepared.data) if is_whole else None
    return replace(model, report=report, familiarity=familiarity)
