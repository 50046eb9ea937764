"""Fit the regression on a sample of rows: first its additive terms, then any kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.regression import Basis
from sklearn_mlp_mdn._regression.design import Design, Kind
from sklearn_mlp_mdn._regression.exposure import fit_exposure
from sklearn_mlp_mdn._regression.kernel import Kernel, learn_kernel
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._regression.sample import Problems, sample_problem
from sklearn_mlp_mdn._regression.solver import Solution, refit, solve
from sklearn_mlp_mdn._utils.arrays import Array, sample_positions
from sklearn_mlp_mdn._utils.moments import offsets_from_median


class SampleFit(NamedTuple):
    """A regression that has been fitted on the sample of rows at ``positions``."""

    problems: Problems
    positions: Array
    design: Design
    problem: Problem
    solution: Solution

    def residuals(self) -> Array:
        """Return ``(rows, predictors)`` residuals, with 0 for rows not fitted on."""
        problem = self.problem
        outputs = problem.outputs(self.solution.parameters)
        errors = problem.likelihood.residuals(outputs, problem.observed)[0]
        residuals = np.zeros((len(self.problems.rows), len(errors)), np.float32)
        residuals[self.positions] = (errors * (problem.weights > 0)).T.numpy()
        return residuals

    def leave_one_out_errors(self) -> Array:
        """Return y minus its fit without that row, as ``(locations, rows)``."""
        problem, posterior = self.problem, self.solution.posterior
        layout, y = problem.likelihood.layout, problem.observed.value[0]
        locations = slice(layout.n_logits, layout.n_logits + len(y))
        fitted = problem.outputs(self.solution.parameters)[0, locations]
        return (
            (y - fitted) * posterior.leave_one_out(slice(None))[1][locations]
        ).numpy()

    def mask(self, rows: Array) -> Tensor:
        """Return a mask over the sample that is true for these rows of the table."""
        return self.problems.mask(rows)[self.positions]

    def reweighted(self, weights: Tensor, previous: Solution | None) -> "SampleFit":
        """Solve again with other weights, and only the terms of any ``previous``."""
        problem = replace(self.problem, weights=weights)
        solution = solve(problem, self.design, self.problems.sums, previous)
        return self._replace(problem=problem, solution=solution)


def solve_additive(problems: Problems, n_visits: int) -> SampleFit:
    """Fit the linear terms, the curves and the level effects.

    For an untrained model with an exposure, also estimate its ``ExposureLaw``. The work
    is bounded by ``n_visits``, the number of rows that the network will process.
    """
    model, encoder = problems.model, problems.model.encoder
    basis = Basis(
        encoder.n_inputs,
        encoder.n_continuous,
        n_shapes=recipe.n_shapes(encoder.n_continuous),
        compressed=bool(encoder.compress),
        n_level_inputs=encoder.effects.n_inputs if encoder.effects else 0,
        signs=model.network.architecture.signs,
    )
    design, problem, positions = sample_problem(problems, basis, n_visits)
    solution = solve(problem, design, problems.sums)
    learns_exposure = model.exposure_column is not None and not model.progress.n_steps
    if learns_exposure and (law := fit_exposure(problem, solution)):
        model = replace(model, likelihood=model.likelihood.with_exposure_law(**law))
        problems = replace(problems, model=model)
        problem = replace(problem, likelihood=problems.likelihood)
        solution = solve(problem, design, problems.sums)
    return SampleFit(problems, positions, design, problem, solution)


def _linear_gradients(sample_fit: SampleFit) -> tuple[Tensor, Tensor]:
    """Refit without the curves, and return the gradients and the mean curvature.

    Their shapes are ``(rows, predictors)`` and ``(predictors,)``.
    """
    design, problem, solution = sample_fit[2:]
    is_linear = design.column_kinds <= Kind.LINEAR
    coefficients = solution.parameters.coefficients * is_linear
    start = solution._replace(
        parameters=solution.parameters._replace(coefficients=coefficients),
        active=[columns[is_linear[columns]] for columns in solution.active],
    )
    linear = refit(problem, start)
    _, gradients = problem.row_losses_and_gradients(linear.parameters)
    return gradients[: len(coefficients)].T, linear.posterior.mean_curvature


def _find_kernel(sample_fit: SampleFit) -> Kernel | None:
    """Learn a kernel from the residuals of the linear terms, if there is evidence.

    It uses no input that is constant, has a monotonic constraint, or is a level effect.
    """
    gradients, curvature = _linear_gradients(sample_fit)
    problems, basis = sample_fit.problems, sample_fit.design.terms.basis
    (weighted_rows,) = np.nonzero(sample_fit.problem.weights.numpy())
    chosen = weighted_rows[sample_positions(len(weighted_rows), recipe.KERNEL_ROWS)]
    x = problems.inputs(sample_fit.positions[chosen]).T.double()
    n_ordinary = basis.n_inputs - basis.n_level_inputs
    is_eligible = (x[:, :n_ordinary] != x[0, :n_ordinary]).any(0)
    is_eligible[: len(basis.signs)] &= torch.tensor(basis.signs) == 0
    (inputs,) = is_eligible.nonzero(as_tuple=True)
    if len(inputs) > recipe.KERNEL_INPUTS:
        return None
    # In these units each predictor's noise has a variance of about 1.
    precision = sample_fit.problem.weights / problems.weights[sample_fit.positions]
    residuals = (gradients * precision[:, None].sqrt())[chosen]
    residuals /= curvature.clamp(min=1e-12).sqrt()
    sources = problems.model.encoder.sources[inputs.numpy()]
    kernel = learn_kernel(x[:, inputs], sources, residuals)
    return kernel and kernel._replace(
        inputs=tuple(inputs[list(kernel.inputs)].tolist()),
        variance=kernel.variance / curvature.mean().item(),
    )


def _held_out_loss(
    sample_fit: SampleFit, splits: Sequence[tuple[Array, Array]]
) -> float:
    """Refit on each split's training rows, and sum its validation rows' losses."""
    problem, total = sample_fit.problem, 0.0
    for train, valid in splits:
        solution = refit(problem.subset(sample_fit.mask(train)), sample_fit.solution)
        variance = solution.posterior.variances(problem.columns)[None]
        outputs = problem.likelihood.widened(
            problem.outputs(solution.parameters), variance
        )
        losses = problem.likelihood.loss(outputs, problem.observed)[0]
        total += (losses @ (problem.weights * sample_fit.mask(valid))).item()
    return total


def _with_kernel(
    sample_fit: SampleFit, splits: Sequence[tuple[Array, Array]]
) -> SampleFit:
    """Add the kernel term, if there is evidence for one.

    The marginal likelihood assumes independent rows. Among related rows a kernel can
    memorise one row from another, so it must also do no worse on the validation rows of
    any ``splits``, which keep related rows together.
    """
    if (kernel := _find_kernel(sample_fit)) is None:
        return sample_fit
    problems, design = sample_fit.problems, sample_fit.design.with_kernel(kernel)
    input_chunks = problems.input_chunks(
        sample_fit.positions, 2 * len(kernel.frequencies)
    )
    waves = torch.cat([design.terms.waves(x[None].double())[0].T for x in input_chunks])
    problem = replace(
        sample_fit.problem, columns=torch.cat([sample_fit.problem.columns, waves], 1)
    )
    solution = solve(problem, design, problems.sums, sample_fit.solution)
    candidate = SampleFit(problems, sample_fit.positions, design, problem, solution)
    if not solution.parameters.coefficients[:, -1].any() or (
        _held_out_loss(candidate, splits) > _held_out_loss(sample_fit, splits)
    ):
        return sample_fit
    return candidate


def select_terms(
    additive: SampleFit, splits: Sequence[tuple[Array, Array]]
) -> SampleFit:
    """Return the final fit: with any kernel, and without terms that fit a tail's noise.

    The evidence for a term assumes constant noise. If the noise grows with y, a curve
    that passes through the few largest values seems well supported. So if one row holds
    much of y's sum of squares, the terms are also selected by weighted least squares,
    as if the noise were constant in asinh(y). That selection is kept, and refitted with
    the rows' own weights, if its leave-one-out likelihood is the higher. The unweighted
    fit's is taken under constant noise in y or in asinh(y), whichever is better.
    """
    plain, problem = _with_kernel(additive, splits), additive.problem
    values, weights = problem.observed.value[0].numpy(), problem.weights.numpy()
    if len(values) > 1 or not problem.likelihood.base.is_gaussian:
        return plain
    _, offsets, radius = offsets_from_median(values[0], weights)
    squares = weights * offsets**2
    if squares.max() <= recipe.DOMINANT_ROW_SHARE * squares.sum():
        return plain
    unit = recipe.CONSTANT_NOISE_DISTANCE * radius
    y = offsets / unit
    precisions = 1 / (1 + y**2)
    weighted = additive.reweighted(torch.from_numpy(weights * precisions), None)
    weighted = _with_kernel(weighted, splits)
    errors = np.stack(
        [fit.leave_one_out_errors()[0] / unit for fit in (plain, weighted)]
    )
    of_plain, of_weighted = (np.arcsinh(y) - np.arcsinh(y - errors)) ** 2 @ weights
    # The geometric mean accounts for asinh's Jacobian, so that the three sums compare.
    plain_squares = errors[0] ** 2 @ weights * stats.gmean(precisions, weights=weights)
    if of_weighted < min(of_plain, plain_squares):
        return weighted.reweighted(problem.weights, weighted.solution)
    return plain
