"""The loss and the prediction methods that skorch and its scoring callbacks call."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import ClassifierTags, Tags
from skorch import NeuralNet
from torch import Tensor, nn

from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood, Observation
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._utils.arrays import Array


class Criterion(nn.Module):
    """A likelihood's loss, in the shapes that skorch uses."""

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__()
        self.likelihood = likelihood

    def forward(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        """Return the mean loss of ``(rows, members, outputs)``."""
        likelihood, y = self.likelihood, y_true.reshape(len(y_pred), -1).cpu().numpy()
        observed = (
            Observation(y) if likelihood.layout.is_labels else likelihood.encode(y)
        )
        observed = observed.map(
            lambda field: torch.tensor(field, device=y_pred.device).T[None]
        )
        return likelihood.loss(y_pred.permute(1, 2, 0).contiguous(), observed).mean()


class ScorableNet(NeuralNet):
    """Predicts y, or the index of a class, from encoded inputs."""

    # The blend of ``module_`` with any regression, and the latest calibration.
    predictor_: Predictor
    calibration_ = Calibration()
    # The members whose outputs ``infer`` returns.
    shown_ = slice(None)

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

    def infer(self, x: Tensor, **_: Any) -> Tensor:
        """Map ``(rows, inputs)`` to ``(rows, members, outputs)``.

        A column after the network's inputs is the logarithm of the exposure.
        """
        x = torch.as_tensor(x, device=self.device)
        width = self.module_.architecture.n_inputs
        inputs = self.module_.for_members(x[:, :width])
        outputs = self.predictor_(inputs)[0][self.shown_]
        if x.shape[1] > width:
            logs = x[None, :, width:].mT.double()
            outputs = self.likelihood.with_exposure(outputs.double(), logs)
        return outputs.permute(2, 0, 1)

    def predict_proba(self, X: Any) -> Array:
        """Return class probabilities or means, for scoring callbacks."""
        outputs = torch.cat(list(self.forward_iter(X))).cpu().permute(1, 2, 0)
        outputs = self.likelihood.calibrated(
            outputs.double().contiguous(), self.calibration_
        )
        mean = self.likelihood.mean(outputs)
        return mean[:, 0] if mean.shape[1:] == (1,) else mean

    def predict(self, X: Any) -> Array:
        mean = self.predict_proba(X)
        if self.likelihood.is_multilabel:
            return (mean > 0.5).astype(int)
        return mean.argmax(1) if self.likelihood.layout.is_labels else mean
