"""A bound that the rows show is firm. One that they only permit gives way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPRegressor,
    censored,
)
from tests.test_onnx import untraced

pytestmark = [
    pytest.mark.study,
    pytest.mark.filterwarnings("error::sklearn_mlp_mdn.exceptions.DataWarning"),
    pytest.mark.parametrize("seed", range(3)),
]


def falling(seed, end):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, end, (200, 1))
    return x, 20 - 2 * x[:, 0] + rng.normal(0, 0.7, 200)


def test_a_line_that_happened_to_be_positive_falls_on(regressor_class, seed):
    model = regressor_class(random_state=seed).fit(*falling(seed, 8))
    x = np.linspace(8, 13, 21)[:, None]
    lower, upper = model.predict_interval(x).T
    assert ((lower < 20 - 2 * x[:, 0]) & (20 - 2 * x[:, 0] < upper)).all()
    assert model.log_likelihood([[13]], [-6]) > -2
    assert_allclose(untraced(model, x)["mean"], model.predict(x), atol=1e-3)
    # Where the fit keeps clear of it, it still trims the tail.
    assert model.predict_dist([[8.5]]).cdf(0) == 0


@pytest.mark.parametrize("support", ["auto", (0, np.inf)], ids=["heap", "given"])
@pytest.mark.parametrize("cls", [MLPRegressor, HeteroscedasticRegressor])
def test_a_bound_that_is_shown_or_given_holds_anywhere(cls, support, seed):
    x, y = falling(seed, 11 if support == "auto" else 8)
    model = cls(target_support=support, random_state=seed).fit(x, y.clip(0))
    assert model.predict_quantiles([[13], [30]], 0.001).min() >= 0


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_grid_goes_on_where_nothing_piles_up(regressor_class, is_whole, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(1, 11, 300) if is_whole else rng.uniform(1, 10, 300)
    y = np.round(x + rng.normal(0, 0.15, 300))
    model = regressor_class(random_state=seed).fit(x[:, None], y)
    new = np.array([[15.0], [-4.0]])
    lower, upper = model.predict_interval(new, 0.99).T
    assert ((lower <= new[:, 0]) & (new[:, 0] <= upper)).all()
    assert_allclose(untraced(model, new)["mean"], model.predict(new), atol=1e-3)


def test_ratings_that_pile_up_stop_at_their_ends(regressor_class, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, (300, 1))
    y = rng.normal(x[:, 0], 0.7).round().clip(1, 5)
    model = regressor_class(random_state=seed).fit(x, y)
    draws = model.sample([[-5], [3], [12]], 1000, random_state=0)
    assert (draws.min(), draws.max()) == (1, 5)


def test_no_floor_lifts_a_small_mean(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, (1000, 1))
    y = np.exp(1 + 6 * x[:, 0]) * rng.lognormal(0, 0.3, 1000)
    model = MLPRegressor(random_state=seed).fit(x, y)
    free = model.predict_dist([[0], [0.1]]).means.ravel()
    means = model.predict([[0], [0.1]])
    assert (means > 0).all()
    assert_allclose(means, np.maximum(free, 2.8), atol=1)


@pytest.mark.parametrize("options", [{}, {"family": "student_t"}, {"censored": True}])
@pytest.mark.parametrize("cls", [HeteroscedasticRegressor, MDNRegressor])
def test_no_probability_lies_on_a_bound_that_was_never_seen(cls, options, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 2))
    y, options = rng.gamma(0.3, np.exp(X[:, 0] / 2)), dict(options)
    if options.pop("censored", False):
        y = censored(np.minimum(y, 1), np.where(y < 1, y, np.inf))
    dist = cls(random_state=seed, **options).fit(X, y).predict_dist(X)
    assert not dist.cdf(0).any()
