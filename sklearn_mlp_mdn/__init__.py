"""Neural networks for scikit-learn that predict whole distributions."""

from sklearn_mlp_mdn import datasets, distributions, metrics, plotting
from sklearn_mlp_mdn._estimators.classifier import MLPClassifier
from sklearn_mlp_mdn._estimators.density import HeteroscedasticRegressor, MDNRegressor
from sklearn_mlp_mdn._estimators.features import LearnedFeatures
from sklearn_mlp_mdn._estimators.point import MLPRegressor
from sklearn_mlp_mdn._pipeline import predict_dist
from sklearn_mlp_mdn._transfer import Trunk
from sklearn_mlp_mdn.conformal import ConformalRegressor

__version__ = "0.1.0"

__all__ = [
    "ConformalRegressor",
    "HeteroscedasticRegressor",
    "LearnedFeatures",
    "MDNRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "Trunk",
    "datasets",
    "distributions",
    "metrics",
    "plotting",
    "predict_dist",
]
