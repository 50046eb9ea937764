"""What a release has saved opens in every later one."""

import dataclasses
import inspect
import pickle
import warnings
from importlib import import_module

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mlp_mdn import ConformalRegressor, MDNRegressor, _recipe
from sklearn_mlp_mdn._legacy.migrations import MIGRATIONS
from sklearn_mlp_mdn._model.saving import FORMAT_VERSION, PARTS
from sklearn_mlp_mdn.exceptions import DataWarning
from tests.fixtures import FOLDER, predictions
from tests.fixtures.unfamiliar import answers
from tests.helpers import short_fits

pytestmark = short_fits
PICKLES = sorted(FOLDER.glob("v[0-9]/*.pkl"))


def from_skops(data):
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


def retuned(value):
    if type(value) is tuple:
        return tuple(map(retuned, value))
    return (
        value + 1
        if type(value) is int
        else value / 2
        if type(value) is float
        else value
    )


def assert_predicts_as_before(model, saved):
    results = predictions(model, saved["X"], saved["y"])
    for method, expected in saved["expected"].items():
        assert_allclose(results[method], expected, rtol=1e-8, err_msg=method)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:Under warm_start")
# One fixture's y has almost no noise, so its loss swings at the saved learning rate.
@pytest.mark.filterwarnings("ignore:Training diverged")
@pytest.mark.parametrize("path", PICKLES, ids=lambda p: f"{p.parent.name}-{p.stem}")
@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
def test_a_fixture_opens_by_pickle_and_skops_and_trains_on(path):
    saved = pickle.loads(path.read_bytes())
    model, X, y = saved["model"], saved["X"], saved["y"]
    assert_predicts_as_before(model, saved)
    assert_predicts_as_before(from_skops(skops.io.dumps(model)), saved)
    folder = FOLDER / "v1_more" if path.parent.name == "v1" else path.parent
    for written_then in folder.glob(f"{path.stem}.skops"):
        assert_predicts_as_before(from_skops(written_then.read_bytes()), saved)
    if hasattr(model, "partial_fit"):
        assert len(model.loss_curve_) >= model.n_iter_ > 0
        assert np.isfinite(model.partial_fit(X, y).score(X, y))
        assert np.isfinite(model.set_params(warm_start=True).fit(X, y).score(X, y))


@pytest.mark.parametrize("path", PICKLES, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_fixture_predicts_as_before_on_far_missing_and_unseen_rows(path, monkeypatch):
    # Retuning the fit must not change a saved model.
    for name in filter(str.isupper, dir(_recipe)):
        monkeypatch.setattr(_recipe, name, retuned(getattr(_recipe, name)))
    model = pickle.loads(path.read_bytes())["model"]
    recorded = pickle.loads(
        (FOLDER / f"{path.parent.name}_unfamiliar.pkl").read_bytes()
    )
    assert recorded[path.stem]
    for own in model, pickle.loads(pickle.dumps(model)):
        for X, y, expected in recorded[path.stem]:
            results = answers(own, X, y)
            for name, values in expected.items():
                if values.dtype.kind == "f":
                    assert_allclose(results[name], values, 1e-7, 1e-12, err_msg=name)
                else:
                    assert_array_equal(results[name], values, err_msg=name)


@pytest.mark.parametrize("name", ["network", "classes", "ratings"])
def test_a_warm_fit_of_format_4_knows_the_rows_that_it_held_out(name):
    saved = pickle.loads((FOLDER / "v4" / f"{name}.pkl").read_bytes())
    model = pickle.loads(pickle.dumps(saved["model"])).set_params(warm_start=True)
    with warnings.catch_warnings(action="error", category=DataWarning):
        for _ in range(2):
            assert model.fit(saved["X"], saved["y"]).validation_scores_


@pytest.mark.parametrize(
    ("suffix", "load"), [("pkl", pickle.loads), ("skops", from_skops)]
)
def test_a_trunk_of_format_1_opens(suffix, load):
    trunk = load((FOLDER / "v1_more" / f"Trunk.{suffix}").read_bytes())
    saved = pickle.loads((FOLDER / "v1" / "MLPRegressor.pkl").read_bytes())
    probe = MDNRegressor(pretrained=trunk, n_frozen_layers="all", max_iter=2)
    features = probe.fit(saved["X"], saved["y"]).hidden_features(saved["X"])
    assert_allclose(features, saved["expected"]["hidden_features"], rtol=1e-8)


@pytest.mark.parametrize("name", ["MDNRegressor", "ConformalRegressor"])
def test_a_new_defaulted_parameter_does_not_shut_out_old_models(name, monkeypatch):
    @dataclasses.dataclass(kw_only=True, repr=False, eq=False)
    class LaterMDN(MDNRegressor):
        novelty: float = 0.5
        _structural = (*MDNRegressor._structural, "novelty")

    class LaterConformal(ConformalRegressor):
        def __init__(self, estimator, *, calibration_fraction=0.2, novelty=0.5):
            super().__init__(estimator, calibration_fraction=calibration_fraction)
            self.novelty = novelty

    monkeypatch.setattr(f"{MDNRegressor.__module__}.MDNRegressor", LaterMDN)
    monkeypatch.setattr("sklearn_mlp_mdn.conformal.ConformalRegressor", LaterConformal)
    saved = pickle.loads((FOLDER / "v1" / f"{name}.pkl").read_bytes())
    assert saved["model"].get_params()["novelty"] == 0.5
    assert_predicts_as_before(saved["model"], saved)
    if name == "MDNRegressor":
        saved["model"].partial_fit(saved["X"], saved["y"])


@pytest.mark.parametrize("name", PARTS)
def test_a_part_s_keys_are_all_of_its_arguments(name):
    cls, keys = PARTS[name]
    assert sorted(keys.split()) == sorted(inspect.signature(cls).parameters)


def test_every_format_has_fixtures_and_each_earlier_one_a_migration():
    assert {int(p.parent.name[1:]) for p in PICKLES} == {*MIGRATIONS, FORMAT_VERSION}
    assert sorted(MIGRATIONS) == list(range(1, FORMAT_VERSION))


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("_estimators.point", "MLPRegressor"),
        ("_estimators.density", "HeteroscedasticRegressor MDNRegressor"),
        ("_estimators.classifier", "MLPClassifier"),
        ("_estimators.features", "LearnedFeatures"),
        ("_transfer", "Trunk"),
        ("_statistic", "StatisticRegressor"),
        ("conformal", "ConformalRegressor"),
        ("distributions", "GaussianMixture Mixture Region StudentTMixture"),
        ("metrics", "_DistScorer crps make_dist_scorer pit_values"),
        ("plotting", "ConditionalDensityDisplay CoverageDisplay PITDisplay"),
    ],
)
def test_released_names_import_from_where_they_did(module, names):
    for name in names.split():
        assert (
            getattr(import_module(f"sklearn_mlp_mdn.{module}"), name).__name__ == name
        )
