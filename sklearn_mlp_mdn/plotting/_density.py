"""The conditional density along one feature."""

from collections import Counter
from numbers import Integral
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._compose.pipeline import predict_dist
from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._data.columns import MISSING, as_labels, is_frame
from sklearn_mlp_mdn._data.tables import read_table
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.metrics import pit_values
from sklearn_mlp_mdn.plotting._base import (
    Display,
    check_target,
    observed_range,
    target_name,
)

# A mode is drawn if it is at least this high beside the highest one.
VISIBLE_MODE = 0.02
TINY = 1e-12


def _typical_row(values: Array) -> int:
    """Return a row that holds the column's median, or its most common label."""
    if values.dtype.kind in "iuf":
        return int(np.argsort(values)[max(0, int(np.sum(values == values)) - 1) // 2])
    labels = as_labels(values).tolist()
    counts = Counter(labels)
    counts[MISSING] = 0
    return labels.index(max(counts, key=counts.__getitem__))


class _Slice:
    """Rows in which one feature varies and the others hold their typical values."""

    def __init__(self, X: Table, feature: int | str) -> None:
        self.backend = None
        if is_frame(X):
            frame = nw.from_native(X, eager_only=True)
            self.backend, names = frame.implementation, frame.columns
            columns = [frame.get_column(name) for name in names]
        else:
            X = read_table(X).data
            X = X.toarray() if sparse.issparse(X) else X
            names, columns = [f"x{j}" for j in range(X.shape[1])], list(X.T)
        if feature not in (names if isinstance(feature, str) else range(len(names))):
            raise ValueError(
                f"feature must be one of {names} or its position; got {feature!r}."
            )
        self.columns = dict(zip(names, columns, strict=True))
        self.name = feature if isinstance(feature, str) else names[feature]
        try:
            self.observed = np.asarray(self.columns[self.name], dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"feature={feature!r} must be a column of numbers."
            ) from error

    def holds_the_data(self) -> bool:
        """Tell whether the other features are constant, so that X lies in the slice."""
        others = (cells for name, cells in self.columns.items() if name != self.name)
        return all(len(set(as_labels(np.asarray(cells)))) == 1 for cells in others)

    def at(self, values: Array) -> Table:
        """Return a row for each of the feature's `values`."""
        held: dict[str, Any] = {
            name: cells[[_typical_row(np.asarray(cells))] * len(values)]
            for name, cells in self.columns.items()
        }
        if self.backend is None:
            return np.column_stack(list((held | {self.name: values}).values()))
        held = {name: nw.maybe_reset_index(cells) for name, cells in held.items()}
        return nw.from_dict(
            held | {self.name: values}, backend=self.backend
        ).to_native()


def _edges(extent: Array, step: float | None, n_cells: int) -> Array:
    """Return cells that span `extent`; for a discrete y, whole numbers of its steps."""
    low, high = extent.min(), extent.max()
    if step is None:
        margin = 0.05 * (high - low) or 0.5
        return np.linspace(low - margin, high + margin, n_cells + 1)
    first, last = round(low / step), round(high / step)
    stride = -(-(last - first + 1) // n_cells)
    return step * (np.arange(first, last + stride + 1, stride) - 0.5)


class ConditionalDensityDisplay(Display):
    """The density of y along one feature, as a heat map over the data.

    Each column of the map is shaded relative to its own peak, so that wide and narrow
    distributions both show. A point mass is a strip, coloured by its probability.

    With several features the map is one slice, in which the others are held fixed.
    Each observation is then moved into the slice at its own quantile, much as a partial
    residual is: a point lies inside a band just when its y lies inside its own row's.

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
        sliced = _Slice(X, feature)
        x = sliced.observed
        x_grid = np.linspace(np.nanmin(x), np.nanmax(x), grid_resolution)
        joint = predict_dist(estimator, sliced.at(x_grid))
        target = check_target(target, joint)
        dist, data, data_label = joint.marginal(target), None, None
        if y is None or is_censored(y):
            extent = dist.interval(0.99)
        else:
            own = predict_dist(estimator, X)
            extent, _ = observed_range(y, own, target)
            if not sliced.holds_the_data():
                # F_slice^-1(F_own(y)), with a level of 0 or 1 kept finite.
                levels = pit_values(extent, own.marginal(target)).clip(TINY, 1 - TINY)
                moved = predict_dist(estimator, sliced.at(x)).marginal(target)
                extent = moved.ppf(levels[:, None])[:, 0]
                data_label = "data, adjusted for the other features"
            data = x, extent
        return cls(
            x_grid,
            _edges(extent, dist.step, grid_resolution),
            dist,
            data=data,
            quantiles=quantiles,
            modes=modes,
            labels=(str(sliced.name), target_name(y, target, joint)),
            data_label=data_label,
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax = self._use_axes(ax)
        peaks = self.density.max(axis=1, keepdims=True)
        shade = self.density / np.maximum(peaks, 1e-300)
        if len(self._masses):  # Fade where the point masses leave little.
            shade *= 1 - self.dist.pmf(self._masses[None]).sum(axis=1, keepdims=True)
        half = (self.x_grid[1:] + self.x_grid[:-1]) / 2
        x_edges = np.r_[
            2 * self.x_grid[0] - half[0], half, 2 * self.x_grid[-1] - half[-1]
        ]
        # The square root keeps a minor branch visible.
        self.mesh_ = ax.pcolormesh(
            x_edges,
            self.y_edges,
            np.sqrt(shade.clip(0).T),
            cmap="Blues",
            vmin=0,
            vmax=1.6,  # Light enough for the data to show on top.
        )
        self.lines_, self.points_, self.modes_, self.masses_ = [], None, None, None
        if len(self._masses):
            self._draw_masses(ax)
        if self.data is not None:
            style = {"s": 4, "color": "black", "alpha": 0.3, "linewidths": 0}
            self.points_ = ax.scatter(*self.data, label=self.data_label, **style)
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

    def _draw_masses(self, ax: Any) -> None:
        self.masses_ = ax.scatter(
            *np.meshgrid(self.x_grid, self._masses, indexing="ij"),
            c=self.dist.pmf(self._masses[None]),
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
        points = []
        for i, peaks in enumerate(self.dist.modes()):
            if len(peaks := peaks[~np.isin(peaks, self._masses)]):
                heights = self.dist[i].pdf(peaks[None])[0]
                visible = peaks[heights >= VISIBLE_MODE * heights.max()]
                points += [(self.x_grid[i], y) for y in visible]
        x, y = np.reshape(points, (-1, 2)).T
        self.modes_ = ax.scatter(x, y, s=3, color="tab:red", label="modes")
