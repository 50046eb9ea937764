"""Likelihoods of several targets that each have a separate support.

A joint Gaussian gives each component a location and a scale for each target, and their
correlations. Each target's likelihood makes a marginal distribution of its location and
scale, and the correlations join the marginals as a Gaussian copula. Training ignores
the bounds.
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
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._likelihoods.squared_error import SquaredError
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._likelihoods.target import Target
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions import Distribution, Mixture
from sklearn_mlp_mdn.distributions._copula import Copula
from sklearn_mlp_mdn.distributions._coupled import CoupledMixture


def joint_scaling(targets: list[Target]) -> tuple[TargetScaling, tuple[float, ...]]:
    """Return one scaling for all the targets, and the floors of their scales."""
    scalings = [target.base.scaling for target in targets]
    scaling = TargetScaling(
        np.concatenate([part.center for part in scalings]),
        np.concatenate([part.scale for part in scalings]),
        is_vector=True,
        standardized=scalings[0].standardized,
        transform=next((part.transform for part in scalings if part.transform), None),
        n_rows=scalings[0].n_rows,
    )
    return scaling, tuple(target.base.floor[0] for target in targets)


@dataclass(frozen=True)
class SeveralTargets(ContinuousLikelihood):
    """A mixin that predicts each target on its support.

    The joint likelihood that is trained follows it in a subclass's list of bases.
    """

    targets: list[Target] = field(kw_only=True)
    # Truncation distorts a component, and with it any tight relation between the
    # targets. So the copula makes a share of each target's variance independent: this
    # multiple of the root of the probability that its bounds cut off. Without that,
    # three proportions that sum to 1 lose about 20 nats a row.
    slack: float = field(default=0.3, kw_only=True)

    def with_targets(self, targets: list[Target]) -> Self:
        """Return a copy with these targets, and the joint scaling of them."""
        scaling, floor = joint_scaling(targets)
        return replace(self, targets=targets, scaling=scaling, floor=floor)

    @property
    def is_reshaped(self) -> bool:
        return True

    def rescaled(self, change: Rescale, y: Array, weights: Array) -> Self:
        targets = []
        for target, column in zip(self.targets, self.scaling.columns(y).T, strict=True):
            is_known = ~np.isnan(column)
            likelihood = target.likelihood.rescaled(
                change, column[is_known], weights[is_known]
            )
            targets.append(replace(target, likelihood=likelihood))
        return self.with_targets(targets)

    @property
    def has_plain_mean(self) -> bool:
        return False

    def _components_as_members(self, outputs: Tensor) -> Tensor:
        """Return the outputs as ``(members * components, outputs of one, rows)``."""
        return outputs

    def _with_one_component(self) -> Self:
        """Return the likelihood that reads ``_components_as_members``."""
        return self

    def _copula(self, outputs: Tensor) -> Copula:
        """Return each component's copula. By default the targets are independent."""
        unique = np.ones((len(outputs), outputs.shape[2], len(self.targets)))
        return Copula(unique, np.empty((*unique.shape, 0)))

    def _components(
        self, target: Target, pooled: Tensor, by_component: Tensor
    ) -> Distribution:
        """Return one target's distribution in each component, as further rows.

        ``pooled`` are the target's outputs, and ``by_component`` the same with the
        components as members. All the rows of one component come before those of the
        next.
        """
        base = target.base
        parts = base.parts(pooled[:, target.likelihood.layout.n_logits :])
        # A soft bound moves according to the whole row's mean, not one component's.
        bounds, count = base.shape.bounds(parts, base.support), len(by_component)
        bounds = {
            k: end.repeat(1, count) if end.ndim else end for k, end in bounds.items()
        }
        changes: dict[str, Any] = {"shape": replace(base.shape, row_bounds=bounds)}
        if base.layout.n_components > 1:
            changes["n_components"] = 1
        rows = by_component.transpose(0, 1).flatten(1)[None]
        return target.likelihood.with_base(**changes).distribution(rows)

    def distribution(self, outputs: Tensor) -> CoupledMixture:
        mixture = cast(Mixture, super().distribution(outputs))  # type: ignore[safe-super]
        by_component = self._with_one_component().by_target(
            self._components_as_members(outputs)
        )
        pooled = list(self.by_target(outputs))
        marginals = list(map(Target.distribution, self.targets, pooled))
        components = list(map(self._components, self.targets, pooled, by_component))
        weights, copula = mixture._parts.weights, self._copula(outputs)
        return CoupledMixture(weights, marginals, components, copula, mixture)

    def _on_support(self, mixture: Any) -> Distribution:
        """Leave the joint mixture as it is: each target applies its support."""
        return mixture

    @abstractmethod
    def _outputs_of(
        self, outputs: Tensor, positions: Sequence[int]
    ) -> Iterator[Tensor]:
        """Yield the outputs that the likelihood of each of these targets reads."""

    def by_target(self, outputs: Tensor) -> Iterator[Tensor]:
        return self._outputs_of(outputs, range(len(self.targets)))

    def _plain_means(self, outputs: Tensor) -> Tensor:
        """Return ``(targets, rows)`` means, valid where ``Target.is_plain``."""
        bases = [target.base for target in self.targets]
        limits = [
            (b.support.lower, b.support.upper, b.shape.least_room, *b.shape.clearance)
            for b in bases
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
        means = self.target_means(
            outputs, lambda target, part: target.likelihood.mean(part)
        )
        return means.T.contiguous().numpy()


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
    """A mixture of Gaussians over targets with separate supports.

    The last part of its ``split`` holds the logits of any point masses.
    """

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
                # A component's weight in the target's base is multiplied by its
                # probability of not being on a point mass.
                joint = pad(mass_logits, (0, 0, 0, 1)).log_softmax(2) + logits
                pooled, weights = joint.logsumexp(1), joint[:, :, -1:]
                masses = pooled[:, :-1] - pooled[:, -1:]
            parts = means[:, :, j : j + 1], raw[:, :, j : j + 1], raw[:, :, :0]
            yield Outputs(masses, weights, *parts).joined()

    def downweight_outside_bounds(self, outputs: Tensor) -> Tensor:
        """Lower the weight of a component whose mean has crossed a hard bound.

        ``Shape`` defines hard bounds. The component's probability would otherwise
        collect at the bound. This gains 0.04 nats a row on the two moons, within their
        prior's box.
        """
        bounds = self._bounds(only_hard=True)
        if self.n_components == 1 or np.isinf(bounds).all():
            return outputs
        _, means, raw, covariance, _ = self.split(outputs)
        scale = exportable_softplus(raw) + self.floor_like(raw)
        lower, upper = (
            constant(end[:, None], means) for end in bounds.clip(-1e30, 1e30)
        )
        z = (lower - means).maximum(means - upper).clamp(min=0)
        z = z / self.covariance.marginal_scales(scale, covariance)
        # About minus the log of twice the component's probability within the bounds. It
        # is capped so that no weight becomes 0.
        fading = (z * (0.8 + z / 2)).sum(2, keepdim=True).clamp(max=30)
        parts = self.layout.split(outputs)
        return parts._replace(weights=parts.weights - fading).joined()

    def _components_as_members(self, outputs: Tensor) -> Tensor:
        return torch.cat(self.split(outputs)[1:], 2).flatten(0, 1)

    def _with_one_component(self) -> Self:
        return replace(self, n_components=1)

    def _bounds(self, only_hard: bool) -> Array:
        """Return the encoded bounds that truncate each density, as ``(2, targets)``."""
        bounds = np.tile([-np.inf, np.inf], (len(self.targets), 1))
        for j, target in enumerate(self.targets):
            base = target.base
            if not (base.is_discrete or self.scaling.transform):
                is_hard = np.isinf(base.shape.clearance) & (not target.has_masses)
                ends = base.support.lower, base.support.upper
                bounds[j] = np.where(is_hard | (not only_hard), ends, bounds[j])
        return (bounds.T - self.scaling.center) / self.scaling.scale

    def _share_cut_off(self, means: Array, scales: Array) -> Array:
        """Return each component's probability outside each target's bounds.

        All arrays are encoded, with shape ``(members * components, rows, targets)``.
        """
        lower, upper = self._bounds(only_hard=False)
        return ndtr((lower - means) / scales) + ndtr((means - upper) / scales)

    def _copula(self, outputs: Tensor) -> Copula:
        _, means, scale, covariance, _ = self.components(outputs)
        unique, loadings = map(
            to_components, self.covariance.factors(scale, covariance)
        )
        scales = np.hypot(unique, np.linalg.norm(loadings, axis=-1))
        independent_share = np.minimum(
            1, self.slack * np.sqrt(self._share_cut_off(to_components(means), scales))
        )
        factor = np.sqrt(1 - independent_share) / scales
        return Copula(
            np.hypot(unique * factor, np.sqrt(independent_share)),
            loadings * factor[..., None],
        )
