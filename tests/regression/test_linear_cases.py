"""Where a linear model or a polynomial would do better than a plain network."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from benchmarks.data import splits
from benchmarks.suite import evaluate_regression
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor, inspection
from tests.helpers import REGRESSORS, far_rows, quick, short_fits

pytestmark = short_fits


def uses_regression(model):
    return inspection.summary(model).network_share < 1


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
def test_a_wide_regression_does_not_take_its_own_rows_for_a_perfect_fit(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(18, 600)), rng.normal(size=18)
    model = quick(MLPRegressor, max_iter=1).fit(X, y)
    assert model.noise_scale_ > 0.7 * y.std()


@pytest.mark.study
@pytest.mark.parametrize(("seed", "cls"), list(enumerate(REGRESSORS)))
@far_rows
def test_a_trend_goes_on_and_the_deviation_grows(cls, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (1000, 1))
    model = cls(random_state=seed).fit(X, 3 * X[:, 0] + rng.normal(size=1000))
    x = np.array([-5, 10, 11, 12, 20])
    mean, std = model.predict(x[:, None], return_std=True)
    assert_allclose(mean, 3 * x, rtol=0.03, atol=1)  # The noise's deviation is 1.
    assert std[1] > 0.7
    assert std[-1] > 0.9
    assert (np.diff(std[1:]) > 0).all()
    assert np.isfinite(model.predict([[1e300], [-1e300]], return_std=True)).all()


@pytest.mark.study
def test_each_end_follows_its_own_trend_and_a_bend_widens_it():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 2))
    y = X[:, 0] ** 2 + rng.normal(0, 0.03, 600)
    model = quick(MDNRegressor, max_iter=100, n_members=2).fit(X, y)
    points = np.array([[-1.5, 0], [1.5, 0], [0, 1.5]])
    mean, std = model.predict(points, return_std=True)
    assert (mean[:2] > 1.6).all()
    assert (abs(mean - points[:, 0] ** 2) < 2.5 * std).all()
    assert std[2] < 0.06  # The second input does not matter.
    one_by_one = [model.predict(point[None])[0] for point in points]
    assert_allclose(one_by_one, mean, rtol=1e-12)


def test_a_stream_s_range_grows_with_its_chunks():
    rng = np.random.default_rng(0)
    model, X = quick(MLPRegressor, target_support="real"), rng.uniform(0, 1, (3000, 1))
    model.partial_fit(X, X[:, 0])
    for _ in range(20):
        model.partial_fit(2 * X, 1 - abs(2 * X[:, 0] - 1))
    assert_allclose(model.predict([[0.5], [1.8], [2.5]]), [0.5, 0.2, -0.5], atol=0.1)


@pytest.mark.study
@pytest.mark.parametrize("cls", [MLPRegressor, MDNRegressor])
def test_many_targets_that_each_follow_one_input(cls):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(1200, 24))
    X = y + rng.normal(0, 0.15, y.shape)
    model = cls(random_state=0).fit(X[:700], y[:700])
    assert root_mean_squared_error(y[700:], model.predict(X[700:])) < 0.18


@pytest.mark.study
@pytest.mark.parametrize("standardize", [True, False])
def test_sparse_text_is_classified_as_well_as_by_logistic_regression(standardize):
    rng = np.random.default_rng(0)
    topics = np.exp(rng.normal(0, 0.4, (4, 3000))) / np.arange(10, 3010)
    y = rng.integers(4, size=2000)
    counts = rng.multinomial(50, (topics / topics.sum(1, keepdims=True))[y])
    X = TfidfTransformer().fit_transform(sparse.csr_array(counts))
    ours, theirs = (
        np.mean(model.fit(X[:1000], y[:1000]).predict(X[1000:]) == y[1000:])
        for model in (
            quick(MLPClassifier, max_iter="auto", standardize=standardize),
            LogisticRegression(),
        )
    )
    assert ours > theirs - 0.03 > 0.7


@pytest.fixture(scope="module")
def cubic():
    """A network alone is far from this polynomial's precision."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1400, 4))
    y = X[:, 0] * X[:, 1] * X[:, 2] + X[:, 3] ** 2 + rng.normal(0, 0.002, 1400)
    return X[:400], y[:400], X[400:], y[400:]


@pytest.mark.study
@pytest.mark.parametrize(
    "options", [{}, {"n_members": 2}, {"refit": True}, {"n_components": 1}]
)
def test_a_polynomial_is_fitted_nearly_as_well_as_by_the_polynomial(cubic, options):
    X, y, X_test, y_test = cubic
    peer = make_pipeline(PolynomialFeatures(3), BayesianRidge()).fit(X, y)
    weights = np.random.default_rng(0).uniform(0.9, 1.1, len(y))
    covered = []
    for seed in range(3):
        model = quick(MDNRegressor, max_iter=60, random_state=seed, **options)
        model.fit(X, y, weights)
        errors = [np.median(abs(m.predict(X_test) - y_test)) for m in (model, peer)]
        # The peer is the true form, which a kernel only approximates.
        assert errors[0] < 1.15 * errors[1]
        lower, upper = model.predict_interval(X_test).T
        covered.append((lower < y_test) & (y_test < upper))
    assert 0.85 < np.mean(covered) < 0.95


@pytest.mark.study
def test_correlated_bands_are_fitted_as_well_as_by_bayesian_ridge(data_folder):
    for seed, split in enumerate(splits(data_folder, "meats")):
        ours, theirs = (
            evaluate_regression(name, seed, split) for name in ("MDN", "polynomial")
        )
        assert ours["CRPS"] < theirs["CRPS"]


@pytest.mark.study
def test_a_model_built_on_the_polynomial_saves_trains_on_and_transfers(cubic):
    X, y, X_test, y_test = cubic
    given = {"X_val": X_test[:100], "y_val": y_test[:100]}
    model = quick(MLPRegressor, max_iter=60).fit(X, y, **given)
    assert uses_regression(model)
    score = model.score(*given.values())
    assert score > model.best_validation_score_  # That is the network's own.
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict(X_test), model.predict(X_test))

    child = quick(
        MLPRegressor,
        max_iter=60,
        pretrained=model.export_trunk(),
        blend_regression=True,
    )
    assert np.median(abs(child.fit(X, -y).predict(X_test) + y_test)) < 0.003
    loaded.set_params(warm_start=True).fit(X, y, **given)
    assert loaded.score(*given.values()) > score - 0.2
    for _ in range(60):  # The world has changed, and the network follows.
        model.partial_fit(X, y + X[:, 0])
    assert root_mean_squared_error(y_test + X_test[:, 0], model.predict(X_test)) < 0.1


@pytest.mark.study
def test_a_network_that_does_better_is_left_alone():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 2))
    y = np.sign(X[:, 0]) + rng.normal(0, 0.05, 600)
    model = quick(MDNRegressor, max_iter=100).fit(X, y)
    assert inspection.summary(model).network_share > 0.85
