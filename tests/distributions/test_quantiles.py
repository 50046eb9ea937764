"""Quantiles invert the cdf, whichever of the solvers finds them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mlp_mdn.distributions import GaussianMixture, StudentTMixture
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses

pytestmark = pytest.mark.filterwarnings("error")
SHAPE = 500, 3


def random_parameters(separation):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(SHAPE[1]), SHAPE[0])
    return weights, rng.normal(0, separation, SHAPE), rng.lognormal(0, 0.7, SHAPE)


@pytest.mark.parametrize("separation", [0.1, 1, 30])
@pytest.mark.parametrize("df", [None, 2.5])
def test_quantiles_have_full_precision(separation, df):
    parameters = random_parameters(separation)
    dist = GaussianMixture(*parameters)
    if df:
        dist = StudentTMixture(*parameters, df=np.full(SHAPE, df))
    levels = np.tile([1e-30, 1e-6, 0.05, 0.5, 0.8], (len(dist), 1))
    assert_allclose(dist.cdf(dist.ppf(levels)), levels, rtol=1e-11)
    assert_allclose(dist.sf(dist.isf(levels)), levels, rtol=1e-11)
    assert_allclose(dist.interval(0.5).T, [dist.ppf(0.25), dist.isf(0.25)], 0, 1e-12)


@pytest.mark.parametrize("location", [0, 1e9])
@pytest.mark.parametrize("has_point_mass", [False, True])
def test_a_discrete_quantile_changes_exactly_at_the_cdf(location, has_point_mass):
    weights, means, scales = random_parameters(1)
    dist = GaussianMixture(weights, means + location, scales + 0.5).rounded()
    if has_point_mass:
        dist = WithPointMasses(dist, [location], np.log([[0.3, 0.7]] * len(dist)))
    y = np.tile(location + np.arange(-1, 2), (len(dist), 1))
    assert_array_equal(dist.ppf(dist.cdf(y)), y)
    assert_array_equal(dist.ppf(np.nextafter(dist.cdf(y), 1)), y + 1)
    assert_array_equal(dist.isf(dist.sf(y)), y)
    assert_array_equal(dist.isf(np.nextafter(dist.sf(y), 0)), y + 1)
