"""What the displays draw for many columns, counts, point masses and censored rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from sklearn_mlp_mdn import ConformalRegressor, censored
from sklearn_mlp_mdn.distributions import GaussianMixture, PoissonMixture
from sklearn_mlp_mdn.plotting import (
    ConditionalDensityDisplay,
    CoverageDisplay,
    DistributionDisplay,
    PITDisplay,
    PredictionIntervalDisplay,
)
from tests.spy import Truth, counts, normal, zero_or_normal


def draw(law, n=2000, n_features=1, seed=0):
    X = np.random.default_rng(seed).normal(size=(n, n_features))
    return X, law(X).sample(1, seed + 100)[:, 0]


@pytest.mark.parametrize("seed", range(3))
def test_with_many_columns_the_band_holds_its_share_of_the_points(seed):
    X, y = draw(normal, n_features=8, seed=seed)
    for noise in (0, 2):  # An honest model, and an overconfident one.
        y = y + noise * np.random.default_rng(seed + 1).normal(size=len(y))
        display = ConditionalDensityDisplay.from_estimator(
            Truth(normal), X, y, quantiles=[0.05, 0.95]
        )
        x, moved = display.points_.get_offsets().T
        lower, upper = (np.interp(x, *line.get_data()) for line in display.lines_)
        inside = abs(y - X.sum(axis=1)) < stats.norm.ppf(0.95)
        assert_array_equal((lower < moved) & (moved < upper), inside)


def test_points_that_lie_in_the_slice_are_not_moved():
    X, y = draw(counts, 100)
    X = np.column_stack([X, np.zeros(100)])
    display = ConditionalDensityDisplay.from_estimator(Truth(counts), X, y)
    assert_array_equal(display.points_.get_offsets()[:, 1], y)
    assert display.ax_.get_legend() is None


def test_the_map_shows_probabilities_as_such():
    display = ConditionalDensityDisplay.from_estimator(Truth(counts), *draw(counts))
    values = display.y_edges[:-1] + 0.5
    expected = stats.poisson.pmf(values, np.exp(display.x_grid)[:, None])
    assert_allclose(display.density, expected, atol=1e-12)

    X, y = draw(zero_or_normal)
    display = ConditionalDensityDisplay.from_estimator(
        Truth(zero_or_normal), X, y, modes=True
    )
    assert_allclose(display.masses_.get_array(), 0.3, atol=1e-4)
    assert_allclose(display.density @ np.diff(display.y_edges), 0.7, atol=0.04)
    assert_allclose(display.modes_.get_offsets()[:, 1], display.x_grid + 8, atol=1e-6)
    hidden = censored(y, np.where(y > 8, np.inf, y))
    display = ConditionalDensityDisplay.from_estimator(Truth(zero_or_normal), X, hidden)
    assert display.points_ is None


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["counts", "zeros", "rounded", "censored"])
def test_an_honest_model_looks_honest(kind, seed):
    law = {"counts": counts, "zeros": zero_or_normal}.get(kind, normal)
    X, y = draw(law, seed=seed)
    model = make_pipeline(Truth(law, 3 if kind == "rounded" else None))
    if kind == "rounded":
        y = 3 * np.floor(y / 3) + 1.5
    if kind == "censored":
        y = censored(np.minimum(y, 0.5), np.where(y > 0.5, np.inf, y))
    pit = PITDisplay.from_estimator(model, X, y).pit
    assert stats.kstest(pit, "uniform").pvalue > 0.001
    coverage = CoverageDisplay.from_estimator(model, X, y)
    assert_allclose(coverage.observed, coverage.nominal, atol=0.04)
    biased = PITDisplay.from_estimator(model, X + 0.7, y).pit
    assert stats.kstest(biased, "uniform").pvalue < 1e-6


def test_a_narrow_peak_is_drawn_at_its_height():
    dist = GaussianMixture([[0.5, 0.5]] * 9, [[0, 50]] * 9, [[0.001, 10]] * 9)
    display = DistributionDisplay.from_predictions(np.arange(9), dist, max_rows=2)
    y, density = display.artists_[1].get_data()
    assert density.max() == pytest.approx(0.5 * stats.norm.pdf(0, 0, 0.001), rel=0.01)
    assert y.max() > 75
    assert len(display.artists_) == 2
    assert display.ax_.get_legend().get_title().get_text() == "first 2 of 9"


def test_counts_and_point_masses_are_drawn_as_probabilities():
    display = DistributionDisplay.from_estimator(Truth(counts), np.log([[3]]))
    (bars,) = display.artists_
    values = [round(bar.get_center()[0]) for bar in bars]
    assert values == list(range(len(values)))
    assert_allclose(bars.datavalues, stats.poisson.pmf(values, 3))
    assert display.ax_.get_ylabel() == "Probability"

    (line,) = DistributionDisplay(PoissonMixture([[1]], [[1e9]])).plot().artists_
    assert_allclose(line.get_ydata(), stats.poisson.pmf(line.get_xdata(), 1e9), 1e-4)

    display = DistributionDisplay.from_estimator(Truth(zero_or_normal), np.eye(1))
    assert_allclose(display.probability_ax_.lines[0].get_xydata(), [[0, 0.3]])
    y, density = display.artists_[0].get_data()
    assert_allclose(density, 0.7 * stats.norm.pdf(y, 9), atol=1e-12)


def test_two_targets_are_contours_with_their_modes():
    dist = GaussianMixture([[0.25, 0.75]], [[[-9, 0], [9, 4]]], np.ones((1, 2, 2)))
    y = pd.DataFrame({"east": [9.0], "north": [3.0]})
    ax = DistributionDisplay.from_predictions(y, dist).ax_
    assert {text.get_text(): round(text.xy[0]) for text in ax.texts} == {
        "75%": 9,
        "25%": -9,
    }
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("east", "north")
    ax = DistributionDisplay.from_predictions(y, dist, target=1).ax_
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("north", "Density")

    standard = GaussianMixture([[1]], np.zeros((1, 1, 2)), np.ones((1, 1, 2)))
    paths = DistributionDisplay(standard).plot().artists_[0].get_paths()
    for path, coverage in zip(paths, [0.9, 0.5], strict=True):
        radius = np.sqrt(stats.chi2.ppf(coverage, 2))
        assert_allclose(np.hypot(*path.vertices.T), radius, rtol=0.03)
    three = GaussianMixture([[1]], np.zeros((1, 1, 3)), np.ones((1, 1, 3)))
    with pytest.raises(ValueError, match="target=j"):
        DistributionDisplay(three)


def test_intervals_in_each_order():
    X, y = draw(normal, 200)
    missed = abs(y - X[:, 0]) > stats.norm.ppf(0.9)
    dates = pd.date_range("2020", periods=200)[::-1]
    for options, medians in [
        ({}, X[:, 0]),
        ({"sort": True}, np.sort(X[:, 0])),
        ({"x": dates}, X[::-1, 0]),
    ]:
        display = PredictionIntervalDisplay.from_estimator(
            Truth(normal), X, y, coverage=0.8, **options
        )
        assert_allclose(display.line_.get_ydata(), medians, atol=1e-9)
        assert_array_equal(display.missed, missed)
        assert_array_equal(display.points_[1].get_offsets()[:, 1], y[missed])
    with pytest.raises(ValueError, match="one value for each of the 200 rows"):
        PredictionIntervalDisplay.from_estimator(Truth(normal), X, x=dates[1:])


def test_a_censored_row_misses_only_if_all_its_values_do():
    y = censored([-5, 5, -np.inf, -np.inf, 1], [np.inf, np.inf, 5, -5, 9])
    display = PredictionIntervalDisplay.from_predictions(y, normal(np.zeros((5, 1))))
    assert display.missed.tolist() == [False, True, False, True, False]


def test_conformal_intervals_are_the_calibrated_ones():
    X, y = draw(normal, 50)
    conformal = ConformalRegressor(FrozenEstimator(Truth(normal))).fit(X, 3 * y)
    display = PredictionIntervalDisplay.from_estimator(make_pipeline(conformal), X)
    assert_array_equal(display.intervals, conformal.predict_interval(X))
    with pytest.warns(UserWarning, match="unbounded"):
        wide = PredictionIntervalDisplay.from_estimator(conformal, X, y, coverage=0.99)
    heights = wide.band_.get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == wide.ax_.get_ylim()
