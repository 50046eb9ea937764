"""Fit the additive regression to a table: on all its rows, and on each member's."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import PRIOR_SCALE, Effects, LevelCodes, LevelSums
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._likelihoods import Calibration, Widening
from sklearn_mlp_mdn._model.model import Model, Trend
from sklearn_mlp_mdn._model.network.regression import Basis, Terms
from sklearn_mlp_mdn._regression.design import Design
from sklearn_mlp_mdn._regression.exposure import fit_exposure
from sklearn_mlp_mdn._regression.levels import cross_fit, known_levels, settle_effects
from sklearn_mlp_mdn._regression.monotone import held_in_order
from sklearn_mlp_mdn._regression.objective import Parameters, Problem
from sklearn_mlp_mdn._regression.sample import Problems, null_outputs_of, sample_problem
from sklearn_mlp_mdn._regression.solver import Solution, solve, solve_again
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array


class Fit(NamedTuple):
    """One regression, in the terms of the network that will hold it."""

    warp: Tensor
    weight: Tensor  # (predictors, terms)
    # From the levels' inputs to the variance of their effects: (predictors, inputs).
    level_variance: Tensor
    # The outputs that are no predictors, in the head's layout: (1, outputs, 1).
    constants: Tensor
    calibration: Calibration


class Regressed(NamedTuple):
    """The model with its new trend and effects, and what the other steps need."""

    model: Model
    # None if there is no regression, or an earlier call's stays.
    fit: Fit | None = None
    # Fits some of the rows, under the same penalties.
    on: Callable[[Array], tuple[Fit | None, Effects | None]] = lambda rows: (None, None)
    # ``(rows, predictors)``. They are 0 in a row that the regression has not seen.
    residuals: Array | None = None


def choose_basis(encoder: Encoder, n_rows: int, signs: tuple[int, ...]) -> Basis:
    n_continuous = encoder.n_continuous
    return Basis(
        encoder.n_inputs,
        n_continuous,
        recipe.degree(n_rows, n_continuous),
        recipe.n_shapes(n_continuous),
        bool(encoder.compress),
        encoder.effects.n_inputs if encoder.effects else 0,
        signs,
    )


def _of_levels(table: Problems, effects: Effects) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights of the levels' inputs in the predictors and in their variance,
    and the mean of that variance over the rows.
    """
    directions = table.directions
    if directions is None:
        directions = torch.eye(
            table.likelihood.layout.n_predictors, dtype=torch.float64
        )
    weights, variances, usual = [], [], directions.new_zeros(len(directions))
    for sums in effects.sums:
        prior = directions.square() @ torch.from_numpy(1 / sums.penalty) / PRIOR_SCALE
        size = directions.shape[1]
        weights.append(pad(directions, (0, sums.n_inputs - size)))
        variances.append(pad(prior[:, None], (size, sums.n_inputs - size - 1)))
        counts = sums.counts[-1, :, 0] + 1e-12
        usual += prior * np.average(sums.table[:, size], weights=counts)
    return torch.cat(weights, 1), torch.cat(variances, 1), usual


def _to_fit(
    table: Problems, design: Design, solution: Solution, effects: Effects | None
) -> Fit:
    """Put a solution in the network's terms, and widen it by its own uncertainty."""
    posterior, basis = solution.posterior, design.terms.basis
    weight = design.of_terms(solution.parameters.coefficients)
    of_levels = weight.new_zeros(len(weight), basis.n_level_inputs)
    usual_of_levels = weight.new_zeros(len(weight))
    if effects:
        last = slice(1 + basis.n_inputs - basis.n_level_inputs, 1 + basis.n_inputs)
        weight[:, last], of_levels, usual_of_levels = _of_levels(table, effects)

    # A row's predictors have this variance when it is left out.
    curvature = posterior.curvature.sum(1) / posterior.problem.weights.sum()
    leverage = posterior.leverages().clamp(max=0.9)
    variance = leverage / (1 - leverage) / curvature.clamp(min=1e-12)
    outputs = torch.cat([torch.zeros_like(variance), solution.parameters.constants])

    def widened(variance: Tensor) -> Tensor:
        widening = Widening.of_doubt(variance.view(1, -1, 1))
        return table.likelihood.widened(outputs.view(1, -1, 1), widening)

    likelihood = table.model.likelihood
    return Fit(
        design.terms.warp,
        weight,
        of_levels,
        likelihood.from_simplest(widened(variance)),
        likelihood.calibration_from_simplest(widened(variance + usual_of_levels)),
    )


def _earlier_sums(
    model: Model, levels: LevelCodes | None, accumulates: bool
) -> list[LevelSums]:
    """Unless the rows add to what was known of their levels, they replace it."""
    effects = model.encoder.effects
    if effects is None or levels is None:
        return []
    forget = levels.codes[: 0 if accumulates else None].T
    return [
        sums.resized(model.schema.levels[j].unseen, codes)
        for sums, j, codes in zip(
            effects.sums, effects.columns.tolist(), forget, strict=True
        )
    ]


