"""Likelihoods for labels. The outputs are logits."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
    Evaluated,
)
from sklearn_mlp_mdn._likelihoods.layout import Layout
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._utils.arrays import Array, sample_positions


@dataclass(frozen=True)
class LabelLikelihood(Likelihood[Array]):
    """One logit for each class or label."""

    classes: Array

    @cached_property
    def layout(self) -> Layout:
        return Layout(n_logits=len(self.classes))

    @abstractmethod
    def _losses_and_base_rates(
        self, logits: Tensor, labels: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor, int]:
        """Return each outcome's loss, its base rate, and the number of alternatives.

        The losses have shape ``(candidates, outcomes, rows)``. ``shares`` are the rows'
        weights, which sum to 1. An outcome is a class, or one value of a binary label.
        """

    @abstractmethod
    def log_proba(self, outputs: Tensor) -> Tensor:
        """Return the log-probability of each class or label, shaped like outputs."""

    def distribution(self, outputs: Tensor) -> Array:
        """Return each member's log-probabilities, as ``(members, rows, classes)``."""
        return self.log_proba(outputs).mT.numpy()

    def unexplained(self, nll: float, null_nll: float) -> float:
        """Compare the losses by their ratio, since a perfect classifier's is 0."""
        return math.sqrt(max(0, nll) / max(null_nll, 1e-12))

    def probabilities(self, outputs: Tensor) -> Tensor:
        return self.log_proba(outputs).exp()

    def curvature(self, outputs: Tensor, observed: Observation) -> Tensor:
        proba = self.log_proba(outputs).exp_()
        return proba.mul_(1 - proba).div_(self.identifiable_share)

    def calibration_ranges(
        self, observed: Observation
    ) -> dict[str, recipe.SearchRange]:
        return {"temperature": recipe.CLASS_TEMPERATURE}

    def calibrated(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        center = outputs.new_tensor(calibration.center)[:, None]
        offsets = (outputs - center).unsqueeze(1) / calibration.temperature
        return offsets.squeeze(1) + center

    def calibration_prior(
        self, calibration: Calibration, rows: Evaluated, log_factors: Array
    ) -> Array:
        """Return the loss of a few pseudo-observations of each class, at random inputs.

        Then one well predicted row of a rare class cannot justify overconfident
        probabilities. A temperature under 1 gets the usual penalty as well.
        """
        n_rows = rows.n_independent
        shares = (rows.weights / rows.weights.sum()).to(rows.outputs)
        temperatures = rows.outputs.new_tensor(np.exp(log_factors))[..., None, None]
        logits = self.calibrated(
            rows.outputs[..., sample_positions(len(shares), 256)],
            replace(calibration, temperature=temperatures),
        )
        losses, rates, n_classes = self._losses_and_base_rates(
            logits, rows.observed.value[0], shares
        )
        n_pseudo_rows = recipe.imagined_rows(rates * n_rows, n_classes)
        sharpening = super().calibration_prior(
            calibration, rows, np.minimum(log_factors, 0)
        )
        return (losses.mean(2) @ n_pseudo_rows / n_rows).cpu().numpy() + sharpening

    def mean(self, outputs: Tensor) -> Array:
        """Return each class's probability."""
        return np.exp(self.distribution(outputs)).mean(axis=0)


def _check_shape(y: Array, row_shape: tuple[int, ...]) -> None:
    if y.shape[1:] != row_shape:
        raise ValueError(
            f"y has shape {y.shape}, but the model needs {(len(y), *row_shape)}."
        )


@dataclass(frozen=True)
class Categorical(LabelLikelihood):
    """One class out of several, encoded as its position in ``classes``."""

    def encode(self, y: Array) -> Observation:
        _check_shape(y, ())
        labels, codes = np.unique(y, return_inverse=True)
        position = {label: i for i, label in enumerate(self.classes.tolist())}
        unknown = [label for label in labels.tolist() if label not in position]
        if unknown:
            raise ValueError(
                f"y has labels that are not in classes_: {unknown[:5]}. Fit on rows of "
                "every class, or list them all as classes= in the first partial_fit."
            )
        positions = np.array([position[label] for label in labels.tolist()], np.int64)
        return Observation(positions[codes, None])

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        totals = np.bincount(observed.value[:, 0], weights, self.n_outputs)
        return np.log(
            np.maximum(totals / weights.sum(), recipe.MIN_BASE_RATE / self.n_outputs)
        )

    def log_proba(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(1)

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        codes = observed.value.expand(len(outputs), -1, -1)
        return self.log_proba(outputs).gather(1, codes).squeeze(1)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        log_proba, codes = outputs.log_softmax(1), observed.value
        chosen = log_proba.gather(1, codes)
        return -chosen.squeeze(1), log_proba.exp().scatter_(1, codes, chosen.expm1())

    @property
    def identifiable_share(self) -> float:
        """Only the differences between the logits are identifiable."""
        return 1 - 1 / self.n_outputs

    @property
    def is_binary(self) -> bool:
        return self.n_outputs == 2

    @property
    def rising(self) -> tuple[float, ...]:
        return (-1.0, 1.0) if self.is_binary else super().rising

    @property
    def l2_factors(self) -> tuple[float, float]:
        """Each of two logits holds half of the one that scikit-learn penalises."""
        return 1.0, 1.0 + self.is_binary

    def _losses_and_base_rates(
        self, logits: Tensor, labels: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor, int]:
        is_class = shares.new_zeros(self.n_outputs, len(shares)).scatter_(
            0, labels, 1.0
        )
        return -logits.log_softmax(1), is_class @ shares, self.n_outputs


@dataclass(frozen=True)
class Bernoulli(LabelLikelihood):
    """Independent labels, each 0 or 1. Predictions have y's ``dtype``."""

    dtype: str

    @property
    def is_multilabel(self) -> bool:
        return True

    def encode(self, y: Array) -> Observation:
        _check_shape(y, self.classes.shape)
        return Observation(y.astype(np.float64))

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        shares = np.average(observed.value, axis=0, weights=weights)
        return logit(np.clip(shares, recipe.MIN_BASE_RATE, 1 - recipe.MIN_BASE_RATE))

    def log_proba(self, outputs: Tensor) -> Tensor:
        return logsigmoid(outputs)

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        return logsigmoid(outputs * (2 * observed.value - 1)).sum(1)

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        return self.loss(outputs, observed), outputs.sigmoid() - observed.value

    def _losses_and_base_rates(
        self, logits: Tensor, labels: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor, int]:
        rates = torch.cat([labels, 1 - labels]).to(shares) @ shares
        return softplus(torch.cat([-logits, logits], 1)), rates, 2
