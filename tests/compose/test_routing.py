from copy import deepcopy

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_mlp_mdn import (
    ConformalRegressor,
    LearnedFeatures,
    MLPRegressor,
    StatisticRegressor,
)
from sklearn_mlp_mdn._compose.pipeline import unwrap
from tests.helpers import quick, short_fits, table
from tests.spy import METADATA, Spy

pytestmark = short_fits

# y numbers the rows, so a spy's y tells which weights and groups it should have got.
y = np.arange(60)
X = y[:, None] / 10
BY_ROW = {"sample_weight": y + 1.0, "groups": y // 3}
VALIDATION = {"X_val": X[:7] + 9, "y_val": y[:7], "sample_weight_val": y[:7] + 2.0}
EVERYTHING = BY_ROW | VALIDATION


@pytest.fixture(params=[ConformalRegressor, LearnedFeatures, StatisticRegressor])
def wrapper(request):
    return request.param


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def keen():
    spy = Spy().set_fit_request(**dict.fromkeys(METADATA, True))
    return spy.set_score_request(sample_weight=True)


def piped(step, **options):
    negate = FunctionTransformer(np.negative)
    return Pipeline([("negate", negate), ("spy", step)], **options)


def searched(model):
    return GridSearchCV(model, {}, cv=GroupKFold(2), error_score="raise")


def ended(step):
    """A pipeline that starts with the wrapper and ends in a regressor."""
    rest = [("ridge", Ridge())] if isinstance(step, LearnedFeatures) else []
    return Pipeline([("wrapper", step), *rest])


def check_got(fitted, expected):
    spy = unwrap(fitted.estimator_)[1]
    assert set(spy.got_) == set(expected)
    for name, value in expected.items():
        assert_array_equal(spy.got_[name], value[spy.y_] if name in BY_ROW else value)


def test_without_routing_everything_is_passed_on(wrapper):
    check_got(wrapper(Spy()).fit(X, y, **EVERYTHING), EVERYTHING)
    check_got(wrapper(Spy()).fit(X, y), {})
    prefixed = {f"wrapper__{name}": value for name, value in EVERYTHING.items()}
    search = searched(ended(wrapper(Spy())))
    search.fit(X, y, groups=BY_ROW["groups"], **prefixed)
    check_got(search.best_estimator_[0], EVERYTHING)


@pytest.mark.parametrize("outer", [clone, searched])
def test_without_routing_a_wrapped_pipeline_gets_its_steps_names(wrapper, outer):
    model = wrapper(outer(piped(Spy())))
    check_got(model.fit(X, y, **BY_ROW), BY_ROW)
    prefixed = {f"spy__{name}": value for name, value in VALIDATION.items()}
    # From scikit-learn 1.10 on, a pipeline transforms X_val by default.
    sign = -1 if piped(Spy()).transform_input else 1
    expected = EVERYTHING | {"X_val": sign * VALIDATION["X_val"]}
    check_got(model.fit(X, y, **BY_ROW, **prefixed), expected)
    with pytest.raises(ValueError, match=r"untransformed.*spy__X_val"):
        model.fit(X, y, **EVERYTHING)


def test_a_network_earlier_in_a_wrapped_pipeline_gets_the_groups():
    pipeline = make_pipeline(StandardScaler(), LearnedFeatures(Spy()), Spy())
    check_got(StatisticRegressor(pipeline).fit(X, y, **BY_ROW).estimator_[1], BY_ROW)


@pytest.mark.usefixtures("routing")
def test_with_routing_the_estimator_gets_what_it_requests(wrapper):
    check_got(wrapper(keen()).fit(X, y, **EVERYTHING), EVERYTHING)
    model = ended(wrapper(keen()))
    if wrapper is LearnedFeatures:
        model[-1].set_fit_request(sample_weight=False)
    if wrapper is not ConformalRegressor:
        model[-1].set_score_request(sample_weight=True)
    check_got(searched(model).fit(X, y, **EVERYTHING).best_estimator_[0], EVERYTHING)

    inner = searched(piped(keen(), transform_input=["X_val"]))
    negated = EVERYTHING | {"X_val": -VALIDATION["X_val"]}
    check_got(wrapper(inner).fit(X, y, **EVERYTHING), negated)

    renamed = wrapper(keen().set_fit_request(sample_weight="w", groups="patient"))
    check_got(renamed.fit(X, y, w=y + 1.0, patient=y // 3), BY_ROW)
    with pytest.raises(UnsetMetadataPassedError, match="X_val"):
        wrapper(Spy()).fit(X, y, **VALIDATION)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("request_", [None, True, False, "w"])
def test_a_request_may_be_set_on_the_wrapper(request_):
    features = LearnedFeatures(Spy()).set_fit_request(sample_weight=request_)
    model = make_pipeline(features, Ridge().set_fit_request(sample_weight=True))
    weights = {"sample_weight": y + 1.0} | ({"w": y + 5.0} if request_ == "w" else {})
    expected = {"sample_weight": weights.get("w", y + 1.0)}
    check_got(model.fit(X, y, **weights)[0], {} if request_ is False else expected)


@pytest.mark.parametrize("enabled", [False, True])
def test_weights_reach_the_scores_and_frozen_models(enabled):
    X, y = table(MLPRegressor)
    weights, network = np.arange(200.0), quick(MLPRegressor).fit(X, y)
    with sklearn.config_context(enable_metadata_routing=enabled):
        frozen = FrozenEstimator(network)
        LearnedFeatures(frozen).fit(X, y, weights)
        for inner in (frozen, network):
            conformal = ConformalRegressor(inner).conformalize(X, y)
            expected = network.score(X, y, weights)
            assert make_pipeline(conformal).score(X, y, weights) == expected
        conformal = ConformalRegressor(frozen).fit(X, y, weights, groups=range(200))
        assert conformal.n_calibration_ == 199


@pytest.mark.parametrize("enabled", [False, True])
def test_a_wrapped_network_is_the_one_that_a_plain_fit_gives(enabled):
    X, y = table(MLPRegressor)
    params = {"groups": np.arange(200) // 10, "sample_weight": np.arange(200.0)}
    expected = quick(MLPRegressor).fit(X, y, **params).hidden_features(X)
    with sklearn.config_context(enable_metadata_routing=enabled):
        features = LearnedFeatures(quick(MLPRegressor)).fit_transform(X, y, **params)
    assert_array_equal(features, expected)


def test_a_deep_copy_stays_frozen(wrapper):
    network = quick(MLPRegressor).fit(X, y)
    copied = deepcopy(wrapper(FrozenEstimator(network))).estimator
    assert isinstance(copied, FrozenEstimator)
    assert copied.estimator is not network


def test_learned_features_of_a_search():
    X, y = table(MLPRegressor)
    pipeline = make_pipeline(StandardScaler(), quick(MLPRegressor))
    features = LearnedFeatures(GridSearchCV(pipeline, {}, cv=2)).fit(X, y)
    scaler, network = features.estimator_.best_estimator_
    assert_allclose(features.transform(X), network.hidden_features(scaler.transform(X)))
    assert len(features.get_feature_names_out()) == 16
    with pytest.raises(TypeError, match="Ridge has no hidden_features"):
        LearnedFeatures(Ridge()).fit(X, y)
