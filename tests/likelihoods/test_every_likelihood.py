"""Each feature of a fit reaches every kind of y."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import signal

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor, censored
from sklearn_mlp_mdn._likelihoods import Evaluated
from sklearn_mlp_mdn._training import net
from sklearn_mlp_mdn._training.calibration import calibrated_loss, fit_calibration
from tests.helpers import quick, short_fits

LOG, NB = {"target_transform": "log"}, {"family": "negative_binomial"}


def times(e, rng):
    time = rng.lognormal(e, 0.5)
    return censored(np.minimum(time, 3), np.where(time < 3, time, np.inf))


def spread_counts(e, rng):
    return rng.poisson(5 * np.exp(e) * rng.gamma(8, 1 / 8, len(e)))


def is_event(e, rng):
    return rng.logistic(2 * e) > 0


# The estimator, its options, and how y is drawn from a predictor e.
KINDS = {
    "squared error": (MLPRegressor, {}, lambda e, r: r.normal(e, 0.5)),
    "gaussian": (MDNRegressor, {}, lambda e, r: r.normal(e, 0.5)),
    "student's t": (
        MDNRegressor,
        {"family": "student_t"},
        lambda e, r: e + r.standard_t(5, len(e)) / 2,
    ),
    "rounded": (
        MDNRegressor,
        {"target_resolution": 1},
        lambda e, r: r.normal(2 * e).round(),
    ),
    "censored": (MDNRegressor, LOG, times),
    "poisson": (
        MDNRegressor,
        {"family": "poisson"},
        lambda e, r: r.poisson(5 * np.exp(e)),
    ),
    "negative binomial": (MDNRegressor, NB, spread_counts),
    "zero-inflated": (
        MDNRegressor,
        NB | {"point_masses": [0]},
        lambda e, r: is_event(e, r) * spread_counts(e, r),
    ),
    "hurdle": (
        MDNRegressor,
        LOG | {"point_masses": [0]},
        lambda e, r: is_event(e, r) * r.lognormal(e, 0.5),
    ),
    "classes": (MLPClassifier, {}, is_event),
    "labels": (
        MLPClassifier,
        {},
        lambda e, r: 1 * np.c_[is_event(e, r), is_event(-e, r)],
    ),
}
pytestmark = [short_fits, pytest.mark.parametrize("kind", KINDS)]


def fit(kind, X, predictor, rng, **given):
    estimator, options, draw = KINDS[kind]
    model = quick(estimator, max_iter=2, hidden_layer_sizes=(4,), **options | given)
    return model.fit(X, draw(predictor, rng))


def predictor_of(model, X):
    """Return what is linear in e if the model is right, up to a factor."""
    if isinstance(model, MLPClassifier):
        return model.decision_function(X).reshape(len(X), -1)[:, 0]
    dist = model.predict_dist(X)
    centers = np.log(dist.means) if dist.step else dist.means
    return (dist.weights * centers).sum(axis=1)


@pytest.mark.study
def test_a_linear_path_needs_no_training(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1.5, 1.5, (600, 3))
    model = fit(kind, X, X[:, 0] - X[:, 1], rng)
    assert np.corrcoef(predictor_of(model, X), X[:, 0] - X[:, 1])[0, 1] > 0.99


@pytest.mark.study
def test_many_levels_have_their_effects(kind):
    rng = np.random.default_rng(0)
    level, effects = np.arange(1650) % 110, rng.normal(0, 0.7, 110)
    X = pd.DataFrame({"level": pd.Categorical(level)})
    model = fit(kind, X, effects[level], rng)
    assert np.corrcoef(predictor_of(model, X[:110]), effects)[0, 1] > 0.85


@pytest.mark.study
def test_a_trend_goes_on_and_no_scale_shrinks(kind):
    rng = np.random.default_rng(0)
    X, points = rng.uniform(-1, 1, (600, 1)), np.array([[-0.9], [0.9], [2.7]])
    model = fit(kind, X, X[:, 0], rng)
    inside, beyond = np.diff(predictor_of(model, points))
    assert inside > 0
    if isinstance(model, MLPClassifier):  # Its uncertainty softens the odds.
        assert 0.5 * inside < beyond < inside
    else:
        assert beyond == pytest.approx(inside, rel=0.05)
        _, edge, far = model.predict_dist(points).scales
        assert (far > edge).all()


@pytest.mark.study
def test_related_rows_count_as_fewer(kind, monkeypatch):
    seen = []

    def record(likelihood, start, rows):
        seen.append(rows.n_independent / len(rows.weights))
        return fit_calibration(likelihood, start, rows)

    monkeypatch.setattr(net, "fit_calibration", record)
    rng = np.random.default_rng(0)
    hidden = signal.lfilter([0.4], [1, -0.9], rng.normal(size=800))
    for order in np.arange(800), rng.permutation(800):
        fit(
            kind, rng.normal(size=(800, 1)), hidden[order], rng, validation_split="last"
        )
    assert seen[1] < 0.8 < seen[-1]


@pytest.mark.study
def test_calibration_mends_what_is_too_sure(kind):
    """A Poisson has no width of its own, so it alone has nothing to calibrate."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1.5, 1.5, (800, 1))
    model = fit(kind, X, X[:, 0], rng)._model
    likelihood, start = model.likelihood, model.calibration
    noisier = likelihood.prepare(
        likelihood.encode(KINDS[kind][2](rng.normal(X[:, 0], 1.2), rng))
    )
    with torch.no_grad():
        outputs, _ = model.predictor(model.inputs(X).x)
    observed = noisier.map(lambda part: torch.from_numpy(part).T[None])
    rows = Evaluated(outputs, observed, torch.ones(800))
    gain = (
        calibrated_loss(likelihood, start, rows)
        - fit_calibration(likelihood, start, rows)[1]
    )
    assert gain == 0 if kind == "poisson" else gain > 0.01
