"""`effect`: the partial dependence of the mean on one column, with intervals."""

from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.columns import as_array, find_missing, iter_columns
from sklearn_mlp_mdn._data.dates import find_zone
from sklearn_mlp_mdn._data.schema import as_dates, wall_times
from sklearn_mlp_mdn._data.tables import Matrix, frame_columns, is_frame, read_table
from sklearn_mlp_mdn._likelihoods import Categorical
from sklearn_mlp_mdn._utils.arrays import (
    Array,
    Seed,
    Table,
    check_coverage,
    check_weights,
)
from sklearn_mlp_mdn.inspection._draws import Draws
from sklearn_mlp_mdn.inspection._reach import find_estimator
from sklearn_mlp_mdn.inspection._tables import Cells, as_html, as_text

N_DRAWS = 300
# A numeric column is set to these quantiles, and a column of labels to its commonest.
QUANTILES, MAX_LABELS = np.linspace(0.02, 0.98, 13), 50


@dataclass(frozen=True, repr=False, eq=False)
class Effect:
    """The mean prediction at each of v values of one column, as `effect` returns it.

    For two classes the figures are of the second. More classes, labels or targets add a
    last axis to every array but `values`.

    Attributes
    ----------
    column : str or int
    values : ndarray of shape (v,)
        Dates are ``datetime64``, in the wall time of the column's time zone.
    mean : ndarray of shape (v,)
    difference : ndarray of shape (v,)
        The mean, less that at the first value.
    interval, difference_interval : ndarray of shape (v, 2)
        Where each lies with the probability `coverage`.
    draws : ndarray of shape (v, n_draws)
        Plausible values of `mean`, for any other contrast.
    coverage : float
    outputs : tuple of str
        The names along the last axis, or the one name of what is predicted.
    is_numeric : bool
        Whether the values are numbers or dates, and not labels.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MLPRegressor, datasets, inspection
    >>> X, y = datasets.make_heteroscedastic(300, random_state=0)
    >>> model = MLPRegressor(random_state=0).fit(X, y)
    >>> inspection.effect(model, X, 0, [-1, 0, 1]).difference_interval.shape
    (3, 2)
    """

    column: str | int
    values: Array
    mean: Array
    draws: Array
    coverage: float
    outputs: tuple[str, ...]
    is_numeric: bool

    def _interval(self, draws: Array) -> Array:
        levels = [(1 - self.coverage) / 2, (1 + self.coverage) / 2]
        return np.quantile(draws, levels, axis=1).swapaxes(0, 1)

    @property
    def interval(self) -> Array:
        return self._interval(self.draws)

    @property
    def difference(self) -> Array:
        return self.mean - self.mean[0]

    @property
    def difference_interval(self) -> Array:
        return self._interval(self.draws - self.draws[0])

    def _cells(self) -> Cells:
        """Return the table that is printed, with a row for each output and value."""
        size = len(self.values), -1, len(self.outputs)
        ends = f"{self.coverage:.0%} interval"
        parts = self.mean, self.interval, self.difference, self.difference_interval
        figures = np.concatenate([part.reshape(size) for part in parts], axis=1)
        # Round so that the narrowest interval's width has two significant digits.
        widths = np.maximum((figures[:, 2] - figures[:, 1]).min(axis=0), 1e-12)
        cells = [["of", str(self.column), "mean", ends, "difference", ends]]
        for k, (output, width) in enumerate(zip(self.outputs, widths, strict=True)):
            digits = max(0, 1 - int(np.floor(np.log10(width))))
            for i, value in enumerate(self.values.tolist()):
                a, b, c, d, e, f = (f"{x:.{digits}f}" for x in figures[i, :, k])
                name = f"{value:.6g}" if isinstance(value, float) else str(value)
                change = [d, f"{e} to {f}"] if i else ["", ""]
                cells.append([output, name, a, f"{b} to {c}", *change])
        return [row[len(self.outputs) == 1 :] for row in cells]

    def __repr__(self) -> str:
        return as_text(self._cells())

    def _repr_html_(self) -> str:
        return as_html(self._cells())


