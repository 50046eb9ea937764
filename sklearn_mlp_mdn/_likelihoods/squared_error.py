"""A Gaussian with one constant variance per target."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
    Evaluated,
)
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.families import LOG_2PI
from sklearn_mlp_mdn._likelihoods.layout import Layout, pooled_weights
from sklearn_mlp_mdn._likelihoods.mixture import MixtureDensity
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import center_and_spread
from sklearn_mlp_mdn.distributions import Distribution, GaussianMixture
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._gaussian import Gaussian
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@dataclass(frozen=True)
class SquaredError(ContinuousLikelihood):
    """Least squares, whose head gives only the means.

    Calibration appends the scales to the outputs. Before that, they are 1.
    """

    @cached_property
    def layout(self) -> Layout:
        return Layout(n_locations=len(self.floor))

    def layout_of(self, outputs: Tensor) -> Layout:
        return replace(self.layout, n_scales=outputs.shape[1] - self.n_outputs)

    def means_and_scales(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return the encoded means and scales, each ``(members, targets, rows)``."""
        if outputs.shape[1] == self.n_outputs:
            return outputs, torch.ones_like(outputs)
        return outputs.chunk(2, 1)

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        return np.array(
            [
                center_and_spread(*column, is_robust=False)[0]
                for column in observed.columns(weights)
            ]
        )

    def plain_log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        mean, scale = self.means_and_scales(outputs)
        z = (observed.value - mean) / scale
        return -observed.masked(0.5 * (z.square() + LOG_2PI) + scale.log()).sum(1)

    def distribution(self, outputs: Tensor) -> Distribution:
        scaling = self.scaling
        means, scales = (part.mT.numpy() for part in self.means_and_scales(outputs))
        joint = Joint(
            np.full(means.shape[:2], 1 / len(means)),
            means * scaling.scale + scaling.center,
            Diagonal(scales * scaling.scale),
            Gaussian(),
            TRANSFORMS[scaling.transform],
        )
        return self._on_support(
            GaussianMixture._wrap(joint, len(means), scaling.is_vector)
        )

    def loss(self, outputs: Tensor, observed: Observation) -> Tensor:
        return observed.masked(outputs - observed.value).square().sum(1)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        error = observed.masked(outputs - observed.value)
        return (error * error).sum(1), error + error

    def as_nll(self, loss: float) -> float:
        variance = max(loss / len(self.floor), min(self.floor) ** 2)
        return 0.5 * len(self.floor) * (math.log(variance) + LOG_2PI + 1)

    def loss_per_nat(self, loss: float) -> float:
        return min(1.0, 2 * loss / self.n_outputs)

    @property
    def l2_factors(self) -> tuple[float, float]:
        """scikit-learn minimises half the squared error, and we minimise all of it."""
        return 2.0, 2.0

    def simplest(self) -> MixtureDensity:
        return MixtureDensity(self.scaling, self.floor, n_components=1)

    def constant_noise(self, outputs: Tensor) -> tuple[float, ...]:
        return tuple(self.simplest().components(outputs).scale.flatten().tolist())

    def initial_calibration(self) -> Calibration:
        return Calibration(noise_scale=(1.0,) * self.n_outputs)

    def is_tempered(self, observed: Observation) -> bool:
        """Every error counts in full, as it does in the noise's root mean square."""
        return False

    def estimated(self, calibration: Calibration, rows: Evaluated) -> Calibration:
        """Each target's noise is the root mean square of its residuals."""
        squares = self.residuals(rows.outputs, rows.observed)[0].double().square()
        variance = squares @ rows.weights.double() / rows.weights.sum()
        if rows.observed.is_missing is not None:
            measured_weight = (~rows.observed.is_missing[0] * rows.weights).sum(1)
            earlier = variance.new_tensor(calibration.noise_scale).square()
            variance *= rows.weights.sum() / measured_weight
            variance = variance.where(measured_weight > 0, earlier)
        scale = np.maximum(variance.sqrt().cpu().numpy(), self.floor)
        return replace(calibration, noise_scale=tuple(scale.tolist()))

    def calibrated(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        scales = outputs.new_tensor(calibration.noise_scale)[:, None]
        return torch.cat([outputs, scales.expand_as(outputs)], 1)

    def parts(self, outputs: Tensor) -> Named:
        means, scales = (part[:, None] for part in self.means_and_scales(outputs))
        return {"weights": pooled_weights(means, means)} | self._in_units(means, scales)
