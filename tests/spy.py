"""A stand-in for the networks that records what `fit` was given."""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from sklearn_mlp_mdn.distributions import GaussianMixture

METADATA = ["sample_weight", "groups", "X_val", "y_val", "sample_weight_val"]


class Spy(RegressorMixin, BaseEstimator):
    """Predicts a standard normal for every row."""

    def __init__(self, validation_split=None):
        self.validation_split = validation_split

    def fit(
        self,
        X,
        y,
        sample_weight=None,
        *,
        groups=None,
        X_val=None,
        y_val=None,
        sample_weight_val=None,
    ):
        given = sample_weight, groups, X_val, y_val, sample_weight_val
        self.X_, self.y_ = X, np.asarray(y)
        self.got_ = {
            name: value
            for name, value in zip(METADATA, given, strict=True)
            if value is not None
        }
        return self

    def predict(self, X):
        return np.zeros(X.shape[0] if hasattr(X, "shape") else len(X))

    def predict_dist(self, X):
        means = self.predict(X)[:, None]
        return GaussianMixture(means + 1, means, means + 1)

    def hidden_features(self, X):
        return X
