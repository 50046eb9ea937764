"""Scorers for metrics of the predicted distribution."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._utils.arrays import Table
from sklearn_mlp_mdn._utils.sklearn import BaseScorer


class _DistScorer(BaseScorer):
    """A scikit-learn scorer whose metric takes ``(y_true, dist)``."""

    def _score(
        self,
        method_caller: Any,
        estimator: Any,
        X: Table,
        y_true: ArrayLike,
        **kwargs: Any,
    ) -> float:
        dist = predict_dist(estimator, X)
        return self._sign * self._score_func(y_true, dist, **self._kwargs | kwargs)

    def __repr__(self) -> str:
        options = {"greater_is_better": self._sign > 0} | self._kwargs
        name = getattr(self._score_func, "__name__", self._score_func)
        listed = ", ".join(f"{key}={value!r}" for key, value in options.items())
        return f"make_dist_scorer({name}, {listed})"


def make_dist_scorer(
    metric: Callable[..., float], *, greater_is_better: bool = False, **kwargs: Any
) -> Callable[..., float]:
    """Make a scorer, for ``scoring=``, from a metric of ``(y_true, dist)``.

    It accepts pipelines and searches, and takes weights like any other scorer.

    Parameters
    ----------
    metric : callable
        Such as :func:`crps`.
    greater_is_better : bool, default=False
        If False the metric is a loss, and the scorer returns its negative.
    **kwargs : dict
        Passed to `metric`.

    Returns
    -------
    callable
        ``scorer(estimator, X, y_true, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn_mlp_mdn.metrics import interval_score, make_dist_scorer
    >>> make_dist_scorer(interval_score, coverage=0.8)
    make_dist_scorer(interval_score, greater_is_better=False, coverage=0.8)
    """
    if not callable(metric):
        raise TypeError(
            f"metric must be a function, such as metrics.crps; got {metric!r}."
        )
    return _DistScorer(metric, 1 if greater_is_better else -1, kwargs)
