"""The steps of ``fit`` and of ``partial_fit`` in order, once the rows are read."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_mlp_mdn._fit.blend import NETWORK, REGRESSION, blended
from sklearn_mlp_mdn._fit.calibrate import as_chosen, calibrate_chunk, choose
from sklearn_mlp_mdn._fit.data import to_rows
from sklearn_mlp_mdn._fit.dependence import (
    find_runs,
    has_wandering_input,
    warn_of_groups,
)
from sklearn_mlp_mdn._fit.levels import level_codes, with_level_inputs
from sklearn_mlp_mdn._fit.members import learnt_rows, split_members, with_members
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.plan import plan_chunk, plan_fit, plan_length
from sklearn_mlp_mdn._fit.reading import Reading
from sklearn_mlp_mdn._fit.sides import identify, remember
from sklearn_mlp_mdn._fit.split import Split, warn_of_few_rows
from sklearn_mlp_mdn._fit.totals import match_totals
from sklearn_mlp_mdn._fit.train import Run, fitted_net, train, warn_if_cut_short
from sklearn_mlp_mdn._model.model import Model, Sides
from sklearn_mlp_mdn._regression.fit import regress
from sklearn_mlp_mdn._training import Net
from sklearn_mlp_mdn._utils.arrays import Array


def fit_table(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    """Regress, split, train, blend and calibrate, and match the totals."""
    start, data, _, copies, given, groups = reading
    n_kept, tables = start.network.n_members, [data, *([given] if given else [])]
    rows = to_rows(start, tables, device).of([learnt_rows(settings, reading)])
    levels = level_codes(start, tables, copies)
    plan = plan_length(settings, start, len(data.rows), copies.is_tiny)

    is_declared = not (given is groups is settings.validation_split is None)
    is_random = settings.early_stopping and not (is_declared or copies.is_tiny)
    may_be_serial = is_random and has_wandering_input(start, data)
    blends = start.network.regression is not None and settings.early_stopping
    blends &= not (copies.is_tiny and given is None and settings.pretrained is not None)
    regression = regress(start, rows, levels, plan.n_visits, blends or may_be_serial)
    runs = None
    if is_random and regression.residuals is not None:
        runs = find_runs(regression.residuals) if may_be_serial else None
        if runs is None:
            warn_of_groups(start, data, regression.residuals)

    names = identify(data, copies, groups)
    members, splits = split_members(settings, reading, names, runs)
    start = with_members(regression.model, members)
    own = [regression.on(split.train) for split in splits]
    fits = [fit for fit, _ in own if fit] if blends else None
    rows = rows.of([split.train for split in splits])
    rows = with_level_inputs(rows, start, levels, [effects for _, effects in own])
    valid = None
    if len(splits[-1].valid):
        are_related = given is None and (is_declared or runs is not None)
        valid = replace(rows.of([s.valid for s in splits]), are_related=are_related)
    elif settings.early_stopping and not fits:
        warn_of_few_rows()

    if fits:
        start = replace(start, network=blended(start.network, fits, NETWORK))
    plan = plan_fit(settings, start, plan, rows, valid is not None, copies.is_tiny)
    # Rows that were given or chosen to validate also test the model beyond its range.
    in_range = (
        rows
        if given or settings.validation_split
        else rows.of([data.rows] * len(splits))
    )
    run = train(settings, start, plan, rows, valid, in_range)

    choice = choose(run, rows, valid, fits)
    if departs := choice.departure != REGRESSION:
        warn_if_cut_short(run, plan)
    model = as_chosen(run.model, n_kept, choice, regression.fit if fits else None)
    if fits:
        model = match_totals(model, data, departs)
    if valid:
        score = -choice.loss
        if given and len(splits) == n_kept and fits:
            values = model.log_likelihood(given.matrix[given.rows], given.y[given.rows])
            score = float(np.average(values, weights=given.weights[given.rows]))
        model = _with_score(model, run, score)
    model = _remembering(model, names, splits, runs is not None)
    return model, fitted_net(model, run.net)


def fit_chunk(
    settings: SharedParameters, reading: Reading, device: torch.device
) -> tuple[Model, Net]:
    """Make one pass, with nothing held out."""
    start, data, _, copies, *_ = reading
    n_kept, sides = start.network.n_members, start.progress.sides
    progress = replace(start.progress, sides=Sides(sides.seen, sides.held[:n_kept]))
    start, plan = plan_chunk(
        settings, replace(start, judges=None, progress=progress), data
    )
    rows, levels = to_rows(start, [data], device), level_codes(start, [data], copies)
    start = regress(start, rows, levels, plan.n_visits, False, accumulates=True).model
    rows = rows.of([data.rows] * n_kept)
    rows = with_level_inputs(rows, start, levels, [None] * n_kept)
    run = train(settings, start, plan, rows, None, rows)
    model = calibrate_chunk(run.model, rows, plan.weight_factor)
    splits = [Split(data.rows, data.rows[:0])] * n_kept
    return _remembering(model, identify(data, copies, None), splits, False), run.net


def _with_score(model: Model, run: Run, score: float) -> Model:
    """Give the kept epoch the finished model's score, and no other epoch a better."""
    history, n_epochs = (
        [dict(epoch) for epoch in model.progress.history],
        run.outcome.n_epochs,
    )
    for epoch in history[-n_epochs:]:
        epoch["valid_loss"] = max(epoch["valid_loss"], -score)
    history[run.outcome.kept_epoch - n_epochs - 1]["valid_loss"] = -score
    progress = replace(model.progress, history=history, validation_score=score)
    return replace(model, progress=progress)


def _remembering(
    model: Model, names: Array, splits: list[Split], has_runs: bool
) -> Model:
    sides = remember(model.progress.sides, names, splits)
    return replace(
        model, progress=replace(model.progress, sides=sides, has_runs=has_runs)
    )
