"""Adjust the trained components of a continuous y for its bounds and its skew.

The distribution and the exported graph share this code. ``parts`` holds ``weights``,
``means`` and ``scales``, each of shape ``(members, components, targets, rows)``, or 1
in place of the targets. For several targets at once, the bounds of the ``Support`` are
``PerTarget`` too, and there can be no grid, skew or ``keeps_variance``.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy.special import gammaincinv, ndtr, softmax
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions._mixture import ContinuousMixture
from sklearn_mlp_mdn.distributions._restriction import MIN_BOUND_DISTANCE

# A float, or for several targets at once an array of shape ``(targets, 1)``.
PerTarget: TypeAlias = Any
# A standard Gaussian is nearly a sum of narrower ones, of this scale, at these nodes.
SLICE_SCALE, SLICE_NODES = 0.35, np.linspace(-3.6, 3.6, 13)
# The lower half of a gamma of shape k < 1 and mean 1 is nearly a mixture of two
# exponentials, with these weights and with means of ``node ** (1 / k) / k``.
GAMMA_WEIGHTS, GAMMA_NODES = np.array([[0.7, 0.3], [0.35, 0.05]])


def _log_gamma_slices(skew: float) -> tuple[Array, Array, Array]:
    """Return the weights, means and scales of Gaussians that sum to a log-gamma.

    It is standardised, and ``skew`` is the shape Q of Prentice's (1974) generalised
    gamma distribution, which is log-normal at 0.
    """
    weights = softmax(-(SLICE_NODES**2) / (2 - 2 * SLICE_SCALE**2))
    scores = SLICE_NODES + SLICE_SCALE * np.array([[-1], [0], [1]])
    logs = np.log(gammaincinv(skew**-2, ndtr(scores))) / skew
    means, scales = logs[1] - weights @ logs[1], np.abs(logs[2] - logs[0]) / 2
    unit = np.sqrt(weights @ (means**2 + scales**2))
    return weights, means / unit, scales / unit


def _scales_before_truncation(deviations: Tensor, distances: Tensor) -> Tensor:
    """Return the scales of Gaussians that have these deviations after truncation.

    ``distances`` are those of their means from the bound. The formula is within 12% of
    the exact scale. As the ratio of the two nears 1, the result nears an exponential,
    which is the widest that a truncated Gaussian can be.
    """
    ratios = (deviations / distances).clamp(max=0.97)
    return deviations * (1 + ratios**4 / (1 - ratios).sqrt())


def _scales_before_clipping(deviations: Tensor, distances: Tensor) -> Tensor:
    """Return the scales of Gaussians that have these deviations after clipping.

    The formula is within 2% of the exact scale, up to the ratio at which half of the
    probability is on the bound. The scale grows no further, since rows that are so near
    a bound are seldom as noisy as the others.
    """
    ratios = (deviations / distances).clamp(max=1.5)
    return deviations * (1 + 1.7 * ratios**4).sqrt().sqrt()


def _like_gammas(parts: Named, lower: Tensor, upper: Tensor, exponent: float) -> Named:
    """Give a gamma's shape to the components that are near the lower bound.

    A truncated Gaussian's deviation cannot exceed its mean's distance from the bound.
    So up to half of such a component's weight goes to two narrow ones, placed so that
    ``P(y - lower < t)`` grows roughly as ``t ** exponent``. The rest moves up to keep
    the mean. Every quantile still rises with that mean.
    """
    weights, distances = parts["weights"], parts["means"] - lower
    # A component that has the moments of this gamma gives up ``1 - exponent``.
    reach = (parts["scales"] / exponent**0.5).minimum((upper - lower) / 2)
    shares = (1 - distances / reach).clamp(1e-30, 0.5)
    factors = GAMMA_NODES ** (1 / exponent) / exponent
    stretch = (1 - shares * constant(GAMMA_WEIGHTS @ factors)) / (1 - shares)
    near = [distances * constant(factor) for factor in factors]
    fractions = [1 - shares, *(shares * constant(weight) for weight in GAMMA_WEIGHTS)]
    return {
        "weights": torch.cat([weights * fraction for fraction in fractions], 1),
        "means": lower + torch.cat([distances * stretch, *near], 1),
        "scales": torch.cat([parts["scales"], *near], 1),
    }


@dataclass(frozen=True)
class Shape:
    """How a target's bounds and skew change the trained components.

    A bound is *hard* if it was given or the training rows clearly show it, and then it
    holds in every row. Otherwise it is *soft*, and moves outwards in a row whose
    predicted mean comes near it.

    Attributes
    ----------
    clearance
        For the lower and the upper bound, the distance from a row's mean, in standard
        deviations, below which the bound moves. It is minus infinity for a hard one.
    least_room
        A cap on the margin by which the components' means are kept inside the bounds.
    skew
        How much longer each component's lower tail is than its upper.
    row_bounds
        Each row's bounds, if they were computed from more than the given components.
    keeps_variance
        Whether a bound keeps each Gaussian's variance as well as its mean. An upper
        quantile can then fall as the mean rises, so a monotone model does not do this.
    exponent
        The ``lower_exponent`` of y. Under 1, wide components get a gamma's shape.
    """

    clearance: tuple[PerTarget, PerTarget] = (-math.inf, -math.inf)
    least_room: PerTarget = math.inf
    skew: float = 0.0
    row_bounds: Named | None = None
    keeps_variance: bool = False
    exponent: float = 1.0

    @property
    def adds_components(self) -> bool:
        """Whether ``components`` returns more components than it is given."""
        return bool(self.skew)

    def applied(self, parts: Named, support: Support) -> Named:
        """Return the components to predict from, with each row's ``bounds``.

        The components are skewed, and their means are moved inside the bounds.
        """
        bounds = self.row_bounds or self.bounds(parts, support)
        parts = self.components(parts)
        if np.isinf([support.lower, support.upper]).all():
            return parts | bounds
        lower, upper, scales = bounds["lower"], bounds["upper"], parts["scales"]
        if support.step:
            margin = constant(-support.step / 2)
        else:
            scales = scales.minimum(upper - lower)
            margin = (MIN_BOUND_DISTANCE * scales).minimum(constant(self.least_room))
        means = parts["means"].maximum(lower + margin).minimum(upper - margin)
        parts = parts | {"means": means, "scales": scales}
        if (
            self.exponent < 1
            and not support.step
            and support.lower > support.clipping_bounds[0]
        ):
            parts = _like_gammas(parts, lower, upper, self.exponent)
            means, scales = parts["means"], parts["scales"]
        if self.keeps_variance and not support.step:
            # A bound with a point mass clips instead of truncating.
            clips = np.isfinite(support.clipping_bounds)
            for applies, widened in (
                (clips, _scales_before_clipping),
                (~clips, _scales_before_truncation),
            ):
                if applies.any():
                    below, above = np.where(applies, 0, np.inf).tolist()
                    distances = (means - lower + below).minimum(upper - means + above)
                    scales = widened(scales, distances)
            scales = scales.minimum(upper - lower)
        return parts | bounds | {"scales": scales}

    def before_truncation(
        self, mixture: ContinuousMixture, lower: Array, upper: Array
    ) -> ContinuousMixture:
        """Return the mixture that is truncated. Models saved in format 4 alter it."""
        return mixture

    def bounds(self, parts: Named, support: Support) -> Named:
        """Return ``lower`` and ``upper``, after moving any soft bound outwards.

        A bound that can move has shape ``(targets, rows)``, and any other broadcasts to
        it.
        """
        weights, means = parts["weights"], parts["means"]
        bounds = {"lower": constant(support.lower), "upper": constant(support.upper)}
        if np.max(self.clearance) == -math.inf:
            return bounds

        def average(values: Tensor) -> Tensor:
            return (weights * values).sum((0, 1)) / weights.sum((0, 1))

        mean = average(means)
        deviation = average(parts["scales"].square() + (means - mean).square()).sqrt()
        step = constant(support.step or 0.0)
        for name, side, clearance in zip(bounds, (-1, 1), self.clearance, strict=True):
            if np.any(np.isfinite(clearance) & np.isfinite(getattr(support, name))):
                distance = side * (bounds[name] - mean) + step / 2
                shortfall = (constant(clearance) * deviation - distance).clamp(min=0)
                retreat = frozen.RETREAT * shortfall
                retreat = step * (retreat / step).floor() if support.step else retreat
                bounds[name] = bounds[name] + side * retreat
        return bounds

    def log_mean_factors(self, scales: Tensor) -> Tensor:
        """Return ``log E[exp(z)]`` for components z of mean 0 and these scales."""
        if not self.skew:
            return scales.square() / 2
        zeros = torch.zeros_like(scales)
        parts = self.components(
            {"weights": zeros + 1, "means": zeros, "scales": scales}
        )
        logs = parts["weights"].log() + parts["means"] + parts["scales"].square() / 2
        return logs.unflatten(1, (-1, len(SLICE_NODES))).logsumexp(2).to(scales)

    def components(self, parts: Named) -> Named:
        """Under a skew, replace each component by several that sum to a log-gamma.

        Together these slices have the component's mean and variance.
        """
        if not self.skew:
            return parts
        weights, offsets, scales = (
            parts[name].unsqueeze(2) * constant(factors[:, None, None])
            for name, factors in zip(
                ("weights", "scales", "scales"),
                _log_gamma_slices(self.skew),
                strict=True,
            )
        )
        if self.skew > 0:  # A wide slice far below must not dominate the upper tail.
            middle = scales[:, :, len(SLICE_NODES) // 2, None].square()
            scales = scales.minimum((middle - 2 * offsets.clamp(max=0)).sqrt())
        means = parts["means"].unsqueeze(2) + offsets
        slices = {"weights": weights, "means": means, "scales": scales}
        return {name: part.flatten(1, 2) for name, part in slices.items()}
