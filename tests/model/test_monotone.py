"""Under ``monotonic_cst`` no quantile moves the wrong way, anywhere."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor, censored
from tests.helpers import quick, short_fits

pytestmark = short_fits
SIGNS, LOG = [1, -1, 0, 1, 0], {"target_transform": "log"}

# The estimator, its options, and y from a noisy predictor.
KINDS = {
    "mixture": (MDNRegressor, {"n_members": 2}, lambda e: e),
    "least squares": (MLPRegressor, {}, np.exp),
    "linear": (MLPRegressor, {"hidden_layer_sizes": ()}, lambda e: e),
    "textbook": (
        MDNRegressor,
        {"feature_embedding": None, "normalization": "layer"},
        np.sinh,
    ),
    "positive": (MDNRegressor, {}, np.exp),
    "student": (MDNRegressor, {"family": "student_t"}, np.exp),
    "logit": (
        MDNRegressor,
        {"target_transform": "logit"},
        lambda e: 1 / (1 + np.exp(-e)),
    ),
    "ratings": (MDNRegressor, {}, lambda e: e.round().clip(-2, 2)),
    "counts": (
        MDNRegressor,
        {"family": "negative_binomial", "point_masses": [0], "exposure_column": 4},
        lambda e: np.floor(np.exp(e)),
    ),
    "claims": (
        MDNRegressor,
        LOG | {"point_masses": [0], "exposure_column": 4},
        lambda e: (e > 0) * np.exp(e),
    ),
    "censored": (
        MDNRegressor,
        LOG,
        lambda e: censored(np.exp(e), np.where(e < 1, np.exp(e), np.inf)),
    ),
    "two targets": (MDNRegressor, {}, lambda e: np.c_[e, e**3]),
    "classes": (MLPClassifier, {"n_members": 2}, lambda e: e > 0),
}


def contrary(n, rng):
    """A table that breaks every constraint somewhere."""
    X = np.c_[rng.normal(size=(n, 3)), rng.integers(2, size=n), rng.uniform(0.5, 2, n)]
    X[:, 1] = np.exp(X[:, 1])
    X[::25, 0] = 999
    a, b, c, flag, _ = np.tanh(X.T)
    return X, np.sin(4 * a) + a + b * c * 2 - b + flag * c + rng.normal(0, 0.3, n)


def assert_in_order(model, rng):
    rows = rng.normal(size=(24, 5)) * rng.choice([1, 1, 5, 1000], (24, 5))
    rows[:, 4] = np.abs(rows[:, 4]).clip(0.01, 100)
    grid = np.sort(np.r_[np.linspace(-3, 3, 13), -1e4, -30, 8, 50, 998, 999, 1e6])
    for j in np.flatnonzero(SIGNS):
        X = np.repeat(rows, len(grid), axis=0)
        X[:, j] = np.tile(grid[:: SIGNS[j]], len(rows))
        if isinstance(model, MLPClassifier):
            values = model.decision_function(X)
        else:
            with np.errstate(all="ignore"):
                values = model.predict_quantiles(X, [0.001, 0.2, 0.5, 0.8, 0.999])
        values = np.arcsinh(values.reshape(len(rows), len(grid), -1).clip(-1e15, 1e15))
        assert np.diff(values, axis=1).min() > -1e-7


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DataWarning")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_no_quantile_moves_the_wrong_way(kind, seed):
    rng, (cls, options, link) = np.random.default_rng(seed), KINDS[kind]
    X, e = contrary(500, rng)
    model = quick(cls, monotonic_cst=SIGNS, random_state=seed, max_iter=15, **options)
    assert_in_order(model.fit(X, link(e)), rng)
    model = pickle.loads(pickle.dumps(model)).partial_fit(2 * X, link(-e))
    assert_in_order(model.set_params(warm_start=True).fit(X, link(-e)), rng)


def test_the_gradient_agrees_with_autograd():
    X, y = contrary(60, np.random.default_rng(0))
    model = quick(MDNRegressor, monotonic_cst=SIGNS, n_members=2, max_iter=2)
    model.set_params(early_stopping=False).fit(X, y)
    network = model.net_.module_.select().double()
    x = torch.randn(2, network.architecture.n_inputs, 7, dtype=torch.float64)
    outputs = network.outputs(x)
    grad, parameters = torch.randn_like(outputs), list(network.parameters())
    expected, tape = torch.autograd.grad(outputs, parameters, grad), []
    for p in parameters:
        p.grad = torch.zeros_like(p)
    with torch.no_grad():
        network.outputs(x, tape)
        network.backward(grad, tape)
    for p, wanted in zip(parameters, expected, strict=True):
        assert_allclose(p.grad, wanted, atol=1e-10)


def shifted(n, rng, branches):
    X = rng.uniform(-2, 2, (n, 4))
    center = (
        np.tanh(3 * X[:, 0]) * (1 + (X[:, 2] > 0))
        - np.exp(X[:, 1]) / 4
        + np.sin(X[:, 2])
    )
    return X, center + branches * rng.choice([-1.5, 1.5], n) + rng.normal(0, 0.4, n)


@pytest.mark.study
@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "n_seeds", "least_gain"), [(200, 4, 0), (3000, 3, -0.02)]
)
def test_a_true_constraint_costs_nothing(branches, n_rows, n_seeds, least_gain):
    gains = []
    for seed in range(n_seeds):
        rng = np.random.default_rng(seed)
        train, test = shifted(n_rows, rng, branches), shifted(5000, rng, branches)
        held, free = (
            MDNRegressor(monotonic_cst=signs, random_state=seed)
            .fit(*train)
            .score(*test)
            for signs in ([1, -1, 0, 0], None)
        )
        gains.append(held - free)
    # A constrained mixture is slower to part its components between two branches.
    assert np.mean(gains) > least_gain - branches * (0.15 if n_rows < 1000 else 0.05)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
def test_a_true_trend_goes_on_and_a_false_one_is_noise(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(0, 10, (400, 2)), columns=["risk", "age"])
    y = 3 * X["risk"] - X["age"] + rng.normal(-10, 0.5, 400)
    model = MDNRegressor(monotonic_cst={"risk": 1, "age": 1}, random_state=seed).fit(
        X, y
    )
    assert_allclose(model.predict(pd.DataFrame({"risk": [20], "age": 1})), 45, rtol=0.2)
    risk = np.linspace(0.5, 9.5, 19)
    for age in 1, 9:
        rows = pd.DataFrame({"risk": risk, "age": age})
        mean, std = model.predict(rows, return_std=True)
        errors = mean - (3 * risk - 15)
        # A curve of 12 pieces on these rows has a standard error of 0.5 at a point.
        assert abs(errors.mean()) < 0.5
        assert errors.std() < 0.75
        assert_allclose(std.mean(), np.std(y - 3 * X["risk"]), rtol=0.1)


@pytest.mark.parametrize(
    ("signs", "options", "message"),
    [
        ({"kind": 1}, {}, "Column 'kind' of X holds text"),
        ({"sise": 1}, {}, r"names \['sise'\]"),
        ([1, 0], {}, "each of X's 3 columns"),
        ([2, 0, 0], {}, "-1, 0 or 1"),
        (
            {"years": 1},
            {"family": "poisson", "exposure_column": "years"},
            "is the exposure",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(signs, options, message):
    X = pd.DataFrame({"size": [1.0, 2, 3], "kind": ["a", "b", "a"], "years": [1, 2, 1]})
    with pytest.raises(ValueError, match=message):
        MDNRegressor(monotonic_cst=signs, **options).fit(X, [1, 2, 3])


def test_several_classes_and_a_contradicting_trunk_are_refused():
    X, y = contrary(90, np.random.default_rng(0))
    with pytest.raises(ValueError, match="several classes"):
        MLPClassifier(monotonic_cst=SIGNS).fit(X, np.arange(90) % 3)
    with pytest.raises(ValueError, match="no column names"):
        MLPRegressor(monotonic_cst={"x0": 1}).fit(X, y)
    free, held = (
        quick(MLPRegressor, monotonic_cst=own).fit(X, y) for own in (None, SIGNS)
    )
    for source, signs in (free, SIGNS), (held, None):
        with pytest.raises(ValueError, match="contradicts the pretrained trunk"):
            quick(
                MDNRegressor, pretrained=source.export_trunk(), monotonic_cst=signs
            ).fit(X, y)
    model = quick(MDNRegressor, pretrained=held.export_trunk(), monotonic_cst=SIGNS)
    with pytest.warns(UserWarning, match="training"):
        assert_in_order(model.fit(X, y), np.random.default_rng(0))
    with pytest.raises(ValueError, match="monotonic_cst was"):
        held.set_params(monotonic_cst=None).partial_fit(X, y)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
@pytest.mark.parametrize("signs", [[1], None])
def test_linear_growth_in_a_long_tailed_column_stays_linear_under_a_log(signs, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(1, 1, (600, 1))
    model = MDNRegressor(target_transform="log", monotonic_cst=signs, random_state=seed)
    model.fit(x, x[:, 0] * rng.lognormal(0, 0.1, 600))
    beyond = x.max() * np.array([2, 4, 8])
    assert_allclose(model.predict_quantiles(beyond[:, None], 0.5), beyond, rtol=0.5)
    # The added variance inflates the mean, but not at once.
    assert model.predict(beyond[:1, None]) == pytest.approx(beyond[0], rel=0.25)
