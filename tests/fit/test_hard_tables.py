"""Tables whose inputs span orders of magnitude, or nearly repeat each other."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlp_mdn import (
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    inspection,
)

pytestmark = pytest.mark.study


def crps(draws, y):
    """Return the mean CRPS of equally weighted ``(rows, draws)``, sorted by row."""
    levels = (np.arange(draws.shape[1]) + 0.5) / draws.shape[1]
    errors = y[:, None] - draws
    return 2 * np.maximum(levels * errors, (levels - 1) * errors).mean()


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_sizes_that_span_orders_of_magnitude_are_fitted_as_by_a_ridge(regressor_class):
    leads, levels = [], (np.arange(50) + 0.5) / 50
    for seed in range(16):
        rng = np.random.default_rng(seed)
        table = rng.lognormal(0, 2.3, (650, 1)) * rng.lognormal(0, 0.2, (650, 4))
        (X, y), (X_new, y_new) = ((t[:, 1:], t[:, 0]) for t in np.split(table, [150]))
        ridge = make_pipeline(StandardScaler(), RidgeCV())
        residuals = np.quantile(y - cross_val_predict(ridge, X, y), levels)
        peer = ridge.fit(X, y).predict(X_new)[:, None] + residuals
        model = regressor_class(random_state=seed).fit(X, y)
        lead = crps(peer, y_new) - crps(model.predict_quantiles(X_new, levels), y_new)
        leads.append(lead / crps(np.quantile(y, levels)[None], y_new))
    assert np.mean(leads) > -0.05


@pytest.mark.parametrize("n_rows", [150, 600])
@pytest.mark.parametrize("noise", [0.2, 0.5])
@pytest.mark.parametrize("seed", [*range(8), 20])
def test_one_huge_size_that_x_explains_does_not_raise_the_small_means(
    n_rows, noise, seed
):
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, 2.3, (n_rows + 500, 1))
    sizes[0] = 6 * sizes[:n_rows].max()
    table = sizes * rng.lognormal(0, noise, (n_rows + 500, 4))
    X, y = table[:, 1:], table[:, 0]
    model = MDNRegressor(random_state=seed).fit(X[:n_rows], y[:n_rows])
    ridge = make_pipeline(StandardScaler(), RidgeCV()).fit(X[:n_rows], y[:n_rows])
    dist = model.predict_dist(X)
    predictions = dist.mean(), dist.median(), ridge.predict(X), X.mean(axis=1)
    of_mean, of_median, of_ridge, of_true_form = (
        np.median(np.abs(predicted - y)[n_rows:]) for predicted in predictions
    )
    assert of_mean < 2 * of_median
    assert of_mean < max(2 * of_true_form, of_ridge)


@pytest.mark.parametrize("n_readings", [150, 170, 380, 390, 500])
def test_a_decay_rate_is_read_from_many_noisy_readings(n_readings, seed):
    rng = np.random.default_rng(seed)
    rate, size = rng.uniform(0.5, 3, 2000), rng.uniform(0.5, 2, (2000, 1))
    X = size * np.exp(-np.outer(rate, np.linspace(0, 2, n_readings)))
    # This noise leaves the same information at any number of readings.
    X += rng.normal(0, 0.015 * (n_readings / 500) ** 0.5, X.shape)
    model = MDNRegressor(random_state=seed).fit(X[:1000], rate[:1000])
    errors = model.predict(X[1000:]) - rate[1000:]
    assert np.sqrt(np.mean(np.square(errors))) < 0.015


def test_a_smooth_spectrum_has_no_cliff_at_any_width(seed):
    rng = np.random.default_rng(seed)
    amounts = rng.normal(size=(900, 8))
    y = np.sin(amounts[:, 5]) + amounts[:, 4] * amounts[:, 3] + rng.normal(0, 0.1, 900)
    errors = []
    for width in 100, 380, 400:
        shapes = np.cos(np.outer(np.arange(8), np.linspace(0, np.pi, width)))
        X = amounts / 2 ** np.arange(8) @ shapes
        model = MDNRegressor(random_state=seed).fit(X[:600], y[:600])
        errors.append(np.median(np.abs(model.predict(X[600:]) - y[600:])))
    assert max(errors) < min(1.5 * min(errors), 0.25)


def test_the_difference_of_nearly_equal_inputs_is_found(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 1)) + rng.normal(0, 0.02, (600, 2))
    truth = 50 * (X[:, 0] - X[:, 1])
    model = MLPRegressor(random_state=seed).fit(X[:100], rng.normal(truth, 0.5)[:100])
    assert np.std(model.predict(X[100:]) - truth[100:]) < 0.2


@pytest.mark.parametrize(
    "labels", [["2016Q3", "2016Q4", "2017Q1"], ["99", "136A", "204"], ["9", "10", "11"]]
)
def test_labels_with_digits_are_labels(labels, seed):
    rng = np.random.default_rng(seed)
    codes, effects = rng.integers(3, size=300), np.array([0, 5, 1])
    X = pd.DataFrame({"label": np.array(labels)[codes]})
    model = MLPRegressor(random_state=seed).fit(X, rng.normal(effects[codes], 0.3))
    assert np.abs(model.predict(pd.DataFrame({"label": labels})) - effects).max() < 0.15


def test_row_numbers_and_rounded_numbers_get_no_warning(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"row": np.arange(400), "dose": rng.uniform(0, 6, 400).round(1)})
    model = MDNRegressor(random_state=seed).fit(X, rng.normal(np.sin(X["dose"]), 0.3))
    assert "row" in str(inspection.summary(model))


def test_a_long_tail_that_a_curve_explains_keeps_its_curve(regressor_class, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2000, 4))
    truth = 60 * np.maximum(X[:, 0] - 0.8, 0) + X[:, 1]
    model = regressor_class(random_state=seed).fit(
        X[:100], rng.normal(truth, 0.5)[:100]
    )
    assert np.std(model.predict(X[100:]) - truth[100:]) < 0.45


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_rare_symptoms_get_deviations_of_the_size_of_y(seed):
    """Most rows have no symptom and a y of exactly 0, which the kernel interpolates."""
    rng = np.random.default_rng(seed)
    symptoms = rng.poisson(1.5, (1150, 4)) * (rng.random((1150, 1)) < 0.3)
    X = np.c_[symptoms, rng.normal(size=(1150, 6))]
    y = symptoms[:, :2].sum(1) + symptoms.any(1) * rng.integers(-1, 2, 1150)
    model = MLPRegressor(random_state=seed).fit(X[:150], y[:150].clip(min=0))
    assert np.quantile(model.predict_dist(X[150:]).std(), 0.95) < 2.5 * y.std()


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_missing_size_is_not_as_uncertain_as_the_largest_sizes(seed):
    rng = np.random.default_rng(seed)
    balances = rng.lognormal(0, 4, (1300, 1)) * rng.choice([-1, 1], (1300, 1))
    table = balances * rng.lognormal(0, 0.1, (1300, 5))
    X, y = table[:, 1:], table[:, 0]
    X[rng.random(X.shape) < 0.02] = X[300:, 0] = np.nan
    model = MDNRegressor(random_state=seed).fit(X[:300], y[:300])
    lower, upper = model.predict_interval(X[300:]).T
    assert np.median(upper - lower) < np.quantile(np.abs(y), 0.9)
    assert np.mean((lower < y[300:]) & (y[300:] < upper)) >= 0.85


def test_a_kernel_finds_the_few_flags_that_decide_a_class_in_a_wide_table():
    """Weakly penalised linear terms would separate these rows, and hide the kernel."""
    losses = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, category = rng.normal(size=(1100, 40)), rng.integers(0, 6, 1100)
        X[:, :5], y = np.eye(6)[category, 1:], category == 0
        model = MLPClassifier(random_state=seed).fit(X[:100], y[:100])
        losses.append(-model.score(X[100:], y[100:]))
    assert np.median(losses) < 0.05  # A constant has 0.45.
