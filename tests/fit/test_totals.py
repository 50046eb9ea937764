"""The mean holds y's whole total, and the quantiles do not pay for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPRegressor,
    metrics,
)
from tests.fit.supports import draw


@pytest.mark.study
@pytest.mark.parametrize("shape", [0.7, 0.5, 0.15])
def test_a_gamma_under_a_logarithm(regressor_class, shape, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 2))
    truth = stats.gamma(shape, scale=np.exp(X[:, 0] / 2))
    y = truth.rvs(random_state=rng)
    model = regressor_class(target_transform="log", random_state=seed).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    lower, upper, top = model.predict_quantiles(X, [0.05, 0.95, 0.99]).T
    assert 0.85 < np.mean(truth.cdf(upper) - truth.cdf(lower)) < 0.94
    assert 0.6 < np.median(top / truth.ppf(0.99)) < 1.5


@pytest.mark.study
@pytest.mark.parametrize(
    "draw",
    [
        lambda r: 1 + r.pareto(2.5, 800),
        lambda r: r.uniform(0, 1, 800),
        lambda r: r.lognormal(7.0 * (r.random(800) < 0.5), 0.3),
    ],
    ids=["pareto", "uniform", "two clusters"],
)
def test_any_positive_y_under_a_logarithm(draw, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 2))
    y = draw(rng) * np.exp(X[:, 0] / 2)
    model = HeteroscedasticRegressor(target_transform="log", random_state=seed)
    assert model.fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:.*a wide component sets the mean")
def test_widening_a_very_wide_logarithm_does_not_explode_its_mean(seed):
    rng = np.random.default_rng(seed + 1)
    X = rng.normal(size=(3000, 2))
    y = rng.gamma(0.15, np.exp(X[:, 0] / 2))
    model = MDNRegressor(target_transform="log", random_state=seed + 1)
    means = model.fit(X[:1000], y[:1000]).predict(X[1000:])
    assert 0.7 < means.mean() / np.mean(0.15 * np.exp(X[1000:, 0] / 2)) < 1.5


@pytest.mark.study
def test_a_log_normal_stays_one(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 2))
    model = MLPRegressor(target_transform="log", random_state=seed)
    dist = model.fit(X, rng.lognormal(X[:, 0], 1.5)).predict_dist(X)
    assert_allclose(dist.mean(), np.exp(dist.means + dist.scales**2 / 2).ravel())


@pytest.mark.study
def test_a_positive_y_keeps_its_total_and_its_coverage(regressor_class, seed):
    rng = np.random.default_rng(seed)
    (X, y), (X_new, y_new) = draw("positive", 800, rng), draw("positive", 2000, rng)
    model = regressor_class(random_state=seed).fit(X, y)
    assert model.predict_interval(X_new, 0.98).min() > 0
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)
    assert 0.85 < metrics.interval_coverage(y_new, model.predict_dist(X_new)) < 0.97


@pytest.mark.study
def test_a_long_tail_counts_in_the_total(regressor_class):
    ratios = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(800, 3))
        y = rng.lognormal(X @ [0.5, -0.3, 0], 1.5)
        mean = regressor_class(random_state=seed).fit(X, y).predict(X).mean()
        # A total may stay nearer the truth than y's own.
        truth = np.exp(X @ [0.5, -0.3, 0] + 1.5**2 / 2).mean()
        nearest = min(truth, y.mean(), key=lambda own: abs(own - mean))
        assert abs(mean - nearest) < stats.sem(y)
        ratios.append(mean / nearest)
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


@pytest.mark.study
def test_a_logarithm_that_is_not_gaussian_keeps_the_total(regressor_class, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 3))
    y = rng.exponential(np.exp(X @ [0.5, -0.3, 0]))
    model = regressor_class(target_transform="log", random_state=seed).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


@pytest.mark.study
@pytest.mark.parametrize("kind", ["zeros", "counts", "capped"])
def test_heaps_and_grids_keep_the_total(kind, seed):
    rng = np.random.default_rng(seed)
    X, y = draw(kind, 600, rng)
    y = y if kind == "capped" else y * rng.geometric(0.5, 600)
    cls = MDNRegressor if seed % 2 else HeteroscedasticRegressor
    error = cls(random_state=seed).fit(X, y).predict(X).mean() - y.mean()
    assert abs(error) < 0.1 * np.abs(y).mean()


@pytest.mark.study
@pytest.mark.parametrize("cls", [HeteroscedasticRegressor, MDNRegressor])
@pytest.mark.parametrize("is_sum", [False, True])
def test_gamma_amounts_keep_their_total_under_an_exposure(cls, is_sum, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform([-1, 0.2], [1, 2], (400, 2))
    shapes = 0.5 * X[:, 1] if is_sum else 0.3  # A longer sum has less relative spread.
    y = X[:, 1] * np.exp(X[:, 0]) * rng.gamma(shapes, 1 / shapes, 400)
    model = cls(target_transform="log", exposure_column=1, random_state=seed).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)
    assert model.predict(X * [1, 2]) == pytest.approx(2 * model.predict(X), rel=0.01)
