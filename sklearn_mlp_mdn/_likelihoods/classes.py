"""Likelihoods for labels. The outputs are logits, and the spread is a temperature."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import logsigmoid

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._likelihoods.base import Likelihood

# A class that the first rows lack starts at this probability instead of at zero.
MIN_PRIOR = 1e-3


@dataclass(frozen=True)
class LabelLikelihood(Likelihood):
    """One logit for each class or label."""

    n_classes: int

    max_lasso: ClassVar[float] = 0.02  # A label holds only a few nats.

    @property
    def jitter_power(self) -> int:
        return 5  # Probabilities have no sharp peak to protect.

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    @abstractmethod
    def log_proba(self, outputs: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        """Return the log-probability of each class or label, shaped like outputs."""

    def expectation(self, outputs: Tensor) -> Tensor:
        return self.log_proba(outputs).exp()


class Categorical(LabelLikelihood):
    """One class out of several. The target is the class's number."""

    @property
    def target_dtype(self) -> torch.dtype:
        return torch.int64

    def initial_outputs(self, targets: Array, weights: Array) -> Array:
        shares = np.bincount(targets[:, 0], weights, self.n_classes) / weights.sum()
        return np.log(np.maximum(shares, MIN_PRIOR / self.n_classes))

    def log_proba(self, outputs: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        return (outputs / spread).log_softmax(1)

    def log_prob(
        self, outputs: Tensor, targets: Tensor, spread: Tensor | float = 1.0
    ) -> Tensor:
        log_proba = self.log_proba(outputs, spread)
        return log_proba.gather(1, targets.expand(len(log_proba), -1, -1)).squeeze(1)

    def loss_and_gradient(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        log_proba = outputs.log_softmax(1)
        chosen = log_proba.gather(1, targets)
        return -chosen.squeeze(1), log_proba.exp().scatter_(1, targets, chosen.expm1())


class Bernoulli(LabelLikelihood):
    """Independent labels. The targets are 0 or 1."""

    def initial_outputs(self, targets: Array, weights: Array) -> Array:
        shares = np.average(targets, axis=0, weights=weights)
        return logit(np.clip(shares, MIN_PRIOR, 1 - MIN_PRIOR))

    def log_proba(self, outputs: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        return logsigmoid(outputs / spread)

    def log_prob(
        self, outputs: Tensor, targets: Tensor, spread: Tensor | float = 1.0
    ) -> Tensor:
        return self.log_proba(outputs * (2 * targets - 1), spread).sum(1)

    def loss_and_gradient(
        self, outputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        return self.loss(outputs, targets), outputs.sigmoid() - targets
