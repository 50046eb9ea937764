"""The steps of ``fit`` and of ``partial_fit``, in order, once the tables are read."""

from dataclasses import replace

import torch

from sklearn_mlp_mdn._fit.calibrate import (
    calibrate_chunk,
    choose,
    keep,
    with_rows_in_posterior,
)
from sklearn_mlp_mdn._fit.data import Reading
from sklearn_mlp_mdn._fit.finish import finish, with_room_at_bounds
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.plan import plan_chunk, plan_fit, plan_length
from sklearn_mlp_mdn._fit.prepare import prepare_chunk, prepare_table
from sklearn_mlp_mdn._fit.report import count_rows, with_report
from sklearn_mlp_mdn._fit.train import (
    check_convergence,
    fitted_net,
    train,
    warn_if_diverged,
)
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Net


def fit_table(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    """Fit a whole table. Return the model, and the skorch net that wraps it."""
    plan = plan_length(settings, reading.model, reading.data)
    # The regression with its posterior, and each member's split.
    prepared = prepare_table(settings, reading, device, plan.n_visits)
    plan = plan_fit(settings, prepared, plan)
    run = train(settings, prepared, plan)
    # The blend and the calibration, on the held-out rows.
    choice = choose(run, prepared)
    check_convergence(run, plan, prepared)
    model = keep(run.model, plan.n_kept, prepared, choice)
    model = with_room_at_bounds(
        model, choice.predictor, prepared.valid or prepared.train
    )
    # The bounds, the skew and one intercept, on the training rows.
    model = finish(model, prepared, has_network=choice.share > 0)
    model = with_report(model, reading, prepared, choice)
    return model, fitted_net(model, run.net)


def fit_chunk(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    """Train for one pass over a chunk, with no rows held out."""
    start, plan = plan_chunk(settings, reading.model.with_blend_in_head(), reading.data)
    prepared = prepare_chunk(reading._replace(model=start), device, plan.n_visits)
    run = train(settings, prepared, plan)
    warn_if_diverged(run, plan)
    model = calibrate_chunk(run.model, prepared.train, plan.weight_factor)
    model = with_rows_in_posterior(model, reading.data)
    return replace(model, report=count_rows(reading.data, start.report)), run.net
