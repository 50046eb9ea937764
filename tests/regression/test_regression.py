"""The additive regression, against libraries that fit each of its special cases."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import LogNormalAFTFitter
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from statsmodels.miscmodels.tmodel import TLinearModel

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    censored,
)
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn.inspection import summary
from tests.helpers import short_fits

pytestmark = [pytest.mark.parametrize("seed", range(2)), short_fits]


@pytest.fixture(autouse=True)
def _regression_alone(monkeypatch):
    """One step of training, after which the network has earned nothing."""
    monkeypatch.setattr(recipe, "NETWORK_SHARES", ())
    monkeypatch.setattr(recipe, "share_cost", lambda share: 0.0)


def fitted(estimator, X, y, **options):
    model = estimator((2,), max_iter=1, batch_size=10**6, random_state=0, **options)
    model.fit(X, y)
    assert summary(model).network_share == 0
    return model


def linear(seed, n=2000):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(-2, 2, (n, 2)), rng.integers(2, size=n)])
    return rng, X, sm.add_constant(X), X @ [0.6, -0.5, 0.8]


@pytest.mark.parametrize("estimator", [MLPRegressor, MDNRegressor])
def test_least_squares(estimator, seed):
    rng, X, terms, predictor = linear(seed)
    y = rng.normal(predictor + 5, 0.5)
    peer = sm.OLS(y, terms).fit()
    mean, std = fitted(estimator, X, y).predict(X, return_std=True)
    assert_allclose(mean, peer.fittedvalues, atol=0.005)
    expected = peer.get_prediction().se_obs
    assert_allclose(np.median(std), expected.mean(), rtol=0.002)
    assert_allclose(std, expected, rtol=0.02)  # The outermost rows allow for a curve.


def test_student_s_t(seed):
    rng, X, terms, predictor = linear(seed)
    y = predictor + 0.5 * rng.standard_t(4, 2000)
    *slopes, df, scale = TLinearModel(y, terms).fit(method="bfgs", disp=False).params
    dist = fitted(HeteroscedasticRegressor, X, y, family="student_t").predict_dist(X)
    assert_allclose(dist.mean(), terms @ slopes, atol=0.01)
    assert_allclose(np.median(dist.scales), scale, rtol=0.01)
    assert_allclose(dist.df, df, rtol=0.03)


def test_negative_binomial_counts_with_an_exposure(seed):
    rng, X, terms, predictor = linear(seed)
    exposure = rng.lognormal(0, 1, 2000)
    y = rng.poisson(exposure * np.exp(predictor) * rng.gamma(4, 0.25, 2000))
    peer = sm.NegativeBinomial(y, terms, exposure=exposure).fit(disp=False)
    table, options = np.column_stack([X, exposure]), {"exposure_column": 3}
    model = fitted(MDNRegressor, table, y, family="negative_binomial", **options)
    dist = model.predict_dist(table)
    expected = peer.predict() * y.sum() / peer.predict().sum()
    assert_allclose(dist.mean(), expected, rtol=0.015)
    assert_allclose(dist.dispersions, peer.params[-1], rtol=0.04)


def test_censored_times(seed):
    rng, X, _, predictor = linear(seed)
    time, end = rng.lognormal(predictor), rng.lognormal(-0.5, 0.5, 2000)
    table = pd.DataFrame(X).assign(time=np.minimum(time, end), event=time < end)
    peer = LogNormalAFTFitter().fit(table, "time", "event")
    y = censored(table["time"], np.where(time < end, time, np.inf))
    dist = fitted(MDNRegressor, X, y, target_transform="log").predict_dist(X)
    assert_allclose(dist.median(), peer.predict_median(table), rtol=0.03)
    assert_allclose(dist.scales, np.exp(peer.params_["sigma_"].item()), rtol=0.015)


def test_a_hurdle_is_two_regressions(seed):
    rng, X, terms, predictor = linear(seed)
    is_paid = rng.random(2000) < expit(predictor)
    y = is_paid * rng.lognormal(1 - predictor, 0.5)
    chance = sm.Logit(is_paid, terms).fit(disp=False).predict()
    logs = sm.OLS(np.log(y[is_paid]), terms[is_paid]).fit().predict(terms)
    model = fitted(MDNRegressor, X, y, point_masses=[0], target_transform="log")
    dist = model.predict_dist(X)
    assert_allclose(dist.pmf(0), 1 - chance, atol=0.015)
    assert_allclose(dist.means[:, 0], logs, atol=0.01)


def test_classes_and_labels(seed):
    rng, X, terms, predictor = linear(seed)
    logits = np.column_stack([predictor, X @ [-0.5, 0.9, -1], np.zeros(2000)])
    y = (rng.random((2000, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)
    expected = sm.MNLogit(y, terms).fit(disp=False).predict()
    assert_allclose(fitted(MLPClassifier, X, y).predict_proba(X), expected, atol=0.015)
    Y = 1 * (rng.logistic(logits[:, :2]) > 0)
    expected = [sm.Logit(y, terms).fit(disp=False).predict() for y in Y.T]
    assert_allclose(
        fitted(MLPClassifier, X, Y).predict_proba(X).T, expected, atol=0.015
    )


@pytest.mark.study
def test_many_levels_are_a_mixed_model(seed):
    rng = np.random.default_rng(seed)
    level, x = rng.integers(150, size=900), rng.uniform(-2, 2, 900)
    y = x + rng.normal(0, 0.7, 150)[level] + rng.normal(size=900)
    peer = sm.MixedLM(y, sm.add_constant(x), level).fit()
    X = pd.DataFrame({"level": pd.Categorical(level), "x": x})
    model = fitted(HeteroscedasticRegressor, X, y)
    assert_allclose(model.predict(X), peer.fittedvalues, atol=0.04)
    new = pd.DataFrame({"level": ["new"], "x": [0.0]})
    std = model.predict(new, return_std=True)[1][0]
    assert std == pytest.approx(np.sqrt(peer.scale + peer.cov_re.item()), rel=0.03)


def test_curves_logarithms_and_interactions_are_found(seed):
    errors = []
    for table in range(4):  # One table's error has a standard deviation of 0.007.
        rng = np.random.default_rng(4 * seed + table)
        X = np.c_[rng.uniform(-2, 2, (1500, 3)), rng.lognormal(0, 1.5, 1500)]
        truth = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + np.log(X[:, 3])
        model = fitted(MLPRegressor, X, rng.normal(truth, 0.3))
        errors.append(np.std(model.predict(X) - truth))
    assert np.mean(errors) < 0.07
