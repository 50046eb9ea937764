"""Truncation, and expectations with each row's arguments, against SciPy."""

import numpy as np
import pandas as pd
import pytest
import scoringrules
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from sklearn_mlp_mdn.distributions import (
    GaussianMixture,
    NegativeBinomialMixture,
    PoissonMixture,
    StudentTMixture,
    concatenate,
)
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses
from tests.distributions.kinds import Gamma, build

pytestmark = pytest.mark.filterwarnings("error")
NORMAL = GaussianMixture([[1]], [[0]], [[1]])
LEVELS = np.array([1e-3, 0.3, 0.5, 0.99])


@pytest.mark.study
@pytest.mark.parametrize(
    ("lower", "upper"),
    [(-1, 2), (0, np.inf), (9, np.inf), (25, 26), (60, np.inf), (-np.inf, -300)],
)
def test_a_gaussian_matches_scipy_far_into_the_tails(lower, upper):
    dist, oracle = NORMAL.truncated(lower, upper), stats.truncnorm(lower, upper)
    y = oracle.ppf(LEVELS)
    assert_allclose(dist.ppf(LEVELS)[0], y, rtol=1e-12)
    for name in ("logpdf", "cdf", "sf"):
        expected = getattr(oracle, name)(y)
        assert_allclose(getattr(dist, name)(y[None])[0], expected, 1e-7, 1e-10)
    reach = 80 * (y[2] - y[1])
    grid = np.linspace(max(lower, y[1] - reach), min(upper, y[1] + reach), 100_001)
    middles = (grid[1:] + grid[:-1]) / 2
    mass = special.softmax(-(middles**2) / 2)
    mean, std = mass @ middles, np.sqrt(np.cov(middles, aweights=mass, ddof=0))
    assert_allclose([dist.mean(), dist.std()], [[mean], [std]], 0, 1e-6 * std)
    assert_array_equal(dist.mode(), np.clip(0, lower, upper))
    assert_array_equal(dist.ppf([0, 1]), [[lower, upper]])
    (piece,) = dist.hdr(0.8).intervals[0]
    assert_allclose(np.diff(oracle.cdf(piece)), 0.8, rtol=1e-7)


def test_a_light_component_between_two_heavy_ones_has_a_finite_crps():
    whole = GaussianMixture([[0.5, 1e-20, 0.5]], [[-12, 2, 16]], [[1, 0.5, 1]])
    part = whole.truncated(0, 4)
    assert_allclose(
        part.crps(2.0), GaussianMixture([[1]], [[2]], [[0.5]]).crps(2.0), 1e-3
    )


def test_tiny_levels_and_narrow_ranges_are_exact():
    assert_allclose(NORMAL.truncated(0).ppf(1e-30), 1e-30 * np.sqrt(np.pi / 2))
    expected = -special.ndtri_exp(special.log_ndtr(-30) + np.log(1e-200))
    assert_allclose(NORMAL.truncated(30).isf(1e-200), expected, rtol=1e-13)
    apart = GaussianMixture([[0.5, 0.5]], [[0, 200]], [[1, 1]])
    assert_allclose(apart.truncated(upper=100).isf(1e-40), -special.ndtri(1e-40))
    assert_allclose(apart.truncated(90, 110).cdf(100), 0.5)
    flat = NORMAL.truncated(1, 1 + 2.0**-30)
    assert_allclose((flat.ppf(LEVELS)[0] - 1) * 2**30, LEVELS, atol=1e-6)
    assert_allclose(flat.var() * 2.0**60, 1 / 12, rtol=1e-5)
    assert_allclose(
        NORMAL.truncated(-1, 2).crps(0.3), scoringrules.crps_tnormal(0.3, 0, 1, -1, 2)
    )


@pytest.mark.study
@pytest.mark.parametrize(
    ("dist", "oracle", "lower"),
    [
        (PoissonMixture([[1]], [[3]]), stats.poisson(3), 0),
        (PoissonMixture([[1]], [[3]]), stats.poisson(3), 400.5),
        (NegativeBinomialMixture([[1]], [[2]], [[0.5]]), stats.nbinom(2, 0.5), 1500),
    ],
)
def test_counts_match_scipy_far_into_the_tail(dist, oracle, lower):
    k = np.floor(lower) + np.arange(1, 200)
    mass, dist = special.softmax(oracle.logpmf(k)), dist.truncated(lower)
    assert_allclose(dist.pmf(k[None])[0], mass, 1e-9, 1e-300)
    assert_array_equal(dist.ppf(LEVELS)[0], k[np.searchsorted(mass.cumsum(), LEVELS)])
    assert_allclose(dist.mean(), mass @ k, rtol=1e-10)
    assert_allclose(
        dist.expect(lambda y: np.log(y - k[0] + 1)), mass @ np.log(k - k[0] + 1)
    )
    assert dist.pmf(k[0] - 1) == 0
    assert dist.ppf(0) == k[0]


def test_other_tails_keep_their_laws():
    memoryless = Gamma(np.ones(1), np.ones(1)).truncated(100)
    assert_allclose(memoryless.sf(103), np.exp(-3))
    assert_allclose(memoryless.median(), 100 + np.log(2))
    heavy = StudentTMixture([[1]] * 3, [[0]] * 3, [[1]] * 3, df=[[3], [2], [1]])
    assert_allclose(heavy.truncated(1e6).mean(), [1.5e6, 2e6, np.inf])
    assert_allclose(heavy[:2].truncated(1e6).var(), [0.75e12, np.inf])
    assert_allclose(heavy[2].truncated(-1, 1).var(), 4 / np.pi - 1)


