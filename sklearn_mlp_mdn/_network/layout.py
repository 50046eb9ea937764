"""Which of the head's outputs are locations and scales."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class HeadLayout:
    """Each component has, in order: a logit, locations, raw scales, and any others.

    One component has no logit. A scale grows with the softplus of its raw value. The
    locations of a classifier are its classes' logits.
    """

    n_targets: int
    n_components: int = 1
    has_scales: bool = False
    is_classifier: bool = False

    def split(self, outputs: Tensor) -> list[Tensor]:
        """Cut outputs into those four, each ``(members, components, size, rows)``."""
        parts = outputs.unflatten(1, (self.n_components, -1))
        sizes = [int(self.n_components > 1), self.n_targets]
        sizes.append(self.n_targets * self.has_scales)
        return list(parts.split_with_sizes([*sizes, parts.shape[2] - sum(sizes)], 2))

    def join(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, 2).flatten(1, 2)

    def mean(self, outputs: Tensor) -> Tensor:
        """Return the components' mean location, as ``(members, targets, rows)``."""
        logits, locations, *_ = self.split(outputs)
        if self.n_components > 1:
            locations = locations * logits.softmax(1)
        return locations.sum(1)
