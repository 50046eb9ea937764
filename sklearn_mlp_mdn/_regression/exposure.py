"""Estimate by profile likelihood what an exposure does besides scaling the mean."""

from dataclasses import replace

from scipy.optimize import minimize_scalar

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._regression.solver import Solution, refit


def fit_exposure(problem: Problem, solution: Solution) -> dict[str, float]:
    """Return new values for the fields of the likelihood's ``ExposureLaw``.

    Each field is optimised in turn, and is included only if it gains enough likelihood.
    """
    law: dict[str, float] = {}

    def profile_loss(**trial: float) -> float:
        candidate = replace(
            problem, likelihood=problem.likelihood.with_exposure_law(**law | trial)
        )
        return candidate.loss_and_gradient(refit(candidate, solution).parameters)[0]

    for name, bounds in problem.likelihood.exposure_ranges.items():
        optimum = minimize_scalar(
            lambda value, name=name: profile_loss(**{name: value}),
            bounds=bounds,
            options={"xatol": 0.02},
        )
        if optimum.fun < profile_loss() - recipe.EVIDENCE:
            law[name] = float(optimum.x)
    return law
