"""Zeros, caps, counts and censoring on public tables."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.data import load_table
from benchmarks.targets import TASKS, load
from sklearn_mlp_mdn import MDNRegressor, metrics
from sklearn_mlp_mdn.plotting import PITDisplay
from tests.helpers import quick, short_fits

pytestmark = short_fits


def fit(name, seed=0, **options):
    X, y = load(name)
    return (
        MDNRegressor(random_state=seed, **TASKS[name].options | options).fit(X, y),
        X,
        y,
    )


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
def test_medical_spending_is_never_negative_and_has_its_mean(seed):
    model, X, y = fit("MedExp", seed)
    assert model.sample(X, 5, random_state=0).min() == 0
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.study
def test_house_values_stop_at_their_cap(data_folder):
    X, y = load_table(data_folder, "california_housing")
    is_test = np.arange(len(y)) % 4 == 0
    model = MDNRegressor(point_masses=[500001], max_iter=15, random_state=0)
    dist = model.fit(X[~is_test], y[~is_test]).predict_dist(X[is_test])
    observed = np.mean(y[is_test] == 500001)
    assert dist.pmf(500001).mean() == pytest.approx(observed, abs=0.01)
    assert not dist.sf(500001).any()


@pytest.mark.study
def test_visits_are_counts_and_the_pit_allows_for_that():
    model, X, y = fit("DoctorVisits")
    assert model.predict(X).min() > 0
    pit = metrics.pit_values(y, model.predict_dist(X))
    assert stats.kstest(pit, "uniform").statistic < 0.03
    rounded = quick(MDNRegressor, target_resolution=1, max_iter=20).fit(X, y)
    pit = PITDisplay.from_estimator(rounded, X, y).pit
    assert stats.kstest(pit, "uniform").statistic < 0.05


@pytest.mark.study
@pytest.mark.parametrize(("name", "seed"), [("recid", 0), ("recid", 1), ("flchain", 0)])
def test_the_mean_survival_curve_follows_kaplan_meier_s(name, seed):
    model, X, y = fit(name, seed)
    is_event = np.isfinite(y["upper"])
    data = stats.CensoredData(y["lower"][is_event], right=y["lower"][~is_event])
    times = np.quantile(y["lower"][is_event], np.linspace(0.05, 0.95, 10))
    curve = model.predict_dist(X).sf(times[None]).mean(axis=0)
    assert np.abs(curve - stats.ecdf(data).sf.evaluate(times)).max() < 0.03
