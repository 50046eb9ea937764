"""A term of the loss that weighs errors by their size: the logarithm of the CRPS.

The likelihood cares as much for a quiet row's last digit as for a loud row's first.
Both are proper scores, so their sum still has the true distribution as its minimum.
"""

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood


class CrpsTerm:
    """``weight * log(mean CRPS)`` of each target, the mean being of recent batches."""

    def __init__(self, likelihood: Likelihood, weight: float) -> None:
        self.likelihood, self.weight = likelihood, weight
        self._mean: Tensor | None = None

    def add_gradient(
        self, grad: Tensor, outputs: Tensor, y: Tensor, weights: Tensor
    ) -> None:
        """Add each row's gradient to ``grad``, which the weights have yet to scale."""
        crps, parts = self.likelihood.crps_and_gradient(outputs, y)
        mean = crps.mul_(weights.unsqueeze(1)).sum(3, keepdim=True).clamp_(min=1e-12)
        if self._mean is not None:
            mean = self._mean.lerp(mean, recipe.CRPS_MEAN_RATE)
        self._mean, factor = mean, self.weight / mean
        logits, means, raw, _ = self.likelihood.layout.components(grad)
        if logits.shape[2]:
            logits.add_(parts[0].mul_(factor).sum(2, keepdim=True))
        means.addcmul_(parts[1], factor)
        raw.addcmul_(parts[2], factor)
