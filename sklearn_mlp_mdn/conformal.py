"""Split-conformal intervals and regions, whose coverage holds for any model."""

import math
from copy import deepcopy
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupShuffleSplit
from sklearn.utils import Tags, _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._compose.conformal_split import (
    choose_calibration_rows,
    find_units,
    has_found_runs,
    is_in_time_order,
)
from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._compose.routing import find, fit_on_rows
from sklearn_mlp_mdn._compose.wrapper import Wrapper
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._utils.arrays import Array, Table, check_coverage, check_weights
from sklearn_mlp_mdn._utils.sklearn import HasMethods, Interval, num_samples
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.distributions import Region
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS
from sklearn_mlp_mdn.exceptions import DataWarning, DriftWarning
from sklearn_mlp_mdn.metrics._distribution import _observed, at_least

__all__ = ["ConformalRegressor"]


def _check_exact(y: ArrayLike) -> None:
    """Raise for a censored y."""
    if is_censored(y):
        raise ValueError(
            "ConformalRegressor cannot calibrate on a censored y: it needs to see "
            "whether each row's set holds its value. Use the model's own "
            "predict_interval, and check it with plotting.CoverageDisplay."
        )


def _sort(scores: Array, weights: Array) -> tuple[Array, Array]:
    """Sort the scores along the rows, and their weights with them."""
    order = np.argsort(scores, axis=0)
    return np.take_along_axis(scores, order, axis=0), weights[order]


def _threshold(scores: Array, weights: Array | float, coverage: float) -> Array:
    """Return the score that a new row reaches with probability ``coverage``.

    It is the greatest of the sorted scores with ``coverage * (total + 1)`` of the
    weight at or above it. The 1 stands for the new row, whose score may be the least.
    `scores` has shape (n,) or (n, d), and the result lacks its first axis.
    """
    coverage = check_coverage(coverage)
    above = np.broadcast_to(weights, scores.shape)[::-1].cumsum(axis=0)[::-1]
    total = above.max()
    is_low_enough = above >= coverage * (total + 1) - 1e-9
    threshold = scores.max(axis=0, where=is_low_enough, initial=0)
    if not is_low_enough.any():
        needed = math.ceil(coverage / (1 - coverage) - 1e-9)
        found = f"there are {len(scores)}"
        if not math.isclose(total, len(scores)):
            found += f", which by their groups or weights count as {total:.3g}"
        warn(
            f"coverage={coverage:g} needs at least {needed} calibration rows and "
            f"{found}, so the answer is unbounded. Add rows, raise "
            "calibration_fraction, or lower coverage.",
            DataWarning,
        )
    elif np.any(threshold <= NEGLIGIBLE_MASS):
        warn(
            "The model gives too many calibration rows no probability at all, so the "
            "answer may be unbounded. Check that they are like the training rows.",
            DriftWarning,
        )
    # The margin keeps a y that ties with the threshold inside, despite rounding.
    return threshold * (1 - 1e-8)


