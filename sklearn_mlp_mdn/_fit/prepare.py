"""Everything before training: the regression, the split, and each member's rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sklearn_mlp_mdn._data.effects import LevelCodes
from sklearn_mlp_mdn._fit.copies import sort_by_hash
from sklearn_mlp_mdn._fit.data import Reading, TrainingData, to_rows
from sklearn_mlp_mdn._fit.dependence import has_autocorrelated_input, with_runs
from sklearn_mlp_mdn._fit.levels import level_codes, with_level_inputs
from sklearn_mlp_mdn._fit.members import learnt_rows, split_members
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.split import warn_of_few_rows
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.regression import Regression
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._regression.additive import SampleFit, select_terms, solve_additive
from sklearn_mlp_mdn._regression.fit import (
    Fit,
    RegressionResults,
    fit_level_effects,
    fit_members,
)
from sklearn_mlp_mdn._regression.outliers import Outliers, judge_outliers
from sklearn_mlp_mdn._regression.sample import Problems, keeps_regression
from sklearn_mlp_mdn._regression.uncertainty import stored_posterior
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.evaluation import initial_calibration, null_outputs


class Regressions(NamedTuple):
    """The regressions that the network is compared with on held-out rows.

    The final one, which is fitted on all the rows, is in the `Model`.
    """

    # One for each member, fitted on its training rows.
    of_members: Regression
    # For a likelihood with constant noise, its scales: in the regression of the first
    # member that holds rows out, and in the final regression.
    held_out_noise: tuple[float, ...]
    noise: tuple[float, ...]
    # If False, the network predicts alone, and the regression only supplies the
    # posterior variance.
    is_blended: bool
    outliers: Outliers


class Prepared(NamedTuple):
    """What training starts from: a model of all the members, and their rows."""

    model: Model
    data: TrainingData
    train: Rows
    valid: Rows | None = None
    # None if the network is compared with no regression.
    regressions: Regressions | None = None
    # False if the user has given or chosen the validation rows.
    has_default_split: bool = False


def _is_blended(settings: SharedParameters) -> bool:
    if settings.blend_regression == "auto":
        return settings.pretrained is None
    return bool(settings.blend_regression)


def _has_regression(settings: SharedParameters, reading: Reading) -> bool:
    """Tell whether the network will be compared with a regression.

    It is not under ``blend_regression=False`` on a tiny table, which has no rows to
    compare them on.
    """
    if reading.model.network.is_plain or not settings.early_stopping:
        if settings.blend_regression in (True,):
            raise ValueError(
                "blend_regression=True needs early_stopping=True, and a network that "
                'is neither affine nor the textbook one. Leave it at "auto".'
            )
        return False
    return (
        _is_blended(settings) or not reading.data.is_tiny or bool(reading.given_valid)
    )


def _solve(problems: Problems, n_visits: int, is_wanted: bool) -> SampleFit | None:
    """Solve the additive regression if it ``is_wanted`` or needed, else return None.

    The levels' effects need it, and so does a new model's exposure.
    """
    model = problems.model
    is_exposed = model.exposure_column is not None and not model.progress.n_steps
    if is_wanted or problems.sums or is_exposed:
        return solve_additive(problems, n_visits)
    return None


def _fit_members(
    model: Model,
    problems: Problems,
    solution: SampleFit | None,
    rows: Rows,
    levels: LevelCodes | None,
) -> tuple[Model, Rows, RegressionResults]:
    """Fit each member's regression and levels' effects on its training ``rows``.

    Return the updated model, the rows with the effects among their inputs, and the
    fits. Without a ``solution``, the earlier regression stays and only its effects are
    updated.
    """
    if solution:
        regressed = fit_members(solution, list(rows.members))
    else:
        regressed = fit_level_effects(problems, list(rows.members))
    learnt = regressed.model
    model = replace(
        model,
        encoder=learnt.encoder,
        likelihood=learnt.likelihood,
        regression=learnt.regression,
        familiarity=None if regressed.fits else model.familiarity,
    )
    return model, with_level_inputs(rows, model, levels, regressed.effects), regressed


def _stacked(fits: list[Fit]) -> Regression:
    """Return one regression with a member for each fit."""
    names = "weight", "constants", "level_variance"
    parts: Any = {
        n: torch.cat([getattr(fit.regression, n) for fit in fits]) for n in names
    }
    return replace(fits[0].regression, **parts)


@torch.no_grad()
def _with_initial_head_bias(
    model: Model, rows: Rows, regressions: Regressions | None = None
) -> Model:
    """Set an untrained head's bias, so that it describes y while ignoring X.

    A mixture starts a component at y's outliers, and learns in which rows it has
    weight. It keeps a little in every row, which would swamp the small rows of a long
    tail. So ``rows`` should leave out the outliers whose inputs are extreme too.

    A network underfits a large effect that appears in only a few outliers. If the
    regression predicts those closely, the network is trained as a correction to it.
    """
    if model.progress.n_steps:
        return model
    likelihood, bias = model.likelihood, model.network.head.bias
    model = replace(model, calibration=initial_calibration(likelihood, rows))
    if regressions and regressions.is_blended and regressions.outliers.are_predicted:
        bias.copy_(regressions.of_members.constants)
        return replace(model, offset=1.0)
    bias.copy_(torch.tensor(null_outputs(likelihood, rows))[:, None])
    # Covariance factors that start apart could cancel in a blend.
    if regressions and likelihood.has_factors:
        factors = likelihood.layout.split(regressions.of_members.constants).others
        likelihood.layout.split(bias).others.copy_(factors)
    return model


def _with_posterior(model: Model, solution: SampleFit, data: TrainingData) -> Model:
    """Add the regression's posterior, which treats the rows of a unit as a cluster."""
    assert model.regression is not None
    if (found := stored_posterior(solution, data.units[data.rows])) is None:
        return model
    posterior, familiarity = found
    regression = replace(model.regression, posterior=posterior)
    return replace(model, regression=regression, familiarity=familiarity)


