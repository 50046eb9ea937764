"""Fit the additive regression to a table: on all its rows, and on each member's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import DOUBT_SCALE, Effects, LevelSums
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._fit.levels import Folds
from sklearn_mlp_mdn._fit.regression_rows import (
    RegressionRows,
    null_outputs_of,
    sample_problem,
)
from sklearn_mlp_mdn._likelihoods import Widening
from sklearn_mlp_mdn._model.model import Model, Trend
from sklearn_mlp_mdn._model.network.regression import Basis, Terms
from sklearn_mlp_mdn._regression.design import Design
from sklearn_mlp_mdn._regression.exposure import fit_exposure
from sklearn_mlp_mdn._regression.levels import cross_fit, known_levels, settle_effects
from sklearn_mlp_mdn._regression.monotone import held_in_order
from sklearn_mlp_mdn._regression.objective import Parameters, Problem
from sklearn_mlp_mdn._regression.solver import Solution, solve, solve_again
from sklearn_mlp_mdn._training.baseline import Fits
from sklearn_mlp_mdn._training.batches import Source
from sklearn_mlp_mdn._utils.arrays import Array


class Regressed(NamedTuple):
    """The model with its new trend and effects, and what training needs of them."""

    model: Model
    # Of the members, and of all the rows. None if the trend is an earlier call's.
    fits: tuple[Fits, Fits] | None
    # The effects from each member's training rows.
    effects: list[Effects]
    # Of the whole, as (rows, predictors). They are 0 in a row that it has not seen.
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


def _of_levels(
    table: RegressionRows, effects: Effects
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights of the levels' inputs in the predictors and in their variance,
    and the mean of that variance over the rows.
    """
    directions = table.directions
    if directions is None:
        directions = torch.eye(
            table.likelihood.layout.n_predictors, dtype=torch.float64
        )
    weights, doubts, usual = [], [], directions.new_zeros(len(directions))
    for sums in effects.sums:
        doubt = directions.square() @ torch.from_numpy(1 / sums.penalty) / DOUBT_SCALE
        weights += [directions, torch.zeros_like(doubt[:, None])]
        doubts += [torch.zeros_like(directions), doubt[:, None]]
        usual += doubt * np.average(
            sums.table[:, -1], weights=sums.counts[-1, :, 0] + 1e-12
        )
    return torch.cat(weights, 1), torch.cat(doubts, 1), usual


def _to_fits(
    table: RegressionRows, design: Design, solution: Solution, effects: Effects | None
) -> Fits:
    """Put a solution in the network's terms, and widen it by its own uncertainty."""
    posterior, basis = solution.posterior, design.terms.basis
    weight = design.of_terms(solution.parameters.coefficients)
    doubt = weight.new_zeros(len(weight), basis.n_level_inputs)
    usual_doubt = weight.new_zeros(len(weight))
    if effects:
        last = slice(1 + basis.n_inputs - basis.n_level_inputs, 1 + basis.n_inputs)
        weight[:, last], doubt, usual_doubt = _of_levels(table, effects)

    # A row's predictors have this variance when it is left out.
    curvature = posterior.curvature.sum(1) / posterior.problem.weights.sum()
    curvature, leverage = (
        curvature.clamp(min=1e-12),
        posterior.leverages().clamp(max=0.9),
    )
    variance = leverage / (1 - leverage) / curvature
    outputs = torch.cat([torch.zeros_like(variance), solution.parameters.constants])

    def widened(variance: Tensor) -> Tensor:
        widening = Widening.of_doubt(variance.view(1, -1, 1))
        return table.likelihood.widened(outputs.view(1, -1, 1), widening)

    likelihood = table.model.likelihood
    return Fits(
        weight[None],
        doubt[None],
        likelihood.from_simplest(widened(variance)),
        curvature.rsqrt().clamp(1e-6, 1).view(1, -1, 1),
        likelihood.calibration_from_simplest(widened(variance + usual_doubt)),
    )


def _earlier_sums(
    model: Model, folds: Folds | None, accumulates: bool
) -> list[LevelSums]:
    """Unless the rows add to what was known of their levels, they replace it."""
    effects = model.encoder.effects
    if effects is None or folds is None:
        return []
    forget = folds.codes[: 0 if accumulates else None].T
    return [
        sums.resized(model.schema.levels[j].unseen, codes)
        for sums, j, codes in zip(
            effects.sums, effects.columns.tolist(), forget, strict=True
        )
    ]


