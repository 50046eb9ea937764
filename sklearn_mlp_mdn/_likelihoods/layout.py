"""The order of a head's outputs, and views of their parts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor


class Outputs(NamedTuple):
    """The parts of a head's outputs, before the likelihood applies any link.

    ``logits`` has shape ``(members, size, rows)``, and the rest ``(members, components,
    size, rows)``.
    """

    logits: Tensor
    weights: Tensor
    locations: Tensor
    scales: Tensor
    others: Tensor

    def joined(self) -> Tensor:
        """Return ``(members, outputs, rows)``. A member axis of length 1 broadcasts."""
        logits, *parts = self
        if not (parts := [part for part in parts if part.shape[2]]):
            return logits
        n_members = max(part.shape[0] for part in self)
        parts = [part.expand(n_members, -1, -1, -1) for part in parts]
        components = torch.cat(parts, 2).flatten(1, 2)
        if not logits.shape[1]:
            return components
        return torch.cat([logits.expand(n_members, -1, -1), components], 1)


@dataclass(frozen=True)
class Layout:
    """The number and the order of a head's outputs.

    First come the logits of classes, labels or point masses. Then each component has a
    weight (unless it is the only one), its locations, its scales, and any others.

    The *predictors* are the logits and the locations, as in a generalised linear model.
    """

    n_logits: int = 0
    n_components: int = 1
    n_locations: int = 0
    n_scales: int = 0
    n_others: int = 0

    @cached_property
    def sizes(self) -> tuple[int, int, int, int]:
        """How many weights, locations, scales and others one component has."""
        n_weights = int(self.n_components > 1)
        return n_weights, self.n_locations, self.n_scales, self.n_others

    @cached_property
    def n_outputs(self) -> int:
        return self.n_logits + self.n_components * sum(self.sizes)

    @cached_property
    def n_predictors(self) -> int:
        return self.n_logits + self.n_locations

    @cached_property
    def is_labels(self) -> bool:
        """Whether all the outputs are logits, as a classifier's are."""
        return self.n_logits == self.n_outputs

    def components(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return views of the weights, the locations, the scales and the others."""
        sizes = self.sizes
        outputs = outputs[:, self.n_logits :] if self.n_logits else outputs
        return outputs.unflatten(1, (self.n_components, sum(sizes))).split_with_sizes(
            sizes, 2
        )

    def split(self, outputs: Tensor) -> Outputs:
        """Return views of all the parts of ``(members, outputs, rows)``."""
        return Outputs(outputs[:, : self.n_logits], *self.components(outputs))

    def predictors(self, outputs: Tensor) -> Tensor:
        """Return the logits and the components' mean location."""
        if self.n_outputs == self.n_predictors:
            return outputs
        logits, weights, locations, _, _ = self.split(outputs)
        if self.n_components > 1:
            locations = locations * weights.softmax(1)
        return torch.cat([logits, locations.sum(1)], 1)

    def moved(self, outputs: Tensor, shift: Tensor) -> Tensor:
        """Add ``(members, predictors, rows)`` to the logits and all the locations."""
        if self.n_outputs == self.n_predictors:
            return outputs + shift
        parts, n_logits = self.split(outputs), self.n_logits
        return parts._replace(
            logits=parts.logits + shift[:, :n_logits],
            locations=parts.locations + shift[:, None, n_logits:],
        ).joined()

    def rearranged(self, outputs: Tensor, source: "Layout") -> Tensor:
        """Copy the outputs of a layout of one component into each component of this."""
        result = outputs.new_zeros(len(outputs), self.n_outputs, outputs.shape[2])
        for part, values in zip(self.split(result), source.split(outputs), strict=True):
            if size := min(part.shape[-2], values.shape[-2]):
                part[..., -size:, :] = values
        return result


def log_weights_of(logits: Tensor) -> Tensor:
    """Return the components' log-weights, as ``(members, components, 1, rows)``."""
    # A single component has no logit, and the sum over none is the 0 that is needed.
    return logits.log_softmax(1) if logits.shape[2] else logits.sum(2, True)


def pooled_weights(log_weights: Tensor, means: Tensor) -> Tensor:
    """Return weights in float64 that sum to 1 over all the members' components.

    ``means`` gives only the shape. In float32 the sum would miss 1 by enough to show in
    the mean, if y is far from 0.
    """
    if means.shape[1] == 1:
        return torch.ones_like(means[:, :, :1], dtype=torch.float64) / len(means)
    return log_weights.double().softmax(1) / len(means)
