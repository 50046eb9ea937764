"""Continued training, copies, saved files, and other machines."""

import copy
import pickle
import pickletools
import subprocess
import sys

import joblib
import numpy as np
import pytest
import skops.io
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, EarlyStopping, GradientNormClipping, LRScheduler

from sklearn_mlp_mdn import (
    ConformalRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
)
from tests.helpers import ESTIMATORS, quick, short_fits, table

pytestmark = short_fits


def one_pass(model, X, y):
    classes = {"classes": [0, 1, 2]} if isinstance(model, MLPClassifier) else {}
    return model.partial_fit(X, y, **classes)


def test_warm_fits_go_on_and_a_plain_fit_starts_again(estimator_class):
    X, y = table(estimator_class, 400)
    model = quick(estimator_class, max_iter=3, warm_start=True)
    first = model.fit(X, y).score(X, y)
    assert model.fit(X, y).loss_curve_[-1] < model.loss_curve_[2] - 0.1
    assert model.score(X, y) >= first - 1e-3  # Until it wins, the regression predicts.
    assert (model.n_iter_, len(model.loss_curve_)) == (3, 6)
    with pytest.raises(ValueError, match=r"hidden_layer_sizes was \(16, 16\)"):
        copy.copy(model).set_params(hidden_layer_sizes=(8,)).fit(X, y)
    assert model.set_params(warm_start=False).fit(X, y).score(X, y) == first


def test_continued_training_keeps_the_scaling(estimator_class):
    X, y = table(estimator_class)
    model = quick(estimator_class, hidden_layer_sizes=(), warm_start=True).fit(X, y)
    inputs = model.hidden_features(X)
    one_pass(model.fit(X + 1, y), X - 1, y)
    assert_array_equal(model.hidden_features(X), inputs)


@pytest.mark.study
def test_a_stream_is_learnt_about_as_well_as_a_table(estimator_class):
    X, y = table(estimator_class, 20_000)
    streamed = quick(estimator_class)
    for start in range(0, 18_000, 100):
        one_pass(streamed, X[start : start + 100], y[start : start + 100])
    whole = quick(estimator_class).fit(X[:18_000], y[:18_000])
    assert (
        streamed.score(X[18_000:], y[18_000:])
        > whole.score(X[18_000:], y[18_000:]) - 0.1
    )


@pytest.mark.study
def test_partial_fit_after_an_early_stopped_fit(estimator_class):
    X, y = table(estimator_class, 600)
    model = quick(estimator_class, max_iter=200, n_iter_no_change=2, tol=0.5).fit(X, y)
    assert model.n_iter_ < 200
    before = model.score(X, y)
    for _ in range(10):
        one_pass(model, X, y)
    assert model.score(X, y) > before


def test_classes_are_fixed_by_the_first_chunk():
    X, y = table(MLPClassifier)
    model = quick(MLPClassifier)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    model.partial_fit(X[y == 0], y[y == 0], classes=[2, 1, 0]).partial_fit(
        X[y > 0], y[y > 0]
    )
    assert_array_equal(model.classes_, [0, 1, 2])
    with pytest.raises(ValueError, match="not in classes_"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, classes=[0, 1, 2, 3])


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_trains_on_exactly_as_the_original_would(estimator_class, duplicate):
    X, y = table(estimator_class)
    model = one_pass(quick(estimator_class, normalization="batch", dropout=0.1), X, y)
    before = model.log_likelihood(X, y)
    trained = one_pass(duplicate(model), X, y).log_likelihood(X, y)
    assert trained.mean() != before.mean()
    assert_array_equal(model.log_likelihood(X, y), before)
    assert_array_equal(one_pass(model, X, y).log_likelihood(X, y), trained)


class Fail(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise RuntimeError("failed")


@pytest.mark.filterwarnings("ignore:Under warm_start")
def test_a_failed_fit_leaves_the_model_whole(estimator_class):
    X, y = table(estimator_class)
    model = quick(estimator_class).fit(X, y)
    before = model.log_likelihood(X, y), len(model.net_.history), model.n_features_in_
    with pytest.raises(ValueError, match="inconsistent"):
        model.fit(X[:, :2], y[:-1])
    model.set_params(callbacks=[Fail()])
    for train in (
        model.fit,
        model.partial_fit,
        lambda X, y: model.set_params(warm_start=True).fit(X, y),
    ):
        with pytest.raises(RuntimeError, match="failed"):
            train(2 * X, y)
    assert_array_equal(model.log_likelihood(X, y), before[0])
    assert (len(model.net_.history), model.n_features_in_) == before[1:]


def test_saved_state_is_plain_and_needs_only_its_class_trusted(estimator_class):
    X, y = table(estimator_class)
    trunk = quick(MLPRegressor).fit(X, table(MLPRegressor)[1]).export_trunk()
    model = one_pass(
        quick(estimator_class, pretrained=trunk, device=torch.device("cpu")), X, y
    )
    texts = [argument for _, argument, _ in pickletools.genops(pickle.dumps(model))]
    assert not [text for text in texts if isinstance(text, str) and "orch" in text]
    saved = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=saved)
    assert trusted == [f"{estimator_class.__module__}.{estimator_class.__name__}"]
    loaded = skops.io.loads(saved, trusted=trusted)
    assert_array_equal(loaded.log_likelihood(X, y), model.log_likelihood(X, y))
    assert loaded.net_.history[:, "train_loss"] == model.loss_curve_
    assert loaded.pretrained.hidden_layer_sizes == (16, 16)


