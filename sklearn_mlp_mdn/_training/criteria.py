"""What training minimises, and its gradient with respect to the head's outputs.

``Criterion`` serves any likelihood through autograd. Its subclasses are faster.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import (
    Observation,
)
from sklearn_mlp_mdn._likelihoods.families import LOG_2PI
from sklearn_mlp_mdn._training.intervals import interval_loss_and_gradient
from sklearn_mlp_mdn._utils.arrays import Array


class Criterion(nn.Module):
    """The negative log-likelihood."""

    def __init__(self, likelihood: Any) -> None:
        super().__init__()
        self.likelihood = likelihood

    def targets(self, y: Array) -> Observation:
        """Return y as training sees it."""
        return self.prepare(self.likelihood.encode(y))

    def prepare(self, observed: Observation) -> Observation:
        """Return arrays of the type and the range that training works in."""
        # The ends of a narrow interval would coincide in float32.
        if observed.lower is not None or observed.value.dtype.kind != "f":
            return observed
        return observed._replace(value=observed.value.astype(np.float32))

    def forward(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        """Return the mean loss of ``(rows, members, outputs)``, as skorch expects."""
        value = y_true.reshape(1, len(y_pred), -1).mT
        outputs = y_pred.permute(1, 2, 0).contiguous()
        return self.loss(outputs, Observation(value)).mean()

    def loss(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Return each row's loss, of shape ``(members, rows)``."""
        return -self.likelihood.log_prob(outputs, observed)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        """Return each row's loss, and its gradient with respect to ``outputs``."""
        with torch.inference_mode(False), torch.enable_grad():
            outputs = outputs.detach().clone().requires_grad_()
            loss = self.loss(outputs, observed.map(torch.clone))
            (gradient,) = torch.autograd.grad(loss.sum(), outputs)
        return loss.detach().to(gradient.dtype), gradient

    def as_nll(self, loss: float) -> float:
        """Convert a mean loss to a negative log-likelihood."""
        return loss

    def loss_per_nat(self, loss: float) -> float:
        """Return how much loss one nat is worth at this mean loss, up to 1."""
        return 1.0

    def expectation(self, outputs: Tensor) -> Tensor:
        """Return the encoded y's mean, or each class's probability, for callbacks."""
        mean = self.likelihood.distribution(outputs.double()).mean()
        return torch.from_numpy(mean.reshape(len(mean), -1).T)[None]


class LabelCriterion(Criterion):
    def expectation(self, outputs: Tensor) -> Tensor:
        return self.likelihood.log_proba(outputs).exp()


class CrossEntropy(LabelCriterion):
    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        log_proba, codes = outputs.log_softmax(1), observed.value
        chosen = log_proba.gather(1, codes)
        return -chosen.squeeze(1), log_proba.exp().scatter_(1, codes, chosen.expm1())


class BinaryCrossEntropy(LabelCriterion):
    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        return self.loss(outputs, observed), outputs.sigmoid() - observed.value


class ContinuousCriterion(Criterion):
    def prepare(self, observed: Observation) -> Observation:
        with np.errstate(over="ignore"):
            observed = super().prepare(observed)
        if not self.likelihood.scaling.standardized:
            return observed
        value = observed.value.clip(-recipe.TRAINING_RANGE, recipe.TRAINING_RANGE)
        if observed.lower is None:
            return observed._replace(value=value)
        shift = value - observed.value
        return observed._replace(
            value=value, lower=observed.lower + shift, upper=observed.upper + shift
        )


class SumOfSquares(ContinuousCriterion):
    def loss(self, outputs: Tensor, observed: Observation) -> Tensor:
        return (outputs - observed.value).square().sum(1)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        error = outputs - observed.value
        return (error * error).sum(1), error + error

    def as_nll(self, loss: float) -> float:
        floor = self.likelihood.floor
        variance = max(loss / len(floor), min(floor) ** 2)
        return 0.5 * len(floor) * (math.log(variance) + LOG_2PI + 1)

    def loss_per_nat(self, loss: float) -> float:
        return min(1.0, 2 * loss / self.likelihood.n_outputs)

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs


class MixtureCriterion(ContinuousCriterion):
    def expectation(self, outputs: Tensor) -> Tensor:
        log_weights, mean, *_ = self.likelihood.components(outputs)
        return (log_weights.exp() * mean).sum(1)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        mixture = self.likelihood
        is_one_gaussian = mixture.family == "gaussian" and len(mixture.floor) == 1
        if is_one_gaussian and observed.lower is not None:
            return interval_loss_and_gradient(mixture, outputs, observed)
        if not mixture.is_plain or observed.lower is not None:
            return super().loss_and_gradient(outputs, observed)
        n_targets = len(mixture.floor)
        logits, mean, raw, _, _ = mixture.split(outputs)
        raw = raw.contiguous()
        scale = softplus(raw).add_(mixture.floor_like(raw))
        z = (mean - observed.value.unsqueeze(1)).div_(scale)
        cost = scale.log().addcmul_(z, z, value=0.5)
        if n_targets > 1:
            cost = cost.sum(2, keepdim=True)
        grad_mean = z / scale
        grad_raw = (
            scale.reciprocal_().addcmul_(grad_mean, z, value=-1).mul_(raw.sigmoid())
        )
        if mixture.n_components == 1:
            parts = [grad_mean, grad_raw]
        else:
            # Each component learns in proportion to its share of the row's density.
            log_weights = logits.log_softmax(1)
            joint = log_weights - cost
            log_share = joint.log_softmax(1)
            cost = log_share.amax(1).sub_(joint.amax(1))
            share = log_share.exp_()
            parts = [
                log_weights.exp_().sub_(share),
                grad_mean.mul_(share),
                grad_raw.mul_(share),
            ]
        loss = cost.view(outputs.shape[0], -1).add_(n_targets * LOG_2PI / 2)
        return loss, torch.cat(parts, 2).view(outputs.shape)
