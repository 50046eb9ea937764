"""What the densities of a transformed and standardised y have in common."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods.base import Named, Rescale
from sklearn_mlp_mdn._likelihoods.components import (
    ComponentLikelihood,
    constant,
    refuse_bound,
)
from sklearn_mlp_mdn._likelihoods.corrections import Calibration, Widening
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.scaling import TargetScaling
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import find_wild
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS, Logit


def _normal_cdf(z: Tensor) -> Tensor:
    return (1 + (z / math.sqrt(2)).float().erf().double()) / 2  # Erf needs float32.


@dataclass(frozen=True)
class ContinuousLikelihood(ComponentLikelihood):
    """A density of the scaled y. No target's scale falls below its ``floor``."""

    scaling: TargetScaling
    floor: tuple[float, ...]

    @property
    def domain(self) -> tuple[float, float]:
        return TRANSFORMS[self.scaling.transform].domain

    @property
    def has_target_axis(self) -> bool:
        return self.scaling.is_vector

    def encode(self, y: Array) -> Observation:
        return self.scaling.encode(y)

    def log_jacobian(self, y: Array) -> Array:
        return self.scaling.log_jacobian(y)

    def rescaled(self, change: Rescale, y: Array, rows: Array) -> Self:
        if not (self.scaling.standardized and len(rows)):
            return self
        scaling, floor = change(self.scaling, self.floor, rows)
        return replace(self, scaling=scaling, floor=floor)

    def prepare(self, observed: Observation) -> Observation:
        with np.errstate(over="ignore"):
            observed = super().prepare(observed)
        if not self.scaling.standardized:
            return observed
        value = observed.value.clip(-recipe.TRAINING_RANGE, recipe.TRAINING_RANGE)
        if observed.lower is None:
            return observed._replace(value=value)
        shift = value - observed.value
        return observed._replace(
            value=value, lower=observed.lower + shift, upper=observed.upper + shift
        )

    def outliers(self, observed: Observation, weights: Array) -> Array:
        marked = super().outliers(observed, weights)
        is_far = np.abs(observed.value) > recipe.REACH * self.scaling.standardized
        for j in np.flatnonzero(is_far.any(axis=0)):
            marked |= is_far[:, j] & find_wild(observed.value[:, j], weights)
        return marked

    @property
    def widening_limit(self) -> float:
        """Only a transform lets a wide scale blow up the mean."""
        return super().widening_limit if self.scaling.transform else math.inf

    def residuals(self, outputs: Tensor, observed: Observation) -> Tensor:
        return observed.value - self.layout.predictors(outputs)

    def encoded_mean(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        return self.layout.predictors(outputs)

    def mean(
        self, outputs: Tensor, widening: Widening | None, calibration: Calibration
    ) -> Array:
        """Skip the scales if they play no part: they take a third of a row's time."""
        scaling, n_components = self.scaling, self.layout.n_components
        if scaling.transform is not None:
            return super().mean(outputs, widening, calibration)
        values = outputs.numpy()
        if n_components > 1:
            parts = values.reshape(len(values), n_components, -1, values.shape[2])
            logits = parts[:, :, :1] / float(calibration.temperature)
            weights = np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))
            values = (weights * parts[:, :, 1:]).sum(1)
        locations = values[:, : len(self.floor)]
        pooled = locations[0] if len(values) == 1 else locations.mean(0)
        means = pooled.T * scaling.scale + scaling.center
        return means if scaling.is_vector else means[:, 0]

    def _in_units(self, means: Tensor, scales: Tensor) -> Named:
        unit, center = (
            constant(part[:, None])
            for part in (self.scaling.scale, self.scaling.center)
        )
        return {
            "means": means.double() * unit + center,
            "scales": scales.double() * unit,
        }

    def exported_means(self, parts: Named) -> Tensor:
        means, scales, transform = (
            parts["means"],
            parts["scales"],
            self.scaling.transform,
        )
        if transform is None:
            return means
        if transform == "logit":
            points = means[..., None] + scales[..., None] * constant(Logit._NODES)
            return (points.sigmoid() * constant(Logit._WEIGHTS)).sum(-1)
        return (means + scales.square() / 2).exp() - float(transform == "log1p")

    def exported_beyond(
        self, parts: Named, bound: float, side: int
    ) -> tuple[Tensor, Tensor]:
        means, scales, transform = (
            parts["means"],
            parts["scales"],
            self.scaling.transform,
        )
        if transform == "logit":
            raise refuse_bound(bound, "a logit transform")
        if "df" in parts:
            raise refuse_bound(bound, "family='student_t'")
        edge = float(TRANSFORMS[transform].forward(np.array(bound)))
        z = side * (means - edge) / scales
        mass = _normal_cdf(z)
        if transform is None:
            density = (-z.square() / 2).exp() / math.sqrt(2 * math.pi)
            return mass, -side * scales * (z * mass + density)
        partial = (means + scales.square() / 2).exp() * _normal_cdf(z + side * scales)
        return mass, (bound + (transform == "log1p")) * mass - partial