class ConformalRegressor(MetaEstimatorMixin, RegressorMixin, Wrapper):
    """Split-conformal calibration of a regressor's intervals and regions.

    On rows that the model has not seen, it finds the nominal level at which the
    model's own sets cover enough. The sets keep the model's shape: they are wide
    where it is unsure, and a region may come in several pieces.

    If the calibration rows and the new rows are exchangeable, a set holds y with a
    probability between ``coverage`` and ``coverage + 1 / (n_calibration + 1)``. The
    guarantee is marginal: it is an average over x and over calibration sets.

    With `groups`, it is the groups that must be exchangeable, and the guarantee is for
    a row of a new group. With weights, it is for the weighted share of new rows, none
    of which outweighs the heaviest calibration row.

    Parameters
    ----------
    estimator : estimator
        A regressor of this package, or a pipeline or search that ends in one. If it
        is a :class:`~sklearn.frozen.FrozenEstimator`, `fit` calibrates on all rows.
    calibration_fraction : float, default=0.2
        The share of rows, or of groups, that `fit` keeps for calibration. Copies of a
        row stay on one side, and count once. If the estimator has
        ``validation_split="last"`` or splits by ``TimeSeriesSplit``, the last rows
        calibrate.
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
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame with string column names.

    References
    ----------
    V. Chernozhukov, K. Wüthrich and Y. Zhu, "Distributional conformal prediction",
    2021.

    R. J. Tibshirani, R. F. Barber, E. J. Candès and A. Ramdas, "Conformal prediction
    under covariate shift", 2019.

    Y. Lee, R. F. Barber and R. Willett, "Distribution-free inference with hierarchical
    data", 2023.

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
    _routes: ClassVar[dict[str, str]] = {"fit": "fit", "score": "score"}
    # Each sorted score's weight, where the heaviest row or group has 1.
    _tail_weights: Array | float = 1.0
    _outside_weights: Array | float = 1.0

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

    def get_metadata_routing(self) -> MetadataRouter:
        """Return where metadata goes: to the estimator, and `groups` to the split."""
        mapping = MethodMapping().add(caller="fit", callee="split")
        router = super().get_metadata_routing()
        return router.add(splitter=GroupShuffleSplit(), method_mapping=mapping)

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
        """Fit a clone of the estimator on some rows, and calibrate on the others.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        y : array-like of shape (n,) or (n, d)
            The targets.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights, in training and in calibration.
        groups : array-like of shape (n,), default=None
            A group's rows stay on one side of the split. The estimator gets them too.
        X_val, y_val, sample_weight_val : default=None
            Rows for the estimator to validate on. They never calibrate.
        **params : dict
            Other keywords for the estimator's `fit`. ``step__sample_weight`` and
            ``step__groups`` apply to calibration too.

        Returns
        -------
        self : object
        """
        self._validate_params()
        if y is None:
            raise ValueError(
                "This estimator requires y to be passed, but the target y is None."
            )
        _check_exact(y)
        params = self._fit_params(
            sample_weight, groups, X_val, y_val, sample_weight_val, params
        )
        weights = find(params, "sample_weight")
        groups = find(params, "groups") if groups is None else groups
        if isinstance(self.estimator, FrozenEstimator):
            return self._calibrate(None, X, y, weights, groups)

        X, y = indexable(X, y)
        weights = check_weights(weights, num_samples(X), "sample_weight")
        rows, name = np.flatnonzero(weights), "sample" if groups is None else "group"
        units = find_units(X, y, rows, groups)
        for in_order in is_in_time_order(self.estimator), True:
            is_held = choose_calibration_rows(
                units, name, self.calibration_fraction, in_order, self.random_state
            )
            model = fit_on_rows(self.estimator, X, y, rows[~is_held], params)
            # If the rows prove to be serially correlated, random ones are not
            # independent of the training rows. Then split again, in order.
            if in_order or groups is not None or not has_found_runs(model):
                break
        X, y, weights = (
            _safe_indexing(part, rows[is_held]) for part in (X, y, weights)
        )
        return self._calibrate(model, X, y, weights, units[is_held])

    def conformalize(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Calibrate an already fitted model, on rows that it has not seen.

        The model is the one from `fit` or, before any `fit`, a copy of `estimator`.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The calibration inputs.
        y : array-like of shape (n,) or (n, d)
            Their targets.
        sample_weight : array-like of shape (n,), default=None
            Their weights. Only the ratios matter.
        groups : array-like of shape (n,), default=None
            Their groups, each of which counts as one row of its mean weight.

        Returns
        -------
        self : object
        """
        self._validate_params()
        _check_exact(y)
        trained = self.estimator_ if vars(self).get("_trained") else None
        return self._calibrate(trained, X, y, sample_weight, groups)

    def _calibrate(
        self,
        trained: Any,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
    ) -> Self:
        """Store the rows' conformity scores under `trained`, or else `estimator`."""
        # A copy, because refitting the original would void the calibration.
        model = deepcopy(self.estimator) if trained is None else trained
        dist = predict_dist(model, X)
        y = _observed(y, dist)
        weights = check_weights(sample_weight, len(y), "sample_weight")
        rows = np.flatnonzero(weights)
        dist, y, units = dist[rows], y[rows], find_units(X, y, rows, groups)
        # A unit has its rows' mean weight, and the heaviest unit has 1.
        weights = weights[rows] / np.bincount(units)[units]
        weights /= np.bincount(units, weights).max()

        # Each row's score is the most mass that a set can leave out and still hold y.
        tails = np.minimum(dist.cdf(y), at_least(dist, y)).reshape(len(y), -1)
        self._tails, self._tail_weights = _sort(tails, weights)
        self._outside, self._outside_weights = _sort(dist.hdr_outside(y), weights)
        self.estimator_, self.n_calibration_ = model, len(y)
        self._trained = trained is not None
        return self

    def predict(self, X: Table) -> Array:
        """Return the model's conditional mean, of shape (n,) or (n, d)."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def score(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **params: Any,
    ) -> float:
        """Return the model's own score, which calibration does not change."""
        check_is_fitted(self)
        params = self._route("score", sample_weight=sample_weight, **params)
        return self.estimator_.score(X, y, **params)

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
        tails = _threshold(self._tails, self._tail_weights, coverage)
        dist = predict_dist(self.estimator_, X)
        marginals = map(dist.marginal, range(dist.n_targets))
        ends = [
            (marginal.ppf(tail), marginal.isf(tail))
            for marginal, tail in zip(marginals, tails, strict=True)
        ]
        return np.sort(np.transpose(ends), axis=1).reshape(-1, 2, *dist.y_shape[1:])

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
        outside = float(_threshold(self._outside, self._outside_weights, coverage))
        return predict_dist(self.estimator_, X).hdr(outside=outside)
