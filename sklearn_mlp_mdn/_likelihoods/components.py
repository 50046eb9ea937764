"""Likelihoods that are sums of components, and so can stand behind point masses."""

from abc import abstractmethod

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.conditional import ConditionalLikelihood
from sklearn_mlp_mdn._likelihoods.corrections import Calibration
from sklearn_mlp_mdn._likelihoods.support import Support


def constant(values: ArrayLike, like: Tensor | torch.dtype = torch.float64) -> Tensor:
    """Return a tensor that a traced graph holds as it is.

    Whatever training calls passes the tensor whose type and device it should have.
    Prediction and export work on the CPU.
    """
    dtype, device = (
        (like.dtype, like.device) if isinstance(like, Tensor) else (like, "cpu")
    )
    return torch.tensor(np.array(values), dtype=dtype, device=device)


def component_weights(log_weights: Tensor, like: Tensor) -> Tensor:
    """In float32 the weights would miss 1 by enough to show, if y is far from 0."""
    if like.shape[1] == 1:
        return torch.ones_like(like[:, :, :1])
    return log_weights.double().softmax(1)


class ComponentLikelihood(ConditionalLikelihood):
    """Distributions are in NumPy and cannot be traced, so export restates their means.

    Its ``parts`` are in y's units, each of shape ``(members, components, size, rows)``.
    """

    # What the prediction is held to, beyond what the family itself says.
    support: Support = Support()

    @property
    def is_discrete(self) -> bool:
        """Whether single values of y have a probability."""
        return False

    @property
    @abstractmethod
    def domain(self) -> tuple[float, float]:
        """The open interval that y lies in."""

    @property
    @abstractmethod
    def has_target_axis(self) -> bool:
        """Whether y came as a matrix."""

    @abstractmethod
    def exported_parts(self, outputs: Tensor) -> Named:
        """Return ``weights``, ``means`` and the family's other parameters."""

    def exported_mixture(self, parts: Named) -> Named:
        """Return the components that a graph shows, in the prediction's shape."""
        return parts

    def exported_components(self, parts: Named) -> Named:
        """Return the components of the prediction, which the next three take."""
        return parts

    @abstractmethod
    def exported_beyond(
        self, parts: Named, bound: float, side: int
    ) -> tuple[Tensor, Tensor]:
        """Return the probability past a bound, and how clipping it moves the mean."""

    def exported_means(self, parts: Named) -> Tensor:
        """Return each component's mean of y."""
        return parts["means"]

    def exported_pmf(self, parts: Named, value: float) -> Tensor:
        """Return each component's probability of exactly this value."""
        return torch.zeros_like(parts["means"])

    def shaped(self, mean: Tensor, parts: Named) -> Named:
        """Give ``(targets, rows)`` and the parts the shapes that predictions have."""
        results = {"mean": mean.T if self.has_target_axis else mean[0]}
        for name, part in parts.items():
            part = part.flatten(0, 1).permute(2, 0, 1)
            has_targets = self.has_target_axis and name not in ("weights", "df")
            results[name] = part if has_targets else part[..., 0]
        return results

    def exported(self, outputs: Tensor) -> Named:
        parts = self.exported_parts(outputs)
        parts["weights"] = parts["weights"] / outputs.shape[0]
        components = self.exported_components(parts)
        mean = (components["weights"] * self.exported_means(components)).sum((0, 1))
        return self.shaped(mean, self.exported_mixture(parts))

    def calibrated_with_same_mean(
        self, outputs: Tensor, calibration: Calibration
    ) -> Tensor:
        """Like ``calibrated``, where a factor on the scales must not move the mean."""
        return self.calibrated(outputs, calibration)


def refuse_bound(bound: float, family: str) -> TypeError:
    return TypeError(
        f"to_onnx cannot export the point mass at {bound:g} with {family}: it is also "
        "a bound, and ONNX lacks the functions for the mean within it."
    )
