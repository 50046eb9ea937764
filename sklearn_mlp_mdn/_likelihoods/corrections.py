"""The ways in which a prediction departs from what the head says."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.observation import Observation

# During a search a factor is a tensor of shape ``(candidates, 1, 1, 1)``, which
# broadcasts along the member axis, so that many are tried at once.
Factor: TypeAlias = float | Tensor


@dataclass(frozen=True)
class Calibration:
    """What held-out rows have corrected, for all members. Training runs without it.

    Each likelihood reads the fields that mean something to it.
    """

    scale_factor: Factor = 1.0
    floor_factor: Factor = 1.0
    # Divides logits' distances from ``center``.
    temperature: Factor = 1.0
    center: tuple[float, ...] = (0.0,)
    # Each target's scale, where the head gives none.
    noise_scale: tuple[float, ...] = ()
    # Whether light components' scales are capped.
    is_capped: bool = False
    # What is added to each output, so that the totals under a link are right.
    intercept: tuple[float, ...] = ()


def with_intercept(outputs: Tensor, intercept: Sequence[float]) -> Tensor:
    """Add one number to each of the first outputs."""
    if not intercept:
        return outputs
    padded = [*intercept, *[0.0] * (outputs.shape[1] - len(intercept))]
    return outputs + outputs.new_tensor(padded)[:, None]


@dataclass(frozen=True)
class ExposureLaw:
    """What an exposure e does beside multiplying a mean, with e in its usual unit.

    The odds, or the rate, of a y that is not zero grow as ``e ** power``. The variance
    of an amount's logarithm falls as ``1 / (1 + narrowing * e)``, as a sum's does.
    """

    log_unit: float = 0.0
    power: float = 0.0
    narrowing: float = 0.0


class Evaluated(NamedTuple):
    """Rows with the network's outputs, as if they were all one member's."""

    outputs: Tensor  # (1, outputs, rows)
    observed: Observation
    weights: Tensor  # (rows,)
    # How many of the rows it takes to tell as much as one independent row does.
    redundancy: float = 1.0

    @property
    def n_independent(self) -> float:
        """The number of independent rows of one weight that these are worth."""
        weights = self.weights.double()
        n_rows = (weights.sum().square() / weights.square().sum()).item()
        return max(1.0, n_rows / self.redundancy)


class Widening(NamedTuple):
    """How unsure a model is of its own predictors, for some rows.

    Each tensor is ``(members, predictors or 1, rows)``. Beyond the training inputs a
    component's variance v grows by ``bend + growth * v``, up to ``limit``. It grows by
    ``estimation`` wherever the regression's estimates are uncertain.
    """

    bend: Tensor
    growth: Tensor
    estimation: Tensor
    limit: float = math.inf

    @classmethod
    def of_estimates(cls, estimation: Tensor) -> "Widening":
        zeros = torch.zeros_like(estimation)
        return cls(zeros, zeros[:, :1], estimation)

    def cpu(self) -> "Widening":
        return Widening(
            self.bend.cpu(), self.growth.cpu(), self.estimation.cpu(), self.limit
        )

    def of_logits(self, n_logits: int) -> Tensor:
        """Return the variance of the first predictors."""
        return (self.bend + self.estimation)[:, :n_logits]

    def after(self, n_logits: int) -> "Widening":
        """Return the part that is about the locations."""
        return self._replace(
            bend=self.bend[:, n_logits:], estimation=self.estimation[:, n_logits:]
        )

    def added(self, variance: Tensor) -> Tensor:
        """Return what adds to ``(members, components, locations, rows)`` variances."""
        added = self.bend.unsqueeze(1) + self.growth.unsqueeze(1) * variance
        return added / (1 + added / self.limit) + self.estimation.unsqueeze(1)
