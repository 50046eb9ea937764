"""One run's settings, with every "auto" resolved, and its learning-rate schedule."""

import math
from dataclasses import dataclass

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood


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
class Regularization:
    """Dropout and weight decay, in proportion to the share of y that is unexplained.

    They add noise of their own, which would drown a table that has little.
    """

    dropout: float
    weight_decay: float
    likelihood: Likelihood
    # The loss of a model that ignores X.
    null_loss: float
    n_rows: float
    n_inputs: int

    def strength(self, loss: float) -> float:
        """Return the share of the greatest rates, after an epoch with this loss."""
        unexplained = self.likelihood.unexplained(loss, self.null_loss)
        return recipe.regularization(unexplained, self.n_rows, self.n_inputs)


@dataclass(frozen=True)
class Plan:
    """``patience=None`` runs every epoch and keeps the last one's weights."""

    # The first so many members become the model. Any others only validate.
    n_kept: int = 1
    epochs: int = 1
    batch_size: int = 128
    steps_per_epoch: int = 1
    schedule: CosineSchedule | StreamSchedule = CosineSchedule(1)
    learning_rate: float = 1e-3
    trunk_learning_rate_factor: float = 1.0
    input_rate_factor: float = 1.0
    solver: str = "adam"
    weight_decay: float = 0.0
    # The gradient of the L2 penalty is this times the weights.
    l2: float = 0.0
    dropout: float = 0.0
    n_frozen_layers: int | str = 0
    crps_weight: float = 0.0
    # The weight, at the first step, of a prior that a mixture's shares are even.
    uniform_prior: float = 0.0
    lasso: float = 0.0
    regularization: Regularization | None = None
    # What multiplies the rows' weights, which otherwise sum to 1 in every step.
    weight_factor: float = 1.0
    betas: tuple[float, float] = recipe.BETAS
    # The weights that are kept are a running average over this many steps, if any.
    averaged_steps: float | None = None
    patience: int | None = None
    # If given, patience starts at this many epochs, and grows with the best epoch.
    least_patience: int | None = None
    tol: float = 0.0
    seed: int = 0

    @property
    def n_visits(self) -> int:
        """How many rows the run will have seen."""
        return self.epochs * self.steps_per_epoch * self.batch_size
