"""One run's settings, with every "auto" resolved, and its learning-rate schedule."""

import math
from dataclasses import dataclass

WARM_UP_SHARE = 0.05
# A stream has no known end: after a short warm-up its rate falls with the square
# root of the steps taken, counted in units of STREAM_STEPS.
STREAM_WARM_UP_STEPS, STREAM_STEPS = 10, 100


@dataclass(frozen=True)
class Plan:
    """``patience=None`` runs every epoch and keeps the last one's weights."""

    epochs: int = 1
    batch_size: int = 128
    steps_per_epoch: int = 1
    learning_rate: float = 1e-3
    trunk_learning_rate_factor: float = 1.0
    weight_decay: float = 0.0
    dropout: float = 0.0
    lasso: float = 0.0
    wave_lasso: float = 0.0
    jitter: float = 0.0
    patience: int | None = None
    tol: float = 0.0
    seed: int = 0
    # For a pass over one chunk of a stream: the steps that the model has taken so far.
    steps_before: int | None = None

    def rate_factor(self, step: int, optimizer_steps: int) -> float:
        """Return the share of the learning rate for a step of this run, from 0."""
        if self.steps_before is not None:
            warm_up = min(1.0, (optimizer_steps + 1) / STREAM_WARM_UP_STEPS)
            return warm_up / math.sqrt(1 + (self.steps_before + step) / STREAM_STEPS)
        total = self.epochs * self.steps_per_epoch
        warm_up = min(1.0, (step + 1) / max(1.0, WARM_UP_SHARE * total))
        return warm_up * (1 + math.cos(math.pi * step / total)) / 2
