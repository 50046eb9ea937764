"""Fit a likelihood's spread to held-out rows."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array, chunks
from sklearn_mlp_mdn._likelihoods import Likelihood

# A row's loss counts only logarithmically this far above the median row's, in nats,
# so that one gross outlier decides neither the spread nor the best epoch. Among many
# rows one weighs less, and the range grows to let the rare large errors be heard.
LOSS_RANGE, LOSS_RANGE_PER_ROW = 50.0, 0.1
# Missing 90% coverage by 3 points costs as much as 0.07 nats of loss.
COVERAGE_WEIGHT = 80.0
# The softened share of rows outside their interval, for an honest model. It is
# lowered as if this many more rows had all been inside, since few rows flatter.
HONEST_SHARE, COVERAGE_CAUTION = 0.1124, 10
# How far the search may move in one epoch.
MAX_MOVES = 50


def tempered_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean over the last axis, tempering gross outliers."""
    reach = max(LOSS_RANGE, LOSS_RANGE_PER_ROW * len(weights))
    limit = losses.median(-1, keepdim=True).values + reach
    excess = (losses - limit).clamp_(min=0)
    tempered = losses.double() - excess + excess.log1p()
    return tempered @ (weights.double() / weights.sum())


def _share_outside(cdf: Tensor, weights: Tensor) -> Tensor:
    """Return the share of rows outside their 90% interval, with a softened edge."""
    score = torch.special.ndtri(cdf.clamp(1e-6, 1 - 1e-6)).abs()
    return ((score - 1.645) / 0.15).sigmoid().mean(1) @ (weights / weights.sum())


class Calibration:
    """Finds the spread that all members share, by a walk from the last epoch's."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        knobs = likelihood.knobs
        self._position = np.zeros(len(knobs))  # The spread's logarithm.
        self._moves = np.array(list(product(*[(0, -k.step, k.step) for k in knobs])))
        self._bounds = np.log([[k.least for k in knobs], [k.most for k in knobs]])
        self._caution = np.array([k.caution for k in knobs])

    def fit(
        self, outputs: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, float]:
        """Return the spread, and the rows' mean loss under it."""
        outputs, targets, weights = (
            part.transpose(0, 1).flatten(1).unsqueeze(0)
            for part in (outputs, targets, weights)
        )
        spread = self.likelihood.best_spread(outputs, targets, weights)
        if spread is not None:
            by_row = -self.likelihood.log_prob(outputs, targets, spread)
            return spread, tempered_mean(by_row, weights.flatten()).item()
        # A few rows, which also chose the epoch, flatter the model: lean wider.
        lean = self._caution / (outputs.shape[2] + self._caution.sum())
        for _ in range(MAX_MOVES):
            candidates = np.clip(self._position + self._moves, *self._bounds)
            spreads = outputs.new_tensor(np.exp(candidates)).unsqueeze(2)
            losses, penalties = self._judge(
                outputs, targets, weights.flatten(), spreads
            )
            best = int(np.argmin(losses + penalties - candidates @ lean))
            self._position = candidates[best]
            if best == 0:
                break
        return spreads[[best]], float(losses[best])

    def _judge(
        self, outputs: Tensor, targets: Tensor, weights: Tensor, spreads: Tensor
    ) -> tuple[Array, Array | float]:
        """Return each spread's mean loss, and its penalty for wrong coverage."""
        n_rows = outputs.shape[2]
        parts = [
            (outputs[..., rows], targets[..., rows], spreads)
            for rows in chunks(n_rows, len(spreads) * outputs.shape[1], min_rows=64)
        ]
        log_probs = torch.cat([self.likelihood.log_prob(*part) for part in parts], 1)
        losses = tempered_mean(-log_probs, weights).cpu().numpy()
        cdfs = [
            cdf for part in parts if (cdf := self.likelihood.cdf(*part)) is not None
        ]
        if not cdfs:
            return losses, 0.0
        wanted = HONEST_SHARE * n_rows / (n_rows + COVERAGE_CAUTION)
        missed = _share_outside(torch.cat(cdfs, 2), weights).cpu().numpy()
        return losses, COVERAGE_WEIGHT * (missed - wanted) ** 2
