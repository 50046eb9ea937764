"""Likelihoods for labels. The outputs are logits."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import logsigmoid

from sklearn_mlp_mdn._likelihoods.base import Likelihood, Observation
from sklearn_mlp_mdn._network import HeadLayout
from sklearn_mlp_mdn._utils.arrays import Array

# A class that the first rows lack starts at this probability instead of at zero.
MIN_PRIOR = 1e-3


@dataclass(frozen=True)
class LabelLikelihood(Likelihood):
    """One logit for each class or label."""

    classes: Array

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def layout(self) -> HeadLayout:
        return HeadLayout(self.n_outputs, is_classifier=True)

    @abstractmethod
    def log_proba(self, outputs: Tensor) -> Tensor:
        """Return the log-probability of each class or label, shaped like outputs."""

    def distribution(self, outputs: Tensor) -> Array:
        """Return each member's log-probabilities, as ``(members, rows, classes)``."""
        return self.log_proba(outputs).mT.numpy()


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
        return np.log(np.maximum(totals / weights.sum(), MIN_PRIOR / self.n_outputs))

    def log_proba(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(1)

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        codes = observed.value.expand(len(outputs), -1, -1)
        return self.log_proba(outputs).gather(1, codes).squeeze(1)


@dataclass(frozen=True)
class Bernoulli(LabelLikelihood):
    """Independent labels, each 0 or 1. Predictions have y's ``dtype``."""

    dtype: str

    def encode(self, y: Array) -> Observation:
        _check_shape(y, self.classes.shape)
        return Observation(y.astype(np.float64))

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        shares = np.average(observed.value, axis=0, weights=weights)
        return logit(np.clip(shares, MIN_PRIOR, 1 - MIN_PRIOR))

    def log_proba(self, outputs: Tensor) -> Tensor:
        return logsigmoid(outputs)

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        return logsigmoid(outputs * (2 * observed.value - 1)).sum(1)
