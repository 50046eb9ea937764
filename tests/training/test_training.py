"""What trips the users of neural density estimators in training."""

import os
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNet, callbacks

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
)
from sklearn_mlp_mdn._training.stopping import BestEpoch
from sklearn_mlp_mdn.datasets import make_inverse_sine
from sklearn_mlp_mdn.exceptions import DataWarning
from tests.helpers import bimodal, hetero, quick, short_fits, table, weights_of

pytestmark = short_fits


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:In row.*dwarfs its other values")
def test_one_absurd_target_spoils_nothing():
    X, y = bimodal()
    y[7] = 1e6
    model = MDNRegressor(n_components=20, random_state=0).fit(X, y)
    assert np.isfinite(model.log_likelihood(X, y)).all()
    assert np.isfinite(model.predict(X, return_std=True)).all()
    assert model.score(*bimodal(seed=1)) > 0.1  # The true density scores 0.19.
    dist = model.predict_dist(X[:1])
    assert np.isfinite(dist.logpdf(dist.means.max() + 1000 * dist.scales.max()))


@pytest.mark.study
@pytest.mark.parametrize("slope", [0, 2])
def test_without_noise_the_scale_rests_on_its_floor(regressor_class, slope):
    x = np.random.default_rng(0).uniform(-1, 1, 500)
    X, y = np.column_stack([x, np.full(500, 7.0)]), slope * x + 3
    parameters = {} if regressor_class is MLPRegressor else {"min_scale": 0.02}
    model = regressor_class(random_state=0, **parameters).fit(X, y)
    floor = parameters.get("min_scale", 1e-3) * (y.std() or 1)
    dist = model.predict_dist(X)
    assert np.isfinite(model.score(X, y))
    assert_allclose(dist.mean(), y, atol=0.03)
    assert dist.scales.min() >= floor * (1 - 1e-5)
    assert np.median(dist.std()) < 2 * floor


def test_divergence_is_reported(estimator_class):
    X, y = table(estimator_class)
    with pytest.raises(ValueError, match=r"diverged.*learning_rate_init"):
        quick(estimator_class, learning_rate_init=1e6).fit(X, y)
    options = {"feature_embedding": None, "weight_decay": 0, "max_iter": 2}
    with pytest.warns(ConvergenceWarning, match=r"diverged.*learning_rate_init"):
        quick(estimator_class, learning_rate_init=100, **options).fit(X, y)


@pytest.mark.study
@pytest.mark.parametrize(
    ("a", "b", "shift"), [(1e-6, 0, 0), (1e6, 0, 0), (1, 1e9, 0), (1, 0, 1e9)]
)
def test_units_do_not_matter(a, b, shift):
    X, y = hetero()
    # Training amplifies rounding errors. So adding 1e9 must round no value, and neither
    # the mean nor the median, which are made 0.
    X, y = (np.r_[half, 0 * half[:1], -half] + 1e9 - 1e9 for half in (X[::2], y[::2]))
    plain = quick(MDNRegressor).fit(X, y)
    moved = quick(MDNRegressor).fit(X + shift, a * y + b)
    quantiles = (moved.predict_quantiles(X + shift, [0.1, 0.9]) - b) / a
    assert_allclose(quantiles, plain.predict_quantiles(X, [0.1, 0.9]), atol=1e-3)
    assert moved.score(X + shift, a * y + b) == pytest.approx(
        plain.score(X, y) - np.log(a), abs=1e-4
    )


@pytest.mark.study
def test_a_few_absurd_inputs_do_not_hurt_the_other_rows(regressor_class):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (3000, 1))
    y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 3000)
    dirty = X[:1000].copy()
    dirty[:10] = 1e9

    def mean_score(X_train):
        """One seed's score varies as much as the effect that is looked for."""
        models = [regressor_class(max_iter=60, random_state=s) for s in range(3)]
        return np.mean(
            [m.fit(X_train, y[:1000]).score(X[1000:], y[1000:]) for m in models]
        )

    assert mean_score(dirty) > mean_score(X[:1000]) - 0.05


