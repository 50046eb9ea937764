"""The steps of ``fit`` and of ``partial_fit`` in order, once the rows are read."""

from dataclasses import replace
from typing import NamedTuple

import torch

from sklearn_mlp_mdn._fit.calibrate import calibrate, calibrate_chunk
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.plan import plan_chunk, plan_fit, plan_length, plan_refit
from sklearn_mlp_mdn._fit.rows import TrainingRows
from sklearn_mlp_mdn._fit.sides import remember
from sklearn_mlp_mdn._fit.split import Split, split_rows, warn_of_few_rows
from sklearn_mlp_mdn._fit.train import make_net, train, warn_if_cut_short
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Net
from sklearn_mlp_mdn._training.callbacks import steering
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


def fit_table(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    start, data, _, copies, given, groups = reading
    holds_out = settings.early_stopping and given is None
    split = split_rows(settings, start, data, copies, groups, holds_out)
    is_validated = given is not None or split.valid is not None
    with limit_threads(start.network.n_parameters // start.network.n_members):
        plan = plan_length(settings, start, max(map(len, split.train)), copies.is_tiny)
        # With no rows to earn a departure on, a new network yields to the regression.
        is_stranded = holds_out and not is_validated
        wanted = start.network.regression is not None and bool(
            settings.pretrained is None
            if is_stranded
            else settings.early_stopping and plan.is_whole
        )
        more = given if settings.refit else None
        table = TrainingRows(
            start, data, copies.keys, more, split, device, plan.n_visits, wanted
        )
        if is_stranded and not table.fits:
            warn_of_few_rows()
        start, (rows, valid) = table.model, table.sides(given)
        plan = plan_fit(settings, start, plan, rows, is_validated, copies.is_tiny)
        run = train(
            start, plan, rows, valid, table.fits, settings.callbacks, settings.verbose
        )
        if any(run.outcome.choice.departure):  # Else the network has no part.
            warn_if_cut_short(run, plan)
        model, net = calibrate(run, rows, valid), run.net
        if settings.refit and is_validated:
            rows, fits = (
                table.everything(),
                table.fits and (table.fits[1], table.fits[1]),
            )
            plan = plan_refit(plan, rows, run.outcome)
            again = train(start, plan, rows, None, fits, steering(settings.callbacks))
            model = replace(model, network=again.model.network)
            net, callbacks = make_net(model), net.callbacks_
            net.callbacks_ = callbacks
            split = Split([data.rows] * len(split.train), None, split.names)
    return _remembering(model, split), net


def fit_chunk(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    start, data, _, copies, *_ = reading
    split = split_rows(settings, start, data, copies, None, holds_out=False)
    with limit_threads(start.network.n_parameters // start.network.n_members):
        start, plan = plan_chunk(settings, start, data)
        table = TrainingRows(
            start, data, copies.keys, None, split, device, plan.n_visits, False
        )
        rows, _ = table.sides(None)
        run = train(
            table.model, plan, rows, None, None, settings.callbacks, settings.verbose
        )
        model = calibrate_chunk(run, rows, plan.weight_factor)
    return _remembering(model, split), run.net


def _remembering(model: Model, split: Split) -> Model:
    sides = remember(model.progress.sides, split.names, split.train, split.valid)
    return replace(model, progress=replace(model.progress, sides=sides))
