"""On a large table the regression rests on a sample, and the levels on all the rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, _recipe, censored
from tests.helpers import short_fits

pytestmark = [short_fits, pytest.mark.study]
LOG = {"target_transform": "log"}

# How y is drawn from a predictor e and an exposure t, and the estimator's options.
KINDS = {
    "real": (lambda e, t, r: r.normal(e, 0.5), {}),
    "monotone": (lambda e, t, r: r.normal(e, 0.5), {"monotonic_cst": {"x": 1}}),
    "ratings": (lambda e, t, r: r.normal(3 + e, 0.7).round().clip(1, 5), {}),
    "counts": (
        lambda e, t, r: r.poisson(3 * t * np.exp(e)),
        {"family": "poisson", "exposure_column": "t"},
    ),
    "hurdle": (
        lambda e, t, r: r.binomial(1, expit(e + 1)) * r.lognormal(e, 0.5),
        LOG | {"point_masses": [0]},
    ),
    "censored": (
        lambda e, t, r: censored(
            np.minimum(y := r.lognormal(e, 0.5), 2), np.where(y < 2, y, np.inf)
        ),
        LOG,
    ),
    "classes": (lambda e, t, r: r.logistic(3 * e) > 0, None),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_of_the_rows_gives_nearly_what_all_do(kind, seed, monkeypatch):
    rng, n, (draw, options) = np.random.default_rng(seed), 8000, KINDS[kind]
    shop, x, t = rng.integers(150, size=n), rng.normal(size=n), rng.uniform(1, 2, n)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": x, "t": t})
    y = draw(rng.normal(0, 0.7, 150)[shop] + x / 2, t, rng)
    model = MLPClassifier() if options is None else MDNRegressor(**options)
    model.set_params(hidden_layer_sizes=(16,), max_iter=8, random_state=seed)
    on_all = model.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])
    monkeypatch.setattr(_recipe, "regression_rows", lambda *_: 2000)
    on_sample = model.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])
    assert on_sample == pytest.approx(on_all, abs=0.02)
