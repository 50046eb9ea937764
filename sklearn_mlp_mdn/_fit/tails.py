"""Rare values of y that lie beyond a gap, far out of the network's reach.

Training on them would widen every row's prediction. A group of them becomes a light
component of its own, which counts in the mean and the far quantiles. A lone one that
dwarfs all the rest is more likely an error, and is set aside with a warning.
"""

import warnings

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._fit.data import AnyData, Data
from sklearn_mlp_mdn._likelihoods import ContinuousLikelihood, Likelihood, PointMasses
from sklearn_mlp_mdn._likelihoods.point_masses import base_of, with_shape
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import EXTREME
from sklearn_mlp_mdn.exceptions import DataWarning


def _density(likelihood: Likelihood, data: Data) -> ContinuousLikelihood | None:
    """Return the density of one exact target. Student's t has tails of its own."""
    base = base_of(likelihood)
    if not isinstance(base, ContinuousLikelihood) or is_censored(data.y):
        return None
    is_plain = base.is_gaussian and base.has_own_density and len(base.floor) == 1
    return base if is_plain else None


def _beyond_a_gap(
    likelihood: Likelihood, base: ContinuousLikelihood, data: Data, side: int
) -> tuple[Array, Array]:
    """Return the rows of a far group on one side, and any lone row beyond them."""
    rows = data.rows
    if isinstance(likelihood, PointMasses):
        rows = rows[~np.isin(data.y[rows].ravel(), likelihood.values)]
    if not len(rows):
        return rows, rows
    observed = base.encode(data.y[rows])
    distance = side * observed.value[:, 0]
    is_far = base.outliers(observed, data.weights[rows]) & (distance > 0)
    if not is_far.any():
        return rows[:0], rows[:0]
    order = np.flatnonzero(is_far)[np.argsort(distance[is_far])]
    steps = np.append(distance[~is_far].max(initial=1.0), distance[order])
    gaps = steps[1:] / steps[:-1]
    end = len(order) - int(gaps[-1] > EXTREME)
    start = np.flatnonzero(gaps > recipe.TAIL_GAP).min(initial=end)
    return rows[order[start:end]], rows[order[end:]]


def with_rare_tails(likelihood: Likelihood, data: Data) -> Likelihood:
    """Give each far group among a new model's rows its component."""
    if (base := _density(likelihood, data)) is None:
        return likelihood
    tail, is_own = [], np.ones(len(data.rows), bool)
    if isinstance(likelihood, PointMasses) and not base.is_discrete:
        is_own = ~np.isin(data.y[data.rows].ravel(), likelihood.values)
    for side in (-1, 1):
        if len(rows := _beyond_a_gap(likelihood, base, data, side)[0]):
            values, weights = (
                base.scaling.latent(data.y[rows])[:, 0],
                data.weights[rows],
            )
            mean = np.average(values, weights=weights)
            # So few values understate their spread, by about as much as it could be.
            unknown = (mean - base.scaling.center[0]) / recipe.TAIL_GAP / len(rows)
            variance = np.average((values - mean) ** 2, weights=weights) + unknown**2
            share = weights.sum() / data.weights[data.rows[is_own]].sum()
            tail.append((float(share), float(mean), float(np.sqrt(variance))))
    return with_shape(likelihood, tail=tuple(tail))


def without_far_rows(likelihood: Likelihood, data: AnyData, name: str) -> AnyData:
    """Return the rows less those that a tail describes, and any lone ones."""
    if (base := _density(likelihood, data)) is None:
        return data
    weights = data.weights.copy()
    sides = [np.sign(mean - base.scaling.center[0]) for _, mean, _ in base.shape.tail]
    for side in (-1, 1):
        group, lone = _beyond_a_gap(likelihood, base, data, side)
        weights[lone] = 0
        if side in sides:
            weights[group] = 0
        for row in lone:
            warnings.warn(
                f"Row {row} of {name}, counted from 0, is {data.y[row].item():g}, "
                "which dwarfs every other value. It was set aside as an error. Correct "
                'it or drop it. If such values do occur, family="student_t" allows for '
                "them.",
                DataWarning,
                stacklevel=2,
            )
    return data if (weights == data.weights).all() else data.with_weights(weights)
