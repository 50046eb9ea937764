import inspect
import re

import numpy as np
import pytest
import sklearn
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_regression
from sklearn.ensemble import BaggingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sklearn_mlp_mdn import (
    LearnedFeatures,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    predict_dist,
)
from sklearn_mlp_mdn.datasets import make_two_branches
from tests.helpers import ESTIMATORS, bimodal, quick, short_fits, table

pytestmark = short_fits
QUICK = [cls(max_iter=10) for cls in ESTIMATORS] + [
    LearnedFeatures(quick(MLPRegressor))
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks(QUICK)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks([cls() for cls in ESTIMATORS])
def test_estimator_checks_with_the_defaults(estimator, check):
    check(estimator)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("estimator", QUICK, ids=lambda e: type(e).__name__)
def test_checks_that_are_run_separately(estimator):
    names = ["dataframe_column_names_consistency", "param_validation"]
    if isinstance(estimator, LearnedFeatures):
        names += [
            "transformer_get_feature_names_out",
            "transformer_get_feature_names_out_pandas",
        ]
        names += ["get_feature_names_out_error", "set_output_transform"]
        names += ["set_output_transform_pandas", "set_output_transform_polars"]
    for name in names:
        getattr(estimator_checks, f"check_{name}")(type(estimator).__name__, estimator)


def test_signature_constraints_and_docstring_agree(estimator_class):
    parameters = inspect.signature(estimator_class).parameters
    assert set(parameters) == set(estimator_class._parameter_constraints)
    documented = dict(
        re.findall(r"^(\w+) : .*default=(.*)$", inspect.getdoc(estimator_class), re.M)
    )
    assert list(documented) == list(parameters)
    for name, parameter in parameters.items():
        is_keyword_only = parameter.kind is parameter.KEYWORD_ONLY
        assert is_keyword_only == (name != "hidden_layer_sizes")
        assert eval(documented[name]) == parameter.default


@pytest.mark.study
def test_r2_is_good_although_the_poor_score_tag_skips_that_check(regressor_class):
    X, y = make_regression(400, 10, n_informative=1, noise=20, random_state=42)
    model = regressor_class(random_state=0).fit(X[:200], y[:200])
    ridge = Ridge().fit(X[:200], y[:200])
    assert (
        r2_score(y[200:], model.predict(X[200:])) > ridge.score(X[200:], y[200:]) - 0.1
    )


def test_score_is_the_weighted_mean_log_likelihood(estimator_class):
    X, y = table(estimator_class)
    model, weights = quick(estimator_class, n_members=2).fit(X, y), np.arange(200)
    if estimator_class is MLPClassifier:
        expected = np.log(model.predict_proba(X)[np.arange(200), y])
    else:
        expected = model.predict_dist(X).logpdf(y)
    assert_allclose(model.log_likelihood(X, y), expected)
    assert model.score(X, y, weights) == pytest.approx(
        np.average(expected, weights=weights)
    )


@pytest.mark.study
def test_a_parallel_search_finds_both_branches_of_the_parabola():
    X, y = make_two_branches(1000, random_state=0)
    model = Pipeline(
        [("scale", StandardScaler()), ("mdn", MDNRegressor(random_state=0))]
    )
    grid = {"mdn__n_components": [1, 2], "mdn__hidden_layer_sizes": [(32,), (32, 32)]}
    search = GridSearchCV(model, grid, cv=2, n_jobs=2).fit(X, y)
    assert search.best_params_["mdn__n_components"] == 2
    draws = predict_dist(search, [[2.25]]).sample(1000, random_state=0)
    assert np.mean(abs(draws - 1.5) < 0.1) > 0.35
    assert np.mean(abs(draws + 1.5) < 0.1) > 0.35
    assert (
        abs(MLPRegressor(random_state=0).fit(X, y).predict([[1], [2.25]])).max() < 0.3
    )


@pytest.mark.study
def test_a_search_ranks_the_three_regressors():
    candidates = [quick(cls, max_iter=30) for cls in ESTIMATORS[:3]]
    search = GridSearchCV(
        Pipeline([("model", candidates[0])]), {"model": candidates}, cv=2
    )
    assert isinstance(search.fit(*bimodal()).best_estimator_[-1], MDNRegressor)


@pytest.mark.study
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_parallel_fits_equal_serial_ones(backend):
    X, y = table(MDNRegressor, 600)
    model = MDNRegressor(max_iter=5, dropout=0.1, random_state=0)
    serial = cross_val_score(model, X, y, cv=4)
    with parallel_config(backend):
        assert_array_equal(cross_val_score(model, X, y, cv=4, n_jobs=2), serial)


def test_metadata_routing_scales_the_validation_rows():
    X, y = table(MDNRegressor)
    X, (X_val, y_val), weights = (
        50 * X + 9,
        table(MDNRegressor, 50, 1),
        np.arange(200.0),
    )
    X_val = 50 * X_val + 9
    with sklearn.config_context(enable_metadata_routing=True):
        mdn = quick(MDNRegressor, feature_embedding=None).set_fit_request(
            X_val=True, y_val=True, sample_weight=True
        )
        mdn.set_predict_request(return_std=True).set_score_request(sample_weight=True)
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        model = make_pipeline(scaler, mdn, transform_input=["X_val"])
        model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight=weights)
        assert model.score(X_val, y_val) == pytest.approx(
            mdn.best_validation_score_, abs=1e-4
        )
        assert len(model.predict(X, return_std=True)) == 2
        scores = cross_val_score(model, X, y, cv=2, params={"sample_weight": weights})
        assert np.isfinite(scores).all()


def test_bagging_and_calibration_wrappers():
    X, y = table(MDNRegressor, 400)
    bagging = BaggingRegressor(quick(MDNRegressor, max_iter=30), 3, random_state=0)
    assert bagging.fit(X, y).score(X, y) > 0.8
    X, y = table(MLPClassifier, 400)
    calibrated = CalibratedClassifierCV(quick(MLPClassifier, max_iter=30), cv=2)
    assert calibrated.fit(X, y).score(X, y) > 0.75


def test_predict_dist_through_any_nesting():
    X, y = table(MDNRegressor)
    inner = Pipeline(
        [
            ("skip", "passthrough"),
            ("scale", StandardScaler()),
            ("mdn", quick(MDNRegressor)),
        ]
    )
    search = GridSearchCV(inner, {"mdn__n_components": [1, 2]}, cv=2)
    model = FrozenEstimator(
        make_pipeline(StandardScaler(with_mean=False), search).fit(X, y)
    )
    assert_allclose(predict_dist(model, X).mean(), model.predict(X))
    with pytest.raises(sklearn.exceptions.NotFittedError):
        predict_dist(clone(search), X)
    with pytest.raises(TypeError, match="target_transform"):
        predict_dist(TransformedTargetRegressor(quick(MDNRegressor)).fit(X, y), X)
    with pytest.raises(TypeError, match="Ridge has no predict_dist"):
        predict_dist(Ridge().fit(X, y), X)


def test_learned_features_let_a_linear_model_fit_a_curve():
    X, _ = table(MLPRegressor, 600)
    y = np.sin(2 * X[:, 0]) * X[:, 1]
    model = make_pipeline(LearnedFeatures(quick(MLPRegressor, max_iter=150)), Ridge())
    assert model.fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.85
    assert model[0].get_feature_names_out()[-1] == "learnedfeatures15"
