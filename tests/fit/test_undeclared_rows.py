"""Rows that are related, or that repeat, with no option to say so."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from sklearn_mlp_mdn import (
    ConformalRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    metrics,
)
from sklearn_mlp_mdn.exceptions import DataWarning
from tests.helpers import quick, short_fits

pytestmark = [pytest.mark.study, short_fits]
SEEDS = range(3)


def coverage(model, X, y):
    return metrics.interval_coverage(y, model.predict_dist(X))


def series(n, rng):
    shocks = rng.normal(0, 0.2, (n + 300, 5))
    values = signal.lfilter([1], [1, -0.98], shocks, axis=0)[300:]
    X = values[:, :3]
    return X, np.sin(X[:, 0]) + X[:, 1] + values[:, 3] + shocks[300:, 4]


def panel(n, rng, size=8):
    group = np.arange(n) // size
    X = np.c_[rng.normal(size=(n, 4))[group], rng.normal(size=n)]
    return X, X[:, 0] + X[:, 4] + rng.normal(rng.normal(size=n)[group], 0.3)


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
@pytest.mark.parametrize(("make", "least"), [(series, 0.8), (panel, 0.85)])
@pytest.mark.parametrize("cls", [MDNRegressor, MLPRegressor])
def test_related_neighbours_do_not_narrow_the_intervals(cls, make, least):
    covered = []
    for seed in range(4):
        X, y = make(2960, np.random.default_rng(seed))
        model = cls(random_state=seed).fit(X[:960], y[:960])
        covered.append(coverage(model, X[960:], y[960:]))
    assert least < np.mean(covered) < 0.96


@pytest.mark.parametrize("seed", SEEDS)
def test_conformal_sets_cover_new_groups(seed):
    X, y = panel(3200, np.random.default_rng(seed))
    model = ConformalRegressor(
        MLPRegressor(max_iter=40, random_state=0), random_state=0
    )
    lower, upper = model.fit(X[:1200], y[:1200]).predict_interval(X[1200:]).T
    assert np.mean((lower < y[1200:]) & (y[1200:] < upper)) > 0.78


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("cls", [MDNRegressor, MLPClassifier])
def test_a_sorted_table_is_not_harmed(cls, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3600, 3))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + X[:, 2] + rng.normal(0, 0.4, 3600)
    y = np.digitize(y, [-0.5, 0.5]) if cls is MLPClassifier else y
    orders = (
        np.arange(600),
        np.argsort(y[:600]),
        np.argsort(X[:600, 0]),
        np.lexsort((X[:600, 2], y[:600] > 0.5)),
    )
    shuffled, *others = (
        cls(random_state=seed).fit(X[rows], y[rows]).score(X[600:], y[600:])
        for rows in orders
    )
    assert min(others) > shuffled - 0.05


@pytest.mark.parametrize("seed", SEEDS)
def test_five_groups_give_a_warning(seed):
    X, y = panel(1000, np.random.default_rng(seed), size=200)
    with pytest.warns(DataWarning, match="only 5 groups"):
        quick(MDNRegressor).fit(X, y, groups=np.arange(1000) // 200)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_class_that_one_column_fixes_is_learnt(seed):
    rng = np.random.default_rng(seed)
    level = np.arange(3000) % 300 if seed else rng.integers(300, size=3000)
    X = pd.DataFrame({"product": [f"item {i}" for i in level]})
    y = rng.integers(4, size=300)[level]
    model = MLPClassifier(random_state=seed, early_stopping=seed != 2, max_iter=40)
    assert np.mean(model.fit(X, y).predict(X) == y) > 0.995


@pytest.mark.parametrize("seed", SEEDS)
def test_rounded_values_in_four_cells_have_their_deviation(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(1500, 2))
    y = rng.normal(X @ [30, 50], 2).round()
    assert 0.85 < coverage(MDNRegressor(random_state=seed).fit(X, y), X, y) < 0.97
    model = MDNRegressor(random_state=seed).fit(X, y, groups=np.arange(1500))
    dist = model.predict_dist([[0, 0], [0, 1], [1, 1]])
    assert_allclose(dist.std(), 2, atol=0.25)


@pytest.mark.filterwarnings("ignore:Components have collapsed")
@pytest.mark.parametrize("seed", SEEDS)
def test_list_prices_are_covered_and_groups_give_their_means(seed):
    rng = np.random.default_rng(seed)
    prices, product = rng.uniform(10, 100, 30).round(2), rng.integers(30, size=2000)
    X = pd.DataFrame({"product": pd.Categorical(product)})
    y = prices[product] * np.where(rng.random(2000) < 0.1, 0.8, 1)
    # The table cannot be told from a resample of its 60 distinct rows.
    assert coverage(MDNRegressor(random_state=seed).fit(X, y), X, y) > 0.85
    model = MDNRegressor(random_state=seed).fit(X, y, groups=np.arange(2000))
    assert np.abs(model.predict(X) - 0.98 * prices[product]).mean() < 0.75


def test_conformal_calibration_takes_a_lookup_for_data():
    rng = np.random.default_rng(0)
    product = rng.integers(60, size=1000)
    X = pd.DataFrame({"product": [f"item {i}" for i in product]})
    y = rng.normal(size=60)[product]
    model = ConformalRegressor(MLPRegressor(random_state=0), random_state=0).fit(X, y)
    assert model.n_calibration_ == 200
    assert np.abs(model.predict(X) - y).max() < 0.1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_high_dose_is_no_code(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([0.0, 1, 2, 5, 100], 500)
    model = MDNRegressor(random_state=seed).fit(
        x[:, None], rng.normal(10 * x / (x + 3), 0.3)
    )
    doses = np.array([99.0, 100, 101, 50])
    errors = np.abs(model.predict(doses[:, None]) - 10 * doses / (doses + 3))
    assert (errors < [0.3, 0.3, 0.3, 2]).all()
