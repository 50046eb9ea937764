"""The steps of ``fit`` and of ``partial_fit``, in order, once the tables are read."""

from dataclasses import replace

import torch

from sklearn_mlp_mdn._fit.calibrate import (
    calibrate_chunk,
    choose_blend,
    make_final_model,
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
    # Fit the regression with its posterior, and split the rows for each member.
    prepared = prepare_table(settings, reading, device, plan.n_visits)
    plan = plan_fit(settings, prepared, plan)
    trained = train(settings, prepared, plan)
    # Choose the blend and the calibration on the held-out rows.
    choice = choose_blend(trained, prepared)
    check_convergence(trained, plan, prepared)
    model = make_final_model(trained.model, plan.n_kept, prepared, choice)
    model = with_room_at_bounds(
        model, choice.predictor, prepared.valid or prepared.train
    )
    # On the training rows, class y's bounds as hard or soft, fit the skew of log y, and
    # add an intercept that matches the totals.
    model = finish(model, prepared, has_network=choice.share > 0)
    model = with_report(model, reading, prepared, choice)
    return model, fitted_net(model, trained.net)


def fit_chunk(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    """Train for one pass over a chunk, with no rows held out."""
    start, plan = plan_chunk(settings, reading.model, reading.data)
    prepared = prepare_chunk(reading._replace(model=start), device, plan.n_visits)
    trained = train(settings, prepared, plan)
    warn_if_diverged(trained, plan)
    model = calibrate_chunk(trained.model, prepared.train, plan.weight_factor)
    model = with_rows_in_posterior(model, reading.data)
    return replace(model, report=count_rows(reading.data, start.report)), trained.net
