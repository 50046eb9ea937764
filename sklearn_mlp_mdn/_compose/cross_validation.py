"""Out-of-fold distributions."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.parallel import Parallel, delayed

from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._compose.routing import (
    address,
    find,
    fit_on_rows,
    open_to_groups,
    requests_groups,
)
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.sklearn import HasMethods, num_samples, validate_params
from sklearn_mlp_mdn.distributions import Distribution, concatenate


def _route(model: Any, cv: Any, groups: Any, params: dict[str, Any]) -> tuple[Any, Any]:
    """Return the keywords for the splitter's `split` and the model's `fit`."""
    if not get_config()["enable_metadata_routing"]:
        others = dict(params)
        fit_groups = others.pop("groups", groups)
        addressed = address(model, others)
        keys = [] if fit_groups is None else open_to_groups(model)
        return {}, dict.fromkeys(keys, fit_groups) | addressed
    if groups is not None and requests_groups(model, "fit"):
        params = {"groups": groups} | params
    router = MetadataRouter(owner="cross_val_predict_dist")
    router.add(cv=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
    router.add(
        model=model, method_mapping=MethodMapping().add(caller="fit", callee="fit")
    )
    routed = process_routing(router, "fit", **params)
    return routed.cv.split, routed.model.fit


def _check_partition(cv: Any, splits: list[list[Array]], n_rows: int) -> None:
    """Raise unless each row is tested once, by a split that does not train on it."""
    name = type(cv).__name__
    name = "this cv" if name.startswith("_") else name
    counts = np.zeros(n_rows, int)
    for train, test in splits:
        np.add.at(counts, test, 1)
        if np.isin(test, train).any():
            raise ValueError(f"A split of {name} trains on rows that it also tests.")
    if (counts != 1).any():
        raise ValueError(
            "cross_val_predict_dist only works for partitions, which test each row "
            f"once, but {name} tests {np.sum(counts == 0)} rows never and "
            f"{np.sum(counts > 1)} more than once. Use KFold or GroupKFold, or loop "
            "over the splits and join the results with distributions.concatenate."
        )


def _fit_and_predict(
    model: Any, X: Table, y: Table, train: Array, test: Array, params: dict[str, Any]
) -> Distribution:
    return predict_dist(
        fit_on_rows(model, X, y, train, params), _safe_indexing(X, test)
    )


@validate_params(
    {
        "model": [HasMethods(["fit"])],
        "X": ["array-like", "sparse matrix"],
        "y": ["array-like"],
        "cv": ["cv_object"],
        "groups": ["array-like", None],
        "n_jobs": [Integral, None],
        "params": [dict, None],
    },
    prefer_skip_nested_validation=False,
)
def cross_val_predict_dist(
    model: Any,
    X: Table,
    y: ArrayLike,
    *,
    cv: Any = None,
    groups: ArrayLike | None = None,
    n_jobs: int | None = None,
    params: dict[str, Any] | None = None,
) -> Distribution:
    """Return each row's distribution from a model that was fitted without it.

    Parameters
    ----------
    model : estimator
        A regressor, or a pipeline or search that ends in one. Clones of it are fitted.
    X : {array-like, sparse matrix, data frame} of shape (n, n_features)
        The inputs.
    y : array-like of shape (n,) or (n, d)
        The targets.
    cv : int, splitter or iterable of splits, default=None
        It must test each row exactly once. A number, 5 by default, means that many
        folds of ``KFold`` or, if there are groups, of ``GroupKFold``.
    groups : array-like of shape (n,), default=None
        The rows' groups, for `cv` and for every part of the model that takes groups:
        a network's own validation split, and a search's splitter.
    n_jobs : int, default=None
        How many folds to fit at once.
    params : dict, default=None
        Keywords for the model's `fit`, such as ``{"sample_weight": weights}``. Each
        fold gets its own rows of them.

    Returns
    -------
    Distribution
        n distributions, in the order of the rows.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MLPRegressor, cross_val_predict_dist
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(200, random_state=0)
    >>> cross_val_predict_dist(MLPRegressor(), X, y, cv=2).interval(0.9).shape
    (200, 2)
    """
    model, params = clone(model), params or {}
    X, y, groups = indexable(X, y, find(params, "groups") if groups is None else groups)
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        cv = GroupKFold(cv or 5)
    cv = check_cv(cv)
    split_params, fit_params = _route(model, cv, groups, params)
    if groups is not None:
        split_params = {**split_params, "groups": groups}
    rows = np.arange(num_samples(X))
    splits = [
        [rows[part] for part in split] for split in cv.split(X, y, **split_params)
    ]
    _check_partition(cv, splits, len(rows))
    dists = Parallel(n_jobs=n_jobs)(
        delayed(_fit_and_predict)(model, X, y, train, test, fit_params)
        for train, test in splits
    )
    return concatenate(dists)[np.argsort(np.concatenate([test for _, test in splits]))]
