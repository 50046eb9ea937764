"""Two cases in which y's scale cannot be learnt from the first y alone."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import ContinuousLikelihood, PointMasses
from sklearn_mlp_mdn._likelihoods.point_masses import ends_of
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import center_and_spread

# The tree that looks for what explains outliers sees at most this many other rows.
MAX_TREE_ROWS = 5000


def _continuous_part(likelihood: Any, data: Data) -> tuple[Any, Array]:
    """Return the standardised density in a likelihood, if any, and its rows."""
    rows = data.rows
    if isinstance(likelihood, PointMasses):
        lower, upper = ends_of(data.y[rows])
        rows = rows[(lower < upper) | ~np.isin(lower, likelihood.values)]
        likelihood = likelihood.base
    is_scaled = isinstance(likelihood, ContinuousLikelihood) and len(rows)
    return likelihood if is_scaled and likelihood.scaling.standardized else None, rows


def _with_part(likelihood: Any, part: ContinuousLikelihood) -> Any:
    return (
        replace(likelihood, base=part) if isinstance(likelihood, PointMasses) else part
    )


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


def including_explained_outliers(likelihood: Any, data: Data) -> Any:
    """Widen the scale to a rare group of huge targets, if X says which rows they are.

    The scale ignores outliers, so that errors in y do not squeeze the other rows. But
    then a group that is truly that large would lie out of the network's reach.
    """
    part, rows = _continuous_part(likelihood, data)
    if part is None:
        return likelihood
    factors = np.ones(len(part.floor))
    for j, values in enumerate(part.encode(data.y[rows]).value.T):
        is_outlier = np.abs(values) > recipe.REACH
        least = min(is_outlier.sum(), (~is_outlier).sum())
        if least >= recipe.MIN_OUTLIER_GROUP and _is_explained(data, rows, is_outlier):
            factors[j] = np.quantile(np.abs(values[is_outlier]), 0.9) / recipe.REACH
    if (factors == 1).all():
        return likelihood
    scaling = replace(part.scaling, scale=part.scaling.scale * factors)
    floor = tuple((part.floor / factors).tolist())
    return _with_part(likelihood, replace(part, scaling=scaling, floor=floor))


def following_a_stream(likelihood: Any, data: Data, is_first: bool) -> Any:
    """Let the centre and the scale take in chunks until they rest on enough rows."""
    part, rows = _continuous_part(likelihood, data)
    if part is None or (part.scaling.n_rows is None and not is_first):
        return likelihood
    scaling, n_before = part.scaling, 0 if is_first else part.scaling.n_rows
    n_rows = n_before + len(rows)
    if not is_first:
        columns = scaling.latent(data.y[rows]).T
        center, spread = np.transpose(
            [center_and_spread(c, data.weights[rows]) for c in columns]
        )
        share, shift = len(rows) / n_rows, center - scaling.center
        earlier = scaling.scale * (n_before > 1)  # One row has only a stand-in.
        within = np.hypot(np.sqrt(1 - share) * earlier, np.sqrt(share) * spread)
        pooled = np.hypot(within, np.sqrt(share * (1 - share)) * shift)
        scaling = replace(
            scaling,
            center=scaling.center + share * shift,
            scale=np.where(pooled > 0, pooled, scaling.scale),
        )
    scaling = replace(scaling, n_rows=n_rows if n_rows < recipe.SETTLED_ROWS else None)
    return _with_part(likelihood, replace(part, scaling=scaling))
