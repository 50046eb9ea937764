import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlp_mdn import MDNRegressor, metrics, predict_dist
from sklearn_mlp_mdn.plotting import (
    ConditionalDensityDisplay,
    CoverageDisplay,
    LossCurveDisplay,
    PITDisplay,
)
from tests.helpers import bimodal, far_rows, quick, short_fits

pytestmark = short_fits


def test_the_density_map_shows_both_branches(two_branch_model):
    display = ConditionalDensityDisplay.from_estimator(
        two_branch_model, *bimodal(), quantiles=[0.05, 0.95], modes=True
    )
    assert_allclose(display.density @ np.diff(display.y_edges), 1, atol=0.01)
    x, y = display.modes_.get_offsets().T
    assert len(x) == 400
    assert_allclose(np.abs(y), 2 + x, atol=0.1)
    upper = two_branch_model.predict_quantiles(display.x_grid[:, None], 0.95)
    assert_allclose(display.lines_[1].get_ydata(), upper)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@far_rows
def test_other_features_are_held_at_typical_values(frame):
    x = np.linspace(0, 1, 101)
    X = frame({"kind": ["a"] + ["b"] * 40 + [None] * 60, "other": x**2, "x": x})
    model = quick(MDNRegressor).fit(X, x)
    display = ConditionalDensityDisplay.from_estimator(
        model, X, feature="x", grid_resolution=101
    )
    held = frame({"kind": ["b"] * 101, "other": [0.25] * 101, "x": x})
    assert_allclose(display.dist.mean(), model.predict(held))
    assert display.ax_.get_xlabel() == "x"
    for feature in ("kind", "absent", 3):
        with pytest.raises(ValueError, match="feature"):
            ConditionalDensityDisplay.from_estimator(model, X, feature=feature)


def test_every_display_takes_a_search():
    X, y = bimodal(300)
    pipeline = make_pipeline(StandardScaler(), quick(MDNRegressor))
    search = GridSearchCV(pipeline, {"mdnregressor__n_components": [2]}, cv=2).fit(X, y)
    dist, model = predict_dist(search, X), search.best_estimator_[-1]
    assert ConditionalDensityDisplay.from_estimator(search, X, y).mesh_ is not None
    heights = [
        bar.get_height()
        for bar in PITDisplay.from_estimator(search, X, y, n_bins=4).bars_
    ]
    assert_allclose(heights, np.histogram(dist.cdf(y), 4, (0, 1), density=True)[0])
    coverage = CoverageDisplay.from_estimator(search, X, y)
    assert coverage.observed[40] == pytest.approx(
        metrics.interval_coverage(y, dist, coverage=0.8)
    )
    losses = LossCurveDisplay.from_estimator(search, ax=coverage.ax_)
    assert losses.figure_ is coverage.figure_
    assert_allclose(losses.lines_[1].get_ydata(), np.negative(model.validation_scores_))


@pytest.mark.study
def test_optional_libraries_are_imported_late_and_named_when_absent():
    script = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name in ("matplotlib", "pandas", "polars"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from sklearn_mlp_mdn import MDNRegressor, datasets, plotting
model = MDNRegressor(max_iter=1).fit(*datasets.make_two_branches(50))
plotting.LossCurveDisplay.from_estimator(model)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert "ImportError: LossCurveDisplay needs matplotlib" in result.stderr
