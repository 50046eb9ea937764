"""Plots that show whether a model's probabilities are calibrated."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from sklearn_mlp_mdn._compose.pipeline import predict_dist, unwrap
from sklearn_mlp_mdn._data.censoring import censored, ends_of, entry_of
from sklearn_mlp_mdn._utils.arrays import Array, Seed, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.metrics import pit_values
from sklearn_mlp_mdn.plotting._base import Display, check_target, observed_target

_BAND = {
    "color": "gray",
    "alpha": 0.25,
    "linewidth": 0,
    "label": "95% range if calibrated",
}


def _pit(
    y: Table, dist: Distribution, target: int | str, resolution: Any, random_state: Seed
) -> Array:
    """Return one target's probability integral transform, of shape (n,).

    With a `resolution`, an exact y is censored to the interval that rounds to it.
    """
    target = check_target(target, dist)
    y = observed_target(y, dist, target)
    if resolution is not None:
        (lower, upper), entry = ends_of(y), entry_of(y)
        half = np.broadcast_to(resolution, dist.n_targets)[target] / 2
        margin = half * (lower == upper)
        if entry is not None:
            entry = np.minimum(entry, lower - margin)
        y = censored(lower - margin, upper + margin, entry=entry)
    return pit_values(y, dist.marginal(target), random_state=random_state)


class CalibrationDisplay(Display):
    """A display that is computed from the probability integral transform.

    Where the cdf jumps, or y is censored or rounded, the transform is drawn uniformly
    from its possible values, so that it stays uniform for a calibrated model.
    """

    def __init__(self, pit: ArrayLike) -> None:
        self.pit = np.asarray(pit)

    def _chance_range(self, probability: ArrayLike) -> Array:
        """Return the 95% range of the share of rows with an event of `probability`."""
        n_rows = len(self.pit)
        return np.divide(binom.interval(0.95, n_rows, probability), n_rows)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: ArrayLike,
        *,
        target: int | str = 0,
        random_state: Seed = 0,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Plot a fitted model's calibration on held-out rows.

        Parameters
        ----------
        estimator : estimator
            A regressor, or a pipeline or search that ends in one.
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            Inputs that the model has not seen.
        y : array-like of shape (n,) or (n, d)
            Their targets, which may be censored. The estimator's `target_resolution`
            is allowed for.
        target : int or str, default=0
            Which target to show, by number or name.
        random_state : int, RandomState or Generator, default=0
            Seeds the draws for counts, point masses, and rounded or censored rows.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.
        **options : dict
            The display's own keyword parameters.

        Returns
        -------
        display : object
        """
        dist = predict_dist(estimator, X)
        resolution = getattr(unwrap(estimator)[1], "target_resolution", None)
        return cls(_pit(y, dist, target, resolution, random_state), **options).plot(ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        dist: Distribution,
        *,
        target: int | str = 0,
        random_state: Seed = 0,
        ax: Any = None,
        **options: Any,
    ) -> Self:
        """Like `from_estimator`, for any model's n distributions.

        For a y that was rounded, pass ``dist.rounded(step)``.
        """
        return cls(_pit(y_true, dist, target, None, random_state), **options).plot(ax)


class PITDisplay(CalibrationDisplay):
    """The histogram of the probability integral transform.

    It is flat if the model is calibrated, a U if its distributions are too narrow, and
    a hump if they are too wide.

    Parameters
    ----------
    pit : array-like of shape (n,)
        As from :func:`~sklearn_mlp_mdn.metrics.pit_values`.
    n_bins : int, default=10
        The number of bars.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    bars_ : matplotlib BarContainer

    Examples
    --------
    >>> from sklearn_mlp_mdn.plotting import PITDisplay
    >>> len(PITDisplay([0.1, 0.4, 0.8], n_bins=5).plot().bars_)
    5
    """

    def __init__(self, pit: ArrayLike, *, n_bins: int = 10) -> None:
        super().__init__(pit)
        self.n_bins = n_bins

    def plot(self, ax: Any = None) -> Self:
        ax = self._use_axes(ax)
        *_, self.bars_ = ax.hist(
            self.pit,
            bins=self.n_bins,
            range=(0, 1),
            density=True,
            color="skyblue",
            rwidth=0.95,
        )
        ax.axhspan(*self._chance_range(1 / self.n_bins) * self.n_bins, **_BAND)
        ax.axhline(1, color="black", linestyle=":")
        ax.set(xlabel="Probability integral transform", ylabel="Density", xlim=(0, 1))
        ax.legend(loc="lower center")
        return self


class CoverageDisplay(CalibrationDisplay):
    """Observed against nominal coverage of the equal-tailed intervals.

    Below the diagonal the intervals are too narrow.

    Parameters
    ----------
    pit : array-like of shape (n,)
        As from :func:`~sklearn_mlp_mdn.metrics.pit_values`.
    name : str, default="model"
        The curve's label.

    Attributes
    ----------
    nominal : ndarray of shape (51,)
        The coverages, from 0 to 1.
    observed : ndarray of shape (51,)
        The share of rows inside each of those intervals.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    line_ : matplotlib Line2D

    Examples
    --------
    >>> from sklearn_mlp_mdn.plotting import CoverageDisplay
    >>> display = CoverageDisplay([0.01, 0.4, 0.6, 0.7]).plot()
    >>> float(display.nominal[45]), float(display.observed[45])
    (0.9, 0.75)
    """

    def __init__(self, pit: ArrayLike, *, name: str = "model") -> None:
        super().__init__(pit)
        self.name, self.nominal = name, np.linspace(0, 1, 51)
        # A row lies inside every interval whose coverage is at least |2 PIT - 1|.
        self.observed = (np.abs(2 * self.pit - 1) <= self.nominal[:, None]).mean(axis=1)

    def plot(self, ax: Any = None) -> Self:
        ax = self._use_axes(ax)
        if _BAND["label"] not in ax.get_legend_handles_labels()[1]:
            ax.fill_between(self.nominal, *self._chance_range(self.nominal), **_BAND)
            ax.plot([0, 1], [0, 1], color="black", linestyle=":")
        (self.line_,) = ax.plot(self.nominal, self.observed, label=self.name)
        ax.set(
            xlabel="Nominal coverage",
            ylabel="Observed coverage",
            xlim=(0, 1),
            ylim=(0, 1),
        )
        ax.legend(loc="lower right")
        return self
