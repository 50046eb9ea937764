"""Prediction sets whose coverage is guaranteed, however wrong the model is."""

import math
import warnings
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._arrays import Array, Table, check_coverage
from sklearn_mlp_mdn._pipeline import predict_dist
from sklearn_mlp_mdn._sklearn import HasMethods, Interval
from sklearn_mlp_mdn._wrapping import Wrapper
from sklearn_mlp_mdn.distributions import Region
from sklearn_mlp_mdn.distributions._level_sets import NEGLIGIBLE_MASS
from sklearn_mlp_mdn.metrics import _observed

__all__ = ["ConformalRegressor"]


class ConformalRegressor(MetaEstimatorMixin, RegressorMixin, Wrapper):
    """Split-conformal calibration of a regressor's intervals and regions.

    On rows that the model has not seen, it finds the nominal level at which the
    model's own sets cover enough. The sets keep the model's shape: they are wide
    where it is unsure, and a region may come in several pieces.

    If the calibration rows and the new rows are exchangeable, a set holds y with a
    probability between ``coverage`` and ``coverage + 1 / (n_calibration + 1)``. The
    guarantee is marginal: it is an average over x and over calibration sets.

    Parameters
    ----------
    estimator : estimator
        A regressor of this package, or a pipeline or search that ends in one. If it
        is a :class:`~sklearn.frozen.FrozenEstimator`, `fit` calibrates on all rows.
    calibration_fraction : float, default=0.2
        The share of rows that `fit` keeps for calibration.
    random_state : int, RandomState instance or None, default=None
        Seeds that split.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    n_calibration_ : int
        The number of calibration rows.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame with string column names.

    References
    ----------
    V. Chernozhukov, K. Wüthrich and Y. Zhu, "Distributional conformal prediction",
    2021.

    R. Izbicki, G. Shimizu and R. B. Stern, "CD-split and HPD-split: efficient conformal
    regions in high dimensions", 2022.

    Examples
    --------
    >>> from sklearn_mlp_mdn import ConformalRegressor, MDNRegressor
    >>> from sklearn_mlp_mdn.datasets import make_two_branches
    >>> X, y = make_two_branches(1000, random_state=0)
    >>> mdn = MDNRegressor(random_state=0)
    >>> model = ConformalRegressor(mdn, random_state=0).fit(X, y)
    >>> model.predict_region([[1.0]], coverage=0.9).intervals[0].round()
    array([[-1., -1.],
           [ 1.,  1.]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [HasMethods(["fit", "predict"])],
        "calibration_fraction": [Interval(Real, 0, 1, closed="neither")],
        "random_state": ["random_state"],
    }
    _fitted_fields = ("_tails", "_outside", "_trained", "n_calibration_")

    def __init__(
        self,
        estimator: Any,
        *,
        calibration_fraction: float = 0.2,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.calibration_fraction = calibration_fraction
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # The score is a log-likelihood.
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Table, y: ArrayLike) -> Self:
        """Fit a clone of the estimator on some rows, and calibrate on the others.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        y : array-like of shape (n,) or (n, d)
            The targets.

        Returns
        -------
        self : object
        """
        self._validate_params()
        if y is None:
            raise ValueError(
                "This estimator requires y to be passed, but the target y is None."
            )
        if isinstance(self.estimator, FrozenEstimator):
            return self._calibrate(None, X, y)
        X_fit, X, y_fit, y = train_test_split(
            X, y, test_size=self.calibration_fraction, random_state=self.random_state
        )
        return self._calibrate(clone(self.estimator).fit(X_fit, y_fit), X, y)

    def conformalize(self, X: Table, y: ArrayLike) -> Self:
        """Calibrate an already fitted model, on rows that it has not seen.

        The model is the one from `fit` or, before any `fit`, a copy of `estimator`.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The calibration inputs.
        y : array-like of shape (n,) or (n, d)
            Their targets.

        Returns
        -------
        self : object
        """
        self._validate_params()
        return self._calibrate(
            self.estimator_ if vars(self).get("_trained") else None, X, y
        )

    def _calibrate(self, trained: Any, X: Table, y: ArrayLike) -> Self:
        # A copy, because refitting the original would void the calibration.
        model = deepcopy(self.estimator) if trained is None else trained
        dist = predict_dist(model, X)
        y = _observed(y, dist)
        # Each row's score is the most mass that a set can leave out and still hold y.
        tails = np.sort(np.minimum(dist.cdf(y), dist.sf(y)), axis=0)
        outside = np.sort(dist._mass_below_density_of(y))
        self._tails, self._outside = tails.reshape(len(y), -1), outside
        self.estimator_, self.n_calibration_ = model, len(y)
        self._trained = trained is not None
        return self

    def _threshold(self, scores: Array, coverage: float) -> Array:
        """Return the score that a new row reaches with probability ``coverage``."""
        n, coverage = self.n_calibration_, check_coverage(coverage)
        n_missed = n + 1 - max(1, math.ceil((n + 1) * coverage - 1e-9))
        if n_missed == 0:
            needed = math.ceil(coverage / (1 - coverage) - 1e-9)
            warnings.warn(
                f"coverage={coverage:g} needs at least {needed} calibration rows and "
                f"there are {n}, so the answer is unbounded. Add rows, or lower "
                "coverage.",
                UserWarning,
                stacklevel=3,
            )
            return np.zeros_like(scores[0])
        if np.any(scores[n_missed - 1] <= NEGLIGIBLE_MASS):
            warnings.warn(
                "The model gives too many calibration rows no probability at all, so "
                "the answer may be unbounded. Check that they are like the training "
                "rows.",
                UserWarning,
                stacklevel=3,
            )
        # The margin keeps a y that ties with the threshold inside, despite rounding.
        return scores[n_missed - 1] * (1 - 1e-8)

    def predict(self, X: Table) -> Array:
        """Return the model's conditional mean, of shape (n,) or (n, d)."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the model's own score, which calibration does not change."""
        check_is_fitted(self)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.estimator_.score(X, y, **weights)

    def predict_interval(self, X: Table, coverage: float = 0.9) -> Array:
        """Return calibrated equal-tailed intervals.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        coverage : float, default=0.9
            The probability to guarantee; for several targets, to each on its own.

        Returns
        -------
        ndarray of shape (n, 2) or (n, 2, d)
            The lower and the upper end.
        """
        check_is_fitted(self)
        tails = self._threshold(self._tails, coverage)
        return predict_dist(self.estimator_, X)._between_tails(tails)

    def predict_region(self, X: Table, coverage: float = 0.9) -> Region:
        """Return calibrated highest-density regions.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        coverage : float, default=0.9
            The probability to guarantee; for several targets, jointly.

        Returns
        -------
        Region
        """
        check_is_fitted(self)
        outside = float(self._threshold(self._outside, coverage))
        return predict_dist(self.estimator_, X)._region(outside)
