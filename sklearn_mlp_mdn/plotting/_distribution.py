"""A plot of the predicted distributions of a few rows."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._data.censoring import ends_of
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.metrics._distribution import _observed
from sklearn_mlp_mdn.plotting._base import Display, check_target, target_name

# The probability that the axes may leave out at each end.
TAIL = 0.002
# With more bars than this, probabilities are joined by a line.
MAX_BARS = 150
# A mode of two targets is marked if its basin has this probability.
VISIBLE_BASIN = 0.02


def _grids(dist: Distribution, margin: float, size: int = 300) -> Array:
    """Return the values at which to draw each row, of shape (m, 2 * size).

    Half are evenly spaced over the range of all rows, widened by the share `margin`.
    The others are the row's quantiles, which resolve its narrow peaks.
    """
    quantiles = dist.ppf(np.linspace(TAIL, 1 - TAIL, size))
    padding = margin * np.ptp(quantiles)
    even = np.linspace(quantiles.min() - padding, quantiles.max() + padding, size)
    return np.array([np.r_[row, even] for row in quantiles])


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
        self.dist, self.observed = dist, observed
        self.labels, self.title = labels, title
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
            lower, upper = ends_of(_observed(y_true, dist, takes_censored=True))
            exact = np.where(lower == upper, lower, np.nan)
            observed = exact.reshape(len(dist), -1)[:max_rows, shown]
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
        observed = () if self.observed is None else self.observed
        if self.dist.n_targets == 2:
            self._draw_contours(ax)
            mark = "*"
            for i, point in enumerate(observed):
                ax.plot(*point, mark, color=f"C{i}", markersize=12, mec="black")
        else:
            dist, mark = self.dist.marginal(0), ":"
            if dist.step is None:
                self._draw_densities(ax, dist)
            else:
                self._draw_probabilities(ax, dist, dist.step)
            for i, (value,) in enumerate(observed):
                ax.axvline(value, color=f"C{i}", linestyle=mark)
            ax.set_ylim(0)
        if len(observed):
            ax.plot([], [], mark, color="black", label="observed")
        ax.set_xlabel(self.labels[0])
        ax.legend(title=self.title)
        return self

    def _draw_densities(self, ax: Any, dist: Distribution) -> None:
        """Draw a curve for each row of a continuous target, and any point masses."""
        masses = dist.point_masses
        for i, grid in enumerate(_grids(dist, 0.05)):
            y = np.setdiff1d(grid, masses)
            density = dist[i].pdf(y[None])[0]
            self.artists_ += ax.plot(y, density, color=f"C{i}", label=self.names[i])
        ax.set_ylabel("Density")
        if len(masses):
            self.probability_ax_ = twin = ax.twinx()
            for i, heights in enumerate(dist.pmf(masses[None])):
                # The stems are on the first axes, so that its legend avoids them.
                stems = np.linspace(masses, masses), np.linspace(0, heights)
                ax.plot(*stems, color="gray", transform=ax.get_xaxis_transform())
                twin.plot(masses, heights, "o", color=f"C{i}", clip_on=False)
            twin.set(ylabel="Probability of a point mass (dots)", ylim=(0, 1))

    def _draw_probabilities(self, ax: Any, dist: Distribution, step: float) -> None:
        """Draw each row of a discrete target as bars, or as a line if they are many."""
        multiples, n_rows = np.round(_grids(dist, 0) / step), len(dist)
        width = 0.8 * step / n_rows
        for i, name in enumerate(self.names):
            y = step * np.unique(multiples[i])
            heights, style = dist[i].pmf(y[None])[0], {"color": f"C{i}", "label": name}
            if (np.ptp(multiples) + 1) * n_rows <= MAX_BARS:
                shift = width * (i - (n_rows - 1) / 2)
                self.artists_.append(ax.bar(y + shift, heights, width, **style))
            else:
                self.artists_ += ax.plot(y, heights, marker=".", markersize=3, **style)
        ax.locator_params(axis="x", integer=step % 1 == 0)
        ax.set_ylabel("Probability")

    def _draw_contours(self, ax: Any) -> None:
        """Draw the 50% and 90% regions and the modes of each row of two targets."""
        for i, name in enumerate(self.names):
            row, color = self.dist[i], f"C{i}"
            axes = (np.unique(_grids(row.marginal(j), 0.1, 80)) for j in (0, 1))
            grid = np.meshgrid(*axes)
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
            visible = basins >= VISIBLE_BASIN
            ax.plot(*peaks[visible].T, "o", color=color, markersize=4, label=name)
            for peak, basin in zip(peaks[visible], basins[visible], strict=True):
                ax.annotate(f"{basin:.0%}", peak, (6, 6), textcoords="offset points")
        ax.plot([], [], "-", color="black", label="50% region")
        ax.plot([], [], "--", color="black", label="90% region")
        ax.set_ylabel(self.labels[1])
