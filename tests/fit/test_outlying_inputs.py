"""A few values of X that lie far from all the others, by mistake or not."""

import numpy as np
import pytest

from sklearn_mlp_mdn import MLPClassifier

pytestmark = pytest.mark.study


@pytest.mark.parametrize("factor", [10, 100, -1000])
def test_a_mistyped_input_does_not_harm_the_other_rows(regressor_class, factor, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(20, 60, (1300, 2))
    truth = X[:, 0] / 4 + 3 * np.sin(X[:, 1] / 5)
    y = rng.normal(truth)
    X[0, 0] *= factor
    model = regressor_class(random_state=seed).fit(X[:300], y[:300])
    mean, std = model.predict(X[300:], return_std=True)
    assert np.median(np.abs(mean - truth[300:])) < 0.25
    assert np.median(std) == pytest.approx(1, abs=0.25)


def test_a_mistyped_input_does_not_harm_a_classifier(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(20, 60, (1300, 2))
    y = rng.logistic(X[:, 0] / 4 - 10) > 0
    clean = MLPClassifier(random_state=seed).fit(X[:300], y[:300])
    X[np.argmin(y), 0] *= 100
    model = MLPClassifier(random_state=seed).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > clean.score(X[300:], y[300:]) - 0.05


@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
@pytest.mark.parametrize("factor", [10, 100])
def test_a_row_that_is_large_in_x_and_y_is_predicted(regressor_class, factor, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(20, 60, (1300, 2))
    X[0, 0] = 60 * factor
    truth = X[:, 0] / 4 + X[:, 1] / 10
    model = regressor_class(random_state=seed).fit(X[:300], rng.normal(truth)[:300])
    assert model.predict(X[:1]) == pytest.approx(truth[0], rel=0.1)
    assert np.median(np.abs(model.predict(X[300:]) - truth[300:])) < 0.25


@pytest.mark.parametrize("level", [10, 5])
def test_a_few_far_rows_off_the_trend_are_learnt(regressor_class, level, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (1000, 2))
    truth = X[:, 0] + X[:, 1] / 2
    X[:6, 0], truth[:6] = rng.uniform(200, 400, 6), level + X[:6, 1] / 2
    model = regressor_class(random_state=seed).fit(X, rng.normal(truth))
    errors = np.abs(model.predict(X) - truth)
    assert errors[:6].mean() < 1.5
    assert errors[6:].mean() < 0.2


def test_a_few_far_rows_of_a_rare_class_are_learnt(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (1000, 3))
    X[:6, 0] = rng.uniform(200, 400, 6)
    y = (rng.random(1000) < 0.02) | (X[:, 0] > 100)
    probabilities = MLPClassifier(random_state=seed).fit(X, y).predict_proba(X)[:, 1]
    assert probabilities[:6].mean() > 0.5
    assert probabilities[6:].mean() < 0.04
