"""What skorch's scoring callbacks need from a net."""

from typing import Any

import numpy as np
import torch
from sklearn.utils import ClassifierTags, Tags
from skorch import NeuralNet

from sklearn_mlp_mdn._calibration import Calibration, Temperature
from sklearn_mlp_mdn._likelihoods import Bernoulli, LabelLikelihood
from sklearn_mlp_mdn._utils.arrays import Array


class ScorableNet(NeuralNet):
    """Predicts encoded targets from encoded inputs, as a regressor or a classifier."""

    calibration_ = Calibration()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.criterion.likelihood, LabelLikelihood):
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def classes_(self) -> Array:
        return np.arange(len(self.criterion.likelihood.classes))

    def predict_proba(self, X: Any) -> Array:
        """Return class probabilities or standardised means, for scoring callbacks."""
        outputs = torch.cat(list(self.forward_iter(X))).cpu().permute(1, 2, 0)
        if isinstance(self.calibration_, Temperature):  # It can change a row's class.
            outputs = self.calibration_.apply(self.criterion.likelihood, outputs)
        expected = self.criterion_.expectation(outputs.contiguous())
        return expected.mean(0).T.squeeze(1).numpy()

    def predict(self, X: Any) -> Array:
        expected, likelihood = self.predict_proba(X), self.criterion.likelihood
        if isinstance(likelihood, Bernoulli):
            return (expected > 0.5).astype(int)
        if isinstance(likelihood, LabelLikelihood):
            return expected.argmax(1)
        return expected
