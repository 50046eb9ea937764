"""Kinds of y, with every combination of bound, grid, point mass and transform."""

import numpy as np
from scipy.special import expit

LOG, LOG1P, LOGIT = ({"target_transform": name} for name in ("log", "log1p", "logit"))


def _zeros(rng, x):
    return rng.random(len(x)) < expit(x)


def _gamma(rng, x, shape=0.5):
    return rng.gamma(shape, np.exp(x / 2))


def _capped(rng, x):
    return np.minimum(rng.lognormal(x / 2, 0.5), 2.0)


def _counts(rng, x):
    return 1.0 * rng.poisson(np.exp(1 + x / 2))


# By name: how y is drawn given a standard normal x, and any options.
KINDS = {
    "real": (lambda r, x: r.normal(x), {}),
    "far from 0": (lambda r, x: r.normal(9 + 2 * x, 0.5), {}),
    "gamma": (_gamma, {}),
    "steep gamma": (lambda r, x: _gamma(r, x, 0.2), {}),
    "steep beta": (
        lambda r, x: r.beta(0.3, np.exp(x / 2 + 1)),
        {"target_support": (0, 1)},
    ),
    "heavy": (lambda r, x: r.lognormal(x, 2), {}),
    "zeros": (lambda r, x: _zeros(r, x) * _gamma(r, x, 2), {}),
    "cap": (_capped, {}),
    "zeros and cap": (lambda r, x: _zeros(r, x) * _capped(r, x), {}),
    "inner heap": (
        lambda r, x: np.where(_zeros(r, x - 1), 40, r.normal(38 + x, 5)),
        {},
    ),
    "grid": (lambda r, x: r.normal(x, 0.5).round(1), {}),
    "narrow grid": (lambda r, x: r.normal(3 + x / 3, 0.4).clip(0, 4).round(2), {}),
    "counts": (_counts, {}),
    "inflated counts": (lambda r, x: _zeros(r, x) * (_counts(r, x + 2)), {}),
    "ratings": (lambda r, x: r.normal(3 + x).round().clip(1, 5), {}),
    "binary": (lambda r, x: 1.0 * _zeros(r, 2 * x), {}),
    "levels": (lambda r, x: np.log1p(_counts(r, x)), {}),
    "determined line": (lambda r, x: 2 * x + 1, {}),
    "determined grid": (lambda r, x: 1.0 + np.digitize(x, [-0.5, 0.5]), {}),
    "determined levels": (lambda r, x: np.exp(np.digitize(x, [-0.5, 0.5])), {}),
    "determined zeros": (lambda r, x: np.maximum(x, 0), {}),
    "log": (_gamma, LOG),
    "log, zeros": (lambda r, x: _zeros(r, x) * _gamma(r, x, 2), LOG),
    "log, cap": (_capped, LOG),
    "log, grid": (lambda r, x: 1 + _counts(r, x), LOG),
    "log, determined": (lambda r, x: np.exp(x), LOG),
    "log1p, counts": (_counts, LOG1P),
    "log1p, zeros": (lambda r, x: _zeros(r, x) * _gamma(r, x, 2), LOG1P),
    "logit": (lambda r, x: expit(r.normal(x)), LOGIT),
    "logit, grid": (lambda r, x: expit(r.normal(x)).round(1).clip(0.1, 0.9), LOGIT),
    "given bounds": (lambda r, x: r.beta(np.exp(x), 2), {"target_support": (0, 1)}),
}


def draw(kind, n_rows, seed):
    """Return X, y and the options. The first column has seven values if X fixes y."""
    rng, (function, options) = np.random.default_rng(seed), KINDS[kind]
    X = rng.normal(size=(n_rows, 2))
    if kind in ("determined grid", "determined levels"):
        X[:, 0] = X[:, 0].round().clip(-3, 3)
    return X, function(rng, X[:, 0]), options
