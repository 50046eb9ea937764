"""The names of a head's outputs."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Outputs(NamedTuple):
    """``logits`` is ``(members, size, rows)``; the rest have an axis of components too.

    Each part holds the head's raw numbers. The likelihood supplies their links.
    """

    logits: Tensor
    weights: Tensor
    locations: Tensor
    scales: Tensor
    others: Tensor

    def joined(self) -> Tensor:
        """Return ``(members, outputs, rows)``. A member axis of length 1 broadcasts."""
        n_members = max(len(part) for part in self)
        parts = [part.expand(n_members, *[-1] * (part.ndim - 1)) for part in self]
        if not any(part.shape[2] for part in parts[1:]):
            return parts[0]
        components = torch.cat(parts[1:], 2).flatten(1, 2)
        return torch.cat([parts[0], components], 1) if parts[0].shape[1] else components


@dataclass(frozen=True)
class Layout:
    """First come the logits of classes, labels or point masses. Then each component has
    a weight (unless it is alone), its locations, its scales, and any others.

    The *predictors* are the logits and the locations, as in a generalised linear model.
    """

    n_logits: int = 0
    n_components: int = 1
    n_locations: int = 0
    n_scales: int = 0
    n_others: int = 0

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """How many weights, locations, scales and others one component has."""
        n_weights = int(self.n_components > 1)
        return n_weights, self.n_locations, self.n_scales, self.n_others

    @property
    def n_outputs(self) -> int:
        return self.n_logits + self.n_components * sum(self.sizes)

    @property
    def n_predictors(self) -> int:
        return self.n_logits + self.n_locations

    @property
    def is_labels(self) -> bool:
        """Whether the logits are all that there is."""
        return self.n_logits == self.n_outputs

    def components(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return views of the weights, the locations, the scales and the others."""
        own, sizes = (
            outputs[:, self.n_logits :] if self.n_logits else outputs,
            self.sizes,
        )
        return own.unflatten(1, (self.n_components, sum(sizes))).split_with_sizes(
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

    def moved(
        self, outputs: Tensor, shift: Tensor, factor: Tensor | None = None
    ) -> Tensor:
        """Return outputs with each predictor p as ``shift + factor * p``.

        Both are ``(members, predictors, rows)``, and all the components share them.
        """
        if self.n_outputs == self.n_predictors:
            # Constant noise has its scales after the predictors, once it is calibrated.
            own, rest = outputs[:, : self.n_outputs], outputs[:, self.n_outputs :]
            own = shift + (own if factor is None else factor * own)
            return torch.cat([own, rest], 1) if rest.shape[1] else own
        parts, n = self.split(outputs), self.n_logits
        logits, locations = parts.logits, parts.locations
        if factor is not None:
            logits, locations = logits * factor[:, :n], locations * factor[:, None, n:]
        logits, locations = shift[:, :n] + logits, shift[:, None, n:] + locations
        return parts._replace(logits=logits, locations=locations).joined()
