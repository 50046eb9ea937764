"""Which rows train and which validate."""

import pickle
import warnings
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, sparse
from sklearn import model_selection
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor
from sklearn_mlp_mdn._data.hashing import hash_labels, hash_rows
from sklearn_mlp_mdn._fit import prepare
from tests.helpers import quick, short_fits, table

pytestmark = short_fits


@pytest.fixture
def splits(monkeypatch):
    """For each fit, the rows of the members that hold some out."""
    made, split_members = [], prepare.split_members

    def record(*args):
        model, splits = split_members(*args)
        held = [split for split in splits if len(split.valid)]
        train, valid = zip(*(map(np.sort, own) for own in held or splits), strict=True)
        made.append(SimpleNamespace(train=train, valid=valid))
        return model, splits

    monkeypatch.setattr(prepare, "split_members", record)
    return made


def tiny(cls, **parameters):
    return quick(cls, **{"hidden_layer_sizes": (4,), "max_iter": 1} | parameters)


def members(split):
    return zip(split.train, split.valid, strict=True)


def test_members_hold_out_different_rows_and_train_on_the_rest(splits):
    X, y = table(MLPClassifier, 100)
    tiny(MLPClassifier, n_members=5, validation_fraction=0.15).fit(X, y)
    held = np.concatenate(splits[0].valid)
    assert len(np.unique(held)) == len(held) == 75
    for train, valid in members(splits[0]):
        assert_allclose(np.bincount(y[valid]), 0.15 * np.bincount(y), atol=1.5)
        assert sorted([*train, *valid]) == list(range(100))


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("how", [None, "last", KFold(4, shuffle=True, random_state=0)])
def test_copies_stay_on_one_side(estimator_class, how, seed, splits):
    X, y = table(estimator_class, seed=seed)
    rng = np.random.default_rng(seed)
    # A bootstrap sample, in which a few rows were then copied many times over.
    origin = rng.permutation(np.append(rng.integers(200, size=200), [0, 1, 2] * 6))
    container = [np.asarray, sparse.csr_array, pd.DataFrame][seed]
    model = tiny(estimator_class, validation_split=how, n_members=2, random_state=seed)
    model.fit(container(X[origin]), y[origin])
    for train, valid in members(splits[0]):
        assert not set(origin[train]) & set(origin[valid])
        assert set(origin[train]) | set(origin[valid]) == set(origin)
        assert len(valid) > 15


@pytest.mark.study
def test_a_table_that_is_repeated_gives_the_same_model(estimator_class):
    X, y = table(estimator_class)
    once = quick(estimator_class).fit(X, y).log_likelihood(X, y)
    for rows in (np.tile(np.arange(200), 2), np.repeat(np.arange(200), 8)):
        repeated = quick(estimator_class).fit(X[rows], y[rows])
        assert_allclose(repeated.log_likelihood(X, y), once, atol=1e-4)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
def test_few_inputs_with_differing_targets_train_on_every_pattern(seed, splits):
    rng = np.random.default_rng(seed)
    products, risks = rng.normal(size=(30, 4)), rng.uniform(0.1, 0.9, 30)
    which = rng.integers(30, size=3000)
    y = rng.random(3000) < risks[which]
    model = MLPClassifier(max_iter=40, random_state=seed).fit(products[which], y)
    assert set(which[splits[0].train[0]]) == set(range(30))
    assert np.abs(model.predict_proba(products)[:, 1] - risks).mean() < 0.06


def test_a_repeated_truth_table_trains_on_every_line(splits):
    lines = (np.arange(64)[:, None] >> np.arange(6)) & 1
    X = np.tile(lines, (20, 1))
    tiny(MLPClassifier).fit(X, X.sum(axis=1) % 2)
    assert set(splits[0].train[0] % 64) == set(range(64))


@pytest.mark.study
@pytest.mark.parametrize("how", [None, "last", GroupKFold(3)])
@pytest.mark.parametrize(
    "labels", [np.array, lambda g: [f"p{i}" for i in g], pd.Series]
)
def test_groups_stay_on_one_side(estimator_class, how, labels, splits):
    X, y = table(estimator_class, 300)
    groups = np.random.default_rng(0).geometric(0.05, 300) + 2**60
    model = tiny(estimator_class, validation_split=how, n_members=3)
    assert np.isfinite(model.fit(X, y, groups=labels(groups)).score(X, y))
    for train, valid in members(splits[0]):
        assert not set(groups[train]) & set(groups[valid])
        assert len(train) + len(valid) == 300
        assert 15 < len(valid) < 150


