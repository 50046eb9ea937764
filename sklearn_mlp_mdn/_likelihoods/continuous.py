"""The base class of the likelihoods of a continuous, standardised y."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods.base import LogLink, Named, Rescale
from sklearn_mlp_mdn._likelihoods.calibration import Calibration
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.regressor import RegressorLikelihood
from sklearn_mlp_mdn._likelihoods.scaling import TargetScaling
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._likelihoods.supported import supported
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._cells import Cells
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@dataclass(frozen=True)
class ContinuousLikelihood(RegressorLikelihood):
    """A density of the transformed and standardised y, restricted to a support.

    The ``scaling`` transforms and standardises y. No target's encoded scale falls below
    its ``floor``. The ``support`` and the ``shape`` apply only to the prediction:
    training sees a grid or levels through the scaling, and ignores bounds and skew. A
    bound at which the support has a point mass clips the prediction, and any other
    truncates it.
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
    def is_scored_by_density(self) -> bool:
        """Whether y is scored by the prediction's density, or by its grid's cells.

        It is false if training rounds y or ranks it, but the support has no grid.
        """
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
        return LogLink(float(self.scaling.scale[0]), offset, self.is_scored_by_density)

    @property
    def matches_total(self) -> bool:
        """Whether a Gaussian's mean is moved by a transform, a grid or a bound.

        Student's t is chosen to ignore outliers, which matching the total would let in.
        """
        return self.is_gaussian and (self.is_reshaped or not self.has_plain_mean)

    def max_intercept(self, outputs: Tensor) -> float:
        """Return a share of the noise scale, in which the narrowest rows count most.

        On average a shift costs its square times half the mean precision, in nats.
        """
        dist: Any = self.distribution(outputs).marginal(0)
        precisions = (dist.weights / dist.scales**2).sum(axis=1)
        return recipe.MAX_STRETCH / np.sqrt(precisions.mean()) / self.scaling.scale[0]

    def within(self, support: Support) -> Self:
        earlier, scaling = self.support, self.scaling
        if earlier.step:
            scaling = replace(scaling, resolution=support.step)
        if scaling.levels and not support.levels:
            scaling = scaling.without_levels()
        widened = Support(
            min(earlier.lower, support.lower),
            max(earlier.upper, support.upper),
            earlier.step and support.step,
            tuple(value for value in earlier.point_masses if value in support.bounds),
            scaling.levels,
        )
        return replace(self, scaling=scaling, support=widened)

    def _on_support(self, mixture: Any) -> Distribution:
        """Return the prediction: the trained mixture, restricted to the support."""
        return supported(mixture, self.support, self.shape)

    @property
    def domain(self) -> tuple[float, float]:
        return TRANSFORMS[self.scaling.transform].domain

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
        """There is a limit only under a transform, where a scale inflates the mean."""
        if not self.scaling.transform:
            return math.inf
        limit = frozen.MAX_ADDED_LOG_VARIANCE / self.scaling.scale.max() ** 2
        return min(super().widening_limit, float(limit))

    def residuals(self, outputs: Tensor, observed: Observation) -> Tensor:
        return observed.masked(observed.value - self.layout.predictors(outputs))

    @property
    def has_plain_mean(self) -> bool:
        """Bounds keep a Gaussian's mean. A transform, a grid or levels do not."""
        is_nonlinear = (
            self.scaling.transform or self.support.step or self.support.levels
        )
        keeps_means = self.is_gaussian or not self.support.bounds
        return keeps_means and not (is_nonlinear or self.shape.adds_components)

    def plain_mean(
        self, outputs: Tensor, calibration: Calibration
    ) -> tuple[Array, Array]:
        # NumPy takes a third of torch's time for each of these small operations.
        layout, scaling, support = self.layout, self.scaling, self.support
        size = len(outputs), layout.n_components, -1, outputs.shape[2]
        values, start = outputs.numpy().reshape(size).copy(), layout.sizes[0]
        # Of the calibration only the temperature and the intercept move the mean.
        values[:, :, :start] /= float(calibration.temperature)
        if calibration.intercept:
            values += np.reshape(calibration.intercept, (layout.n_components, -1, 1))
        locations = values[:, :, start : start + layout.n_locations].swapaxes(2, 3)
        means = locations * scaling.scale + scaling.center
        distance = np.minimum(means - support.lower, support.upper - means)
        if start:
            logits = values[:, :, 0, :, None]
            weights = np.exp(logits - logits.max(axis=1, keepdims=True))
            means *= weights / weights.sum(axis=1, keepdims=True)
        mean = means.sum(axis=(0, 1)) / len(outputs)
        is_far_from_bounds = (distance >= self.shape.least_room).all(axis=(0, 1, 3))
        return mean if scaling.is_vector else mean[:, 0], is_far_from_bounds

    def mean(self, outputs: Tensor) -> Array:
        """Sum the components' means where truncation would leave them as they are."""
        if not (self.has_plain_mean and self.support.bounds):
            return super().mean(outputs)
        parts = self.shape.applied(self.parts(outputs), self.support)
        mean = (parts["weights"] * parts["means"]).sum((0, 1)).T.numpy()
        return mean if self.scaling.is_vector else mean[:, 0]

    @abstractmethod
    def parts(self, outputs: Tensor) -> Named:
        """Return the components' ``weights``, ``means`` and ``scales``, and any ``df``.

        Each is ``(members, components, size, rows)``, in float64 and in the units of
        the transformed y. The weights of all the members together sum to 1.
        """

    def _in_units(self, means: Tensor, scales: Tensor) -> Named:
        """Undo the standardisation of the components' means and scales."""
        unit = constant(self.scaling.scale[:, None])
        center = constant(self.scaling.center[:, None])
        return {
            "means": means.double() * unit + center,
            "scales": scales.double() * unit,
        }
