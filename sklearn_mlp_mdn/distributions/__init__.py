"""Predictive distributions: one for each row, in NumPy float64 and y's units."""

from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._concatenate import concatenate
from sklearn_mlp_mdn.distributions._counts import (
    NegativeBinomialMixture,
    PoissonMixture,
)
from sklearn_mlp_mdn.distributions._gaussian import GaussianMixture
from sklearn_mlp_mdn.distributions._mixture import Mixture
from sklearn_mlp_mdn.distributions._regions import Region
from sklearn_mlp_mdn.distributions._student_t import StudentTMixture

__all__ = [
    "Distribution",
    "GaussianMixture",
    "Mixture",
    "NegativeBinomialMixture",
    "PoissonMixture",
    "Region",
    "StudentTMixture",
    "concatenate",
]
