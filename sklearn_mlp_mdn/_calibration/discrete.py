"""Calibration of counts, and of the base behind point masses.

Neither has a temperature, which would move the predicted mean.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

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
        return {"scale_factor": self.base.ranges()["scale_factor"]}

    def apply(self, likelihood: PointMasses, outputs: Tensor) -> Tensor:
        logits, rest = likelihood.split(outputs)
        widening = replace(self.base, scale_factor=self.scale_factor)
        widened = widening.apply(likelihood.base, rest)
        if isinstance(likelihood.base, MixtureDensity):
            widened = _keeping_the_mean(likelihood.base, rest, widened)
        return torch.cat([logits.expand(len(widened), -1, -1), widened], 1)


def _keeping_the_mean(mixture: MixtureDensity, before: Tensor, after: Tensor) -> Tensor:
    """On a log scale y's mean is ``exp(m + s**2 / 2)``, so m falls as s grows.

    Scales grow to cover overfitting, whose noise has raised the mean once already.
    """
    if mixture.scaling.transform not in ("log", "log1p"):
        return after
    growth = (
        mixture.components(after).scale ** 2 - mixture.components(before).scale ** 2
    )
    logits, mean, *rest = mixture.split(after)
    mean = mean - growth.clamp(min=0) * (mixture.scaling.scale.item() / 2)
    return torch.cat([logits, mean, *rest], 2).flatten(1, 2)
