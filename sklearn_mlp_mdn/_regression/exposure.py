"""Choose what an exposure does beside multiplying the mean, by profile likelihood."""

from dataclasses import replace

from scipy.optimize import minimize_scalar

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._regression.solver import Solution, solve_again


def fit_exposure(problem: Problem, solution: Solution) -> dict[str, float]:
    """Return the fields of the ``ExposureLaw`` that there is evidence to change."""
    law: dict[str, float] = {}

    def loss(**trial: float) -> float:
        own = replace(problem, likelihood=problem.likelihood.exposed_as(**law | trial))
        return own.loss_and_gradient(solve_again(own, solution).parameters)[0]

    for name, bounds in problem.likelihood.exposure_ranges.items():
        found = minimize_scalar(
            lambda value, name=name: loss(**{name: value}),
            bounds=bounds,
            options={"xatol": 0.02},
        )
        if found.fun < loss() - recipe.EVIDENCE:
            law[name] = float(found.x)
    return law
