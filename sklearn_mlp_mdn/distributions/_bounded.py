"""Mixtures of Gaussians that are held within bounds, and keep their means."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._base import Truncated
from sklearn_mlp_mdn.distributions._covariance import Diagonal
from sklearn_mlp_mdn.distributions._family import RowIndex
from sklearn_mlp_mdn.distributions._gaussian import GaussianMixture
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses

# A component's mean stays this many scales inside a bound. It is then all but an
# exponential, cut from ten scales into the Gaussian's tail.
MARGIN = 0.1
# A bound this many scales from a mean takes nothing that float64 could show.
OUT_OF_REACH = 9.0
NEWTON_STEPS = 8


def means_within(
    means: Array, scales: Array, lower: float, upper: float
) -> tuple[Array, Array]:
    """Return the nearest means and scales that truncated Gaussians can have."""
    scales = np.minimum(scales, upper - lower)
    return np.clip(means, lower + MARGIN * scales, upper - MARGIN * scales), scales


def _center_for(mean: Array, width: Array) -> tuple[Array, Array]:
    """Return the c at which N(c, 1) on (0, width) has this mean, and its mass there.

    The mean is convex in c in the lower half, and its slope is the variance.
    """
    center, width = mean - 1 / mean + 1 / (width - mean), np.minimum(width, 100)
    for _ in range(NEWTON_STEPS):
        ends = np.stack([-center, width - center])
        low, high = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi) / _mass(center, width)
        variance = 1 + ends[0] * low - ends[1] * high - (low - high) ** 2
        center = center + (mean - center - low + high) / variance
    return center, _mass(center, width)


def _mass(center: Array, width: Array) -> Array:
    return ndtr(center) - ndtr(center - width)


def _center_for_clipping(mean: Array, width: Array) -> Array:
    """Return the c at which N(c, 1), clipped to (0, width), has this mean.

    The mean is convex in c in the lower half, and its slope is the mass within.
    """
    center, width = mean, np.minimum(width, 100)
    for _ in range(NEWTON_STEPS):
        ends = np.stack([center, center - width])
        low, high = ends * ndtr(ends) + np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi)
        center = center + (mean - low + high) / _mass(center, width)
    return center


class Clipped(WithPointMasses):
    """Each component is clipped, and moved outwards so that its mean stays.

    Unlike ``Bounded``'s, its intervals can hold a y that is on a bound.
    ``weights``, ``means`` and ``scales`` are those of the mixture that was given.
    """

    def __init__(self, mixture: GaussianMixture, lower: float, upper: float) -> None:
        parts = mixture._parts
        means, scales = means_within(
            parts.means, mixture._one.scales[..., None], lower, upper
        )
        below, above = (means - lower) / scales, (upper - means) / scales
        room = np.minimum(below, above).clip(max=OUT_OF_REACH)
        moves = _center_for_clipping(room, below + above) - room
        means += np.where(below < above, scales, -scales) * moves
        moved = mixture._with(replace(parts, means=means, covariance=Diagonal(scales)))
        bounds = [bound for bound in (lower, upper) if np.isfinite(bound)]
        # A bound has only what is piled on it.
        log_shares = np.tile([-np.inf] * len(bounds) + [0.0], (len(mixture), 1))
        super().__init__(moved, bounds, log_shares, lower, upper)
        self._given = mixture

    def __repr__(self) -> str:
        return f"Clipped({self._given!r}, {self._lower:g}, {self._upper:g})"

    @property
    def _mixture(self) -> GaussianMixture:
        return self._given

    def _take(self, rows: RowIndex) -> Self:
        part = super()._take(rows)
        part._given = self._given._take(rows)
        return part

    def _target(self, j: int) -> Self:
        alone = super()._target(j)
        alone._given = self._given._target(j)
        return alone

    def _reweighted(self, shares: Array) -> Self:
        return type(self)(self._given._reweighted(shares), self._lower, self._upper)


class Bounded(Truncated):
    """Each component is truncated, and moved outwards so that its mean stays.

    Plain truncation would push every mean away from the bound, and so bias totals.
    ``weights``, ``means`` and ``scales`` are those of the mixture that was given.
    """

    def __init__(self, mixture: GaussianMixture, lower: float, upper: float) -> None:
        parts = mixture._parts
        means, scales = means_within(
            parts.means, mixture._one.scales[..., None], lower, upper
        )
        below, above = (means - lower) / scales, (upper - means) / scales
        room, masses = np.minimum(below, above), np.ones(means.shape)
        near = room < OUT_OF_REACH
        centers, masses[near] = _center_for(room[near], (below + above)[near])
        means[near] += np.where(below < above, scales, -scales)[near] * (
            centers - room[near]
        )
        weights = parts.weights / masses[..., 0]
        moved = replace(
            parts,
            weights=weights / weights.sum(axis=0),
            means=means,
            covariance=Diagonal(scales),
        )
        ends = (np.full(len(mixture), bound) for bound in (lower, upper))
        super().__init__(mixture._with(moved), *ends)
        self._given, self._bounds = mixture, (lower, upper)

    def __repr__(self) -> str:
        return "Bounded({!r}, {:g}, {:g})".format(self._given, *self._bounds)

    @property
    def _mixture(self) -> GaussianMixture:
        return self._given

    def mean(self) -> Array:
        one = self._given._one
        means, _ = means_within(one.means, one.scales, *self._bounds)
        return (one.weights * means).sum(axis=0).reshape(self.y_shape)

    def _take(self, rows: RowIndex) -> Self:
        part = super()._take(rows)
        part._given = self._given._take(rows)
        return part

    def _target(self, j: int) -> Self:
        alone = super()._target(j)
        alone._given = self._given._target(j)
        return alone

    def _member_shares(self) -> Array:
        return self._given._member_shares()

    def _reweighted(self, shares: Array) -> Self:
        return type(self)(self._given._reweighted(shares), *self._bounds)

    def _joined(self, others: Sequence[Self]) -> Self | None:
        if any(other._bounds != self._bounds for other in others):
            return None
        joined = self._given._joined([other._given for other in others])
        return None if joined is None else type(self)(joined, *self._bounds)
