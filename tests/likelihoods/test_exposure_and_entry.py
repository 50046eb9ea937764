"""Rows that were at risk for different lengths of time, or from different moments."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter, LogNormalAFTFitter
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, censored, metrics
from tests.helpers import log_densities, quick, short_fits

pytestmark = short_fits
LOG, SEEDS = {"target_transform": "log"}, range(3)
CLAIMS = LOG | {"point_masses": [0], "exposure_column": 2}


def exposed(n, rng):
    return np.c_[
        rng.normal(size=(n, 2)), np.exp(rng.uniform(np.log(0.05), np.log(20), n))
    ]


def claims(n, rng):
    X = exposed(n, rng)
    rate, size = 0.3 * np.exp(0.5 * X[:, 0]), 1000 * np.exp(0.3 * X[:, 1])
    return (
        X,
        rng.gamma(2 * rng.poisson(rate * X[:, 2]), size / 2),
        rate * size * X[:, 2],
    )


@pytest.mark.study
@pytest.mark.parametrize("seed", SEEDS)
def test_the_expected_claim_follows_the_exposure(seed):
    rng = np.random.default_rng(seed)
    (X, y, _), (X_new, y_new, truth) = claims(5000, rng), claims(20_000, rng)
    cls = HeteroscedasticRegressor if seed % 2 else MDNRegressor
    model = cls(random_state=seed, **CLAIMS).fit(X, y)
    means, band = model.predict(X_new), np.digitize(X_new[:, 2], [0.1, 0.5, 2, 10])
    assert_allclose(np.bincount(band, means), np.bincount(band, truth), rtol=0.15)
    chances = model.predict_dist(X_new).pmf(0) - (y_new == 0)
    assert_allclose(np.bincount(band, chances) / np.bincount(band), 0, atol=0.04)
    peer = TweedieRegressor(power=4 / 3, alpha=0).fit(
        X[:, :2], y / X[:, 2], X[:, 2] ** (2 / 3)
    )
    ours, theirs = (
        mean_tweedie_deviance(y_new, own, power=4 / 3)
        for own in (means, peer.predict(X_new[:, :2]) * X_new[:, 2])
    )
    assert ours < 1.03 * theirs


@pytest.mark.study
@pytest.mark.parametrize("masses", [None, [0]])
def test_twice_the_exposure_is_twice_the_amount(masses):
    X, y, _ = claims(600, np.random.default_rng(0))
    X, y = (X, y) if masses else (X[y > 0], y[y > 0])
    model = quick(MDNRegressor, n_members=2, **CLAIMS | {"point_masses": masses}).fit(
        X, y
    )
    assert_allclose(model.predict(X * [1, 1, 2]), 2 * model.predict(X), rtol=1e-5)
    assert_allclose(
        model.log_likelihood(X, y),
        log_densities(model.predict_dist(X), y, y),
        atol=1e-6,
    )
    days = X * [1, 1, 365]
    again = quick(MDNRegressor, n_members=2, **CLAIMS | {"point_masses": masses}).fit(
        days, y
    )
    assert_allclose(again.predict(days), model.predict(X), rtol=0.01)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("law", ["odds", "rate", "constant", "constant amounts"])
def test_the_chance_of_zero_follows_the_exposure_as_far_as_it_does(law, seed):
    def excess(e):
        return {"odds": 1 / (1 + e), "rate": np.exp(-0.3 * e)}.get(law, 0.4 + 0 * e)

    rng, ends = np.random.default_rng(seed), np.array([0.07, 15])
    X = exposed(3000, rng)
    mean, is_excess = (
        3 * np.exp(0.3 * X[:, 0]) * X[:, 2],
        rng.random(3000) < excess(X[:, 2]),
    )
    if law == "constant amounts":
        y, options, truth = rng.lognormal(np.log(mean), 0.5), CLAIMS, excess(ends)
    else:
        y, options = (
            rng.poisson(mean),
            CLAIMS | {"target_transform": None, "family": "poisson"},
        )
        truth = excess(ends) + (1 - excess(ends)) * np.exp(-3 * ends)
    model = HeteroscedasticRegressor(random_state=seed, **options).fit(
        X, y * ~is_excess
    )
    assert_allclose(
        model.predict_dist(np.c_[np.zeros((2, 2)), ends]).pmf(0), truth, atol=0.05
    )


def lives(n, rng):
    """Those who were alive when they came to be watched."""
    x = rng.integers(2, size=n)
    life, entry = (
        rng.weibull(2, n) * 10 * np.exp(-0.4 * x),
        rng.uniform(-1, 10, n).clip(0),
    )
    x, life, entry = (part[life > entry] for part in (x, life, entry))
    time = np.minimum(life, entry + rng.uniform(2, 12, len(x)))
    return x[:, None], time, time == life, entry


@pytest.mark.study
@pytest.mark.parametrize("seed", SEEDS)
def test_late_entry_gives_the_true_survival_curve(seed):
    X, time, died, entry = lives(4000, np.random.default_rng(seed))
    times, upper = np.array([3.0, 6, 9, 12]), np.where(died, time, np.inf)
    ours, ignored = (
        MDNRegressor(random_state=seed, **LOG)
        .fit(X, y)
        .predict_dist([[0]])
        .sf(times[None])[0]
        for y in (censored(time, upper, entry=entry), censored(time, upper))
    )
    truth, own = stats.weibull_min(2, scale=10).sf(times), X[:, 0] == 0
    peer = KaplanMeierFitter().fit(time[own], died[own], entry=entry[own])
    assert_allclose(ours, truth, atol=0.05)
    assert_allclose(ours, peer.survival_function_at_times(times), atol=0.05)
    assert np.abs(ignored - truth).max() > 0.1


@pytest.mark.parametrize(
    "options",
    [
        LOG,
        {},
        {"family": "poisson"},
        LOG | {"point_masses": [12]},
        {"family": "student_t"},
    ],
)
def test_a_row_s_score_is_given_its_entry(options):
    X, time, died, entry = lives(400, np.random.default_rng(0))
    if options.get("family") == "poisson":
        time, entry = np.ceil(time), np.floor(entry)
    time = np.minimum(time, 12)
    y = censored(time, np.where(died | (time == 12), time, np.inf), entry=entry)
    model = quick(MDNRegressor, n_members=2, max_iter=3, **options).fit(X, y)
    dist = model.predict_dist(X)
    lasts = dist.sf(entry) + dist.pmf(entry)
    expected = dist.logpdf(censored(y["lower"], y["upper"])) - np.log(lasts)
    assert_allclose(dist.logpdf(y), expected, atol=1e-8)
    is_mass = ("point_masses" in options) & (time == 12)
    expected -= is_mass * np.log(np.median(np.diff(np.unique(time))))
    assert_allclose(model.log_likelihood(X, y), expected, atol=1e-5)
    pit = metrics.pit_values(y, dist)
    exact = died & (dist.pmf(time) == 0)
    assert_allclose(pit[exact], (1 - dist.sf(time) / lasts)[exact], atol=1e-9)
    without = {"X_val": X, "y_val": censored(y["lower"], y["upper"])}
    assert np.isfinite(model.set_params(refit=True).fit(X, y, **without).score(X, y))


def test_an_entry_after_the_row_s_time_is_refused():
    with pytest.raises(ValueError, match=r"entry is after the row's own time.*row 1"):
        censored([2, 3], [2, np.inf], entry=[1, 4])
    with pytest.raises(ValueError, match="entry has 1 missing"):
        censored([2, 3], [2, 3], entry=[1, np.nan])
    assert censored([-np.inf], [5], entry=2).tolist() == [(2, 5, 2)]


@pytest.mark.study
@pytest.mark.parametrize("seed", SEEDS)
def test_whole_months_follow_kaplan_meier(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    life = np.ceil(rng.weibull(1, 2000) * 19 * np.exp(0.3 * X[:, 0]))
    time = np.minimum(life, rng.integers(12, 60, 2000))
    y = censored(time, np.where(time == life, time, np.inf))
    dist, months = (
        MDNRegressor(random_state=seed, **LOG).fit(X, y).predict_dist(X),
        [1, 2, 6, 24],
    )
    peer = (
        KaplanMeierFitter().fit(time, time == life).cumulative_density_at_times(months)
    )
    assert_allclose(dist.cdf([months]).mean(axis=0), peer, rtol=0.08, atol=0.008)


@pytest.mark.study
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("start", [0, -np.inf])
def test_units_inspected_once_agree_with_lifelines(start, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=1500)})
    seen = rng.lognormal(2, 0.8, 1500)
    failed = rng.lognormal(2 + 0.5 * table["x"], 0.6) < seen
    y = censored(np.where(failed, start, seen), np.where(failed, seen, np.inf))
    cls = HeteroscedasticRegressor if seed % 2 else MDNRegressor
    dist = cls(random_state=seed, **LOG).fit(table, y).predict_dist(table[:50])
    peer = LogNormalAFTFitter().fit_interval_censoring(
        table.assign(lower=np.maximum(y["lower"], 1e-9), upper=y["upper"]),
        "lower",
        "upper",
    )
    assert_allclose(dist.median(), peer.predict_median(table[:50]), rtol=0.15)
    assert_allclose(dist.mean(), peer.predict_expectation(table[:50]), rtol=0.25)
