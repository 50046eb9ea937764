"""What skorch's scoring callbacks need from a net."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import ClassifierTags, Tags
from skorch import NeuralNet
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._likelihoods.classes import Bernoulli, LabelLikelihood


class ScorableNet(NeuralNet):
    """Predicts encoded targets from encoded inputs, as a regressor or a classifier."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.criterion, LabelLikelihood):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def classes_(self) -> Array:
        return np.arange(self.criterion.n_classes)

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Any = None, training: bool = False
    ) -> Tensor:
        outputs = y_pred.permute(1, 2, 0).contiguous()
        targets = torch.as_tensor(y_true, device=y_pred.device)
        targets = targets.reshape(1, len(y_pred), -1).mT
        return self.criterion_.loss(outputs, targets).mean()

    def predict_proba(self, X: Any) -> Array:
        """Return class probabilities or standardised means, for scoring callbacks."""
        outputs = torch.cat(list(self.forward_iter(X))).permute(1, 2, 0).contiguous()
        return self.criterion_.expectation(outputs).mean(0).T.squeeze(1).numpy()

    def predict(self, X: Any) -> Array:
        expected = self.predict_proba(X)
        if isinstance(self.criterion, Bernoulli):
            return (expected > 0.5).astype(int)
        if isinstance(self.criterion, LabelLikelihood):
            return expected.argmax(1)
        return expected
