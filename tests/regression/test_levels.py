"""Columns with hundreds or thousands of levels."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import PredefinedSplit

from sklearn_mlp_mdn import HeteroscedasticRegressor, MLPClassifier, MLPRegressor
from sklearn_mlp_mdn._data import schema
from sklearn_mlp_mdn._fit.data import Reading
from sklearn_mlp_mdn._fit.prepare import prepare_table
from tests.helpers import REGRESSORS, quick, short_fits

pytestmark = [short_fits, pytest.mark.filterwarnings("error:Column")]


class Shops:
    """y = a shop's effect + trend(x) + noise of 0.5."""

    def __init__(self, seed, n_shops=250, deviation=3.0, trend=np.positive):
        self.rng, self.n_shops, self.trend = np.random.default_rng(seed), n_shops, trend
        self.effects = self.rng.normal(0, deviation, 3 * n_shops)

    def draw(self, n=2500, first=0):
        shop = first + self.rng.permutation(max(n, self.n_shops))[:n] % self.n_shops
        x = self.rng.normal(size=n)
        y = self.effects[shop] + self.trend(x) + self.rng.normal(0, 0.5, n)
        return pd.DataFrame({"shop": [f"s{k}" for k in shop], "x": x}), y


def small(estimator_class=MLPRegressor, **parameters):
    defaults = {"hidden_layer_sizes": (32, 32), "max_iter": 25}
    return quick(estimator_class, **defaults | parameters)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def training_inputs(X, y, held=None, weights=None):
    """Return a member's effects and their priors' shares: in training, and after."""
    split = None if held is None else PredefinedSplit(held - 1)
    settings = MLPRegressor(early_stopping=held is not None, validation_split=split)
    reading = Reading(*settings._read_for_training(X, 1.0 * y, weights, groups=None))
    model, _, rows, *_ = prepare_table(settings, reading, torch.device("cpu"), 10**6)
    encoder, own = model.encoder, np.arange(len(y))
    last = np.setdiff1d(
        np.arange(-encoder.effects.n_inputs, 0), encoder.effects.vector_inputs
    )
    final = encoder.encode(reading.data.matrix, own)
    return rows.take_inputs(own).numpy()[:, last], final[:, last]


@pytest.mark.study
@pytest.mark.parametrize(("seed", "estimator_class"), list(enumerate(REGRESSORS)))
@pytest.mark.parametrize("trend", [np.positive, np.abs])
def test_250_shops_are_learnt_about_as_well_as_can_be(seed, estimator_class, trend):
    shops = Shops(seed, trend=trend)
    model = small(estimator_class, n_members=1 + seed % 2).fit(*shops.draw())
    X, y = shops.draw()
    assert rmse(model, X, y) < 0.57  # With the true trend, the limit is 0.525.
    assert 0.85 < coverage(model, X, y) < 0.95
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.study
def test_a_new_shop_gets_a_wide_interval(seed):
    shops = Shops(seed)
    model = small(HeteroscedasticRegressor, max_iter=50).fit(*shops.draw())
    with pytest.warns(UserWarning, match="'shop' of X .*did not see in 100%"):
        assert coverage(model, *shops.draw(first=250)) > 0.75


def test_effects_are_those_of_a_mixed_model(seed):
    rng = np.random.default_rng(seed)
    shop = np.repeat(np.arange(600), rng.choice([1, 3, 20], 600))
    y = rng.normal(0, 1, 600)[shop] + rng.normal(0, 2, len(shop))
    _, inputs = training_inputs(pd.DataFrame({"shop": pd.Categorical(shop)}), y)
    counts = np.bincount(shop)
    best = (np.bincount(shop, y - y.mean()) / (counts + 4))[shop]
    assert np.corrcoef(inputs[:, 0], best)[0, 1] > 0.995
    assert_allclose(inputs[:, 1] / 3, (4 / (counts + 4))[shop], atol=0.06)


