"""A network's hidden layer as a transformer."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    MetaEstimatorMixin,
    TransformerMixin,
    clone,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._compose.pipeline import transform, unwrap
from sklearn_mlp_mdn._compose.wrapper import Wrapper
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.sklearn import HasMethods


class LearnedFeatures(
    ClassNamePrefixFeaturesOutMixin, MetaEstimatorMixin, TransformerMixin, Wrapper
):
    """Fit a network, and output its last hidden layer as features.

    It can replace :class:`~sklearn.preprocessing.PolynomialFeatures`, but its basis
    functions are learnt from y, and their number does not grow with X's width.

    Parameters
    ----------
    estimator : estimator
        One of this package's four estimators, or a pipeline or search that ends in
        one; a clone of it is fitted. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator` to use it as it is.

    Attributes
    ----------
    estimator_ : estimator
        The fitted network.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with string column names.

    Examples
    --------
    >>> from sklearn_mlp_mdn import LearnedFeatures, MLPRegressor
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(200, random_state=0)
    >>> features = LearnedFeatures(MLPRegressor(hidden_layer_sizes=(32, 8)))
    >>> features.fit_transform(X, y).shape
    (200, 8)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [HasMethods(["fit"])]
    }
    _routes: ClassVar[dict[str, str]] = {"fit": "fit", "fit_transform": "fit"}

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: Table,
        y: ArrayLike | None = None,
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
            The targets that the features should explain. A frozen estimator needs none.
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
        network = unwrap(model)[1]
        if not hasattr(network, "hidden_features"):
            raise TypeError(
                f"{type(network).__name__} has no hidden_features. The estimator must "
                "be, or end in, one of this package's four networks."
            )
        self.estimator_ = model
        return self

    @property
    def _n_features_out(self) -> int:
        return unwrap(self.estimator_)[1]._model.n_hidden_features

    def transform(self, X: Table) -> Array:
        """Return the learned features.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n, n_members * width)
        """
        check_is_fitted(self)
        transformers, network = unwrap(self.estimator_)
        return network.hidden_features(transform(transformers, X))
