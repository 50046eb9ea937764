"""A few values of y that lie far from all the others."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPRegressor,
    inspection,
    metrics,
)
from sklearn_mlp_mdn.exceptions import DataWarning
from tests.helpers import far_rows, quick, short_fits, table

pytestmark = short_fits


@pytest.mark.study
@pytest.mark.parametrize("n_flagged", [2, 3, 5, 6, 20])
@pytest.mark.parametrize("has_detail", [False, True])
@far_rows
def test_rare_days_that_a_flag_explains_are_predicted(
    regressor_class, n_flagged, has_detail, seed
):
    rng = np.random.default_rng(seed)
    X = np.c_[np.arange(365) < n_flagged, rng.normal(size=(365, 2))]
    truth = 100 + 400 * X[:, 0] + 10 * has_detail * np.sign(X[:, 1] * X[:, 2])
    model = regressor_class(random_state=seed).fit(X, rng.normal(truth, 4))
    usual, flagged = (model.predict(np.c_[np.full(365, on), X[:, 1:]]) for on in (0, 1))
    assert usual.mean() == pytest.approx(100, abs=2)
    assert flagged.mean() == pytest.approx(500, abs=25)


@pytest.mark.study
@pytest.mark.parametrize("rows", [[17], [3, 140, 422]])
@pytest.mark.parametrize("first_seed", [0, 3])
def test_a_few_values_that_dwarf_the_rest_are_named(rows, first_seed, seed):
    seed += first_seed
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 2))
    y = rng.normal(10 + X[:, 0], 0.5)
    y[rows] = 99999
    with pytest.warns(DataWarning, match=f"{str(rows)[1:-1]}, counted from 0.*99999"):
        HeteroscedasticRegressor(max_iter=2).fit(X[:500], y[:500])
    with pytest.warns(DataWarning, match=f"{str(rows)[1:-1]}, counted from 0.*99999"):
        model = MDNRegressor(random_state=seed).fit(X[:500], y[:500])
    lower, median, upper = model.predict_quantiles(X[500:], [0.05, 0.5, 0.95]).T
    assert np.abs(median - 10 - X[500:, 0]).mean() < 0.12
    assert 0.85 < np.mean((lower < y[500:]) & (y[500:] < upper)) < 0.97
    assert np.quantile(upper - lower, 0.98) < 3


@pytest.mark.study
def test_a_gross_error_in_a_positive_y_does_not_move_the_medians(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 3, (800, 1))
    truth = 2 + np.sin(6 * X[:, 0])
    y = rng.normal(truth, 0.2)
    y[0] = 1e6
    with pytest.warns(DataWarning, match=r"row\(s\) 0,"):
        model = MDNRegressor(random_state=seed).fit(X, y)
    assert abs(np.mean(model.predict_dist(X).median() - truth)) < 0.025


@pytest.mark.study
@pytest.mark.parametrize("cls", [MLPRegressor, HeteroscedasticRegressor])
@pytest.mark.parametrize("period", [250, 50])
@pytest.mark.parametrize("factor", [300, -300])
@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
def test_rare_large_claims_count_in_one_gaussian_s_total(cls, factor, period, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    y = rng.lognormal(7 + 0.2 * X[:, 0], 0.2) * np.where(
        np.arange(2000) % period, 1, factor
    )
    model = cls(random_state=seed).fit(X, y)
    # Negative values nearly cancel the others, whose mean is 1,100.
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.01, abs=11)


@pytest.mark.study
def test_skewed_noise_does_not_pull_one_gaussian_s_mean_to_the_median(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    noise = (rng.lognormal(0, 1, 2000) - np.exp(0.5)) * np.exp(X[:, 0] / 2)
    y = 3 * np.sin(2 * X[:, 0]) * X[:, 1] + noise
    errors = HeteroscedasticRegressor(random_state=seed).fit(X, y).predict(X) - y
    assert abs(errors.mean()) < 2 * stats.sem(errors)


@pytest.mark.study
@pytest.mark.parametrize("factor", [300, -300])
def test_rare_large_values_count_and_do_not_widen_a_mixture(factor, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 2))
    plain = rng.lognormal(7 + 0.2 * X[:, 0], 0.2)
    y = plain * np.where(np.arange(2000) % 250, 1, factor)
    with pytest.warns(DataWarning, match="0, 250, 500"):
        model = MDNRegressor(random_state=seed).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(y.mean(), abs=0.02 * plain.mean())
    without = MDNRegressor(random_state=seed).fit(X, plain)
    levels = [0.05, 0.5, 0.95]
    ratios = model.predict_quantiles(X, levels) / without.predict_quantiles(X, levels)
    assert_allclose(np.median(ratios, axis=0), 1, atol=0.03)
    far = model.predict_quantiles(X[:5], 0.999 if factor > 0 else 0.001)
    assert (far / factor > 500).all()


@pytest.mark.study
@pytest.mark.parametrize(("size", "share"), [(1e5, 0.03), (-1e3, 0.01)])
def test_a_rare_large_group_is_predicted(regressor_class, seed, size, share):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=2000), rng.random(2000) < share])
    y = X[:, 0] + rng.normal(size=2000) + size * X[:, 1]
    model = regressor_class(random_state=seed).fit(X, y)
    predicted, std = model.predict(X, return_std=True)
    assert np.median(std) == pytest.approx(1, abs=0.1)
    errors, is_flagged = np.abs(predicted - X[:, 0] - size * X[:, 1]), X[:, 1] == 1
    assert errors[is_flagged].mean() < 0.02 * abs(size)
    assert errors[~is_flagged].mean() < 0.5


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
def test_outliers_that_nothing_explains_leave_the_scale_alone(seed):
    X, y = table(MDNRegressor, 1000, seed)
    wrong = np.where(
        np.random.default_rng(seed).random(1000) < 0.03, 1e5 * X[::-1, 0], 0
    )
    model = quick(MDNRegressor, family="student_t", max_iter=40).fit(X, y + wrong)
    assert np.abs(model.predict_quantiles(X, 0.5) - y).mean() < 0.35


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
@far_rows
def test_one_far_value_in_a_corner_of_x_is_not_taken_for_signal(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1100, 2))
    y = rng.normal(X[:, 0], 0.5)
    y[np.argmax(X[:100, 0] * X[:100, 1])] += 300
    model = MDNRegressor(random_state=seed).fit(X[:100], y[:100])
    assert np.abs(model.predict_quantiles(X[100:], 0.5) - X[100:, 0]).mean() < 1


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
@far_rows
@pytest.mark.parametrize("seed", range(10))
def test_a_gross_error_beside_a_huge_idle_input_does_not_move_the_medians(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=1500), rng.lognormal(0, 2.3, 1500)]
    y = rng.normal(10 + X[:, 0], 0.5)
    y[np.argsort(-X[:500, 1])[seed % 3]] = 99999
    model = MDNRegressor(random_state=seed).fit(X[:500], y[:500])
    lower, median, upper = model.predict_quantiles(X[500:], [0.05, 0.5, 0.95]).T
    assert np.abs(median - 10 - X[500:, 0]).mean() < 0.25  # Half of the noise.
    assert 0.85 < np.mean((lower < y[500:]) & (y[500:] < upper)) < 0.97


@pytest.mark.study
@pytest.mark.parametrize("cls", [MDNRegressor, HeteroscedasticRegressor])
@pytest.mark.filterwarnings("ignore:Components have collapsed")
def test_a_regression_that_reaches_one_far_value_does_not_bind_the_network(cls, seed):
    rng = np.random.default_rng(seed)
    z, u, flag = rng.normal(size=1400), rng.random(1400), rng.random(1400) < 0.04
    X = np.c_[flag, np.exp(z), u]
    y = np.exp((4 * flag * (u - 0.5) - 0.8 * z + u / 2).clip(-2.5))
    model = cls(random_state=seed).fit(X[:1000], y[:1000])
    assert metrics.crps(y[1000:], model.predict_dist(X[1000:])) < 0.1 * y.std()
    reported = inspection.summary(model).held_out["model"]
    assert reported == pytest.approx(model.score(X[1000:], y[1000:]), abs=1.5)


def long_tail(seed):
    """Return X, a y that spans five orders of magnitude, and its true median."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1400, 2))
    truth = np.exp((2 * X[:, 0]).clip(-6, 6))
    return X, truth * rng.lognormal(0, 0.02, 1400), truth


