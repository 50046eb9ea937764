"""An auxiliary loss: the logarithm of the continuous ranked probability score (CRPS).

The likelihood measures each error relative to the row's noise, so a tiny error in a
low-noise row counts as much as a large one in a noisy row. The CRPS measures errors by
their absolute size. Both are proper scoring rules, so the true distribution still
minimises their sum.
"""

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation


class CrpsTerm:
    """``weight * log(mean CRPS)`` for each target, with a running mean over batches."""

    def __init__(self, likelihood: Likelihood, weight: float) -> None:
        self.likelihood, self.weight = likelihood, weight
        self._mean: Tensor | None = None

    def add_gradient(
        self, grad: Tensor, outputs: Tensor, observed: Observation, weights: Tensor
    ) -> None:
        """Add each row's gradient to ``grad``, before the rows' weights are applied.

        ``grad`` and ``outputs`` are ``(members, outputs, rows)``, and ``weights`` are
        ``(members, 1, rows)``.
        """
        crps, gradients_of = self.likelihood.crps_and_gradient(
            outputs, observed.value.to(outputs)
        )
        weight: Tensor | float = self.weight
        if (is_scored := self.likelihood.crps_rows(observed)) is not None:
            weights, weight = weights * is_scored, weight * is_scored.unsqueeze(1)
            weights /= weights.sum(2, keepdim=True).clamp_(min=1e-12)
        mean = crps.mul_(weights.unsqueeze(1)).sum(3, keepdim=True).clamp_(min=1e-12)
        if self._mean is not None:
            mean = self._mean.lerp(mean, recipe.CRPS_MEAN_RATE)
        self._mean, grad_views = mean, self.likelihood.layout.components(grad)
        for view, gradient in zip(
            grad_views, gradients_of(weight / mean), strict=False
        ):
            if view.shape[2] == gradient.shape[2]:
                view.add_(gradient)
            elif view.shape[2]:  # The logits of point masses follow the correlations.
                view[:, :, : gradient.shape[2]].add_(gradient)
