import numpy as np
import pytest
from mapie.regression import SplitConformalRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_mlp_mdn import (
    ConformalRegressor,
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPRegressor,
)
from sklearn_mlp_mdn.datasets import make_robot_arm
from tests.helpers import bimodal, hetero, quick, short_fits

pytestmark = short_fits


def inside(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@pytest.fixture(params=["fitted", "underfitted"])
def frozen(request, two_branch_model):
    if request.param == "fitted":
        return FrozenEstimator(two_branch_model)
    return FrozenEstimator(quick(MDNRegressor, max_iter=1).fit(*hetero(100)))


def shares_covered(frozen, X, y, is_test):
    """Calibrate on the other rows; return the interval's and the region's coverage."""
    conformal = ConformalRegressor(frozen).fit(X[~is_test], y[~is_test])
    X, y = X[is_test], y[is_test]
    in_interval = inside(conformal.predict_interval(X), y)
    return in_interval.mean(), conformal.predict_region(X).contains(y).mean()


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([ConformalRegressor(quick(MLPRegressor, max_iter=3))])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.study
def test_mean_coverage_is_within_its_bounds(frozen):
    is_test = np.arange(125) >= 25
    covered = [shares_covered(frozen, *bimodal(125, s), is_test) for s in range(1, 201)]
    mean, error = np.mean(covered, axis=0), np.std(covered, axis=0) / np.sqrt(200)
    assert (mean > 0.9 - 2 * error).all()
    assert (mean < 0.9 + 1 / 26 + 2 * error).all()


def test_each_row_left_out_in_turn_gives_the_exact_coverage(frozen):
    X, y = bimodal(26, seed=1)
    covered = [shares_covered(frozen, X, y, is_test) for is_test in np.eye(26) == 1]
    assert_array_equal(np.sum(covered, axis=0), np.ceil(0.9 * 26))


def test_the_region_is_far_shorter_than_the_interval(two_branch_model):
    conformal = ConformalRegressor(two_branch_model).conformalize(*bimodal(500, seed=1))
    X, y = bimodal(500, seed=2)
    region = conformal.predict_region(X)
    assert region.size.mean() < np.diff(conformal.predict_interval(X)).mean() / 4
    assert_array_equal(
        region.contains(y),
        [inside(p, v).any() for p, v in zip(region.intervals, y, strict=True)],
    )


def test_too_few_rows_give_an_unbounded_answer(two_branch_model):
    X, y = bimodal(9, seed=1)
    conformal = ConformalRegressor(two_branch_model)
    assert np.isfinite(conformal.conformalize(X, y).predict_interval(X, 0.9)).all()
    conformal.conformalize(X[:8], y[:8])
    with pytest.warns(UserWarning, match="at least 9 calibration rows"):
        assert_array_equal(conformal.predict_interval(X[:1], 0.9), [[-np.inf, np.inf]])
    with pytest.warns(UserWarning, match="unbounded"):
        assert_array_equal(
            conformal.predict_region(X[:1], 0.9).intervals, [[[-np.inf, np.inf]]]
        )


@pytest.mark.study
def test_a_pipeline_with_several_targets():
    X, y = make_robot_arm(3000, random_state=0)
    conformal = ConformalRegressor(
        make_pipeline(StandardScaler(), quick(MDNRegressor, target_support="real")),
        calibration_fraction=0.4,
        random_state=0,
    )
    with pytest.raises(NotFittedError):
        conformal.conformalize(X, y)
    conformal.fit(X[:2000], y[:2000])
    assert conformal.n_calibration_ == 800
    assert conformal.predict(X).shape == y.shape
    assert_allclose(
        inside(conformal.predict_interval(X[2000:], 0.8), y[2000:]).mean(0),
        0.8,
        atol=0.06,
    )
    assert conformal.predict_region(X[2000:], 0.8).contains(
        y[2000:]
    ).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(
    ("estimator_class", "score"),
    [
        (MLPRegressor, "absolute"),
        (HeteroscedasticRegressor, "std_normalized"),
        (MDNRegressor, "std_normalized"),
    ],
)
def test_mapie_accepts_the_regressors(estimator_class, score):
    X, y = hetero(3000)
    mapie = SplitConformalRegressor(
        quick(estimator_class).fit(X[:1000], y[:1000]), 0.9, score
    )
    _, intervals = mapie.conformalize(X[1000:2000], y[1000:2000]).predict_interval(
        X[2000:]
    )
    assert inside(intervals[..., 0], y[2000:]).mean() == pytest.approx(0.9, abs=0.04)


def test_heavy_tails_in_several_targets_leave_the_region_bounded():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1500, 1)), rng.standard_t(4, (1500, 2))
    model = quick(HeteroscedasticRegressor).fit(X[:750], y[:750])
    conformal = ConformalRegressor(model).conformalize(X[750:], y[750:])
    assert conformal.predict_region(X[750:], 0.995).contains(y[750:]).mean() >= 0.995
    assert not conformal.predict_region(X[:1], 0.995).contains([1e3, 1e3])
    with pytest.warns(UserWarning, match="no probability at all"):
        conformal.conformalize(X[:30], y[:30] + 1e3).predict_interval(X[:1])


def test_the_calibrated_model_is_the_one_that_was_given():
    X, y = hetero(200)
    model = quick(MLPRegressor).fit(X, y)
    conformal = ConformalRegressor(FrozenEstimator(model)).fit(X, y)
    before = conformal.predict_interval(X)
    model.fit(X, y + 100)
    assert_array_equal(conformal.predict_interval(X), before)
    conformal.set_params(estimator=model).conformalize(X, y + 100)
    assert_array_equal(conformal.predict(X), model.predict(X))
