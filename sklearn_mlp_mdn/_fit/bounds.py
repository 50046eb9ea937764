"""Weigh each bound of y against the trained model.

If the model expected m training rows beyond a bound and none came, the odds that the
bound is real have grown by exp(m). So one that the rows show is firm. One that they
only permit trims a tail, and gives way in a row whose own mean comes near it.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import (
    ContinuousLikelihood,
    Likelihood,
    PointMasses,
    Support,
)
from sklearn_mlp_mdn._likelihoods.observation import typical_values
from sklearn_mlp_mdn._likelihoods.point_masses import base_of, with_base, with_shape
from sklearn_mlp_mdn._likelihoods.support import find_support, rank_of
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._restriction import LEAST_ROOM

SIDES = {"lower": -1, "upper": 1}


def log_likelihood(
    likelihood: Likelihood, outputs: Tensor, y: Array, weights: Array
) -> float:
    """Return the rows' total, in which no single one counts for much."""
    dist = likelihood.distribution(outputs)
    logs = dist.logpdf(y if is_censored(y) else y.reshape(dist.y_shape))
    logs = np.maximum(logs, np.median(logs) - recipe.LOSS_RANGE)
    return float(logs @ weights * weights.sum() / (weights @ weights))


def _edge(base: ContinuousLikelihood, bound: float, side: int, found: Support) -> float:
    """Return where the components pass a bound, and any cell that it has."""
    if levels := base.scaling.levels:
        return float(rank_of(levels, np.array(bound))) + side / 2
    cell = np.diff(found.levels)[0 if side < 0 else -1] if found.levels else found.step
    return bound + side * (cell or 0.0) / 2


def _with_further_levels(base: ContinuousLikelihood, names: list[str]) -> Likelihood:
    """Let the levels go on at these ends, by their last gap, but not below 0."""
    levels = np.array(base.scaling.levels)
    steps = np.arange(1, len(levels) + 1)
    below = (levels[0] - (levels[1] - levels[0]) * steps[::-1])[
        : len(steps) * ("lower" in names)
    ]
    above = (levels[-1] + (levels[-1] - levels[-2]) * steps)[
        : len(steps) * ("upper" in names)
    ]
    below = below[(below >= 0) | (levels[0] < 0)]
    longer = tuple(np.concatenate([below, levels, above]).tolist())
    scaling = replace(
        base.scaling, levels=longer, center=base.scaling.center + len(below)
    )
    return replace(base, scaling=scaling, support=Support(levels=longer))


def _giving_way(likelihood: Likelihood, name: str, bound: float) -> Likelihood:
    """Return the likelihood in which this bound truncates, and so can move by row."""
    base, none = base_of(likelihood), {name: SIDES[name] * np.inf}
    assert isinstance(base, ContinuousLikelihood)
    if isinstance(likelihood, PointMasses):
        likelihood = replace(likelihood, **none)  # type: ignore[arg-type]
    piles = tuple(value for value in base.support.point_masses if value != bound)
    ends: dict[str, Any] = none if base.scaling.transform else {name: bound}
    support = replace(base.support, point_masses=piles, **ends)
    return with_base(likelihood, support=support)


def _least_room(mixture: Any, support: Support, y: Array) -> float:
    """Return y's mean distance from a bound, where the model has it nearest."""
    means, count = mixture.mean(), int(np.sqrt(len(y)))
    rows = np.argsort(np.minimum(means - support.lower, support.upper - means))[:count]
    room = np.minimum(y - support.lower, support.upper - y)[rows].clip(min=0)
    # One more row keeps it above 0.
    return float(np.append(room, LEAST_ROOM * np.median(mixture.std())).mean())


def _crowded(
    likelihood: Likelihood, outputs: Tensor, y: Array, weights: Array
) -> Likelihood:
    """Make the density at the bounds steeper for as long as the rows gain by it."""
    best = log_likelihood(likelihood, outputs, y, weights)
    for crowding in recipe.CROWDINGS:
        trial = with_shape(likelihood, crowding=crowding)
        score = log_likelihood(trial, outputs, y, weights)
        if score < best + recipe.EVIDENCE:
            break
        likelihood, best = trial, score
    return likelihood


def _clearances(
    model: Model, y: Array, mixture: Any, factor: float
) -> dict[str, float]:
    """Return the room that a row's mean needs at each weak bound, in deviations.

    Each row of ``mixture`` stands for ``factor`` of the training rows ``y``.
    """
    if model.log_outside == -np.inf:  # The bounds were given.
        return {}
    base, found = cast(ContinuousLikelihood, base_of(model.likelihood)), find_support(y)
    if model.network.monotone and not base.is_gaussian:  # These pile up at a bound.
        return {}
    heaps, weak = (*found.point_masses, *model.support.point_masses), {}
    for name, side in SIDES.items():
        if np.isfinite(bound := getattr(model.support, name)) and bound not in heaps:
            tail = mixture.cdf if side < 0 else mixture.sf
            expected = factor * float(tail(_edge(base, bound, side, found)).sum())
            if expected < recipe.TELLING_ROWS:
                weak[name] = 1 - expected
    return weak


def weigh_bounds(model: Model, data: Data) -> Model:
    """Return the model with bounds that are as strong as these rows make them."""
    likelihood, support = model.likelihood, model.support
    base = base_of(likelihood)
    if not (support.bounds and isinstance(base, ContinuousLikelihood)):
        return model
    rows = data.rows[data.sample]
    outputs, y = model.outputs(data.matrix[rows]), data.y[rows]
    values = typical_values(*ends_of(y))
    is_own = np.ones(len(rows), bool)
    if base is not likelihood and not base.is_discrete:
        is_own = ~np.isin(values, support.point_masses)
    if not is_own.any():
        return model
    dist = likelihood.distribution(outputs).marginal(0)
    mixture = getattr(dist, "_mixture", dist)[is_own]
    weak = _clearances(model, data.y[data.rows], mixture, len(data.rows) / len(rows))

    if levels := base.scaling.levels:
        # They cannot trim a tail, so they go on only where next to none passes them.
        ends = [name for name in weak if weak[name] > 0 and levels == support.levels]
        return replace(model, likelihood=_with_further_levels(base, ends))
    for name in weak if base.has_own_density else ():
        # Under a transform a bound cannot move by row. One at 0 stays as it is.
        if (bound := getattr(support, name)) or not base.scaling.transform:
            likelihood = _giving_way(likelihood, name, bound)
    clearance = tuple(weak.get(name, -np.inf) for name in SIDES)
    likelihood = with_shape(likelihood, clearance=clearance, crowding=0.0)
    if base.support.bounds and not (base.is_discrete or base.scaling.transform):
        room = _least_room(mixture, support, values[is_own])
        likelihood = with_shape(likelihood, least_room=room)
        if base.is_gaussian and not base.support.point_masses:
            likelihood = _crowded(likelihood, outputs, y, data.weights[rows])
    return replace(model, likelihood=likelihood)
