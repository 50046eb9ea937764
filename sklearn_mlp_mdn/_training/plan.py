"""The settings of one training run, with every "auto" resolved, and its schedules."""

import math
from dataclasses import dataclass

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood


@dataclass(frozen=True)
class CosineSchedule:
    """A linear warm-up, and half a cosine that reaches zero after ``n_steps``."""

    n_steps: int

    def rate_factor(self, step: int, optimizer_steps: int) -> float:
        """Return the learning rate's factor at a step of this run, counted from 0."""
        warm_up = min(1.0, (step + 1) / max(1.0, recipe.WARM_UP_SHARE * self.n_steps))
        return warm_up * (1 + math.cos(math.pi * step / self.n_steps)) / 2


@dataclass(frozen=True)
class StreamSchedule:
    """A warm-up and an inverse square root decay, for ``partial_fit``.

    The total number of steps is unknown. The warm-up counts ``optimizer_steps``, so it
    starts again whenever the optimiser does.
    """

    steps_before: int

    def rate_factor(self, step: int, optimizer_steps: int) -> float:
        warm_up = min(1.0, (optimizer_steps + 1) / recipe.STREAM_WARM_UP_STEPS)
        return warm_up / math.sqrt(1 + (self.steps_before + step) / recipe.STREAM_STEPS)


@dataclass(frozen=True)
class Regularization:
    """The maximum dropout and added weight decay, and the rule that scales them.

    Their strength grows with the share of y that is unexplained. They add noise to
    training, which would dominate on a table with little noise.
    """

    dropout: float
    weight_decay: float
    likelihood: Likelihood
    # The loss of a model that ignores X.
    null_loss: float
    n_rows: float
    n_inputs: int

    def strength(self, loss: float) -> float:
        """Return the fraction of the maxima to use after an epoch with this loss."""
        unexplained = self.likelihood.unexplained(loss, self.null_loss)
        return recipe.regularization(unexplained, self.n_rows, self.n_inputs)


@dataclass(frozen=True)
class Plan:
    """The settings of one training run.

    With ``patience=None`` it runs every epoch, and keeps the last one's weights.
    """

    # The first n_kept members become the model. Any others only validate.
    n_kept: int = 1
    epochs: int = 1
    batch_size: int = 128
    steps_per_epoch: int = 1
    schedule: CosineSchedule | StreamSchedule = CosineSchedule(1)
    learning_rate: float = 1e-3
    trunk_learning_rate_factor: float = 1.0
    # In how many directions SOAP moves the weights that read the inputs; 0 is in all.
    input_rank: int = 0
    solver: str = "adam"
    weight_decay: float = 0.0
    # The gradient of the L2 penalty is this times the weights.
    l2: float = 0.0
    dropout: float = 0.0
    n_frozen_layers: int | str = 0
    crps_weight: float = 0.0
    # The initial strength of a prior towards uniform mixture weights. It decays to 0.
    uniform_prior: float = 0.0
    lasso: float = 0.0
    regularization: Regularization | None = None
    # A factor on the rows' weights, which otherwise sum to about 1 in every batch.
    weight_factor: float = 1.0
    betas: tuple[float, float] = recipe.BETAS
    # If given, the kept weights are a moving average over about this many steps.
    averaged_steps: float | None = None
    patience: int | None = None
    # If given, patience starts at this many epochs, and grows with the best epoch.
    min_patience: int | None = None
    tol: float = 0.0
    seed: int = 0

    @property
    def n_visits(self) -> int:
        """The number of rows that a member processes in all the epochs."""
        return self.epochs * self.steps_per_epoch * self.batch_size
