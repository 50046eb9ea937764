"""What mixtures of densities and of counts share. Arrays start ``(components, rows)``.

An ensemble's members own equal runs of the components.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._family import map_arrays
from sklearn_mlp_mdn.distributions._quadrature import weigh


def _by_member(values: Array, n_members: int) -> Array:
    return values.reshape(n_members, len(values) // n_members, *values.shape[1:])


def member_shares(weights: Array, n_members: int) -> Array:
    """Return each member's share of the whole, ``(members, rows)``."""
    return _by_member(weights, n_members).sum(axis=1)


def reweigh_members(weights: Array, shares: Array) -> Array:
    """Return the weights under which the members have these shares of the whole."""
    runs = _by_member(weights, len(shares))
    totals = np.maximum(runs.sum(axis=1, keepdims=True), 1e-300)
    return (runs / totals * shares[:, None]).reshape(weights.shape)


def split_variance(
    weights: Array, means: Array, variances: Array, n_members: int
) -> tuple[Array, Array]:
    """Return the variance within members and between them; targets are a last axis."""

    def average(values: Array) -> Array:
        return weigh(weights[..., None], values).sum(axis=0)

    within_member = reweigh_members(weights, np.ones((n_members, 1)))[..., None]
    own = _by_member(weigh(within_member, means), n_members).sum(axis=1)
    own = np.repeat(own, len(means) // n_members, axis=0)
    with np.errstate(invalid="ignore"):
        within = average(variances + (means - own) ** 2)
        # Exactly 0 for one member, despite rounding.
        return within, average((own - average(means)) ** 2) * (n_members > 1)


def join_rows(mixtures: Sequence[Any], n_members: int) -> Any:
    """Concatenate dataclasses with ``weights``, padding with weightless components."""
    run = max(len(mixture.weights) for mixture in mixtures) // n_members

    def padded(mixture: Any) -> Any:
        own = _by_member(np.arange(len(mixture.weights)), n_members)
        picked = own[:, np.minimum(np.arange(run), own.shape[1] - 1)].ravel()
        is_own = np.tile(np.arange(run) < own.shape[1], n_members)
        mixture = map_arrays(lambda a: a[picked], mixture)
        return replace(mixture, weights=mixture.weights * is_own[:, None])

    return map_arrays(lambda *a: np.concatenate(a, axis=1), *map(padded, mixtures))
