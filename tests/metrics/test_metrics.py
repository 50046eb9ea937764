import numpy as np
import pytest
import scoringrules
import sklearn
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlp_mdn import MDNRegressor, metrics
from sklearn_mlp_mdn._data.censoring import censored
from sklearn_mlp_mdn.distributions import GaussianMixture, PoissonMixture
from tests.helpers import quick, short_fits, table

pytestmark = short_fits


@pytest.mark.parametrize("shape", [(50,), (50, 1)])
def test_metrics_match_their_oracles(shape):
    rng = np.random.default_rng(0)
    mean, y, scale, weights = *rng.normal(size=(2, 50)), *rng.uniform(0.5, 2, (2, 50))
    dist = GaussianMixture(np.ones((50, 1)), mean[:, None], scale[:, None])
    lower, upper = stats.norm.interval(0.8, mean, scale)
    for metric, options, expected in [
        (metrics.negative_log_likelihood, {}, -stats.norm.logpdf(y, mean, scale)),
        (metrics.crps, {}, scoringrules.crps_normal(y, mean, scale)),
        (metrics.energy_score, {}, scoringrules.crps_normal(y, mean, scale)),
        (metrics.interval_coverage, {"coverage": 0.8}, (lower <= y) & (y <= upper)),
        (
            metrics.interval_score,
            {"coverage": 0.8},
            scoringrules.interval_score(y, lower, upper, 0.2),
        ),
        (metrics.mode_recall, {"tolerance": 1}, abs(y - mean) <= 1),
    ]:
        got = metric(y.reshape(shape), dist, sample_weight=weights, **options)
        assert got == pytest.approx(np.average(expected, weights=weights))
    assert_allclose(
        metrics.pit_values(y.reshape(shape), dist), stats.norm.cdf(y, mean, scale)
    )
    with pytest.raises(ValueError, match="y_true has shape"):
        metrics.crps(np.zeros((50, 2)), dist)
    with pytest.raises(ValueError, match="sample_weight"):
        metrics.crps(y, dist, sample_weight=[1, 2])


def test_metrics_of_several_targets():
    dist = GaussianMixture([[0.7, 0.3]] * 2, [[[0, 0], [4, 4]]] * 2, np.ones((2, 2, 2)))
    y = np.array([[0.1, 0], [4, 4.1]])
    expected = scoringrules.es_ensemble(y, dist.sample(2000, random_state=1)).mean()
    assert metrics.energy_score(y, dist, n_samples=20_000) == pytest.approx(
        expected, rel=0.03
    )
    assert metrics.mode_recall(y, dist, tolerance=0.2) == 1
    assert metrics.mode_recall(y, dist, tolerance=0.2, top_k=1) == 0.5


def test_censored_targets_are_scored_or_refused_by_name():
    dist, time = GaussianMixture([[1]] * 2, [[0]] * 2, [[1]] * 2), [0.5, 1.0]
    y = np.rec.fromarrays([[True, False], time], names="event,time")
    expected = -(stats.norm.logpdf(0.5) + stats.norm.logsf(1)) / 2
    assert metrics.negative_log_likelihood(y, dist) == pytest.approx(expected)
    pit = metrics.pit_values(y, dist)
    assert pit[0] == dist.cdf(0.5)[0]
    assert stats.norm.cdf(1) < pit[1] < 1
    assert_allclose(pit, metrics.pit_values(censored(time, [0.5, np.inf]), dist))
    for metric in (metrics.crps, metrics.interval_coverage, metrics.energy_score):
        with pytest.raises(ValueError, match=r"censored.*negative_log_likelihood"):
            metric(y, dist)


def test_the_pit_of_counts_is_flat_only_for_the_true_model():
    rates = np.linspace(0.1, 3, 3000)[:, None]
    dist = PoissonMixture(np.ones_like(rates), rates)
    y = stats.poisson.ppf(np.random.default_rng(0).random(3000), rates[:, 0])
    pit = metrics.pit_values(y, dist)
    assert stats.kstest(pit, "uniform").pvalue > 0.01
    assert (pit == metrics.pit_values(y, dist)).all()
    assert (pit != metrics.pit_values(y, dist, random_state=1)).all()
    wrong = PoissonMixture(np.ones_like(rates), 1.2 * rates)
    assert stats.kstest(metrics.pit_values(y, wrong), "uniform").pvalue < 1e-6


def test_expected_calibration_error():
    rng = np.random.default_rng(0)
    p = rng.random(1000)
    y = rng.random(1000) < p**2
    observed, stated = calibration_curve(y, p, n_bins=10)
    expected = np.average(
        abs(observed - stated), weights=np.histogram(p, 10, (0, 1))[0]
    )
    ece = metrics.expected_calibration_error
    assert ece(y, p) == pytest.approx(expected)
    assert ece(np.column_stack([y, y]), np.column_stack([p, p])) == pytest.approx(
        expected
    )
    proba = [[0.1, 0.2, 0.7]] * 2
    assert ece(
        ["c", "a"], proba, labels=["a", "b", "c"], sample_weight=[9, 1]
    ) == pytest.approx(0.2)
    with pytest.raises(ValueError, match="labels="):
        ece(["c", "a"], proba)


def test_scorers_take_pipelines_weights_and_several_metrics():
    X, y = table(MDNRegressor)
    weights, cv = np.arange(200.0), [(np.arange(100), np.arange(100, 200))]
    scoring = {
        "nll": metrics.make_dist_scorer(metrics.negative_log_likelihood),
        "coverage": metrics.make_dist_scorer(
            metrics.interval_coverage, greater_is_better=True, coverage=0.5
        ),
        "r2": "r2",
    }
    search = GridSearchCV(
        quick(MDNRegressor), {"n_components": [2]}, scoring=scoring, refit="nll", cv=cv
    )
    results = search.fit(X, y, sample_weight=weights).cv_results_
    model = quick(MDNRegressor, n_components=2).fit(X[:100], y[:100], weights[:100])
    assert results["mean_test_nll"][0] == pytest.approx(
        model.score(X[100:], y[100:], weights[100:])
    )
    assert 0.2 < results["mean_test_coverage"][0] < 0.8

    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            quick(MDNRegressor).set_fit_request(sample_weight=False),
        )
        scoring = {"nll": scoring["nll"].set_score_request(sample_weight=True)}
        params = {"sample_weight": weights}
        results = cross_validate(
            pipeline, X, y, scoring=scoring, cv=cv, params=params, return_estimator=True
        )
    expected = results["estimator"][0].score(X[100:], y[100:], weights[100:])
    assert results["test_nll"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "name",
    ["crps", "energy_score", "interval_coverage", "interval_score", "pit_values"],
)
def test_a_missing_target_is_refused(name):
    dist = GaussianMixture([[1]] * 2, [[[0, 0]]] * 2, [[[1, 1]]] * 2)
    with pytest.raises(ValueError, match="y contains NaN"):
        getattr(metrics, name)([[0, np.nan], [0, 0]], dist)
