"""Calibrate a model on held-out rows, by a local search on a grid of log factors."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration, Evaluated, Likelihood
from sklearn_mlp_mdn._utils.arrays import Array, chunks


def mean_loss(
    losses: Tensor, weights: Tensor, is_tempered: Tensor | bool = True
) -> Tensor:
    """Return the weighted mean of ``(..., rows)`` losses, robustly to gross outliers.

    In a row that ``is_tempered``, the part of a loss that is very far above the
    median counts only logarithmically.
    """
    # On a GPU, torch's median is refused under deterministic algorithms.
    losses, weights = losses.cpu(), weights.cpu()
    margin = max(recipe.LOSS_RANGE, recipe.LOSS_RANGE_PER_ROW * len(weights))
    limit = losses.median(-1, keepdim=True).values + margin
    excess = (losses - limit).clamp_(min=0) * is_tempered
    tempered = losses.double() - excess + excess.log1p()
    return tempered @ (weights.double() / weights.sum())


def _candidate_losses(
    likelihood: Likelihood, candidates: Calibration, rows: Evaluated, n_candidates: int
) -> Array:
    """Return each candidate's mean negative log-likelihood.

    The factors of ``candidates`` are numbers, or tensors with an entry for each one.
    """
    _, n_outputs, n_rows = rows.outputs.shape
    log_probs = [
        likelihood.log_prob(
            likelihood.calibrated(rows.outputs[..., chunk], candidates),
            rows.observed.cut(chunk),
        )
        for chunk in chunks(n_rows, n_candidates * n_outputs, min_rows=64)
    ]
    is_tempered = likelihood.is_tempered(rows.observed)
    return mean_loss(-torch.cat(log_probs, 1), rows.weights, is_tempered).numpy()


def calibrated_loss(
    likelihood: Likelihood, calibration: Calibration, rows: Evaluated
) -> float:
    """Return the rows' mean negative log-likelihood under the given calibration."""
    return float(_candidate_losses(likelihood, calibration, rows, 1)[0])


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

    lower, upper, steps, _ = np.array(list(ranges.values())).T
    # Round the bounds to the grid, so that a factor can return from one to exactly 1.
    bounds = np.round(np.log([lower, upper]) / steps) * steps
    moves = np.array(list(product(*[(0, -step, step) for step in steps])))
    position = np.log([getattr(start, name) for name in ranges])
    for _ in range(recipe.MAX_SEARCH_STEPS):
        candidates = np.clip(position + moves, *bounds)
        factors = rows.outputs.new_tensor(np.exp(candidates.T))[..., None, None, None]
        losses = _candidate_losses(likelihood, with_factors(factors), rows, len(moves))
        calibration_prior = likelihood.calibration_prior(start, rows, candidates)
        best = int(np.argmin(losses + calibration_prior))
        position = candidates[best]
        if best == 0:  # The first move is to stay in place.
            break
    return with_factors(np.exp(position).tolist()), float(losses[best])
