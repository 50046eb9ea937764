"""Calibration of counts, and of the base behind point masses.

Neither has a temperature, which would move the predicted mean.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._calibration.search import SearchedCalibration
from sklearn_mlp_mdn._likelihoods import CountMixture, MixtureDensity, PointMasses


@dataclass(frozen=True)
class CountScales(SearchedCalibration):
    """Multiplies the deviation of a negative binomial's rate: its dispersion's root."""

    scale_factor: Any = 1.0

    def ranges(self) -> dict[str, recipe.SearchRange]:
        return {"scale_factor": recipe.COUNT_SCALE_FACTOR}

    def apply(self, likelihood: CountMixture, outputs: Tensor) -> Tensor:
        *others, logs = likelihood.split(outputs)
        logs = logs + 2 * torch.as_tensor(self.scale_factor, dtype=logs.dtype).log()
        parts = [part.expand(len(logs), -1, -1, -1) for part in others]
        return torch.cat([*parts, logs], 2).flatten(1, 2)


@dataclass(frozen=True)
class BaseScales(SearchedCalibration):
    """Widens the base of point masses, by that base's own kind of calibration."""

    base: Any
    scale_factor: Any = 1.0

    def ranges(self) -> dict[str, recipe.SearchRange]:
        return {"scale_factor": recipe.BASE_SCALE_FACTOR}

    def apply(self, likelihood: PointMasses, outputs: Tensor) -> Tensor:
        logits, rest = likelihood.split(outputs)
        widening = replace(self.base, scale_factor=self.scale_factor)
        base = likelihood.base
        widened = widening.apply(base, rest)
        if isinstance(base, MixtureDensity) and base.scaling.transform == "log":
            widened = _with_same_means(base, rest, widened)
        return torch.cat([logits.expand(len(widened), -1, -1), widened], 1)


def _with_same_means(mixture: MixtureDensity, before: Tensor, after: Tensor) -> Tensor:
    """Lower each m, so that a wider s does not inflate the mean, exp(m + s**2 / 2)."""
    logits, mean, raw, *others = mixture.split(after)
    added = softplus(raw).square() - softplus(mixture.split(before)[2]).square()
    mean = mean - added.clamp(min=0) * float(mixture.scaling.scale[0]) / 2
    return torch.cat([logits, mean, raw, *others], 2).flatten(1, 2)
