"""The posterior of the regression's coefficients, as a fitted model keeps it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

# The root is nearly triangular, and is multiplied in blocks of this many rows.
BLOCK_ROWS = 64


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
    def _used_terms(self) -> Tensor:
        """The indices of the terms whose coefficients have any variance."""
        return self.root.any(0).nonzero()[:, 0]

    @cached_property
    def _blocks(self) -> list[Tensor]:
        """The root's rows for those terms, without each block's trailing zeros."""
        blocks = self.root[:, self._used_terms].split(BLOCK_ROWS)
        widths = [block.any(0).flip(0).cumsum(0).count_nonzero() for block in blocks]
        return [b[:, :n].contiguous() for b, n in zip(blocks, widths, strict=True)]

    @cached_property
    def _single_blocks(self) -> list[Tensor]:
        return [block.float() for block in self._blocks]

    def _variance_where_high(self, terms: Tensor) -> Tensor:
        """Return ``variance``, with only float32's precision where it is under usual.

        Few rows exceed the usual variance, so this is several times as fast.
        """

        def by_blocks(blocks: list[Tensor], used: Tensor) -> Tensor:
            projected = torch.cat([b @ used[: b.shape[1]] for b in blocks])
            return self.shares.to(used) @ projected.square_()

        used = terms[0].index_select(0, self._used_terms)
        variance = by_blocks(self._single_blocks, used.float()).to(terms)
        (rows,) = (variance > 0.9 * self.usual).any(0).nonzero(as_tuple=True)
        variance[:, rows] = by_blocks(self._blocks, used[:, rows])
        return variance[None]

    def excess(self, terms: Tensor) -> Tensor:
        """Return the part of the regression's variance that is more than usual."""
        if torch.compiler.is_compiling() or terms.shape[2] < 64:
            variance = self.variance(terms)
        else:
            variance = self._variance_where_high(terms)
        return (variance - self.usual).clamp(min=0) * self.excess_weight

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
