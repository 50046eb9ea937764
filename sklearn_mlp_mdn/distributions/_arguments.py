"""Checks of what users pass to a distribution."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn.distributions._covariance import Covariance, Diagonal, Full


def as_floats(values: ArrayLike, name: str) -> Array:
    """Return a float64 copy that holds no NaN."""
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
        one = (n_rows, n_targets) if is_vector else (n_rows,)
        raise ValueError(
            f"y has shape {given.shape}, but the distribution has {n_rows} rows and "
            f"{n_targets} target(s). Pass one value per row, {one}; m values "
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


def check_parameters(
    weights: ArrayLike,
    means: ArrayLike,
    scales: ArrayLike | None,
    covariances: ArrayLike | None,
    n_members: int,
) -> tuple[Array, Array, Covariance]:
    """Return a mixture's weights, means and scale matrices, components first."""
    shape = np.shape(means)
    if len(shape) not in (2, 3) or 0 in shape[1:]:
        raise ValueError(f"means must have shape (n, K) or (n, K, d); got {shape}.")
    centers = np.atleast_3d(check_shape(means, "means", [shape]))
    shares = check_shape(weights, "weights", [shape[:2]])
    if (shares < 0).any() or not np.allclose(shares.sum(axis=0), 1):
        raise ValueError("weights must be non-negative, and each row's must sum to 1.")
    shares /= shares.sum(axis=0)
    if n_members < 1 or shape[1] % n_members:
        raise ValueError(
            f"n_members={n_members} must divide the {shape[1]} components."
        )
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
