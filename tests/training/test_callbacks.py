"""skorch's callbacks do what skorch's users expect, or are refused by name."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from skorch import callbacks
from torch.optim import lr_scheduler

from sklearn_mlp_mdn import MDNRegressor, MLPRegressor, metrics
from sklearn_mlp_mdn.inspection import summary
from tests.helpers import quick, short_fits, table, weights_of

pytestmark = short_fits


def with_validation(cls):
    X_val, y_val = table(cls, 100, seed=1)
    return *table(cls), {"X_val": X_val, "y_val": y_val}


@pytest.mark.study
@pytest.mark.parametrize("kind", ["Checkpoint", "EarlyStopping"])
def test_weights_that_a_callback_loads_get_their_own_calibration(
    estimator_class, kind, tmp_path
):
    X, y, given = with_validation(estimator_class)
    if kind == "Checkpoint":
        loader = callbacks.Checkpoint(
            monitor=lambda net: len(net.history) == 1, dirname=tmp_path, load_best=True
        )
    else:
        loader = callbacks.EarlyStopping(
            patience=10, threshold=10, threshold_mode="abs", load_best=True
        )
    # In a run this short, the history's scores are calibrated after every epoch.
    model = quick(estimator_class, max_iter=15, n_iter_no_change=15, callbacks=[loader])
    # With a regression, new rows are widened a little where training rows are sparse.
    for embedding, tolerance in ("auto", 0.01), (None, 1e-4):
        model.set_params(feature_embedding=embedding).fit(X, y, **given)
        score = model.score(given["X_val"], given["y_val"])
        assert score == pytest.approx(summary(model).held_out["model"], abs=tolerance)
        assert model.n_iter_ > 10
    assert score == pytest.approx(model.validation_scores_[0], abs=0.02)


@pytest.mark.parametrize("kind", [callbacks.Checkpoint, callbacks.TrainEndCheckpoint])
def test_training_resumes_from_a_checkpoint(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, given = with_validation(MDNRegressor)
    checkpoint = kind(load_best=True) if kind is callbacks.Checkpoint else kind()
    both = [checkpoint, callbacks.LoadInitState(checkpoint)]
    first = quick(MDNRegressor, max_iter=20, callbacks=both).fit(X, y, **given)
    assert len(list(tmp_path.iterdir())) == 4
    second = quick(MDNRegressor, max_iter=1, callbacks=both[1:]).fit(X, y, **given)
    assert second.loss_curve_[:-1] == first.loss_curve_
    assert second.loss_curve_[-1] < first.loss_curve_[0] - 0.3
    assert second.n_iter_ == 1


class Writer:
    """Like TensorBoard's, it cannot be copied."""

    def __init__(self):
        self.lock, self.tags, self.n_closed = threading.Lock(), [], 0

    def add_scalar(self, tag, scalar_value, global_step):
        self.tags.append(tag)

    def close(self):
        self.n_closed += 1


def test_a_logger_writes_to_the_user_s_own_writer():
    writer, (X, y) = Writer(), table(MDNRegressor)
    model = quick(MDNRegressor, max_iter=3, callbacks=[callbacks.TensorBoard(writer)])
    model.fit(X, y)
    assert (writer.tags.count("Loss/valid_loss"), writer.n_closed) == (3, 1)
    GridSearchCV(model, {"n_components": [1]}, cv=2, error_score="raise").fit(X, y)
    assert (writer.tags.count("Loss/valid_loss"), writer.n_closed) == (12, 4)


def rates_of(model, every):
    history = model.net_.history
    if every == "epoch":
        return history[:, "event_lr"]
    batches = [batch for epoch in history for batch in epoch["batches"]]
    return [batch["event_lr"] for batch in batches if "event_lr" in batch]


