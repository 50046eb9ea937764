"""What a calibration is, and the loss by which it is judged."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Observation


class Evaluated(NamedTuple):
    """Rows with the network's outputs, as if they were all one member's."""

    outputs: Tensor  # (1, outputs, rows)
    observed: Observation
    weights: Tensor  # (rows,)
    # How many of the rows it takes to tell as much as one independent row does.
    redundancy: float = 1.0

    @property
    def n_independent(self) -> float:
        """The number of independent rows of one weight that these are worth."""
        weights = self.weights.double()
        n_rows = (weights.sum().square() / weights.square().sum()).item()
        return max(1.0, n_rows / self.redundancy)


def tempered_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean over the last axis, tempering gross outliers."""
    # On a GPU, torch's median is refused under deterministic algorithms.
    losses, weights = losses.cpu(), weights.cpu()
    reach = max(recipe.LOSS_RANGE, recipe.LOSS_RANGE_PER_ROW * len(weights))
    limit = losses.median(-1, keepdim=True).values + reach
    excess = (losses - limit).clamp_(min=0)
    tempered = losses.double() - excess + excess.log1p()
    return tempered @ (weights.double() / weights.sum())


@dataclass(frozen=True)
class Calibration:
    """A map from outputs to outputs that all members share. This one changes nothing.

    The likelihood knows nothing of it, and training runs without it.
    """

    def apply(self, likelihood: Any, outputs: Tensor) -> Tensor:
        """Return the calibrated outputs."""
        return outputs

    def losses(self, likelihood: Any, rows: Evaluated) -> Tensor:
        """Return each row's negative log-likelihood under this calibration."""
        return -likelihood.log_prob(self.apply(likelihood, rows.outputs), rows.observed)

    def fit(self, likelihood: Any, rows: Evaluated) -> tuple[Self, float]:
        """Return the calibration that suits held-out rows, and their mean loss."""
        return self, tempered_mean(self.losses(likelihood, rows), rows.weights).item()

    def pooled(self, n_members: int) -> Self:
        """Adapt what suits one member to the members' pooled density."""
        return self