def test_callbacks_reach_workers_and_copies_but_not_a_fitted_model_s_file():
    model = quick(MLPRegressor, callbacks=[GradientNormClipping(1.0)])
    assert len(pickle.loads(pickle.dumps(model)).callbacks) == 1
    model.fit(*table(MLPRegressor))
    assert len(copy.deepcopy(model).callbacks) == len(clone(model).callbacks) == 1
    with pytest.warns(UserWarning, match="without its callbacks"):
        assert b"skorch" not in pickle.dumps(model)
    assert len(model.callbacks) == 1


@pytest.mark.study
def test_a_fresh_process_predicts_bit_for_bit_and_trains_on(tmp_path):
    cases = []
    for cls in ESTIMATORS:
        X, y = table(cls)
        model = cls(max_iter=3, n_members=2, random_state=0).fit(X, y)
        cases.append((model, X, y, model.log_likelihood(X, y)))
    joblib.dump(cases, tmp_path / "models.joblib")
    script = """
import sys, joblib
for model, X, y, expected in joblib.load(sys.argv[1], mmap_mode="r"):
    assert (model.log_likelihood(X, y) == expected).all()
    model.set_params(warm_start=True, max_iter=20).fit(X, y)
    assert model.loss_ < model.loss_curve_[2]
    assert model.score(X, y) > expected.mean() - 0.02
"""
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "models.joblib"], check=True
    )


def saved_weights(state):
    return state["fitted"]["network"]["weights"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s.update(format_version=99), "version 99 by a newer release"),
        (lambda s: s.pop("format_version"), "incomplete"),
        (lambda s: s.pop("fitted"), "incomplete.*fitted"),
        (lambda s: s["parameters"].pop("n_components"), "incomplete.*n_components"),
        (lambda s: s["fitted"].pop("schema"), "incomplete.*schema"),
        (lambda s: s["fitted"]["encoder"].pop("scale"), "incomplete.*scale"),
        (lambda s: saved_weights(s).pop("head.bias"), "incomplete.*head.bias"),
        (lambda s: saved_weights(s)["head.bias"].fill(np.nan), "head.bias.*not finite"),
    ],
)
def test_a_newer_or_incomplete_state_is_refused(damage, message):
    state = quick(MDNRegressor, max_iter=1).fit(*table(MDNRegressor)).__getstate__()
    damage(state)
    with pytest.raises(ValueError, match=message):
        MDNRegressor().__setstate__(state)


def test_wrappers_carry_the_format_version_too():
    model = ConformalRegressor(quick(MDNRegressor)).fit(*table(MDNRegressor))
    state = model.__getstate__()
    with pytest.raises(ValueError, match="newer release"):
        model.__setstate__(state | {"format_version": 99})
    del state["n_calibration_"]
    with pytest.raises(ValueError, match="incomplete"):
        model.__setstate__(state)


@pytest.mark.study
def test_a_search_on_a_dask_cluster_equals_the_serial_one():
    from distributed import Client, LocalCluster

    X, y = table(MDNRegressor)
    search = GridSearchCV(quick(MDNRegressor), {"n_components": [1, 2]}, cv=2)
    serial = search.fit(X, y).cv_results_
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        with joblib.parallel_config("dask"):
            spread = search.set_params(n_jobs=-1).fit(X, y).cv_results_
        assert sum(
            client.run(lambda dask_worker: dask_worker.state.executed_count).values()
        )
    for key in ("split0_test_score", "split1_test_score"):
        assert_allclose(spread[key], serial[key], rtol=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("normalization", [None, "batch"])
def test_a_model_trained_with_cuda_opens_on_the_cpu(estimator_class, normalization):
    X, y = table(estimator_class)
    model = quick(estimator_class, normalization=normalization, n_members=2)
    on_cpu = model.fit(X, y).score(X, y)
    assert model.set_params(device="cuda").fit(X, y).score(X, y) == pytest.approx(
        on_cpu, abs=0.02
    )
    assert model.net_.module_.head.weight.is_cuda
    loaded = pickle.loads(pickle.dumps(model))
    assert not loaded.net_.module_.head.weight.is_cuda
    assert_allclose(loaded.log_likelihood(X, y), model.log_likelihood(X, y), rtol=1e-9)


def test_a_scheduler_goes_on_from_chunk_to_chunk():
    X, y = table(MLPRegressor)
    model = quick(
        MLPRegressor, callbacks=[LRScheduler("StepLR", step_size=1, gamma=0.5)]
    )
    for _ in range(3):
        model.partial_fit(X, y)
    assert_allclose(model.net_.history[:, "event_lr"], [0.005, 0.0025, 0.00125])
    with pytest.raises(ValueError, match="monitors valid_loss"):
        model.set_params(callbacks=[EarlyStopping()]).partial_fit(X, y)
