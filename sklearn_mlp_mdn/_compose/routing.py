"""Passing keywords to a wrapped `fit`, through pipelines and searches."""

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_mlp_mdn._compose.pipeline import GroupsRelay, is_search
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.sklearn import check_method_params

VALIDATION = ("X_val", "y_val", "sample_weight_val")


def _plain(name: str) -> str:
    """Return ``step__name`` without its steps."""
    return name.rpartition("__")[2]


def find(params: dict[str, Any], name: str) -> Any:
    """Return the value that is given as `name` or ``step__name``, or None."""
    return next((value for key, value in params.items() if _plain(key) == name), None)


def fit_on_rows(
    model: Any, X: Table, y: Table, rows: Array, params: dict[str, Any]
) -> Any:
    """Fit a clone of `model` on `rows` of X, of y and of each keyword that has rows.

    A validation set stays whole, even if it happens to be as long as X.
    """
    whole = {key: value for key, value in params.items() if _plain(key) in VALIDATION}
    params = check_method_params(X, params, rows) | whole
    model = clone(model)
    model.fit(_safe_indexing(X, rows), _safe_indexing(y, rows), **params)
    return model


def address(model: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return `params` under the names that ``model.fit`` takes with routing off.

    A pipeline wants ``step__name``. A plain name goes to its last step, and to any
    network before that; a name that has its step already stays as it is.
    """
    plain = {name: value for name, value in params.items() if "__" not in name}
    if is_search(model):
        for_splitter = {"groups": plain["groups"]} if "groups" in plain else {}
        return address(model.estimator, params) | for_splitter
    if not isinstance(model, Pipeline):
        return params
    steps = [pair for pair in model.steps if pair[1] not in (None, "passthrough")]
    if "X_val" in plain and len(steps) > 1:
        raise ValueError(
            "A pipeline would hand X_val to its last step untransformed. Enable "
            'metadata routing and give the pipeline transform_input=["X_val"], or '
            f"pass rows that are transformed already as {steps[-1][0]}__X_val."
        )
    addressed = {
        f"{step_name}__{name}": value
        for step_name, step in steps
        if step is steps[-1][1] or has_fit_parameter(step, "groups")
        for name, value in address(step, plain).items()
    }
    return addressed | {name: params[name] for name in params.keys() - plain}


def requests_groups(consumer: Any, method: str) -> bool:
    """Tell whether an estimator or a splitter asks for `groups` under routing."""
    return bool(get_routing_for_object(consumer).consumes(method, ["groups"]))


def open_to_groups(model: Any) -> list[str]:
    """Return the keywords of ``model.fit`` that pass groups to each part using them.

    This is for routing off. A search then keeps `groups` for its splitter, so its
    estimator is wrapped in a `GroupsRelay`, in place.
    """
    if isinstance(model, FrozenEstimator) or not hasattr(model, "fit"):
        return []
    if isinstance(model, Pipeline):
        return [
            f"{name}__{key}"
            for name, step in model.steps
            for key in open_to_groups(step)
        ]
    if not is_search(model):
        return ["groups"] if has_fit_parameter(model, "groups") else []
    keys = open_to_groups(model.estimator)
    if "groups" in keys:
        model.estimator, keys = GroupsRelay(model.estimator, keys), ["row_groups"]
    # scikit-learn's splitters declare whether they use groups, and warn of unused ones.
    # Any other splitter gets them.
    cv = getattr(model, "cv", None)
    may_use_groups = hasattr(cv, "split") and not hasattr(cv, "get_metadata_routing")
    return [*keys, "groups"] if may_use_groups or requests_groups(cv, "split") else keys