@pytest.mark.study
@pytest.mark.parametrize("seed", range(20))
def test_both_branches_are_found_from_every_seed(seed):
    model = MDNRegressor(n_components=2, random_state=seed).fit(*bimodal())
    x = np.array([[-0.5], [0], [0.5]])
    dist = model.predict_dist(x)
    assert_allclose(np.sort(dist.means), (2 + x) * [-1, 1], atol=0.1)
    assert_allclose(dist.weights, 0.5, atol=0.1)


@pytest.mark.study
def test_the_inverse_sine_s_three_branches_are_all_there():
    """At x = 0.5 their bands of uniform noise meet, so y is uniform across them."""
    model = MDNRegressor(random_state=0).fit(*make_inverse_sine(1000, random_state=0))
    X, y = make_inverse_sine(500_000, random_state=1)
    levels, dist = np.linspace(0.05, 0.95, 7), model.predict_dist([[0.5]])
    truth = np.quantile(y[np.abs(X[:, 0] - 0.5) < 0.005], levels)
    assert_allclose(dist.ppf(levels)[0], truth, atol=0.05)
    assert len(dist.modes()[0]) == 3


@pytest.mark.study
def test_intervals_cover_on_a_small_table_of_mostly_noise():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(2200, 20))
        y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.5, 2200)
        model = MDNRegressor(random_state=seed).fit(X[:200], y[:200])
        lower, upper = model.predict_interval(X[200:]).T
        covered.append(np.mean((lower <= y[200:]) & (y[200:] <= upper)))
    assert 0.85 <= np.mean(covered) <= 0.95


@pytest.mark.study
@pytest.mark.parametrize("cls", [HeteroscedasticRegressor, MDNRegressor])
def test_a_handful_of_validation_rows_does_not_blow_up_the_scales(cls):
    X, y = table(cls, 24)
    _, std = quick(cls, max_iter=100).fit(X, y).predict(X, return_std=True)
    assert np.median(std) < 3 * y.std()


@pytest.mark.study
def test_learning_the_variance_does_not_spoil_the_mean_of_a_fast_wave():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 12, (2000, 1))
    wave = 0.4 * np.sin(2 * np.pi * X[:, 0])
    y = wave + rng.normal(0, 0.01, 2000)
    model = HeteroscedasticRegressor(random_state=0).fit(X[:1000], y[:1000])
    assert np.sqrt(np.mean((model.predict(X[1000:]) - wave[1000:]) ** 2)) < 0.01


@pytest.mark.study
def test_repeated_xor_rows_are_learnt_exactly(estimator_class):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Components have collapsed")
        model = estimator_class(max_iter=500, random_state=0).fit(
            np.tile(X, (500, 1)), np.tile(y, 500)
        )
    assert_allclose(model.predict(X), y, atol=0.01)


def test_negative_losses_that_barely_move_are_no_gain():
    for direction in (1, -1):
        best = BestEpoch(patience=2, tol=1e-4)
        for epoch in range(3):
            best.update(-1.0 + direction * 4e-5 * epoch, [])
        assert best.out_of_patience


def test_a_falling_loss_gets_the_full_patience():
    def n_epochs(losses):
        best = BestEpoch(patience=8, tol=1e-4, min_patience=3)
        for epoch, loss in enumerate(losses, 1):
            best.update(loss, [])
            if best.out_of_patience:
                return epoch

    assert n_epochs([0, *range(1, 20)]) == 4
    assert n_epochs([0, *range(20, 1, -1)]) == 9
    assert n_epochs([0, 9, 8, 7, 6, 7, 6]) == 6


@pytest.mark.study
@pytest.mark.parametrize("patience", [5, 1000])
def test_the_best_epoch_is_kept(estimator_class, patience):
    (X, y), (X_val, y_val) = (
        table(estimator_class, 30),
        table(estimator_class, 200, seed=1),
    )
    model = estimator_class(max_iter=150, n_iter_no_change=patience, random_state=0)
    model.set_params(feature_embedding=None).fit(X, y, X_val=X_val, y_val=y_val)
    assert (model.n_iter_ < 150) == (patience == 5)
    assert len(model.loss_curve_) == len(model.validation_scores_) == model.n_iter_
    assert (
        model.best_validation_score_
        == max(model.validation_scores_)
        > model.validation_scores_[-1]
    )
    # The calibration is fitted once more, to the epoch that is kept.
    assert model.score(X_val, y_val) == pytest.approx(
        model.best_validation_score_, abs=2e-3
    )


