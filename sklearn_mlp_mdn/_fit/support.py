"""Hold further rows to a model's support, or let them change one that was inferred."""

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
    if (outside := ~support.holds(y)).any():
        raise ValueError(
            f"{outside.sum()} value(s) of y lie outside target_support="
            f"({support.lower:g}, {support.upper:g}), such as "
            f"{ends_of(y)[1][outside][0]:g}. Drop those rows, or widen the bounds."
        )


def _new_heaps(model: Model, y: Array) -> Array:
    """Return the values that a chunk shows to have a probability, and that lack one.

    A chunk may be too small to show a heap. But a density gives no tie, and no exact
    bound, so either is enough for 0: its probability is then learnt like any other.
    """
    base, support = model.likelihood.base, model.support
    if not base.layout.n_scales or base.is_discrete or is_censored(y):
        return np.empty(0)
    values, counts = np.unique(y, return_counts=True)
    has_zero = values[counts > 1].tolist() == [0] or support.lower == values[0] == 0
    heaps = [*find_support(y).point_masses, *[0.0] * bool(has_zero)]
    return np.setdiff1d(heaps, support.point_masses)


def _with_point_mass(model: Model, value: float, share: float) -> Model:
    """Return the model with one more logit, which starts from this share of rows."""
    model = model.with_blend_in_head()
    old: Any = model.likelihood
    if old.base is old:
        old = PointMasses(old, np.empty(0), -np.inf, np.inf)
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
    """Widen an inferred support to hold these values, or refuse them."""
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
    """Return the model that can train on these rows."""
    y = data.y[data.rows]
    model = model.with_targets([*map(_widened, model.targets, model.split_y(y))])
    # The levels' effects are inputs, one for each predictor, so those cannot grow.
    if is_chunk and model.target.is_inferred and not model.encoder.effects:
        for value in _new_heaps(model, y).tolist():
            model = _with_point_mass(model, value, (y == value).sum() / (len(y) + 1))
    return model


def _clipped(target: Target, y: Array, rows: Array) -> Array:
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


def brought_within(model: Model, data: Data) -> Data:
    """Return rows that only validate, and so have no say in the support, inside it."""
    pairs = zip(model.targets, model.split_y(data.y), strict=True)
    each = [_clipped(target, y, data.rows) for target, y in pairs]
    return replace(data, y=np.column_stack(each) if len(each) > 1 else each[0])
