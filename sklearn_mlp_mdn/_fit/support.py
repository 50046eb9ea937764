"""Hold further rows to a model's support, or let them widen one that was inferred."""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn._data.censoring import ends_of
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import Support
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array


def check_within(support: Support, y: Array) -> None:
    if (outside := ~support.holds(y)).any():
        raise ValueError(
            f"{outside.sum()} value(s) of y lie outside target_support="
            f"({support.lower:g}, {support.upper:g}), such as "
            f"{ends_of(y)[1][outside][0]:g}. Drop those rows, or widen the bounds."
        )


def admitting(model: Model, data: Data) -> Model:
    """Return the model that can train on these rows."""
    if model.support == Support():
        return model
    y = data.y[data.rows]
    if model.log_outside == -np.inf:
        check_within(model.support, y)
        return model
    support = model.support.widened(y)
    return replace(model, support=support, likelihood=model.likelihood.within(support))


def brought_within(model: Model, data: Data) -> Data:
    """Return rows that only validate, and so have no say in the support, inside it."""
    support = model.support
    if not support.bounds:
        return data
    if model.log_outside == -np.inf:
        check_within(support, data.y[data.rows])
    y = data.y.copy()
    for values in [y[name] for name in y.dtype.names or ()] or [y]:
        np.clip(
            values, support.lower, support.upper, out=values, where=np.isfinite(values)
        )
    return replace(data, y=y)
