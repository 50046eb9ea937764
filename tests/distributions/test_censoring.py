import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.model_selection import train_test_split

from sklearn_mlp_mdn._data.censoring import censored, read_censored
from sklearn_mlp_mdn.distributions import (
    GaussianMixture,
    NegativeBinomialMixture,
    PoissonMixture,
    StudentTMixture,
)
from tests.distributions.kinds import Gamma

pytestmark = pytest.mark.filterwarnings("error")


def test_every_way_to_write_it_reads_alike():
    time, event = np.array([2, 7, 4]), np.array([True, False, True])
    upper = np.where(event, time, np.inf)
    survival = np.array(
        list(zip(event, time, strict=True)), [("cens", "?"), ("t", "f4")]
    )
    for y in [
        censored(time, upper),
        censored(pd.Series(time, [9, 8, 7], "Int64"), list(upper)),
        pd.DataFrame({"upper": upper, "lower": time}).to_records(index=False),
        survival,
    ]:
        assert read_censored(y, "y", 3).tolist() == list(zip(time, upper, strict=True))
    first, _ = train_test_split(censored(time, np.inf), train_size=2, shuffle=False)
    assert first.tolist() == [(2, np.inf), (7, np.inf)]


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        ([1, 5], [2, 4], "lower is above upper in 1 row.*row 1 has 5 and 4"),
        ([np.inf], [np.inf], "same infinity"),
        ([1, 2], [1, None], "upper has 1 missing end.*np.inf"),
        (pd.Series([1, None], dtype="Int64"), 5, "lower has 1 missing"),
        (np.ma.array([1, 2], mask=[0, 1]), 5, "lower has 1 missing"),
        ([1, 2], [True, False], "event flag"),
        ([1, 2], [1, 2, 3], "equally long"),
        ([[1], [2]], [[1], [2]], "flat"),
        (1, 2, "flat"),
        (["soon"], [1], "numbers only"),
        (pd.to_timedelta([1], "D"), [1], "dates or times"),
    ],
)
def test_bad_ends_are_named(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        censored(lower, upper)


def test_other_uses_are_refused():
    dist, y = GaussianMixture([[1]], [[0]], [[1]]), censored([0], [1])
    with pytest.raises(ValueError, match="y is censored"):
        dist.cdf(y)
    with pytest.raises(ValueError, match="each of the 1 rows"):
        dist.logpdf(y[[0, 0]])
    with pytest.raises(ValueError, match="a boolean event"):
        dist.logpdf(np.zeros(1, [("event", int), ("time", float)]))
    with pytest.raises(ValueError, match="one target"):
        GaussianMixture([[1]], [[[0, 0]]], [[[1, 1]]]).logpdf(y)


@pytest.mark.parametrize("z", [3, 9, 40, 1e3, 1e6])
def test_gaussian_tails_stay_finite(z):
    dist, expected = GaussianMixture([[1]], [[2]], [[3]]), special.log_ndtr(-z)
    for ends in [(2 + 3 * z, np.inf), (-np.inf, 2 - 3 * z), (2 + 3 * z, 1e30)]:
        assert_allclose(dist.logpdf(censored(ends[:1], ends[1:])), expected, rtol=1e-9)
    skewed = GaussianMixture([[1]], [[0]], [[1 / z]], transform="log")
    assert_allclose(skewed.logpdf(censored([0], [1 / np.e])), expected, rtol=1e-9)
    assert skewed.logpdf(censored([-2], [0])) == -np.inf


def test_other_tails_stay_finite():
    def beyond(logpmf, start):
        return special.logsumexp(logpmf(np.arange(start, start + 3000)))

    student = StudentTMixture([[1]], [[0]], [[1]], df=[[200]])
    power_law = stats.t.logpdf(1e6, 200) + np.log(1e6 / 200)
    negative = NegativeBinomialMixture([[1]], [[3]], [[0.5]])
    large = PoissonMixture([[1]], [[5000]])
    for dist, lower, upper, expected in [
        (student, 1e6, np.inf, power_law),
        (
            PoissonMixture([[1]], [[3]]),
            900,
            np.inf,
            beyond(stats.poisson(3).logpmf, 900),
        ),
        (negative, 5000, np.inf, beyond(stats.nbinom(2, 0.4).logpmf, 5000)),
        (large, -np.inf, 999, beyond(stats.poisson(5000).logpmf, -2000)),
        (Gamma(np.ones(1), np.ones(1)), 60, np.inf, -60),
        (Gamma(np.ones(1), np.ones(1)), 35, np.inf, -35),
    ]:
        assert_allclose(dist.logpdf(censored([lower], [upper])), expected, rtol=1e-8)


def test_narrow_intervals_and_gaps_keep_their_digits():
    dist = GaussianMixture([[0.5, 0.5]], [[-20, 20]], [[1, 1]])
    narrow = dist.logpdf(censored([20], [20 + 2**-30]))
    assert_allclose(narrow, dist.logpdf(20) - 30 * np.log(2), rtol=1e-6)
    assert_allclose(dist.logpdf(censored([-1], [1])), special.log_ndtr(-19))
    assert dist.logpdf(censored([-np.inf], [np.inf])) == 0
