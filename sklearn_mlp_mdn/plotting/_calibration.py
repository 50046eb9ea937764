"""Plots that show whether a model's probabilities are honest."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from sklearn_mlp_mdn._compose.pipeline import predict_dist, unwrap
from sklearn_mlp_mdn._data.censoring import censored, entry_of, is_censored
from sklearn_mlp_mdn._utils.arrays import Array, Seed, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.metrics import pit_values
from sklearn_mlp_mdn.plotting._base import Display, check_target, observed_range

_BAND = {"color": "gray", "alpha": 0.25, "linewidth": 0, "label": "95% range if honest"}


def _pit(
    y: Table, dist: Distribution, target: int | str, resolution: Any, random_state: Seed
) -> Array:
    """Return one target's PIT, taking a rounded y for the cell that rounds to it."""
    target, entry = check_target(target, dist), entry_of(y) if is_censored(y) else None
    lower, upper = observed_range(y, dist, target)
    if resolution is not None:
        half = np.broadcast_to(resolution, dist.n_targets)[target] / 2
        margin = np.where(lower == upper, half, 0)
        lower, upper = lower - margin, upper + margin
    return pit_values(
        censored(
            lower, upper, entry=entry if entry is None else np.minimum(entry, lower)
        ),
        dist.marginal(target),
        random_state=random_state,
    )


class CalibrationDisplay(Display):
    """A display that is computed from the probability integral transform.

    Where the cdf jumps, or y is censored or rounded, the transform is drawn uniformly
    from its possible values, so that it stays uniform for an honest model.
    """

    def __init__(self, pit: ArrayLike) -> None:
        self.pit = np.asarray(pit)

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

    It is flat if the model is honest, a U if the model is overconfident, and a hump
    if it is too cautious.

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
        ax, n = self._use_axes(ax), len(self.pit)
        *_, self.bars_ = ax.hist(
            self.pit,
            bins=self.n_bins,
            range=(0, 1),
            density=True,
            color="skyblue",
            rwidth=0.95,
        )
        ax.axhspan(
            *np.multiply(binom.interval(0.95, n, 1 / self.n_bins), self.n_bins / n),
            **_BAND,
        )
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
        needed = np.sort(np.abs(2 * self.pit - 1))
        n_inside = np.searchsorted(needed, self.nominal, side="right")
        self.observed = n_inside / len(needed)

    def plot(self, ax: Any = None) -> Self:
        ax, n = self._use_axes(ax), len(self.pit)
        if _BAND["label"] not in ax.get_legend_handles_labels()[1]:
            ax.fill_between(
                self.nominal,
                *np.divide(binom.interval(0.95, n, self.nominal), n),
                **_BAND,
            )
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
