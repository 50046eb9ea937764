"""Counts, point masses and rounding, against SciPy and scoringrules."""

import numpy as np
import pytest
import scoringrules
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from sklearn_mlp_mdn._data.censoring import censored
from sklearn_mlp_mdn.distributions import (
    GaussianMixture,
    NegativeBinomialMixture,
    PoissonMixture,
    StudentTMixture,
)
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses
from tests.distributions.kinds import build

pytestmark = pytest.mark.filterwarnings("error")
NORMAL = GaussianMixture([[1]], [[0]], [[1]])
LEVELS = np.array([1e-9, 0.01, 0.3, 0.5, 0.9, 1 - 1e-5])


def count(mean, dispersion):
    if not dispersion:
        return PoissonMixture([[1]], [[mean]]), stats.poisson(mean)
    oracle = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))
    return NegativeBinomialMixture([[1]], [[mean]], [[dispersion]]), oracle


@pytest.mark.parametrize("dispersion", [0, 1e-4, 0.3, 20])
@pytest.mark.parametrize("mean", [1e-3, 2.5, 700.3, 3e6 + 0.5])
def test_one_component_matches_scipy(mean, dispersion):
    dist, oracle = count(mean, dispersion)
    k = oracle.ppf(LEVELS)
    assert_array_equal(dist.ppf(LEVELS)[0], k)
    y = np.concatenate([k, k + 0.5, [-1, -0.2]])[None]
    for name in ("pmf", "cdf", "sf"):
        assert_allclose(getattr(dist, name)(y), getattr(oracle, name)(y), rtol=1e-6)
    assert_allclose([dist.mean()[0], dist.var()[0]], oracle.stats())
    assert_allclose(dist.expect(lambda y: (y - mean) ** 2), oracle.var(), rtol=1e-7)
    mode = dist.mode()[0]
    assert_allclose(mode, max(0, np.floor(mean * (1 - dispersion))), atol=1e-6 * mean)
    (first, last), *others = dist.hdr(0.9).intervals[0]
    assert not others
    mass = oracle.cdf(last) - oracle.cdf(first - 1)
    assert 0.9 <= mass < 0.9 + oracle.pmf([first, last]).min() * (1 + 1e-6)
    draws = dist.sample(2000, random_state=0)
    assert (draws <= k[2]).mean() == pytest.approx(oracle.cdf(k[2]), abs=0.04)


@pytest.mark.parametrize("y", [0.0, 3.0, 40.0])
def test_crps_matches_scoringrules(y):
    assert_allclose(count(6.5, 0)[0].crps(y), scoringrules.crps_poisson(y, 6.5))
    expected = scoringrules.crps_negbinom(y, 2.0, mu=6.5)
    assert_allclose(count(6.5, 0.5)[0].crps(y), expected)
    tobit = WithPointMasses(NORMAL, [-0.5, 2], [[-np.inf, -np.inf, 0]], -0.5, 2)
    assert_allclose(tobit.crps(y), scoringrules.crps_cnormal(y, 0.0, 1.0, -0.5, 2.0))


@pytest.mark.parametrize("mean", [1e7, 1e12])
def test_huge_counts_are_nearly_gaussian(mean):
    dist, std = PoissonMixture([[1]], [[mean + 0.5]]), np.sqrt(mean)
    gaussian = GaussianMixture([[1]], [[mean + 0.5]], [[std]])
    assert_allclose(dist.crps(mean + std), gaussian.crps(mean + std), rtol=1e-3)
    assert_allclose(dist.hdr(0.9).size, gaussian.hdr(0.9).size, rtol=1e-3)
    tails = dist.expected_shortfall(0.9), gaussian.expected_shortfall(0.9)
    assert_allclose(*tails, rtol=0, atol=1e-3 * std)
    assert_array_equal(dist.mode(), mean)
    assert_allclose(dist.sf(mean + 5 * std), special.ndtr(-5), rtol=0.01)