def _learn_effects(
    table: Problems,
    problem: Problem,
    start: Parameters,
    sums: list[LevelSums],
    penalties: list[Tensor],
) -> Effects:
    effects, levels = table.model.encoder.effects, table.levels
    assert effects is not None
    assert levels is not None
    sums = cross_fit(problem, start, sums, penalties, torch.from_numpy(levels.folds))
    return replace(effects, sums=sums)


def _with_effects(model: Model, effects: Effects | None) -> Model:
    if effects is None:
        return model
    return replace(model, encoder=replace(model.encoder, effects=effects))


def _fit_all_terms(table: Problems, sums: list[LevelSums], n_visits: int) -> Regressed:
    model = table.model
    basis = model.network.basis or choose_basis(
        model.encoder, 0, model.network.architecture.signs
    )
    design, problem, positions = sample_problem(table, basis, n_visits)
    free = solve(problem, design, null_outputs_of(problem), known_levels(sums))
    if model.exposure_column is not None and not model.progress.n_steps:
        law = fit_exposure(problem, free)
        table.likelihood = table.likelihood.exposed_as(**law)
        model = replace(model, likelihood=model.likelihood.exposed_as(**law))
        problem = replace(problem, likelihood=table.likelihood)
        if law:
            free = solve(problem, design, null_outputs_of(problem), known_levels(sums))
    whole = held_in_order(problem, design, free)
    parameters, penalties = whole.parameters, whole.penalties
    weight, effects = design.of_terms(parameters.coefficients), None
    if sums:
        levels = table.levels_problem(design.terms, weight)
        if len(positions) < len(table.rows):
            parameters, penalties = settle_effects(levels, parameters, sums, penalties)
        effects = _learn_effects(table, levels, parameters, sums, penalties)
    fit = _to_fit(table, design, whole, effects)

    def on(rows: Array) -> tuple[Fit, Effects | None]:
        if (mask := torch.from_numpy(np.isin(table.rows, rows))).all():
            return fit, effects
        part, own = problem.among(mask[positions]), None
        solution = held_in_order(part, design, solve_again(part, free))
        if sums:
            weight = design.of_terms(solution.parameters.coefficients)
            levels = table.levels_problem(design.terms, weight).among(mask)
            own = _learn_effects(table, levels, solution.parameters, sums, penalties)
        return _to_fit(table, design, solution, own), own

    arrays = design.terms.warp.numpy(), weight.numpy(), parameters.constants.numpy()
    trend = Trend(basis, *arrays, len(table.rows), table.row_weight)
    model = replace(_with_effects(model, effects), trend=trend)
    residuals = np.zeros((len(table.rows), len(weight)), np.float32)
    outputs = problem.outputs(whole.parameters)
    errors = table.likelihood.residuals(outputs, problem.observed)
    residuals[positions] = (errors[0] * (problem.weights > 0)).T.numpy()
    return Regressed(model, fit, on, residuals)


def _fit_levels_alone(
    table: Problems, trend: Trend, sums: list[LevelSums]
) -> Regressed:
    terms, weight = Terms(trend.basis).double(), torch.tensor(trend.weight)
    terms.warp.copy_(torch.tensor(trend.warp))
    problem = table.levels_problem(terms, weight)
    means = [torch.tensor(own.table[:, :-1].T) for own in sums]
    start = Parameters(weight, torch.tensor(trend.constants), means)
    penalties = [torch.tensor(own.penalty) for own in sums]
    start, penalties = settle_effects(problem, start, sums, penalties)
    whole = _learn_effects(table, problem, start, sums, penalties)

    def on(rows: Array) -> tuple[None, Effects]:
        if (mask := torch.from_numpy(np.isin(table.rows, rows))).all():
            return None, whole
        return None, _learn_effects(table, problem.among(mask), start, sums, penalties)

    return Regressed(_with_effects(table.model, whole), None, on)


def regress(
    model: Model,
    rows: Rows,
    levels: LevelCodes | None,
    n_visits: int,
    is_wanted: bool,
    accumulates: bool = False,
) -> Regressed:
    """Fit the rows, if that ``is_wanted``, or levels' effects or an exposure need it.

    The network will see ``n_visits`` rows, which bounds the work. A trend that rests on
    more rows than these stays as it is, and only the effects follow them.
    """
    effects, trend = model.encoder.effects, model.trend
    levels = None if effects and effects.is_fixed else levels
    is_wanted |= model.exposure_column is not None and trend is None
    if trend and trend.n_rows < len(rows) + (not accumulates):
        trend = None
    if not levels and (trend or not is_wanted):
        return Regressed(model)
    # Rows count by their effective number, and later ones by the trend's measure.
    total = rows.unit_weight * rows.weights[rows.first].double().sum().item()
    row_weight = trend.row_weight if trend else total / rows.effective_size
    table = Problems(model, rows, levels, row_weight)
    sums = _earlier_sums(model, table.levels, accumulates)
    if trend:
        return _fit_levels_alone(table, trend, sums)
    return _fit_all_terms(table, sums, n_visits)