# On one row the textbook network's scale falls to its floor, and its loss then rises.
ONE_ROW = pytest.param(1, marks=pytest.mark.filterwarnings("ignore:Training diverged"))


@pytest.mark.parametrize("n", [ONE_ROW, 2, 5, 10])
def test_tiny_tables_train_on_every_row(regressor_class, n):
    X, y = table(regressor_class, n)
    with pytest.warns(DataWarning, match="too few rows"):
        textbook = quick(regressor_class, feature_embedding=None).fit(X, y)
    with warnings.catch_warnings(action="error"):  # The regression needs none held out.
        default = quick(regressor_class).fit(X, y)
    for model in textbook, default:
        assert model.validation_scores_ is None
        assert np.isfinite(model.score(X, y))


class CountRows(callbacks.Callback):
    def initialize(self):
        self.rows_, self.gradients_ = {True: 0, False: 0}, 0
        return self

    def on_batch_end(self, net, batch, training, **kwargs):
        self.rows_[training] += len(batch[0])

    def on_grad_computed(self, net, named_parameters, **kwargs):
        self.gradients_ += all(p.grad is not None for _, p in named_parameters)


def test_given_validation_rows_validate_and_all_others_train():
    (X, y), (X_val, y_val) = table(MDNRegressor, 203), table(MDNRegressor, 37, seed=1)
    model = quick(MDNRegressor, max_iter=1, batch_size=50, callbacks=[CountRows()])
    ((_, counter),) = model.fit(X, y, X_val=X_val, y_val=y_val).net_.callbacks_
    assert counter.rows_ == {True: 203, False: 37}
    assert counter.gradients_ == 5
    assert not hasattr(model.callbacks[0], "rows_")
    with pytest.raises(ValueError, match="X_val and y_val"):
        model.fit(X, y, X_val=X_val)


@pytest.fixture(scope="module")
def upper_branch_weighted_nine_to_one():
    X, y = bimodal()
    model = MDNRegressor(n_components=2, random_state=0)
    return model.fit(X, y, np.where(y > 0, 9, 1)).predict_dist(X).sf(0)


@pytest.mark.study
def test_weights_set_the_mixture_weights(upper_branch_weighted_nine_to_one):
    upper = upper_branch_weighted_nine_to_one
    assert upper.mean() == pytest.approx(0.9, abs=0.015)
    assert np.mean(abs(upper - 0.9) < 0.05) > 0.9


def test_weights_set_the_mixture_weights_in_every_row(
    upper_branch_weighted_nine_to_one,
):
    assert_allclose(upper_branch_weighted_nine_to_one, 0.9, atol=0.07)


def test_rows_of_weight_zero_affect_nothing(estimator_class):
    X, y = table(estimator_class)
    extra = np.vstack([np.full((9, 3), 1e9), X]), np.append(np.full(9, 10**9), y)
    weighted = quick(estimator_class).fit(*extra, np.append(np.zeros(9), np.ones(200)))
    assert_array_equal(
        weighted.log_likelihood(X, y),
        quick(estimator_class).fit(X, y).log_likelihood(X, y),
    )


class PressCtrlC(callbacks.Callback):
    def on_epoch_end(self, net, **kwargs):
        signal.default_int_handler(signal.SIGINT, None)


def test_ctrl_c_reaches_the_caller_and_leaves_no_model():
    X, y = table(MDNRegressor)
    model = quick(MDNRegressor, callbacks=[callbacks.EarlyStopping(), PressCtrlC()])
    search = GridSearchCV(model, {"n_components": [1, 2]})
    for estimator in (model, search):
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X, y)
    assert not hasattr(search, "best_estimator_")
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_global_state_is_untouched(estimator_class):
    def snapshot():
        numpy_state = np.random.get_state()  # noqa: NPY002
        settings = (
            torch.get_num_threads(),
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
        )
        return (
            numpy_state[1].tolist(),
            numpy_state[2],
            torch.get_rng_state().tolist(),
            settings,
        )

    X, y = table(estimator_class)
    before = snapshot()
    quick(estimator_class, dropout=0.2).fit(X, y).sample(X, random_state=0)
    assert snapshot() == before


