"""By default a prediction keeps to the values that y can take."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from sklearn_mlp_mdn import (
    ConformalRegressor,
    HeteroscedasticRegressor,
    MDNRegressor,
    cross_val_predict_dist,
    metrics,
)
from sklearn_mlp_mdn.distributions import GaussianMixture
from sklearn_mlp_mdn.plotting import DistributionDisplay, PITDisplay
from tests.fit.supports import INF, KINDS, draw
from tests.helpers import far_rows, log_densities, quick, short_fits

pytestmark = [
    short_fits,
]


@pytest.mark.parametrize("kind", KINDS)
@far_rows
def test_the_support_is_found_and_kept_to(kind, seed):
    X, y = draw(kind, 600, np.random.default_rng(seed))
    model = quick(MDNRegressor, max_iter=1, n_members=1 + seed).fit(X, y)
    found, (lower, upper, step) = model.target_support_, KINDS[kind][1]
    assert (found.lower, found.upper, found.step) == (lower, upper, step)
    # No row is near 0 out of ten, so far beyond the inputs that bound gives way.
    reach = 1 if kind == "out of ten" else 6
    X = X[:20] * np.linspace(1, reach, 20)[:, None]
    dist = pickle.loads(pickle.dumps(model)).predict_dist(X)
    assert isinstance(dist, GaussianMixture) == (KINDS[kind][1] == (-INF, INF, None))
    for values in dist.ppf([0.001, 0.999]), dist.sample(5, 0), model.predict(X):
        assert lower <= values.min() <= values.max() <= upper
    assert dist.step == step
    assert (
        dist.weights.shape
        == dist.means.shape
        == dist.scales.shape
        == (20, 3 + 3 * seed)
    )
    assert_allclose(
        model.log_likelihood(X, y[:20]), log_densities(dist, y[:20], y), atol=1e-5
    )


@pytest.mark.study
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("zeros", {"point_masses": [0], "target_transform": "log"}),
        ("counts", {"family": "negative_binomial"}),
        ("ratings", {"target_resolution": 1}),
    ],
)
def test_the_default_is_near_the_matching_option_for_any_number_of_components(
    kind, options
):
    results = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        (X, y), (X_new, y_new) = draw(kind, 1000, rng), draw(kind, 2000, rng)
        default, more, told = (
            MDNRegressor(random_state=seed, **own).fit(X, y)
            for own in ({}, {"n_components": 8}, options)
        )
        dist, matching = default.predict_dist(X_new), told.predict_dist(X_new)
        matching = matching.rounded() if kind == "ratings" else matching
        assert dist.pmf(y.min()).mean() == pytest.approx(
            np.mean(y == y.min()), abs=0.03
        )
        scores = [model.score(X_new, y_new) for model in (default, more, told)]
        results.append(
            [metrics.crps(y_new, dist) / metrics.crps(y_new, matching), *scores]
        )
    ratio, three, eight, matching = np.mean(results, axis=0)
    assert ratio < 1.03
    assert three == pytest.approx(eight, abs=0.05)
    assert three > matching - 0.06


@pytest.mark.study
def test_a_count_out_of_ten_has_its_deviation(seed):
    rng = np.random.default_rng(seed)
    X, y = draw("out of ten", 1000, rng)
    truth = stats.binom(10, 1 / (1 + np.exp(-1.4 - X @ [0.5, -0.3, 0])))
    dist = MDNRegressor(random_state=seed).fit(X, y).predict_dist(X)
    realized = np.std(y - truth.mean())
    assert np.sqrt(dist.var().mean()) == pytest.approx(realized, rel=0.1)
    assert not dist.sf(10).any()


@pytest.mark.parametrize("kind", ["positive", "zeros", "ratings", "counts"])
def test_what_was_inferred_may_be_wrong(kind):
    rng = np.random.default_rng(0)
    X, y = draw(kind, 300, rng)
    other = np.where(np.arange(300) % 3, y, rng.normal(-4, 1, 300))
    model = quick(MDNRegressor).fit(X, y, X_val=X, y_val=other)
    support, logs = model.target_support_, model.log_likelihood(X, other)
    assert support == quick(MDNRegressor, max_iter=1).fit(X, y).target_support_
    assert -30 < logs[::3].min() <= logs[::3].max() < -15
    assert metrics.negative_log_likelihood(
        other, model.predict_dist(X)[:]
    ) == pytest.approx(-logs.mean())
    for _ in range(60):
        model.partial_fit(X, other)
    assert (model.target_support_.lower, model.target_support_.step) == (-INF, None)
    assert model.predict_dist(X).cdf(-2).mean() > 0.15


@pytest.mark.parametrize(
    "options",
    [
        {"target_support": "real"},
        {"target_resolution": 1},
        {"family": "poisson"},
        {"point_masses": [0]},
    ],
)
@pytest.mark.filterwarnings("ignore:Components have collapsed")
def test_an_option_switches_it_off(options):
    X, y = draw("counts", 200, np.random.default_rng(0))
    found = quick(MDNRegressor, max_iter=1, **options).fit(X, y).target_support_
    assert (found.lower, found.upper, found.step, found.point_masses) == (
        -INF,
        INF,
        None,
        (),
    )


def test_rows_without_weight_say_nothing_of_the_support():
    X, y = draw("ratings", 300, np.random.default_rng(0))
    y[:5], weights = -0.37, np.arange(300) >= 5
    found = quick(HeteroscedasticRegressor).fit(X, y, weights).target_support_
    assert (found.lower, found.upper, found.step) == (1, 5, 1)


@pytest.mark.study
@far_rows
def test_intervals_hold_the_zeros_of_widely_spread_counts(seed):
    """Zeros are no more frequent than ones, and the counts are too many for a grid."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 2))
    y = rng.poisson(np.exp(4.5 + 2.5 * X[:, 0].clip(max=1.5)))
    model = MDNRegressor(random_state=seed).fit(X[:500], y[:500])
    assert model.target_support_.point_masses == (0,)
    lower, _ = model.predict_interval(X[500:][y[500:] == 0]).T
    assert np.mean(lower == 0) > 0.8


