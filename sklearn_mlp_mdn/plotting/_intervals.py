"""A plot of prediction intervals and the observed values."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._compose.pipeline import predict_dist, transform, unwrap
from sklearn_mlp_mdn._data.censoring import (
    censored,
    ends_of,
    is_censored,
    read_censored,
)
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.plotting._base import (
    Display,
    check_target,
    observed_target,
    target_name,
)


class PredictionIntervalDisplay(Display):
    """Each row's interval, median and observed value. Misses are red.

    A censored row is a triangle at a known end that points toward its possible values.
    It is a miss only if none of them lies in the interval.

    Parameters
    ----------
    intervals : array-like of shape (n, 2)
        The lower and the upper ends.
    median : array-like of shape (n,)
        The predicted medians.
    y_true : array-like of shape (n,), default=None
        The observed values, which may be censored.
    x : array-like of shape (n,), default=None
        Where each row goes on the horizontal axis, such as its date.
    sort : bool, default=False
        Without `x`: whether to order the rows by their medians.
    name : str, default="interval"
        The band's label.
    label : str, default="y"
        The target's name.

    Attributes
    ----------
    missed : ndarray of bool of shape (n,), or None
        Which rows lie outside their interval, in the order given.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    band_ : matplotlib PolyCollection
    line_ : matplotlib Line2D
        The medians.
    points_ : list of matplotlib PathCollection

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import GaussianMixture
    >>> from sklearn_mlp_mdn.plotting import PredictionIntervalDisplay
    >>> dist = GaussianMixture([[1], [1]], [[0], [1]], [[1], [1]])
    >>> PredictionIntervalDisplay.from_predictions([0.5, 4.0], dist).missed
    array([False,  True])
    """

    def __init__(
        self,
        intervals: ArrayLike,
        median: ArrayLike,
        y_true: Table = None,
        *,
        x: ArrayLike | None = None,
        sort: bool = False,
        name: str = "interval",
        label: str = "y",
    ) -> None:
        self.intervals, self.median = np.asarray(intervals), np.asarray(median)
        self.y_true, self.x, self.sort = y_true, x, sort
        self.name, self.label, self.missed = name, label, None
        if x is not None and (sort or np.shape(x) != self.median.shape):
            raise ValueError(
                f"x needs one value for each of the {len(self.median)} rows, and sets "
                "their order, so it cannot go with sort=True."
            )
        if y_true is not None:
            known = y_true if is_censored(y_true) else censored(y_true, y_true)
            self._known = least, most = ends_of(
                read_censored(known, "y_true", len(self.median))
            )
            self.missed = (most < self.intervals[:, 0]) | (self.intervals[:, 1] < least)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Table = None,
        *,
        coverage: float = 0.9,
        target: int | str = 0,
        x: ArrayLike | None = None,
        sort: bool = False,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's equal-tailed intervals.

        Parameters
        ----------
        estimator : estimator
            A regressor or a ``ConformalRegressor``, or a pipeline or search that ends
            in one.
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            Inputs that the model has not seen.
        y : array-like of shape (n,) or (n, d), default=None
            Their targets, which may be censored.
        coverage : float, default=0.9
            The intervals' probability.
        target : int or str, default=0
            Which target to show, by number or name.
        x : array-like of shape (n,), default=None
            Where each row goes on the horizontal axis; by default, in the rows' order.
        sort : bool, default=False
            Whether to order the rows by their medians instead.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        PredictionIntervalDisplay
        """
        transformers, model = unwrap(estimator)
        X = transform(transformers, X)
        if hasattr(model, "conformalize"):
            intervals = model.predict_interval(X, coverage)
            dist = predict_dist(model.estimator_, X)
        else:
            dist, intervals = predict_dist(model, X), None
        return cls._from_dist(
            y, dist, intervals, coverage, target, x=x, sort=sort
        ).plot(ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: Table,
        dist: Distribution,
        *,
        coverage: float = 0.9,
        target: int | str = 0,
        x: ArrayLike | None = None,
        sort: bool = False,
        ax: Any = None,
    ) -> Self:
        """Like `from_estimator`, for any distributions. `y_true` may be None."""
        return cls._from_dist(
            y_true, dist, None, coverage, target, x=x, sort=sort
        ).plot(ax)

    @classmethod
    def _from_dist(
        cls,
        y: Table,
        dist: Distribution,
        intervals: Array | None,
        coverage: float,
        target: int | str,
        **options: Any,
    ) -> Self:
        """Make the display of one target, with `dist`'s intervals unless given."""
        target = check_target(target, dist)
        intervals = dist.interval(coverage) if intervals is None else intervals
        return cls(
            intervals.reshape(len(dist), 2, -1)[..., target],
            dist.marginal(target).median(),
            None if y is None else observed_target(y, dist, target),
            name=f"{100 * coverage:g}% interval",
            label=target_name(y, target, dist),
            **options,
        )

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax, n_rows = self._use_axes(ax), len(self.median)
        if self.x is not None:
            x, x_label = np.asarray(self.x), getattr(self.x, "name", None)
        elif self.sort:
            x, x_label = self.median.argsort().argsort(), "Rows, by predicted median"
        else:
            x, x_label = np.arange(n_rows), "Row"
        order = np.argsort(x, kind="stable")
        (self.line_,) = ax.plot(
            x[order], self.median[order], linewidth=1, label="median"
        )
        self.points_ = (
            [] if self.missed is None else self._draw_points(ax, x, self.missed)
        )
        ends = self.intervals[order]
        # An unbounded interval runs off the axes.
        if np.isinf(ends).any():
            ax.plot(x[order], ends, alpha=0)
            ends = ends.clip(*ax.set_ylim(ax.get_ylim()))
        self.band_ = ax.fill_between(
            x[order],
            *ends.T,
            step="mid",
            color=self.line_.get_color(),
            alpha=0.25,
            linewidth=0,
            zorder=0,
            label=self.name,
        )
        if x.dtype.kind in "MO":  # Dates and names are long.
            ax.tick_params(axis="x", labelrotation=30)
        ax.set(xlabel=x_label, ylabel=self.label)
        ax.legend()
        return self

    def _draw_points(self, ax: Any, x: Array, missed: Array) -> list[Any]:
        """Draw the observations, in a collection for each marker and colour."""
        least, most = self._known
        exact, has_least = least == most, np.isfinite(least)
        y = np.where(has_least, least, most)
        inside = f"inside ({1 - missed.mean():.0%})" if exact.all() else "inside"
        kinds = [
            (exact & ~missed, "o", "black", inside),
            (exact & missed, "o", "tab:red", "outside"),
        ]
        for rows, marker in [(~exact & has_least, "^"), (~has_least, "v")]:
            kinds += [
                (rows & ~missed, marker, "gray", "censored"),
                (rows & missed, marker, "tab:red", "censored, outside"),
            ]
        return [
            ax.scatter(x[rows], y[rows], 12, color, marker=marker, lw=0, label=label)
            for rows, marker, color, label in kinds
            if rows.any()
        ]