@pytest.mark.study
def test_the_number_of_threads_does_not_change_the_model():
    script = """
from sklearn_mlp_mdn import MDNRegressor, datasets
import torch
before = torch.get_num_threads()
X, y = datasets.make_two_branches(random_state=0)
model = MDNRegressor(max_iter=3, random_state=0).fit(X, y)
assert torch.get_num_threads() == before
print(model.loss_curve_)
"""
    command = [sys.executable, "-W", "ignore", "-c", script]
    one, two = (
        subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": n})
        for n in "12"
    )
    assert one == two


@pytest.mark.study
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_works_where_the_caller_has_disabled_gradients(mode):
    X, y = table(MDNRegressor)
    model = quick(MDNRegressor, normalization="layer", family="student_t")
    expected = model.fit(X, y).predict(X)
    with mode():
        assert_array_equal(model.fit(X, y).predict(X), expected)


def test_a_fit_that_was_cut_short_warns_and_a_finished_one_does_not():
    X, y = hetero(500)
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        MDNRegressor(max_iter=4, random_state=0).fit(X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        MDNRegressor(max_iter=100, random_state=0).fit(X, y)


def test_verbose_shows_the_losses(capsys):
    X, y = table(MDNRegressor)
    quick(MDNRegressor).fit(X, y)
    assert capsys.readouterr() == ("", "")
    quick(MDNRegressor, verbose=1).fit(X, y)
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("10/10", "train_loss", "valid_loss"))


def test_skorch_callbacks_work(tmp_path):
    X, y = table(MLPClassifier)
    given = {"X_val": X[:50], "y_val": y[:50]}
    plain = quick(MLPClassifier).fit(X, y, **given)
    watching = [
        callbacks.EpochScoring("accuracy", lower_is_better=False),
        callbacks.BatchScoring("accuracy", name="batch_accuracy", on_train=True),
        callbacks.Checkpoint(dirname=tmp_path),
        callbacks.ProgressBar(),
        ("log", callbacks.PrintLog()),
    ]
    watched = quick(MLPClassifier, callbacks=watching).fit(X, y, **given)
    assert isinstance(watched.net_, NeuralNet)
    assert_array_equal(watched.predict_proba(X), plain.predict_proba(X))
    textbook = quick(MLPClassifier, feature_embedding=None, callbacks=watching[:1])
    best = np.argmax(textbook.fit(X, y, **given).validation_scores_)
    assert textbook.net_.history[:, "accuracy"][best] == np.mean(
        textbook.predict(X[:50]) == y[:50]
    )
    assert (tmp_path / "params.pt").exists()

    steering = [
        callbacks.EarlyStopping(patience=3, threshold=10, threshold_mode="abs"),
        callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5),
        callbacks.GradientNormClipping(0.1),
        callbacks.Freezer("layers.0.*"),
    ]
    steered = quick(MLPClassifier, callbacks=steering).fit(X, y)
    assert steered.n_iter_ == 4
    assert_allclose(
        steered.net_.history[:, "event_lr"],
        steered.net_.lr / 2.0 ** np.arange(4),
    )
    untrained = weights_of(quick(MLPClassifier, learning_rate_init=1e-30).fit(X, y))
    for name, value in untrained.items():
        assert np.allclose(
            value, weights_of(steered)[name], atol=1e-7
        ) == name.startswith("layers.0")


@pytest.mark.study
def test_standardize_can_be_turned_off():
    X, y = hetero(1000)
    scores = [
        quick(MDNRegressor, standardize=s, max_iter=60).fit(X, y).score(X, y)
        for s in (True, False)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.1)
    assert scores[1] != scores[0]


def test_an_absent_device_is_refused_by_name():
    for device in ("cuda:99", "meta", "nonsense"):
        with pytest.raises(ValueError, match=f"device='{device}' is not available"):
            quick(MLPRegressor, device=device).fit(*table(MLPRegressor))
    assert quick(MLPRegressor, device="auto").fit(*table(MLPRegressor)).n_iter_ == 10
