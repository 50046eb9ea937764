"""Targets with a known support."""

import numpy as np

INF = np.inf


# How y is drawn from a predictor e, and its lower and upper bounds and step.
KINDS = {
    "real": (lambda e, r: r.normal(e), (-INF, INF, None)),
    "far from zero": (lambda e, r: r.normal(e + 100), (-INF, INF, None)),
    "seldom recurring": (
        lambda e, r: r.normal(300 * e, 300).round(),
        (-INF, INF, None),
    ),
    "positive": (lambda e, r: r.lognormal(e, 0.8), (0, INF, None)),
    "zeros": (
        lambda e, r: (r.logistic(e - 0.45) > 0) * r.lognormal(e, 0.7),
        (0, INF, None),
    ),
    "capped": (lambda e, r: np.minimum(r.normal(e), 0.8), (-INF, 0.8, None)),
    "shares": (lambda e, r: r.normal(0.5 + e / 4, 0.3).clip(0, 1), (0, 1, None)),
    "counts": (lambda e, r: r.poisson(np.exp(e)), (0, INF, 1)),
    "out of ten": (lambda e, r: r.binomial(10, 1 / (1 + np.exp(-1.4 - e))), (0, 10, 1)),
    "ratings": (lambda e, r: r.normal(3 + e).round().clip(1, 5), (1, 5, 1)),
    "half stars": (
        lambda e, r: r.normal(6 + e, 3).round().clip(1, 10) / 2,
        (0.5, 5, 0.5),
    ),
    "tenths in float32": (
        lambda e, r: np.float32(r.normal(e, 3).round().clip(-4, 4) / 10),
        (-0.4, 0.4, 0.1),
    ),
    "off any grid": (
        lambda e, r: np.sqrt(r.normal(3 + e).round().clip(1, 5) + 1),
        (2**0.5, 6**0.5, None),
    ),
}


def draw(kind, n, rng):
    X = rng.normal(size=(n, 3))
    return X, KINDS[kind][0](0.5 * X[:, 0] - 0.3 * X[:, 1], rng)
