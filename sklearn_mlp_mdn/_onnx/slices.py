"""Export a skewed or bounded prediction as a plain mixture of Gaussians.

The graph's outputs cannot describe a truncated Gaussian, so a component that a bound
cuts is given as *slices*: narrow Gaussians, side by side. Tensors have shape
``(members, components, 1, rows)``, and the slices lie on a further, last axis.
"""

import math

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions._restriction import MIN_BOUND_DISTANCE

# The centre that keeps a component's mean is found on finer slices than are exported.
N_SLICES, N_FINE_SLICES, NEWTON_STEPS = 64, 256, 6
# The slices reach this many scales from a component's peak, and each has a scale of
# this share of the distance to the next.
REACH, SLICE_SCALE = 5.0, 0.5


def _slices(
    centers: Tensor,
    scales: Tensor,
    lower: Tensor,
    upper: Tensor,
    count: int,
    width: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights, means and spacing of ``count`` slices of each Gaussian.

    A slice's scale is ``width`` times its spacing.
    """
    a, b = (lower - centers) / scales, (upper - centers) / scales
    first = a.maximum(-(b.clamp(max=0).square() + REACH**2).sqrt())
    last = b.minimum((a.clamp(min=0).square() + REACH**2).sqrt())
    # They are closest at the ends, where a bound's edge has to stay sharp.
    angles = np.pi * (np.arange(count) + 0.5) / count
    z = first + (last - first) * constant((1 - np.cos(angles)) / 2)
    spacing = (last - first) * constant(np.sin(angles) * np.pi / 2 / count)
    # The slices' own variance is part of the Gaussian's.
    logs = z.square() / (2 * (width * spacing).square() - 2)
    return (logs + spacing.log()).softmax(-1), centers + scales * z, scales * spacing


def as_mixture(parts: Named, support: Support) -> Named:
    """Return ``weights``, ``means`` and ``scales``, with the slices as components.

    ``parts`` are from ``Shape.applied``.
    """
    weights, means, scales = (
        parts[k][..., None] for k in ("weights", "means", "scales")
    )
    if support.bounds:
        half = (support.step or 0.0) / 2
        ends = [parts["lower"][..., None] - half, parts["upper"][..., None] + half]
        # A bound with a point mass clips, so the slices go on past it.
        lower, upper = [
            constant(side * math.inf) if math.isfinite(clipping) else end
            for side, clipping, end in zip(
                (-1, 1), support.clipping_bounds, ends, strict=True
            )
        ]
        centers = means
        if not support.step:  # Find the centres at which the means stay as they are.
            distance = (means - lower).minimum(upper - means)
            scales = scales.minimum(distance / MIN_BOUND_DISTANCE)
            centers = means + scales.square() * (
                1 / (upper - means) - 1 / (means - lower)
            )
            for _ in range(NEWTON_STEPS):
                shares, slice_means, _ = _slices(
                    centers, scales, lower, upper, N_FINE_SLICES, 0.0
                )
                values = slice_means.maximum(ends[0]).minimum(ends[1])
                mean = (shares * values).sum(-1, keepdim=True)
                covariance = (shares * (values - mean) * slice_means).sum(
                    -1, keepdim=True
                )
                centers = centers + (means - mean) * scales.square() / covariance
        shares, slice_means, spacing = _slices(
            centers, scales, lower, upper, N_SLICES, SLICE_SCALE
        )
        is_cut = (centers - lower).minimum(upper - centers) < REACH * scales
        weights, means = weights * shares, slice_means.where(is_cut, centers)
        scales = (SLICE_SCALE * spacing).where(is_cut, scales)
    mixture = {"weights": weights, "means": means, "scales": scales}
    return {name: part.movedim(-1, 2).flatten(1, 2) for name, part in mixture.items()}
