"""What skorch and its scoring callbacks need from a net."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import ClassifierTags, Tags
from skorch import NeuralNet
from torch import Tensor, nn

from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood, Observation
from sklearn_mlp_mdn._utils.arrays import Array


class Criterion(nn.Module):
    """A likelihood's loss, in the shapes that skorch uses."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__()
        self.likelihood = likelihood

    def forward(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        """Return the mean loss of ``(rows, members, outputs)``."""
        value = y_true.reshape(1, len(y_pred), -1).mT
        outputs = y_pred.permute(1, 2, 0).contiguous()
        return self.likelihood.loss(outputs, Observation(value)).mean()


class ScorableNet(NeuralNet):
    """Predicts encoded targets from encoded inputs, as a regressor or a classifier."""

    calibration_ = Calibration()

    @property
    def likelihood(self) -> Likelihood:
        return self.criterion.likelihood

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.likelihood.layout.is_labels:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def classes_(self) -> Array:
        if not self.likelihood.layout.is_labels:
            raise AttributeError("A regressor has no classes_.")
        return np.arange(self.likelihood.n_outputs)

    def predict_proba(self, X: Any) -> Array:
        """Return class probabilities or standardised means, for scoring callbacks."""
        outputs = torch.cat(list(self.forward_iter(X))).cpu().permute(1, 2, 0)
        mean = self.likelihood.encoded_mean(outputs.contiguous(), self.calibration_)
        return mean.mean(0).T.squeeze(1).numpy()

    def predict(self, X: Any) -> Array:
        return self.likelihood.encoded_prediction(self.predict_proba(X))
