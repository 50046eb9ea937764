"""Weigh each inferred bound of y against the trained model.

If the model expected m training rows beyond a bound and none came, the odds that the
bound is real have grown by exp(m). So one that the rows show is firm. One that they
only permit trims a tail, and gives way in a row whose own mean comes near it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of
from sklearn_mlp_mdn._likelihoods import Support, Target
from sklearn_mlp_mdn._likelihoods.observation import typical_values
from sklearn_mlp_mdn._likelihoods.support import find_support
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._restriction import LEAST_ROOM

SIDES = {"lower": -1, "upper": 1}


def _giving_way(target: Target, name: str, bound: float) -> Target:
    """Return the target in which this bound truncates, and so can move by row."""
    likelihood: Any = target.likelihood
    if target.base is not likelihood:  # The point masses no longer clip there.
        target = replace(
            target, likelihood=replace(likelihood, **{name: SIDES[name] * np.inf})
        )
    support = target.base.support
    piles = tuple(value for value in support.point_masses if value != bound)
    ends: dict[str, Any] = {
        name: SIDES[name] * np.inf if target.base.scaling.transform else bound
    }
    return target.with_base(support=replace(support, point_masses=piles, **ends))


def _least_room(mixture: Any, support: Support, y: Array) -> float:
    """Return y's mean distance from a bound, where the model has it nearest."""
    means, count = mixture.mean(), int(np.sqrt(len(y)))
    rows = np.argsort(np.minimum(means - support.lower, support.upper - means))[:count]
    room = np.minimum(y - support.lower, support.upper - y)[rows].clip(min=0)
    # One more row keeps it above 0.
    return float(np.append(room, LEAST_ROOM * np.median(mixture.std())).mean())


def _clearances(
    support: Support, found: Support, mixture: Any, factor: float
) -> dict[str, float]:
    """Return the room that a row's mean needs at each weak bound, in deviations.

    Each row of ``mixture`` stands for ``factor`` of the training rows.
    """
    heaps, weak = (*found.point_masses, *support.point_masses), {}
    for name, side in SIDES.items():
        if np.isfinite(bound := getattr(support, name)) and bound not in heaps:
            gaps = np.diff(found.levels) if found.levels else [found.step or 0.0]
            edge = bound + side * gaps[0 if side < 0 else -1] / 2
            expected = factor * float(
                (mixture.cdf if side < 0 else mixture.sf)(edge).sum()
            )
            if expected < recipe.MIN_HEAP_ROWS:
                weak[name] = 1 - expected
    return weak


def weigh_bounds(
    target: Target,
    outputs: Tensor,
    y: Array,
    independent: Array,
    n_rows: int,
    is_monotone: bool,
) -> Target:
    """Return the target with bounds that are as strong as the training rows make them.

    ``outputs`` and ``y`` are of a sample of its ``n_rows``. ``independent`` holds all
    the values of y, each once for each unit that has it.
    """
    support = target.support
    if not support.bounds or support.levels:
        return target
    base, values = target.base, typical_values(*ends_of(y))
    from_base = base.is_discrete | ~np.isin(values, support.point_masses)
    from_base |= base is target.likelihood
    if not from_base.any():
        return target
    dist, weak = target.likelihood.distribution(outputs).marginal(0), {}
    mixture = getattr(dist, "_mixture", dist)[from_base]
    # A given bound is firm, and a monotone Student's t piles up at its bounds.
    if target.is_inferred and (base.is_gaussian or not is_monotone):
        weak = _clearances(support, find_support(independent), mixture, n_rows / len(y))
    for name in weak if base.has_own_density else ():
        # Under a transform a bound cannot move by row. One at 0 stays as it is.
        if (bound := getattr(support, name)) or not base.scaling.transform:
            target = _giving_way(target, name, bound)
    changes: dict[str, Any] = {
        "clearance": tuple(weak.get(name, -np.inf) for name in SIDES)
    }
    if base.support.bounds and not (base.is_discrete or base.scaling.transform):
        changes["least_room"] = _least_room(mixture, support, values[from_base])
    return target.with_shape(**changes)
