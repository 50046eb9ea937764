"""Adjust a trained model: y's bounds, its skew and one intercept."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import entry_of, is_censored
from sklearn_mlp_mdn._data.copies import once_per_unit
from sklearn_mlp_mdn._data.exposure import log_exposure
from sklearn_mlp_mdn._fit.blend import with_calibration
from sklearn_mlp_mdn._fit.bounds import weigh_bounds, with_least_room
from sklearn_mlp_mdn._fit.data import TrainingData
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._fit.totals import Totals, find_intercept, with_skew
from sklearn_mlp_mdn._likelihoods import Likelihood, Target
from sklearn_mlp_mdn._likelihoods.calibration import with_intercept
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.evaluation import evaluate
from sklearn_mlp_mdn._utils.arrays import Array, chunks, sample_positions
from sklearn_mlp_mdn._utils.moments import find_extremes

# Totals are matched on a sample of rows, whose outputs number at most this.
MAX_OUTPUTS = 2**25


def _has_extreme_y(model: Model, data: TrainingData) -> bool:
    """Tell whether y has extreme values, which Gaussian components have to model.

    A few rows then decide the mean of y. Training may stop before the network has
    learnt them, so the total is matched afterwards.
    """
    y, layout = data.y[data.rows], model.likelihood.layout
    base = model.likelihood.base
    is_plain = base.is_gaussian and not (base.scaling.transform or is_censored(y))
    if not (is_plain and layout.n_locations == 1):
        return False
    return bool(find_extremes(y.ravel(), data.weights[data.rows]).any())


def _finish_target(
    model: Model,
    target: Target,
    data: TrainingData,
    rows: Array,
    outputs: Tensor,
    has_network: bool,
    matches_total: bool,
    has_extreme_y: bool = False,
) -> tuple[Target, Tensor]:
    """Return one target with its bounds and skew adjusted, and its intercept.

    ``outputs`` are the model's for ``rows``, as ``(members, outputs, rows)``, before
    any intercept or exposure. The intercept is ``(1, outputs, 1)``. Unless
    ``matches_total``, it does not match the sum of y.
    """
    y, weights = data.y[rows], data.weights[rows]
    sampled = sample_positions(len(rows), recipe.SAMPLE_ROWS)

    def predict(
        likelihood: Likelihood,
        intercept: Tensor,
        positions: Array | slice = slice(None),
    ) -> Tensor:
        shifted = with_intercept(outputs[..., positions], intercept.flatten().tolist())
        if model.exposure_column is None:
            return shifted
        logs = log_exposure(data.matrix, model.exposure_column, rows[positions])
        return likelihood.with_exposure(shifted, torch.from_numpy(logs).T[None])

    sample_of = partial(predict, intercept=torch.zeros(0), positions=sampled)
    if target.support.bounds:
        independent = once_per_unit(data.y[data.rows], data.units[data.rows])
        is_monotone = model.network.monotone is not None
        target = weigh_bounds(
            target,
            sample_of(target.likelihood),
            y[sampled],
            independent,
            len(data.rows),
            is_monotone,
        )
    likelihood, layout = target.likelihood, target.likelihood.layout
    matches_sum = matches_total and likelihood.matches_total and not is_censored(y)
    link = likelihood.log_link if matches_sum else None
    can_skew = link is not None and link.can_skew
    if link and can_skew:
        target = with_skew(
            target, link, sample_of, y[sampled].ravel(), weights[sampled]
        )
        likelihood = target.likelihood
    is_only_target = layout == model.likelihood.layout
    of_components = has_extreme_y and layout.n_components > 1
    totals = Totals(
        of_events=is_only_target
        and layout.n_logits > 0
        and not model.network.is_plain
        and entry_of(y) is None,
        of_components=of_components,
        of_y=(matches_sum or has_extreme_y) and not of_components,
        # If a log-normal regression is correct, it estimates the total better than y's
        # sum does. Under an exposure, amounts are sums and seldom log-normal.
        is_exact=has_network
        or likelihood.is_reshaped
        or not can_skew
        or model.exposure_column is not None,
    )
    intercept = find_intercept(
        likelihood, partial(predict, likelihood), y, weights, totals
    )
    return target, intercept


def _with_weaker_correlations(model: Model, data: TrainingData) -> Model:
    """Weaken the targets' correlations near bounds while the likelihood improves."""
    likelihood, rows = model.likelihood.base, data.rows[data.sample]
    outputs, best = model.outputs(data.matrix[rows]), -np.inf
    for slack in recipe.SLACKS:
        trial = replace(likelihood, slack=slack)
        logs = trial.distribution(outputs)._log_likelihood(data.y[rows])
        score = np.average(logs, weights=data.weights[rows])
        if score < best + 1 / len(rows):
            break
        model, best = replace(model, likelihood=trial), score
    return model