@pytest.mark.parametrize("kind", ["gaussian", "student_t", "log", "log1p"])
def test_closed_forms_agree_with_quadrature(kind):
    dist = build(kind, 0)[0].truncated([0.2, -np.inf], [np.inf, 1.5])
    mean = dist.expect(lambda y: y)
    assert_allclose(dist.mean(), mean, rtol=1e-9)
    assert_allclose(dist.var(), dist.expect(lambda y, m: (y - m) ** 2, mean), 1e-9)


def test_members_count_by_their_probability_between_the_bounds():
    pair = GaussianMixture([[0.5, 0.5]], [[0, 2]], [[1, 1]], n_members=2)
    members = stats.truncnorm([1, -1], np.inf, [0, 2])
    shares = special.ndtr([-1, 1])
    within, between = pair.truncated(1).variance_parts()
    assert_allclose(within, shares @ members.var())
    assert_allclose(between, shares.prod() * np.diff(members.mean()) ** 2)
    one_is_never = PoissonMixture([[0.5, 0.5]], [[0, 2]], n_members=2).truncated(0)
    assert_allclose(one_is_never.variance_parts(), [one_is_never.var(), [0]], 0, 1e-9)


def test_a_point_mass_on_a_bound_is_in_above_and_out_below():
    hurdle, _ = build("hurdle", 0)
    positive, zero = hurdle.truncated(0), hurdle.truncated(upper=0)
    assert_allclose(positive.mean(), hurdle.mean() / hurdle.sf(0))
    assert not len(positive.point_masses)
    assert_array_equal([positive.pmf(0), positive.pdf(0)], 0)
    assert not positive.hdr().contains(0).any()
    assert_array_equal([zero.pmf(0), zero.cdf(0)], 1)
    assert_array_equal([zero.mean(), zero.var(), zero.mode(), zero.median()], 0)
    assert_array_equal(zero.hdr().intervals, [[[0, 0]]] * 2)


def test_bounds_follow_their_rows_through_joining_nesting_and_saving():
    parts = [build(kind, 0)[0] for kind in ("log", "poisson", "tobit")]
    lower, order = np.arange(6) / 4, np.array([4, 0, 3, 5, 1, 2])
    joined = concatenate(parts)[order].truncated(pd.Series(lower[order]))
    data = skops.io.dumps(joined.truncated(-1, 9))
    joined = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    alone = [p.truncated(b, 9) for p, b in zip(parts, lower.reshape(3, 2), strict=True)]
    for query in (lambda d: d.mean(), lambda d: d.median(), lambda d: d.hdr().size):
        expected = np.concatenate([query(part) for part in alone])
        assert_allclose(query(joined), expected[order], rtol=1e-6)
    own = joined.expect(lambda y, bound: y > bound + 1, lower[order])
    assert_allclose(own, joined.sf(lower[order] + 1), atol=1e-8)


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 1)])
def test_wrappers_show_the_mixture_that_they_are_made_from(shape):
    means, logs = np.arange(6.0).reshape(shape), np.log([[0.2, 0.8]] * 2)
    mixture = GaussianMixture([[0.2, 0.3, 0.5]] * 2, means, 1 + means)
    for dist in [
        WithPointMasses(mixture, [0], logs, lower=0),
        WithPointMasses(mixture.rounded(0.5), [0], logs, lower=0),
        WithPointMasses(mixture.truncated(0), [0], logs),
        mixture.truncated(np.zeros(mixture.y_shape)).rounded(2),
    ]:
        for name in ("weights", "means", "scales"):
            assert_allclose(getattr(dist, name), getattr(mixture, name), strict=True)
        assert dist.mean().shape == mixture.y_shape
        assert dist.marginal(0).means.shape == (2, 3)
    assert not hasattr(build("capped_gamma", 0)[0], "weights")


def test_arguments_broadcast_with_y():
    means = np.array([[[0.0, 1.0]], [[2.0, 3.0]]])
    pair = GaussianMixture([[1]] * 2, means, np.ones((2, 1, 2)))
    squares = pair.expect(lambda y, c: ((y - c) ** 2).sum(axis=1), means[:, 0])
    assert_allclose(squares, 2, rtol=1e-6)
    assert_allclose(pair.expect(lambda y, c: (y * c)[:, 1], [10, 2]), [10, 6], 1e-6)
    with pytest.raises(ValueError, match=r"got shape \(3, 3\)"):
        pair.expect(lambda y, c: y[:, 0] * c, [10, 2])
    column = GaussianMixture([[1]] * 2, means[..., :1], np.ones((2, 1, 1)))
    assert_allclose(column.expect(np.add, [1, 5]), [1, 7])
    counts, k = PoissonMixture([[1]] * 300, [[2e4]] * 300), 19_850 + np.arange(300)
    assert_allclose(counts.expect(np.equal, k), counts.pmf(k))
    assert_allclose(NORMAL.expect(lambda y, a, b: (a == "on") + b, ["on"], 2), 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NORMAL.truncated(1, 1), "lower must be less than upper"),
        (lambda: NORMAL.truncated(np.nan), "lower contains NaN"),
        (lambda: NORMAL.truncated(0, [1, 2]), "upper must be one value, or"),
        (lambda: build("log", 0)[0].truncated(upper=0), "No probability .* 2 row"),
        (lambda: build("binomial", 0)[0].truncated(30), "No probability"),
        (lambda: NORMAL.rounded().truncated(0.2, 0.8), "No probability"),
        (lambda: NORMAL.truncated(1).truncated(upper=0), "No probability"),
        (lambda: GaussianMixture([[1]], [[[0, 0]]], [[[1, 1]]]).truncated(), "margin"),
        (lambda: NORMAL.expect(np.add, [1, 2]), "one for each row"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
