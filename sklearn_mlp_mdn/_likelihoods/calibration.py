"""The calibration that is fitted after training, and the held-out rows for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from torch import Tensor

from sklearn_mlp_mdn._likelihoods.observation import Observation

# During a search a factor is a tensor of shape ``(candidates, 1, 1, 1)``, which
# broadcasts along the member axis, so that many are tried at once.
Factor: TypeAlias = float | Tensor


@dataclass(frozen=True)
class Calibration:
    """The numbers that are set after training. All the members share them.

    Each likelihood reads the fields that mean something to it.
    """

    # These multiply a scale's excess over its floor, and the floor itself.
    scale_factor: Factor = 1.0
    floor_factor: Factor = 1.0
    # Divides the logits' distances from ``center``, the logits of the base rates.
    temperature: Factor = 1.0
    center: tuple[float, ...] = (0.0,)
    # Each target's scale, where the head gives none.
    noise_scale: tuple[float, ...] = ()
    # Whether the scales of components with little weight are capped.
    is_capped: bool = False
    # What is added to each output, so that the totals under a link are right.
    intercept: tuple[float, ...] = ()
    # The outputs lie this share of the way from the regression's to the network's.
    network_share: float = 1.0
    # Far beyond the training inputs, the predictors return this share of the way to the
    # regression's. It is near 1 if the network and the regression agree on held-out
    # rows, and 0 if they differ by much.
    fading: float = 0.0


def with_intercept(outputs: Tensor, intercept: Sequence[float]) -> Tensor:
    """Add one number to each of the first outputs of ``(members, outputs, rows)``."""
    if not intercept:
        return outputs
    padded = [*intercept, *[0.0] * (outputs.shape[1] - len(intercept))]
    return outputs + outputs.new_tensor(padded)[:, None]


class Evaluated(NamedTuple):
    """Rows with a model's outputs. The rows of all members are joined into one list."""

    outputs: Tensor  # (1, outputs, rows)
    observed: Observation
    weights: Tensor  # (rows,)
    # The number of these rows that are as informative as one independent row.
    variance_inflation: float = 1.0

    @property
    def n_independent(self) -> float:
        """The number of independent, equally weighted rows that these are worth."""
        weights = self.weights.double()
        n_rows = (weights.sum().square() / weights.square().sum()).item()
        return max(1.0, n_rows / self.variance_inflation)