def test_point_masses_and_rounding_combine():
    X, y = draw("zeros", 400, np.random.default_rng(0))
    y = (2 * y).round() / 2
    model = quick(MDNRegressor, point_masses=[0], target_resolution=0.5).fit(X, y)
    discrete = model.predict_dist(X).rounded(0.5)
    assert_allclose(
        model.log_likelihood(X, y), discrete.logpdf(y) - np.log(0.5), atol=1e-6
    )


@pytest.mark.study
@pytest.mark.parametrize("kind", ["positive", "zeros", "ratings"])
def test_conformal_sets_folds_and_plots_take_it(kind):
    rng = np.random.default_rng(0)
    (X, y), (X_new, y_new) = draw(kind, 1000, rng), draw(kind, 500, rng)
    model = ConformalRegressor(quick(MDNRegressor), random_state=0).fit(X, y)
    lower, upper = model.predict_interval(X_new).T
    assert lower.min() >= y.min().round()
    assert np.mean((lower <= y_new) & (y_new <= upper)) > 0.85
    assert model.predict_region(X_new).contains(y_new).mean() > 0.85
    folds = cross_val_predict_dist(quick(MDNRegressor, max_iter=25), X, y, cv=2)
    assert stats.kstest(metrics.pit_values(y, folds), "uniform").statistic < 0.1
    assert DistributionDisplay.from_predictions(y[:2], folds[:2]).ax_.has_data()
    assert PITDisplay.from_predictions(y, folds).ax_.has_data()


@pytest.mark.study
@pytest.mark.parametrize("cls", [MDNRegressor, HeteroscedasticRegressor])
@pytest.mark.parametrize("share", [0.05, 0.5])
@pytest.mark.parametrize("n_idle", [0, 2])
def test_two_levels_that_a_flag_determines_are_predicted(cls, share, n_idle, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.random(1000) < share, rng.normal(size=(1000, n_idle))]
    y = 1 + 4 * X[:, 0]
    errors = np.abs(cls(random_state=seed).fit(X, y).predict(X) - y)
    assert max(errors[y == level].mean() for level in (1, 5)) < 0.3
