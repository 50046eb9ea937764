import pickle

import numpy as np
import pandas as pd
import pytest
import shap
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer, mean_pinball_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    StatisticRegressor,
    predict_dist,
)
from tests.helpers import bimodal, quick, short_fits

pytestmark = short_fits
SMALL = StatisticRegressor(quick(MDNRegressor, max_iter=3), statistic=0.8)


@pytest.fixture(scope="module")
def trips():
    """Distance sets the mean, the weather sets the spread, and the day does nothing."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "distance": rng.uniform(0, 3, 1500),
            "weather": rng.choice(["dry", "snow"], 1500),
            "day": rng.choice(["Mon", "Tue", None], 1500),
        }
    )
    y = X["distance"] + rng.normal(0, np.where(X["weather"] == "snow", 2, 0.5))
    model = quick(HeteroscedasticRegressor, max_iter=40).fit(X, y)
    return FrozenEstimator(model), X, y


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::UserWarning")
@estimator_checks.parametrize_with_checks([SMALL])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_checks_that_are_run_separately():
    estimator_checks.check_dataframe_column_names_consistency("Statistic", SMALL)
    estimator_checks.check_param_validation("StatisticRegressor", SMALL)


def test_each_statistic_through_a_search():
    X, y = bimodal(200)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), quick(MDNRegressor)), {}, cv=2
    )
    model = StatisticRegressor(search).fit(X, y)
    dist = predict_dist(model.estimator_, X)
    for statistic, expected in [
        ("median", dist.ppf(0.5)),
        ("mean", model.estimator_.predict(X)),
        ("mode", dist.mode()),
        ("std", dist.std()),
        (0.95, dist.ppf(0.95)),
        (lambda dist: dist.sf(1), 1 - dist.cdf(1)),
    ]:
        assert_allclose(model.set_params(statistic=statistic).predict(X), expected)


def test_mistakes_are_named(trips):
    frozen, X, y = trips
    with pytest.raises(ValueError, match="'statistic' parameter"):
        StatisticRegressor(frozen, statistic=95).predict(X)
    with pytest.raises(ValueError, match="a value for each of the 1500 rows"):
        StatisticRegressor(frozen, statistic=len).predict(X)
    with pytest.raises(TypeError, match="Ridge has no predict_dist"):
        StatisticRegressor(Ridge()).fit(X[["distance"]], y)
    with pytest.raises(NotFittedError):
        StatisticRegressor(frozen.estimator).predict(X)


def test_partial_dependence_of_a_quantile_on_text(trips):
    frozen, X, _ = trips
    upper = StatisticRegressor(frozen, statistic=0.95)
    result = partial_dependence(upper, X, ["weather"], categorical_features=["weather"])
    assert_allclose(result.average[0], 1.5 + 1.645 * np.array([0.5, 2]), atol=0.35)


def test_permutation_importance_finds_what_drives_a_quantile(trips):
    frozen, X, y = trips
    upper = StatisticRegressor(frozen, statistic=0.95)
    scoring = make_scorer(mean_pinball_loss, alpha=0.95, greater_is_better=False)
    result = permutation_importance(upper, X, y, scoring=scoring, random_state=0)
    distance, weather, day = result.importances_mean
    assert min(distance, weather) > 10 * abs(day)


@pytest.mark.filterwarnings("error::UserWarning", "ignore:Training reached")
@pytest.mark.parametrize("by_name", [False, True])
def test_shap_explains_the_spread_on_a_frame_with_text(trips, by_name):
    frozen, X, y = trips
    spread = StatisticRegressor(frozen, statistic="std")
    if by_name:
        columns = make_column_transformer(
            (OneHotEncoder(), ["weather", "day"]), remainder="passthrough"
        )
        spread.set_params(estimator=make_pipeline(columns, frozen.estimator)).fit(X, y)
    result = shap.KernelExplainer(spread.predict, X[:40])(X[:10], silent=True)
    assert_allclose(result.values.sum(1) + result.base_values, spread.predict(X[:10]))
    distance, weather, day = abs(result.values).mean(axis=0)
    assert weather > 4 * max(distance, day)
    assert list(spread.feature_names_in_) == list(X)


def test_it_is_saved_whole(trips):
    frozen, X, y = trips
    model = StatisticRegressor(quick(MDNRegressor), statistic=0.9).fit(X, y)
    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    names = sorted(name.split(".")[-1] for name in types)
    assert names == ["MDNRegressor", "StatisticRegressor"]
    assert_array_equal(skops.io.loads(saved, types).predict(X), model.predict(X))
    for original in (model, StatisticRegressor(frozen)):
        loaded = pickle.loads(pickle.dumps(original))
        assert_array_equal(loaded.predict(X), original.predict(X))
