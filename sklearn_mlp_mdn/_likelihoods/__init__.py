"""What the head's outputs mean: one small, immutable object per kind of target."""

from sklearn_mlp_mdn._likelihoods.base import Likelihood, Observation
from sklearn_mlp_mdn._likelihoods.classes import Bernoulli, Categorical, LabelLikelihood
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood, TargetScaling
from sklearn_mlp_mdn._likelihoods.counts import COUNT_FAMILIES, CountMixture
from sklearn_mlp_mdn._likelihoods.covariance import COVARIANCES
from sklearn_mlp_mdn._likelihoods.families import FAMILIES
from sklearn_mlp_mdn._likelihoods.mixture import MixtureDensity
from sklearn_mlp_mdn._likelihoods.point_masses import PointMasses
from sklearn_mlp_mdn._likelihoods.squared_error import SquaredError

__all__ = [
    "COUNT_FAMILIES",
    "COVARIANCES",
    "FAMILIES",
    "Bernoulli",
    "Categorical",
    "ContinuousLikelihood",
    "CountMixture",
    "LabelLikelihood",
    "Likelihood",
    "MixtureDensity",
    "Observation",
    "PointMasses",
    "SquaredError",
    "TargetScaling",
]