@pytest.mark.study
@pytest.mark.parametrize("method", ["partial_fit", "fit"])
@pytest.mark.parametrize(
    ("policy", "every", "options"),
    [
        (lr_scheduler.ExponentialLR, "epoch", {"gamma": 0.7}),
        (lr_scheduler.CosineAnnealingLR, "epoch", {"T_max": 8}),
        (lr_scheduler.MultiStepLR, "epoch", {"milestones": [2, 3]}),
        (lr_scheduler.CosineAnnealingWarmRestarts, "batch", {"T_0": 5, "T_mult": 2}),
        (lr_scheduler.OneCycleLR, "batch", {"max_lr": 0.02, "total_steps": 40}),
    ],
)
def test_a_schedule_goes_on_from_where_it_was(method, policy, every, options):
    X, y = table(MLPRegressor)
    schedule = callbacks.LRScheduler(policy, step_every=every, **options)
    model = quick(
        MLPRegressor, max_iter=2, batch_size=64, warm_start=True, callbacks=[schedule]
    )
    for _ in range(4):
        getattr(model, method)(X, y)
    rates = rates_of(model, every)
    assert len(rates) >= 4
    assert_allclose(rates, schedule.simulate(len(rates), model.net_.lr))


def test_a_schedule_goes_on_in_a_model_that_was_saved():
    X, y = table(MLPRegressor)
    schedule = [callbacks.LRScheduler("ExponentialLR", gamma=0.5)]
    model = quick(MLPRegressor, callbacks=schedule).partial_fit(X, y).partial_fit(X, y)
    with pytest.warns(UserWarning, match="without its callbacks"):
        model = pickle.loads(pickle.dumps(model))
    model.set_params(callbacks=schedule).partial_fit(X, y)
    assert_allclose(rates_of(model, "epoch"), model.net_.lr / 2 ** np.arange(3))


class Snapshots(callbacks.Callback):
    def __init__(self, taken):
        self.taken = taken

    def on_epoch_end(self, net, **kwargs):
        self.taken.append({k: v.clone() for k, v in net.module_.state_dict().items()})


@pytest.mark.parametrize("normalization", [None, "layer"])
def test_unfreezer_releases_frozen_layers_one_by_one(normalization):
    X, y = table(MLPRegressor)
    source, taken = quick(MLPRegressor, normalization=normalization).fit(X, y), []
    gradual = [
        callbacks.Unfreezer("layers.1.*", at=2),
        callbacks.Unfreezer("layers.0.*", at=3),
        Snapshots(taken),
    ]
    frozen = {"pretrained": source.export_trunk(), "n_frozen_layers": "all"}
    quick(MLPRegressor, max_iter=3, callbacks=gradual, **frozen).fit(X, -y)
    moved = [
        {
            name.split(".linear")[0].split(".norm")[0]
            for name, value in weights_of(source).items()
            if not name.startswith("head")
            and (weights[name][:1].numpy() != value).any()
        }
        for weights in taken
    ]
    assert moved == [set(), {"layers.1"}, {"layers.0", "layers.1"}]


def test_an_initializer_sees_the_true_fan_in():
    torch.manual_seed(0)
    he = callbacks.Initializer("layers.1.*.weight", fn=torch.nn.init.kaiming_normal_)
    options = {"max_iter": 1, "learning_rate_init": 1e-12, "n_members": 2}
    model = quick(MLPRegressor, hidden_layer_sizes=(50, 80), callbacks=[he], **options)
    weights = weights_of(model.fit(*table(MLPRegressor)))["layers.1.linear.weight"]
    assert_allclose(weights.std(axis=(1, 2)), np.sqrt(2 / 50), rtol=0.05)


def test_forward_hooks_fire_in_prediction():
    X, y = table(MLPRegressor)
    model, seen = quick(MLPRegressor).fit(X, y), []
    layer = model.net_.module_.layers[-1]
    layer.register_forward_hook(lambda module, args, output: seen.append(output))
    model.predict(X)
    assert_array_equal(seen[0][0].T, model.hidden_features(X))


