"""Check the prediction of a bounded y against its rows: its intervals and total."""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array

# A total is taken over at most this many rows.
MAX_ROWS = 50_000


def _coverage(model: Model, data: Data, rows: Array) -> float:
    """Return the share of the rows that lie in their 90% interval."""
    dist, y = model.distribution(data.matrix[rows]), data.y[rows].ravel()
    lower, upper = (dist.ppf(level).ravel() for level in (0.05, 0.95))
    return float(np.average((lower <= y) & (y <= upper), weights=data.weights[rows]))


def covering_the_bounds(model: Model, data: Data) -> Model:
    """Clip the prediction to its bounds, if y crowds them too much for a truncation.

    A truncated Gaussian is never steeper than an exponential.
    """
    rows, likelihood = data.rows[data.sample], model.likelihood
    if (clipped := likelihood.clipped()) is likelihood:
        return model
    if (coverage := _coverage(model, data, rows)) >= recipe.LEAST_COVERAGE:
        return model
    other = replace(model, likelihood=clipped)
    gain = _coverage(other, data, rows) - coverage
    return other if gain * len(rows) >= recipe.TELLING_ROWS else model


def _without_gross_errors(model: Model, data: Data, rows: Array) -> Array:
    """A long tail has outliers too, but only errors lie beyond a gap."""
    likelihood, y = model.likelihood, data.y[rows].ravel()
    is_far = likelihood.outliers(likelihood.encode(data.y[rows]), data.weights[rows])
    top = np.unique(y[y >= y[~is_far].max()])
    before_gaps = top[:-1][top[1:] > recipe.TAIL_GAP * top[:-1]]
    return rows[y <= before_gaps.min(initial=np.inf)]


def keeping_the_total(model: Model, data: Data, departs: bool) -> Model:
    """Stretch amounts, which start at 0, until their total is the observed one.

    A network learns a long tail last, so one that is stopped early predicts too little.
    A log-normal regression that is right knows the total better than the sum of y does,
    so it gives way only as far as that sum proves it wrong.
    """
    likelihood = model.likelihood
    if not likelihood.is_amount or is_censored(data.y):
        return model
    rows = data.rows[:: -(-len(data.rows) // MAX_ROWS)]
    rows = _without_gross_errors(model, data, rows)
    dist, weights = model.distribution(data.matrix[rows]), data.weights[rows]
    means = dist.mean().ravel()
    errors = weights * (data.y[rows].ravel() - means)
    excess = errors.sum()
    if excess and not (departs or likelihood.is_truncated):
        noise = np.linalg.norm(errors / excess)
        excess *= max(0, 1 - (recipe.TOTAL_EVIDENCE * noise) ** 2)
    stretched = likelihood.stretched(1 + excess / (weights @ means), dist)
    return replace(model, likelihood=stretched)
