"""Update y's centre and scale over the first chunks of ``partial_fit``."""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation, TargetScaling
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import center_and_spread, pooled_moments


def _pooled(
    scaling: TargetScaling, n_before: int, y: Array, weights: Array
) -> TargetScaling:
    """Return the scaling of ``n_before`` earlier rows, pooled with that of y."""
    values = scaling.latent(y)
    is_missing = np.isnan(values)
    observed = Observation(np.nan_to_num(values), is_missing=is_missing)
    center, spread = np.transpose(
        [center_and_spread(*column) for column in observed.columns(weights)]
    )
    earlier = scaling.scale * (n_before > 1)  # One row's scale is a placeholder.
    share = (counts := (~is_missing).sum(axis=0)) / (n_before + counts)
    center, spread = pooled_moments((scaling.center, earlier), (center, spread), share)
    return replace(
        scaling, center=center, scale=np.where(spread > 0, spread, scaling.scale)
    )


def update_target_scaling(
    likelihood: Likelihood, data: Data, is_first: bool
) -> Likelihood:
    """Pool y's centre and scale with a chunk's, until they rest on enough rows.

    The scaling's ``n_rows`` counts those rows, and is None once it is fixed.
    """

    def change(scaling: TargetScaling, y: Array, weights: Array) -> TargetScaling:
        n_rows = len(y)
        if not is_first:
            if (n_before := scaling.n_rows) is None:
                return scaling
            scaling, n_rows = _pooled(scaling, n_before, y, weights), n_before + n_rows
        return replace(
            scaling, n_rows=None if n_rows >= recipe.SETTLED_ROWS else n_rows
        )

    return likelihood.rescaled(change, data.y[data.rows], data.weights[data.rows])
