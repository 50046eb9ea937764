"""For every kind of y, each query is finite and agrees with the draws."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_mlp_mdn import MLPRegressor, metrics
from sklearn_mlp_mdn.distributions import GaussianMixture
from tests.helpers import REGRESSORS
from tests.onnx.untraced import untraced
from tests.targets import KINDS, draw

pytestmark = pytest.mark.study
N_DRAWS, LEVELS = 4000, np.array([[0.01, 0.1, 0.5, 0.9, 0.99]])


@pytest.fixture(
    scope="module",
    params=[
        (kind, cls, seed)
        for kind in KINDS
        for seed, cls in enumerate(REGRESSORS)
        # Least squares has no point mass for a 0 that the logarithm cannot take.
        if (kind, cls) != ("log, zeros", MLPRegressor)
    ],
    ids=lambda own: f"{own[0]}-{own[1].__name__}",
)
def fitted(request):
    kind, cls, seed = request.param
    X, y, options = draw(kind, 400, seed)
    warnings.filterwarnings("ignore", "In row.*dwarfs its other values")
    return cls(random_state=seed, **options).fit(X[:300], y[:300]), X[300:], y[300:]


def test_each_query_is_finite_and_agrees_with_the_draws(fitted):
    model, X, y = fitted
    dist, slack = model.predict_dist(X), 1e-7 * y.std()
    draws = np.sort(dist.sample(N_DRAWS, random_state=0), axis=1)
    mean, std, crps, quantiles = dist.mean(), dist.std(), dist.crps(y), dist.ppf(LEVELS)
    others = dist.mode(), dist.expected_shortfall(0.9), model.log_likelihood(X, y)
    assert all(np.isfinite(own).all() for own in (mean, std, crps, quantiles, *others))

    assert_allclose(model.predict(X), mean, atol=slack)
    assert model.score(X, y) == pytest.approx(-metrics.negative_log_likelihood(y, dist))
    # A rare value that no draw has may still count in the mean.
    error = 5 * std / np.sqrt(N_DRAWS) + 1e-3 * y.std()
    assert (np.abs(draws.mean(axis=1) - mean) < error).all()
    assert np.median(draws.std(axis=1)) == pytest.approx(
        np.median(std), 0.25, 1e-2 * y.std()
    )
    under, upto = (
        (draws[..., None] < quantiles[:, None] + side * slack).mean(axis=1)
        for side in (-1, 1)
    )
    assert (under - 0.04 < LEVELS).all()
    assert (upto + 0.04 > LEVELS).all()
    is_below = draws <= (y + 1e-9 * np.abs(y))[:, None]
    assert_allclose(dist.cdf(y), is_below.mean(axis=1), atol=0.04)
    spread = draws @ (2 * np.arange(N_DRAWS) + 1 - N_DRAWS) / N_DRAWS**2
    assert (
        np.abs(np.abs(draws - y[:, None]).mean(axis=1) - spread - crps) < error
    ).all()
    assert dist.hdr(0.9).contains(draws[:, ::40]).mean() > 0.87


def test_the_manual_s_recipe_gets_the_intervals_from_the_graph(fitted):
    model, X, _ = fitted
    manual = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text("utf-8")
    namespace = {"np": np, "GaussianMixture": GaussianMixture}
    exec(re.search(r"^def quantile.*?\[:, 0\]$", manual, re.M | re.S)[0], namespace)
    X, support = np.vstack([X, 2.5 * X[:20]]), model.target_support_
    outputs = [own.numpy() for own in untraced(model, X).values()]
    bounds, masses = (support.lower, support.upper), model.predict_dist(X).point_masses
    constants = model.target_transform, support.step, bounds, masses
    ends = np.transpose(
        [namespace["quantile"](outputs, q, *constants) for q in (0.05, 0.95)]
    )
    expected = model.predict_interval(X)
    is_near = np.abs(ends - expected) <= 0.02 * np.diff(expected) + 1e-5
    assert is_near.all(axis=1).mean() >= (0.98 if support.step or support.levels else 1)
