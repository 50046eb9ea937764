"""Fit a likelihood's spread to held-out rows."""

import math

import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import chunks
from sklearn_mlp_mdn._likelihoods import Likelihood

# The spreads tried are powers of STEP: from a half to eight.
STEP, POWERS = math.sqrt(2), range(-2, 7)
# A row's loss counts only logarithmically this far above the median row's, in nats,
# so that one gross outlier decides neither the spread nor the best epoch.
LOSS_RANGE = 50.0


def tempered_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean over the last axis, tempering gross outliers."""
    excess = (losses - (losses.median(-1, keepdim=True).values + LOSS_RANGE)).clamp_(min=0)
    return (losses.double() - excess + excess.log1p()) @ (weights.double() / weights.sum())


def calibrate(
    likelihood: Likelihood, outputs: Tensor, targets: Tensor, weights: Tensor
) -> tuple[Tensor, float]:
    """Return the spread that all members share, and the mean loss under it."""
    outputs, targets, weights = (
        part.transpose(0, 1).flatten(1).unsqueeze(0) for part in (outputs, targets, weights)
    )

    def mean_loss(spreads: Tensor) -> list[float]:
        parts = chunks(outputs.shape[2], len(spreads) * outputs.shape[1], min_rows=64)
        log_probs = [likelihood.log_prob(outputs[..., p], targets[..., p], spreads) for p in parts]
        return tempered_mean(-torch.cat(log_probs, 1), weights.flatten()).tolist()

    spread = likelihood.best_spread(outputs, targets, weights)
    if spread is None:
        losses = mean_loss(outputs.new_tensor([STEP**p for p in POWERS]).view(-1, 1, 1))
        best = min(range(len(losses)), key=losses.__getitem__)
        power = float(POWERS[best])
        if 0 < best < len(losses) - 1:  # Refine by the parabola through three points.
            left, middle, right = losses[best - 1 : best + 2]
            if left + right > 2 * middle:
                power += (left - right) / (2 * (left + right - 2 * middle))
        spread = outputs.new_full((1, 1, 1), STEP**power)
    return spread, mean_loss(spread)[0]
