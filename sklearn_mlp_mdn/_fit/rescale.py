"""Two cases in which y's scale cannot be learnt from the first y alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.several import with_each_target
from sklearn_mlp_mdn._fit.tails import with_rare_tails
from sklearn_mlp_mdn._likelihoods import (
    Likelihood,
    Observation,
    SeveralTargets,
    TargetScaling,
)
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import center_and_spread, pooled_moments

# The tree that looks for what explains outliers sees at most this many other rows.
MAX_TREE_ROWS = 5000

Floor: TypeAlias = tuple[float, ...]


def _is_explained(data: Data, rows: Array, is_outlier: Array) -> bool:
    """Tell whether a small tree finds most of the outliers from X, out of fold."""
    chosen = np.concatenate(
        [
            marked[:: -(-len(marked) // MAX_TREE_ROWS)]
            for marked in (np.flatnonzero(is_outlier), np.flatnonzero(~is_outlier))
        ]
    )
    X, limit = data.matrix[rows[chosen]], 1e38
    X = X.astype(np.float64)
    values = X.data if sparse.issparse(X) else X
    np.clip(np.nan_to_num(values, copy=False, nan=-limit), -limit, limit, out=values)
    tree = DecisionTreeClassifier(max_depth=4, min_samples_leaf=2, random_state=0)
    found = cross_val_predict(tree, X, is_outlier[chosen], cv=3)
    return f1_score(is_outlier[chosen], found) > 0.75


def _rescaled(
    likelihood: Likelihood,
    data: Data,
    change: Callable[..., tuple[TargetScaling, Floor]],
) -> Likelihood:
    """``change`` takes the data, and then what a ``Rescale`` takes."""
    if not isinstance(likelihood, SeveralTargets):
        return likelihood.rescaled(partial(change, data), data.y, data.rows)
    return with_each_target(
        likelihood,
        data,
        lambda one, own: replace(
            one, likelihood=_rescaled(one.likelihood, own, change)
        ),
    )


def including_explained_outliers(likelihood: Likelihood, data: Data) -> Likelihood:
    """Widen the scale to a rare group of huge targets, if X says which rows they are.

    The scale ignores outliers, so that errors in y do not squeeze the other rows. But
    then a group that is truly that large would lie out of the network's reach. A
    group that X does not explain becomes a tail of the prediction.
    """

    def change(
        data: Data, scaling: TargetScaling, floor: Floor, rows: Array
    ) -> tuple[TargetScaling, Floor]:
        factors = np.ones(len(floor))
        for j, values in enumerate(scaling.encode(data.y[rows]).value.T):
            is_outlier = np.abs(values) > recipe.REACH
            least = min(is_outlier.sum(), (~is_outlier).sum())
            if least >= recipe.MIN_OUTLIER_GROUP and _is_explained(
                data, rows, is_outlier
            ):
                factors[j] = np.quantile(np.abs(values[is_outlier]), 0.9) / recipe.REACH
        scaling = replace(scaling, scale=scaling.scale * factors)
        return scaling, tuple((floor / factors).tolist())

    return with_rare_tails(_rescaled(likelihood, data, change), data)


def _pooled(
    scaling: TargetScaling, n_before: int, data: Data, rows: Array
) -> TargetScaling:
    values = scaling.latent(data.y[rows])
    is_missing = np.isnan(values)
    observed = Observation(np.nan_to_num(values), is_missing=is_missing)
    center, spread = np.transpose(
        [center_and_spread(*own) for own in observed.columns(data.weights[rows])]
    )
    earlier = scaling.scale * (n_before > 1)  # One row has only a stand-in.
    share = (counts := (~is_missing).sum(axis=0)) / (n_before + counts)
    center, spread = pooled_moments((scaling.center, earlier), (center, spread), share)
    return replace(
        scaling, center=center, scale=np.where(spread > 0, spread, scaling.scale)
    )


def following_a_stream(
    likelihood: Likelihood, data: Data, is_first: bool
) -> Likelihood:
    """Let the centre and the scale take in chunks until they rest on enough rows."""

    def change(
        data: Data, scaling: TargetScaling, floor: Floor, rows: Array
    ) -> tuple[TargetScaling, Floor]:
        n_rows = len(rows)
        if not is_first:
            if (n_before := scaling.n_rows) is None:
                return scaling, floor
            scaling, n_rows = _pooled(scaling, n_before, data, rows), n_before + n_rows
        is_settled = n_rows >= recipe.SETTLED_ROWS
        return replace(scaling, n_rows=None if is_settled else n_rows), floor

    return _rescaled(likelihood, data, change)
