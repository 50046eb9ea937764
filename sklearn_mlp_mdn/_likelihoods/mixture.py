"""A mixture whose weights, means and scales all depend on x."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn._likelihoods.base import Observation
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.covariance import COVARIANCES, Diagonal, to_components
from sklearn_mlp_mdn._likelihoods.families import FAMILIES
from sklearn_mlp_mdn._network import HeadLayout
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import center_and_spread, weighted_quantile
from sklearn_mlp_mdn.distributions import Mixture
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


class Components(NamedTuple):
    """Each has shape ``(members, components, size, rows)``."""

    log_weights: Tensor
    mean: Tensor
    scale: Tensor
    covariance: Tensor
    extra: Tensor


def _standard_score(end: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """An infinite end stays out of the arithmetic, whose gradient would be NaN."""
    is_open = end.isinf()
    score = (end.masked_fill(is_open, 0) - mean) / scale
    return torch.where(is_open, end.sign() * 1e30, score)


@dataclass(frozen=True)
class MixtureDensity(ContinuousLikelihood):
    """``sum_k softmax(logit)_k * family(mean_k, floor + softplus(raw_k))``.

    A row that is rounded or censored to an interval gets that interval's probability.
    """

    n_components: int
    family: str = "gaussian"
    covariance_type: str = "diag"
    covariance_rank: int = 1

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is of uncorrelated Gaussians, and y is not rounded."""
        return (
            self.scaling.resolution is None
            and self.family == "gaussian"
            and not self.covariance.n_extra
        )

    @cached_property
    def covariance(self) -> Diagonal:
        return COVARIANCES[self.covariance_type](len(self.floor), self.covariance_rank)

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        n_targets, n_extra = len(self.floor), len(FAMILIES[self.family].initial_extra)
        n_logits = int(self.n_components > 1)
        return n_logits, n_targets, n_targets, self.covariance.n_extra, n_extra

    @property
    def n_outputs(self) -> int:
        return self.n_components * sum(self._sizes)

    @property
    def layout(self) -> HeadLayout:
        return HeadLayout(len(self.floor), self.n_components, has_scales=True)

    def split(self, outputs: Tensor) -> list[Tensor]:
        """Cut outputs into logits, means, raw scales, the covariance's and family's."""
        by_component = outputs.view(
            outputs.shape[0], self.n_components, -1, outputs.shape[2]
        )
        return list(by_component.split_with_sizes(self._sizes, 2))

    def floor_like(self, scale: Tensor) -> Tensor | float:
        if len(set(self.floor)) == 1:
            return self.floor[0]
        return scale.new_tensor(self.floor)[:, None]

    def components(self, outputs: Tensor) -> Components:
        logits, mean, raw, covariance, extra = self.split(outputs)
        # One component has no logit, and the sum over none is the 0 that is needed.
        log_weights = logits.log_softmax(1) if logits.shape[2] else logits.sum(2, True)
        scale = softplus(raw) + self.floor_like(raw)
        return Components(log_weights, mean, scale, covariance, extra)

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        n_logits, _, _, n_covariance, _ = self._sizes
        values = observed.value.T
        levels = (np.arange(self.n_components) + 0.5) / self.n_components
        means = np.transpose([weighted_quantile(v, weights, levels) for v in values])
        scales = np.maximum(
            [center_and_spread(v, weights)[1] for v in values], self.floor
        )
        if self.scaling.n_rows is not None:  # The scaling will make this true.
            means = np.outer(ndtri(levels), np.ones(len(values)))
            scales = np.ones(len(values))
        raw_scales = scales + np.log(-np.expm1(-scales))  # The inverse of softplus.
        rest = [
            *raw_scales,
            *[0.0] * n_covariance,
            *FAMILIES[self.family].initial_extra,
        ]
        return np.concatenate([[*[0.0] * n_logits, *mean, *rest] for mean in means])

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        log_weights, mean, scale, covariance, extra = self.components(
            outputs.to(observed.value.dtype)
        )
        family = FAMILIES[self.family]
        is_rounded = self.scaling.resolution is not None
        if not is_rounded:
            distance, log_volume = self.covariance.measure(
                observed.value.unsqueeze(1) - mean, scale, covariance
            )
            log_components = (
                family.log_density(distance, len(self.floor), extra) - log_volume
            )
        if observed.lower is not None:
            lower, upper = (
                _standard_score(end.unsqueeze(1), mean, scale)
                for end in (observed.lower, observed.upper)
            )
            log_masses = family.log_mass(lower, upper, extra).sum(2)
            log_components = (
                log_masses
                if is_rounded
                else torch.where(
                    observed.lower < observed.upper, log_masses, log_components
                )
            )
        return (log_weights.squeeze(2) + log_components).logsumexp(1)

    def distribution(self, outputs: Tensor) -> Mixture:
        log_weights, mean, scale, covariance, extra = self.components(outputs)
        family, scaling = FAMILIES[self.family], self.scaling
        joint = Joint(
            np.exp(to_components(log_weights)[..., 0]) / len(outputs),
            to_components(mean) * scaling.scale + scaling.center,
            self.covariance.predict(scale, covariance, scaling.scale),
            family.predict(extra),
            TRANSFORMS[scaling.transform],
        )
        return family.mixture._wrap(joint, len(outputs), scaling.is_vector)
