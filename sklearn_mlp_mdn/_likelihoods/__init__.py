"""What the head's outputs mean: one small, immutable object per kind of target."""

from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.classes import Bernoulli, Categorical
from sklearn_mlp_mdn._likelihoods.covariance import COVARIANCES
from sklearn_mlp_mdn._likelihoods.families import FAMILIES
from sklearn_mlp_mdn._likelihoods.mixture import MixtureDensity
from sklearn_mlp_mdn._likelihoods.squared_error import SquaredError

# Saved models name their likelihood by these keys.
LIKELIHOODS: dict[str, type[Likelihood]] = {
    "squared_error": SquaredError,
    "mixture": MixtureDensity,
    "categorical": Categorical,
    "bernoulli": Bernoulli,
}

__all__ = [
    "COVARIANCES",
    "FAMILIES",
    "LIKELIHOODS",
    "Bernoulli",
    "Categorical",
    "Likelihood",
    "MixtureDensity",
    "SquaredError",
]
