"""Predictive distributions: one mixture per row, in NumPy float64 and y's units."""

from sklearn_mlp_mdn.distributions._gaussian import GaussianMixture
from sklearn_mlp_mdn.distributions._mixture import Mixture
from sklearn_mlp_mdn.distributions._regions import Region
from sklearn_mlp_mdn.distributions._student_t import StudentTMixture

__all__ = ["GaussianMixture", "Mixture", "Region", "StudentTMixture"]
