"""The steps of ``fit`` and of ``partial_fit`` in order, once the rows are read."""

from dataclasses import replace
from typing import NamedTuple

import torch

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.calibrate import calibrate, calibrate_chunk
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.plan import plan_chunk, plan_fit, plan_length, plan_refit
from sklearn_mlp_mdn._fit.relatives import find_runs, warn_of_groups
from sklearn_mlp_mdn._fit.rows import TrainingRows
from sklearn_mlp_mdn._fit.sides import remember
from sklearn_mlp_mdn._fit.split import Split, split_rows, warn_of_few_rows
from sklearn_mlp_mdn._fit.totals import match_totals
from sklearn_mlp_mdn._fit.train import Run, make_net, train, warn_if_cut_short
from sklearn_mlp_mdn._model.model import Model, Sides
from sklearn_mlp_mdn._training import Net, Plan
from sklearn_mlp_mdn._training.callbacks import save_again, steering
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import limit_threads


class Reading(NamedTuple):
    """The model to train, new or fitted before, and the rows that it has read."""

    model: Model
    # The rows as the loss weighs them, and with the weights that they came with.
    data: Data
    unweighted: Data
    copies: Copies
    given_valid: Data | None = None
    groups: Array | None = None


def _judged_by_folds(settings: SharedParameters, reading: Reading) -> Model | None:
    """Return the model with a member for each fold, where folds should choose."""
    model, n_rows = reading.model, len(reading.data.rows)
    network, by_rule = model.network, (settings.refit, settings.validation_fraction)
    if (
        by_rule not in (("auto", "auto"), (True, "auto"))
        or settings.validation_split is not None
        or not settings.early_stopping
        or reading.given_valid is not None
        or reading.copies.is_tiny
    ):
        return None
    if model.progress.n_steps:
        return replace(model, network=model.judges) if model.judges else None
    plan = plan_length(settings, model, n_rows, False)
    if (
        network.regression is None
        or settings.callbacks  # They watch, steer and save the network that is kept.
        or plan.epochs
        < recipe.epochs(plan.steps_per_epoch, plan.batch_size, plan.solver)
        or n_rows >= recipe.MAX_FOLDED_ROWS
        or network.n_parameters > network.n_members * recipe.MAX_FOLDED_PARAMETERS
    ):
        return None
    return replace(model, network=network.with_members(recipe.N_FOLDS))


def _without_judges(model: Model) -> Model:
    """Which rows the folds held out says nothing of the network, which has seen all."""
    if model.judges is None:
        return model
    progress = replace(model.progress, sides=Sides(model.progress.sides.seen))
    return replace(model, judges=None, progress=progress)


def _lay_out(
    settings: SharedParameters,
    reading: Reading,
    device: torch.device,
    is_folded: bool,
    runs: Array | None = None,
) -> tuple[Split, Plan, TrainingRows]:
    """Split the rows and regress on them, and again if neighbours prove related."""
    start, data, _, copies, given, groups = reading
    holds_out = settings.early_stopping and given is None
    split = split_rows(
        settings, start, data, copies, groups, holds_out, is_folded, runs
    )
    plan = plan_length(settings, start, max(map(len, split.train)), copies.is_tiny)
    # With no rows to earn a departure on, a new network yields to the regression.
    is_stranded = holds_out and split.valid is None
    wanted = start.network.regression is not None and bool(
        settings.pretrained is None
        if is_stranded
        else settings.early_stopping and plan.is_whole
    )
    more = given if settings.refit in (True,) else None
    table = TrainingRows(
        start, data, copies, more, split, device, plan.n_visits, wanted
    )
    if is_stranded and not table.fits:
        warn_of_few_rows()
    if split.valid and not split.are_related and table.residuals is not None:
        if (runs := find_runs(start, data, table.residuals)) is not None:
            return _lay_out(settings, reading, device, is_folded, runs)
        warn_of_groups(start, data, table.residuals)
    return split, plan, table


def _on_all_rows(
    settings: SharedParameters, start: Model, plan: Plan, table: TrainingRows, run: Run
) -> Run:
    """Train ``start`` as the validation rows have chosen, on those rows too."""
    rows = table.everything(start.network.n_members)
    fits = table.fits and (table.fits[1], table.fits[1])
    plan = plan_refit(plan, rows, run.outcome)
    again = train(start, plan, rows, None, fits, steering(settings.callbacks))
    again.net.history = run.net.history
    save_again(run.net.callbacks_, again.net, is_last=True)
    return again


def fit_table(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    own, folded = reading.model.network, _judged_by_folds(settings, reading)
    reading = reading._replace(model=folded or _without_judges(reading.model))
    with limit_threads(own.n_parameters // own.n_members):
        split, plan, table = _lay_out(settings, reading, device, folded is not None)
        start, (rows, valid) = table.model, table.sides(reading.given_valid)
        is_tiny = reading.copies.is_tiny
        plan = plan_fit(settings, start, plan, rows, valid is not None, is_tiny)
        run = train(
            start, plan, rows, valid, table.fits, settings.callbacks, settings.verbose
        )
        departs = any(run.outcome.choice.departure)  # Else the network has no part.
        if departs:
            warn_if_cut_short(run, plan)
        model, net = calibrate(run, rows, valid, own.n_members), run.net
        if folded or (valid and settings.refit in (True,)):
            if folded and not (departs and valid):
                network = model.network.with_members(own.n_members)
                network = network.to(device).eval().double()
            else:
                start = replace(start, network=own)
                network = _on_all_rows(settings, start, plan, table, run).model.network
            judges = model.network if folded else None
            model = replace(model, network=network, judges=judges)
            if not folded:
                split = split._replace(
                    train=[reading.data.rows] * own.n_members, valid=None
                )
        if table.fits or plan.is_whole:
            model = match_totals(model, reading.data, departs)
        net, callbacks = make_net(model), net.callbacks_
        net.callbacks_ = callbacks
        save_again(callbacks, net, is_last=True)
    return _remembering(model, split), net


def fit_chunk(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    start, data, _, copies, *_ = reading
    start = _without_judges(start)
    split = split_rows(settings, start, data, copies, None, holds_out=False)
    with limit_threads(start.network.n_parameters // start.network.n_members):
        start, plan = plan_chunk(settings, start, data)
        table = TrainingRows(
            start, data, copies, None, split, device, plan.n_visits, False
        )
        rows, _ = table.sides(None)
        run = train(
            table.model, plan, rows, None, None, settings.callbacks, settings.verbose
        )
        model = calibrate_chunk(run, rows, plan.weight_factor)
    return _remembering(model, split), run.net


def _remembering(model: Model, split: Split) -> Model:
    sides = remember(model.progress.sides, split.names, split.train, split.valid)
    return replace(
        model, progress=replace(model.progress, sides=sides, has_runs=split.has_runs)
    )
