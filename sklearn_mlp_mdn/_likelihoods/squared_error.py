"""A Gaussian with one constant variance per target."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.base import Observation
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.families import LOG_2PI
from sklearn_mlp_mdn._network import HeadLayout
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import center_and_spread
from sklearn_mlp_mdn.distributions import GaussianMixture
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._gaussian import Gaussian
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@dataclass(frozen=True)
class SquaredError(ContinuousLikelihood):
    """The outputs are the means. The scales are 1, unless they follow the means."""

    @property
    def n_outputs(self) -> int:
        return len(self.floor)

    @property
    def layout(self) -> HeadLayout:
        return HeadLayout(self.n_outputs)

    def means_and_scales(self, outputs: Tensor) -> tuple[Tensor, ...]:
        if outputs.shape[1] == self.n_outputs:
            return outputs, torch.ones_like(outputs)
        return outputs.chunk(2, 1)

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        return np.array([center_and_spread(v, weights)[0] for v in observed.value.T])

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        mean, scale = self.means_and_scales(outputs)
        z = (observed.value - mean) / scale
        return -(0.5 * (z.square() + LOG_2PI) + scale.log()).sum(1)

    def distribution(self, outputs: Tensor) -> GaussianMixture:
        scaling = self.scaling
        means, scales = (part.mT.numpy() for part in self.means_and_scales(outputs))
        joint = Joint(
            np.full(means.shape[:2], 1 / len(means)),
            means * scaling.scale + scaling.center,
            Diagonal(scales * scaling.scale),
            Gaussian(),
            TRANSFORMS[scaling.transform],
        )
        return GaussianMixture._wrap(joint, len(means), scaling.is_vector)