@pytest.mark.study
@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("columns", [["shop", "x"], ["shop"], ["shop", "name", "x"]])
def test_no_row_sees_its_own_noise(seed, copies, columns):
    X, y = (shops := Shops(seed, 1000, deviation=0.5, trend=np.zeros_like)).draw(4000)
    truth = shops.effects[X["shop"].str[1:].astype(int)]
    X, rows = X.assign(name=X["shop"] + "!")[columns], np.tile(np.arange(4000), copies)
    seen, final = (part[:4000, ::2] for part in training_inputs(X.iloc[rows], y[rows]))

    def explained(inputs, values):
        return np.var(inputs @ np.linalg.lstsq(inputs, values)[0]) / np.var(values)

    assert explained(seen, y - truth) < 0.008 < 0.03 < explained(final, y - truth)
    assert explained(seen, truth) > 0.55


@pytest.mark.parametrize("columns", [["shop"], ["shop", "size"], ["shop", "day"]])
def test_equal_rows_that_are_no_copies_still_inform_each_other(seed, columns):
    rng = np.random.default_rng(seed)
    shop, risk = rng.integers(200, size=5000), rng.beta(2, 2, 200)
    y = rng.random(5000) < risk[shop]
    X = pd.DataFrame({"shop": pd.Categorical(shop), "size": np.sin(shop)})
    seen, _ = training_inputs(X.assign(day=rng.integers(3, size=5000))[columns], y)
    assert np.corrcoef(seen[:, 0], risk[shop])[0, 1] > 0.85
    assert abs(np.corrcoef(seen[:, 0], y - risk[shop])[0, 1]) < 0.05


def test_a_target_moves_the_inputs_of_its_shop_but_not_its_own():
    X, y = Shops(0).draw()
    X["name"] = X["shop"] + "!"
    before, after = (training_inputs(X, y + (X.index == 5) * k)[0] for k in (0, 2))
    change = np.abs(after - before)[:, 0]
    assert change[5] < np.median(change[X["shop"] == X["shop"][5]]) / 20


def test_validation_rows_teach_the_training_effects_nothing():
    X, y = Shops(0).draw()
    is_held = X["shop"].str.endswith("7").to_numpy()
    seen, final = training_inputs(X, y, 1 * is_held)
    assert_array_equal(seen[is_held], np.tile([0, 3], (is_held.sum(), 1)))
    assert np.corrcoef(final[is_held, 0], y[is_held])[0, 1] > 0.9


def test_weights_do_not_mislead_the_effects(seed):
    shops = Shops(seed)
    X, y = shops.draw()
    truth, weights = shops.effects[X["shop"].str[1:].astype(int)], np.ones(2500)
    y[::3], weights[::3] = -y[::3], 1e-4
    _, inputs = training_inputs(X, y, weights=weights)
    assert np.corrcoef(inputs[:, 0], truth)[0, 1] > 0.97


@pytest.mark.parametrize(("seed", "n_classes"), [(0, 2), (1, 4), (2, 20)])
def test_a_classifier_learns_the_shops(seed, n_classes):
    rng = np.random.default_rng(seed)
    shop, favourite = rng.integers(300, size=6000), rng.integers(n_classes, size=300)
    y = np.where(
        rng.random(6000) < 0.8, favourite[shop], rng.integers(0, n_classes, 6000)
    )
    X = pd.DataFrame({"shop": pd.Categorical(shop)})
    model = small(MLPClassifier, max_iter=15).fit(X[:4000], y[:4000])
    best = 0.8 * np.eye(n_classes)[favourite[shop[4000:]]] + 0.2 / n_classes
    loss = log_loss(y[4000:], model.predict_proba(X[4000:]))
    assert loss < 1.15 * log_loss(y[4000:], best)


def test_each_target_and_each_label_has_its_own_effects():
    rng = np.random.default_rng(0)
    shop, effects = rng.integers(200, size=4000), rng.normal(0, 3, (200, 3))
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=4000)})
    Y = (effects[shop] + rng.normal(0, 0.5, (4000, 3))) * [1, 1e3, 1e-3]
    errors = small().fit(X[:3000], Y[:3000]).predict(X[3000:]) - Y[3000:]
    assert (errors.std(axis=0) / [1, 1e3, 1e-3] < 0.57).all()
    risks = expit(effects[shop])
    model = small(MLPClassifier, max_iter=10).fit(X, rng.random(risks.shape) < risks)
    assert np.abs(model.predict_proba(X) - risks).mean() < 0.08