@pytest.mark.study
@pytest.mark.parametrize("seed", range(5))
def test_a_long_tail_without_a_gap_is_left_to_the_network(seed):
    X, y, truth = long_tail(seed)
    model = MDNRegressor(random_state=seed).fit(X[:1000], y[:1000])
    dist = model.predict_dist(X[1000:])
    assert np.median(np.abs(dist.mean() / truth[1000:] - 1)) < 0.03
    assert np.median(np.abs(dist.median() / truth[1000:] - 1)) < 0.015


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
@far_rows
def test_a_gross_error_beyond_a_long_tail_does_not_move_the_medians(seed):
    X, y, truth = long_tail(seed)
    y[0] = 1e6
    model = MDNRegressor(random_state=seed).fit(X[:1000], y[:1000])
    medians = model.predict_quantiles(X[1000:], 0.5)
    assert np.median(np.abs(medians / truth[1000:] - 1)) < 0.05


@pytest.mark.study
@pytest.mark.parametrize("slopes", [(0.4, 0), (0.4, -0.4)])
def test_a_kernel_does_not_swing_between_noiseless_rows(slopes, seed):
    X = np.random.default_rng(seed).normal(size=(4500, 2))
    y = np.exp((0.8 * X[:, 0] * X[:, 1] + X @ slopes).clip(-5, 5))
    model = MLPRegressor(random_state=seed).fit(X[:2500], y[:2500])
    assert np.abs(model.predict(X[2500:])).max() < 3 * y.max()


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_predicted_outliers_leave_a_rare_point_mass_rare_in_unknown_rows(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.arange(600) < 5, rng.normal(size=600)]
    is_zero = (rng.logistic(2 * X[:, 1] - 4) > 0) & (X[:, 0] == 0)
    y = rng.normal(100 + 40_000 * X[:, 0], 4) * ~is_zero
    model = MDNRegressor(random_state=seed).fit(X, y)
    assert model.predict_dist([[0, np.nan]]).pmf(0) < 1.2 * is_zero.mean()


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
@pytest.mark.parametrize("n_rare", [10, 20, 40])
@pytest.mark.parametrize("spread", [0.3, 0.7])
def test_a_rare_label_with_a_large_and_noisy_y_gets_its_own_mean(n_rare, spread, seed):
    rng = np.random.default_rng(seed)
    is_rare, x = np.arange(500) < n_rare, rng.normal(size=500)
    labels = np.where(is_rare, "d", rng.choice(["a", "b", "c"], 500))
    X = pd.DataFrame({"label": labels, "x": x})
    y = np.where(is_rare, rng.lognormal(9, spread, 500), rng.normal(50 + 5 * x, 3))
    predicted = MDNRegressor(random_state=seed).fit(X, y).predict(X)
    assert predicted[is_rare].mean() == pytest.approx(y[is_rare].mean(), rel=0.1)
    # Jeffreys's prior would leave half a row's worth of such a y in the other rows.
    half_a_row = y[is_rare].mean() / 2 / np.sum(~is_rare)
    assert np.median(np.abs(predicted - 50 - 5 * x)[~is_rare]) < half_a_row


@pytest.mark.study
@pytest.mark.parametrize(("n_rows", "n_rare", "factor"), [(80, 5, 10), (40, 4, 30)])
@pytest.mark.parametrize("seed", range(8))
def test_a_small_table_s_rare_group_is_learnt_wherever_its_rows_fall(
    n_rows, n_rare, factor, seed
):
    """In two of these tables, a fold's share of the hashes holds the whole group."""
    rng, size = np.random.default_rng(seed), n_rows + 400
    label = rng.choice(list("abc"), size).astype(object)
    label[rng.choice(n_rows, n_rare, replace=False)] = "big"
    X = pd.DataFrame(
        {"g": label, "x": rng.normal(size=size), "z": rng.normal(size=size)}
    )
    level = np.select([label == "big", label == "a"], [factor, 1.5], 1)
    y = 10 * level * np.exp(0.3 * X["x"]) * rng.lognormal(-0.005, 0.1, size)
    X, y, is_rare = X[:n_rows], y[:n_rows], label[:n_rows] == "big"
    predicted = HeteroscedasticRegressor(random_state=seed).fit(X, y).predict(X)
    for rows in is_rare, ~is_rare:
        assert predicted[rows].mean() == pytest.approx(y[rows].mean(), rel=0.25)
