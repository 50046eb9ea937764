"""Test each inferred bound of y against the trained model.

If the model expected m training rows beyond a bound and there were none, the odds that
the bound is real have grown by exp(m). A bound with a large m is *hard*. Any other is
*soft*: it truncates a tail, but moves outwards in a row whose predicted mean approaches
it.

A bound either *truncates*, so that the rest of the density is scaled up, or *clips*, so
that the probability beyond it becomes a point mass on it.
"""

import math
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

SIDES = {"lower": -1, "upper": 1}


def _without_clipping(target: Target, name: str, truncates: bool) -> Target:
    """Stop the bound ``name`` from clipping. Unless it ``truncates``, it is removed."""
    bound = getattr(target.support, name)
    likelihood: Any = target.likelihood
    if target.base is not likelihood:  # The point masses no longer clip there.
        target = replace(
            target, likelihood=replace(likelihood, **{name: SIDES[name] * np.inf})
        )
    support = target.base.support
    masses = tuple(value for value in support.point_masses if value != bound)
    ends: dict[str, Any] = {name: bound if truncates else SIDES[name] * np.inf}
    return target.with_base(support=replace(support, point_masses=masses, **ends))


def with_least_room(target: Target, outputs: Tensor, y: Array) -> Target:
    """Set how near to a bound a predicted mean may come.

    That is y's mean distance from it, in the rows that are predicted nearest. They
    should be held out: the model can tell which training rows are near the bound.
    """
    base, support = target.base, target.support
    is_used = ~np.isnan(y)
    if base is not target.likelihood:
        is_used &= ~np.isin(y, support.point_masses)
    if (
        base.is_discrete
        or base.scaling.transform
        or not (base.support.bounds and is_used.any())
    ):
        return target
    dist = target.likelihood.distribution(outputs).marginal(0)
    mixture, y = getattr(dist, "_mixture", dist)[is_used], y[is_used]
    means, count = mixture.mean(), math.ceil(math.sqrt(len(y)) / 2)
    rows = np.argsort(np.minimum(means - support.lower, support.upper - means))[:count]
    room = np.minimum(y - support.lower, support.upper - y)[rows].clip(min=0)
    # If a clipped Gaussian's mean is p deviations inside, about a share p of it is off
    # the bound. That should be no less than the share of these rows that are. The
    # floor of one row's share keeps the room above 0 at any kind of bound.
    clips = np.isfinite(base.support.clipping_bounds).any()
    chance = max(clips * np.mean(room > 0), 1 / len(y))
    least_room = room.mean() + chance * np.median(mixture.std())
    return target.with_shape(least_room=float(least_room))


def _clearances(
    support: Support, found: Support, mixture: Any, factor: float
) -> dict[str, float]:
    """Return, by name, the clearance of each soft bound.

    That is how many standard deviations inside the bound a row's mean must lie for the
    bound to stay in place. As a rule of thumb it is 1 if no training row was expected
    beyond the bound, and 1 less for each row that was. ``found`` is the support that
    the training values show. A row of ``mixture`` stands for ``factor`` training rows.
    """
    masses, soft = (*found.point_masses, *support.point_masses), {}
    for name, side in SIDES.items():
        if np.isfinite(bound := getattr(support, name)) and bound not in masses:
            gaps = np.diff(found.levels) if found.levels else [found.step or 0.0]
            edge = bound + side * gaps[0 if side < 0 else -1] / 2
            expected = factor * float(
                (mixture.cdf if side < 0 else mixture.sf)(edge).sum()
            )
            if expected < recipe.MIN_POINT_MASS_ROWS:
                soft[name] = 1 - expected
    return soft


def weigh_bounds(
    target: Target,
    outputs: Tensor,
    y: Array,
    independent: Array,
    n_rows: int,
    is_monotone: bool,
) -> Target:
    """Return the target with each of its bounds marked as hard or soft.

    ``outputs`` and ``y`` are of a sample of the ``n_rows`` training rows.
    ``independent`` holds all the values of y, each once for each unit that has it.
    """
    support = target.support
    if not support.bounds or support.levels:
        return target
    base, values = target.base, typical_values(*ends_of(y))
    from_base = base.is_discrete | ~np.isin(values, support.point_masses)
    from_base |= base is target.likelihood
    if not from_base.any():
        return target
    dist, soft = target.likelihood.distribution(outputs).marginal(0), {}
    mixture = getattr(dist, "_mixture", dist)[from_base]
    # A given bound is always hard. So is that of a monotone Student's t, which has to
    # clip: truncation would move its extreme quantiles the wrong way.
    if target.is_inferred and (base.is_gaussian or not is_monotone):
        soft = _clearances(support, find_support(independent), mixture, n_rows / len(y))
    for name in [*soft] if base.is_scored_by_density else ():
        bound = getattr(support, name)
        # A bound cannot move by row under a transform, or if it has to clip a density
        # since y takes its value. Such a bound is removed, or is hard if it is 0.
        clips = bound in base.support.point_masses and not base.is_discrete
        can_move = not (base.scaling.transform or clips)
        if can_move or bound != 0:
            target = _without_clipping(target, name, truncates=can_move)
        else:
            del soft[name]
    return target.with_shape(clearance=tuple(soft.get(name, -np.inf) for name in SIDES))
