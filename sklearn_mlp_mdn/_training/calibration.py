"""Find the calibration that suits held-out rows, by a walk on a grid of its factors."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration, Evaluated, Likelihood
from sklearn_mlp_mdn._utils.arrays import Array, chunks


def mean_loss(likelihood: Likelihood, losses: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean over the last axis, in which outliers may count less."""
    # On a GPU, torch's median is refused under deterministic algorithms.
    losses, weights = losses.cpu(), weights.cpu()
    reach = max(recipe.LOSS_RANGE, recipe.LOSS_RANGE_PER_ROW * len(weights))
    limit = losses.median(-1, keepdim=True).values + reach
    excess = (losses - limit).clamp_(min=0) * likelihood.tempers_outliers
    tempered = losses.double() - excess + excess.log1p()
    return tempered @ (weights.double() / weights.sum())


def _judge(
    likelihood: Likelihood, trial: Calibration, rows: Evaluated, n_candidates: int
) -> Array:
    """Return each candidate's mean loss."""
    _, n_outputs, n_rows = rows.outputs.shape
    log_probs = [
        likelihood.log_prob(
            likelihood.calibrated(rows.outputs[..., part], trial),
            rows.observed.cut(part),
        )
        for part in chunks(n_rows, n_candidates * n_outputs, min_rows=64)
    ]
    return mean_loss(likelihood, -torch.cat(log_probs, 1), rows.weights).numpy()


def calibrated_loss(
    likelihood: Likelihood, calibration: Calibration, rows: Evaluated
) -> float:
    """Return the rows' mean negative log-likelihood under this very calibration."""
    return float(_judge(likelihood, calibration, rows, 1)[0])


def fit_calibration(
    likelihood: Likelihood, start: Calibration, rows: Evaluated
) -> tuple[Calibration, float]:
    """Return the best calibration near ``start``, and the rows' mean loss under it."""
    start = likelihood.estimated(start, rows)
    ranges = likelihood.calibration_ranges(rows.observed)
    if not ranges:
        return start, calibrated_loss(likelihood, start, rows)

    def with_factors(factors: Any) -> Calibration:
        return replace(start, **dict(zip(ranges, factors, strict=True)))

    least, most, steps, _ = np.array(list(ranges.values())).T
    # On the grid, so that a walk that has met a bound can come back to 1.
    bounds = np.round(np.log([least, most]) / steps) * steps
    moves = np.array(list(product(*[(0, -step, step) for step in steps])))
    position = np.log([getattr(start, name) for name in ranges])
    for _ in range(recipe.MAX_SEARCH_STEPS):
        candidates = np.clip(position + moves, *bounds)
        factors = rows.outputs.new_tensor(np.exp(candidates.T))[..., None, None, None]
        losses = _judge(likelihood, with_factors(factors), rows, len(moves))
        calibration_prior = likelihood.calibration_prior(start, rows, candidates)
        best = int(np.argmin(losses + calibration_prior))
        position = candidates[best]
        if best == 0:
            break
    return with_factors(np.exp(position).tolist()), float(losses[best])
