"""A term of the loss that weighs errors by their size: the logarithm of the CRPS.

The likelihood cares as much for a quiet row's last digit as for a loud row's first.
Both are proper scores, so their sum still has the true distribution as its minimum.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import MixtureDensity


def crps_and_gradient(
    mixture: MixtureDensity, outputs: Tensor, y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return each target's CRPS, and its gradients by logit, mean and raw scale.

    With y as one more component, of weight -1 and no width, the CRPS is
    ``-sum_jk w_j w_k E|X_j - X_k| / 2``, and ``E|N(d, s)| = d erf(d / s / sqrt(2)) +
    2 s phi(d / s)``. All have shape ``(members, components or 1, targets, rows)``.
    """
    logits, mean, raw, _, _ = mixture.split(outputs)
    raw = raw.contiguous()
    scale = softplus(raw).add_(mixture.floor_like(raw))
    weights = logits.softmax(1) if logits.shape[2] else torch.ones_like(raw[:, :, :1])
    one_more = (0, 0, 0, 0, 0, 1)
    variance = scale * scale
    # Pairs have shape (members, j, k, targets, rows).
    others = pad(weights, one_more, value=-1.0).unsqueeze(1)
    d = mean.unsqueeze(2) - torch.cat([mean, y.unsqueeze(1)], 1).unsqueeze(1)
    s = (variance.unsqueeze(2) + pad(variance, one_more).unsqueeze(1)).sqrt_()
    z = (d / s).mul_(0.5**0.5).clamp_(-6, 6)  # Smaller densities would be subnormal.
    by_d = z.erf().mul_(others)
    by_s = z.mul_(z).neg_().exp_().mul_(others * math.sqrt(2 / math.pi))
    distances = d.mul_(by_d).addcmul_(s, by_s)
    weights = -weights
    by_weight = distances.sum(2).mul_(weights)
    total = by_weight.sum(1, keepdim=True)
    crps = (distances[:, :, -1] * weights).sum(1, keepdim=True).add_(total).mul_(0.5)
    return crps, [
        by_weight.addcmul_(weights, total),
        by_d.sum(2).mul_(weights),
        by_s.div_(s).sum(2).mul_(weights).mul_(scale).mul_(raw.sigmoid()),
    ]


class CrpsTerm:
    """``weight * log(mean CRPS)`` of each target, the mean being of recent batches."""

    def __init__(self, mixture: MixtureDensity, weight: float) -> None:
        self.mixture, self.weight = mixture, weight
        self._mean: Tensor | None = None

    def add_gradient(
        self, grad: Tensor, outputs: Tensor, y: Tensor, weights: Tensor
    ) -> None:
        """Add each row's gradient to ``grad``, which the weights have yet to scale."""
        crps, parts = crps_and_gradient(self.mixture, outputs, y)
        mean = crps.mul_(weights.unsqueeze(1)).sum(3, keepdim=True).clamp_(min=1e-12)
        if self._mean is not None:
            mean = self._mean.lerp(mean, recipe.CRPS_MEAN_RATE)
        self._mean, factor = mean, self.weight / mean
        logits, means, raw, _, _ = self.mixture.split(grad)
        if logits.shape[2]:
            logits.add_(parts[0].mul_(factor).sum(2, keepdim=True))
        means.addcmul_(parts[1], factor)
        raw.addcmul_(parts[2], factor)
