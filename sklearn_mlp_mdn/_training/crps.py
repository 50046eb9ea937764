"""A term of the loss that weighs errors by their size: the logarithm of the CRPS.

The likelihood cares as much for a quiet row's last digit as for a loud row's first.
Both are proper scores, so their sum still has the true distribution as its minimum.
"""

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation


class CrpsTerm:
    """``weight * log(mean CRPS)`` of each target, the mean being of recent batches."""

    def __init__(self, likelihood: Likelihood, weight: float) -> None:
        self.likelihood, self.weight = likelihood, weight
        self._mean: Tensor | None = None

    def add_gradient(
        self, grad: Tensor, outputs: Tensor, observed: Observation, weights: Tensor
    ) -> None:
        """Add each row's gradient to ``grad``, which the weights have yet to scale."""
        crps, slopes = self.likelihood.crps_and_gradient(
            outputs, observed.value.to(outputs)
        )
        weight: Tensor | float = self.weight
        if (is_own := self.likelihood.crps_rows(observed)) is not None:
            weights, weight = weights * is_own, weight * is_own.unsqueeze(1)
            weights /= weights.sum(2, keepdim=True).clamp_(min=1e-12)
        mean = crps.mul_(weights.unsqueeze(1)).sum(3, keepdim=True).clamp_(min=1e-12)
        if self._mean is not None:
            mean = self._mean.lerp(mean, recipe.CRPS_MEAN_RATE)
        self._mean, own = mean, self.likelihood.layout.components(grad)
        for part, slope in zip(own, slopes(weight / mean), strict=False):
            if part.shape[2] == slope.shape[2]:
                part.add_(slope)
            elif part.shape[2]:  # The logits of point masses follow the correlations.
                part[:, :, : slope.shape[2]].add_(slope)
