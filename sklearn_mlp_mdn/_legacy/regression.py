"""The regression's terms in formats 2 to 4, which may include products of inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from sklearn_mlp_mdn._model.regression import Terms


@dataclass(frozen=True)
class Format4Terms(Terms):
    """Products of the continuous inputs, up to a ``degree``, come before the curves.

    The linear terms go on for only one range beyond the training inputs.
    """

    degree: int = 1
    reach = 1.0

    def weighted_sum(self, weight: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda x: weight @ self(x)

    def __call__(self, x: Tensor) -> Tensor:
        terms, start = super().__call__(x), 1 + self.basis.n_inputs
        columns = x[:, : self.basis.n_continuous].split(1, 1)
        products = [
            math.prod(factors)
            for degree in range(2, self.degree + 1)
            for factors in combinations_with_replacement(columns, degree)
        ]
        return torch.cat([terms[:, :start], *products, terms[:, start:]], 1)  # type: ignore[list-item]
