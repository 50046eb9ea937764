"""The closed-form gradient of one Gaussian target that is censored or rounded."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn._likelihoods import FAMILIES, MixtureDensity, Observation
from sklearn_mlp_mdn._likelihoods.families import LOG_2PI


def interval_loss_and_gradient(
    mixture: MixtureDensity, outputs: Tensor, observed: Observation
) -> tuple[Tensor, Tensor]:
    """With a and b the ends' standard scores and P the probability between them,
    ``log P`` has the slopes ``(phi(a) - phi(b)) / (P s)`` by the mean and
    ``(a phi(a) - b phi(b)) / (P s)`` by the scale s.
    """
    logits, mean, raw, _, extra = mixture.split(outputs.double())
    scale = softplus(raw).add_(mixture.floor[0])
    ends = torch.stack([observed.lower, observed.upper]).unsqueeze(2)
    scores = (ends - mean).div_(scale).clamp_(-1e30, 1e30)
    (a, b), is_exact = scores, ends[0] == ends[1]
    log_phi = (scores * scores).add_(LOG_2PI).mul_(-0.5)
    log_mass = FAMILIES["gaussian"].log_mass(a, b, extra)
    # Far in a tail the difference loses its digits; the ratio is then about the score.
    ratios = (
        (log_phi - log_mass)
        .exp_()
        .minimum(scores.abs().add_((b - a).reciprocal_()).add_(1))
    )
    by_mean = torch.where(is_exact, a, ratios[0] - ratios[1])
    by_scale = torch.where(is_exact, a * a - 1, (a * ratios[0]).sub_(b * ratios[1]))
    joint = torch.where(is_exact, log_phi[0] - scale.log(), log_mass)
    parts = []
    if mixture.n_components > 1:
        log_weights = logits.log_softmax(1)
        share = joint.add_(log_weights).softmax(1)
        parts.append(share - log_weights.exp_())
        scale.div_(share)
    parts += [by_mean.div_(scale), by_scale.div_(scale).mul_(raw.sigmoid())]
    loss, gradient = (
        joint.logsumexp(1).squeeze(1),
        torch.cat(parts, 2).view(outputs.shape),
    )
    return loss.neg_().to(outputs.dtype), gradient.neg_().to(outputs.dtype)
