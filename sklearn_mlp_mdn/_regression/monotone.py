"""Impose the constraints of ``monotonic_cst`` on the regression."""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import nnls

from sklearn_mlp_mdn._regression.design import Design
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._regression.solver import Solution, refit


def make_monotone(
    problem: Problem, design: Design, unconstrained: Solution
) -> Solution:
    """Project onto the monotone effects, then refit the other parameters around them.

    Every term of a constrained input increases with it, so the coefficients need only
    have the right sign. The projection minimises the weighted mean squared change of
    the centred predictor, by non-negative least squares.
    """
    signs = design.signs
    (constrained,) = signs.nonzero(as_tuple=True)
    if not len(constrained):
        return unconstrained
    columns = problem.columns[:, constrained]
    coefficients = unconstrained.parameters.coefficients.clone()
    weights = problem.weights[:, None] / problem.weights.sum()
    centered = (columns - (weights * columns).sum(0)) * weights.sqrt()
    # A small ridge makes the projection unique when terms are collinear.
    ridge = 1e-6 * torch.eye(len(constrained))
    root = torch.linalg.qr(torch.cat([centered, ridge])).R.numpy()
    projected = torch.zeros_like(coefficients[:, constrained])
    for i, direction in enumerate(problem.likelihood.rising):
        sign = direction * signs[constrained].numpy()
        target = root @ coefficients[i, constrained].numpy()
        magnitudes, _ = nnls(root * sign, target, maxiter=10_000)
        projected[i] = torch.from_numpy(sign * np.abs(magnitudes))
    coefficients[:, constrained] = 0
    start = unconstrained._replace(
        parameters=unconstrained.parameters._replace(coefficients=coefficients),
        active=[active[signs[active] == 0] for active in unconstrained.active],
    )
    parameters = refit(replace(problem, offset=projected @ columns.T), start).parameters
    parameters.coefficients[:, constrained] = projected
    return unconstrained._replace(parameters=parameters)
