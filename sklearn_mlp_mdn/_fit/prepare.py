"""All that comes before training: the regression, the split, and each member's rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sklearn_mlp_mdn._fit.copies import in_random_order
from sklearn_mlp_mdn._fit.data import Data, Reading, TrainingData, to_rows
from sklearn_mlp_mdn._fit.dependence import has_wandering_input, with_runs
from sklearn_mlp_mdn._fit.levels import level_codes, with_level_inputs
from sklearn_mlp_mdn._fit.members import learnt_rows, split_members
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.split import warn_of_few_rows
from sklearn_mlp_mdn._model.findings import LEVELS, Familiarity
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.regression import Regression
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._regression.additive import Solved, solve_additive, with_kernel
from sklearn_mlp_mdn._regression.fit import Fit, Regressed, fit_members, follow_levels
from sklearn_mlp_mdn._regression.sample import Problems, keeps_regression
from sklearn_mlp_mdn._regression.uncertainty import posterior_of
from sklearn_mlp_mdn._training import Rows


class Regressions(NamedTuple):
    """What the network is compared with. The model has the regression on all rows."""

    # Each member's, on its training rows.
    of_members: Regression
    # Where the head gives no scales, those of the first validating member's regression,
    # and those of the model's.
    held_out_noise: tuple[float, ...]
    noise: tuple[float, ...]
    # If not, the network predicts alone, and the regression only says how unsure it is.
    is_blended: bool


class Prepared(NamedTuple):
    """A model of all the members that will train, and their rows."""

    model: Model
    data: TrainingData
    train: Rows
    valid: Rows | None = None
    # None if the network is compared with no regression.
    regressions: Regressions | None = None


def _is_blended(settings: SharedParameters) -> bool:
    if settings.blend_regression == "auto":
        return settings.pretrained is None
    return bool(settings.blend_regression)


def _has_regression(settings: SharedParameters, reading: Reading) -> bool:
    """A network that stands alone on a tiny table has no rows to compare the two on."""
    if reading.model.network.input_range is None or not settings.early_stopping:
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
    if is_wanted or table.sums or is_exposed:
        return solve_additive(table, n_visits)
    return None


def _updated(model: Model, regressed: Regressed) -> Model:
    """Take over what the regression has learnt."""
    learnt = regressed.model
    return replace(
        model,
        encoder=learnt.encoder,
        likelihood=learnt.likelihood,
        regression=learnt.regression,
        familiarity=None if regressed.fits else model.familiarity,
    )


def _stacked(fits: list[Fit]) -> Regression:
    """Return one regression with a member for each fit."""
    names = "weight", "constants", "level_variance"
    parts: Any = {
        n: torch.cat([getattr(fit.regression, n) for fit in fits]) for n in names
    }
    return replace(fits[0].regression, **parts)


@torch.no_grad()
def _started(model: Model, regression: Regression, adds_to_it: bool) -> Model:
    """Set an untrained network's head from its members' regressions, where that helps.

    A network that ``adds_to_it`` has only the regression's residuals to learn.
    """
    bias, layout = model.network.head.bias, model.likelihood.layout
    if adds_to_it:
        bias.copy_(regression.constants)
        return replace(model, offset=1.0)
    if model.likelihood.has_factors:  # Else the two could cancel in a blend.
        layout.split(bias).others.copy_(layout.split(regression.constants).others)
    return model


def _with_posterior(model: Model, solved: Solved, data: TrainingData) -> Model:
    """Give the regression its posterior, with the rows of a unit as a cluster."""
    assert model.regression is not None
    if (found := posterior_of(solved, data.units[data.rows])) is None:
        return model
    posterior, novelties = found
    return replace(
        model,
        regression=replace(model.regression, posterior=posterior),
        familiarity=Familiarity(np.quantile(novelties, LEVELS)),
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
    keeps = keeps_regression(model, len(rows), is_chunk=False)
    has_regression = _has_regression(settings, reading) and not keeps
    if has_regression or model.network.input_range is None:
        model = model.for_new_regression()
    else:
        model = model.with_blend_in_head()

    # The additive terms' residuals show whether rows are related that nobody declared.
    table = Problems.of(model, rows, levels, accumulates=False)
    is_declared = not (given is data.groups is settings.validation_split is None)
    is_random = settings.early_stopping and not (is_declared or data.is_tiny)
    may_be_serial = is_random and has_wandering_input(model, data)
    solved = None if keeps else _solve(table, n_visits, has_regression or may_be_serial)
    if solved and may_be_serial:
        data = with_runs(data, solved.residuals())

    # The split keeps relatives together.
    model, splits = split_members(settings, Reading(model, data, given))
    trains, held = [s.train for s in splits], [s for s in splits if len(s.valid)]
    are_related = is_declared or data.unit_kind == "run"

    # Each member gets the regression of its own training rows.
    if solved and has_regression:
        solved = with_kernel(solved, held if are_related else [])
    regressed = fit_members(solved, trains) if solved else follow_levels(table, trains)
    model = _updated(model, regressed)
    train = with_level_inputs(rows.of(trains), model, levels, regressed.effects)
    valid = replace(
        train.of([s.valid for s in splits]), are_related=are_related and not given
    )
    if not (solved and has_regression):
        if settings.early_stopping and not held:
            warn_of_few_rows()
        return Prepared(model, data, train, valid if held else None)

    of_members, is_blended = _stacked(regressed.fits), _is_blended(settings)
    if not model.progress.n_steps:
        model = _started(model, of_members, is_blended and solved.explains_far_values())
    noise = regressed.fits[valid.first_member if held else 0].noise_scale
    regressions = Regressions(of_members, noise, regressed.noise_scale, is_blended)
    model = _with_posterior(model, solved, data)
    return Prepared(model, data, train, valid if held else None, regressions)


def prepare_chunk(reading: Reading, device: torch.device, n_visits: int) -> Prepared:
    """Every member trains on every row, and the rows add to their levels' effects."""
    model, data = reading.model, reading.data
    rows, levels = to_rows(model, [data], device), level_codes(model, data)
    trains = [data.rows] * model.network.n_members
    table = Problems.of(model, rows, levels, accumulates=True)
    keeps = keeps_regression(model, len(rows), is_chunk=True)
    solved = None if keeps else _solve(table, n_visits, is_wanted=False)
    regressed = fit_members(solved, trains) if solved else follow_levels(table, trains)
    progress = replace(model.progress, split=SplitRecord())
    model = replace(_updated(model, regressed), progress=progress)
    return Prepared(
        model,
        data,
        with_level_inputs(rows.of(trains), model, levels, regressed.effects),
    )