def _position(X: Table, column: str | int) -> int:
    """Return the position of a column that is given by name or by position."""
    names, width = frame_columns(X), X.shape[1]
    if (
        names
        and column in names
        and not (isinstance(column, Integral) and isinstance(names[0], str))
    ):
        return names.index(column)
    if isinstance(column, Integral) and -width <= int(column) < width:
        return int(column) % width
    known = f"one of {list(names)}, or " if names else ""
    raise ValueError(f"column must be {known}a position under {width}; got {column!r}.")


def _as_objects(cells: Array) -> Array:
    """Turn NumPy's dates and durations into Python's, which every frame accepts."""
    kind = cells.dtype.kind
    return cells.astype(f"{kind}8[us]").astype(object) if kind in "mM" else cells


def _values_of(X: Table, j: int) -> tuple[Array, bool]:
    """Return column ``j``'s cells that are not missing, and if they are numeric."""
    if is_frame(X):
        series = nw.from_native(X, eager_only=True)[:, j]
        cells, may_be_numeric = (
            np.array(series.to_list(), object),
            series.dtype.is_numeric(),
        )
        may_be_numeric |= series.dtype == nw.Object
    else:
        cells = (X[:, [j]].toarray() if sparse.issparse(X) else X[:, j]).ravel()
        may_be_numeric = True
    cells = _as_objects(cells[~find_missing(cells)])
    if cells.dtype == object and len({isinstance(cell, Real) for cell in cells}) == 1:
        cells = np.array(cells.tolist())
    return cells, may_be_numeric and cells.dtype.kind in "iuf"


def _default_values(cells: Array, is_numeric: bool) -> Array:
    """Return some quantiles of numbers or durations, or else the commonest values."""
    if isinstance(cells[0], timedelta):
        cells, is_numeric = cells.astype("m8[us]"), True
    distinct, counts = np.unique(
        cells.astype(str) if cells.dtype == object else cells, return_counts=True
    )
    if is_numeric and len(distinct) > recipe.FEW_VALUES:
        return np.unique(np.quantile(cells, QUANTILES, method="nearest"))
    return distinct[np.sort(np.argsort(-counts, kind="stable")[:MAX_LABELS])]


def _date_grid(cells: Array, given: Array | None) -> tuple[Array, list[Any]] | None:
    """Return the dates to try, as ``datetime64`` and as cells for X.

    The result is None unless the column's ``cells`` are dates.
    """
    column = as_dates(next(iter_columns(cells[:, None])), np.arange(len(cells)))
    if column is None:
        return None
    if given is not None:
        (tried,) = iter_columns(given[:, None])
        if not as_dates(tried, np.arange(len(given))):
            raise ValueError(f"values must be dates or ISO 8601 text; got {given!r}.")
        seconds = wall_times(tried, column.time_zone, strict=True)
        trial_values = _as_objects(given).tolist()
    else:
        every = wall_times(column, column.time_zone, strict=True)
        seconds = _default_values(every[~np.isnan(every)], is_numeric=True)
        trial_values = [cells[np.argmax(every == value)] for value in seconds]
    grid = (seconds * 1e6).round().astype("M8[us]")
    days = grid.astype("M8[D]")
    # A pipeline's earlier steps may need the column to keep its type.
    if isinstance(cells[0], str):
        trial_values = [str(cell) for cell in trial_values]
    elif given is not None:
        zone = column.time_zone and find_zone(column.time_zone)
        trial_values = [date and date.replace(tzinfo=zone) for date in grid.tolist()]
    return days if (days == grid).all() else grid, trial_values