def _with_intercept(model: Model, shift: Tensor) -> Model:
    """Return the model with this intercept in place of any earlier one."""
    intercept = tuple(shift.flatten().tolist()) if shift.any() else ()
    return with_calibration(model, intercept=intercept)


def with_room_at_bounds(model: Model, predictor: Predictor, rows: Rows) -> Model:
    """Set how near each target's predicted mean may come to a bound, from ``rows``."""
    if not any(target.support.bounds for target in model.targets):
        return model
    outputs, observed, *_ = evaluate(predictor, rows.sample(recipe.SAMPLE_ROWS))
    outputs = model.likelihood.calibrated(outputs.cpu().double(), predictor.calibration)
    columns = observed.shown[0].cpu().double().numpy()
    parts = model.targets, model.likelihood.by_target(outputs), columns
    return model.with_targets([*map(with_least_room, *parts)])


@torch.no_grad()
def finish(model: Model, prepared: Prepared, has_network: bool) -> Model:
    """Test the inferred bounds, and match the predicted totals to the observed ones.

    ``has_network`` is False if the blend is the regression alone.
    """
    likelihood, layout = model.likelihood, model.likelihood.layout
    width = model.network.n_members * layout.n_outputs
    is_needed = layout.n_logits or likelihood.matches_total or model.support.bounds
    data, has_extreme_y = prepared.data, _has_extreme_y(model, prepared.data)
    if not (is_needed or has_extreme_y):
        return model
    if has_extreme_y and prepared.regressions:
        # An intercept would spread the error in a huge row over all the small ones.
        is_in_tail = np.isin(data.rows, prepared.regressions.outliers.tail_rows)
        data = replace(data, rows=data.rows[~is_in_tail])
    rows = data.rows[sample_positions(len(data.rows), MAX_OUTPUTS // width)]
    unadjusted = replace(_with_intercept(model, torch.zeros(0)), exposure_column=None)
    parts = chunks(len(rows), data.matrix.shape[1], min_rows=256)
    outputs = torch.cat(
        [unadjusted.outputs(data.matrix[rows[part]]) for part in parts], 2
    )
    if not likelihood.targets:
        target, shift = _finish_target(
            model,
            model.target,
            data,
            rows,
            outputs,
            has_network,
            layout.n_locations == 1,
            has_extreme_y,
        )
        return _with_intercept(model.with_targets([target]), shift)

    targets, shift = list(likelihood.targets), outputs.new_zeros(1, layout.n_outputs, 1)
    for j, of_target in enumerate(likelihood.by_target(outputs)):
        is_known = ~np.isnan(data.y[:, j])
        column = replace(data, y=data.y[:, j], rows=data.rows[is_known[data.rows]])
        if (is_measured := is_known[rows]).any():
            # Shifting one continuous target alone would break its relation to the
            # targets that it is correlated with.
            matches_total = targets[j].has_masses or not likelihood.is_correlated
            targets[j], intercept = _finish_target(
                model,
                targets[j],
                column,
                rows[is_measured],
                of_target[..., is_measured],
                has_network,
                matches_total,
            )
            locations = targets[j].likelihood.layout.split(intercept).locations
            layout.split(shift).locations[:, :, j] = locations[:, :, 0]
    model = _with_intercept(model.with_targets(targets), shift)
    return _with_weaker_correlations(model, data) if likelihood.is_correlated else model
