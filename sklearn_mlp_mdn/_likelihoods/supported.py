"""Turn the trained mixture of one target into a distribution on its support."""

from typing import Any

import numpy as np
import torch

from sklearn_mlp_mdn._likelihoods.covariance import to_components
from sklearn_mlp_mdn._likelihoods.shape import Shape
from sklearn_mlp_mdn._likelihoods.support import Support, rank_cuts
from sklearn_mlp_mdn.distributions import Distribution, GaussianMixture
from sklearn_mlp_mdn.distributions._base import Truncated
from sklearn_mlp_mdn.distributions._mixture import ContinuousMixture
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses
from sklearn_mlp_mdn.distributions._restriction import (
    clipped_to,
    restricted,
    truncated_components,
    with_components,
)


def _reshaped(mixture: ContinuousMixture, support: Support, shape: Shape) -> Any:
    """Return the mixture with its skew, truncated or clipped at the bounds."""
    clipping = support.clipping_bounds
    if mixture._parts.transform.name:  # Its components are not in the bounds' units.
        support = Support()
    one, names = mixture._one, ("weights", "means", "scales")
    size = mixture._n_members, len(one.weights) // mixture._n_members, 1, len(one)
    parts = {name: torch.tensor(getattr(one, name)).reshape(size) for name in names}
    parts = shape.applied(parts, support)
    components = (to_components(parts[name])[..., 0] for name in names)
    shaped = with_components(mixture, *components)
    lower, upper = (np.full(len(one), parts[end].numpy()) for end in ("lower", "upper"))

    if not support.bounds:
        return clipped_to(Truncated(shaped, lower, upper), clipping)
    if isinstance(mixture, GaussianMixture) and not support.step:
        shaped = shape.before_truncation(shaped, lower, upper)
        return restricted(shaped, lower, upper, clipping)
    half, joint = (support.step or 0.0) / 2, shaped._parts
    lower, upper = lower - half, upper + half
    kept, _ = joint.family.between(joint.standardize(lower), joint.standardize(upper))
    return truncated_components(shaped, lower, upper, kept)


def _on_levels(dist: Distribution, levels: tuple[float, ...]) -> Distribution:
    """Give each level the probability of its cell, member by member."""
    cuts = np.repeat(rank_cuts(levels)[:, None], len(dist), axis=1)
    logs = np.array(
        [member._log_between(cuts[:-1], cuts[1:]) for member in dist._members()]
    )
    logs = np.pad(logs, [(0, 0), (0, 1), (0, 0)], constant_values=-np.inf)
    return WithPointMasses(dist, levels, logs.transpose(2, 0, 1), levels[0], levels[-1])


def supported(
    mixture: ContinuousMixture, support: Support, shape: Shape
) -> Distribution:
    """Return the prediction: skewed, bounded, and put on any grid or levels.

    Its ``weights``, ``means`` and ``scales`` are still those of ``mixture``.
    """
    dist: Any = mixture
    if support.bounds or shape.adds_components:
        dist = _reshaped(mixture, support, shape)
        dist._given = mixture
    if support.levels:
        return _on_levels(dist, support.levels)
    return dist.rounded(support.step) if support.step else dist