def _learn_effects(
    table: RegressionRows,
    problem: Problem,
    start: Parameters,
    sums: list[LevelSums],
    penalties: list[Tensor],
) -> Effects:
    effects, folds = table.model.encoder.effects, table.folds
    assert effects is not None
    assert folds is not None
    sums = cross_fit(problem, start, sums, penalties, torch.from_numpy(folds.folds))
    return replace(effects, sums=sums)


def _with_effects(model: Model, effects: Effects | None) -> Model:
    if effects is None:
        return model
    return replace(model, encoder=replace(model.encoder, effects=effects))


def _fit_all_terms(
    table: RegressionRows, sums: list[LevelSums], masks: list[Tensor], n_visits: int
) -> Regressed:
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
    fits = _to_fits(table, design, whole, effects)

    def of_member(mask: Tensor) -> tuple[Fits, Effects | None]:
        if mask.all():
            return fits, effects
        part, own = problem.among(mask[positions]), None
        solution = held_in_order(part, design, solve_again(part, free))
        if sums:
            weight = design.of_terms(solution.parameters.coefficients)
            levels = table.levels_problem(design.terms, weight).among(mask)
            own = _learn_effects(table, levels, solution.parameters, sums, penalties)
        return _to_fits(table, design, solution, own), own

    each_fits, each_effects = zip(*map(of_member, masks), strict=True)
    *parts, calibrations = zip(*each_fits, strict=True)
    members = Fits._make([*map(torch.cat, parts), calibrations[0]])
    arrays = design.terms.warp.numpy(), weight.numpy(), parameters.constants.numpy()
    trend = Trend(basis, *arrays, len(table.rows), table.row_weight)
    model = replace(_with_effects(model, effects), trend=trend)
    residuals = np.zeros((len(table.rows), len(weight)), np.float32)
    outputs = problem.outputs(whole.parameters)
    errors = table.likelihood.residuals(outputs, problem.observed)
    residuals[positions] = (errors[0] * (problem.weights > 0)).T.numpy()
    of_members = [own for own in each_effects if own]
    return Regressed(model, (members, fits), of_members, residuals)


def _fit_levels_alone(
    table: RegressionRows, trend: Trend, sums: list[LevelSums], masks: list[Tensor]
) -> Regressed:
    terms, weight = Terms(trend.basis).double(), torch.tensor(trend.weight)
    terms.warp.copy_(torch.tensor(trend.warp))
    problem = table.levels_problem(terms, weight)
    means = [torch.tensor(own.table[:, :-1].T) for own in sums]
    start = Parameters(weight, torch.tensor(trend.constants), means)
    penalties = [torch.tensor(own.penalty) for own in sums]
    start, penalties = settle_effects(problem, start, sums, penalties)
    whole = _learn_effects(table, problem, start, sums, penalties)
    members = [
        whole
        if mask.all()
        else _learn_effects(table, problem.among(mask), start, sums, penalties)
        for mask in masks
    ]
    return Regressed(_with_effects(table.model, whole), None, members)


def regress(
    model: Model,
    source: Source,
    rows: Array,
    unit_weight: float,
    folds: Folds | None,
    train: list[Array],
    n_visits: int,
    accumulates: bool,
) -> Regressed:
    """Fit these rows of the source, and then each subset of them in ``train``.

    A weight of 1 in the source is the user's ``unit_weight``. ``folds`` comes with
    levels whose effects are to be learnt. The network will see ``n_visits`` rows, which
    bounds the work. A trend that rests on more rows than these stays as it is, and only
    the effects follow them.
    """
    weights, trend = source.weights[rows].cpu().double().numpy(), model.trend
    if trend and trend.n_rows < len(rows) + (not accumulates):
        trend = None
    if trend and not folds:
        return Regressed(model, None, [])
    # Rows count by their effective number, and later ones by the trend's measure.
    effective = unit_weight * float(weights @ weights / weights.sum())
    row_weight = trend.row_weight if trend else effective
    weights *= unit_weight / row_weight
    table = RegressionRows(model, source, rows, folds, weights, row_weight)
    masks = [torch.from_numpy(np.isin(rows, own)) for own in train]
    sums = _earlier_sums(model, folds, accumulates)
    if trend:
        return _fit_levels_alone(table, trend, sums, masks)
    return _fit_all_terms(table, sums, masks, n_visits)
