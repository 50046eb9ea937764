"""One statistic of the predictive distribution, as a plain regressor."""

import warnings
from collections.abc import Callable
from importlib import import_module
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._compose.pipeline import find_regressor, predict_dist
from sklearn_mlp_mdn._compose.wrapper import Wrapper
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.sklearn import HasMethods, Interval, StrOptions
from sklearn_mlp_mdn.exceptions import DriftWarning


class StatisticRegressor(MetaEstimatorMixin, RegressorMixin, Wrapper):
    """A regressor that predicts one statistic of another's distribution.

    Tools that know only ``predict``, such as partial dependence, permutation
    importance and SHAP, then explain a quantile or the spread. `score` is the R² of
    the statistic; judge a quantile by :func:`~sklearn.metrics.mean_pinball_loss`.

    Parameters
    ----------
    estimator : estimator
        A regressor of this package, or a pipeline or search that ends in one; a clone
        of it is fitted. A :class:`~sklearn.frozen.FrozenEstimator` needs no `fit`.
    statistic : {"mean", "median", "mode", "std"}, float or callable, default="median"
        A float is a quantile's level. A function gets the distribution of n rows and
        returns their n values. Changing it needs no new `fit`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with string column names.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MDNRegressor, StatisticRegressor
    >>> from sklearn_mlp_mdn.datasets import make_two_branches
    >>> X, y = make_two_branches(500, random_state=0)
    >>> upper = StatisticRegressor(MDNRegressor(random_state=0), statistic=0.9)
    >>> upper.fit(X, y).predict([[1.0]]).round()
    array([1.])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [HasMethods(["fit", "predict"])],
        "statistic": [
            StrOptions({"mean", "median", "mode", "std"}),
            Interval(Real, 0, 1, closed="neither"),
            callable,
        ],
    }
    _gets_bare_values = False

    def __init__(
        self,
        estimator: Any,
        *,
        statistic: str | float | Callable[[Any], ArrayLike] = "median",
    ) -> None:
        self.estimator = estimator
        self.statistic = statistic

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # A tail or a spread does not track y.
        tags.target_tags.multi_output = True
        return tags

    def __getattr__(self, name: str) -> Any:
        """Use a frozen `estimator` as `estimator_`, so that it needs no `fit`."""
        given = vars(self).get("estimator")
        if name == "estimator_" and isinstance(given, FrozenEstimator):
            return given
        return super().__getattribute__(name)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_")

    @property
    def feature_names_in_(self) -> Array:
        """The names of X's columns."""
        return super().feature_names_in_

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        # SHAP clears the names on its own copy, and then sends a frame's bare values.
        if names is not None:
            raise AttributeError("feature_names_in_ comes from fit.")
        self._gets_bare_values = True

    def get_metadata_routing(self) -> MetadataRouter:
        """Return where metadata goes: from `fit` to the estimator, and to `score`."""
        request = MetadataRequest(owner=self)
        request.score = BaseEstimator.get_metadata_routing(self).score
        return super().get_metadata_routing().add_self_request(request)

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Table = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Fit a clone of the estimator.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        y : array-like of shape (n,) or (n, d)
            The targets.
        sample_weight, groups, X_val, y_val, sample_weight_val : default=None
            As in the estimator's own `fit`.
        **params : dict
            Other keywords for that, such as ``step__sample_weight``.

        Returns
        -------
        self : object
        """
        self._validate_params()
        params = self._fit_params(
            sample_weight, groups, X_val, y_val, sample_weight_val, params
        )
        model = clone(self.estimator).fit(X, y, **params)
        find_regressor(model)  # Raises if it predicts no distribution.
        self.estimator_ = model
        return self

    def predict(self, X: Table) -> Array:
        """Return the statistic of each row's distribution.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n,) or (n, d)
        """
        check_is_fitted(self)
        self._validate_params()
        if self._gets_bare_values and isinstance(X, np.ndarray):
            frame = import_module("pandas").DataFrame(X, columns=self.feature_names_in_)
            # A column with only missing values may be one of text.
            unknown = dict.fromkeys(frame.columns[frame.isna().all()], X.dtype)
            frame = frame.infer_objects().astype(unknown)
            # SHAP's rows repeat one row's cells, which is no drift in a column.
            with warnings.catch_warnings(action="ignore", category=DriftWarning):
                dist = predict_dist(self.estimator_, frame)
        else:
            dist = predict_dist(self.estimator_, X)
        if isinstance(self.statistic, str):
            return getattr(dist, self.statistic)()
        if not callable(self.statistic):
            return dist.ppf(self.statistic)
        values = np.asarray(self.statistic(dist), dtype=np.float64)
        if values.shape[:1] != (len(dist),):
            raise ValueError(
                f"statistic must return a value for each of the {len(dist)} rows, but "
                f"its result has shape {values.shape}."
            )
        return values
