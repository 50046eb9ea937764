"""Stretch amounts, which start at 0, until their total is the observed one.

A network learns a long tail last, so one that is stopped early predicts too little.
"""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import MixtureDensity, PointMasses
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array

# A total is taken over at most this many rows.
MAX_ROWS = 50_000


def _stretched(
    amounts: MixtureDensity, model: Model, data: Data, rows: Array
) -> MixtureDensity:
    dist, weights = model.distribution(data.matrix[rows]), data.weights[rows]
    shares, means, scales = (
        getattr(dist, name).reshape(len(rows), -1)
        for name in ("weights", "means", "scales")
    )
    scaling = amounts.scaling
    # How many scales a component moves as the logarithm of the stretch does by 1.
    moves = (1 if scaling.transform else means) / scales
    typical = np.median(np.sqrt((shares * moves**2).sum(axis=1)))
    most = recipe.MAX_STRETCH / max(1.0, typical)
    ratio = weights @ data.y[rows].ravel() / (weights @ dist.mean().ravel())
    factor = np.clip(ratio, np.exp(-most), np.exp(most))
    if scaling.transform:
        scaling = replace(scaling, center=scaling.center + np.log(factor))
    else:
        scaling = replace(
            scaling, center=scaling.center * factor, scale=scaling.scale * factor
        )
    return replace(amounts, scaling=scaling)


def _has_gross_errors(amounts: MixtureDensity, data: Data, rows: Array) -> bool:
    """A total that holds one is nothing to aim at."""
    return any(amounts.outliers(amounts.encode(data.y[rows]), data.weights[rows]))


def keeping_the_total(model: Model, data: Data) -> Model:
    likelihood = model.likelihood
    base = likelihood.base if isinstance(likelihood, PointMasses) else likelihood
    if not isinstance(base, MixtureDensity) or base.is_discrete or is_censored(data.y):
        return model
    rows = data.rows[:: -(-len(data.rows) // MAX_ROWS)]
    if isinstance(likelihood, PointMasses):
        is_positive = base.support.lower == 0 or base.scaling.transform == "log"
        if is_positive and 0 in likelihood.values:
            likelihood = replace(likelihood, base=_stretched(base, model, data, rows))
    elif base.support.lower == 0 and not _has_gross_errors(base, data, rows):
        likelihood = _stretched(base, model, data, rows)
    return replace(model, likelihood=likelihood)
