"""What the densities of a transformed and standardised y have in common."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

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
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._likelihoods.traced import rounded_excess, tail
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import find_wild
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._bounded import MARGIN, Bounded, Clipped
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS, Logit


@dataclass(frozen=True)
class ContinuousLikelihood(ComponentLikelihood):
    """A density of the scaled y. No target's scale falls below its ``floor``.

    The ``support``'s bounds and grid shape the prediction. Training knows of the grid
    through the scaling, and nothing of the bounds. Where the support has its bounds
    for point masses, the prediction is clipped to them and not truncated.
    """

    scaling: TargetScaling
    floor: tuple[float, ...]
    support: Support = field(default=Support(), kw_only=True)

    @property
    def is_discrete(self) -> bool:
        return self.scaling.resolution is not None

    @property
    def is_truncated(self) -> bool:
        return bool(self.support.bounds)

    def within(self, support: Support) -> Self:
        scaling = self.scaling
        if self.support.step:
            scaling = replace(scaling, resolution=support.step)
        if not self.is_truncated:
            support = Support(step=support.step)
        widened = replace(
            self, scaling=scaling, support=replace(support, point_masses=())
        )
        return widened.clipped() if self.support.point_masses else widened

    def clipped(self) -> Self:
        support = replace(self.support, point_masses=self.support.bounds)
        return self if support == self.support else replace(self, support=support)

    @property
    def is_amount(self) -> bool:
        starts_at_zero = self.support.lower == 0 or self.scaling.transform == "log"
        return starts_at_zero and len(self.floor) == 1 and not self.is_discrete

    def stretched(self, factor: float, dist: Any) -> Self:
        scaling = self.scaling
        weights, means, scales = (
            part.reshape(len(dist), -1)
            for part in (dist.weights, dist.means, dist.scales)
        )
        # How many scales a component moves as the logarithm of the factor does by 1.
        moves = (1 if scaling.transform else means) / scales
        typical = np.median(np.sqrt((weights * moves**2).sum(axis=1)))
        most = recipe.MAX_STRETCH / max(1.0, typical)
        factor = np.clip(factor, np.exp(-most), np.exp(most))
        if scaling.transform:
            scaling = replace(scaling, center=scaling.center + np.log(factor))
        else:
            scaling = replace(
                scaling, center=scaling.center * factor, scale=scaling.scale * factor
            )
        return replace(self, scaling=scaling)

    def _supported(self, mixture: Any) -> Distribution:
        if self.support.step:
            return mixture.rounded(self.support.step)
        if self.is_truncated:
            hold = Clipped if self.support.point_masses else Bounded
            return hold(mixture, self.support.lower, self.support.upper)
        return mixture

    @property
    def domain(self) -> tuple[float, float]:
        return TRANSFORMS[self.scaling.transform].domain

    @property
    def has_target_axis(self) -> bool:
        return self.scaling.is_vector

    def encode_plain(self, y: Array) -> Observation:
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

    def mean(
        self, outputs: Tensor, widening: Widening | None, calibration: Calibration
    ) -> Array:
        """Skip the scales if they play no part: they take a third of a row's time."""
        scaling, n_components = self.scaling, self.layout.n_components
        if scaling.transform or self.support.step or self.is_truncated:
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
        means, scales, support = parts["means"], parts["scales"], self.support
        if support.step:
            return self._excess(parts, 0.0, 1) - self._excess(parts, 0.0, -1)
        if self.is_truncated:  # As ``means_within`` has them.
            width = constant(support.upper - support.lower)
            margin = MARGIN * scales.minimum(width)
            least, most = constant(support.lower), constant(support.upper)
            return means.maximum(least + margin).minimum(most - margin)
        if (transform := self.scaling.transform) is None:
            return means
        if transform == "logit":
            points = means[..., None] + scales[..., None] * constant(Logit._NODES)
            return (points.sigmoid() * constant(Logit._WEIGHTS)).sum(-1)
        return (means + scales.square() / 2).exp() - float(transform == "log1p")

    def _excess(self, parts: Named, bound: float, side: int) -> Tensor:
        """Return the mean of how far the untransformed y lies past a bound."""
        room, scales = side * (parts["means"] - constant(bound)), parts["scales"]
        if (step := self.support.step) is None:
            return scales * tail(room / scales, parts.get("df")).excess
        unit = constant(step)
        return unit * rounded_excess(room / unit, scales / unit, parts.get("df"))

    def _mass_past(self, parts: Named, value: float, side: int) -> Tensor:
        edge = TRANSFORMS[self.scaling.transform].forward(np.array(value))
        z = side * (parts["means"] - constant(edge)) / parts["scales"]
        return tail(z, parts.get("df")).cdf

    def exported_pmf(self, parts: Named, value: float) -> Tensor:
        if (step := self.support.step) is None:
            return super().exported_pmf(parts, value)
        near, far = (self._mass_past(parts, value + h * step, 1) for h in (-0.5, 0.5))
        return near - far

    def exported_beyond(
        self, parts: Named, bound: float, side: int
    ) -> tuple[Tensor, Tensor]:
        transform, step = self.scaling.transform, self.support.step or 0.0
        if transform == "logit":
            raise refuse_bound(bound, "a logit transform")
        mass = self._mass_past(parts, bound + side * step / 2, side)
        if transform is None:
            return mass, -side * self._excess(parts, bound, side)
        means, variances = parts["means"], parts["scales"].square()
        tilted = self._mass_past(parts | {"means": means + variances}, bound, side)
        partial = (means + variances / 2).exp() * tilted
        return mass, (bound + (transform == "log1p")) * mass - partial
