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


def take_rows(parameters: Parameters, rows: RowIndex) -> Parameters:
    """Select rows of nested arrays whose first axes are ``(components, rows)``."""
    if isinstance(rows, slice):
        return map_arrays(lambda a: a[:, rows], parameters)
    # Unlike fancy indexing, ``take`` leaves each component's values contiguous.
    return map_arrays(lambda a: a.take(rows, axis=1), parameters)


def take_components(parameters: Parameters, components: Array) -> Parameters:
    """Select components ``(..., rows)`` of arrays ``(components, rows, ...)``."""

    def select(array: Array) -> Array:
        n_components, n_rows, *others = array.shape
        flat = array.reshape(n_components * n_rows, *others)
        return flat.take(components * n_rows + np.arange(n_rows), axis=0)

    return map_arrays(select, parameters)
