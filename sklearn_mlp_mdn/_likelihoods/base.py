"""The contract between a likelihood and the training loop."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array


class Knob(NamedTuple):
    """One entry of a spread: its bounds, and the search's step in its logarithm.

    The search leans upwards as if ``caution`` more rows had each asked for more.
    """

    least: float
    most: float
    step: float
    caution: float = 0.0


class Likelihood(ABC):
    """Gives meaning to ``outputs`` of shape ``(members, n_outputs, rows)``.

    ``targets`` has shape ``(members, columns, rows)``, and a member axis of length 1
    broadcasts. ``spread`` is the calibration: factors on the scales, or
    temperatures. It is 1 in training, and fitted to held-out rows afterwards. As a
    tensor it has shape ``(members, knobs, 1)``, so that many are tried at once.
    """

    # The strongest lasso on the inputs, per row, that this loss can still outweigh.
    max_lasso: ClassVar[float] = 0.15

    @property
    def jitter_power(self) -> int:
        """How rare jitter of the inputs should be; 0 for none."""
        return 0

    @property
    def knobs(self) -> tuple[Knob, ...]:
        """The entries of the spread that calibration searches."""
        return (Knob(0.25, 32.0, 0.05, caution=1.0),)

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many numbers the head gives for each row."""

    @property
    def target_dtype(self) -> torch.dtype:
        """The type that the targets have in training."""
        return torch.float32

    @abstractmethod
    def initial_outputs(self, targets: Array, weights: Array) -> Array:
        """Return outputs that describe ``(rows, columns)`` targets, ignoring X."""

    @abstractmethod
    def log_prob(
        self, outputs: Tensor, targets: Tensor, spread: Tensor | float = 1.0
    ) -> Tensor:
        """Return each row's log-probability, of shape ``(members, rows)``."""

    @abstractmethod
    def expectation(self, outputs: Tensor) -> Tensor:
        """Return the mean of each target, or the probability of each class."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return what training minimises, of shape ``(members, rows)``."""
        return -self.log_prob(outputs, targets)

    def loss_as_nll(self, loss: float) -> float:
        """Convert a mean loss to a negative log-likelihood."""
        return loss

    def loss_per_nat(self, loss: float) -> float:
        """Return how much loss one nat is worth at this mean loss, up to 1."""
        return 1.0

    def loss_and_gradient(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each row's loss, and its gradient with respect to ``outputs``.

        This uses autograd. A subclass may override it with a closed form for speed.
        """
        with torch.inference_mode(False), torch.enable_grad():
            outputs = outputs.detach().clone().requires_grad_()
            loss = self.loss(outputs, targets.clone())
            (gradient,) = torch.autograd.grad(loss.sum(), outputs)
        return loss.detach(), gradient

    def best_spread(
        self, outputs: Tensor, targets: Tensor, weights: Tensor
    ) -> Tensor | None:
        """Return the spread that fits these rows best, or None to have it searched."""
        return None

    def pooled_spread(self, spread: Array, n_members: int) -> Array:
        """Adapt the spread that suits one member to the members' pooled density.

        No row is held out from all members, so this is a rule: their disagreement
        supplies part of the widening that one member needs.
        """
        return np.minimum(spread, spread ** (n_members**-0.25))

    def cdf(self, outputs: Tensor, targets: Tensor, spread: Tensor) -> Tensor | None:
        """Return each target's cdf, if calibration should also aim at 90% coverage."""
        return None
