"""Finding the estimator inside pipelines, searches and ``FrozenEstimator``."""

from typing import Any, Self

from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._utils.arrays import Table
from sklearn_mlp_mdn.distributions import Distribution


def is_search(model: Any) -> bool:
    """Tell whether `model` is a hyperparameter search, from any library."""
    return hasattr(model, "refit") and hasattr(model, "estimator")


class GroupsRelay:
    """A proxy for a search's estimator, which passes it `row_groups` under `keys`.

    With routing off, a search keeps the keyword `groups` for its splitter.
    """

    def __init__(self, estimator: Any, keys: list[str]) -> None:
        self.estimator, self._keys = estimator, keys

    def __getattr__(self, name: str) -> Any:
        if name == "estimator" or (
            name.startswith("__") and name != "__sklearn_tags__"
        ):
            raise AttributeError(name)
        return getattr(self.estimator, name)

    def __sklearn_clone__(self) -> Self:
        return type(self)(clone(self.estimator), self._keys)

    def set_params(self, **params: Any) -> Self:
        self.estimator.set_params(**params)
        return self

    def fit(self, X: Table, y: Any, *, row_groups: Any, **params: Any) -> Self:
        self.estimator.fit(X, y, **dict.fromkeys(self._keys, row_groups) | params)
        return self


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers that X passes through, and the estimator at the end."""
    transformers = []
    while True:
        if isinstance(model, FrozenEstimator | GroupsRelay):
            model = model.estimator
        elif isinstance(model, Pipeline):
            *before, model = (step for _, step in model.steps)
            transformers += [
                step for step in before if step not in (None, "passthrough")
            ]
        elif isinstance(model, TransformedTargetRegressor):
            raise TypeError(
                "A TransformedTargetRegressor cannot carry a distribution back to y's "
                'units. Set the regressor\'s own target_transform, such as "log", '
                "instead."
            )
        elif is_search(model):
            check_is_fitted(model)
            if not hasattr(model, "best_estimator_"):
                raise ValueError(
                    "This search has no best_estimator_. Fit it with refit=True."
                )
            model = model.best_estimator_
        else:
            return transformers, model


def find_regressor(model: Any) -> tuple[list[Any], Any]:
    """Like `unwrap`, for a model that must predict a distribution."""
    transformers, regressor = unwrap(model)
    if not hasattr(regressor, "predict_dist"):
        raise TypeError(
            f"{type(regressor).__name__} has no predict_dist. Use MLPRegressor, "
            "HeteroscedasticRegressor or MDNRegressor; a classifier has predict_proba."
        )
    return transformers, regressor


def transform(transformers: list[Any], X: Table) -> Table:
    """Pass X through fitted transformers, in order."""
    for transformer in transformers:
        X = transformer.transform(X)
    return X


def predict_dist(model: Any, X: Table) -> Distribution:
    """Return the predictive distribution of a regressor inside any wrappers.

    Parameters
    ----------
    model : estimator
        A fitted regressor with a ``predict_dist`` method, alone or inside any nesting
        of ``Pipeline``, fitted searches and ``FrozenEstimator``.
    X : {array-like, sparse matrix, data frame} of shape (n, n_features)
        The inputs, as `model` takes them.

    Returns
    -------
    Distribution
        n distributions in y's own units.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_mlp_mdn import MDNRegressor, predict_dist
    >>> from sklearn_mlp_mdn.datasets import make_two_branches
    >>> X, y = make_two_branches(300, random_state=0)
    >>> model = make_pipeline(StandardScaler(), MDNRegressor(n_components=2)).fit(X, y)
    >>> predict_dist(model, X[:5])
    GaussianMixture(n_rows=5, n_components=2, n_targets=1)
    """
    transformers, regressor = find_regressor(model)
    return regressor.predict_dist(transform(transformers, X))
