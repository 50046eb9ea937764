"""Hold further rows to a model's support, or let them change one that was inferred."""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import logit

from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._fit.calibrate import with_intercept_in_head
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import (
    MixtureDensity,
    PointMasses,
    SeveralTargets,
    Support,
    Target,
)
from sklearn_mlp_mdn._likelihoods.point_masses import base_of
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
    base, support = base_of(model.likelihood), model.support
    if not isinstance(base, MixtureDensity) or base.is_discrete or is_censored(y):
        return np.empty(0)
    values, counts = np.unique(y, return_counts=True)
    has_zero = values[counts > 1].tolist() == [0] or support.lower == values[0] == 0
    heaps = [*find_support(y).point_masses, *[0.0] * bool(has_zero)]
    return np.setdiff1d(heaps, support.point_masses)


def _with_point_mass(model: Model, value: float, share: float) -> Model:
    """Return the model with one more logit, which starts from this share of rows."""
    model = with_intercept_in_head(model)
    old, members = model.likelihood, np.arange(model.network.n_members)
    network = model.network.select(members, posterior_rank=None)
    if not isinstance(old, PointMasses):
        old = PointMasses(cast(MixtureDensity, old), np.empty(0), -np.inf, np.inf)
    position = int(np.searchsorted(old.values, value))
    likelihood = replace(old, values=np.insert(old.values, position, value))
    grown = Network(
        network.architecture,
        network.n_members,
        likelihood.layout,
        network.basis,
        network.beyond,
        likelihood.rising * bool(network.rising),
    )
    starts = {"head.bias": logit(share), "regression.unit": 1.0}
    arrays = network.to_arrays()
    for name, blank in grown.to_arrays().items():
        if blank.shape != arrays[name].shape:
            arrays[name] = np.insert(
                arrays[name], position, starts.get(name, 0), axis=1
            )
    trend = model.trend and replace(
        model.trend, weight=np.insert(model.trend.weight, position, 0, axis=0)
    )
    return replace(
        model,
        likelihood=likelihood,
        network=grown.load_arrays(arrays).eval().double(),
        trend=trend,
        progress=replace(model.progress, optimizer=None),
        support=replace(model.support, point_masses=tuple(likelihood.values.tolist())),
    )


def _widened(target: Target, y: Array) -> Target:
    """Widen an inferred support to hold these values, or refuse them."""
    if not len(y):
        return target
    if not target.is_inferred:
        if target.support != Support():
            check_within(target.support, y)
        return target
    support = target.support.widened(y)
    return replace(
        target, support=support, likelihood=target.likelihood.within(support)
    )


def widen_support(model: Model, data: Data, is_chunk: bool = False) -> Model:
    """Return the model that can train on these rows."""
    y, likelihood = data.y[data.rows], model.likelihood
    if isinstance(likelihood, SeveralTargets):  # Its head has no room for a new heap.
        each = zip(likelihood.targets, likelihood.scaling.columns(y).T, strict=True)
        targets = [_widened(target, own[~np.isnan(own)]) for target, own in each]
        return replace(model, likelihood=likelihood.with_targets(targets))
    model = model.with_target(_widened(model.target, y))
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
        check_within(
            support, y[rows] if is_censored(y) else y[rows][~np.isnan(y[rows])]
        )
    y = y.copy()
    for values in [y[name] for name in y.dtype.names or ()] or [y]:
        np.clip(
            values, support.lower, support.upper, out=values, where=np.isfinite(values)
        )
    return y


def brought_within(model: Model, data: Data) -> Data:
    """Return rows that only validate, and so have no say in the support, inside it."""
    likelihood = model.likelihood
    if not isinstance(likelihood, SeveralTargets):
        return replace(data, y=_clipped(model.target, data.y, data.rows))
    each = zip(likelihood.targets, likelihood.scaling.columns(data.y).T, strict=True)
    return replace(data, y=np.column_stack([_clipped(*own, data.rows) for own in each]))
