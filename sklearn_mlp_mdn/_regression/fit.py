"""Turn a solution into a ``Regression``, for the model and for each network member."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import PRIOR_SCALE, Effects
from sklearn_mlp_mdn._likelihoods import Evaluated
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.regression import Basis, Regression
from sklearn_mlp_mdn._regression.additive import SampleFit
from sklearn_mlp_mdn._regression.levels import cross_fit, fit_effects_and_penalties
from sklearn_mlp_mdn._regression.monotone import make_monotone
from sklearn_mlp_mdn._regression.objective import Parameters, Problem
from sklearn_mlp_mdn._regression.sample import Problems
from sklearn_mlp_mdn._regression.solver import Solution, refit
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import converted


class Fit(NamedTuple):
    """A regression, with its noise scales if the network's head outputs none."""

    regression: Regression
    noise_scale: tuple[float, ...]


class RegressionResults(NamedTuple):
    """The model with its new regression and level effects, and those of each member."""

    model: Model
    effects: list[Effects | None]
    # Empty if the model has no new regression.
    fits: list[Fit]
    noise_scale: tuple[float, ...] = ()


def _level_terms(basis: Basis) -> slice:
    """Return the positions of the level inputs among the regression's terms."""
    end = 1 + basis.n_inputs
    return slice(end - basis.n_level_inputs, end)


