"""A fixed polynomial of the inputs, to which the network can add its own part."""

from itertools import combinations_with_replacement
from typing import Any

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn._likelihoods import Layout


class Polynomial(nn.Module):
    """While it is in use, each location is ``polynomial(x) + unit * head's location``.

    Its terms are 1, every input, and the continuous inputs' products, by degree. The
    unit is the size of the polynomial's residuals, so that the head's steps suit them.
    """

    weight: Tensor
    unit: Tensor
    factors: Tensor

    def __init__(
        self,
        n_members: int,
        n_inputs: int,
        n_continuous: int,
        degree: int,
        n_targets: int,
    ) -> None:
        super().__init__()
        # Positions among (1, *inputs). The 1 fills up a product of a lower degree.
        products: list[tuple[int, ...]] = []
        self.sizes = [1 + n_inputs]  # The number of terms up to each degree.
        for d in range(2, degree + 1):
            chosen = combinations_with_replacement(range(1, n_continuous + 1), d)
            products += [(*factors, *[0] * (degree - d)) for factors in chosen]
            self.sizes.append(1 + n_inputs + len(products))
        factors = torch.tensor(products, dtype=torch.int64).view(-1, degree).T
        weight = torch.zeros(n_members, n_targets, self.sizes[-1], dtype=torch.float32)
        self.register_buffer("factors", factors.contiguous(), persistent=False)
        self.register_buffer("weight", weight)
        self.register_buffer("unit", torch.ones_like(weight[..., :1]))
        self.in_use = self._has_products = False

    def refresh(self) -> None:
        """Notice new weights, so that no step has to look at them."""
        self.in_use = bool(self.weight.any())
        self._has_products = bool(self.weight[..., self.sizes[0] :].any())

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.refresh()

    def terms(self, x: Tensor) -> Tensor:
        """Map ``(members, inputs, rows)`` to ``(members, terms, rows)``."""
        x = torch.cat([torch.ones_like(x[:, :1]), x], 1)
        if len(self.sizes) == 1:
            return x
        products = x.index_select(1, self.factors[0])
        for factor in self.factors[1:]:
            products = products * x.index_select(1, factor)
        return torch.cat([x, products], 1)

    def forward(self, x: Tensor, outputs: Tensor, layout: Layout) -> Tensor:
        weight = self.weight
        if self._has_products:
            offset = torch.bmm(weight, self.terms(x))
        else:
            offset = torch.baddbmm(weight[..., :1], weight[..., 1 : self.sizes[0]], x)
        return layout.moved(outputs, offset, self.unit)

    def rescale(self, values: Tensor, layout: Layout, power: int = 1) -> Tensor:
        """Multiply in place the locations' rows of a gradient, or of the head."""
        parts, unit = layout.split(values), self.unit**power
        parts.logits.mul_(unit[:, : layout.n_logits])
        parts.locations.mul_(unit[:, None, layout.n_logits :])
        return values
