"""A Gaussian with one constant variance per target."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.families import LOG_2PI
from sklearn_mlp_mdn._scaling import center_and_spread
from sklearn_mlp_mdn._targets import ContinuousTarget
from sklearn_mlp_mdn.distributions import GaussianMixture, Mixture
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._gaussian import Gaussian
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@dataclass(frozen=True)
class SquaredError(Likelihood):
    """The outputs are the means, and the spread is the noise's standard deviation.

    So the spread has one value per target here: its shape is ``(1, targets, 1)``.
    """

    floor: tuple[float, ...]

    @property
    def n_outputs(self) -> int:
        return len(self.floor)

    def initial_outputs(self, targets: Array, weights: Array) -> Array:
        return np.array([center_and_spread(column, weights)[0] for column in targets.T])

    def log_prob(
        self, outputs: Tensor, targets: Tensor, spread: Tensor | float = 1.0
    ) -> Tensor:
        scale = torch.as_tensor(spread).to(outputs)
        z = (targets - outputs) / scale
        return -(0.5 * (z.square() + LOG_2PI) + scale.log()).sum(1)

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum(1)

    def loss_as_nll(self, loss: float) -> float:
        variance = max(loss / self.n_outputs, min(self.floor) ** 2)
        return 0.5 * self.n_outputs * (math.log(variance) + LOG_2PI + 1)

    def loss_per_nat(self, loss: float) -> float:
        return min(1.0, 2 * loss / self.n_outputs)

    def loss_and_gradient(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        error = outputs - targets
        return (error * error).sum(1), error + error

    def best_spread(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        squares = (outputs - targets).double().square() * weights
        scale = (squares.sum((0, 2), keepdim=True) / weights.sum()).sqrt()
        return scale.clamp(min=scale.new_tensor(self.floor)[:, None])

    def pooled_spread(self, spread: Array, n_members: int) -> Array:
        return spread

    def distribution(
        self, outputs: Tensor, spread: Tensor, target: ContinuousTarget
    ) -> Mixture:
        """Return the members' pooled prediction in y's units."""
        means = outputs.mT.numpy() * target.scale + target.center
        scales = np.broadcast_to(spread.mT.numpy() * target.scale, means.shape)
        weights = np.full(means.shape[:2], 1 / len(means))
        joint = Joint(
            weights, means, Diagonal(scales), Gaussian(), TRANSFORMS[target.transform]
        )
        return GaussianMixture._wrap(joint, len(means), target.is_vector)
