"""Hold a mixture of Gaussians within bounds, without moving any component's mean.

Plain truncation or clipping would push every mean away from a bound, and so bias
totals. Arrays are ``(components, rows)``, and the bounds are ``(rows,)``.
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

# A truncated component whose mean is this many scales from a bound is all but an
# exponential. One that is nearer takes a smaller scale.
LEAST_ROOM = 0.1
# A bound this many scales from a mean takes nothing that float64 could show.
OUT_OF_REACH = 9.0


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


def _moments(center: Array, width: Array, piles: Array) -> tuple[Array, Array, Array]:
    """Return the mean of N(center, 1) held to (0, width), its slope, and what is kept.

    ``piles`` tells for each end whether it clips; otherwise it truncates.
    """
    ends = np.stack([center, center - width])
    (above_low, above_high), densities = ndtr(ends), np.exp(-(ends**2) / 2)
    low, high = densities / np.sqrt(2 * np.pi)
    inside = above_low - above_high
    kept = inside + piles[0] * (1 - above_low) + piles[1] * above_high
    mean = (center * inside + low - high + piles[1] * width * above_high) / kept
    slope = inside - ~piles[0] * low * mean - ~piles[1] * high * (width - mean)
    return mean, slope / kept, kept


def _centers(room: Array, width: Array, piles: Array) -> tuple[Array, Array]:
    """Return the centres at which those means are ``room``, and what is kept."""

    def error(center: Array, which: Array) -> tuple[Array, Array]:
        mean, slope, _ = _moments(center, width[which], piles[:, which])
        return np.log(mean / room[which]), slope / mean

    start = np.where(piles[0], room, room - 1 / room)
    reach = np.full(len(room), 2 / LEAST_ROOM)
    centers = solve_increasing(error, -reach, reach, start, tolerance=1e-9)
    return centers, _moments(centers, width, piles)[2]


def piled(dist: Distribution, bounds: tuple[float, float]) -> Distribution:
    """Clip a distribution to bounds, which have only what is piled on them."""
    if not (values := [bound for bound in bounds if np.isfinite(bound)]):
        return dist
    log_shares = np.tile([-np.inf] * len(values) + [0.0], (len(dist), 1))
    return WithPointMasses(dist, values, log_shares, *bounds)


def truncated_components(
    mixture: ContinuousMixture, lower: Array, upper: Array, kept: Array
) -> Distribution:
    """Truncate each component by itself, given the share of it that is kept."""
    weights = mixture._parts.weights / kept
    parts = replace(mixture._parts, weights=weights / weights.sum(axis=0))
    return Truncated(mixture._with(parts), lower, upper)


def restricted(
    mixture: ContinuousMixture,
    lower: Array,
    upper: Array,
    piles: tuple[float, float],
) -> Distribution:
    """Return Gaussians, whose means lie between the bounds, held within them.

    A bound that is also one of ``piles`` clips, and any other truncates.
    """
    one, width = mixture._one, upper - lower
    weights, means, scales = one.weights, one.means, one.scales
    is_low = means - lower < upper - means
    room = np.minimum(means - lower, upper - means)
    does_pile = np.isfinite(piles)[:, None, None]
    does_pile = np.where(is_low, does_pile, does_pile[::-1])
    scales = np.where(does_pile[0], scales, np.minimum(scales, room / LEAST_ROOM))

    kept, near = np.ones(room.shape), room < OUT_OF_REACH * scales
    in_scales = (room / scales)[near], np.minimum(width / scales, 100)[near]
    centers, kept[near] = _centers(*in_scales, does_pile[:, near])
    moves = np.zeros(room.shape)
    moves[near] = centers * scales[near] - room[near]
    moved = with_components(
        mixture, weights, means + np.where(is_low, moves, -moves), scales
    )
    if np.isfinite(piles[0]):
        lower = np.full(len(lower), -np.inf)
    if np.isfinite(piles[1]):
        upper = np.full(len(upper), np.inf)
    if np.isinf([lower, upper]).all() and np.isfinite(piles).any():
        return piled(moved, piles)
    return piled(truncated_components(moved, lower, upper, kept), piles)