@pytest.mark.study
def test_a_stream_learns_shops_as_they_come(seed):
    shops, model = Shops(seed, 400), small(learning_rate_init=0.01, batch_size=32)
    for _ in range(30):
        model.partial_fit(*shops.draw(300))
    assert rmse(model, *shops.draw()) < 0.62


@pytest.mark.study
def test_more_training_on_the_same_rows_stays_honest():
    shops = Shops(0, 600, deviation=0.5)
    X, y = shops.draw(1200)
    source = small(warm_start=True).fit(X, y).fit(X, y)
    probe = small(pretrained=source.export_trunk()).fit(X, y)
    stream = small(learning_rate_init=0.01)
    for _ in range(15):
        stream.partial_fit(X, y)
    for model in source, probe, stream:
        assert rmse(model, *(new := shops.draw())) < 0.63  # The limit is 0.58.
        assert coverage(model, *new) > 0.85


@pytest.mark.study
@pytest.mark.parametrize("n_members", [1, 3])
def test_with_shops_as_groups_validation_expects_new_shops(seed, n_members):
    shops = Shops(seed)
    X, y = shops.draw()
    model = small(n_members=n_members, max_iter=10).fit(X, y, groups=X["shop"])
    with pytest.warns(UserWarning, match="did not see"):
        assert coverage(model, *shops.draw(first=250)) > 0.8


@pytest.mark.study
def test_given_validation_rows_teach_the_effects_only_for_a_refit():
    shops = Shops(0)
    (X, y), (X_val, y_val), new = shops.draw(500), shops.draw(2000), shops.draw()
    plain, refitted = (
        small(refit=refit, max_iter=60).fit(X, y, X_val=X_val, y_val=y_val)
        for refit in (False, True)
    )
    assert rmse(refitted, *new) < 0.57 < rmse(plain, *new)  # Limits: 0.525 and 0.61.


@pytest.mark.study
def test_thousands_of_levels_take_little_memory():
    X, y = Shops(0, 10_000).draw(30_000)
    tracemalloc.start()
    small(max_iter=1).fit(X, y).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30_000 * 10_000 * 4 / 20


def test_levels_past_the_limit_are_pooled_with_a_warning(monkeypatch):
    monkeypatch.setattr(schema, "MAX_LEVELS", 200)
    with pytest.warns(UserWarning, match="'shop'.*limit of 200.* 50 rarest are pooled"):
        small(max_iter=1).fit(*Shops(0).draw())


@pytest.mark.study
@pytest.mark.parametrize(("seed", "n_levels"), [(0, 101), (1, 101), (2, 400)])
def test_each_of_many_levels_has_its_own_slope(seed, n_levels):
    rng, n = np.random.default_rng(seed), 2500 if n_levels == 101 else 5000
    level, x = rng.integers(n_levels, size=2 * n), rng.normal(size=2 * n)
    y = rng.normal(rng.normal(size=n_levels)[level] * x, 0.2)
    X = pd.DataFrame({"level": pd.Categorical(level), "x": x})
    model = HeteroscedasticRegressor(random_state=seed).fit(X[:n], y[:n])
    assert r2_score(y[n:], model.predict(X[n:])) > (0.94 if n_levels == 101 else 0.9)


def test_the_vectors_gradient_agrees_with_autograd():
    X, y = Shops(0).draw(1000)
    model = small(n_members=2, max_iter=2, refit=False)
    model.fit(X.assign(name=X["shop"].sample(frac=1, random_state=0).to_numpy()), y)
    network = model.net_.module_.select().double()
    x = torch.randn(2, network.architecture.n_inputs, 7, dtype=torch.float64)
    x[:, network.vectors.index] = torch.randint(4, (2, 2, 7), dtype=torch.float64)
    outputs, parameters, tape = network.outputs(x), [*network.parameters()], []
    grad = torch.randn_like(outputs)
    for p in parameters:
        p.grad = torch.ones_like(p)
    with torch.no_grad():
        network.outputs(x, tape)
        network.backward(grad, tape)
    for p, wanted in zip(
        parameters, torch.autograd.grad(outputs, parameters, grad), strict=True
    ):
        assert_allclose(p.grad, wanted, atol=1e-10)
