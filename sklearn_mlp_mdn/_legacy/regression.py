"""The regression of formats 2 to 4: products of inputs, and two more ways to move."""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._model.network.regression import Basis, Regression, Terms


@dataclass(frozen=True)
class Format4Basis(Basis):
    """The continuous inputs have products up to a ``degree``."""

    degree: int = 1
    # The posterior's linear terms were clamped, as the regression's are.
    reach = 1.0

    @property
    def n_terms(self) -> int:
        n_powers = math.comb(self.n_continuous + self.degree, self.degree)
        return super().n_terms + n_powers - self.n_continuous - 1

    def terms(self) -> Terms:
        return TermsWithProducts(self)

    def regression(self, n_members: int, layout: Layout) -> Regression:
        return Format4Regression(self, n_members, layout)


class TermsWithProducts(Terms):
    """The products come between the inputs and their curves."""

    factors: Tensor

    def __init__(self, basis: Format4Basis) -> None:
        super().__init__(basis)
        # Positions among (1, *inputs). The 1 fills up a product of a lower degree.
        products = [
            (*factors, *[0] * (basis.degree - d))
            for d in range(2, basis.degree + 1)
            for factors in combinations_with_replacement(
                range(1, basis.n_continuous + 1), d
            )
        ]
        factors = torch.tensor(products, dtype=torch.int64).view(-1, basis.degree).T
        self.register_buffer("factors", factors.contiguous(), persistent=False)

    def forward(self, x: Tensor, reach: float = 1.0) -> Tensor:
        terms, start = super().forward(x, reach), 1 + self.basis.n_inputs
        if not self.factors.shape[1]:
            return terms
        products = math.prod(terms.index_select(1, own) for own in self.factors)
        return torch.cat([terms[:, :start], products, terms[:, start:]], 1)  # type: ignore[list-item]


class Format4Regression(Regression):
    """After the blend all the components move together.

    They go ``mean_share`` of the way from their mean to the regression's predictors,
    and then on by ``shift``.
    """

    mean_share: Tensor
    shift: Tensor

    def __init__(self, basis: Basis, n_members: int, layout: Layout) -> None:
        super().__init__(basis, n_members, layout)
        self.register_buffer("mean_share", torch.zeros_like(self.share))
        self.register_buffer("shift", torch.zeros_like(self.unit))

    def refresh(self) -> None:
        super().refresh()
        self.in_use = True

    def forward(self, x: Tensor, outputs: Tensor, terms: Tensor | None) -> Tensor:
        own = self.predictors(x, terms)
        offset = self.share * own
        gap = own - offset - self.unit * self.layout.predictors(outputs)
        return self.layout.moved(
            outputs, offset + self.mean_share * gap + self.shift, self.unit
        )

    def release(self) -> None:
        """Moving the mean would undo a share of every step."""
        self.mean_share.zero_()
        super().release()
