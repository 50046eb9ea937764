"""One run's settings, with every "auto" resolved, and its learning-rate schedule."""

import math
from dataclasses import dataclass

from sklearn_mlp_mdn import _recipe as recipe


@dataclass(frozen=True)
class CosineSchedule:
    """A linear warm-up, and half a cosine that reaches zero after ``n_steps``."""

    n_steps: int

    def rate_factor(self, step: int, optimizer_steps: int) -> float:
        """Return the share of the learning rate for a step of this run, from 0."""
        warm_up = min(1.0, (step + 1) / max(1.0, recipe.WARM_UP_SHARE * self.n_steps))
        return warm_up * (1 + math.cos(math.pi * step / self.n_steps)) / 2


@dataclass(frozen=True)
class StreamSchedule:
    """A stream has no known end, so its rate falls with the root of the steps taken."""

    steps_before: int

    def rate_factor(self, step: int, optimizer_steps: int) -> float:
        warm_up = min(1.0, (optimizer_steps + 1) / recipe.STREAM_WARM_UP_STEPS)
        return warm_up / math.sqrt(1 + (self.steps_before + step) / recipe.STREAM_STEPS)


@dataclass(frozen=True)
class Plan:
    """``patience=None`` runs every epoch and keeps the last one's weights."""

    epochs: int = 1
    batch_size: int = 128
    steps_per_epoch: int = 1
    schedule: CosineSchedule | StreamSchedule = CosineSchedule(1)
    learning_rate: float = 1e-3
    trunk_learning_rate_factor: float = 1.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    n_frozen_layers: int | str = 0
    lasso: float = 0.0
    wave_lasso: float = 0.0
    jitter: float = 0.0
    jitter_power: int = 0
    # The weights that are kept are a running average over this many steps, if any.
    averaged_steps: float | None = None
    patience: int | None = None
    tol: float = 0.0
    seed: int = 0
