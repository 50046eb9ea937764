"""Smooth detail on small tables, and predictions where the rows show little."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score
from sklearn.metrics import root_mean_squared_error as rmse

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    inspection,
    metrics,
)
from sklearn_mlp_mdn.exceptions import DriftWarning
from tests.helpers import far_rows

pytestmark = [pytest.mark.study, pytest.mark.parametrize("seed", range(3))]


def coverage(model, X, y):
    with warnings.catch_warnings(action="ignore", category=DriftWarning):
        return metrics.interval_coverage(y, model.predict_dist(X))


@pytest.mark.parametrize("cls", [MDNRegressor, MLPRegressor])
def test_a_gap_is_covered_and_the_rows_beside_it_stay_sharp(cls, seed):
    rng = np.random.default_rng(seed)
    x, gap = (
        rng.random((400, 1)) + rng.choice([0, 3], (400, 1)),
        rng.uniform(1, 3, (500, 1)),
    )
    model = cls(random_state=seed).fit(x, rng.normal(np.sin(3 * x[:, 0]), 0.1))
    assert coverage(model, gap, rng.normal(np.sin(3 * gap[:, 0]), 0.1)) > 0.75
    assert model.predict(x, return_std=True)[1].mean() < 0.115


@pytest.mark.parametrize("curve", [np.log, np.sqrt])
def test_a_steep_curve_is_covered_below_a_skewed_input(regressor_class, curve, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.lognormal(size=200), rng.normal(size=200)]
    y = rng.normal(curve(X[:, 0]) + X[:, 1], 0.01)
    model = regressor_class(random_state=seed).fit(X, y)
    below = X[:, 0].min() * np.array([0.9, 0.7, 0.5])
    mean, std = model.predict(np.c_[below, np.zeros(3)], return_std=True)
    assert (np.abs(mean - curve(below)) < 3 * std).all()
    # It is no wider than the curve's fall from the edge, plus a few times the noise.
    assert (std < curve(X[:, 0].min()) - curve(below) + 0.03).all()


def test_a_broken_correlation_is_drift_and_fresh_rows_are_not(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 1)) + rng.normal(0, 0.05, (1500, 2))
    model = MDNRegressor(random_state=seed).fit(
        X[:500], rng.normal(X[:500].prod(axis=1), 0.1)
    )
    with pytest.warns(DriftWarning, match="unlike the training rows"):
        model.predict(X * [1, -1])
    with warnings.catch_warnings(action="error"):
        for batch in X[500:], *np.split(X[500:], 100):
            model.predict(batch)


def test_a_new_label_and_a_first_gap_widen_by_what_their_column_adds(
    regressor_class, seed
):
    rng = np.random.default_rng(seed)
    effects, level, (x, idle) = (
        rng.normal(size=930),
        rng.integers(30, size=900),
        rng.normal(size=(2, 900)),
    )
    effects[:30] /= effects[:30].std()
    X = pd.DataFrame({"level": [f"a{i}" for i in level], "x": x, "idle": idle})
    y = rng.normal(effects[level] + x, 0.3)
    model = regressor_class(random_state=seed).fit(X, y)
    assert (
        0.8
        < coverage(model, X.assign(level="new"), y - effects[level] + effects[30:])
        < 0.97
    )
    assert 0.85 < coverage(model, X.assign(x=np.nan), y) < 0.95
    assert model.predict(X[:1].assign(idle=np.nan), return_std=True)[1] < 0.36


def test_a_first_gap_softens_a_probability(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 2))
    model = MLPClassifier(random_state=seed).fit(X, rng.logistic(X @ [1, 3]) > 0)
    known, unknown = model.predict_proba([[2, 0], [2, np.nan]])[:, 1]
    # The true probabilities are 0.88 and 0.72.
    assert known > 0.82
    assert unknown == pytest.approx(0.72, abs=0.06)


def test_counts_grow_as_the_rows_show(seed):
    rng, model = (
        np.random.default_rng(seed),
        HeteroscedasticRegressor(family="negative_binomial", random_state=seed),
    )
    x = rng.uniform(0, 10, (600, 1))
    lower, upper = (
        model.fit(x, rng.poisson(2 + 3 * x[:, 0])).predict_interval([[20], [50]]).T
    )
    with pytest.warns(DriftWarning):
        model.predict([[40], [50]])
    assert (lower < [62, 152]).all()
    assert (upper > [62, 152]).all()
    assert upper[1] < 1000
    growing = model.fit(x, rng.poisson(np.exp(0.3 * x[:, 0]))).predict([[15]])
    assert growing == pytest.approx(np.exp(4.5), rel=0.25)


def test_a_factorial_keeps_its_interaction(seed):
    X = np.array([*product([-1, 1], repeat=4)])
    truth = 5 * X[:, 0] + 4 * X[:, 1] + 6 * X[:, 0] * X[:, 1]
    y = np.random.default_rng(seed).normal(truth, 0.5)
    assert (
        rmse(truth, HeteroscedasticRegressor(random_state=seed).fit(X, y).predict(X))
        < 1
    )


@far_rows
def test_a_design_is_covered_between_its_levels(seed):
    rng = np.random.default_rng(seed)
    X = np.vstack([[*product([-1, 0, 1], repeat=3)], rng.uniform(-1, 1, (500, 3))])
    y = rng.normal(X[:, 0] * (1 - X[:, 2]) + X[:, 1] ** 2 + X[:, 2] ** 2 / 2, 0.1)
    model = MDNRegressor(random_state=seed).fit(X[:27], y[:27])
    assert coverage(model, X[27:], y[27:]) > 0.8
    assert rmse(y[27:], model.predict(X[27:])) < 0.15


def test_a_product_of_four_is_found(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (1300, 4))
    y = rng.normal(4 * X.prod(axis=1), 0.05)
    model = HeteroscedasticRegressor(random_state=seed).fit(X[:300], y[:300])
    assert r2_score(y[300:], model.predict(X[300:])) > 0.9


@pytest.mark.parametrize(
    ("n_cycles", "n_rows", "noise"), [(7, 400, 0.3), (10.3, 400, 0.45), (40, 600, 0.1)]
)
def test_many_cycles_are_followed(n_cycles, n_rows, noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows + 500, 1))
    truth = np.sin(2 * np.pi * n_cycles * x[:, 0])
    model = MDNRegressor(random_state=seed).fit(
        x[:n_rows], rng.normal(truth[:n_rows], noise)
    )
    assert rmse(truth[n_rows:], model.predict(x[n_rows:])) < max(0.1, 0.4 * noise)


@pytest.mark.parametrize("kind", ["class", "count"])
@pytest.mark.filterwarnings("ignore:Training reached max_iter")
def test_the_kernel_serves_other_likelihoods(kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2300, 3))
    truth = np.sin(3 * X[:, 0]) * np.cos(3 * X[:, 1])
    model, y = MLPClassifier(), rng.logistic(5 * truth) > 0
    if kind == "count":
        model, y = (
            HeteroscedasticRegressor(family="poisson"),
            rng.poisson(np.exp(1 + truth)),
        )
    # One short step leaves the regression to itself.
    model.set_params(max_iter=1, batch_size=300, random_state=seed).fit(
        X[:300], y[:300]
    )
    found = (
        model.decision_function(X[300:])
        if kind == "class"
        else np.log(model.predict(X[300:]))
    )
    assert np.corrcoef(found, truth[300:])[0, 1] > 0.85


def test_a_kernel_does_not_recall_declared_groups(seed):
    rng = np.random.default_rng(seed)
    group = np.arange(3000) // 10
    X = np.column_stack([rng.normal(size=(300, 2))[group], rng.normal(size=3000)])
    y = rng.normal(X[:, 2] + rng.normal(size=300)[group], 0.2)
    model = MLPRegressor(random_state=seed).fit(X[:500], y[:500], groups=group[:500])
    assert coverage(model, X[500:], y[500:]) > 0.8


@far_rows
def test_a_network_that_beats_the_regression_widens_in_an_empty_corner(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (2000, 3))
    y = np.abs(X[:, 0] * X[:, 1] + X[:, 2]) + np.sign(X[:, 2]) * X[:, 0]
    y, is_left_out = rng.normal(y, 0.02), (X[:, :2] > 0.5).all(axis=1)
    rows = np.flatnonzero(~is_left_out)[:800]
    model = MLPRegressor(random_state=seed).fit(X[rows], y[rows])
    std = model.predict(X, return_std=True)[1]
    assert np.median(std[is_left_out]) > 1.35 * np.median(std[~is_left_out])
    assert np.median(std[~is_left_out]) < 1.05 * model.noise_scale_


@pytest.mark.parametrize("curve", [np.positive, np.sign])
def test_a_missing_rare_flag_widens_by_what_the_flag_adds(curve, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.random(2000) < 0.04, rng.normal(size=2000)]
    y = 20 * X[:, 0] + 3 * curve(X[:, 1]) + rng.normal(size=2000)
    model = MLPRegressor(random_state=seed).fit(X, y)
    deviation = model.predict_dist([[np.nan, 1]]).std()[0]
    assert deviation == pytest.approx(np.hypot(1, 20 * X[:, 0].std()), rel=0.3)


@pytest.mark.parametrize("curve", [np.abs, lambda x: np.cos(2 * x)])
def test_a_missing_value_is_covered_where_the_median_input_is_atypical(curve, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 2))
    y = rng.normal(curve(X[:, 0]) + X[:, 1], 0.1)
    model = MDNRegressor(random_state=seed).fit(X[:500], y[:500])
    # The errors all have one sign, so a centred interval covers a little under 90%.
    assert coverage(model, X[500:] * [np.nan, 1], y[500:]) > 0.8


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
@pytest.mark.parametrize("column", [0, 1])
def test_without_its_start_or_end_a_duration_is_like_any_other(
    regressor_class, column, seed
):
    rng = np.random.default_rng(seed)
    start, duration = rng.uniform(0, 1000, 1500), rng.normal(20, 3, 1500)
    X, y = np.c_[start, start + duration], rng.normal(duration, 0.3)
    model = regressor_class(random_state=seed).fit(X[:500], y[:500])
    X[:, column] = np.nan
    dist = model.predict_dist(X[500:])
    assert model.predict(X[500:]) == pytest.approx(dist.mean())
    assert rmse(y[500:], dist.mean()) < 1.1 * y.std()
    assert np.median(dist.std()) == pytest.approx(y.std(), rel=0.25)


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_a_missing_factor_widens_large_rows_more_than_small_ones(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    y = np.exp(1.2 * X[:, 0]) * rng.normal(5 + X[:, 1], 0.3)
    model = MDNRegressor(random_state=seed).fit(X, y)
    small, large = model.predict([[-1, np.nan], [1, np.nan]], return_std=True)[1]
    assert large > 2 * small  # The true ratio is 11.


def test_a_y_of_mostly_zeros_does_not_make_fresh_rows_unfamiliar(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(600, 4))
    X[:, 0] = (X[:, 0] > 0.4) * rng.lognormal(0, 1, 600)
    y = X[:, 0] * rng.lognormal(0, 0.7, 600)
    model = MLPRegressor(random_state=seed).fit(X[:100], y[:100])
    assert np.mean(inspection.unfamiliarity(model, X[100:]) > 0.95) < 0.15
    assert metrics.interval_coverage(y[100:], model.predict_dist(X[100:])) > 0.8
