"""The posterior of the regression's coefficients, as a fitted model keeps it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Posterior:
    """Predictor i's coefficients have the covariance ``root.T * shares[i] @ root``.

    The calibrated noise already holds the variance that is ``usual`` in a new row, so
    only the excess widens a prediction. ``terms`` are ``(1, terms, rows)``.
    """

    root: Tensor  # (rank, terms)
    shares: Tensor  # (predictors, rank)
    # These three are (predictors, 1). The last is what one row tells of a predictor.
    usual: Tensor
    # The logits allow for the usual variance already, so their excess counts for less.
    excess_weight: Tensor
    row_precision: Tensor
    # The model's variance over the regression's. A model that beats it is surer.
    factor: float = 1.0

    def variance(self, terms: Tensor) -> Tensor:
        """Return the regression's variance, as ``(1, predictors, rows)``."""
        return self.shares @ (self.root @ terms).square()

    @cached_property
    def _single_root(self) -> Tensor:
        return self.root.float()

    def excess(self, terms: Tensor) -> Tensor:
        """Return the part of the model's variance that is more than usual.

        Few rows have any. Among many, a first pass in float32 finds those.
        """
        if torch.compiler.is_compiling() or terms.shape[2] < 64:
            variance = self.variance(terms)
        else:
            squares = (self._single_root @ terms.float()).square_()
            variance = (self.shares.float() @ squares).to(terms)
            (rows,) = (variance[0] > 0.9 * self.usual).any(0).nonzero(as_tuple=True)
            variance[..., rows] = self.variance(terms[..., rows])
        excess = (variance - self.usual).clamp(min=0)
        return excess * (self.factor * self.excess_weight)

    def novelty(self, terms: Tensor) -> Tensor:
        """Return each row's variance over the usual one, averaged over predictors."""
        return (self.variance(terms)[0] / self.usual).mean(0)

    def given(self, terms: Tensor) -> Self:
        """Return the posterior after y is observed in these further rows."""
        unit = (self.row_precision * self.shares).mean(0).sqrt()[:, None]
        whitened = unit * self.root @ terms[0]
        precision = whitened @ whitened.T + torch.eye(len(unit)).to(unit)
        root = torch.linalg.solve_triangular(
            torch.linalg.cholesky(precision), unit * self.root, upper=False
        )
        return replace(self, root=root / unit)
