"""Checks of what users pass to a distribution."""

from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._data.censoring import is_censored
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._covariance import Covariance, Diagonal, Full


def as_floats(values: ArrayLike, name: str) -> Array:
    """Return a float64 copy that holds no NaN."""
    if is_censored(values):
        raise ValueError(
            f"{name} is censored, which only logpdf and pdf take. Pass exact values, "
            "such as the intervals' ends."
        )
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only: {error}") from error
    if np.isnan(array).any():
        raise ValueError(f"{name} contains NaN; remove or fill the missing values.")
    return array


def check_levels(q: ArrayLike, name: str) -> Array:
    """Return a probability or a list of them."""
    levels = as_floats(q, name)
    if levels.ndim > 1 or not levels.size or ((levels < 0) | (levels > 1)).any():
        raise ValueError(
            f"{name} must be a number or a flat list of numbers between 0 and 1, such "
            f"as 0.95 for the 95th percentile; got {q!r}."
        )
    return levels


def check_row_levels(q: ArrayLike, name: str, n_rows: int) -> tuple[Array, bool]:
    """Return probabilities as ``(levels, rows)``, and whether q had such an axis."""
    given = as_floats(q, name)
    if given.ndim < 2:
        check_levels(q, name)
    elif given.ndim > 2 or len(given) not in (1, n_rows) or not given.shape[1]:
        raise ValueError(
            f"{name} must be a number, a flat list for all rows, or have shape "
            f"({n_rows}, m) with levels for each row; got shape {given.shape}."
        )
    elif given.size:
        check_levels([float(given.min()), float(given.max())], name)
    levels = np.atleast_2d(given).T
    return np.broadcast_to(levels, (len(levels), n_rows)), given.ndim > 0


def check_rows(rows: Any, n_rows: int) -> slice | Array:
    """Return a slice or an array of row numbers."""
    if isinstance(rows, slice):
        return rows
    if isinstance(rows, Integral):
        rows = np.array([rows])
    if isinstance(rows, tuple) or np.ndim(rows) != 1:
        raise IndexError("Index rows only; marginal(j) selects a target.")
    index = np.asarray(rows, dtype=None if len(rows) else int)
    return index if index.dtype.kind in "iu" else np.arange(n_rows)[index]


def check_target(j: Any, n_targets: int, names: tuple[str, ...] | None) -> int:
    """Return a target's number, counted from the first, given that or its name."""
    if isinstance(j, str) and j in (names or ()):
        return (names or ()).index(j)
    if not isinstance(j, Integral) or not -n_targets <= int(j) < n_targets:
        named = f", or one of {list(names)}" if names else " (y had no column names)"
        raise ValueError(
            f"j must be a target's number, 0 to {n_targets - 1}{named}; got {j!r}."
        )
    return int(j) % n_targets


def check_one_target(n_targets: int, method: str) -> None:
    """Refuse several targets, for a method that has no joint form."""
    if n_targets > 1:
        raise ValueError(
            f"{method} is for one target, and there are {n_targets}. "
            f"Use marginal(j).{method}(...)."
        )


def check_outside(outside: float) -> float:
    """Return the probability that a region leaves out."""
    if not isinstance(outside, Real) or not 0 <= float(outside) < 1:
        raise ValueError(f"outside must be at least 0 and under 1; got {outside!r}.")
    return float(outside)


def check_per_row(values: ArrayLike, name: str, y_shape: tuple[int, ...]) -> Array:
    """Return a value for each row, with as many axes as y, so that they broadcast."""
    array = np.asarray(values)
    shapes = sorted({y_shape[:1], y_shape, (y_shape[0], 1)[: len(y_shape)]})
    if array.ndim and array.shape not in shapes:
        raise ValueError(
            f"{name} must be one value, or have one for each row, in the shape "
            f"{' or '.join(map(str, shapes))}; got shape {array.shape}."
        )
    if array.ndim < 2:
        array = np.broadcast_to(array, y_shape[0])
    return array[:, None] if array.ndim < len(y_shape) else array


