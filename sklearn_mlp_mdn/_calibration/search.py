"""Find a calibration's factors by a walk on a grid of their logarithms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit, ndtri
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._calibration.base import Calibration, Evaluated, tempered_mean
from sklearn_mlp_mdn._likelihoods import Observation
from sklearn_mlp_mdn._utils.arrays import Array, chunks


@cache
def _honest_share_outside(edge: float, softness: float) -> float:
    """Return the mean of ``sigmoid((|z| - edge) / softness)`` for a standard normal."""
    z = ndtri((np.arange(10_000) + 0.5) / 10_000)
    return float(expit((np.abs(z) - edge) / softness).mean())


def _coverage_penalty(cdf: Tensor, rows: Evaluated) -> Array:
    """Return the cost of each candidate's miss of the coverage that is aimed at."""
    edge, softness = float(ndtri((1 + recipe.COVERAGE) / 2)), recipe.COVERAGE_SOFTNESS
    z = torch.special.ndtri(cdf.clamp(1e-6, 1 - 1e-6)).abs()
    shares, n_rows = (rows.weights / rows.weights.sum()).to(z), rows.n_independent
    outside = ((z - edge) / softness).sigmoid().mean(1) @ shares
    shrinkage = n_rows / (n_rows + recipe.COVERAGE_PRIOR_WEIGHT)
    wanted = _honest_share_outside(edge, softness) * shrinkage
    # Uneven weights make the share noisier, and a miss of it weaker evidence.
    evenness = round(1 / (len(shares) * shares.double().square().sum().item()), 2)
    return evenness * recipe.COVERAGE_PENALTY * (outside.cpu().numpy() - wanted) ** 2


@dataclass(frozen=True)
class SearchedCalibration(Calibration, ABC):
    """Its fields are positive factors, and ``fit`` walks from their present values.

    During the walk a field is a tensor of shape ``(candidates, 1, 1, 1)``, which
    ``apply`` broadcasts along the member axis, so that many are tried at once.
    """

    @abstractmethod
    def ranges(self) -> dict[str, recipe.SearchRange]:
        """Return the range of each field."""

    def cdf(
        self, likelihood: Any, outputs: Tensor, observed: Observation
    ) -> Tensor | None:
        """Return each target's cdf, if the search should also aim at coverage."""
        return None

    def caution(self, rows: Evaluated, log_factors: Array) -> Array:
        """Return what each candidate pays for its trust in the validation rows.

        They also chose the epoch, so they understate the loss.
        """
        weights = np.array([bounds.prior_weight for bounds in self.ranges().values()])
        return -log_factors @ weights / (rows.n_independent + weights.sum())

    def fit(self, likelihood: Any, rows: Evaluated) -> tuple[Self, float]:
        ranges = self.ranges()
        least, most, steps, _ = np.array(list(ranges.values())).T
        # On the grid, so that a walk that has met a bound can come back to 1.
        bounds = np.round(np.log([least, most]) / steps) * steps
        moves = np.array(list(product(*[(0, -step, step) for step in steps])))
        position = np.log([getattr(self, name) for name in ranges])
        for _ in range(recipe.MAX_SEARCH_STEPS):
            candidates = np.clip(position + moves, *bounds)
            factors = rows.outputs.new_tensor(np.exp(candidates.T))[
                ..., None, None, None
            ]
            trial = replace(self, **dict(zip(ranges, factors, strict=True)))
            losses, penalties = trial._judge(likelihood, rows, len(moves))
            best = int(np.argmin(losses + penalties + self.caution(rows, candidates)))
            position = candidates[best]
            if best == 0:
                break
        found = dict(zip(ranges, np.exp(position).tolist(), strict=True))
        return replace(self, **found), float(losses[best])

    def _judge(
        self, likelihood: Any, rows: Evaluated, n_candidates: int
    ) -> tuple[Array, Array | float]:
        """Return each candidate's mean loss, and its penalty for wrong coverage."""
        _, n_outputs, n_rows = rows.outputs.shape
        log_probs, cdfs = [], []
        for part in chunks(n_rows, n_candidates * n_outputs, min_rows=64):
            outputs = self.apply(likelihood, rows.outputs[..., part])
            observed = rows.observed.cut(part)
            log_probs.append(likelihood.log_prob(outputs, observed))
            if (cdf := self.cdf(likelihood, outputs, observed)) is not None:
                cdfs.append(cdf)
        losses = tempered_mean(-torch.cat(log_probs, 1), rows.weights).numpy()
        if not cdfs:
            return losses, 0.0
        return losses, _coverage_penalty(torch.cat(cdfs, 2), rows)

    def pooled(self, n_members: int) -> Self:
        power = n_members**-recipe.POOLING_POWER
        factors = {name: getattr(self, name) for name in self.ranges()}
        return replace(self, **{name: min(c, c**power) for name, c in factors.items()})
