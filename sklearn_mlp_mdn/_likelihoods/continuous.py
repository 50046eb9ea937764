"""What the densities of a transformed and standardised y have in common."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods.base import LogLink, Named, Rescale
from sklearn_mlp_mdn._likelihoods.components import (
    ComponentLikelihood,
    constant,
    refuse_bound,
)
from sklearn_mlp_mdn._likelihoods.corrections import Calibration, Widening
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.scaling import TargetScaling
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._likelihoods.slices import as_mixture
from sklearn_mlp_mdn._likelihoods.support import Support, rank_cuts
from sklearn_mlp_mdn._likelihoods.supported import supported
from sklearn_mlp_mdn._likelihoods.traced import rounded_excess, tail
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._cells import Cells
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS, Logit

# Under a transform, an exported mean sums this many cells of a grid on each side.
SUMMED_CELLS = 512


@dataclass(frozen=True)
class ContinuousLikelihood(ComponentLikelihood):
    """A density of the scaled y. No target's scale falls below its ``floor``.

    The ``support`` and the ``shape`` make the prediction. Training knows of a grid or
    of levels through the scaling, and nothing of the rest. A bound that the support
    also has for a point mass clips the prediction, and any other truncates it.
    """

    scaling: TargetScaling
    floor: tuple[float, ...]
    support: Support = field(default=Support(), kw_only=True)
    shape: Shape = field(default=Shape(), kw_only=True)

    @property
    def is_gaussian(self) -> bool:
        return True

    @property
    def is_discrete(self) -> bool:
        return self.scaling.resolution is not None or bool(self.scaling.levels)

    @property
    def has_own_density(self) -> bool:
        """Whether ``score`` takes the prediction's own density, or its grid's cells."""
        return bool(self.support.step) or not self.is_discrete

    @property
    def is_reshaped(self) -> bool:
        return bool(self.support.bounds) or self.shape.adds_components

    @property
    def is_scored_by_distribution(self) -> bool:
        return self.is_reshaped or self.support != Support()

    @property
    def cells(self) -> Cells:
        return self.scaling.cells

    @property
    def log_link(self) -> LogLink | None:
        if self.scaling.transform not in ("log", "log1p"):
            return None
        offset = float(self.scaling.transform == "log1p")
        return LogLink(float(self.scaling.scale[0]), offset, self.has_own_density)

    @property
    def matches_total(self) -> bool:
        """Student's t is chosen to ignore far values, which the total would let in."""
        return self.is_gaussian and not self.has_plain_mean

    def longest_shift(self, outputs: Tensor) -> float:
        """A typical row may move by a share of its narrower components' scale."""
        dist: Any = self.distribution(outputs).marginal(0)
        precisions = (dist.weights / dist.scales**2).sum(axis=1)
        return (
            recipe.MAX_STRETCH / np.median(np.sqrt(precisions)) / self.scaling.scale[0]
        )

    def within(self, support: Support) -> Self:
        own, scaling = self.support, self.scaling
        if own.step:
            scaling = replace(scaling, resolution=support.step)
        if scaling.levels and not support.levels:
            scaling = scaling.without_levels()
        own = Support(
            min(own.lower, support.lower),
            max(own.upper, support.upper),
            own.step and support.step,
            tuple(value for value in own.point_masses if value in support.bounds),
            scaling.levels,
        )
        return replace(self, scaling=scaling, support=own)

    def _supported(self, mixture: Any) -> Distribution:
        return supported(mixture, self.support, self.shape)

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

    def rescaled(self, change: Rescale, y: Array, weights: Array) -> Self:
        if not (self.scaling.standardized and len(y)):
            return self
        return replace(self, scaling=change(self.scaling, y, weights))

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

    @property
    def widening_limit(self) -> float:
        """Only a transform lets a wide scale blow up the mean."""
        return super().widening_limit if self.scaling.transform else math.inf

    def residuals(self, outputs: Tensor, observed: Observation) -> Tensor:
        return observed.masked(observed.value - self.layout.predictors(outputs))

    @property
    def has_plain_mean(self) -> bool:
        is_bent = self.scaling.transform or self.is_reshaped
        return not is_bent and self.support == Support()

    def mean(
        self, outputs: Tensor, widening: Widening | None, calibration: Calibration
    ) -> Array:
        """Skip the scales if they play no part: they take a third of a row's time."""
        scaling, n_components = self.scaling, self.layout.n_components
        if not self.has_plain_mean or calibration.intercept:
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

    def exported(self, outputs: Tensor) -> Named:
        results = super().exported(outputs)
        if not (levels := self.support.levels):
            return results
        parts = self.exported_components(self.exported_parts(outputs))
        above = self._masses_past(parts, rank_cuts(levels), 1)
        above = (parts["weights"][..., None] * above).sum((0, 1, 2)) / len(outputs)
        return results | {"point_probabilities": above[:, :-1] - above[:, 1:]}

    def exported_mixture(self, parts: Named) -> Named:
        if not (self.is_reshaped and self.is_gaussian):
            return parts
        return as_mixture(
            parts, Support() if self.scaling.transform else self.support, self.shape
        )

    def exported_components(self, parts: Named) -> Named:
        """Unless truncation leaves the means, note what it keeps, and what it moves."""
        if not self.is_reshaped:
            return parts
        support = Support() if self.scaling.transform else self.support
        parts = self.shape.applied(parts, support)
        if not support.bounds or (self.is_gaussian and not support.step):
            return parts
        kept, cut = constant(1.0), constant(0.0)
        for name, side in ("lower", -1), ("upper", 1):
            if math.isfinite(getattr(support, name)):
                edge = parts[name] + constant(side * (support.step or 0.0) / 2)
                z = side * (parts["means"] - edge) / parts["scales"]
                mass = tail(z, parts.get("df")).cdf
                excess = self._plain_excess(parts, parts[name], side)
                kept, cut = kept - mass, cut + parts[name] * mass + side * excess
        return parts | {"kept": kept, "cut": cut}

    def exported_means(self, parts: Named) -> Tensor:
        means, scales, support = parts["means"], parts["scales"], self.support
        transform = self.scaling.transform
        if levels := support.levels:
            above = self._masses_past(parts, rank_cuts(levels)[1:-1], 1)
            return constant(levels[0]) + (above * constant(np.diff(levels))).sum(-1)
        if step := support.step:
            middle = TRANSFORMS[transform].inverse(self.scaling.center[0])
            start = step * round(float(middle) / step) if transform else 0.0
            excess = self._excess(parts, start, 1) - self._excess(parts, start, -1)
            means = constant(start) + excess
        elif transform == "logit":
            points = means[..., None] + scales[..., None] * constant(Logit._NODES)
            means = (points.sigmoid() * constant(Logit._WEIGHTS)).sum(-1)
        elif transform:
            means = (means + scales.square() / 2).exp() - float(transform == "log1p")
        for side, bound in (-1, support.lower), (1, support.upper):
            if transform and self.domain[0] < bound < self.domain[1]:
                means = means - side * self._excess(parts, bound, side)
        return (means - parts["cut"]) / parts["kept"] if "kept" in parts else means

    def _plain_excess(self, parts: Named, bound: Tensor, side: int) -> Tensor:
        room, scales = side * (parts["means"] - bound), parts["scales"]
        if (step := self.support.step) is None:
            return scales * tail(room / scales, parts.get("df")).excess
        unit = constant(step)
        return unit * rounded_excess(room / unit, scales / unit, parts.get("df"))

    def _excess(self, parts: Named, bound: float, side: int) -> Tensor:
        """Return the mean of how far y lies past a bound."""
        transform, step = self.scaling.transform, self.support.step
        if transform is None:
            return self._plain_excess(parts, constant(bound), side)
        near = torch.zeros_like(parts["means"])
        if step:
            edges = bound + side * step * (np.arange(SUMMED_CELLS) + 0.5)
            near = constant(step) * self._masses_past(parts, edges, side).sum(-1)
            bound += side * step * SUMMED_CELLS
        if not self.domain[0] < bound < self.domain[1]:
            return near
        if transform == "logit":
            raise refuse_bound(bound, "a logit transform")
        means, variances = parts["means"], parts["scales"].square()
        tilted = self._mass_past(parts | {"means": means + variances}, bound, side)
        partial = (means + variances / 2).exp() * tilted
        mass = self._mass_past(parts, bound, side)
        return near + side * (partial - constant(bound + (transform == "log1p")) * mass)

    def _masses_past(self, parts: Named, values: Array, side: int) -> Tensor:
        """Return each component's probability past each value, on a last axis."""
        edges = constant(TRANSFORMS[self.scaling.transform].forward(values))
        z = side * (parts["means"][..., None] - edges) / parts["scales"][..., None]
        df = parts["df"][..., None] if "df" in parts else None
        return tail(z.clamp(-1e30, 1e30), df).cdf

    def _mass_past(self, parts: Named, value: float, side: int) -> Tensor:
        return self._masses_past(parts, np.array([value]), side)[..., 0]

    def exported_pmf(self, parts: Named, value: float) -> Tensor:
        if (step := self.support.step) is None:
            return super().exported_pmf(parts, value)
        near, far = (self._mass_past(parts, value + h * step, 1) for h in (-0.5, 0.5))
        return (near - far) / parts.get("kept", 1.0)

    def exported_beyond(
        self, parts: Named, bound: float, side: int
    ) -> tuple[Tensor, Tensor]:
        edge, kept = bound + side * (self.support.step or 0) / 2, parts.get("kept", 1.0)
        mass = self._mass_past(parts, edge, side)
        return mass / kept, -side * self._excess(parts, bound, side) / kept
