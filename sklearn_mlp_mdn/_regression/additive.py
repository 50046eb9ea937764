"""Solve the regression on a fit's rows: first its additive terms, then any kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._model.regression import Basis
from sklearn_mlp_mdn._regression.design import Design, Kind
from sklearn_mlp_mdn._regression.exposure import fit_exposure
from sklearn_mlp_mdn._regression.kernel import Kernel, learn_kernel
from sklearn_mlp_mdn._regression.levels import known_levels
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._regression.sample import (
    Problems,
    null_outputs_of,
    sample_problem,
)
from sklearn_mlp_mdn._regression.solver import Solution, solve, solve_again
from sklearn_mlp_mdn._utils.arrays import Array, some_of
from sklearn_mlp_mdn._utils.moments import find_extremes


class Solved(NamedTuple):
    """A regression on the rows at some ``positions`` of a table."""

    table: Problems
    positions: Array
    design: Design
    problem: Problem
    solution: Solution

    def residuals(self) -> Array:
        """Return ``(rows, predictors)``. They are 0 in a row that it has not seen."""
        problem = self.problem
        outputs = problem.outputs(self.solution.parameters)
        errors = problem.likelihood.residuals(outputs, problem.observed)[0]
        residuals = np.zeros((len(self.table.rows), len(errors)), np.float32)
        residuals[self.positions] = (errors * (problem.weights > 0)).T.numpy()
        return residuals

    def explains_far_values(self) -> bool:
        """Tell whether a target has extreme values, and the regression predicts them.

        A network would learn so large an effect from so few rows only in part.
        """
        problem, layout = self.problem, self.problem.likelihood.layout
        predictors = problem.outputs(self.solution.parameters)[0, : layout.n_predictors]
        for y, fitted in zip(
            problem.observed.value[0].numpy(),
            predictors[layout.n_logits :].numpy(),
            strict=False,
        ):
            far, offsets = find_extremes(y, problem.weights.numpy()), y - np.median(y)
            if far.any() and (np.abs(y - fitted) < np.abs(offsets) / 4)[far].all():
                return True
        return False

    def marks(self, rows: Array) -> Tensor:
        """Mark the problem's rows that are among these of the fit."""
        return self.table.marks(rows)[self.positions]


def choose_basis(encoder: Encoder, signs: tuple[int, ...]) -> Basis:
    return Basis(
        encoder.n_inputs,
        encoder.n_continuous,
        n_shapes=recipe.n_shapes(encoder.n_continuous),
        compressed=bool(encoder.compress),
        n_level_inputs=encoder.effects.n_inputs if encoder.effects else 0,
        signs=signs,
    )


def _solve(
    table: Problems,
    design: Design,
    problem: Problem,
    first: Solution | None = None,
) -> Solution:
    return solve(
        problem, design, null_outputs_of(problem), known_levels(table.sums), first
    )


def solve_additive(table: Problems, n_visits: int) -> Solved:
    """Fit linear effects, curves and levels. A first fit also learns an exposure's law.

    The network will see ``n_visits`` rows, which bounds the work.
    """
    model = table.model
    basis = choose_basis(model.encoder, model.network.architecture.signs)
    design, problem, positions = sample_problem(table, basis, n_visits)
    solution = _solve(table, design, problem)
    is_new = model.exposure_column is not None and not model.progress.n_steps
    if is_new and (law := fit_exposure(problem, solution)):
        model = replace(model, likelihood=model.likelihood.exposed_as(**law))
        table = replace(table, model=model)
        problem = replace(problem, likelihood=table.likelihood)
        solution = _solve(table, design, problem)
    return Solved(table, positions, design, problem, solution)


def _linear_gradients(solved: Solved) -> tuple[Tensor, Tensor]:
    """Return each row's gradient without the curves, and the mean curvature."""
    design, problem, solution = solved[2:]
    is_plain = design.kinds[design.groups] <= Kind.PLAIN
    parameters = solution.parameters
    parameters = parameters._replace(coefficients=parameters.coefficients * is_plain)
    active = [own[is_plain[own]] for own in solution.active]
    solution = solve_again(
        problem, solution._replace(parameters=parameters, active=active)
    )
    posterior, count = solution.posterior, len(parameters.coefficients)
    outputs = problem.outputs(solution.parameters)
    gradients = problem.likelihood.loss_and_gradient(outputs, problem.observed)[1]
    return gradients[0, :count].T, posterior.curvature.sum(1) / problem.weights.sum()


def _find_kernel(solved: Solved) -> Kernel | None:
    """Learn it from what the linear terms leave, in the inputs that may have one."""
    table, (gradients, curvature) = solved.table, _linear_gradients(solved)
    encoder, signs = table.model.encoder, table.model.network.architecture.signs
    (counted,) = np.nonzero(solved.problem.weights.numpy())
    chosen = counted[some_of(len(counted), recipe.KERNEL_ROWS)]
    x = table.inputs(solved.positions[chosen]).T.double()
    n_plain = encoder.n_inputs - solved.design.terms.basis.n_level_inputs
    is_free = (x[:, :n_plain] != x[0, :n_plain]).any(0)
    is_free[: len(signs)] &= torch.tensor(signs) == 0
    (inputs,) = is_free.nonzero(as_tuple=True)
    if len(inputs) > recipe.KERNEL_INPUTS:
        return None
    # In these units each predictor's noise has a variance of about 1.
    residuals = gradients[chosen] / curvature.clamp(min=1e-12).sqrt()
    kernel = learn_kernel(x[:, inputs], encoder.sources[inputs.numpy()], residuals)
    return kernel and kernel._replace(
        inputs=tuple(inputs[list(kernel.inputs)].tolist()),
        variance=kernel.variance / curvature.mean().item(),
    )


def _held_out_loss(solved: Solved, splits: Sequence[tuple[Array, Array]]) -> float:
    """Return the summed loss of the validation rows, under their training rows."""
    problem, total = solved.problem, 0.0
    for train, valid in splits:
        own = solve_again(problem.among(solved.marks(train)), solved.solution)
        variance = own.posterior.variances(problem.columns)[None]
        outputs = problem.likelihood.widened(problem.outputs(own.parameters), variance)
        losses = problem.likelihood.loss(outputs, problem.observed)[0]
        total += (losses @ (problem.weights * solved.marks(valid))).item()
    return total


def with_kernel(solved: Solved, splits: Sequence[tuple[Array, Array]]) -> Solved:
    """Add the kernel term, if there is evidence for one.

    The evidence takes the rows to be independent. Where they are related a kernel can
    recall one from another, so there ``splits`` that keep relatives together judge it.
    """
    if (kernel := _find_kernel(solved)) is None:
        return solved
    table, design = solved.table, solved.design.with_kernel(kernel)
    parts = table.in_chunks(solved.positions, 2 * len(kernel.frequencies))
    waves = torch.cat([design.terms.waves(x[None].double())[0].T for x in parts])
    problem = replace(
        solved.problem, columns=torch.cat([solved.problem.columns, waves], 1)
    )
    solution = _solve(table, design, problem, solved.solution)
    trial = Solved(table, solved.positions, design, problem, solution)
    if not solution.parameters.coefficients[:, -1].any() or (
        _held_out_loss(trial, splits) > _held_out_loss(solved, splits)
    ):
        return solved
    return trial