def check_bounds(
    lower: ArrayLike, upper: ArrayLike, y_shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the lower and the upper bound of each row of one target."""
    check_one_target(prod(y_shape[1:]), "truncated")
    low, high = (
        check_per_row(as_floats(bound, name), name, y_shape).flatten()
        for name, bound in [("lower", lower), ("upper", upper)]
    )
    if (low >= high).any():
        row = (low >= high).argmax()
        raise ValueError(
            f"lower must be less than upper, but row {row} has lower={low[row]:g} and "
            f"upper={high[row]:g}."
        )
    return low, high


def check_given(
    given: Mapping[Any, ArrayLike],
    n_rows: int,
    n_targets: int,
    names: tuple[str, ...] | None,
) -> tuple[Array, Array]:
    """Return the numbers of the known targets, and their values ``(rows, known)``."""
    if not isinstance(given, Mapping):
        raise TypeError(
            "conditional takes a dict from a target's number to its values, such as "
            f"{{0: 1.5}}; got {type(given).__name__}."
        )
    known = [check_target(j, n_targets, names) for j in given]
    if not 0 < len(set(known)) == len(known) < n_targets:
        raise ValueError(
            f"conditional needs some of the {n_targets} target(s), each once, and must "
            f"leave at least one; got {list(given)}."
        )
    columns = [as_floats(values, f"Target {j}") for j, values in given.items()]
    for j, column in zip(given, columns, strict=True):
        if column.shape not in ((), (n_rows,)):
            raise ValueError(
                f"Target {j} needs one value, or one for each of the {n_rows} rows; "
                f"got shape {column.shape}."
            )
    values = np.column_stack([np.broadcast_to(column, n_rows) for column in columns])
    return np.array(known), values


def call_on_points(
    function: Callable[..., ArrayLike],
    name: str,
    y: Array,
    point_shape: tuple[int, ...],
    args: Sequence[Array] = (),
    rows: Array | int = 0,
) -> Array:
    """Call a user's function on a flat list of values of y, of ``point_shape``.

    Each value comes with its row's ``args``. The result has y's shape, less the axis
    of targets that y has if there are several.
    """
    shape = y.shape[:-1] if point_shape > (1,) else y.shape
    points = y.reshape(-1, *point_shape).copy()  # The function may write to it.
    point_rows = np.broadcast_to(rows, shape).ravel() if args else np.empty(0, int)
    if args and point_shape and len(points) > 3:
        # A flat array and a column broadcast to a huge square, so try 3 points first
        call_on_points(
            function, name, points[:3].squeeze(), point_shape, args, point_rows[:3]
        )
    result = function(points, *(arg[point_rows] for arg in args))
    values = as_floats(result, f"The result of {name}")
    if values.shape not in ((), (len(points),), (len(points), 1)):
        raise ValueError(
            f"{name} must return one number for each of the {len(points)} values of y "
            f"that it is given; got shape {values.shape}."
        )
    return values.reshape(shape) if values.ndim else np.full(shape, values)


def check_points(
    y: ArrayLike, n_rows: int, n_targets: int, is_vector: bool
) -> tuple[Array, bool]:
    """Return y as ``(points, rows, targets)``, and whether it had an axis of points."""
    given = points = as_floats(y, "y")
    if points.ndim == 0:
        points = np.full((1, n_targets), points)
    elif points.ndim == 1 and n_targets > 1:
        points = points[None]
    elif not is_vector or points.ndim == 1:
        points = points[..., None]
    has_points = points.ndim == 3
    rows_match = len(points) == n_rows or (
        len(points) == 1 and (given.ndim != 1 or n_targets > 1)
    )
    if points.ndim > 3 or points.shape[-1] != n_targets or not rows_match:
        tail = f", {n_targets})" if is_vector else ")"
        y_shape = (n_rows, n_targets) if is_vector else (n_rows,)
        raise ValueError(
            f"y has shape {given.shape}, but the distribution has {n_rows} rows and "
            f"{n_targets} target(s). Pass one value per row, {y_shape}; m values "
            f"per row, ({n_rows}, m{tail}; or one grid for all rows, (1, m{tail}."
        )
    points = points.swapaxes(0, 1) if has_points else points[None]
    return np.broadcast_to(points, (len(points), n_rows, n_targets)), has_points


def check_shape(
    values: ArrayLike,
    name: str,
    shapes: Collection[tuple[int, ...]],
    positive: bool = False,
) -> Array:
    """Return a finite parameter with its first two axes swapped: components first."""
    array = as_floats(values, name)
    if array.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must have shape {expected}; got {array.shape}.")
    if not np.isfinite(array).all() or (positive and (array <= 0).any()):
        raise ValueError(f"{name} must be finite{' and positive' * positive}.")
    return np.ascontiguousarray(array.swapaxes(0, 1))


def check_mixing(weights: ArrayLike, shape: tuple[int, ...], n_members: int) -> Array:
    """Return a mixture's weights, components first, given the shape of its means."""
    if len(shape) not in (2, 3) or 0 in shape[1:]:
        raise ValueError(f"means must have shape (n, K) or (n, K, d); got {shape}.")
    shares = check_shape(weights, "weights", [shape[:2]])
    if (shares < 0).any() or not np.allclose(shares.sum(axis=0), 1):
        raise ValueError("weights must be non-negative, and each row's must sum to 1.")
    if n_members < 1 or shape[1] % n_members:
        raise ValueError(
            f"n_members={n_members} must divide the {shape[1]} components."
        )
    return shares / shares.sum(axis=0)


def check_parameters(
    weights: ArrayLike,
    means: ArrayLike,
    scales: ArrayLike | None,
    covariances: ArrayLike | None,
    n_members: int,
) -> tuple[Array, Array, Covariance]:
    """Return a mixture's weights, means and scale matrices, components first."""
    shape = np.shape(means)
    shares = check_mixing(weights, shape, n_members)
    centers = np.atleast_3d(check_shape(means, "means", [shape]))
    if scales is not None and covariances is None:
        widths = check_shape(scales, "scales", [shape], positive=True)
        return shares, centers, Diagonal(np.atleast_3d(widths))
    if scales is not None or covariances is None:
        raise ValueError("Pass either scales or covariances.")
    n_targets = centers.shape[2]
    matrices = check_shape(
        covariances, "covariances", [(*shape[:2], n_targets, n_targets)]
    )
    try:
        cholesky = np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError as error:
        raise ValueError("covariances must be positive definite.") from error
    full = Full(cholesky)
    units = full.scales[..., None] * full.scales[..., None, :]
    if (np.abs(matrices - matrices.mT) > 1e-6 * units).any():
        raise ValueError("covariances must be symmetric.")
    return shares, centers, full
