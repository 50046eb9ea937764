"""Targets, weights and streams as people really have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer, log_loss, roc_auc_score

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor, metrics
from tests.helpers import quick, short_fits, table

pytestmark = short_fits


@pytest.mark.study
@pytest.mark.parametrize("value", [2e-9, -3e-30, 7e12])
def test_a_constant_is_predicted_to_its_own_precision(regressor_class, value):
    X, _ = table(regressor_class)
    model = quick(regressor_class, max_iter=40).fit(X, np.full(200, value))
    mean, std = model.predict(X, return_std=True)
    assert_allclose(mean, value, rtol=0.02)
    assert 0 < std.max() < 0.05 * abs(value)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("cls", [MDNRegressor, MLPClassifier])
def test_reordered_target_columns_are_refused(cls, library):
    X, _ = table(cls)
    columns = {"height": X[:, 0], "width": X[:, 1]}
    y = library.DataFrame(
        {k: v > 0 if cls is MLPClassifier else v for k, v in columns.items()}
    )
    model, swapped = quick(cls).fit(X, y), y[["width", "height"]]
    assert model.score(X, y) == model.score(X, y.to_numpy())
    for call in (
        model.score,
        model.log_likelihood,
        model.partial_fit,
        lambda X, other: model.fit(X, y, X_val=X, y_val=other),
    ):
        with pytest.raises(ValueError, match=r"\['width', 'height'\].*same order"):
            call(X, swapped)


def test_one_hot_classes_get_a_warning():
    X, y = table(MLPClassifier)
    with pytest.warns(UserWarning, match=r"exactly one 1.*argmax"):
        quick(MLPClassifier).fit(X, pd.get_dummies(y))


def test_masked_targets_are_missing(estimator_class):
    X, y = table(estimator_class)
    with pytest.raises(ValueError, match=r"40 missing target\(s\), the first in row 3"):
        quick(estimator_class).fit(X, np.ma.masked_array(y, np.arange(200) % 5 == 3))
    assert quick(estimator_class, max_iter=1).fit(X, np.ma.masked_array(y)).n_iter_ == 1


def test_errors_name_their_real_cause():
    X, y = table(MLPRegressor)
    with pytest.raises(TypeError, match=r"Interval objects.*astype\(str\)"):
        quick(MLPClassifier).fit(X, pd.cut(pd.Series(y), 3))
    with pytest.raises(ValueError, match="Negative values in sample_weight"):
        quick(MLPRegressor).fit(X, y, X[:, 0])
    weights = np.where(np.arange(200) < 3, 1, 1e-50)
    models = [quick(MLPRegressor).fit(X, y, w) for w in (weights, weights == 1)]
    assert_allclose(models[0].predict(X), models[1].predict(X))


@pytest.mark.parametrize("n_members", [1, 2])
def test_the_decision_function_is_the_log_odds(n_members):
    X, y = table(MLPClassifier)
    model = quick(MLPClassifier, n_members=n_members)
    assert_array_equal(model.fit(X, y).decision_function(X), model.predict_log_proba(X))
    members = model.predict_member_proba(X)
    assert members.shape == (200, n_members, 3)
    assert_allclose(members.mean(axis=1), model.predict_proba(X))
    odds = model.fit(X, y > 0).decision_function(X)
    assert_allclose(odds, special.logit(model.predict_proba(X)[:, 1]))
    labels = (np.random.default_rng(0).logistic(X[:, :2]) > 0).astype(int)
    odds = model.fit(X, labels).decision_function(X)
    assert_allclose(odds, special.logit(model.predict_proba(X)))
    assert get_scorer("roc_auc")(model, X, labels) == roc_auc_score(labels, odds)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
def test_small_risks_survive_scikit_learn_s_calibration(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    y = rng.random(2000) < special.expit(3 * X[:, 0])
    model = CalibratedClassifierCV(quick(MLPClassifier, max_iter=30), cv=3).fit(X, y)
    assert model.predict_proba([[special.logit(0.004) / 3, 0]])[0, 1] < 0.02


@pytest.mark.study
@pytest.mark.parametrize("seed", range(6))
def test_ten_positives_never_do_clearly_worse_than_the_base_rate(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(42_000, 8))
    y = rng.random(42_000) < special.expit(
        X[:, 0] * (seed % 2) - 5.3 - 0.5 * (seed % 2)
    )
    model = MLPClassifier(random_state=seed).fit(X[:2000], y[:2000])
    constant = log_loss(y[2000:], np.full(40_000, y[:2000].mean()))
    assert -model.score(X[2000:], y[2000:]) < 1.05 * constant


@pytest.mark.study
@pytest.mark.parametrize(("seed", "size"), [(0, 1), (1, 3)])
@pytest.mark.parametrize("cls", [MLPRegressor, MDNRegressor])
def test_a_stream_of_tiny_chunks_finds_its_scale(cls, seed, size):
    X, y = table(cls, 1500, seed)
    y, model = 200_000 + 30_000 * y, quick(cls, random_state=seed)
    for start in range(0, 500, size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    share = metrics.interval_coverage(y[500:], model.predict_dist(X[500:]))
    assert 0.83 < share < 0.97
    assert np.std(model.predict(X[500:]) - y[500:]) < y.std() / 2