def _with_value(X: Table, j: int, value: Any) -> Table:
    """Return a copy of X in which one column holds one value."""
    if nw.dependencies.is_pandas_like_dataframe(X):
        X = X.copy()
        X.isetitem(j, value)
        return X
    if is_frame(X):
        frame = nw.from_native(X, eager_only=True)
        return frame.with_columns(nw.lit(value).alias(frame.columns[j])).to_native()
    if sparse.issparse(X):
        column = sparse.csr_array(np.full((X.shape[0], 1), value))
        return sparse.hstack([X[:, :j], column, X[:, j + 1 :]], format="csr")
    X = _as_objects(X)
    X = X.astype(object if X.dtype.kind in "OUS" else np.float64)
    X[:, j] = value
    return X


def _average(sampler: Draws, matrix: Matrix, shares: Array) -> tuple[Any, Any]:
    """Return the prediction and its draws, averaged over the rows by their shares."""
    mean = draws = 0.0
    for rows, row_means, row_draws in sampler.of(matrix):
        mean += np.einsum("r,r...", shares[rows], row_means)
        draws += np.einsum("r,r...", shares[rows], row_draws)
    return mean, draws


def effect(
    model: Any,
    X: Table,
    column: str | int,
    values: ArrayLike | None = None,
    *,
    coverage: float = 0.9,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = 0,
) -> Effect:
    """Return the mean prediction over X's rows, with one column set to each value.

    This is an association in the model. It is a cause only if the other columns hold
    everything that affects both this column and y.

    Parameters
    ----------
    model : estimator
        A fitted estimator of this package, alone or inside a pipeline, a search or a
        wrapper.
    X : {array-like, sparse matrix, data frame} of shape (n, n_features)
        The rows to average over, as `model` takes them.
    column : str or int
        The column's name or position in X.
    values : array-like of shape (v,), default=None
        By default the column's levels, or a grid of its quantiles. Dates may be typed
        or ISO 8601 text.
    coverage : float, default=0.9
        The probability inside each interval.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights in the mean.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws that the intervals are from.

    Returns
    -------
    Effect

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlp_mdn import MLPRegressor, inspection
    >>> rng = np.random.default_rng(0)
    >>> X = np.column_stack([rng.integers(2, size=400), rng.normal(size=400)])
    >>> model = MLPRegressor(random_state=0).fit(X, rng.normal(X @ [4, 1]))
    >>> inspection.effect(model, X, 0).difference.round()
    array([0., 4.])
    """
    unwrapped, coverage = find_estimator(model), check_coverage(coverage)
    X = read_table(X).data
    j = _position(X, column)
    weights = check_weights(sample_weight, X.shape[0], "sample_weight")
    cells, is_numeric = _values_of(X, j)
    if values is None and not len(cells):
        raise ValueError(f"Column {column!r} of X is empty. Give its values to try.")
    given = None if values is None else as_array(values)
    if given is not None and (given.ndim != 1 or not len(given)):
        raise ValueError(
            f"values must be a flat list for column {column!r}; got {given!r}."
        )
    if dated := _date_grid(cells, given):
        (grid, trial_values), is_numeric = dated, True
    else:
        grid = _default_values(cells, is_numeric) if given is None else given
        grid = _as_objects(grid)
        trial_values = grid.tolist()
    fitted, shares = unwrapped.model, weights / weights.sum()
    sampler = Draws(unwrapped, "effect", N_DRAWS, random_state)
    averages = [
        _average(sampler, unwrapped.read(_with_value(X, j, value)), shares)
        for value in trial_values
    ]
    mean, draws = map(np.array, zip(*averages, strict=True))
    if classes := getattr(unwrapped.estimator, "classes_", np.empty(0)).tolist():
        outputs = tuple(f"P({label})" for label in classes)
    else:
        outputs = fitted.target_names or tuple(f"y{k}" for k in range(mean[0].size))
    if isinstance(fitted.likelihood, Categorical) and len(classes) == 2:
        mean, draws, outputs = mean[:, 1], draws[..., 1], outputs[1:]
    name = (frame_columns(X) or range(X.shape[1]))[j]
    return Effect(
        name,
        grid,
        mean,
        draws,
        coverage,
        ("y",) if outputs == ("y0",) else outputs,
        is_numeric,
    )
