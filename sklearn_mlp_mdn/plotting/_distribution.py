"""The distributions of a few rows."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.plotting._base import (
    Display,
    check_target,
    observed_range,
    target_name,
)

# The probability that the axes may leave out at each end.
TAIL = 0.002
# With more bars than this, probabilities are joined by a line.
MAX_BARS = 150
# A mode of two targets is marked if its basin has this probability.
VISIBLE_BASIN = 0.02


def _grid(dist: Distribution, span: Array, size: int) -> Array:
    """Return even steps over `span`, and one row's quantiles for its narrow peaks."""
    quantiles = dist.ppf(np.linspace(TAIL, 1 - TAIL, size))[0]
    return np.union1d(np.linspace(span[0], span[1], size), quantiles)


def _span(dist: Distribution, margin: float) -> Array:
    ends = dist.interval(1 - 2 * TAIL)
    return np.array([ends.min(), ends.max()]) + np.ptp(ends) * np.r_[-margin, margin]


class DistributionDisplay(Display):
    """The densities or probabilities of a few rows, one colour each.

    A density is a curve. Counts are bars of probability, and point masses are stems
    on a probability axis of their own. Two targets are drawn as the outlines of their
    50% and 90% highest-density regions, and each mode with its basin's probability.

    Parameters
    ----------
    dist : Distribution
        The m rows to draw, of one or two targets.
    observed : ndarray of shape (m, n_targets), default=None
        Their observed values, to mark. NaN is not marked.
    names : sequence of m str, default=None
        Their entries in the legend.
    labels : sequence of str, default=("y0", "y1")
        The targets' names, for the axes.
    title : str, default=None
        The legend's title.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    artists_ : list
        Each row's Line2D, BarContainer or ContourSet.
    probability_ax_ : matplotlib Axes or None
        The axis of the point masses.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import GaussianMixture
    >>> from sklearn_mlp_mdn.plotting import DistributionDisplay
    >>> dist = GaussianMixture([[0.3, 0.7]], [[-2, 2]], [[1, 0.5]])
    >>> DistributionDisplay.from_predictions([1.5], dist).ax_.get_ylabel()
    'Density'
    """

    def __init__(
        self,
        dist: Distribution,
        *,
        observed: Array | None = None,
        names: Sequence[str] | None = None,
        labels: Sequence[str] = ("y0", "y1"),
        title: str | None = None,
    ) -> None:
        if dist.n_targets > 2:
            raise ValueError(
                f"One or two targets can be drawn, and there are {dist.n_targets}. "
                "Choose one with target=j."
            )
        self.dist, self.observed, self.labels, self.title = (
            dist,
            observed,
            labels,
            title,
        )
        self.names = [f"row {i}" for i in range(len(dist))] if names is None else names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Table = None,
        *,
        target: int | str | None = None,
        names: Sequence[str] | None = None,
        max_rows: int = 6,
        ax: Any = None,
    ) -> Self:
        """Plot what a fitted model predicts for a few rows.

        Parameters
        ----------
        estimator : estimator
            A regressor, or a pipeline or search that ends in one.
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The rows.
        y : array-like of shape (n,) or (n, d), default=None
            Their targets, to mark. A censored row is not marked.
        target : int or str, default=None
            One target to show alone.
        names : sequence of n str, default=None
            The rows' entries in the legend.
        max_rows : int, default=6
            How many of the first rows to draw.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        DistributionDisplay
        """
        dist = predict_dist(estimator, X)
        return cls.from_predictions(
            y, dist, target=target, names=names, max_rows=max_rows, ax=ax
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: Table,
        dist: Distribution,
        *,
        target: int | str | None = None,
        names: Sequence[str] | None = None,
        max_rows: int = 6,
        ax: Any = None,
    ) -> Self:
        """Like `from_estimator`, for any distributions. `y_true` may be None."""
        chosen = check_target(target or 0, dist)
        check_scalar(max_rows, "max_rows", Integral, min_val=1)
        if names is not None and len(names) != len(dist):
            raise ValueError(f"names has {len(names)} entries for {len(dist)} rows.")
        shown = range(dist.n_targets) if target is None else [chosen]
        observed = None
        if y_true is not None:
            lower, upper = np.transpose(
                [observed_range(y_true, dist, j) for j in shown], (1, 2, 0)
            )
            observed = np.where(lower == upper, lower, np.nan)[:max_rows]
        first = dist[:max_rows]
        return cls(
            first if len(shown) > 1 else first.marginal(shown[0]),
            observed=observed,
            names=None if names is None else [*map(str, names)][:max_rows],
            labels=[target_name(y_true, j, dist) for j in shown],
            title=f"first {max_rows} of {len(dist)}" if len(dist) > max_rows else None,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax = self._use_axes(ax)
        self.artists_: list[Any] = []
        self.probability_ax_ = None
        if self.dist.n_targets == 2:
            self._draw_contours(ax)
        elif self.dist.step is None:
            self._draw_densities(ax)
        else:
            self._draw_probabilities(ax, self.dist.step)
        for i, values in enumerate(() if self.observed is None else self.observed):
            if self.dist.n_targets == 2:
                ax.plot(*values, "*", color=f"C{i}", markersize=12, mec="black")
            else:
                ax.axvline(values[0], color=f"C{i}", linestyle=":")
        if self.observed is not None:
            mark = "*" if self.dist.n_targets == 2 else ":"
            ax.plot([], [], mark, color="black", label="observed")
        ax.set_xlabel(self.labels[0])
        ax.legend(title=self.title)
        return self

    def _draw_densities(self, ax: Any) -> None:
        dist = self.dist.marginal(0)
        span, masses = _span(dist, 0.05), dist.point_masses
        for i, name in enumerate(self.names):
            y = np.setdiff1d(_grid(dist[i], span, 300), masses)
            density = dist[i].pdf(y[None])[0]
            self.artists_ += ax.plot(y, density, color=f"C{i}", label=name)
        ax.set(ylabel="Density", ylim=(0, None))
        if len(masses):
            self.probability_ax_ = twin = ax.twinx()
            for i, heights in enumerate(dist.pmf(masses[None])):
                # The stems are on the first axes, so that its legend avoids them.
                stems = np.linspace(masses, masses), np.linspace(0, heights)
                ax.plot(*stems, color="gray", transform=ax.get_xaxis_transform())
                twin.plot(masses, heights, "o", color=f"C{i}", clip_on=False)
            twin.set(ylabel="Probability of a point mass (dots)", ylim=(0, 1))

    def _draw_probabilities(self, ax: Any, step: float) -> None:
        dist = self.dist.marginal(0)
        span, n_rows = _span(dist, 0), len(dist)
        as_bars = (np.ptp(span) / step + 1) * n_rows <= MAX_BARS
        width = 0.8 * step / n_rows
        for i, name in enumerate(self.names):
            y = step * np.unique(np.round(_grid(dist[i], span, 300) / step))
            heights, style = dist[i].pmf(y[None])[0], {"color": f"C{i}", "label": name}
            if as_bars:
                shift = width * (i - (n_rows - 1) / 2)
                self.artists_.append(ax.bar(y + shift, heights, width, **style))
            else:
                self.artists_ += ax.plot(y, heights, marker=".", markersize=3, **style)
        ax.locator_params(axis="x", integer=step % 1 == 0)
        ax.set(ylabel="Probability", ylim=(0, None))

    def _draw_contours(self, ax: Any) -> None:
        for i, name in enumerate(self.names):
            row, color = self.dist[i], f"C{i}"
            margins = row.marginal(0), row.marginal(1)
            grid = np.meshgrid(*(_grid(one, _span(one, 0.1), 80) for one in margins))
            heights = row.logpdf(np.stack(grid, -1).reshape(1, -1, 2))
            # A share p of the draws lies above the density's 1 - p quantile.
            levels = np.quantile(row.logpdf(row.sample(4096, 0)), [0.1, 0.5])
            self.artists_.append(
                ax.contour(
                    *grid,
                    heights.reshape(grid[0].shape),
                    levels,
                    colors=color,
                    linestyles=["dashed", "solid"],
                )
            )
            (peaks,), (basins,) = row.modes(return_mass=True)
            peaks, basins = (part[basins >= VISIBLE_BASIN] for part in (peaks, basins))
            ax.plot(*peaks.T, "o", color=color, markersize=4, label=name)
            for peak, basin in zip(peaks, basins, strict=True):
                ax.annotate(f"{basin:.0%}", peak, (6, 6), textcoords="offset points")
        ax.plot([], [], "-", color="black", label="50% region")
        ax.plot([], [], "--", color="black", label="90% region")
        ax.set_ylabel(self.labels[1])
