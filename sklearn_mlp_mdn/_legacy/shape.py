"""Two ways in which format 4 reshaped a prediction: crowding, and a tail component."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr

from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions._mixture import ContinuousMixture
from sklearn_mlp_mdn.distributions._restriction import with_components

# A crowded bound has further components, at these shares of a component's distance
# from it and in these parts.
DISTANCES, WEIGHTS = np.array([[1e-1, 1e-2, 1e-3, 1e-5], [0.5, 0.25, 0.15, 0.1]])


@dataclass(frozen=True)
class Format4Shape(Shape):
    """``crowding`` says how much steeper than a truncated Gaussian y is at a bound.

    ``tail`` has the share, the mean and the scale of each group of rare and far values.
    """

    crowding: float = 0.0
    tail: tuple[tuple[float, float, float], ...] = ()

    @property
    def adds_components(self) -> bool:
        return bool(self.skew or self.tail)

    def components(self, parts: Named) -> Named:
        parts = super().components(parts)
        for share, mean, scale in self.tail:
            weights, total = parts["weights"], parts["weights"].sum(1, keepdim=True)
            zeros = torch.zeros_like(total)
            parts = {
                "weights": torch.cat([weights * (1 - share), total * share], 1),
                "means": torch.cat([parts["means"], zeros + constant(mean)], 1),
                "scales": torch.cat([parts["scales"], zeros + constant(scale)], 1),
            }
        return parts

    def before_truncation(
        self, mixture: ContinuousMixture, lower: Array, upper: Array
    ) -> ContinuousMixture:
        """Move part of each component towards the bound, and the rest as far away."""
        if not self.crowding:
            return mixture
        one = mixture._one
        room = np.minimum(one.means - lower, upper - one.means)
        share = 2 * self.crowding * ndtr(-room / one.scales)
        share = np.minimum(share, 1 - 2 * room / (upper - lower))
        rest = (1 - share * (WEIGHTS @ DISTANCES)) / (1 - share)
        rooms = np.array([room * rest, *np.multiply.outer(DISTANCES, room)])
        parts = (
            one.weights * [1 - share, *np.multiply.outer(WEIGHTS, share)],
            np.where(room == one.means - lower, lower + rooms, upper - rooms),
            [one.scales] * len(rooms),
        )
        stacked = (np.stack(part, axis=1).reshape(-1, len(one)) for part in parts)
        return with_components(mixture, *stacked)
