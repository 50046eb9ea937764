"""Estimate level effects, on all the rows and by cross-fitting.

Everything else in the regression is held fixed, as the problem's ``offset``. A
*penalty* is the prior precision of a column's effects.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import N_LEVEL_FOLDS, LevelSums
from sklearn_mlp_mdn._regression.objective import Parameters, Prior, Problem, minimize
from sklearn_mlp_mdn._regression.posterior import Posterior


def level_priors(
    sums: list[LevelSums], penalties: list[Tensor], fold: int = N_LEVEL_FOLDS
) -> tuple[list[Tensor], list[Tensor]]:
    """Return each column's prior means and precisions, as ``(effects, levels)``.

    They combine the penalty with the ``sums`` of earlier rows outside this fold. The
    default leaves no fold out.
    """
    means, precisions = [], []
    for column, penalty in zip(sums, penalties, strict=True):
        precision = torch.tensor(column.precisions[fold].T).double() + penalty[:, None]
        means.append(torch.tensor(column.totals[fold].T) / precision)
        precisions.append(precision)
    return means, precisions


def _fit_effects(
    problem: Problem, start: Parameters, means: list[Tensor], precisions: list[Tensor]
) -> tuple[Parameters, Posterior]:
    """Return the effects' mode under this prior, and the posterior at ``start``."""
    start = start._replace(coefficients=start.coefficients[:, :0])
    prior = Prior(
        start._replace(effects=means),
        Parameters(start.coefficients, torch.ones_like(start.constants), precisions),
    )
    posterior = Posterior(problem, prior, start)
    tolerance = recipe.LEVEL_GAIN * problem.weights.sum().item()
    mode = minimize(problem, prior, start, posterior.times_covariance, tolerance)
    return mode, posterior


def fit_effects_and_penalties(
    problem: Problem,
    parameters: Parameters,
    sums: list[LevelSums],
    penalties: list[Tensor],
) -> tuple[Parameters, list[Tensor]]:
    """Update the level effects and their penalties in turn, until those converge."""
    for _ in range(recipe.MAX_LEVEL_ROUNDS):
        parameters, posterior = _fit_effects(
            problem, parameters, *level_priors(sums, penalties)
        )
        previous = torch.cat(penalties)
        penalties = posterior.next_level_penalties(parameters, penalties)
        if (torch.cat(penalties) / previous).log().abs().max() < recipe.PENALTY_TOL:
            break
    return parameters, penalties


def cross_fit(
    problem: Problem,
    start: Parameters,
    sums: list[LevelSums],
    penalties: list[Tensor],
    folds: Tensor,
) -> list[LevelSums]:
    """Return ``sums`` with the problem's rows added, by cross-fitting.

    The effects of all columns are fitted jointly, once without each fold and once on
    all the rows. Subtracting a fold's rows from each column separately would leak: a
    row's target would return through another column whose levels overlap.
    """
    updated = deepcopy(sums)
    for fold in range(N_LEVEL_FOLDS + 1):
        others = problem.subset(folds != fold)
        mode, posterior = _fit_effects(
            others, start, *level_priors(sums, penalties, fold)
        )
        for j, column in enumerate(updated):
            counts = np.bincount(
                problem.codes[j], others.weights, column.counts.shape[1]
            )
            column.counts[fold, :, 0] += counts
            column.precisions[fold] += posterior.level_precisions[j].T.numpy()
            # A level without rows keeps its totals, as its mode still depends on start.
            totals = (mode.effects[j] / posterior.effect_variances[j]).T.numpy()
            column.totals[fold, counts > 0] = totals[counts > 0]
    for j, column in enumerate(updated):
        # The last level stands for unseen labels, and stays empty.
        column.counts[:, -1] = column.precisions[:, -1] = column.totals[:, -1] = 0
        n_rows = max(column.counts[-1].sum(), 1e-12)
        row_precision = column.precisions[-1].sum(axis=0, dtype=float) / n_rows
        penalty = penalties[j].numpy()
        prior_rows = penalty / np.maximum(row_precision, 1e-12)
        updated[j] = replace(column, penalty=penalty, prior_rows=prior_rows)
    return updated