@pytest.mark.parametrize("use_caching", [True, False])
def test_scoring_works_on_rounded_targets(use_caching):
    X, y, given = with_validation(MDNRegressor)
    scoring = callbacks.EpochScoring("r2", use_caching=use_caching)
    model = quick(
        MDNRegressor,
        n_components=1,
        target_resolution=0.1,
        early_stopping=False,
        callbacks=[scoring],
    ).fit(X, y.round(1), **given)
    expected = r2_score(given["y_val"], model.predict(given["X_val"]))
    assert model.net_.history[-1, "r2"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (callbacks.EpochScoring(None), "EpochScoring has scoring=None.*valid_loss"),
        (
            callbacks.EpochScoring(metrics.make_dist_scorer(metrics.crps)),
            "EpochScoring has a scorer from make_dist_scorer",
        ),
        (callbacks.InputShapeSetter, "InputShapeSetter"),
    ],
)
def test_what_cannot_work_is_refused_by_name(callback, message):
    with pytest.raises(ValueError, match=message):
        quick(MDNRegressor, callbacks=[callback]).fit(*table(MDNRegressor))


def test_set_params_reaches_into_a_copy_of_a_callback():
    X, y = table(MDNRegressor)
    stop = callbacks.EarlyStopping(threshold=10, threshold_mode="abs")
    model = quick(MDNRegressor, callbacks=[("stop", stop), callbacks.PrintLog])
    model.set_params(callbacks__stop__patience=3, callbacks__PrintLog=None)
    assert clone(model).get_params()["callbacks__stop__patience"] == 3
    assert (model.fit(X, y).n_iter_, stop.patience) == (4, 5)
    with pytest.raises(ValueError, match=r"no callback named 'halt'.*'stop'"):
        model.set_params(callbacks__halt__patience=3)
    with pytest.raises(ValueError, match="Invalid parameter 'patiense'"):
        model.set_params(callbacks__stop__patiense=3)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_net_s_own_fit_points_to_the_estimator_s(method):
    X, y = table(MDNRegressor)
    model = quick(MDNRegressor).fit(X, y)
    before = model.predict(X)
    with pytest.raises(TypeError, match="the estimator's fit"):
        getattr(model.net_, method)(X, y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.study
@pytest.mark.parametrize("use_caching", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"point_masses": [0], "target_transform": "log"},
        {"family": "poisson", "exposure_column": 2},
        {"point_masses": [0], "target_transform": "log", "exposure_column": 2},
        {},
    ],
)
def test_a_scoring_callback_gives_the_estimator_s_own_value(options, use_caching):
    rng = np.random.default_rng(0)
    X = rng.uniform(0.2, 3, (400, 3))
    y = rng.poisson(X[:, 0] ** 2 * X[:, 2])
    scoring = callbacks.EpochScoring("neg_mean_absolute_error", use_caching=use_caching)
    model = quick(MDNRegressor, early_stopping=False, callbacks=[scoring], **options)
    fitted = model.fit(X, y, X_val=X[:99], y_val=y[:99])._model
    # The intercept that matches the totals comes after the last epoch.
    trained = replace(fitted, calibration=replace(fitted.calibration, intercept=()))
    errors = trained.mean(X[:99]) - y[:99]
    recorded = model.net_.history[-1, "neg_mean_absolute_error"]
    assert recorded == pytest.approx(-np.abs(errors).mean(), rel=1e-3)


@pytest.mark.study
@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("kind", [callbacks.Checkpoint, callbacks.TrainEndCheckpoint])
def test_the_last_checkpoint_is_the_fitted_model(kind, refit, tmp_path):
    checkpoint = kind(dirname=tmp_path)
    model = quick(MDNRegressor, max_iter=40, refit=refit, callbacks=[checkpoint])
    fitted = model.fit(*table(MDNRegressor)).net_.module_.state_dict()
    (file,) = tmp_path.glob("*params.pt")
    for name, saved in torch.load(file).items():
        assert_array_equal(saved, fitted[name], name)
