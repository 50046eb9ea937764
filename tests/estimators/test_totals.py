"""The mean holds y's whole total, and the quantiles do not pay for it."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, MLPRegressor
from sklearn_mlp_mdn.exceptions import DataWarning

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn_mlp_mdn.exceptions.DataWarning"),
    pytest.mark.parametrize("seed", range(3)),
]


@pytest.mark.study
@pytest.mark.parametrize("shape", [0.7, 0.5, 0.15])
def test_a_gamma_under_a_logarithm(regressor_class, shape, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 2))
    truth = stats.gamma(shape, scale=np.exp(X[:, 0] / 2))
    y = truth.rvs(random_state=rng)
    if (
        shape < 0.2
    ):  # log y has a deviation of 7, and one row's mean can be far too high.
        warnings.filterwarnings("ignore", ".*a wide component sets the mean")
    model = regressor_class(target_transform="log", random_state=seed).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    lower, upper, top = model.predict_quantiles(X, [0.05, 0.95, 0.99]).T
    assert 0.85 < np.mean(truth.cdf(upper) - truth.cdf(lower)) < 0.94
    assert 0.55 < np.median(top / truth.ppf(0.99)) < 1.5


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
def test_a_log_normal_stays_one(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(800, 2))
    model = MLPRegressor(target_transform="log", random_state=seed)
    dist = model.fit(X, rng.lognormal(X[:, 0], 1.5)).predict_dist(X)
    assert_allclose(dist.mean(), np.exp(dist.means + dist.scales**2 / 2).ravel())


@pytest.mark.study
@pytest.mark.parametrize("factor", [300, -300])
def test_rare_large_values_count_and_do_not_widen_a_mixture(factor, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    plain = rng.lognormal(7 + 0.2 * X[:, 0], 0.2)
    y = plain * np.where(np.arange(2000) % 250, 1, factor)
    with pytest.warns(DataWarning, match="0, 250, 500"):
        model = MDNRegressor(random_state=seed).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.02 * plain.mean())
    without = MDNRegressor(random_state=seed).fit(X, plain)
    levels = [0.05, 0.5, 0.95]
    ratios = model.predict_quantiles(X, levels) / without.predict_quantiles(X, levels)
    assert_allclose(np.median(ratios, axis=0), 1, atol=0.03)
    far = model.predict_quantiles(X[:5], 0.999 if factor > 0 else 0.001)
    assert (far / factor > 500).all()