def prepare_table(
    settings: SharedParameters, reading: Reading, device: torch.device, n_visits: int
) -> Prepared:
    """Fit the regression, split the rows, and fit each member's regression.

    ``n_visits`` is the number of rows that the network will process over all epochs. It
    bounds the work that is spent on the regression.
    """
    model, data, given = reading
    data = sort_by_hash(model, data)
    reading = Reading(model, data, given)
    rows = to_rows(model, data, given, device).of([learnt_rows(settings, reading)])
    levels = level_codes(model, data, given)
    keeps_earlier = keeps_regression(model, len(rows), is_chunk=False)
    has_regression = _has_regression(settings, reading) and not keeps_earlier
    if has_regression or model.network.is_plain:
        model = model.for_new_regression()
    else:
        model = model.with_blend_in_head()

    # 1. Fit the additive regression. Its residuals reveal any serial correlation.
    problems = Problems.of(model, rows, levels, accumulates=False)
    has_default_split = given is None and settings.validation_split is None
    has_groups_or_split = not has_default_split or data.groups is not None
    looks_for_runs = settings.early_stopping and not (
        has_groups_or_split or data.is_tiny
    )
    may_be_serial = looks_for_runs and has_autocorrelated_input(model, data)
    is_wanted = has_regression or may_be_serial
    solution = None if keeps_earlier else _solve(problems, n_visits, is_wanted)
    if solution and may_be_serial:
        data = with_runs(data, solution.residuals())

    # 2. Split the rows, and keep each unit on one side.
    model, splits = split_members(settings, Reading(model, data, given))
    rows = rows.of([split.train for split in splits])
    validating = [split for split in splits if len(split.valid)]
    are_related = has_groups_or_split or data.unit_kind == "run"

    # 3. Fit each member's regression on its training rows.
    if solution and has_regression:
        solution = select_terms(solution, validating if are_related else [])
    model, train, regressed = _fit_members(model, problems, solution, rows, levels)
    valid = replace(
        train.of([s.valid for s in splits]), are_related=are_related and not given
    )
    regressions, usual_rows = None, problems.rows
    if solution and has_regression:
        of_members, is_blended = _stacked(regressed.fits), _is_blended(settings)
        noise = regressed.fits[valid.first_member if validating else 0].noise_scale
        outliers = judge_outliers(solution)
        regressions = Regressions(
            of_members, noise, regressed.noise_scale, is_blended, outliers
        )
        usual_rows = np.setdiff1d(usual_rows, outliers.tail_rows)
        model = _with_posterior(model, solution, data)
    elif settings.early_stopping and not validating:
        warn_of_few_rows()
    model = _with_initial_head_bias(model, rows.of([usual_rows]), regressions)
    held_out = valid if validating else None
    return Prepared(model, data, train, held_out, regressions, has_default_split)


def prepare_chunk(reading: Reading, device: torch.device, n_visits: int) -> Prepared:
    """Give every member all the rows of a chunk, and update the levels' effects."""
    model, data = reading.model, reading.data
    rows, levels = to_rows(model, data, None, device), level_codes(model, data)
    problems = Problems.of(model, rows, levels, accumulates=True)
    keeps_earlier = keeps_regression(model, len(rows), is_chunk=True)
    solution = None if keeps_earlier else _solve(problems, n_visits, is_wanted=False)
    rows = rows.of([data.rows] * model.network.n_members)
    model, train, _ = _fit_members(model, problems, solution, rows, levels)
    model = _with_initial_head_bias(model, rows)
    progress = replace(model.progress, split=SplitRecord())
    return Prepared(replace(model, progress=progress), data, train)
