"""Gaussian copulas: how targets vary together, whatever each one's distribution is.

A target's *score* is the standard Gaussian z with the same cdf as its value. A value
that has a probability has a *cell* of scores, and a missing one has them all.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._component_integrals import spread_normals
from sklearn_mlp_mdn.distributions._covariance import LowRank
from sklearn_mlp_mdn.distributions._grid import before

# The probability of two or more cells is a mean over this many Sobol' points.
N_POINTS = 128
# A narrower cell counts as one score.
LEAST_WIDTH = 1e-7


def _score(below: Array, above: Array) -> Array:
    """Return the normal score of the probabilities below and above a value."""
    return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))


def scores_of(dist: Distribution, y: Array) -> Array:
    """Return the two ends of the scores of y. They are equal under a density."""
    lower = upper = _score(dist._cdf(y), dist._sf(y))
    if (has_mass := dist._has_mass(y)).any():
        last = before(y, dist.step)
        lower = np.where(has_mass, _score(dist._cdf(last), dist._sf(last)), upper)
    return np.stack([lower, upper])


def values_at(dist: Distribution, scores: Array) -> Array:
    """Return the y of each score."""
    return dist._ppf(ndtr(scores).clip(1e-300, 1 - 2**-53))


def _in_left_tail(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """Mirror cells into the left tail, where their probabilities are exact.

    Return the sign that does so, and the log-probabilities below and inside the cell.
    """
    sign = np.where(lower > -upper, -1.0, 1.0)
    far, near = log_ndtr(np.where(sign < 0, [-upper, -lower], [lower, upper]))
    return sign, far, near + np.log(-np.expm1(np.minimum(far - near, -1e-300)))


def _marked_targets(mask: Array) -> list[int]:
    """Return the targets, on the last axis, for which the mask is true anywhere."""
    return np.flatnonzero(mask.reshape(-1, mask.shape[-1]).any(axis=0)).tolist()


class _Factors:
    """The Gaussian posterior of the shared factors, updated one score at a time."""

    def __init__(self, copula: "Copula", shape: tuple[int, ...]) -> None:
        rank = copula.loadings.shape[-1]
        self.copula, self.mean = copula, np.zeros((*shape, rank))
        self.cov = np.broadcast_to(np.eye(rank), (*copula.own.shape[:-1], rank, rank))

    def predict(self, j: int) -> tuple[Array, Array, Array]:
        """Return a score's mean and deviation, and the factors' slopes on it."""
        loadings, noise_scale = self.copula.loadings[..., j, :], self.copula.own[..., j]
        shared = np.einsum("...ij,...j->...i", self.cov, loadings)
        scale = np.sqrt(
            ((shared * loadings).sum(axis=-1) + noise_scale**2).clip(min=1e-14)
        )
        mean = np.einsum("...i,...i->...", self.mean, loadings)
        return mean, scale, shared / scale[..., None]

    def update(self, slopes: Array, innovation: Array, is_seen: Array) -> None:
        """Condition on a standardized residual, where ``is_seen``."""
        if not is_seen.all():  # Else all the points of a row share one covariance.
            slopes = slopes * is_seen[..., None]
        self.mean = self.mean + slopes * innovation[..., None]
        self.cov = self.cov - slopes[..., None] * slopes[..., None, :]


@dataclass(frozen=True)
class Copula:
    """The scores are ``own * noise + loadings @ factors``, and each has variance 1.

    Arrays start with the axes ``(components, rows, targets)``.
    """

    own: Array
    loadings: Array

    @property
    def correlation(self) -> LowRank:
        """The scores' correlation matrices."""
        return LowRank(self.own, self.loadings)

    def _observe(self, scores: Array, is_exact: Array) -> tuple[Array, _Factors]:
        """Return the log density at the exact scores, and the factors given them."""
        total, factors = np.zeros(scores.shape[:-1]), _Factors(self, scores.shape[:-1])
        for j in _marked_targets(is_exact):
            score = np.where(is_exact[..., j], scores[..., j], 0)
            mean, scale, slopes = factors.predict(j)
            innovation = (score - mean) / scale
            factors.update(slopes, innovation, is_exact[..., j])
            total += is_exact[..., j] * ((score**2 - innovation**2) / 2 - np.log(scale))
        return total, factors

    @ignore_float_errors
    def log_ratio(self, lower: Array, upper: Array) -> Array:
        """Return the log of how much likelier the cells are than if independent.

        The ends are ``(..., components, rows, targets)``. Exact scores come first, and
        then each cell given draws from the earlier ones, as in the GHK simulator.
        """
        is_wide = upper - lower > LEAST_WIDTH
        # An infinite score, at the end of a density's support, is treated as missing.
        is_exact = ~is_wide & np.isfinite(lower)
        is_cell = is_wide & (np.isfinite(lower) | np.isfinite(upper))
        total, factors = self._observe(lower, is_exact)
        if not (targets := _marked_targets(is_cell)):
            return total
        count = N_POINTS if is_cell.sum(axis=-1).max() > 1 else 1
        levels = log_ndtr(spread_normals(count, lower.shape[-1]))
        levels = levels.reshape(count, *[1] * total.ndim, -1)
        totals = total[None]
        for j in targets:
            ends = (
                np.where(is_cell[..., j], lower[..., j], 0),
                np.where(is_cell[..., j], upper[..., j], 1),
            )
            mean, scale, slopes = factors.predict(j)
            sign, below, inside = _in_left_tail(*((end - mean) / scale for end in ends))
            totals = totals + is_cell[..., j] * (inside - _in_left_tail(*ends)[2])
            if j != targets[-1]:
                logs = np.logaddexp(below, inside + levels[..., j]).clip(max=-1e-300)
                factors.update(slopes, sign * ndtri_exp(logs), is_cell[..., j])
        return logsumexp(totals, axis=0) - np.log(len(totals))

    def given(
        self, known: Array, others: Array, scores: Array
    ) -> tuple[Array, Array, Array, Self]:
        """Return the known scores' ``log_ratio``, and the others' distribution.

        That is their means, their deviations and their copula.
        """
        all_scores = np.full(self.own.shape, np.nan)
        all_scores[..., known] = scores
        total, factors = self._observe(all_scores, np.isfinite(all_scores))
        values, vectors = np.linalg.eigh(factors.cov)
        noise_scales, loadings = self.own[..., others], self.loadings[..., others, :]
        means = np.einsum("...ij,...j->...i", loadings, factors.mean)
        loadings = loadings @ (vectors * np.sqrt(values.clip(min=1e-28))[..., None, :])
        scales = np.hypot(noise_scales, np.linalg.norm(loadings, axis=-1))
        return (
            total,
            means,
            scales,
            type(self)(noise_scales / scales, loadings / scales[..., None]),
        )
