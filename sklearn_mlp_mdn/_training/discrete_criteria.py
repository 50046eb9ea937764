"""Closed-form gradients for counts and for point masses."""

import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import Observation, PointMasses
from sklearn_mlp_mdn._training.criteria import Criterion


class CountCriterion(Criterion):
    def prepare(self, observed: Observation) -> Observation:
        return observed  # In float64, which holds any count.

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        if observed.lower is not None:
            return super().loss_and_gradient(outputs, observed)
        counts, k = self.likelihood, observed.value.unsqueeze(1)
        log_weights, log_mean, log_dispersion = counts.components(
            outputs, observed.log_exposure
        )
        excess = k - log_mean.exp()
        if log_dispersion is None:
            log_pmf, slopes = (k * log_mean).add_(excess).sub_(k), [excess]
        else:
            shape, log_odds = (-log_dispersion).exp_(), log_mean + log_dispersion
            trials, log_ratio = k + shape, log_odds.exp().log1p_()
            log_pmf = trials.lgamma().sub_(shape.lgamma())
            log_pmf.addcmul_(k, log_odds).addcmul_(trials, log_ratio, value=-1)
            by_mean = excess.div_(log_ratio.exp())
            digammas = shape.digamma().sub_(trials.digamma())
            slopes = [by_mean, by_mean.addcmul(shape, digammas.add_(log_ratio))]
        slopes[0] = slopes[0] * counts.scale
        joint = log_pmf.add_(log_weights)
        share = joint.softmax(1)
        parts = [slope.mul_(share) for slope in slopes]
        if counts.n_components > 1:
            parts.insert(0, share - log_weights.exp())
        loss = (k[:, 0] + 1).lgamma_().sub(joint.logsumexp(1)).squeeze(1)
        gradient = torch.cat(parts, 2).view(outputs.shape).neg_()
        return loss.to(outputs.dtype), gradient.to(outputs.dtype)


class PointMassCriterion(Criterion):
    """The base learns from each row as far as it is the part that explains it."""

    def __init__(self, likelihood: PointMasses, base: Criterion) -> None:
        super().__init__(likelihood)
        self.base = base

    def prepare(self, observed: Observation) -> Observation:
        n_beyond = (~observed.explains.any(axis=1)).sum()
        if n_beyond:
            raise ValueError(
                f"{n_beyond} value(s) of y lie outside [{self.likelihood.lower:g}, "
                f"{self.likelihood.upper:g}]. A point mass that was the least or the "
                "greatest target of the first fit is a bound. Drop those rows, or fit "
                "a new model on rows that include them."
            )
        return self.base.prepare(observed)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        masses = self.likelihood
        logits, rest = masses.split(outputs)
        base_loss, base_gradient = self.base.loss_and_gradient(
            rest.contiguous(), observed
        )
        log_shares = masses.log_shares(logits)
        joint = masses.log_joint(log_shares, -base_loss, observed.explains)
        posterior = joint.softmax(1)
        parts = (
            (log_shares.exp_() - posterior)[:, :-1],
            base_gradient * posterior[:, -1:],
        )
        return -joint.logsumexp(1), torch.cat(parts, 1)
