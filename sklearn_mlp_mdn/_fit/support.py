"""Check new rows against a fitted model's support, and widen one that was inferred."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import logit

from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import (
    PointMasses,
    Support,
    Target,
)
from sklearn_mlp_mdn._likelihoods.support import find_support
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._utils.arrays import Array


def check_within(support: Support, y: Array) -> None:
    """Raise if any y lies outside a support that the user gave."""
    if (outside := ~support.holds(y)).any():
        raise ValueError(
            f"{outside.sum()} value(s) of y lie outside target_support="
            f"({support.lower:g}, {support.upper:g}), such as "
            f"{ends_of(y)[1][outside][0]:g}. Drop those rows, or widen the bounds."
        )


def _new_point_masses(model: Model, y: Array) -> Array:
    """Return the point masses that a chunk's y shows, and that the model lacks.

    A chunk may be too small for the usual test. But a density produces neither ties nor
    values exactly on a bound, so either is enough to add a point mass at 0. Its
    probability is then learnt like any other.
    """
    base, support = model.likelihood.base, model.support
    if not base.layout.n_scales or base.is_discrete or is_censored(y):
        return np.empty(0)
    values, counts = np.unique(y, return_counts=True)
    has_zero = values[counts > 1].tolist() == [0] or support.lower == values[0] == 0
    masses = [*find_support(y).point_masses, *[0.0] * bool(has_zero)]
    return np.setdiff1d(masses, support.point_masses)


def _with_point_mass(model: Model, value: float, share: float) -> Model:
    """Add a point mass at ``value``, whose probability starts at about ``share``.

    The head and the regression each get one more logit.
    """
    model = model.with_blend_in_head()
    old = PointMasses.around(model.likelihood)
    position, network = int(np.searchsorted(old.values, value)), model.network
    likelihood = replace(old, values=np.insert(old.values, position, value))
    rising = likelihood.rising * bool(network.rising)
    grown = Network(network.architecture, network.n_members, likelihood.layout, rising)
    arrays = network.to_arrays()
    for name in arrays.keys() & {"head.weight", "head.bias", "monotone.outer"}:
        start = logit(share) if name == "head.bias" else 0
        arrays[name] = np.insert(arrays[name], position, start, axis=1)
    if regression := model.regression:
        parts: Any = {
            name: torch.tensor(
                np.insert(getattr(regression, name).cpu().numpy(), position, 0, 1)
            )
            for name in ("weight", "constants", "level_variance")
        }
        regression = replace(regression, posterior=None, **parts)
    return replace(
        model,
        likelihood=likelihood,
        network=grown.load_arrays(arrays).eval().double(),
        regression=regression,
        calibration=replace(model.calibration, center=(0.0,)),
        familiarity=None,
        progress=replace(model.progress, optimizer=None),
        support=replace(model.support, point_masses=tuple(likelihood.values.tolist())),
    )


def _measured(y: Array) -> Array:
    """Drop the rows in which one of several targets is missing."""
    return y if is_censored(y) else y[~np.isnan(y)]


def _widened(target: Target, y: Array) -> Target:
    """Widen an inferred support to hold y, or raise if y is outside a given one."""
    if target.support == Support() or not len(y := _measured(y)):
        return target
    if not target.is_inferred:
        check_within(target.support, y)
        return target
    support = target.support.widened(y)
    return replace(
        target, support=support, likelihood=target.likelihood.within(support)
    )


def widen_support(model: Model, data: Data, is_chunk: bool = False) -> Model:
    """Return the model with a support that holds these rows' y.

    A chunk may also add point masses.
    """
    y = data.y[data.rows]
    model = model.with_targets([*map(_widened, model.targets, model.split_y(y))])
    # A level has an effect for each predictor, and those are inputs of the network. So
    # a model with effects cannot gain a logit.
    if is_chunk and model.target.is_inferred and not model.encoder.effects:
        for value in _new_point_masses(model, y).tolist():
            model = _with_point_mass(model, value, (y == value).sum() / (len(y) + 1))
    return model


def _clipped(target: Target, y: Array, rows: Array) -> Array:
    """Clip y to an inferred support, or raise if ``rows`` are outside a given one."""
    support = target.support
    if not support.bounds:
        return y
    if not target.is_inferred:
        check_within(support, _measured(y[rows]))
    y = y.copy()
    for values in [y[name] for name in y.dtype.names or ()] or [y]:
        np.clip(
            values, support.lower, support.upper, out=values, where=np.isfinite(values)
        )
    return y


def clip_to_support(model: Model, data: Data) -> Data:
    """Clip the y of validation rows to the support, which they must not change."""
    pairs = zip(model.targets, model.split_y(data.y), strict=True)
    columns = [_clipped(target, y, data.rows) for target, y in pairs]
    return replace(data, y=np.column_stack(columns) if len(columns) > 1 else columns[0])
