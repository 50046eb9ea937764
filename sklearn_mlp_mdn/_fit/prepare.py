"""All that comes before training: the regression, the split, and each member's rows."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn._fit.blend import (
    blended,
    start_factors,
    start_from_regression,
)
from sklearn_mlp_mdn._fit.copies import in_random_order
from sklearn_mlp_mdn._fit.data import Data, Reading, TrainingData, to_rows
from sklearn_mlp_mdn._fit.dependence import has_wandering_input, with_runs
from sklearn_mlp_mdn._fit.levels import level_codes, with_level_inputs
from sklearn_mlp_mdn._fit.members import learnt_rows, split_members
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.split import warn_of_few_rows
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._regression.additive import Solved, solve_additive, with_kernel
from sklearn_mlp_mdn._regression.fit import Fit, fit_members, follow_levels
from sklearn_mlp_mdn._regression.sample import Problems
from sklearn_mlp_mdn._regression.uncertainty import posterior_of
from sklearn_mlp_mdn._training import Rows


class Regression(NamedTuple):
    """The regression on all the rows, on each member's, and the former's posterior."""

    whole: Fit
    fits: list[Fit]
    posterior: dict[str, Tensor]
    # If not, the network predicts alone, and the regression only says how unsure it is.
    is_blended: bool


class Prepared(NamedTuple):
    """A model of all the members that will train, and their rows."""

    model: Model
    data: TrainingData
    train: Rows
    valid: Rows | None = None
    # None if the network stands alone.
    regression: Regression | None = None


def _is_blended(settings: SharedParameters) -> bool:
    if settings.blend_regression == "auto":
        return settings.pretrained is None
    return bool(settings.blend_regression)


def _has_regression(settings: SharedParameters, reading: Reading) -> bool:
    """A network that stands alone on a tiny table has no rows to compare the two on."""
    if reading.model.network.regression is None or not settings.early_stopping:
        if settings.blend_regression in (True,):
            raise ValueError(
                "blend_regression=True needs early_stopping=True, and a network that "
                'is neither affine nor the textbook one. Leave it at "auto".'
            )
        return False
    return (
        _is_blended(settings) or not reading.data.is_tiny or bool(reading.given_valid)
    )


def _solve(table: Problems, n_visits: int, is_wanted: bool) -> Solved | None:
    """Levels' effects and a new model's exposure need the regression too."""
    model = table.model
    is_exposed = model.exposure_column is not None and not model.progress.n_steps
    if model.trend is None and (is_wanted or table.sums or is_exposed):
        return solve_additive(table, n_visits)
    return None


def _updated(model: Model, regressed: Model) -> Model:
    """Take over what the regression has learnt."""
    return replace(
        model,
        encoder=regressed.encoder,
        likelihood=regressed.likelihood,
        trend=regressed.trend or model.trend,
    )


def prepare_table(
    settings: SharedParameters, reading: Reading, device: torch.device, n_visits: int
) -> Prepared:
    """The network will see ``n_visits`` rows, which bounds the regression's work."""
    model, data, given = reading
    data = in_random_order(model, data)
    reading = Reading(model, data, given)
    tables: list[Data] = [data, given] if given else [data]
    rows = to_rows(model, tables, device).of([learnt_rows(settings, reading)])
    levels = level_codes(model, data, given)

    # The additive terms' residuals show whether rows are related that nobody declared.
    table = Problems.of(model, rows, levels, accumulates=False)
    has_regression = _has_regression(settings, reading) and table.model.trend is None
    is_declared = not (given is data.groups is settings.validation_split is None)
    is_random = settings.early_stopping and not (is_declared or data.is_tiny)
    may_be_serial = is_random and has_wandering_input(model, data)
    solved = _solve(table, n_visits, has_regression or may_be_serial)
    if solved and may_be_serial:
        data = with_runs(data, solved.residuals())

    # The split keeps relatives together.
    if model.network.regression and not has_regression:
        model = replace(model, trained=None)
    model, splits = split_members(settings, Reading(model, data, given))
    trains, held = [s.train for s in splits], [s for s in splits if len(s.valid)]
    are_related = is_declared or data.unit_kind == "run"

    # Each member gets the regression of its own training rows.
    if solved and has_regression:
        solved = with_kernel(solved, held if are_related else [])
    regressed = fit_members(solved, trains) if solved else follow_levels(table, trains)
    model = _updated(model, regressed.model)
    train = with_level_inputs(rows.of(trains), model, levels, regressed.effects)
    valid = replace(
        train.of([s.valid for s in splits]), are_related=are_related and not given
    )
    if not (solved and has_regression and regressed.whole and regressed.fits):
        if settings.early_stopping and not held:
            warn_of_few_rows()
        return Prepared(model, data, train, valid if held else None)
    network = blended(model.network, regressed.fits, 1.0)
    if not model.progress.n_steps:
        if _is_blended(settings) and solved.explains_far_values():
            start_from_regression(network, regressed.fits)
        elif model.likelihood.has_factors:
            start_factors(network, regressed.fits)
    return Prepared(
        replace(model, network=network),
        data,
        train,
        valid if held else None,
        Regression(
            regressed.whole,
            regressed.fits,
            posterior_of(solved, data.units[data.rows]),
            _is_blended(settings),
        ),
    )


def prepare_chunk(reading: Reading, device: torch.device, n_visits: int) -> Prepared:
    """Every member trains on every row, and the rows add to their levels' effects."""
    model, data = replace(reading.model, trained=None), reading.data
    rows, levels = to_rows(model, [data], device), level_codes(model, data)
    trains = [data.rows] * model.network.n_members
    table = Problems.of(model, rows, levels, accumulates=True)
    solved = _solve(table, n_visits, is_wanted=False)
    regressed = fit_members(solved, trains) if solved else follow_levels(table, trains)
    progress = replace(model.progress, split=SplitRecord())
    model = replace(_updated(model, regressed.model), progress=progress)
    return Prepared(
        model,
        data,
        with_level_inputs(rows.of(trains), model, levels, regressed.effects),
    )
