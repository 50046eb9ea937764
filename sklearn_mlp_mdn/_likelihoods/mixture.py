"""A mixture whose weights, means and scales all depend on x."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._likelihoods.base import Knob, Likelihood
from sklearn_mlp_mdn._likelihoods.covariance import COVARIANCES, Diagonal, to_components
from sklearn_mlp_mdn._likelihoods.families import FAMILIES, LOG_2PI
from sklearn_mlp_mdn._scaling import center_and_spread, weighted_quantile
from sklearn_mlp_mdn._targets import ContinuousTarget
from sklearn_mlp_mdn.distributions import Mixture
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


class _Components(NamedTuple):
    """Each has shape ``(members, components, size, rows)``."""

    log_weights: Tensor
    mean: Tensor
    scale: Tensor
    covariance: Tensor
    extra: Tensor


@dataclass(frozen=True)
class MixtureDensity(Likelihood):
    """``sum_k softmax(logit / T)_k * family(mean_k, floor + c * softplus(raw_k))``.

    The spread is (c, T). A network that has overfitted is too sure both of its scales
    and of which component applies. One component has no T, and no wider neighbour to
    catch the rows that it is wrongly sure of: its second knob multiplies the floor.

    If ``rounded``, the targets come after the lower and the upper ends of their
    rounding intervals, and the probability is that of the interval.
    """

    n_components: int
    floor: tuple[float, ...]
    family: str
    covariance_type: str
    covariance_rank: int
    rounded: bool

    @property
    def knobs(self) -> tuple[Knob, ...]:
        if self.n_components == 1:
            return Knob(0.25, 32.0, 0.05, caution=6.0), Knob(1.0, 1e6, 0.2, caution=2.0)
        return Knob(0.25, 32.0, 0.05, caution=8.0), Knob(0.5, 4.0, 0.15)

    def pooled_spread(self, spread: Array, n_members: int) -> Array:
        pooled = super().pooled_spread(spread, n_members)
        if self.n_components == 1:
            pooled[:, 1] = np.maximum(1.0, spread[:, 1] * n_members**-0.25)
        return pooled

    @property
    def jitter_power(self) -> int:
        # A mixture answers rare jitter with a heavier tail. One component would widen.
        return 40 if self.n_components > 1 else 0

    @cached_property
    def _is_plain(self) -> bool:
        return (
            not self.rounded
            and self.family == "gaussian"
            and not self._covariance.n_extra
        )

    @cached_property
    def _covariance(self) -> Diagonal:
        return COVARIANCES[self.covariance_type](len(self.floor), self.covariance_rank)

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        """Outputs per component: logit, means, scales, covariance's and family's."""
        n_targets, n_extra = len(self.floor), len(FAMILIES[self.family].initial_extra)
        n_logits = int(self.n_components > 1)
        return n_logits, n_targets, n_targets, self._covariance.n_extra, n_extra

    @property
    def n_outputs(self) -> int:
        return self.n_components * sum(self._sizes)

    @property
    def target_dtype(self) -> torch.dtype:
        # The ends of a narrow interval would coincide in float32.
        return torch.float64 if self.rounded else torch.float32

    def _split(self, outputs: Tensor) -> list[Tensor]:
        """Cut outputs into parts of shape ``(members, components, size, rows)``."""
        by_component = outputs.view(
            outputs.shape[0], self.n_components, -1, outputs.shape[2]
        )
        return list(by_component.split_with_sizes(self._sizes, 2))

    def _floor_like(self, scale: Tensor) -> Tensor | float:
        if len(set(self.floor)) == 1:
            return self.floor[0]
        return scale.new_tensor(self.floor)[:, None]

    def _read(self, outputs: Tensor, spread: Tensor | float) -> _Components:
        logits, mean, raw, covariance, extra = self._split(outputs)
        factor = second = spread
        if isinstance(spread, Tensor):
            factor, second = spread[:, None, :1], spread[:, None, -1:]
        floor = self._floor_like(raw)
        if self.n_components > 1:
            log_weights = (logits / second).log_softmax(1)
        else:  # There is no logit, and the sum over none is the 0 that is needed.
            log_weights, floor = logits.sum(2, True), floor * second
        scale = softplus(raw) * factor + floor
        return _Components(
            log_weights, mean, scale, self._covariance.widen(covariance, factor), extra
        )

    def initial_outputs(self, targets: Array, weights: Array) -> Array:
        n_logits, n_targets, _, n_covariance, _ = self._sizes
        values = targets[:, -n_targets:].T
        levels = (np.arange(self.n_components) + 0.5) / self.n_components
        means = np.transpose([weighted_quantile(v, weights, levels) for v in values])
        scales = np.maximum(
            [center_and_spread(v, weights)[1] for v in values], self.floor
        )
        raw_scales = scales + np.log(-np.expm1(-scales))  # The inverse of softplus.
        rest = [
            *raw_scales,
            *[0.0] * n_covariance,
            *FAMILIES[self.family].initial_extra,
        ]
        return np.concatenate([[*[0.0] * n_logits, *mean, *rest] for mean in means])

    def log_prob(
        self, outputs: Tensor, targets: Tensor, spread: Tensor | float = 1.0
    ) -> Tensor:
        log_weights, mean, scale, covariance, extra = self._read(
            outputs.to(targets.dtype), spread
        )
        family, targets = FAMILIES[self.family], targets.unsqueeze(1)
        if self.rounded:
            lower, upper = ((end - mean) / scale for end in targets.chunk(3, 2)[:2])
            log_components = family.log_mass(lower, upper, extra).sum(2)
        else:
            distance, log_volume = self._covariance.measure(
                targets - mean, scale, covariance
            )
            log_components = (
                family.log_density(distance, len(self.floor), extra) - log_volume
            )
        return (log_weights.squeeze(2) + log_components).logsumexp(1)

    def expectation(self, outputs: Tensor) -> Tensor:
        log_weights, mean, *_ = self._read(outputs, 1.0)
        return (log_weights.exp() * mean).sum(1)

    def cdf(self, outputs: Tensor, targets: Tensor, spread: Tensor) -> Tensor | None:
        # One Gaussian could buy coverage only at the likelihood's expense.
        if self.n_components == 1 or not self._is_plain:
            return None
        log_weights, mean, scale, *_ = self._read(outputs, spread)
        z = (targets.unsqueeze(1) - mean) / scale
        return (log_weights.exp() * torch.special.ndtr(z)).sum(1)

    def loss_and_gradient(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        if not self._is_plain:
            return super().loss_and_gradient(outputs, targets)
        n_targets = len(self.floor)
        logits, mean, raw, _, _ = self._split(outputs)
        raw = raw.contiguous()
        scale = softplus(raw) + self._floor_like(raw)
        z = (mean - targets.unsqueeze(1)).div_(scale)
        cost = scale.log().addcmul_(z, z, value=0.5)
        if n_targets > 1:
            cost = cost.sum(2, keepdim=True)
        grad_mean = z / scale
        grad_raw = (
            scale.reciprocal().addcmul_(grad_mean, z, value=-1).mul_(raw.sigmoid())
        )
        if self.n_components == 1:
            parts = [grad_mean, grad_raw]
        else:
            # Each component learns in proportion to its share of the row's density.
            log_weights = logits.log_softmax(1)
            joint = log_weights - cost
            log_share = joint.log_softmax(1)
            cost = log_share.amax(1) - joint.amax(1)
            share = log_share.exp_()
            parts = [
                log_weights.exp_() - share,
                grad_mean.mul_(share),
                grad_raw.mul_(share),
            ]
        loss = cost.view(outputs.shape[0], -1) + n_targets * LOG_2PI / 2
        grad = torch.cat(parts, 2).view(outputs.shape)
        return loss, grad

    def distribution(
        self, outputs: Tensor, spread: Tensor, target: ContinuousTarget
    ) -> Mixture:
        """Return the members' pooled prediction in y's units."""
        log_weights, mean, scale, covariance, extra = self._read(outputs, spread)
        family = FAMILIES[self.family]
        joint = Joint(
            np.exp(to_components(log_weights)[..., 0]) / len(outputs),
            to_components(mean) * target.scale + target.center,
            self._covariance.predict(scale, covariance, target.scale),
            family.predict(extra),
            TRANSFORMS[target.transform],
        )
        return family.mixture._wrap(joint, len(outputs), target.is_vector)
