"""Likelihoods, which turn the network's outputs into a loss and a prediction.

There is one immutable class for each kind of target. Start with ``base``, which has the
interface and defines the terms, and ``layout``, which names the outputs.
"""

from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
    Evaluated,
)
from sklearn_mlp_mdn._likelihoods.classes import Bernoulli, Categorical, LabelLikelihood
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.counts import COUNT_FAMILIES, CountMixture
from sklearn_mlp_mdn._likelihoods.covariance import COVARIANCES
from sklearn_mlp_mdn._likelihoods.families import FAMILIES
from sklearn_mlp_mdn._likelihoods.layout import Layout
from sklearn_mlp_mdn._likelihoods.measures import MixedMeasures
from sklearn_mlp_mdn._likelihoods.mixture import MixtureDensity
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.point_masses import PointMasses
from sklearn_mlp_mdn._likelihoods.regressor import ExposureLaw, RegressorLikelihood
from sklearn_mlp_mdn._likelihoods.scaling import TargetScaling
from sklearn_mlp_mdn._likelihoods.several import (
    BoundedMixture,
    BoundedSquaredError,
    SeveralTargets,
)
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._likelihoods.squared_error import SquaredError
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._likelihoods.target import Target

__all__ = [
    "COUNT_FAMILIES",
    "COVARIANCES",
    "FAMILIES",
    "Bernoulli",
    "BoundedMixture",
    "BoundedSquaredError",
    "Calibration",
    "Categorical",
    "ContinuousLikelihood",
    "CountMixture",
    "Evaluated",
    "ExposureLaw",
    "LabelLikelihood",
    "Layout",
    "Likelihood",
    "MixedMeasures",
    "MixtureDensity",
    "Observation",
    "PointMasses",
    "RegressorLikelihood",
    "SeveralTargets",
    "Shape",
    "SquaredError",
    "Support",
    "Target",
    "TargetScaling",
]
