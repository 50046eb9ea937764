"""The criterion that trains each likelihood."""

from sklearn_mlp_mdn import _likelihoods as likelihoods
from sklearn_mlp_mdn._training import criteria
from sklearn_mlp_mdn._training.discrete_criteria import (
    CountCriterion,
    PointMassCriterion,
)

_CRITERIA: dict[type[likelihoods.Likelihood], type[criteria.Criterion]] = {
    likelihoods.Categorical: criteria.CrossEntropy,
    likelihoods.Bernoulli: criteria.BinaryCrossEntropy,
    likelihoods.SquaredError: criteria.SumOfSquares,
    likelihoods.MixtureDensity: criteria.MixtureCriterion,
    likelihoods.CountMixture: CountCriterion,
}


def make_criterion(likelihood: likelihoods.Likelihood) -> criteria.Criterion:
    if isinstance(likelihood, likelihoods.PointMasses):
        return PointMassCriterion(likelihood, make_criterion(likelihood.base))
    return _CRITERIA.get(type(likelihood), criteria.Criterion)(likelihood)
