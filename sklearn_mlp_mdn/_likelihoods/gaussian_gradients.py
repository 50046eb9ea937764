"""Losses and their gradients in closed form, for mixtures of Gaussians.

``logits``, ``mean`` and ``raw`` are the head's outputs, each of shape ``(members,
components, size, rows)``. A scale is ``floor + softplus(raw)``.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from sklearn_mlp_mdn._likelihoods.families import FAMILIES, LOG_2PI
from sklearn_mlp_mdn._likelihoods.observation import Observation


def exact_loss_and_gradient(
    logits: Tensor,
    mean: Tensor,
    raw: Tensor,
    floor: Tensor | float,
    y: Tensor,
    slopes: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return each row's negative log density at y, and its gradient.

    ``slopes`` are the ``extra`` of a ``Full`` covariance, or of size 0 for uncorrelated
    targets.
    """
    n_members, n_components, n_targets, n_rows = mean.shape
    raw = raw.contiguous()
    scale = softplus(raw).add_(floor)
    z = mean - y.unsqueeze(1)
    if is_full := bool(slopes.shape[2]):
        row, column = torch.tril_indices(n_targets, n_targets, -1, device=z.device)
        earlier = z.index_select(2, column)
        z.index_add_(2, row, slopes * earlier)
    z.div_(scale)
    cost = scale.log().addcmul_(z, z, value=0.5)
    if n_targets > 1:
        cost = cost.sum(2, keepdim=True)
    grad_mean = z / scale
    grad_raw = scale.reciprocal_().addcmul_(grad_mean, z, value=-1).mul_(raw.sigmoid())
    parts = [grad_mean, grad_raw]
    if is_full:
        later = grad_mean.index_select(2, row)
        grad_mean.index_add_(2, column, slopes * later)
        parts.append(later.mul_(earlier))
    if n_components > 1:
        # Each component learns in proportion to its share of the row's density.
        log_weights = logits.log_softmax(1)
        joint = log_weights - cost
        log_share = joint.log_softmax(1)
        cost = log_share.amax(1).sub_(joint.amax(1))
        share = log_share.exp_()
        parts = [log_weights.exp_().sub_(share), *(part.mul_(share) for part in parts)]
    loss = cost.view(n_members, -1).add_(n_targets * LOG_2PI / 2)
    return loss, torch.cat(parts, 2).view(n_members, -1, n_rows)


def cell_loss_and_gradient(
    logits: Tensor, mean: Tensor, raw: Tensor, floor: float, observed: Observation
) -> tuple[Tensor, Tensor] | None:
    """Like ``interval_loss_and_gradient`` if no row is exact, in half the time.

    It takes no logarithm of a component's probability, so it returns None if a row lies
    so far out that all of them underflow.
    """
    scale = softplus(raw).add_(floor)
    ends = torch.stack([observed.lower, observed.upper]).unsqueeze(2)
    # The standard scores divided by sqrt(2), clamped so that no density is subnormal.
    z = (ends - mean).div_(scale).mul_(0.5**0.5).clamp_(-22, 22)
    # Each interval is measured in the nearer tail, where erfc is precise.
    near, far = z.copysign(z * (z[0] + z[1])).erfc_()
    masses, heights = near.sub_(far).abs_(), (z * z).neg_().exp_()
    weights = logits.softmax(1) if mean.shape[1] > 1 else mean.new_ones(())
    total = masses.mul_(weights).sum(1, keepdim=True)
    if not total.min() > 1e-150:
        return None
    factor = (weights * (2 / math.sqrt(math.pi))).div(scale.mul_(total))
    z.mul_(heights)
    parts = [
        (heights[1] - heights[0]).mul_(factor).mul_(0.5**0.5),
        (z[1] - z[0]).mul_(factor).mul_(raw.sigmoid()),
    ]
    if mean.shape[1] > 1:
        parts.insert(0, weights.addcdiv_(masses, total, value=-1))
    loss = total.mul_(0.5).log_().neg_().view(len(total), -1)
    return loss, torch.cat(parts, 2).flatten(1, 2)


def interval_loss_and_gradient(
    logits: Tensor, mean: Tensor, raw: Tensor, floor: float, observed: Observation
) -> tuple[Tensor, Tensor]:
    """Return each row's loss and its gradient, for one censored or rounded target.

    With a and b the ends' standard scores and P the probability between them,
    ``log P`` has the slopes ``(phi(a) - phi(b)) / (P s)`` by the mean and
    ``(a phi(a) - b phi(b)) / (P s)`` by the scale s.
    """
    scale = softplus(raw).add_(floor)
    ends = torch.stack([observed.lower, observed.upper]).unsqueeze(2)
    scores = (ends - mean).div_(scale).clamp_(-1e30, 1e30)
    (a, b), is_exact = scores, ends[0] == ends[1]
    log_phi = (scores * scores).add_(LOG_2PI).mul_(-0.5)
    log_mass = FAMILIES["gaussian"].log_mass(a, b, raw[:, :, :0])
    # Far in a tail the difference loses its digits; the ratio is then about the score.
    limits = scores.abs().add_((b - a).reciprocal_()).add_(1)
    ratios = (log_phi - log_mass).exp_().minimum(limits)
    by_mean = torch.where(is_exact, a, ratios[0] - ratios[1])
    by_scale = torch.where(is_exact, a * a - 1, (a * ratios[0]).sub_(b * ratios[1]))
    joint = torch.where(is_exact, log_phi[0] - scale.log(), log_mass)
    parts = []
    if mean.shape[1] > 1:
        log_weights = logits.log_softmax(1)
        share = joint.add_(log_weights).softmax(1)
        parts.append(share - log_weights.exp_())
        scale.div_(share)
    parts += [by_mean.div_(scale), by_scale.div_(scale).mul_(raw.sigmoid())]
    gradient = torch.cat(parts, 2).flatten(1, 2)
    return joint.logsumexp(1).squeeze(1).neg_(), gradient.neg_()


def crps_and_gradient(
    logits: Tensor, mean: Tensor, scale: Tensor, y: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return each target's CRPS, and its gradients by logit, mean and scale.

    With y as one more component, of weight -1 and no width, the CRPS is
    ``-sum_jk w_j w_k E|X_j - X_k| / 2``, and ``E|N(d, s)| = d erf(d / s / sqrt(2)) +
    2 s phi(d / s)``. All have shape ``(members, components or 1, targets, rows)``.
    """
    weights = logits.softmax(1) if logits.shape[2] else torch.ones_like(scale[:, :, :1])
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
        by_s.div_(s).sum(2).mul_(weights).mul_(scale),
    ]
