"""Calibration of counts, and of the base behind point masses.

Neither has a temperature, which would move the predicted mean.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._calibration.search import SearchedCalibration
from sklearn_mlp_mdn._likelihoods import CountMixture, PointMasses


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
        rest = widening.apply(likelihood.base, rest)
        return torch.cat([logits.expand(len(rest), -1, -1), rest], 1)