def test_mixture_of_small_and_huge_counts():
    dist = PoissonMixture([[0.5, 0.3, 0.2]], [[0, 40.5, 5e6 + 0.5]])
    peaks, mass = dist.modes(return_mass=True)
    assert_array_equal(peaks[0], [0, 40, 5e6])
    assert_allclose(mass[0], [0.5, 0.3, 0.2], atol=1e-12)
    assert_array_equal(dist.ppf([0.5, 0.65, 0.9]), [[0, 40, 5e6]])
    assert_allclose(dist.expect(lambda y: y == 37), dist.pmf(37))
    assert_allclose(dist.expect(np.square), dist.var() + dist.mean() ** 2, rtol=1e-9)
    assert len(dist.hdr(0.95).intervals[0]) == 3
    gap = special.logsumexp(np.log(0.3) + stats.poisson.logpmf(np.r_[900:999], 40.5))
    assert_allclose(dist.logpdf(censored([900], [1e6])), gap)


def test_a_tiny_dispersion_is_a_poisson():
    y = np.arange(30.0)[None]
    for name in ("logpdf", "cdf", "sf"):
        expected = getattr(count(7, 0)[0], name)(y)
        assert_allclose(getattr(count(7, 1e-13)[0], name)(y), expected, rtol=1e-9)


def test_a_column_y_keeps_its_axis():
    counts = PoissonMixture([[1]] * 2, [[[3.5]]] * 2)
    inflated = WithPointMasses(counts, [0], np.log([[0.5, 0.5]] * 2))
    for dist in (counts, inflated, inflated.rounded(2)):
        assert dist.y_shape == dist.mean().shape == dist.var().shape == (2, 1)
        assert dist.mode().shape == dist.crps([[1], [2]]).shape == (2, 1)
        assert dist.interval().shape == dist.sample(2).shape == (2, 2, 1)
        assert dist.logpdf([[1], [2]]).shape == dist.expect(np.square).shape == (2,)
        assert dist.marginal(0).mean().shape == dist.summary()["std"].shape == (2,)


def test_bounds_hold_where_the_base_has_no_mean():
    cauchy = StudentTMixture([[1]], [[0]], [[1]], df=[[1]])
    share = WithPointMasses(cauchy, [0, 1], [[-np.inf, -np.inf, 0]], 0, 1)
    assert_allclose(share.mean(), 0.25 + np.log(2) / (2 * np.pi), rtol=1e-6)
    tobit = WithPointMasses(cauchy, [0], np.log([[0.5, 0.5]]), lower=0)
    assert tobit.mean() == tobit.expected_shortfall(0.5) == np.inf
    assert not np.isfinite(tobit.var())
    wide = GaussianMixture([[1]], [[0]], [[12]], transform="log")
    capped = WithPointMasses(wide, [5], [[-np.inf, 0]], upper=5)
    assert_allclose(capped.mean(), wide.expect(lambda y: np.minimum(y, 5)))


def test_a_bound_far_from_the_base_takes_everything_or_nothing():
    base = GaussianMixture([[1]] * 2, [[-60], [60]], [[1]] * 2)
    dist = WithPointMasses(base, [0], [[-np.inf, 0]] * 2, lower=0)
    assert_allclose(dist.logpdf(0), special.log_ndtr([60, -60]))
    assert_allclose(dist.mode(), [0, 60])
    assert_allclose(dist.var(), [0, 1], atol=1e-9)
    assert_allclose(dist.hdr(0.9).size, [0, 3.2897], atol=1e-4)
    assert_array_equal(dist.logpdf(-1e-9), -np.inf)


def test_a_point_mass_beyond_the_bases_support():
    share = GaussianMixture([[1]], [[0]], [[1]], transform="logit")
    dist = WithPointMasses(share, [9, -9], np.log([[0.2, 0.2, 0.6]]))
    q = np.array([0, 0.1, 0.5, 0.85, 1])
    assert_allclose(dist.ppf(q), [[-9, -9, 0.5, 9, 9]])
    assert_allclose(dist.isf(1 - q), dist.ppf(q))


def test_a_score_near_zero_and_a_rounded_heavy_tail_are_finite():
    certain = WithPointMasses(NORMAL, [0], [[0, -80]], lower=0)
    assert 0 <= certain.crps(0) < 1e-60
    wide = GaussianMixture([[1]], [[8]], [[5]], transform="log")
    assert_allclose(wide.rounded().var(), wide.var())
    too_heavy = StudentTMixture([[1]], [[0]], [[1]], df=[[0.4]])
    assert WithPointMasses(too_heavy, [0], np.log([[0.5, 0.5]]), 0).crps(1) == np.inf


