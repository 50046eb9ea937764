"""The keywords of a wrapped `fit`: their names in a pipeline, and their rows."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sklearn_mlp_mdn._compose.pipeline import GroupsRelay, is_search
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.sklearn import check_method_params

VALIDATION = ("X_val", "y_val", "sample_weight_val")


def _plain(name: str) -> str:
    return name.rpartition("__")[2]


def find(params: dict[str, Any], name: str) -> Any:
    """Return the value that is given as `name` or ``step__name``, or None."""
    return next((value for key, value in params.items() if _plain(key) == name), None)


def take_params(params: dict[str, Any], X: Table, rows: Array) -> dict[str, Any]:
    """Select `rows` of what has a value for each row of X.

    A validation set stays whole, even if it happens to be as long as X.
    """
    whole = {key: value for key, value in params.items() if _plain(key) in VALIDATION}
    return check_method_params(X, params, rows) | whole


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
    """Return the keywords that bring groups to all that takes them, with routing off.

    Where a search would keep them from its estimator, this puts a relay in `model`.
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
    # scikit-learn's splitters say whether they use groups, and warn if they do not.
    cv = getattr(model, "cv", None)
    is_silent = hasattr(cv, "split") and not hasattr(cv, "get_metadata_routing")
    return [*keys, "groups"] if is_silent or requests_groups(cv, "split") else keys
