"""Several targets, each held to its own support by the likelihood of one target.

A joint Gaussian gives each component a location and a scale for each target, and their
correlations. Each target's own likelihood makes a distribution of the first two, and
the correlations join those as a copula. Training knows nothing of bounds.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor
from torch.nn.functional import pad, softplus

from sklearn_mlp_mdn._likelihoods.base import Rescale
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.covariance import to_components
from sklearn_mlp_mdn._likelihoods.layout import Outputs
from sklearn_mlp_mdn._likelihoods.mixture import (
    MixtureDensity,
    exportable_softplus,
    inverse_softplus,
)
from sklearn_mlp_mdn._likelihoods.scaling import TargetScaling
from sklearn_mlp_mdn._likelihoods.squared_error import SquaredError
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._likelihoods.target import Target
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions import Distribution, Mixture
from sklearn_mlp_mdn.distributions._copula import Copula
from sklearn_mlp_mdn.distributions._coupled import CoupledMixture


def joint_scaling(targets: list[Target]) -> tuple[TargetScaling, tuple[float, ...]]:
    """Return the targets' scalings side by side, and their floors."""
    each = [target.base.scaling for target in targets]
    scaling = TargetScaling(
        np.concatenate([own.center for own in each]),
        np.concatenate([own.scale for own in each]),
        is_vector=True,
        standardized=each[0].standardized,
        transform=next((own.transform for own in each if own.transform), None),
        n_rows=each[0].n_rows,
    )
    return scaling, tuple(target.base.floor[0] for target in targets)


@dataclass(frozen=True)
class SeveralTargets(ContinuousLikelihood):
    """The prediction of a joint likelihood, which comes next among the bases."""

    targets: list[Target] = field(kw_only=True)
    # A bound bends a component, and with it any tight relation between the targets. So
    # a target's score is its own to this multiple of the root of the share cut off.
    # Without that, three shares that sum to 1 lose about 20 nats a row.
    slack: float = field(default=0.3, kw_only=True)

    def with_targets(self, targets: list[Target]) -> Self:
        scaling, floor = joint_scaling(targets)
        return replace(self, targets=targets, scaling=scaling, floor=floor)

    @property
    def is_reshaped(self) -> bool:
        return True

    def rescaled(self, change: Rescale, y: Array, weights: Array) -> Self:
        targets = []
        for target, own in zip(self.targets, self.scaling.columns(y).T, strict=True):
            is_known = ~np.isnan(own)
            likelihood = target.likelihood.rescaled(
                change, own[is_known], weights[is_known]
            )
            targets.append(replace(target, likelihood=likelihood))
        return self.with_targets(targets)

    @property
    def has_plain_mean(self) -> bool:
        return False

    def _apart(self, outputs: Tensor) -> Tensor:
        """Return the outputs with each component as a member."""
        return outputs

    def _alone(self) -> Self:
        """Return the likelihood that reads those."""
        return self

    def _copula(self, outputs: Tensor) -> Copula:
        own = np.ones((len(outputs), outputs.shape[2], len(self.targets)))
        return Copula(own, np.empty((*own.shape, 0)))

    def _components(
        self, target: Target, pooled: Tensor, apart: Tensor
    ) -> Distribution:
        """Return a target's components, one after another, as rows."""
        base = target.base
        parts = base.parts(pooled[:, target.likelihood.layout.n_logits :])
        # A bound gives way by the whole row's mean, and not by one component's.
        bounds, count = base.shape.bounds(parts, base.support), len(apart)
        bounds = {
            k: end.repeat(1, count) if end.ndim else end for k, end in bounds.items()
        }
        changes: dict[str, Any] = {"shape": replace(base.shape, row_bounds=bounds)}
        if base.layout.n_components > 1:
            changes["n_components"] = 1
        rows = apart.transpose(0, 1).flatten(1)[None]
        return target.likelihood.with_base(**changes).distribution(rows)

    def distribution(self, outputs: Tensor) -> CoupledMixture:
        mixture = cast(Mixture, super().distribution(outputs))  # type: ignore[safe-super]
        apart = self._alone().by_target(self._apart(outputs))
        pooled = list(self.by_target(outputs))
        marginals = list(map(Target.distribution, self.targets, pooled))
        components = list(map(self._components, self.targets, pooled, apart))
        weights, copula = mixture._parts.weights, self._copula(outputs)
        return CoupledMixture(weights, marginals, components, copula, mixture)

    def _supported(self, mixture: Any) -> Distribution:
        return mixture

    @abstractmethod
    def _outputs_of(
        self, outputs: Tensor, positions: Sequence[int]
    ) -> Iterator[Tensor]:
        """Yield the outputs that the likelihood of each of these targets reads."""

    def by_target(self, outputs: Tensor) -> Iterator[Tensor]:
        return self._outputs_of(outputs, range(len(self.targets)))

    def _plain_means(self, outputs: Tensor) -> Tensor:
        """Return the ``(targets, rows)`` means, which are right for the plain targets."""
        bases = [target.base for target in self.targets]
        limits = [
            (
                base.support.lower,
                base.support.upper,
                base.shape.least_room,
                *base.shape.clearance,
            )
            for base in bases
        ]
        lower, upper, least_room, below, above = np.transpose(limits)[..., None]
        shape, support = Shape((below, above), least_room), Support(lower, upper)
        parts = shape.applied(self.parts(outputs), support)
        return (parts["weights"] * parts["means"]).sum((0, 1))

    def target_means(
        self, outputs: Tensor, mean_of: Callable[[Target, Tensor], Any]
    ) -> Tensor:
        """Return the mean of each target, of shape ``(targets, rows)``.

        The plain targets are computed together, so that neither the time nor the size
        of an exported graph grows with a loop over them. Each of the others takes its
        ``(rows,)`` means from ``mean_of(the target, its outputs)``.
        """
        plain = [j for j, target in enumerate(self.targets) if target.is_plain]
        others = [j for j, target in enumerate(self.targets) if not target.is_plain]
        blocks = [
            torch.as_tensor(mean_of(self.targets[j], part))[None]
            for j, part in zip(others, self._outputs_of(outputs, others), strict=False)
        ]
        if plain:
            blocks.append(
                self._plain_means(outputs).index_select(0, constant(plain, torch.int64))
            )
        return torch.cat(blocks).index_select(
            0, constant(np.argsort(others + plain), torch.int64)
        )

    def mean(self, outputs: Tensor) -> Array:
        return self.target_means(outputs, Target.mean).T.contiguous().numpy()


