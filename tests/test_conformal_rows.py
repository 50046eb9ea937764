"""Which rows calibrate, and how much each counts."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_mlp_mdn import ConformalRegressor, censored
from tests.spy import Spy, Truth, counts, zero_or_normal

SEEDS = range(3)
STANDARD_NORMAL = FrozenEstimator(Spy().fit([[0]], [0]))


def trained_on(X, y, seed=0, **params):
    return ConformalRegressor(Spy(), random_state=seed).fit(X, y, **params).estimator_


def half_width(y, **params):
    conformal = ConformalRegressor(STANDARD_NORMAL).fit(y[:, None], y, **params)
    return pickle.loads(pickle.dumps(conformal)).predict_interval([[0]])[0, 1]


def test_independent_rows_are_split_at_random():
    y = np.arange(101)
    expected, _ = train_test_split(y, test_size=0.2, random_state=0)
    assert_array_equal(trained_on(y[:, None], y).y_, np.sort(expected))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.coo_array,
        lambda X: pd.DataFrame({"x": X[:, 0], "text": X[:, 1].astype(str)}),
        lambda X: pl.DataFrame({"x": X[:, 0], "text": X[:, 1].astype(str)}),
        lambda X: [f"a document about {row}" for row in X],
    ],
)
def test_copies_stay_on_one_side(container, seed):
    rng = np.random.default_rng(seed)
    X, drawn = rng.normal(size=(100, 2)), rng.integers(100, size=300)
    X[::7, 0] = np.nan
    seen = trained_on(container(X[drawn]), drawn, seed).y_
    assert len(set(seen)) == int(0.8 * len(set(drawn)))
    assert len(seen) == np.isin(drawn, seen).sum()


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_that_are_equal_by_chance_are_split_like_any_others(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(2000, 3))
    for y in (rng.poisson(1 + X.sum(axis=1)), X @ [1, 2, 4]):
        seen = trained_on(X, y, seed).y_
        assert len(seen) == pytest.approx(1600, abs=5)
        assert seen.mean() == pytest.approx(y.mean(), abs=0.08)


@pytest.mark.parametrize("seed", SEEDS)
def test_groups_stay_on_one_side(seed):
    y = np.arange(200)
    groups = np.random.default_rng(seed).permutation(y % 20).astype(str)
    model = ConformalRegressor(make_pipeline(Spy()), random_state=seed)
    for name in ("groups", "spy__groups"):
        spy = model.fit(y[:, None], y, **{name: pd.Series(groups)}).estimator_[0]
        assert (len(set(spy.got_["groups"])), len(spy.y_)) == (16, 160)


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(Spy("last")),
        make_pipeline(Spy(TimeSeriesSplit())),
        GridSearchCV(make_pipeline(Spy()), {}, cv=TimeSeriesSplit(2)),
    ],
)
def test_in_time_order_the_last_rows_calibrate(estimator):
    y = np.arange(100)
    model = ConformalRegressor(estimator)
    for params, n_train in [({}, 80), ({"spy__groups": y // 30}, 90)]:
        fitted = model.fit(y[:, None], y, **params).estimator_
        spy = getattr(fitted, "best_estimator_", fitted)[0]
        assert_array_equal(spy.y_, y[:n_train])


def test_a_validation_set_as_long_as_X_stays_whole():
    y = np.arange(50)
    spy = trained_on(y[:, None], y, X_val=y[:, None], y_val=y)
    assert_array_equal(spy.got_["y_val"], y)


def test_rows_of_no_weight_and_the_weights_unit_change_nothing():
    y = np.random.default_rng(0).normal(size=100)
    keep = np.arange(100) % 3 > 0
    assert half_width(y, sample_weight=keep * 1e-9) == half_width(y[keep])
    assert_array_equal(
        trained_on(y[:, None], y, sample_weight=keep).y_,
        trained_on(y[keep, None], y[keep]).y_,
    )


def test_with_weights_the_weighted_share_is_covered():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        heavy = rng.random(2200) < 0.2
        y, weights = rng.normal(0, np.where(heavy, 2, 0.5)), np.where(heavy, 4.0, 1.0)
        inside = abs(y[200:]) <= half_width(y[:200], sample_weight=weights[:200])
        covered.append(np.average(inside, weights=weights[200:]))
    assert 0.895 < np.mean(covered) < 0.92


def test_a_group_counts_as_one_row():
    rng = np.random.default_rng(0)
    y = rng.normal(size=30)
    groups = np.repeat(np.arange(30), rng.integers(1, 20, 30))
    assert_allclose(half_width(y[groups], groups=groups), half_width(y))
    with pytest.warns(UserWarning, match="which by their groups or weights count as 8"):
        assert half_width(y[groups], groups=groups % 8) == np.inf


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0, 1], "one label for each"),
        ([None] + ["a", "b", "c"] * 3, "1 missing label"),
        ([0] * 10, r"1 group\(s\) leaves nothing to train on"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        trained_on(np.eye(10), np.arange(10), groups=groups)


@pytest.mark.study
@pytest.mark.parametrize("law", [counts, zero_or_normal])
@pytest.mark.parametrize("shift", [0, 1])
def test_sets_for_counts_and_point_masses_cover_each_row_left_out(law, shift):
    X = np.random.default_rng(0).normal(size=(30, 1))
    y, covered = law(X + shift).sample(1, 1)[:, 0], []
    for out in np.eye(30) == 1:
        conformal = ConformalRegressor(Truth(law)).conformalize(X[~out], y[~out])
        ((lower, upper),) = conformal.predict_interval(X[out], 0.8)
        (in_region,) = conformal.predict_region(X[out], 0.8).contains(y[out])
        covered.append([lower <= y[out][0] <= upper, in_region])
        assert lower >= 0
        assert law is not counts or lower % 1 == upper % 1 == 0
    # With counts no two rows' scores tie, so the coverage is exact.
    assert (np.sum(covered, axis=0) >= 24).all()
    assert law is not counts or (np.sum(covered, axis=0) == 24).all()


def test_a_censored_y_is_refused():
    conformal = ConformalRegressor(Spy())
    for method in (conformal.fit, conformal.conformalize):
        with pytest.raises(ValueError, match="cannot calibrate on a censored y"):
            method(np.eye(9), censored(np.zeros(9), np.arange(9)))
