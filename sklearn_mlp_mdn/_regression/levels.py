"""The effects of many levels on all the rows, and without each fold of them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import N_LEVEL_FOLDS, LevelSums
from sklearn_mlp_mdn._regression.objective import (
    Levels,
    Parameters,
    Prior,
    Problem,
    minimize,
)
from sklearn_mlp_mdn._regression.posterior import Posterior


def known_levels(sums: list[LevelSums], fold: int = N_LEVEL_FOLDS) -> list[Levels]:
    """Return what earlier rows outside this fold have said."""
    return [
        Levels(
            *(torch.tensor(part[fold].T).double() for part in (s.precisions, s.totals))
        )
        for s in sums
    ]


def _fit_effects(
    problem: Problem, start: Parameters, earlier: list[Levels], penalties: list[Tensor]
) -> tuple[Parameters, Posterior]:
    means, precisions = map(
        list, zip(*map(Levels.prior, earlier, penalties), strict=True)
    )
    held = Parameters(start.coefficients, torch.ones_like(start.constants), precisions)
    prior = Prior(start._replace(effects=means), held)
    posterior = Posterior(problem, prior, start)
    tolerance = recipe.LEVEL_GAIN * problem.weights.sum().item()
    return minimize(
        problem, prior, start, posterior.times_covariance, tolerance
    ), posterior


def settle_effects(
    problem: Problem, start: Parameters, sums: list[LevelSums], penalties: list[Tensor]
) -> tuple[Parameters, list[Tensor]]:
    """Return the effects and their penalties. The rest is the problem's ``offset``."""
    earlier = known_levels(sums)
    start = start._replace(coefficients=start.coefficients[:, :0])
    for _ in range(recipe.MAX_LEVEL_ROUNDS):
        start, posterior = _fit_effects(problem, start, earlier, penalties)
        before, penalties = penalties, posterior.level_penalties(start, penalties)
        if (
            torch.cat(penalties) / torch.cat(before)
        ).log().abs().max() < recipe.SETTLED_PENALTY:
            break
    return start, penalties


def cross_fit(
    problem: Problem,
    start: Parameters,
    sums: list[LevelSums],
    penalties: list[Tensor],
    folds: Tensor,
) -> list[LevelSums]:
    """Add the rows to the sums, fitting once without each fold.

    Taking a fold's rows out of each column in turn would not do: a row's target would
    come back through the effects of another column whose levels overlap.
    """
    start = start._replace(coefficients=start.coefficients[:, :0])
    results = [
        replace(
            s,
            counts=s.counts.copy(),
            precisions=s.precisions.copy(),
            totals=s.totals.copy(),
        )
        for s in sums
    ]
    for fold in range(N_LEVEL_FOLDS + 1):
        others = problem.among(folds != fold)
        fitted, posterior = _fit_effects(
            others, start, known_levels(sums, fold), penalties
        )
        for c, result in enumerate(results):
            counts = np.bincount(
                problem.codes[c], others.weights, result.counts.shape[1]
            )
            result.counts[fold, :, 0] += counts
            result.precisions[fold] += posterior.level_precisions[c].T.numpy()
            # The search leaves a trace of its start in a level that has no rows here.
            totals = (fitted.effects[c] / posterior.of_effects[c]).T.numpy()
            result.totals[fold, counts > 0] = totals[counts > 0]
    for c, (result, penalty) in enumerate(
        zip(results, map(Tensor.numpy, penalties), strict=True)
    ):
        for part in result.counts, result.precisions, result.totals:
            part[:, -1] = 0
        per_row = result.precisions[-1].sum(axis=0, dtype=float) / max(
            result.counts[-1].sum(), 1e-12
        )
        results[c] = replace(
            result, penalty=penalty, prior_rows=penalty / np.maximum(per_row, 1e-12)
        )
    return results
