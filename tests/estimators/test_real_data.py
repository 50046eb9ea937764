"""The defaults on public tables. These skip where the data is absent."""

from itertools import islice

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.data import load_table, splits
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier
from tests.helpers import short_fits

pytestmark = [
    short_fits,
    pytest.mark.filterwarnings("ignore:Components have collapsed"),
]


@pytest.mark.study
def test_concrete(data_folder):
    model = make_pipeline(StandardScaler(), MDNRegressor(random_state=0))
    first_five = islice(splits(data_folder, "concrete"), 5)
    assert -np.mean([model.fit(X, y).score(*test) for X, y, *test in first_five]) < 3.0


@pytest.mark.study
def test_geyser_needs_a_mixture(data_folder):
    # Night-time durations are whole minutes; the floor rules out spikes on them.
    model = MDNRegressor(hidden_layer_sizes=(32, 32), min_scale=0.1, random_state=0)
    search = GridSearchCV(
        model,
        {"n_components": [1, 2]},
        cv=KFold(3, shuffle=True, random_state=0),
        refit=False,
    )
    assert search.fit(*load_table(data_folder, "geyser")).best_params_ == {
        "n_components": 2
    }


@pytest.mark.study
def test_speedflow_has_a_free_and_a_congested_branch(data_folder):
    X, X_test, y, y_test = train_test_split(
        *load_table(data_folder, "speedflow"), test_size=0.4, random_state=0
    )
    model = MDNRegressor(random_state=0).fit(X, y)
    assert 0.87 <= model.predict_dist(X_test).hdr(0.9).contains(y_test).mean() <= 0.93
    modes = model.predict_dist(X[:1].assign(lane=2, flow=1400)).modes()[0]
    assert modes.min() < 40 < 55 < modes.max()


@pytest.mark.study
def test_adult_fits_as_it_is_read(data_folder):
    X, y, X_test, y_test = next(splits(data_folder, "adult"))
    assert (
        -MLPClassifier(max_iter=10, random_state=0).fit(X, y).score(X_test, y_test)
        < 0.33
    )
