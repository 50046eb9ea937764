"""The conditional density along one feature."""

from numbers import Integral
from statistics import mode
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._data.columns import MISSING, as_labels
from sklearn_mlp_mdn._data.tables import is_frame, read_table
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.metrics import pit_values
from sklearn_mlp_mdn.plotting._base import (
    Display,
    check_target,
    observed_target,
    target_name,
)

# A mode is drawn if its density is at least this share of the highest mode's.
VISIBLE_MODE = 0.02
# Quantile levels are kept this far from 0 and 1, whose quantiles may be infinite.
TINY = 1e-12


def _typical_row(values: Array) -> int:
    """Return a row that holds the column's median, or its most common label."""
    if values.dtype.kind in "iuf":
        n_known = np.sum(~np.isnan(values))  # NaN sorts last.
        return int(np.argsort(values)[(n_known - 1) // 2])
    labels = as_labels(values)
    return int(np.argmax(labels == mode([*labels[labels != MISSING], MISSING])))


def _columns(X: Table) -> dict[str, Any]:
    """Return X's columns by name, as narwhals series or, if X is no frame, arrays."""
    if is_frame(X):
        return nw.from_native(X, eager_only=True).to_dict()
    X = read_table(X).data
    X = X.toarray() if sparse.issparse(X) else X
    return {f"x{j}": column for j, column in enumerate(X.T)}


def _read_feature(X: Table, feature: int | str) -> tuple[str, Array, bool]:
    """Return a feature's name, its values, and whether any other column varies."""
    columns = _columns(X)
    names = list(columns)
    try:
        name = feature if isinstance(feature, str) else names[feature]
        values = np.asarray(columns.pop(name), dtype=np.float64)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"feature must be a column of numbers, as one of {names} or its position; "
            f"got {feature!r}."
        ) from error
    labels = (as_labels(np.asarray(cells)) for cells in columns.values())
    return name, values, any(len(set(column)) > 1 for column in labels)


def _slice_rows(X: Table, name: str, values: Array) -> Table:
    """Return rows where the column `name` has `values`, and the others are typical."""
    rows = {
        column: cells[[_typical_row(np.asarray(cells))] * len(values)]
        for column, cells in _columns(X).items()
    }
    if not is_frame(X):
        return np.column_stack(list((rows | {name: values}).values()))
    rows = {column: nw.maybe_reset_index(cells) for column, cells in rows.items()}
    backend = nw.get_native_namespace(X)
    return nw.from_dict(rows | {name: values}, backend=backend).to_native()


def _edges(extent: Array, step: float | None, n_cells: int) -> Array:
    """Return the edges of about `n_cells` cells that span the values in `extent`.

    For a discrete y, each cell holds the same number of multiples of `step`.
    """
    low, high = extent.min(), extent.max()
    if step is None:
        margin = 0.05 * (high - low) or 0.5
        return np.linspace(low - margin, high + margin, n_cells + 1)
    first, last = round(low / step), round(high / step)
    stride = (last - first) // n_cells + 1
    return step * (np.arange(first, last + stride + 1, stride) - 0.5)


class ConditionalDensityDisplay(Display):
    """The density of y along one feature, as a heat map over the data.

    Each column of the map is shaded relative to its own peak, so that wide and narrow
    distributions both show. A point mass is a strip, coloured by its probability.

    With several features the map is one slice, in which the others are held fixed.
    Each observation is then moved into the slice at its own quantile, much as a partial
    residual is: a point is inside a band if and only if y is inside its row's interval.

    Parameters
    ----------
    x_grid : ndarray of shape (m,)
        The feature's values.
    y_edges : ndarray of shape (n_cells + 1,)
        The edges of the map's cells along y.
    dist : Distribution
        One distribution of one target for each of the m values.
    data : tuple of two ndarrays of shape (n,), default=None
        Observed x and y, to draw as points.
    quantiles : array-like, default=None
        Quantiles to draw as lines, which bound the bands.
    modes : bool, default=False
        Whether to mark the modes that are at least 2% as high as the highest.
    labels : tuple of two str, default=("x", "y")
        The axes' labels.
    data_label : str, default=None
        The points' entry in the legend.

    Attributes
    ----------
    density : ndarray of shape (m, n_cells)
        Each cell's probability over its height, apart from point masses.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    mesh_ : matplotlib QuadMesh
    lines_ : list of matplotlib Line2D
        The quantiles.
    points_, modes_, masses_ : matplotlib PathCollection or None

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
        dist: Distribution,
        *,
        data: tuple[Array, Array] | None = None,
        quantiles: ArrayLike | None = None,
        modes: bool = False,
        labels: tuple[str, str] = ("x", "y"),
        data_label: str | None = None,
    ) -> None:
        self.x_grid, self.y_edges, self.dist, self.data = x_grid, y_edges, dist, data
        self.quantiles, self.modes, self.labels = quantiles, modes, labels
        self.data_label = data_label
        # Differences of the cdf, since a peak can be narrower than a cell.
        below = dist.cdf(y_edges[None])
        self._masses = dist.point_masses if dist.step is None else np.empty(0)
        for value in self._masses:
            below -= np.outer(dist.pmf(value), value <= y_edges)
        self.density = np.diff(below, axis=1) / np.diff(y_edges)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Table = None,
        *,
        feature: int | str = 0,
        target: int | str = 0,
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
            The targets, to draw as points. A censored y is not drawn.
        feature : int or str, default=0
            The position or name of the feature on the horizontal axis.
        target : int or str, default=0
            Which target to show, by number or name.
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
        name, x, others_vary = _read_feature(X, feature)
        x_grid = np.linspace(np.nanmin(x), np.nanmax(x), grid_resolution)
        joint = predict_dist(estimator, _slice_rows(X, name, x_grid))
        target = check_target(target, joint)
        dist, data, data_label = joint.marginal(target), None, None
        if y is None or is_censored(y):
            extent = dist.interval(0.99)
        else:
            at_rows = predict_dist(estimator, X)
            extent = observed_target(y, at_rows, target)
            if others_vary:
                # Move each y to the quantile in the slice that it has at its own row.
                levels = pit_values(extent, at_rows.marginal(target))
                in_slice = predict_dist(estimator, _slice_rows(X, name, x))
                levels = levels.clip(TINY, 1 - TINY)[:, None]
                extent = in_slice.marginal(target).ppf(levels).ravel()
                data_label = "data, adjusted for the other features"
            data = x, extent
        return cls(
            x_grid,
            _edges(extent, dist.step, grid_resolution),
            dist,
            data=data,
            quantiles=quantiles,
            modes=modes,
            labels=(str(name), target_name(y, target, joint)),
            data_label=data_label,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax = self._use_axes(ax)
        peaks = self.density.max(axis=1, keepdims=True)
        shade = self.density / np.maximum(peaks, 1e-300)
        self.lines_, self.points_, self.modes_, self.masses_ = [], None, None, None
        if len(self._masses):
            probabilities = self.dist.pmf(self._masses[None])
            self._draw_masses(ax, probabilities)
            # Fade the density where the point masses leave it little probability.
            shade *= 1 - probabilities.sum(axis=1, keepdims=True)
        padded = np.pad(self.x_grid, 1, "reflect", reflect_type="odd")
        # The square root keeps a minor branch visible.
        self.mesh_ = ax.pcolormesh(
            (padded[1:] + padded[:-1]) / 2,
            self.y_edges,
            np.sqrt(shade.clip(0).T),
            cmap="Blues",
            vmin=0,
            vmax=1.6,  # Light enough for the data to show on top.
            zorder=0.9,  # Under the point masses.
        )
        if self.data is not None:
            self.points_ = ax.scatter(
                *self.data, 4, "black", alpha=0.3, linewidths=0, label=self.data_label
            )
        if self.quantiles is not None:
            levels = np.atleast_1d(self.quantiles)
            self.lines_ = ax.plot(
                self.x_grid, self.dist.ppf(levels), color="tab:orange", linewidth=1.2
            )
            self.lines_[0].set_label(f"quantiles {', '.join(f'{q:g}' for q in levels)}")
        if self.modes:
            self._draw_modes(ax)
        if ax.get_legend_handles_labels()[0]:
            ax.legend()
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1], ylim=self.y_edges[[0, -1]])
        return self

    def _draw_masses(self, ax: Any, probabilities: Array) -> None:
        """Draw a strip for each point mass. `probabilities` is (m, n_masses)."""
        self.masses_ = ax.scatter(
            *np.meshgrid(self.x_grid, self._masses, indexing="ij"),
            c=probabilities,
            cmap="Greens",
            vmin=0,
            vmax=1,
            marker="s",
            s=60,
            linewidths=0,
        )
        values = " or ".join(f"{value:g}" for value in self._masses)
        self.figure_.colorbar(self.masses_, label=f"Probability of exactly {values}")

    def _draw_modes(self, ax: Any) -> None:
        """Mark the visible modes of the density, which exclude point masses."""
        points = []
        for i, peaks in enumerate(self.dist.modes()):
            if len(peaks := np.setdiff1d(peaks, self._masses)):
                heights = self.dist[i].pdf(peaks[None])[0]
                visible = peaks[heights >= VISIBLE_MODE * heights.max()]
                points += [(self.x_grid[i], y) for y in visible]
        x, y = np.reshape(points, (-1, 2)).T
        self.modes_ = ax.scatter(x, y, s=3, color="tab:red", label="modes")
