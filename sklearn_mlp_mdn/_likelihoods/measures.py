"""Train on several targets of which some have a grid, levels or point masses.

Within a component, a row's probability is the product of its targets' marginal
probabilities or densities, times a factor from a Gaussian copula. Tensors have shape
``(members, components, targets, rows)``, in float64.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_mlp_mdn._likelihoods.families import FAMILIES, LOG_2PI
from sklearn_mlp_mdn._likelihoods.mixture import standard_score
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.point_masses import PointMasses
from sklearn_mlp_mdn._likelihoods.several import BoundedMixture
from sklearn_mlp_mdn._likelihoods.target import Target
from sklearn_mlp_mdn._recipe import SearchRange
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions._copula import LEAST_WIDTH
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS

# Stands for log(0), since minus infinity would put NaN in a gradient.
LOG_ZERO = -1e30


def _log_mass(lower: Tensor, upper: Tensor) -> Tensor:
    """Return the log-probability that a standard Gaussian lies in the interval."""
    return FAMILIES["gaussian"].log_mass(lower, upper, lower)


def _cdf(z: Tensor) -> Tensor:
    return (z * -math.sqrt(0.5)).erfc() / 2  # torch's ndtr loses the left tail.


def _score(below: Tensor, above: Tensor) -> Tensor:
    """Return the Gaussian quantile that has these probabilities below and above it."""
    z = torch.special.ndtri(below.where(below < above, above).clamp(min=1e-100))
    return z.where(below < above, -z)


def _log_ratio(
    lower: Tensor, upper: Tensor, unique: Tensor, loadings: Tensor, order: list[int]
) -> Tensor:
    """Approximate ``Copula.log_ratio``, by assumed-density filtering.

    That is the log of the joint probability over the product of the marginal ones, with
    shape ``(members, components, rows)``. ``lower`` and ``upper`` are the Gaussian
    scores of each target's cell, and coincide for an exact value. ``unique`` and
    ``loadings`` are as from ``Diagonal.factors``, for unit variances.

    The targets are conditioned on in ``order``, and after each the factors' posterior
    is replaced by a Gaussian. That is smooth, and the probabilities still sum to 1.
    """
    is_cell = upper - lower > LEAST_WIDTH
    upper = upper.where(is_cell, lower + 1)
    log_marginals = _log_mass(lower, upper).where(
        is_cell, -(lower.square() + LOG_2PI) / 2
    )
    total, mean = -log_marginals.sum(2), torch.zeros_like(loadings[:, :, 0])
    cov = torch.eye(mean.shape[2], dtype=mean.dtype, device=mean.device)[..., None]
    ends = torch.stack([lower, upper]).unbind(3)
    unique_of, loadings_of, is_cell_of = (
        unique.unbind(2),
        loadings.unbind(2),
        is_cell.unbind(2),
    )
    for j in order:
        cross_covariance = (cov * loadings_of[j].unsqueeze(2)).sum(3)
        scale = (
            ((cross_covariance * loadings_of[j]).sum(2) + unique_of[j].square())
            .clamp(min=1e-8)
            .sqrt()
        )
        z = (ends[j] - (mean * loadings_of[j]).sum(2)) / scale
        log_heights, log_mass = (z.square() + LOG_2PI) / -2, _log_mass(*z)
        total = total + log_mass.where(is_cell_of[j], log_heights[0] - scale.log())
        if j == order[-1]:
            break
        heights = (log_heights - log_mass).clamp(max=30).exp()
        shift = heights[0] - heights[1]
        variance_reduction = (
            shift.square() - z[0] * heights[0] + z[1] * heights[1]
        ).clamp(0, 1)
        shift = shift.where(is_cell_of[j], z[0])
        variance_reduction = variance_reduction.where(is_cell_of[j], 1.0)
        slopes = cross_covariance / scale.unsqueeze(2)
        mean = mean + slopes * shift.unsqueeze(2)
        cov = cov - (slopes * variance_reduction.unsqueeze(2)).unsqueeze(
            2
        ) * slopes.unsqueeze(3)
    return total


def _encode(target: Target, y: Array, width: int) -> tuple[Array, Array, Array, Array]:
    """Return one target's encoded values, lower and upper ends, and ``explains``.

    The last has shape ``(rows, width)``, and ``MixedMeasures`` describes it.
    """
    observed, explains = target.likelihood.encode(y), np.ones((len(y), width), np.int8)
    value = observed.value[:, 0]
    lower, upper = (value if end is None else end[:, 0] for end in observed[1:3])
    if target.base is target.likelihood:
        return value, lower, upper, explains
    values, scaling = cast(PointMasses, target.likelihood).values, target.base.scaling
    explains[:, : len(values)] = (
        np.sign(values - y[:, None]) * ~observed.explains[:, :-1]
    )
    explains[:, -1] = from_base = observed.explains[:, -1]
    # A point mass that the base cannot produce still needs a position among the base's
    # values, for the copula.
    position = (
        TRANSFORMS[scaling.transform].forward(y) - scaling.center
    ) / scaling.scale
    position[y <= target.support.lower], position[y >= target.support.upper] = (
        -np.inf,
        np.inf,
    )
    lower, upper = (np.where(from_base, end, position) for end in (lower, upper))
    return np.where(from_base, value, 0), lower, upper, explains


@dataclass(frozen=True)
class MixedMeasures(BoundedMixture):
    """A mixture over several targets, some of which are discrete or have point masses.

    Each component has separate logits for the point masses. For each target,
    ``Observation.explains`` has -1, 0 or 1 for each point mass that is below, at or
    above y, and last whether the base can produce y. A missing target is encoded as an
    infinite interval.
    """

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        return *super()._sizes[:-1], int(self._mass_counts.sum())

    @cached_property
    def _is_mass_slot(self) -> Array:
        """A mask of shape ``(targets, slots)``, true for each target's point masses.

        There are as many slots as any one target has point masses.
        """
        return np.arange(self._mass_counts.max()) < self._mass_counts[:, None]

    def encode_plain(self, y: Array) -> Observation:
        y, width = self.scaling.columns(y), 1 + self._is_mass_slot.shape[1]
        is_missing, explains = np.isnan(y), np.zeros((*y.shape, width), np.int8)
        value, lower, upper = (np.full(y.shape, a) for a in (0.0, -np.inf, np.inf))
        explains[..., -1] = 1
        for j, target in enumerate(self.targets):
            if (rows := ~is_missing[:, j]).any():
                parts = _encode(target, y[rows, j], width)
                value[rows, j], lower[rows, j], upper[rows, j], explains[rows, j] = (
                    parts
                )
        return Observation(
            value,
            lower,
            upper,
            explains=explains.reshape(len(y), -1),
            is_missing=is_missing,
        )

    def log_jacobian(self, y: Array) -> Array:
        total = np.zeros(len(y))
        for target, column in zip(self.targets, y.T, strict=True):
            if (rows := ~np.isnan(column)).any():
                total[rows] += target.likelihood.log_jacobian(column[rows])
        return total

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        explains = observed.explains.reshape(*observed.value.shape, -1)
        from_base = explains[..., -1] > 0
        plain = Observation(observed.value, is_missing=observed.is_missing | ~from_base)
        outputs = super().initial_outputs(plain, weights).reshape(self.n_components, -1)
        # If the base can produce a point mass's value too, each starts with half of
        # that row.
        can_produce = np.dstack([explains[..., :-1] == 0, from_base])
        shares = (
            can_produce
            / can_produce.sum(axis=2, keepdims=True)
            * ~observed.is_missing[..., None]
        )
        totals = np.tensordot(weights / weights.mean(), shares, 1) + 0.5
        logits = np.log(totals[:, :-1] / totals[:, -1:])[self._is_mass_slot]
        return np.hstack([outputs, np.tile(logits, (len(outputs), 1))]).ravel()

    def _log_shares(self, logits: Tensor) -> Tensor:
        """Return the log-probability of each slot's point mass, and last of the base.

        The shape is ``(members, components, targets, slots + 1, rows)``.
        """
        slots = np.where(
            self._is_mass_slot,
            self._is_mass_slot.cumsum().reshape(self._is_mass_slot.shape),
            0,
        )
        index = torch.as_tensor(slots.ravel(), device=logits.device)
        logits = pad(logits, (0, 0, 1, 0), value=LOG_ZERO).index_select(2, index)
        return pad(logits.unflatten(2, slots.shape), (0, 0, 0, 1)).log_softmax(3)

    def plain_log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        log_weights, mean, scale, covariance, logits = self.components(outputs.double())
        unique, loadings = self.covariance.factors(scale, covariance)
        scale = (unique.square() + loadings.square().sum(3)).sqrt()
        lower, upper = (end.unsqueeze(1) for end in observed[1:3])
        a, b = (standard_score(end, mean, scale) for end in (lower, upper))
        explains = observed.explains.unflatten(1, (len(self.targets), -1)).unsqueeze(1)
        sides, from_base = explains[:, :, :, :-1], explains[:, :, :, -1] > 0
        is_cell = lower < upper
        log_shares = self._log_shares(logits)
        of_masses, log_base_share = log_shares[:, :, :, :-1], log_shares[:, :, :, -1]

        log_density = -(a.square() + LOG_2PI) / 2 - scale.log()
        log_cell = _log_mass(a.where(is_cell, 0.0), b.where(is_cell, 1.0))
        of_base = (log_base_share + log_cell.where(is_cell, log_density)).where(
            from_base, LOG_ZERO
        )
        terms = of_masses.where(sides == 0, LOG_ZERO), of_base.unsqueeze(3)
        logs = torch.cat(terms, 3).logsumexp(3)
        total = log_weights.squeeze(2) + logs.sum(2)
        if self.covariance.n_extra:
            masses, base_share = of_masses.exp(), log_base_share.exp()
            below = (masses * (sides < 0)).sum(3) + base_share * _cdf(a)
            above = (masses * (sides > 0)).sum(3) + base_share * _cdf(-b)
            at = logs.where(is_cell | ~from_base, LOG_ZERO).exp()
            ends = _score(below, above + at), _score(below + at, above)
            order = np.argsort([t.has_masses for t in self.targets], kind="stable")
            copula = unique / scale, loadings / scale.unsqueeze(3)
            total = total + _log_ratio(*ends, *copula, order.tolist())
        return total.logsumexp(1)

    @cached_property
    def _has_crps(self) -> Array:
        """A mask of the targets that have no point masses, clipping or levels."""
        return np.array(
            [t.base is t.likelihood and not t.base.scaling.levels for t in self.targets]
        )

    def has_crps(self, observed: Observation) -> bool:
        return bool(self._has_crps.any()) and super().has_crps(
            Observation(observed.value)
        )

    def crps_rows(self, observed: Observation) -> Tensor:
        return ~observed.is_missing & constant(
            self._has_crps[:, None], observed.is_missing
        )

    def calibration_ranges(self, observed: Observation) -> dict[str, SearchRange]:
        """Tune the weights' temperature too, unless there are point masses.

        The cells of a grid do not count as censoring. With point masses, a temperature
        would move their predicted totals.
        """
        has_masses = self._mass_counts.any()
        return super().calibration_ranges(
            observed if has_masses else Observation(observed.value)
        )

    def residuals(self, outputs: Tensor, observed: Observation) -> Tensor:
        from_base = observed.explains.unflatten(1, (len(self.targets), -1))[:, :, -1]
        return super().residuals(outputs, observed) * from_base
