"""Tell how y's outliers relate to X, which decides how the network starts.

A value is *extreme* if it is many times further from the median than nine tenths of the
others are. An *outlier* is an extreme value beyond a gap; a smooth long tail has none.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.network.input_range import uncompressed
from sklearn_mlp_mdn._regression.additive import SampleFit
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import find_extremes, find_outliers


class Outliers(NamedTuple):
    """What X says of y's outliers. The default is for a y without any."""

    # The table's rows whose y is an outlier, and which have an extreme continuous input
    # too. They are the end of a long tail, and no separate kind of row.
    tail_rows: Array = np.zeros(0, np.intp)
    # Whether a target's extreme values are all outliers, and all closely predicted.
    are_predicted: bool = False


def judge_outliers(fit: SampleFit) -> Outliers:
    """Compare y's outliers with their rows' inputs and predictions.

    Each row is predicted from the others, since a flexible fit can reach any one.
    """
    values, weights = fit.problem.observed.value[0].numpy(), fit.problem.weights.numpy()

    def in_each(find: Callable[[Array, Array], Array], variables: Array) -> Array:
        """Mark values of ``(variables, rows)``, one variable at a time."""
        return np.array([find(variable, weights) for variable in variables], bool)

    has_locations = fit.problem.likelihood.layout.n_locations
    if not (has_locations and (outliers := in_each(find_outliers, values)).any()):
        return Outliers()
    errors, extremes = fit.leave_one_out_errors(), in_each(find_extremes, values)
    offsets = values - np.median(values, axis=1, keepdims=True)
    basis = fit.design.terms.basis
    inputs = fit.problems.inputs(fit.positions)[: basis.n_continuous]
    inputs = uncompressed(inputs) if basis.compressed else inputs
    has_extreme_input = in_each(find_extremes, inputs.numpy()).any(axis=0)
    # What the regression leaves of an outlier has to be within the network's reach.
    tolerance = np.minimum(recipe.UNEXPLAINED_SHARE * abs(offsets), recipe.REACH)
    is_close = outliers & (abs(errors) < tolerance)
    are_all_close = (is_close == extremes).all(axis=1)
    return Outliers(
        fit.problems.rows[fit.positions[outliers.any(axis=0) & has_extreme_input]],
        bool((extremes.any(axis=1) & are_all_close).any()),
    )
