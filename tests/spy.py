"""Stand-ins for the networks: one records its `fit`, and one knows the truth."""

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from sklearn_mlp_mdn.distributions import GaussianMixture, PoissonMixture
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses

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


class Truth(RegressorMixin, BaseEstimator):
    """Predicts the distribution ``law(X)``, with no fit."""

    def __init__(self, law, target_resolution=None):
        self.law, self.target_resolution = law, target_resolution

    def __sklearn_is_fitted__(self):
        return True

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.law(X).mean()

    def predict_dist(self, X):
        return self.law(X)


def normal(X):
    means = X.sum(axis=1, keepdims=True)
    return GaussianMixture(np.ones_like(means), means, np.ones_like(means))


def counts(X):
    means = np.exp(X.sum(axis=1, keepdims=True))
    return PoissonMixture(np.ones_like(means), means)


def zero_or_normal(X):
    shares = np.log(np.tile([0.3, 0.7], (len(X), 1)))
    return WithPointMasses(normal(X + 8), [0.0], shares, lower=0.0)
