"""Restrict a mixture of Gaussians to bounds, without moving any component's mean.

A bound either *truncates*, which drops the probability beyond it and renormalises, or
*clips*, which moves that probability onto the bound. Both would push every mean away
from the bound, and so bias totals. Each Gaussian's centre is therefore moved to
compensate. Arrays have shape ``(components, rows)``, and the bounds ``(rows,)``.
"""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.special import ndtr

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._base import Distribution, Truncated
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._mixture import ContinuousMixture
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses
from sklearn_mlp_mdn.distributions._roots import solve_increasing

Kind = TypeVar("Kind", bound=ContinuousMixture)

# A truncated component whose mean is this many scales from a bound is nearly an
# exponential. One that is nearer gets a smaller scale.
MIN_BOUND_DISTANCE = 0.1
# Beyond this many scales, a Gaussian's tail is lost in float64's rounding.
NEGLIGIBLE_TAIL = 9.0


def with_components(mixture: Kind, weights: Array, means: Array, scales: Array) -> Kind:
    """Return one target's mixture with other components."""
    return mixture._with(
        replace(
            mixture._parts,
            weights=weights,
            means=means[..., None],
            covariance=Diagonal(scales[..., None]),
        )
    )


def _moments(center: Array, width: Array, clips: Array) -> tuple[Array, Array, Array]:
    """Return the mean of N(center, 1) restricted to (0, width), and two more arrays.

    Those are the mean's derivative by the centre, and the probability that truncation
    keeps. ``clips``, of shape ``(2, n)``, tells for each end whether it clips.
    """
    ends = np.stack([center, center - width])
    (above_low, above_high), densities = ndtr(ends), np.exp(-(ends**2) / 2)
    low, high = densities / np.sqrt(2 * np.pi)
    inside = above_low - above_high
    kept = inside + clips[0] * (1 - above_low) + clips[1] * above_high
    mean = (center * inside + low - high + clips[1] * width * above_high) / kept
    slope = inside - ~clips[0] * low * mean - ~clips[1] * high * (width - mean)
    return mean, slope / kept, kept


def _centers(distance: Array, width: Array, clips: Array) -> tuple[Array, Array]:
    """Solve for the centres at which the means of ``_moments`` are ``distance``.

    Also return the probability that truncation keeps there.
    """

    def error(center: Array, which: Array) -> tuple[Array, Array]:
        mean, slope, _ = _moments(center, width[which], clips[:, which])
        return np.log(mean / distance[which]), slope / mean

    start = np.where(clips[0], distance, distance - 1 / distance)
    limit = np.full(len(distance), 2 / MIN_BOUND_DISTANCE)
    centers = solve_increasing(error, -limit, limit, start, tolerance=1e-9)
    return centers, _moments(centers, width, clips)[2]


def clipped_to(dist: Distribution, bounds: tuple[float, float]) -> Distribution:
    """Clip a distribution, so that each finite bound gets the probability beyond it."""
    if not (values := [bound for bound in bounds if np.isfinite(bound)]):
        return dist
    log_shares = np.tile([-np.inf] * len(values) + [0.0], (len(dist), 1))
    return WithPointMasses(dist, values, log_shares, *bounds)


def truncated_components(
    mixture: ContinuousMixture, lower: Array, upper: Array, kept: Array
) -> Distribution:
    """Truncate each component separately, so that its weight stays the same.

    ``kept`` is each component's probability between the bounds.
    """
    weights = mixture._parts.weights / kept
    parts = replace(mixture._parts, weights=weights / weights.sum(axis=0))
    return Truncated(mixture._with(parts), lower, upper)


def restricted(
    mixture: ContinuousMixture,
    lower: Array,
    upper: Array,
    clipping_bounds: tuple[float, float],
) -> Distribution:
    """Return the mixture restricted to the bounds, with the same component means.

    The means must lie between the bounds. On a side where ``clipping_bounds`` is finite
    the mixture is clipped there, and on any other it is truncated.
    """
    one, width = mixture._one, upper - lower
    weights, means, scales = one.weights, one.means, one.scales
    is_nearer_lower = means - lower < upper - means
    distance = np.minimum(means - lower, upper - means)
    # Each component is mirrored if need be, so that its nearer bound comes first.
    clips = np.isfinite(clipping_bounds)[:, None, None]
    clips = np.where(is_nearer_lower, clips, clips[::-1])
    scales = np.where(
        clips[0], scales, np.minimum(scales, distance / MIN_BOUND_DISTANCE)
    )

    kept, is_near = np.ones(distance.shape), distance < NEGLIGIBLE_TAIL * scales
    in_scales = (distance / scales)[is_near], np.minimum(width / scales, 100)[is_near]
    centers, kept[is_near] = _centers(*in_scales, clips[:, is_near])
    moves = np.zeros(distance.shape)
    moves[is_near] = centers * scales[is_near] - distance[is_near]
    moved = with_components(
        mixture, weights, means + np.where(is_nearer_lower, moves, -moves), scales
    )
    if np.isfinite(clipping_bounds[0]):
        lower = np.full(len(lower), -np.inf)
    if np.isfinite(clipping_bounds[1]):
        upper = np.full(len(upper), np.inf)
    if np.isinf([lower, upper]).all() and np.isfinite(clipping_bounds).any():
        return clipped_to(moved, clipping_bounds)
    return clipped_to(truncated_components(moved, lower, upper, kept), clipping_bounds)
