"""Expectations, decisions, joining and saving, against closed forms."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from sklearn_mlp_mdn._data.censoring import censored
from sklearn_mlp_mdn.distributions import (
    Distribution,
    GaussianMixture,
    NegativeBinomialMixture,
    StudentTMixture,
    concatenate,
)
from tests.distributions.kinds import Gamma, build

pytestmark = pytest.mark.filterwarnings("error")
SAVED = Path(__file__).with_name("saved_v1")
NORMAL = GaussianMixture([[1]], [[0]], [[1]])


def student(df):
    return StudentTMixture([[1]], [[0]], [[1]], df=[[df]])


def lognormal(scale):
    return GaussianMixture([[1]], [[0]], [[scale]], transform="log")


class Pareto(Distribution):
    def __init__(self, index):
        self.index = np.asarray(index, float)

    def __len__(self):
        return len(self.index)

    def _take(self, rows):
        return Pareto(self.index[rows])

    def _logpdf(self, y):
        return stats.pareto.logpdf(y, self.index)

    def _cdf(self, y):
        return stats.pareto.cdf(y, self.index)

    def _ppf(self, q):
        return stats.pareto.ppf(q, self.index)


@pytest.mark.parametrize(
    ("dist", "function", "expected"),
    [
        (NORMAL, lambda y: np.exp(5 * y), np.exp(12.5)),
        (NORMAL, lambda y: y > 12, special.ndtr(-12)),
        (NORMAL, lambda y: np.log(abs(y)), -(np.euler_gamma + np.log(2)) / 2),
        (NORMAL, lambda y: abs(y - 1) < 0.02, np.diff(special.ndtr([0.98, 1.02]))),
        (NORMAL, lambda y: np.floor(30 * y), -0.5),
        (NORMAL, lambda y: np.cos(3 * y), np.exp(-4.5)),
        (GaussianMixture([[1]], [[1e9]], [[1e-2]]), lambda y: y, 1e9),
        (student(2.05), np.square, 41),
        (student(0.5), lambda y: y > 3, stats.t.sf(3, 0.5)),
        (student(3), np.cos, (1 + np.sqrt(3)) * np.exp(-np.sqrt(3))),
        (lognormal(4), np.square, np.exp(32)),
        (lognormal(4), lambda y: np.log(y) ** 2, 16),
        (Pareto([1.5]), lambda y: y, 3),
        (student(1), abs, np.inf),
        (student(2), np.square, np.inf),
        (student(3), lambda y: -(y**4), -np.inf),
        (student(30), np.exp, np.inf),
        (student(2).rounded(), np.square, np.inf),
        (lognormal(0.5), np.exp, np.inf),
        (NORMAL, lambda y: np.exp(y**2 / 2), np.inf),
        (NORMAL, lambda y: np.where(y > 5, np.inf, 0), np.inf),
        (NegativeBinomialMixture([[1]], [[3]], [[1]]), lambda y: 1.5**y, np.inf),
        (Pareto([1]), lambda y: y, np.inf),
        (Pareto([1.5]), np.square, np.inf),
    ],
)
def test_expectations_are_exact_or_infinite(dist, function, expected):
    assert_allclose(dist.expect(function), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("dist", "function", "message"),
    [
        (student(1), lambda y: y, "does not exist"),
        (student(3), lambda y: y**3, "does not exist"),
        (NORMAL, lambda y: 1 / y, "does not exist"),
        (NORMAL, lambda y: 1 / (y - 0.3) ** 2, "does not exist"),
        (NORMAL, lambda y: 1 / abs(y - 2), "does not exist"),
        (NORMAL, np.log, "result of function contains NaN"),
        (NORMAL, lambda y: y[:3], "function must return"),
    ],
)
def test_an_expectation_without_a_value_is_an_error(dist, function, message):
    with pytest.raises(ValueError, match=message):
        dist.expect(function)


def test_expected_shortfall_has_its_closed_forms():
    q = np.array([0.5, 0.975, 1 - 1e-12])
    z, t = special.ndtri(q), stats.t.isf(1 - q, 1.1)
    for dist, tail in [
        (NORMAL, stats.norm.pdf(z)),
        (student(1.1), (1.1 + t**2) / 0.1 * stats.t.pdf(t, 1.1)),
        (lognormal(2), np.exp(2) * special.ndtr(2 - z)),
        (student(1), np.inf),
        (student(0.7), np.inf),
    ]:
        assert_allclose(dist.expected_shortfall(q)[0], tail / (1 - q), rtol=1e-8)
    assert_allclose(Pareto([2, 0.9]).expected_shortfall(0.99), [20, np.inf], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_screening_actions_changes_no_decision(seed):
    rng, shape = np.random.default_rng(seed), (30, 2)
    scales = 10 ** rng.uniform(-2.5, 0.5, shape)
    dist = GaussianMixture(rng.dirichlet([1, 1], 30), rng.normal(0, 3, shape), scales)
    actions = np.linspace(-8, 8, 105)
    rule = dist._rule(0)
    for cost in [
        lambda a, y: (a - y) ** 2,
        lambda a, y: np.maximum(9 * (y - a), a - y),
        lambda a, y: abs(a - y) > 0.1,
        lambda a, y: np.where(y > a + 9, np.inf, a),
    ]:
        costs = np.array([(rule.mass * cost(a, rule.y)).sum(axis=0) for a in actions])
        chosen = np.searchsorted(actions, dist.decide(cost, actions))
        assert_allclose(costs[chosen, np.arange(30)], costs.min(axis=0), rtol=1e-12)


def test_mixtures_with_different_numbers_of_components_join_as_one():
    large, _ = build("student_t", 0)
    small = StudentTMixture(
        [[0.5, 0.5]], [[0, 9]], [[1, 2]], df=[[1.5, 9]], n_members=2
    )
    joined = concatenate([small, large])
    assert type(joined) is StudentTMixture
    assert_array_equal(joined.weights[0], [0.5, 0, 0.5, 0])
    for query in (
        lambda d: d.variance_parts()[1],
        lambda d: d.var(),
        lambda d: d.mode(),
    ):
        assert_allclose(query(joined), np.append(query(small), query(large)))


@pytest.mark.study
def test_unlike_distributions_join_and_answer_every_query():
    kinds = ["gaussian", "log", "student_t", "poisson", "hurdle", "gamma"]
    parts = [build(kind, 0)[0] for kind in kinds]
    order = np.random.default_rng(0).permutation(12)
    joined = concatenate([concatenate(parts[:4]), *parts[4:]])[order]
    for query in [
        lambda d: np.c_[d.mean(), d.std(), d.cov()[:, 0], *d.variance_parts()],
        lambda d: np.c_[d.logpdf(0), d.pmf(0), d.sf(1), d.crps(1), d.interval()],
        lambda d: np.c_[d.mode(), d.expect(abs), d.expected_shortfall(0.9)],
        lambda d: np.c_[d.hdr().size, d.hdr().contains(0), d.hdr_outside(2)],
        lambda d: np.array([mass[0] for mass in d.modes(return_mass=True)[1]]),
        lambda d: d.logpdf(censored(np.zeros(len(d)), 2)),
        lambda d: d.rounded(2).marginal(0).pmf(2),
        lambda d: d.decide(lambda a, y: abs(a - y), np.arange(20.0)),
    ]:
        expected = np.concatenate([query(part) for part in parts])
        assert_allclose(query(joined), expected[order], rtol=1e-9)
    assert_allclose(
        np.median(joined.sample(4001, 0), axis=1), joined.median(), 0.2, 0.2
    )
    assert_array_equal(joined.point_masses, [0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: concatenate([]), ValueError, "at least one"),
        (lambda: concatenate([NORMAL, 3]), TypeError, "got int"),
        (
            lambda: concatenate([NORMAL, GaussianMixture([[1]], [[[0]]], [[[1]]])]),
            ValueError,
            "same targets",
        ),
        (lambda: NORMAL.ppf([[0.1], [0.2]]), ValueError, "levels for each row"),
        (lambda: NORMAL.ppf([[0.1, 95]]), ValueError, "between 0 and 1"),
        (lambda: NORMAL.expected_shortfall(1), ValueError, "under 1"),
        (lambda: NORMAL.expected_shortfall(97.5), ValueError, "level must be"),
        (lambda: NORMAL.hdr(outside=1), ValueError, "outside must be"),
        (lambda: NORMAL.hdr_outside([[1, 2]]), ValueError, "one value per row"),
        (lambda: type("Bare", (Distribution,), {})(), TypeError, "_cdf"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_regions_are_exact_far_in_the_tails():
    assert_allclose(NORMAL.hdr_outside(15), 2 * special.ndtr(-15), rtol=1e-8)
    assert_allclose(NORMAL.hdr(outside=1e-40).size, -2 * special.ndtri(5e-41))
    assert_allclose(NORMAL.isf(1e-200), -special.ndtri(1e-200))
    exponential = Gamma(np.ones(1), np.ones(1))
    assert_allclose(exponential.hdr(0.9).intervals[0], [[0, np.log(10)]], atol=1e-9)


def through_skops(saved):
    return skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))


@pytest.mark.parametrize(
    "kind", ["log", "student_t", "zero_inflated", "rounded_hurdle"]
)
def test_a_region_loads_by_skops(kind):
    dist = concatenate([build(kind, 0)[0], NORMAL])
    region, y = dist.hdr(0.5), dist.sample(20, random_state=0)
    loaded = through_skops(skops.io.dumps(region))
    assert_array_equal(loaded.contains(y), region.contains(y))
    assert_array_equal(loaded.size, region.size)


@pytest.mark.parametrize("name", ["log", "student_t", "full", "lowrank"])
def test_what_version_0_1_saved_still_opens(name):
    saved = pickle.loads((SAVED / "distributions.pkl").read_bytes())[name]
    y, by_skops = (
        saved["y"],
        through_skops((SAVED / "distributions.skops").read_bytes()),
    )
    for dist in (saved["dist"], by_skops[name]):
        for query, expected in saved["expected"].items():
            arguments = [y] * (query in ("logpdf", "crps"))
            assert_allclose(getattr(dist, query)(*arguments), expected, rtol=1e-9)
        assert_allclose(dist.sample(6, random_state=0), y, rtol=1e-12)
        assert_array_equal(dist.hdr(0.6).contains(y), saved["contains"])
    for region in (saved["region"], through_skops(skops.io.dumps(saved["region"]))):
        assert_array_equal(region.contains(y), saved["contains"])
        assert saved["size"] is None or (region.size == saved["size"]).all()
