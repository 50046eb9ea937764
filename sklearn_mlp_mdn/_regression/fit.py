"""Turn a solution into a ``Regression``, on all the rows and on each member's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import PRIOR_SCALE, Effects
from sklearn_mlp_mdn._likelihoods import Evaluated
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.regression import Regression
from sklearn_mlp_mdn._regression.additive import Solved
from sklearn_mlp_mdn._regression.levels import cross_fit, settle_effects
from sklearn_mlp_mdn._regression.monotone import held_in_order
from sklearn_mlp_mdn._regression.objective import Parameters, Problem
from sklearn_mlp_mdn._regression.sample import Problems
from sklearn_mlp_mdn._regression.solver import Solution, solve_again
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import converted


class Fit(NamedTuple):
    """A regression, and its noise's scales where the model's head gives none."""

    regression: Regression
    noise_scale: tuple[float, ...]


class Regressed(NamedTuple):
    """The model with its new regression and levels' effects, and each member's own."""

    model: Model
    effects: list[Effects | None]
    # Empty if the model has no new regression.
    fits: list[Fit]
    noise_scale: tuple[float, ...] = ()


def _of_levels(table: Problems, effects: Effects) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights of the levels' inputs in the predictors and in their variance,
    and the mean of that variance over the rows.
    """
    directions = table.directions
    if directions is None:
        count = table.likelihood.layout.n_predictors
        directions = torch.eye(count, dtype=torch.float64)
    weights, variances, usual = [], [], directions.new_zeros(len(directions))
    for sums in effects.sums:
        prior = directions.square() @ torch.from_numpy(1 / sums.penalty) / PRIOR_SCALE
        size = directions.shape[1]
        weights.append(pad(directions, (0, sums.n_inputs - size)))
        variances.append(pad(prior[:, None], (size, sums.n_inputs - size - 1)))
        counts = sums.counts[-1, :, 0] + 1e-12
        usual += prior * np.average(sums.table[:, size], weights=counts)
    return torch.cat(weights, 1), torch.cat(variances, 1), usual


def _to_fit(solved: Solved, solution: Solution, effects: Effects | None) -> Fit:
    """Widen its scales by the variance that its predictors have in a new row."""
    table, design, posterior = solved.table, solved.design, solution.posterior
    basis, weight = (
        design.terms.basis,
        design.of_terms(solution.parameters.coefficients),
    )
    of_levels = weight.new_zeros(len(weight), basis.n_level_inputs)
    usual_of_levels = weight.new_zeros(len(weight))
    if effects:
        last = slice(1 + basis.n_inputs - basis.n_level_inputs, 1 + basis.n_inputs)
        weight[:, last], of_levels, usual_of_levels = _of_levels(table, effects)
    curvature = posterior.curvature.sum(1) / posterior.problem.weights.sum()
    leverage = posterior.leverages().clamp(max=recipe.MAX_LEVERAGE)
    variance = leverage / (1 - leverage) / curvature.clamp(min=1e-12)
    constants = solution.parameters.constants.maximum(posterior.problem.least_constants)
    outputs = torch.cat([torch.zeros_like(variance), constants])

    def widened(variance: Tensor) -> Tensor:
        return table.likelihood.widened(outputs.view(1, -1, 1), variance.view(1, -1, 1))

    likelihood = table.model.likelihood
    constants = likelihood.layout.rearranged(widened(variance), table.likelihood.layout)
    if likelihood.is_correlated:
        problem = posterior.problem
        fitted = problem.outputs(solution.parameters)
        rows = Evaluated(fitted, problem.observed, problem.weights)
        constants = likelihood.correlated(constants, rows)
    noise_scale = likelihood.constant_noise(widened(variance + usual_of_levels))
    regression = Regression(
        design.terms,
        weight[None],
        constants,
        # Constant noise is that of the residuals, so it holds this variance already.
        of_levels[None] * (not noise_scale),
        solution.parameters.constants,
        len(table.rows),
        table.row_weight,
    )
    return Fit(regression, noise_scale)


def _learn_effects(
    table: Problems, problem: Problem, start: Parameters, penalties: list[Tensor]
) -> Effects:
    effects, levels = table.model.encoder.effects, table.levels
    assert effects is not None
    assert levels is not None
    folds = torch.from_numpy(levels.folds)
    return replace(
        effects, sums=cross_fit(problem, start, table.sums, penalties, folds)
    )


def _with_effects(model: Model, effects: Effects | None) -> Model:
    if effects is None:
        return model
    return replace(model, encoder=replace(model.encoder, effects=effects))


def fit_members(solved: Solved, members: list[Array]) -> Regressed:
    """Finish the regression, and fit each member's rows under the same penalties."""
    table, positions, design, problem, free = solved
    solution = held_in_order(problem, design, free)
    parameters, penalties = solution.parameters, solution.penalties
    weight, effects = design.of_terms(parameters.coefficients), None
    if table.sums:
        levels = table.levels_problem(design.terms, weight)
        if len(positions) < len(table.rows):
            parameters, penalties = settle_effects(
                levels, parameters, table.sums, penalties
            )
        effects = _learn_effects(table, levels, parameters, penalties)
    whole = _to_fit(solved, solution, effects)

    def of_member(rows: Array) -> tuple[Fit, Effects | None]:
        if (mask := table.marks(rows)).all():
            return whole, effects
        part, own = problem.among(mask[positions]), None
        solution = held_in_order(part, design, solve_again(part, free))
        if table.sums:
            weight = design.of_terms(solution.parameters.coefficients)
            levels = table.levels_problem(design.terms, weight).among(mask)
            own = _learn_effects(table, levels, solution.parameters, penalties)
        return _to_fit(solved, solution, own), own

    fits, own_effects = zip(*map(of_member, members), strict=True)
    regression = replace(whole.regression, simplest_constants=parameters.constants)
    model = replace(_with_effects(table.model, effects), regression=regression)
    return Regressed(model, list(own_effects), list(fits), whole.noise_scale)


def follow_levels(table: Problems, members: list[Array]) -> Regressed:
    """Fit any levels' effects alone, against the regression that the model has."""
    if not (table.sums and table.model.regression):
        return Regressed(table.model, [None] * len(members), [])
    regression = converted(table.model.regression, table.weights)
    terms, weight = regression.terms, regression.weight[0].clone()
    end = 1 + terms.basis.n_inputs
    weight[:, end - terms.basis.n_level_inputs : end] = 0
    problem = table.levels_problem(terms, weight)
    means = [torch.tensor(own.table[:, : len(own.penalty)].T) for own in table.sums]
    start = Parameters(weight, regression.simplest_constants, means)
    penalties = [torch.tensor(own.penalty) for own in table.sums]
    start, penalties = settle_effects(problem, start, table.sums, penalties)
    whole = _learn_effects(table, problem, start, penalties)
    effects: list[Effects | None] = [
        whole
        if mask.all()
        else _learn_effects(table, problem.among(mask), start, penalties)
        for mask in map(table.marks, members)
    ]
    return Regressed(_with_effects(table.model, whole), effects, [])
