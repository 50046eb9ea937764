"""Threads, forks, devices and torch's global settings change no result."""

import copy
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.overrides import TorchFunctionMode

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier
from sklearn_mlp_mdn._estimators import base
from tests.helpers import quick, short_fits, table

pytestmark = short_fits


@pytest.mark.study
def test_the_default_device_has_no_effect(estimator_class):
    X, y = table(estimator_class)

    def results():
        model = quick(estimator_class, dropout=0.1).fit(X, y).partial_fit(X, y)
        loaded = copy.deepcopy(pickle.loads(pickle.dumps(model)))
        return loaded.log_likelihood(X, y), loaded.sample(X, random_state=0)[:, 0]

    expected = results()
    torch.set_default_device("meta")
    try:
        assert_array_equal(results(), expected)
        assert torch.get_default_device().type == "meta"
    finally:
        torch.set_default_device(None)


THREADS = """
import multiprocessing, pickle
import numpy as np, torch
from joblib import parallel_config
from sklearn.model_selection import cross_val_score
from sklearn_mlp_mdn import MDNRegressor
from concurrent.futures import ThreadPoolExecutor

rng = np.random.default_rng(0)
X, y = rng.normal(size=(3000, 20)), rng.normal(size=3000)
model = MDNRegressor(max_iter=2, batch_size=512, random_state=0)
serial = cross_val_score(model, X, y, cv=2)
with parallel_config("loky", inner_max_num_threads=2):
    assert (cross_val_score(model, X, y, cv=2, n_jobs=2) == serial).all()
with parallel_config("threading"):
    assert (cross_val_score(model, X, y, cv=2, n_jobs=2) == serial).all()
assert torch.get_num_threads() == 2
assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == 2

expected = model.fit(X, y).predict(X)
if "fork" in multiprocessing.get_all_start_methods():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.allclose(pool.apply_async(model.predict, [X]).get(60), expected)
"""


@pytest.mark.study
def test_workers_with_two_threads_get_the_same_model_and_a_fork_predicts():
    environment = {k: v for k, v in os.environ.items() if k != "MKL_NUM_THREADS"}
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", THREADS],
        env=environment | {"OMP_NUM_THREADS": "2"},
        check=True,
    )


def test_a_fit_that_ends_during_a_prediction_does_not_mix_two_models(
    estimator_class, monkeypatch
):
    X, y = table(estimator_class)
    model = quick(estimator_class).fit(X, y)
    expected, read_table = model.predict(X), base.read_table

    def refit_meanwhile(table):
        monkeypatch.undo()
        model.fit(100 * X[:, :2], 10 - y)
        return read_table(table)

    monkeypatch.setattr(base, "read_table", refit_meanwhile)
    assert_array_equal(model.predict(X), expected)
    assert model.n_features_in_ == 2


class CountCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls[function.__name__] += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("cls", [MDNRegressor, MLPClassifier])
def test_no_step_waits_for_the_device(cls):
    """On a GPU each of these calls is a wait, so more steps must not make more."""
    X, y = table(cls)
    waits = []
    for batch_size in (4, 2):
        with CountCalls() as mode:
            quick(cls, batch_size=batch_size, max_iter=2, early_stopping=False).fit(
                X, y
            )
        names = "item", "tolist", "numpy", "cpu", "__bool__", "__float__"
        waits.append(sum(mode.calls[name] for name in names))
    assert waits[1] <= waits[0] > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_with_scoring_copies_and_deterministic_algorithms(monkeypatch):
    from skorch.callbacks import EpochScoring

    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    X, y = table(MDNRegressor)
    model = quick(MDNRegressor, device="cuda", callbacks=[EpochScoring("r2")])
    torch.use_deterministic_algorithms(True)
    try:
        model.fit(X, y)
    finally:
        torch.use_deterministic_algorithms(False)
    assert np.isfinite(model.net_.history[:, "r2"]).all()
    assert copy.deepcopy(model).net_.module_.head.weight.is_cuda
