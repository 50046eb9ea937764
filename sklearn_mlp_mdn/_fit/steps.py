"""The steps of ``fit`` and of ``partial_fit`` in order, once the rows are read."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_mlp_mdn._fit.blend import NETWORK, REGRESSION, blended
from sklearn_mlp_mdn._fit.calibrate import (
    calibrate_chunk,
    choose,
    kept_blend,
    kept_network,
)
from sklearn_mlp_mdn._fit.data import to_rows
from sklearn_mlp_mdn._fit.dependence import (
    find_runs,
    has_wandering_input,
    warn_of_groups,
)
from sklearn_mlp_mdn._fit.importance import measure_importance
from sklearn_mlp_mdn._fit.levels import level_codes, with_level_inputs
from sklearn_mlp_mdn._fit.members import (
    learnt_rows,
    split_members,
    with_members,
    without_folds,
)
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.plan import plan_chunk, plan_fit, plan_length
from sklearn_mlp_mdn._fit.reading import Reading
from sklearn_mlp_mdn._fit.sides import identify, remember
from sklearn_mlp_mdn._fit.split import Split, warn_of_few_rows
from sklearn_mlp_mdn._fit.totals import match_totals
from sklearn_mlp_mdn._fit.train import Run, fitted_net, train, warn_if_cut_short
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._regression.additive import Solved, solve_additive, with_kernel
from sklearn_mlp_mdn._regression.fit import fit_members, follow_levels, posterior_of
from sklearn_mlp_mdn._regression.sample import Problems
from sklearn_mlp_mdn._training import Net, Plan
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

    # Regress, and find out whether the rows are related.
    table = Problems.of(start, rows, levels, accumulates=False)
    is_declared = not (given is groups is settings.validation_split is None)
    is_random = settings.early_stopping and not (is_declared or copies.is_tiny)
    may_be_serial = is_random and has_wandering_input(start, data)
    blends = _blends(settings, reading) and table.model.trend is None
    solved = _solve(table, plan, is_wanted=blends or may_be_serial)
    runs = None
    if solved and is_random:
        runs = find_runs(solved.residuals()) if may_be_serial else None
        if runs is None:
            warn_of_groups(start, data, solved.residuals())
    are_related = is_declared or runs is not None

    # Split, and give each member a regression on its own rows.
    if start.network.regression and not blends:
        start = without_folds(start)
    names = identify(data, copies, groups)
    members, splits = split_members(
        settings, reading._replace(model=start), names, runs
    )
    if solved and blends:
        held = [split for split in splits if len(split.valid) and are_related]
        solved = with_kernel(solved, held)
    trains = [split.train for split in splits]
    regressed = fit_members(solved, trains) if solved else follow_levels(table, trains)
    start = with_members(_regressed(start, regressed.model), members)
    rows = with_level_inputs(rows.of(trains), start, levels, regressed.effects)
    fits, valid = regressed.fits if blends else None, None
    if len(splits[-1].valid):
        valid = rows.of([split.valid for split in splits])
        valid = replace(valid, are_related=are_related and given is None)
    elif settings.early_stopping and not fits:
        warn_of_few_rows()

    # Train. Rows that were chosen to validate also test the model beyond its range.
    if fits:
        start = replace(start, network=blended(start.network, fits, NETWORK))
    plan = plan_fit(settings, start, plan, rows, valid is not None, copies.is_tiny)
    is_chosen = given or settings.validation_split is not None
    in_range = rows if is_chosen else rows.of([data.rows] * len(splits))
    run = train(settings, start, plan, rows, valid, in_range)

    # Blend and calibrate.
    choice = choose(run, rows, valid, fits)
    if departs := choice.departure != REGRESSION:
        warn_if_cut_short(run, plan)
    if solved and fits and regressed.whole:
        network = blended(run.model.network, fits, choice.departure)
        importance = measure_importance(
            start, network, choice.calibration, rows, valid or rows
        )
        model = kept_blend(
            run.model, n_kept, choice, regressed.whole, posterior_of(solved), importance
        )
        model = match_totals(model, data, departs)
    else:
        model = kept_network(run.model, n_kept, choice)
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
    start, plan = plan_chunk(settings, without_folds(start), data)
    rows, levels = to_rows(start, [data], device), level_codes(start, [data], copies)
    table, trains = Problems.of(start, rows, levels, True), [data.rows] * plan.n_kept
    solved = _solve(table, plan, is_wanted=False)
    regressed = fit_members(solved, trains) if solved else follow_levels(table, trains)
    start = _regressed(start, regressed.model)
    rows = with_level_inputs(rows.of(trains), start, levels, regressed.effects)
    run = train(settings, start, plan, rows, None, rows)
    model = calibrate_chunk(run.model, rows, plan.weight_factor)
    splits = [Split(data.rows, data.rows[:0])] * plan.n_kept
    return _remembering(model, identify(data, copies, None), splits, False), run.net


def _blends(settings: SharedParameters, reading: Reading) -> bool:
    """With no rows to judge by, a pretrained network does not yield to a regression."""
    is_unjudged = reading.copies.is_tiny and reading.given_valid is None
    return (
        reading.model.network.regression is not None
        and bool(settings.early_stopping)
        and not (is_unjudged and settings.pretrained is not None)
    )


def _solve(table: Problems, plan: Plan, is_wanted: bool) -> Solved | None:
    """Levels' effects and an exposure's law need the regression too."""
    model = table.model
    is_needed = table.sums or (
        model.exposure_column is not None and not model.progress.n_steps
    )
    if model.trend is None and (is_wanted or is_needed):
        return solve_additive(table, plan.n_visits)
    return None


def _regressed(model: Model, other: Model) -> Model:
    """Take over what the regression has learnt."""
    trend = other.trend or model.trend
    return replace(
        model, encoder=other.encoder, likelihood=other.likelihood, trend=trend
    )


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