@pytest.mark.parametrize("routing", [False, True])
def test_groups_pass_through_pipelines_and_searches(routing, splits):
    X, y = table(MDNRegressor)
    groups = np.arange(200) // 5
    model = make_pipeline(StandardScaler(), tiny(MDNRegressor))
    search = GridSearchCV(model, {"mdnregressor__n_components": [1]}, cv=GroupKFold(2))
    by_name = {} if routing else {"mdnregressor__groups": groups}
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(X, y, groups=groups, **by_name)
    assert len(splits) == 3
    for split in splits:  # A fold's rows keep their order, in runs of five.
        assert set(np.bincount(split.valid[0] // 5)) == {0, 5}


def test_last_takes_the_final_rows_and_a_splitter_its_last_splits(splits):
    X, y = table(MLPRegressor)
    tiny(MLPRegressor, validation_split="last", validation_fraction=0.2).fit(X, y)
    assert_array_equal(splits[0].valid[0], np.arange(160, 200))
    folds = list(TimeSeriesSplit(3, gap=7).split(X))
    for n_members, chosen in [(2, [1, 2]), (4, [0, 1, 2, 0])]:
        splitter = TimeSeriesSplit(3, gap=7)
        tiny(MLPRegressor, validation_split=splitter, n_members=n_members).fit(X, y)
        for own, fold in zip(members(splits[-1]), chosen, strict=True):
            assert_array_equal(np.concatenate(own), np.concatenate(folds[fold]))


def test_members_with_unequal_folds_count_each_row_once():
    X, y = table(MLPRegressor)
    splitter = model_selection.PredefinedSplit(np.repeat([-1, 0, 1], [100, 20, 80]))
    model = quick(MLPRegressor, validation_split=splitter, n_members=2)
    model.set_params(feature_embedding=None).fit(X, y)
    errors = model.predict_dist(X).means - y[:, None]
    variances = np.mean(errors[100:120, 0] ** 2), np.mean(errors[120:, 1] ** 2)
    assert model.noise_scale_**2 == pytest.approx(np.mean(variances), rel=1e-4)


@pytest.mark.parametrize(
    ("parameters", "groups", "message"),
    [
        ({}, np.zeros(200), "only 1 group"),
        ({}, np.arange(199), r"groups has shape \(199,\)"),
        ({}, ["a", np.nan] * 100, "100 missing"),
        ({"validation_split": GroupKFold()}, None, "groups"),
        (
            {"validation_split": model_selection.PredefinedSplit([0] * 200)},
            None,
            "0 and",
        ),
        (
            {"validation_split": model_selection.PredefinedSplit([0, -1] * 50)},
            None,
            "100 entries",
        ),
        ({"validation_split": "first"}, None, "validation_split"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(parameters, groups, message):
    with pytest.raises(ValueError, match=message):
        tiny(MDNRegressor, **parameters).fit(*table(MDNRegressor), groups=groups)


@pytest.mark.study
@pytest.mark.parametrize("change", ["shuffled", "rescaled", "grouped", "saved"])
def test_warm_fits_validate_on_no_trained_row(estimator_class, change, splits):
    X, y = table(estimator_class, 700)
    rng, unit = np.random.default_rng(0), np.arange(700)
    if change == "grouped":
        unit %= 150
    model, sides = tiny(estimator_class, warm_start=True, n_members=2), [{}, {}]
    if change in ("rescaled", "saved"):
        sides.append({})  # There are three folds.
    else:
        model.set_params(refit=False)
    for n in (300, 310, 500, 700):
        rows = rng.permutation(n) if change == "shuffled" else np.arange(n)
        inputs = X[rows] - X[rows].mean(0) if change == "rescaled" else X[rows]
        model.fit(inputs, y[rows], groups=unit[rows] if change == "grouped" else None)
        if change == "saved":
            model = pickle.loads(pickle.dumps(model))
        for side, parts in zip(sides, members(splits[-1]), strict=True):
            assert len(parts[1]) >= 0.07 * n
            assert not side.keys() & set(unit[rows[parts[1]]])
            side |= dict.fromkeys(unit[rows[parts[0]]])


def series(n):
    shocks = np.random.default_rng(0).normal(0, 0.2, (n, 3))
    values = signal.lfilter([1], [1, -0.98], shocks, axis=0)
    return values[:, :2], values.sum(axis=1)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("sizes", [(400, 400), (400, 410, 600)])
@pytest.mark.parametrize(
    "kind", ["classes", "shuffled", "arms", "grouped", "runs", "last", "one split"]
)
def test_a_warm_fit_after_a_default_fit_validates_on_no_trained_row(
    kind, sizes, seed, splits
):
    cls, rng = (
        MLPClassifier if kind == "classes" else MDNRegressor,
        np.random.default_rng(seed),
    )
    X, y = series(600) if kind == "runs" else table(cls, 600, seed)
    X = np.sign(X) if kind == "arms" else X
    unit = np.arange(600) % 150 if kind == "grouped" else np.arange(600)
    options = {"last": {"validation_split": "last"}, "one split": {"refit": False}}
    model, trained = (
        tiny(cls, random_state=seed, **options.get(kind, {})),
        defaultdict(set),
    )
    for n in sizes:
        rows = np.arange(n) if kind in ("runs", "last") else rng.permutation(n)
        model.fit(X[rows], y[rows], groups=unit[rows] if kind == "grouped" else None)
        assert model._model.progress.has_runs == (kind == "runs")
        model = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
        for member, (train, valid) in enumerate(members(splits[-1])):
            assert len(valid) >= 0.07 * n
            assert not trained[member] & set(unit[rows[valid]])
            trained[member] |= set(unit[rows[train]])


def test_behind_a_refitted_scaler_only_new_rows_validate_a_default_fit(splits):
    X, y = table(MLPClassifier, 500)
    model = make_pipeline(StandardScaler(), tiny(MLPClassifier)).fit(X[:400], y[:400])
    model.set_params(mlpclassifier__warm_start=True).fit(X, y)
    assert np.concatenate(splits[-1].valid).min() >= 400


@pytest.mark.parametrize("first", [{}, {"refit": True}, {"early_stopping": False}])
def test_a_warm_fit_with_no_new_rows_to_validate_on_says_so(first, splits):
    X, y = table(MDNRegressor, 400)
    model = tiny(MDNRegressor, warm_start=True, **first).fit(X[:200], y[:200])
    model.set_params(refit=False, early_stopping=True)
    with pytest.warns(UserWarning, match="validates on rows that it has trained on"):
        pickle.loads(pickle.dumps(model)).fit(X[:200], y[:200])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "Training reached")
        model.fit(X, y)
    assert splits[-1].valid[0].min() >= 200


class CountEpochs(Callback):
    def __init__(self, heard):
        self.heard = heard

    def on_epoch_end(self, net, **kwargs):
        self.heard.append(net.history[-1, "valid_loss"])


@pytest.mark.study
@pytest.mark.parametrize("given", [False, True])
def test_refit_learns_the_validation_rows_and_keeps_their_calibration(given):
    rng = np.random.default_rng(0)
    late = np.arange(400) >= 320
    X = np.column_stack([rng.normal(size=400), rng.normal(size=400) + 3 * late])
    y = X[:, 0] + 2 * np.maximum(X[:, 1] - 1.5, 0) ** 2 + rng.normal(0, 0.1, 400)
    arguments = {"X": X, "y": y}
    if given:
        arguments = {"X": X[~late], "y": y[~late], "X_val": X[late], "y_val": y[late]}
    options = {"validation_split": "last", "validation_fraction": 0.2, "max_iter": 100}
    heard = []
    plain = quick(MLPRegressor, **options).fit(**arguments)
    again = quick(MLPRegressor, refit=True, callbacks=[CountEpochs(heard)], **options)
    again.fit(**arguments)
    errors = [np.abs(m.predict(X[late]) - y[late]).mean() for m in (plain, again)]
    assert errors[1] < errors[0] / 2
    assert again.noise_scale_ == pytest.approx(plain.noise_scale_, rel=0.01)
    assert len(heard) == again.n_iter_ == len(again.net_.history)


def test_hashes_tell_equal_values_from_unequal_ones():
    X = np.array([[0.0, np.nan], [-0.0, -np.nan], [np.nan, 0.0], [1, 2], [2, 1]])
    hashes = hash_rows(X, np.arange(5))
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 4
    assert_array_equal(hash_rows(np.float32(X), np.arange(5)), hashes)
    assert_array_equal(hash_labels(np.arange(3)), hash_labels(np.arange(3.0)))
    grid = np.indices((40, 40, 40)).reshape(3, -1).T
    assert len(set(hash_rows(grid, np.arange(64_000)))) == 64_000
