"""Hold the regression to the directions that ``monotonic_cst`` gives."""

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import nnls

from sklearn_mlp_mdn._regression.design import Design
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._regression.solver import Solution, solve_again


def held_in_order(problem: Problem, design: Design, free: Solution) -> Solution:
    """Take the nearest monotone effects, and fit everything else again around them.

    All the terms of a constrained input rise with it, so their coefficients need only
    have the right sign. Nearness is in the mean square over the rows.
    """
    signs = design.signs
    (own,) = signs.nonzero(as_tuple=True)
    if not len(own):
        return free
    columns, coefficients = (
        problem.columns[:, own],
        free.parameters.coefficients.clone(),
    )
    shares = problem.weights[:, None] / problem.weights.sum()
    centered = (columns - (shares * columns).sum(0)) * shares.sqrt()
    # A little ridge tells equal terms apart.
    root = torch.linalg.qr(torch.cat([centered, 1e-6 * torch.eye(len(own))])).R.numpy()
    held = torch.zeros_like(coefficients[:, own])
    for i, rising in enumerate(problem.likelihood.rising):
        sign = rising * signs[own].numpy()
        sizes = nnls(root * sign, root @ coefficients[i, own].numpy(), maxiter=10_000)[
            0
        ]
        held[i] = torch.from_numpy(sign * np.abs(sizes))
    coefficients[:, own] = 0
    rest = free._replace(
        parameters=free.parameters._replace(coefficients=coefficients),
        active=[active[signs[active] == 0] for active in free.active],
    )
    parameters = solve_again(replace(problem, offset=held @ columns.T), rest).parameters
    parameters.coefficients[:, own] = held
    return free._replace(parameters=parameters)
