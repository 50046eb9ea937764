"""Array operations that the modules of this package share."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array

RowIndex: TypeAlias = slice | Array
# Whether the upper tail is meant: a bool, or an array of them that broadcasts.
Side: TypeAlias = Array | bool
Parameters = TypeVar("Parameters")

# Decorates functions for which infinite bounds and zero probabilities are valid input.
ignore_float_errors = np.errstate(all="ignore")


def weigh(weights: Array, values: Array) -> Array:
    """Multiply, where a weight of zero cancels even an infinite value."""
    return weights * np.where(weights != 0, values, 0)


@ignore_float_errors
def log_sum_exp(values: Array) -> Array:
    """Return ``logsumexp`` over the components' axis, -2, faster than SciPy does."""
    largest = values.max(axis=-2)
    largest = np.where(np.isfinite(largest), largest, 0.0)
    return largest + np.log(np.exp(values - largest[..., None, :]).sum(axis=-2))


def map_arrays(function: Callable[..., Array], parameters: Any, *others: Any) -> Any:
    """Rebuild nested dataclasses with ``function`` applied to each array in them.

    ``others`` have the same structure, and their arrays are further arguments.
    """
    if isinstance(parameters, np.ndarray):
        return function(parameters, *others)
    if not hasattr(parameters, "__match_args__"):
        return parameters
    fields = [
        map_arrays(function, *map(attrgetter(name), (parameters, *others)))
        for name in parameters.__match_args__
    ]
    return type(parameters)(*fields)


def take_rows(parameters: Any, rows: RowIndex) -> Any:
    """Select rows of nested dataclasses of arrays ``(components, rows, ...)``.

    This does not use ``map_arrays``, which takes twice as long for a few rows.
    """
    if isinstance(parameters, np.ndarray):
        # ``take`` leaves each component's values contiguous, which later arithmetic is
        # faster on. But it first copies the whole of a view, so it is for many rows.
        if isinstance(rows, slice) or 64 * len(rows) < parameters.shape[1]:
            return parameters[:, rows]
        return parameters.take(rows, axis=1)
    if not hasattr(parameters, "__match_args__"):
        return parameters
    names = parameters.__match_args__
    return type(parameters)(
        *[take_rows(getattr(parameters, name), rows) for name in names]
    )


def take_components(parameters: Parameters, components: Array) -> Parameters:
    """Select components ``(..., rows)`` of arrays ``(components, rows, ...)``."""

    def select(array: Array) -> Array:
        n_components, n_rows, *others = array.shape
        flat = array.reshape(n_components * n_rows, *others)
        return flat.take(components * n_rows + np.arange(n_rows), axis=0)

    return map_arrays(select, parameters)