def _level_coefficients(
    problems: Problems, effects: Effects
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the coefficients by which the level inputs enter the regression.

    The first result gives the predictors and the second their variance, both as
    ``(predictors, level inputs)``. The third is that variance's mean over the rows.
    """
    directions = problems.directions
    if directions is None:
        n_predictors = problems.likelihood.layout.n_predictors
        directions = torch.eye(n_predictors, dtype=torch.float64)
    coefficients, variances = [], []
    mean_variance = directions.new_zeros(len(directions))
    for sums in effects.sums:
        prior_variance = (
            directions.square() @ torch.from_numpy(1 / sums.penalty) / PRIOR_SCALE
        )
        n_effects = directions.shape[1]
        coefficients.append(pad(directions, (0, sums.n_inputs - n_effects)))
        variances.append(
            pad(prior_variance[:, None], (n_effects, sums.n_inputs - n_effects - 1))
        )
        counts = sums.counts[-1, :, 0] + 1e-12
        mean_variance += prior_variance * np.average(
            sums.table[:, n_effects], weights=counts
        )
    return torch.cat(coefficients, 1), torch.cat(variances, 1), mean_variance


def _make_fit(
    sample_fit: SampleFit, solution: Solution, effects: Effects | None
) -> Fit:
    """Build the ``Regression`` of a solution.

    Its scales are widened by the variance that its predictors have in a new row.
    """
    problems, design = sample_fit.problems, sample_fit.design
    posterior, parameters = solution.posterior, solution.parameters
    problem, basis = posterior.problem, design.terms.basis
    weight = design.term_coefficients(parameters.coefficients)
    level_variance = weight.new_zeros(len(weight), basis.n_level_inputs)
    mean_level_variance = weight.new_zeros(len(weight))
    if effects:
        weight[:, _level_terms(basis)], level_variance, mean_level_variance = (
            _level_coefficients(problems, effects)
        )
    # Prediction adds a row's variance beyond the usual one, so that part is left out.
    rows = problem.sample_rows()
    variances = torch.mul(*posterior.leave_one_out(rows))
    usual = variances.quantile(recipe.USUAL_SHARE, 1, keepdim=True)
    shares = normalize(posterior.curvature[:, rows], p=1)
    variance = (shares * variances.minimum(usual)).sum(1)
    constants = parameters.constants.maximum(problem.min_constants)
    outputs = pad(constants, (len(variance), 0)).view(1, -1, 1)

    def widened(variance: Tensor) -> Tensor:
        return problems.likelihood.widened(outputs, variance.view(1, -1, 1))

    likelihood = problems.model.likelihood
    constants = likelihood.layout.rearranged(
        widened(variance), problems.likelihood.layout
    )
    if likelihood.is_correlated:
        fitted = Evaluated(
            problem.outputs(parameters), problem.observed, problem.weights
        )
        constants = likelihood.correlated(constants, fitted)
    noise_scale = likelihood.constant_noise(widened(variance + mean_level_variance))
    regression = Regression(
        design.terms,
        weight[None],
        constants,
        # A constant noise scale already includes the level effects' mean variance.
        level_variance[None] * (not noise_scale),
        parameters.constants,
        len(problems.rows),
        problems.row_weight,
    )
    return Fit(regression, noise_scale)


def _cross_fit_effects(
    problems: Problems, problem: Problem, start: Parameters, penalties: list[Tensor]
) -> Effects:
    """Return the encoder's level effects, updated with the problem's rows."""
    effects, levels = problems.model.encoder.effects, problems.levels
    assert effects is not None
    assert levels is not None
    folds = torch.from_numpy(levels.folds)
    return replace(
        effects, sums=cross_fit(problem, start, problems.sums, penalties, folds)
    )


def _with_effects(model: Model, effects: Effects | None) -> Model:
    if effects is None:
        return model
    return replace(model, encoder=replace(model.encoder, effects=effects))


def fit_members(sample_fit: SampleFit, members: list[Array]) -> RegressionResults:
    """Finish the regression, and refit it on each member's rows.

    Finishing imposes the monotonic constraints and cross-fits the level effects. The
    members use the same penalties as the whole.
    """
    problems, positions, design, problem, unconstrained = sample_fit
    solution = make_monotone(problem, design, unconstrained)
    parameters, penalties = solution.parameters, solution.penalties
    weight, effects = design.term_coefficients(parameters.coefficients), None
    if problems.sums:
        levels_problem = problems.levels_problem(design.terms, weight)
        if len(positions) < len(problems.rows):
            parameters, penalties = fit_effects_and_penalties(
                levels_problem, parameters, problems.sums, penalties
            )
        effects = _cross_fit_effects(problems, levels_problem, parameters, penalties)
    full_fit = _make_fit(sample_fit, solution, effects)

    def fit_member(rows: Array) -> tuple[Fit, Effects | None]:
        if (mask := problems.mask(rows)).all():
            return full_fit, effects
        member_problem, member_effects = problem.subset(mask[positions]), None
        solution = make_monotone(
            member_problem, design, refit(member_problem, unconstrained)
        )
        if problems.sums:
            weight = design.term_coefficients(solution.parameters.coefficients)
            levels_problem = problems.levels_problem(design.terms, weight).subset(mask)
            member_effects = _cross_fit_effects(
                problems, levels_problem, solution.parameters, penalties
            )
        return _make_fit(sample_fit, solution, member_effects), member_effects

    fits, effects_by_member = zip(*map(fit_member, members), strict=True)
    regression = replace(full_fit.regression, simplest_constants=parameters.constants)
    model = replace(_with_effects(problems.model, effects), regression=regression)
    return RegressionResults(
        model, list(effects_by_member), list(fits), full_fit.noise_scale
    )


def fit_level_effects(problems: Problems, members: list[Array]) -> RegressionResults:
    """Fit only the level effects, if any, with the model's regression held fixed."""
    if not (problems.sums and problems.model.regression):
        return RegressionResults(problems.model, [None] * len(members), [])
    regression = converted(problems.model.regression, problems.weights)
    terms, weight = regression.terms, regression.weight[0].clone()
    weight[:, _level_terms(terms.basis)] = 0
    problem = problems.levels_problem(terms, weight)
    means = [
        torch.tensor(sums.table[:, : len(sums.penalty)].T) for sums in problems.sums
    ]
    start = Parameters(weight, regression.simplest_constants, means)
    penalties = [torch.tensor(sums.penalty) for sums in problems.sums]
    start, penalties = fit_effects_and_penalties(
        problem, start, problems.sums, penalties
    )
    full_effects = _cross_fit_effects(problems, problem, start, penalties)
    effects: list[Effects | None] = [
        full_effects
        if mask.all()
        else _cross_fit_effects(problems, problem.subset(mask), start, penalties)
        for mask in map(problems.mask, members)
    ]
    return RegressionResults(_with_effects(problems.model, full_effects), effects, [])
