"""The steps of ``fit`` and of ``partial_fit`` in order, once the rows are read."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from sklearn_mlp_mdn._fit.calibrate import calibrate, calibrate_chunk
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.encode import to_rows
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.plan import plan_chunk, plan_fit, plan_refit
from sklearn_mlp_mdn._fit.sides import remember
from sklearn_mlp_mdn._fit.split import Split, split_rows
from sklearn_mlp_mdn._fit.train import make_net, train, warn_if_cut_short
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Net, Rows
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
    start, data, _, copies, given_valid, groups = reading
    holds_out = settings.early_stopping and given_valid is None
    split = split_rows(settings, start, data, copies, groups, holds_out)
    start, rows, valid = to_rows(settings, start, data, given_valid, split, device)
    with limit_threads(start.network.n_parameters // start.network.n_members):
        plan = plan_fit(settings, start, rows, valid is not None, copies.is_tiny)
        run = train(start, plan, rows, valid, settings.callbacks, settings.verbose)
        warn_if_cut_short(run, plan)
        model, net = calibrate(run, rows, valid), run.net
        if settings.refit and valid is not None:
            rows = _all_rows(reading, rows, valid)
            plan = plan_refit(plan, rows, run.outcome)
            again = train(start, plan, rows, None, steering(settings.callbacks))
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
    start, rows, _ = to_rows(settings, start, data, None, split, device)
    with limit_threads(start.network.n_parameters // start.network.n_members):
        plan = plan_chunk(settings, start, rows)
        run = train(start, plan, rows, None, settings.callbacks, settings.verbose)
        model = calibrate_chunk(run, rows)
    return _remembering(model, split), run.net


def _all_rows(reading: Reading, rows: Rows, valid: Rows) -> Rows:
    data, given, source = reading.data, reading.given_valid, rows.source
    everything = data.rows
    if given is not None:
        # Each source has its weights in units of its own greatest.
        ratio = given.weights.max() / data.weights.max()
        source = source.join(
            valid.source._replace(weights=ratio * valid.source.weights)
        )
        everything = np.concatenate([data.rows, len(data.y) + given.rows])
    return Rows(source, [everything] * len(rows.members))


def _remembering(model: Model, split: Split) -> Model:
    sides = remember(model.progress.sides, split.names, split.train, split.valid)
    return replace(model, progress=replace(model.progress, sides=sides))
