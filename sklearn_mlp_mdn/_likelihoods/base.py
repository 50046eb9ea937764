"""The interface of a likelihood, which gives the head's outputs their meaning.

The *head* is the network's last layer, and the *members* are the networks of an
ensemble. The *predictors* are the outputs that a generalised linear model would have:
logits and locations. The *regression* is the penalised model of them that is fitted
before the network. *Encoded* values are in the units that training uses, after any
transform and standardisation. A *cell* is the interval of the values that are recorded
as one value of a grid, or as one level.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
    Evaluated,
)
from sklearn_mlp_mdn._likelihoods.layout import Layout
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.scaling import TargetScaling
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._cells import Cells

Prediction = TypeVar("Prediction", Distribution, Array)
# Tensors by name, such as the ``weights``, ``means`` and ``scales`` of components.
Named: TypeAlias = dict[str, Tensor]
# From a scaling, and the values and weights that it describes, to a new scaling.
Rescale: TypeAlias = Callable[[TargetScaling, Array, Array], TargetScaling]


class LogLink(NamedTuple):
    """How the mean of y depends on locations that are on a logarithmic scale.

    Adding d to the locations multiplies ``mean + offset`` by ``exp(slope * d)``.
    """

    slope: float
    offset: float = 0.0
    # Whether log y has Gaussian components, which can be skewed after training.
    can_skew: bool = False


def shrunken(logits: Tensor, variance: Tensor) -> Tensor:
    """Shrink logits towards 0, to allow for Gaussian errors of this variance in them.

    This is MacKay's (1992) approximation to the probability averaged over the errors.
    """
    return logits / (1 + math.pi / 8 * variance).sqrt()


class Likelihood(ABC, Generic[Prediction]):
    """The meaning of the head's ``outputs``, of shape ``(members, n_outputs, rows)``.

    A member axis of length 1 broadcasts, in the outputs or in the observation. Five
    methods are abstract. The others have defaults that hold for any likelihood, and a
    subclass replaces those that it can do faster or better.
    """

    # One ``Target`` for each column of y, if the columns have separate supports.
    targets: Sequence[Any] = ()

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Which outputs are logits, weights, locations and scales."""

    @abstractmethod
    def encode(self, y: Array) -> Observation:
        """Return y as ``log_prob`` takes it, or raise if it is outside the support."""

    @abstractmethod
    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        """Return one row of outputs that describes all the rows, ignoring X."""

    @abstractmethod
    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Return each row's log-probability, of shape ``(members, rows)``."""

    @abstractmethod
    def distribution(self, outputs: Tensor) -> Prediction:
        """Return the prediction, from outputs in float64 on the CPU.

        For a regressor it is a ``Distribution`` of y that pools the members.
        """

    @property
    def n_outputs(self) -> int:
        """How many numbers the head gives for each row."""
        return self.layout.n_outputs

    def layout_of(self, outputs: Tensor) -> Layout:
        """Return the layout of these outputs, to which calibration may have added."""
        return self.layout

    # The parts that it is composed of

    @cached_property  # Unlike a property, it lets a subclass have a field of this name.
    def base(self) -> Any:
        """The likelihood that ``PointMasses`` wraps, or else this one itself."""
        return self

    def with_base(self, **changes: Any) -> Self:
        """Return a copy in whose ``base`` these fields are replaced."""
        return replace(self, **changes)  # type: ignore[type-var]

    def by_target(self, outputs: Tensor) -> Iterator[Tensor]:
        """Yield the outputs of each of the ``targets``, or else the outputs whole."""
        yield outputs

    @property
    def is_gaussian(self) -> bool:
        """Whether the components are Gaussian, in y or in its transform."""
        return False

    @property
    def is_discrete(self) -> bool:
        """Whether y is counted or rounded, so that its values have probabilities."""
        return False

    @property
    def is_multilabel(self) -> bool:
        """Whether each logit belongs to a separate binary label."""
        return False

    @property
    def is_binary(self) -> bool:
        """Whether the two logits are those of two classes."""
        return False

    # Reading y

    def log_jacobian(self, y: Array) -> Array:
        """Return the term that converts each row's ``log_prob`` to y's units."""
        return np.zeros(len(y))

    def rescaled(self, change: Rescale, y: Array, weights: Array) -> Self:
        """Return a copy with ``change`` applied to its scaling of y, if it has one."""
        return self

    def within(self, support: Support) -> Self:
        """Return a copy for a support that was widened to admit new rows."""
        return self

    @property
    def is_reshaped(self) -> bool:
        """Whether the prediction has bounds or a skew that ``log_prob`` lacks."""
        return False

    @property
    def is_scored_by_distribution(self) -> bool:
        """Whether scores need the prediction itself, and not only ``log_prob``."""
        return self.is_reshaped

    @property
    def cells(self) -> Cells:
        """The widths by which scores divide the probabilities of point masses."""
        return Cells()

    def prepare(self, observed: Observation) -> Observation:
        """Cast and clip encoded arrays to the type and the range of training."""
        # The ends of a narrow interval would coincide in float32.
        if observed.lower is not None or observed.value.dtype.kind != "f":
            return observed
        return observed._replace(value=observed.value.astype(np.float32))

    # Training

    def loss(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Return what training minimises, of shape ``(members, rows)``."""
        return -self.log_prob(outputs, observed)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        """Return each row's loss, and its gradient with respect to ``outputs``."""
        with torch.inference_mode(False), torch.enable_grad():
            outputs = outputs.detach().clone().requires_grad_()
            loss = self.loss(outputs, observed.map(torch.clone))
            (gradient,) = torch.autograd.grad(loss.sum(), outputs)
        return loss.detach().to(gradient.dtype), gradient

    def as_nll(self, loss: float) -> float:
        """Convert a mean loss to a negative log-likelihood."""
        return loss

    def loss_per_nat(self, loss: float) -> float:
        """Return the loss per nat of likelihood at this mean loss, at most 1."""
        return 1.0

    def unexplained(self, nll: float, null_nll: float) -> float:
        """Return the share of y that is noise; for Gaussian noise it is 1 - R².

        ``null_nll`` is the negative log-likelihood of a model that ignores X.
        """
        return math.exp(2 * min(0, nll - null_nll) / max(1, self.layout.n_locations))

    @property
    def l2_factors(self) -> tuple[float, float]:
        """The factors on ``alpha``, in trunk and head, that match scikit-learn's."""
        return 1.0, 1.0

    def has_crps(self, observed: Observation) -> bool:
        """Tell whether ``crps_and_gradient`` applies to these rows, and is cheap."""
        return False

    def crps_rows(self, observed: Observation) -> Tensor | None:
        """Return a mask of the values that the CRPS term counts, or None for all."""
        return None if observed.is_missing is None else ~observed.is_missing

    def crps_and_gradient(
        self, outputs: Tensor, y: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Return each target's CRPS, and a function that gives its gradients.

        The function takes a factor for each CRPS. It returns the gradients of the
        weighted sum by the outputs for the components' weights, locations, scales and
        any others.
        """
        raise NotImplementedError

    def residuals(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Return minus the loss's gradient, as ``(members, predictors, rows)``."""
        logits, _, locations, *_ = self.layout.split(
            self.loss_and_gradient(outputs, observed)[1]
        )
        return -torch.cat([logits, locations.sum(1)], 1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return the probability for each logit, as ``(members, logits, rows)``."""
        return outputs[:, :0]

    # The regression

    def simplest(self) -> "Likelihood[Prediction]":
        """Return the likelihood that the regression fits.

        It has one component and no correlations, and its outputs include any scales.
        """
        return self

    @property
    def is_correlated(self) -> bool:
        """Whether it models correlations between targets, unlike ``simplest``."""
        return False

    @property
    def has_factors(self) -> bool:
        """Whether the correlations come from factors, whose signs are arbitrary."""
        return False

    def correlated(self, outputs: Tensor, rows: Evaluated) -> Tensor:
        """Return one row of outputs with correlations estimated from residuals.

        ``rows`` holds the outputs of the ``simplest`` likelihood.
        """
        return outputs

    def constant_noise(self, outputs: Tensor) -> tuple[float, ...]:
        """Return the calibration's ``noise_scale``, from outputs of ``simplest``."""
        return ()

    def curvature(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Approximate the loss's second derivative by each output, in float64.

        It takes one finite difference for each part of the layout, such as all the
        locations, and so assumes that the outputs within a part do not interact.
        """
        gradient, step = self.loss_and_gradient(outputs, observed)[1], 1e-6
        result = torch.zeros_like(gradient)
        for i, part in enumerate(self.layout.split(result)):
            if part.numel():
                moved = outputs.clone()
                self.layout.split(moved)[i].add_(step)
                change = self.loss_and_gradient(moved, observed)[1] - gradient
                part.copy_(self.layout.split(change)[i] / step)
        return result

    @property
    def identifiable_share(self) -> float:
        """The share of the predictors that are identifiable."""
        return 1.0

    def location_unit(self, null_outputs: Tensor) -> float:
        """Return the expected size of an input's effect on a location.

        ``null_outputs`` are those of a model that ignores X.
        """
        return 1.0

    # Calibration

    def initial_calibration(self) -> Calibration:
        """Return the calibration that a search starts from."""
        return Calibration()

    def calibration_ranges(
        self, observed: Observation
    ) -> dict[str, recipe.SearchRange]:
        """Return the search range of each field of ``Calibration`` that is tuned."""
        return {}

    def is_tempered(self, observed: Observation) -> Tensor | bool:
        """Tell for each row whether a very large loss counts only logarithmically."""
        return True

    def estimated(self, calibration: Calibration, rows: Evaluated) -> Calibration:
        """Return the calibration with the fields that have a closed form set."""
        return calibration

    def calibration_prior(
        self, calibration: Calibration, rows: Evaluated, log_factors: Array
    ) -> Array:
        """Return a prior's penalty on each candidate calibration.

        ``log_factors`` has shape ``(candidates, factors)``. The prior favours wider
        predictions: the validation rows also chose the stopping epoch, so they
        understate the loss.
        """
        ranges = self.calibration_ranges(rows.observed).values()
        weights = np.array([search_range.prior_weight for search_range in ranges])
        return -log_factors @ weights / (rows.n_independent + weights.sum())

    def calibrated(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        """Return the outputs under a calibration."""
        return outputs

    # Prediction

    def with_exposure(self, outputs: Tensor, log_exposure: Tensor) -> Tensor:
        """Return outputs under which the mean of y is multiplied by the exposure."""
        raise NotImplementedError

    def with_exposure_law(self, **law: float) -> Self:
        """Return a copy in whose ``ExposureLaw`` these fields are replaced."""
        return self

    @property
    def exposure_ranges(self) -> dict[str, tuple[float, float]]:
        """The search range of each field of the ``ExposureLaw`` that is fitted."""
        return {}

    @property
    def rising(self) -> tuple[float, ...]:
        """For each predictor, 1 or -1 if it raises or lowers all quantiles, or 0."""
        return (0.0,) * self.layout.n_logits + (1.0,) * self.layout.n_locations

    @property
    def widening_limit(self) -> float:
        """The most variance that ``widened`` adds for a location."""
        return frozen.MAX_ADDED_VARIANCE

    def noise_variances(self, scales: Tensor) -> Tensor:
        """Map the outputs called ``scales`` to variances, in the locations' units."""
        return scales.square()

    def widened_scales(self, scales: Tensor, added: Tensor) -> Tensor:
        """Return the outputs called ``scales``, after adding to their variances."""
        return (scales.square() + added).sqrt()

    def widened(
        self, outputs: Tensor, variance: Tensor, center: Sequence[float] = (0.0,)
    ) -> Tensor:
        """Return outputs that allow for uncertainty in the predictors.

        ``variance`` has shape ``(members, predictors, rows)``. Scales grow, and logits
        shrink towards ``center``, the logits of the base rates. Shrinking towards even
        odds instead would make a rare event likelier the less is known of it.
        """
        layout = self.layout_of(outputs)
        parts, n_logits = layout.split(outputs), layout.n_logits
        if n_logits:  # One factor for all the logits keeps their order.
            base_logits = outputs.new_tensor(center)[:, None]
            mean_variance = (
                variance[:, :n_logits].mean(1, keepdim=True) / self.identifiable_share
            )
            parts = parts._replace(
                logits=base_logits + shrunken(parts.logits - base_logits, mean_variance)
            )
        if layout.n_scales:
            added = variance[:, None, n_logits:].clamp(max=self.widening_limit)
            parts = parts._replace(scales=self.base.widened_scales(parts.scales, added))
        return parts.joined()

    def downweight_outside_bounds(self, outputs: Tensor) -> Tensor:
        """Lower the weights of the components that lie outside y's support."""
        return outputs

    @property
    def log_link(self) -> LogLink | None:
        """How the locations move y's mean, if they are those of its logarithm."""
        return None

    @property
    def matches_total(self) -> bool:
        """Whether an intercept must be fitted to make predictions sum to y's total."""
        return self.log_link is not None

    def max_intercept(self, outputs: Tensor) -> float:
        """Return how far that intercept may move the encoded locations."""
        return math.inf

    def mean(self, outputs: Tensor) -> Array:
        """Return the mean of y, from the outputs that ``distribution`` takes."""
        return np.asarray(self.distribution(outputs).mean())

    def plain_mean(
        self, outputs: Tensor, calibration: Calibration
    ) -> tuple[Array, Array]:
        """Return the mean from uncalibrated outputs, and a mask of the valid rows.

        In those rows the mean does not depend on the scales, so their calibration and
        widening can be skipped. Call this only if ``has_plain_mean``.
        """
        raise NotImplementedError

    @property
    def has_plain_mean(self) -> bool:
        """Whether, away from any bound, y's mean is the weighted mean location."""
        return False