def test_rounded_values_are_those_that_people_type():
    dist = GaussianMixture([[1]], [[0.31]], [[0.05]]).rounded(0.1)
    assert dist.mode() == dist.median() == 0.3
    expected = np.diff(stats.norm.cdf([0.25, 0.35], 0.31, 0.05))
    for typed in (0.3, 3 * 0.1, np.float32(0.3)):
        assert_allclose(dist.pmf(typed), expected)
    assert dist.pmf(0.31) == 0
    assert_allclose(NORMAL.rounded().logpdf(80), special.log_ndtr(-79.5))
    assert_allclose(NORMAL.rounded(1e-9).pmf(1), 1e-9 * NORMAL.pdf(1), rtol=1e-6)
    assert_allclose(NORMAL.rounded(1e-4).var(), 1 + 1e-8 / 12, rtol=1e-9)
    tens = count(12, 0)[0].rounded(10)
    assert_allclose(tens.pmf(10), stats.poisson.pmf(np.arange(5, 15), 12).sum())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PoissonMixture([[1]], [[-1]]), "negative"),
        (lambda: PoissonMixture([[1]], [[[1, 2]]]), "means must have shape"),
        (lambda: NegativeBinomialMixture([[1]], [[1]], [[0]]), "dispersions"),
        (lambda: NORMAL.rounded(0), "step must be"),
        (lambda: GaussianMixture([[1]], [[[0, 0]]], [[[1, 1]]]).rounded(), "marginal"),
        (lambda: WithPointMasses(NORMAL, [0], [[0, 0]]), "sum to 1"),
        (lambda: WithPointMasses(NORMAL, [0], [0, -99]), "must have shape"),
        (lambda: WithPointMasses(NORMAL, [0, 0], [[0, -99, -99]]), "distinct"),
        (lambda: WithPointMasses(NORMAL, [0], [[0, -99]], lower=1), "lower and upper"),
        (lambda: WithPointMasses(count(1, 0)[0], [0.5], [[0, -99]]), "multiples of 1"),
        (lambda: WithPointMasses(build("tobit", 0)[0], [1], [[0, -99]] * 2), "none"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("dist", "least", "greatest"),
    [
        (count(3, 0)[0], 0, np.inf),
        (count(0, 0)[0], 0, 0),
        (count(300, 0.5)[0], 0, np.inf),
        (count(3, 0)[0].rounded(0.5), 0, np.inf),
        (build("binomial", 0)[0], 0, 30),
        (build("log", 0)[0].rounded(), 0, np.inf),
        (build("capped_counts", 0)[0], 0, 20),
        (WithPointMasses(NORMAL.rounded(), [0, 2], [[-9, -9, -2.5e-4]], 0, 2), 0, 2),
    ],
)
def test_a_function_sees_only_values_that_y_can_take(dist, least, greatest):
    seen = []

    def root(y):
        seen.append(y)
        return np.sqrt(y)

    k = np.arange(2e4)
    assert_allclose(dist.expect(root), dist.pmf(k[None]) @ np.sqrt(k), atol=1e-7)
    assert_array_equal(np.concatenate(seen) % 1, 0)
    dist.decide(lambda action, y: (action - root(y)) ** 2, np.arange(20))
    assert least <= np.concatenate(seen).min() <= np.concatenate(seen).max() <= greatest


@pytest.mark.parametrize(
    "dist",
    [
        count(20_000, 0)[0],
        count(20_000, 0.3)[0],
        PoissonMixture([[0.5, 0.5]] * 2, [[3, 20_100], [19_000, 50_000]]),
        WithPointMasses(count(2e4, 0.01)[0], [0, 20_500], np.log([[0.3, 0.2, 0.5]])),
        GaussianMixture([[1]], [[19_000]], [[900]]).rounded(),
        WithPointMasses(
            GaussianMixture([[1]], [[2e4]], [[900]]), [20_345.2], np.log([[0.1, 0.9]])
        ).rounded(),
    ],
)
def test_a_sum_over_large_counts_misses_no_value(dist):
    k = np.arange(4e5)
    mass = dist.pmf(k[None])
    for function in [
        lambda y: y == 20_000,
        lambda y: y + 1e3 * np.isin(y, [19_777, 20_003]),
        lambda y: y % 2,
        lambda y: y,
    ]:
        assert_allclose(dist.expect(function), mass @ function(k), rtol=1e-8)
    assert_allclose(dist.mean(), mass @ k, rtol=1e-8)
