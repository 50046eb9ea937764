"""Small problems and quick models that many tests use."""

import numpy as np
import pytest

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
)
from sklearn_mlp_mdn.datasets import make_heteroscedastic

REGRESSORS = [MLPRegressor, HeteroscedasticRegressor, MDNRegressor]
ESTIMATORS = [*REGRESSORS, MLPClassifier]

short_fits = pytest.mark.filterwarnings("ignore:Training reached max_iter")
far_rows = pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")


def bimodal(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    return x[:, None], rng.choice([-1, 1], n) * (2 + x) + rng.normal(0, 0.1, n)


def hetero(n=2000, seed=0):
    return make_heteroscedastic(n, random_state=seed)


def table(estimator_class, n=200, seed=0):
    """Three features, and a target of the kind that the estimator takes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    y = X[:, 0] + np.sin(X[:, 1]) + rng.normal(0, 0.3, n)
    return X, np.digitize(y, [-0.7, 0.7]) if estimator_class is MLPClassifier else y


def quick(estimator_class, **parameters):
    defaults = {"hidden_layer_sizes": (16, 16), "max_iter": 10, "random_state": 0}
    return estimator_class(**defaults | parameters)


def log_densities(dist, y, y_train):
    """Return ``logpdf``, with each probability divided by the width of its cell."""
    values, masses = np.unique(y_train), dist.point_masses
    widths = np.where(np.isin(y, masses), np.median(np.diff(values)), 1)
    if dist.step:
        widths = dist.step
    elif len(masses) and np.allclose(dist.pmf(masses[None]).sum(axis=1), 1):
        widths = np.gradient(masses)[np.abs(y[:, None] - masses).argmin(axis=1)]
    return dist.logpdf(y) - np.log(widths)


def weights_of(model):
    state = model.net_.module_.state_dict()
    unlearnt = (
        "input_range",
        "regression",
        "uncertainty",
        "embedding.amplitude",
        "embedding.warp",
    )
    return {k: v.numpy().copy() for k, v in state.items() if not k.startswith(unlearnt)}