@dataclass(frozen=True)
class BoundedSquaredError(SeveralTargets, SquaredError):
    """Constant noise on uncorrelated targets."""

    def _outputs_of(
        self, outputs: Tensor, positions: Sequence[int]
    ) -> Iterator[Tensor]:
        both = torch.stack(self.means_and_scales(outputs), 1)
        return (both[:, :, j] for j in positions)


@dataclass(frozen=True)
class BoundedMixture(SeveralTargets, MixtureDensity):
    """A mixture of Gaussians. Its ``extra`` holds the logits of any point masses."""

    @cached_property
    def _mass_counts(self) -> Array:
        """The number of logits of point masses that each target has."""
        return np.array([target.likelihood.layout.n_logits for target in self.targets])

    def _outputs_of(
        self, outputs: Tensor, positions: Sequence[int]
    ) -> Iterator[Tensor]:
        logits, means, raw, covariance, extra = self.split(outputs)
        if self.covariance.n_extra:
            floor = self.floor_like(raw)
            scales = self.covariance.marginal_scales(softplus(raw) + floor, covariance)
            raw = inverse_softplus((scales - floor).clamp(min=1e-12))
        starts = [0, *self._mass_counts.cumsum().tolist()]
        for j in positions:
            weights, mass_logits = logits, extra[:, :, starts[j] : starts[j + 1]]
            masses = mass_logits[:, 0]
            if self._mass_counts[j] and self.n_components > 1:
                # Each component counts as far as it leaves the point masses.
                joint = pad(mass_logits, (0, 0, 0, 1)).log_softmax(2) + logits
                pooled, weights = joint.logsumexp(1), joint[:, :, -1:]
                masses = pooled[:, :-1] - pooled[:, -1:]
            parts = means[:, :, j : j + 1], raw[:, :, j : j + 1], raw[:, :, :0]
            yield Outputs(masses, weights, *parts).joined()

    def faded(self, outputs: Tensor) -> Tensor:
        """Lower the weight of a component that has crossed a firm bound.

        Otherwise it would pile up there. This gains 0.04 nats a row on the two moons,
        within their prior's box.
        """
        bounds = self._bounds(only_firm=True)
        if self.n_components == 1 or np.isinf(bounds).all():
            return outputs
        _, means, raw, covariance, _ = self.split(outputs)
        scale = exportable_softplus(raw) + self.floor_like(raw)
        lower, upper = (
            constant(end[:, None], means) for end in bounds.clip(-1e30, 1e30)
        )
        z = (lower - means).maximum(means - upper).clamp(min=0)
        z = z / self.covariance.marginal_scales(scale, covariance)
        # About the log of twice its share inside. No weight may vanish altogether.
        fading = (z * (0.8 + z / 2)).sum(2, keepdim=True).clamp(max=30)
        parts = self.layout.split(outputs)
        return parts._replace(weights=parts.weights - fading).joined()

    def _apart(self, outputs: Tensor) -> Tensor:
        return torch.cat(self.split(outputs)[1:], 2).flatten(0, 1)

    def _alone(self) -> Self:
        return replace(self, n_components=1)

    def _bounds(self, only_firm: bool) -> Array:
        """Return the encoded bounds that truncate each density, as ``(2, targets)``."""
        bounds = np.tile([-np.inf, np.inf], (len(self.targets), 1))
        for j, target in enumerate(self.targets):
            base = target.base
            if not (base.is_discrete or self.scaling.transform):
                is_firm = np.isinf(base.shape.clearance) & (not target.has_masses)
                ends = base.support.lower, base.support.upper
                bounds[j] = np.where(is_firm | (not only_firm), ends, bounds[j])
        return (bounds.T - self.scaling.center) / self.scaling.scale

    def _cut(self, means: Array, scales: Array) -> Array:
        """Return the share of each component that its target's bounds cut off."""
        lower, upper = self._bounds(only_firm=False)
        return ndtr((lower - means) / scales) + ndtr((means - upper) / scales)

    def _copula(self, outputs: Tensor) -> Copula:
        _, means, scale, covariance, _ = self.components(outputs)
        own, loadings = map(to_components, self.covariance.factors(scale, covariance))
        scales = np.hypot(own, np.linalg.norm(loadings, axis=-1))
        free = np.minimum(
            1, self.slack * np.sqrt(self._cut(to_components(means), scales))
        )
        kept = np.sqrt(1 - free) / scales
        return Copula(np.hypot(own * kept, np.sqrt(free)), loadings * kept[..., None])
