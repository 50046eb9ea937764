"""The conditional density along one feature."""

from collections import Counter
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._arrays import Array, Table
from sklearn_mlp_mdn._inputs import read_table
from sklearn_mlp_mdn._inputs.columns import as_labels, is_frame
from sklearn_mlp_mdn._pipeline import predict_dist
from sklearn_mlp_mdn._targets import read_numbers
from sklearn_mlp_mdn.distributions import Mixture
from sklearn_mlp_mdn.plotting._base import Display

# A mode is drawn if it is at least this high beside the highest one.
VISIBLE_MODE = 0.02


def _typical_row(values: Array) -> int:
    """Return a row that holds the column's median, or its most common label."""
    if values.dtype.kind in "iuf":
        return int(np.argsort(values)[max(0, int(np.sum(values == values)) - 1) // 2])
    labels = as_labels(values).tolist()
    return labels.index(Counter(labels).most_common(1)[0][0])


def _sweep(X: Table, feature: int | str, size: int) -> tuple[Table, Array, Array, str]:
    """Return rows that vary one feature, its grid, its observed values and its name."""
    if is_frame(X):
        names = list(X.columns)
        columns = [X[name] for name in names]
    else:
        X = read_table(X).data
        X = X.toarray() if sparse.issparse(X) else X
        names, columns = [f"x{j}" for j in range(X.shape[1])], list(X.T)
    if feature not in (names if isinstance(feature, str) else range(len(names))):
        raise ValueError(
            f"feature must be one of {names} or its position; got {feature!r}."
        )
    j = names.index(feature) if isinstance(feature, str) else feature
    try:
        observed = np.asarray(columns[j], dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"feature={feature!r} must be a column of numbers.") from error
    grid = np.linspace(np.nanmin(observed), np.nanmax(observed), size)
    for k, column in enumerate(columns):
        rows = [_typical_row(np.asarray(column))] * size
        is_pandas = hasattr(column, "iloc")
        columns[k] = (
            column.iloc[rows].reset_index(drop=True) if is_pandas else column[rows]
        )
    columns[j] = grid
    swept = (
        type(X)(dict(zip(names, columns, strict=True)))
        if is_frame(X)
        else np.column_stack(columns)
    )
    return swept, grid, observed, str(names[j])


class ConditionalDensityDisplay(Display):
    """The density of y along one feature, as a heat map over the data.

    Each column of the map is shaded relative to its own peak, so that wide and narrow
    distributions both show.

    Parameters
    ----------
    x_grid : ndarray of shape (m,)
        The feature's values.
    y_edges : ndarray of shape (n_cells + 1,)
        The edges of the map's cells along y.
    dist : Mixture
        One distribution of one target for each of the m values.
    data : tuple of two ndarrays of shape (n,), default=None
        Observed x and y, to draw as points.
    quantiles : array-like, default=None
        Quantiles to draw as lines, which bound the bands.
    modes : bool, default=False
        Whether to mark the modes that are at least 2% as high as the highest.
    labels : tuple of two str, default=("x", "y")
        The axes' labels.

    Attributes
    ----------
    density : ndarray of shape (m, n_cells)
        The mean density in each cell.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    mesh_ : matplotlib QuadMesh
    lines_ : list of matplotlib Line2D
        The quantiles.
    modes_ : matplotlib PathCollection or None

    Examples
    --------
    >>> from sklearn_mlp_mdn import MDNRegressor
    >>> from sklearn_mlp_mdn.datasets import make_two_branches
    >>> from sklearn_mlp_mdn.plotting import ConditionalDensityDisplay
    >>> X, y = make_two_branches(300, random_state=0)
    >>> model = MDNRegressor(random_state=0).fit(X, y)
    >>> ConditionalDensityDisplay.from_estimator(model, X, y, modes=True).density.shape
    (200, 200)
    """

    def __init__(
        self,
        x_grid: Array,
        y_edges: Array,
        dist: Mixture,
        *,
        data: tuple[Array, Array] | None = None,
        quantiles: ArrayLike | None = None,
        modes: bool = False,
        labels: tuple[str, str] = ("x", "y"),
    ) -> None:
        self.x_grid, self.y_edges, self.dist, self.data = x_grid, y_edges, dist, data
        self.quantiles, self.modes, self.labels = quantiles, modes, labels
        # Differences of the cdf, since a peak can be narrower than a cell.
        self.density = np.diff(dist.cdf(y_edges[None]), axis=1) / np.diff(y_edges)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Table = None,
        *,
        feature: int | str = 0,
        target: int = 0,
        quantiles: ArrayLike | None = None,
        modes: bool = False,
        grid_resolution: int = 200,
        ax: Any = None,
    ) -> Self:
        """Plot a fitted model's density.

        Parameters
        ----------
        estimator : estimator
            A regressor, or a pipeline or search that ends in one.
        X : {array-like, data frame} of shape (n, n_features)
            Gives the feature's range. The other features are held at their median or
            their most common value here; pass a subset of rows to choose those.
        y : array-like of shape (n,) or (n, d), default=None
            The targets, to draw as points.
        feature : int or str, default=0
            The position or name of the feature on the horizontal axis.
        target : int, default=0
            Which target to show.
        quantiles : array-like, default=None
            Quantiles to draw, such as ``[0.05, 0.95]``.
        modes : bool, default=False
            Whether to mark the modes.
        grid_resolution : int, default=200
            The number of cells along each axis.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        ConditionalDensityDisplay
        """
        check_scalar(grid_resolution, "grid_resolution", Integral, min_val=2)
        swept, x_grid, x, x_label = _sweep(X, feature, grid_resolution)
        dist = predict_dist(estimator, swept).marginal(target)
        if y is None:
            data, extent = None, dist.interval(0.99)
        else:
            extent = read_numbers(y, "y", len(x)).reshape(len(x), -1)[:, target]
            data = x, extent
        margin = 0.05 * np.ptp(extent) or 0.5
        y_edges = np.linspace(
            extent.min() - margin, extent.max() + margin, grid_resolution + 1
        )
        y_label = (
            list(y.columns)[target]
            if hasattr(y, "columns")
            else getattr(y, "name", None)
        )
        labels = x_label, str(y_label or "y")
        return cls(
            x_grid,
            y_edges,
            dist,
            data=data,
            quantiles=quantiles,
            modes=modes,
            labels=labels,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax = self._use_axes(ax)
        peaks = self.density.max(axis=1, keepdims=True)
        shade = self.density / np.maximum(peaks, 1e-300)
        centers = (self.y_edges[1:] + self.y_edges[:-1]) / 2
        # The square root keeps a minor branch visible.
        self.mesh_ = ax.pcolormesh(
            self.x_grid,
            centers,
            np.sqrt(shade.clip(0).T),
            cmap="Blues",
            vmin=0,
            vmax=1.6,  # Light enough for the data to show on top.
        )
        if self.data is not None:
            ax.scatter(*self.data, s=4, color="black", alpha=0.3, linewidths=0)
        self.lines_, self.modes_ = [], None
        if self.quantiles is not None:
            levels = np.atleast_1d(self.quantiles)
            self.lines_ = ax.plot(
                self.x_grid, self.dist.ppf(levels), color="tab:orange", linewidth=1.2
            )
            self.lines_[0].set_label(f"quantiles {', '.join(f'{q:g}' for q in levels)}")
        if self.modes:
            points = []
            for i, peaks in enumerate(self.dist.modes()):
                heights = self.dist[i].pdf(peaks[None])[0]
                points += [
                    (self.x_grid[i], y)
                    for y in peaks[heights >= VISIBLE_MODE * heights[0]]
                ]
            self.modes_ = ax.scatter(
                *np.transpose(points), s=3, color="tab:red", label="modes"
            )
        if self.lines_ or self.modes:
            ax.legend()
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1], ylim=self.y_edges[[0, -1]])
        return self
