"""What the training rows leave unknown of a model's predictors."""

import math

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._likelihoods.classes import shrunken


class Uncertainty(nn.Module):
    """The regression's posterior, and how surely each numeric input matters at all.

    Predictor i's coefficients have the covariance ``root.T * shares[i] @ root``. The
    calibrated noise already holds the variance that is ``usual`` in a new row, so only
    the excess widens a prediction, times ``factor``. ``center`` holds the
    predictors of a model that ignores X. All members share these.
    """

    root: Tensor
    shares: Tensor
    usual: Tensor
    center: Tensor
    factor: Tensor
    relevance: Tensor

    def __init__(
        self, rank: int, n_terms: int, n_predictors: int, n_numeric: int
    ) -> None:
        super().__init__()
        for name, shape in {
            "root": (rank, n_terms),
            "shares": (n_predictors, rank),
            "usual": (n_predictors, 1),
            "center": (n_predictors, 1),
            "factor": (),
            "relevance": (n_numeric, 1),
        }.items():
            self.register_buffer(name, torch.ones(shape, dtype=torch.float32))

    def variance(self, terms: Tensor) -> Tensor:
        """Map ``(1, terms, rows)`` to the predictors' variance."""
        return self.shares @ (self.root @ terms).square()

    def excess(self, terms: Tensor) -> Tensor:
        """Return the part of that which is more than usual."""
        return self.factor * (self.variance(terms) - self.usual).clamp(min=0)

    def softened(
        self, outputs: Tensor, excess: Tensor, layout: Layout
    ) -> tuple[Tensor, Tensor]:
        """Draw unsure logits to the base rates, and return the locations' excess.

        Drawn to even odds, a rare event would grow likelier the less is known of it.
        """
        if not (n := layout.n_logits):
            return outputs, excess
        # The logits allow for the usual variance already, which is vast where classes
        # separate. One factor for all of them keeps their order.
        added = excess[:, :n] / (1 + math.pi / 8 * self.usual[:n])
        offsets = shrunken(
            outputs[:, :n] - self.center[:n], added.mean(1, keepdim=True)
        )
        logits = self.center[:n] + offsets
        rest = torch.cat([torch.zeros_like(excess[:, :n]), excess[:, n:]], 1)
        return torch.cat([logits, outputs[:, n:]], 1), rest
