"""From a user's y to the targets that a likelihood sees.

Each kind of target has a function that reads y as a checked ``(rows, columns)``
array, and a class that holds what was learnt about it.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._inputs.columns import find_missing
from sklearn_mlp_mdn._scaling import center_and_spread
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS

# In training, a target is at most this many spreads from the centre, so that its
# gradient stays within float32.
TRAINING_RANGE = 1e4


def _as_array(y: Any, name: str, n_rows: int) -> Array:
    """Return y as an array with one row for each of X's, and no missing value."""
    if y is None:
        raise ValueError(
            f"This estimator requires y to be passed, but the target {name} is None."
        )
    array = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if array.dtype.kind in "US" and isinstance(y, list):
        missing = find_missing(np.array(y, dtype=object))  # NumPy spells NaN as "nan".
    else:
        missing = find_missing(array)
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs one row for each of X's "
            f"{n_rows}: found inconsistent numbers of samples or dimensions."
        )
    if missing.any():
        row, *column = np.argwhere(missing)[0]
        label = getattr(y, "name", None)
        if column:
            label = list(getattr(y, "columns", range(array.shape[1])))[column[0]]
        where = "" if label in (None, "") else f" of column {label!r}"
        raise ValueError(
            f"Input {name} contains NaN: {missing.sum()} missing target(s), the first "
            f"in row {row}{where}. Drop those rows; only X may have missing values."
        )
    return array


def read_numbers(y: Any, name: str, n_rows: int) -> Array:
    """Return a regressor's y as finite float64, with one or two dimensions."""
    array = _as_array(y, name, n_rows)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or times. Convert them to numbers.")
    try:
        return check_array(array, dtype=np.float64, ensure_2d=False, input_name=name)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A regressor needs finite numbers in {name}. {error}"
        ) from error


def read_labels(y: Any, name: str, n_rows: int) -> Array:
    """Return a classifier's y: one label per row, or a matrix of 0 and 1."""
    array = _as_array(y, name, n_rows)
    if array.dtype == object and not any(isinstance(cell, str) for cell in array.flat):
        array = np.array(array.tolist())  # Numbers or booleans from a nullable column.
    if array.ndim == 2 and array.shape[1] == 1:
        array = column_or_1d(array, warn=True)
    if array.dtype.kind in "fc":
        check_array(array, ensure_2d=False, input_name=name)
    if array.dtype == object and not all(isinstance(cell, str) for cell in array.flat):
        raise TypeError(
            f"{name} mixes strings with other labels. Convert them to one type."
        )
    if array.dtype.kind == "f" and (array % 1).any():
        raise ValueError(
            f"Unknown label type: {name} is continuous. A classifier needs classes; "
            "use a regressor, or convert the labels to strings."
        )
    if array.ndim == 2 and not (array.size and np.isin(array, (0, 1)).all()):
        raise ValueError(
            f"A two-dimensional {name} must hold only 0 and 1, one column per label. "
            "Fit one classifier for each column of multiclass targets."
        )
    return array


@dataclass(frozen=True)
class ContinuousTarget:
    """Targets are ``(transform(y) - center) / scale``."""

    center: Array
    scale: Array
    is_vector: bool
    standardized: bool
    transform: str | None
    resolution: float | None

    @classmethod
    def learn(
        cls, y: Array, weights: Array, standardize: bool, transform: str | None
    ) -> Self:
        n_targets = y.size // len(y)
        center, scale = np.zeros(n_targets), np.ones(n_targets)
        target = cls(center, scale, y.ndim == 2, standardize, transform, None)
        if standardize:
            for j, values in enumerate(target.latent(y).T):
                center[j], spread = center_and_spread(values, weights)
                scale[j] = spread or 1.0
        return target

    def _columns(self, y: Array) -> Array:
        columns = y.reshape(len(y), -1)
        if columns.shape[1] != len(self.center):
            raise ValueError(
                f"y has {columns.shape[1]} column(s), but the model was fitted on "
                f"{len(self.center)} target(s)."
            )
        return columns

    def latent(self, y: Array) -> Array:
        """Return the transformed y, as ``(rows, targets)``."""
        transform = TRANSFORMS[self.transform]
        low, high = transform.domain
        outside = y[(y <= low) | (y >= high)]
        if len(outside):
            raise ValueError(
                f"target_transform={self.transform!r} needs {low:g} < y < {high:g}, "
                f"but {len(outside)} value(s) lie outside, such as {outside[0]:g}. "
                'Choose another transform ("log1p" allows zeros), or drop those rows.'
            )
        return transform.forward(self._columns(y))

    def encode(self, y: Array, training: bool) -> Array:
        """Return the targets; if y is rounded, after their lower and upper ends."""
        targets = (self.latent(y) - self.center) / self.scale
        limit = TRAINING_RANGE if training and self.standardized else np.inf
        bounded = np.clip(targets, -limit, limit)
        if self.resolution is None:
            return bounded
        ends = []
        for side in (-1, 1):
            end = self._columns(y) + side * self.resolution / 2
            end = (TRANSFORMS[self.transform].forward(end) - self.center) / self.scale
            # An interval that reaches past the transform's domain takes the whole tail.
            ends.append(bounded + np.where(np.isinf(end), side * 1e6, end - targets))
        if (ends[0] >= ends[1]).any():
            raise ValueError(
                f"target_resolution={self.resolution:g} is below the precision of y. "
                "Raise it, or leave it unset."
            )
        return np.hstack([*ends, bounded])

    def log_jacobian(self, y: Array) -> Array:
        """Return what turns the targets' log-probability into y's log density."""
        if self.resolution is not None:
            return np.full(len(y), -len(self.center) * np.log(self.resolution))
        t = self.latent(y)
        slopes = TRANSFORMS[self.transform].log_jacobian(t) - np.log(self.scale)
        return np.broadcast_to(slopes, t.shape).sum(axis=1)


@dataclass(frozen=True)
class LabelTarget:
    """A class's target is its position in ``classes``. Multilabel y stays as it is."""

    classes: Array
    multilabel_dtype: str | None

    @classmethod
    def learn(cls, y: Array, classes: Array | None) -> Self:
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), y.dtype.str)
        found = np.unique(y if classes is None else classes)
        if len(found) < 2:
            raise ValueError(
                "A classifier needs at least 2 classes, but y has only 1 class with "
                f"any weight: {found.tolist()}."
            )
        if classes is None and len(y) > 20 and len(found) > len(y) / 2:
            warnings.warn(
                f"y has {len(found)} classes in {len(y)} rows, so it looks like an "
                "identifier or a regression target. Check which column is the target.",
                UserWarning,
                stacklevel=2,
            )
        return cls(found, None)

    def encode(self, y: Array, training: bool) -> Array:
        expected = () if self.multilabel_dtype is None else self.classes.shape
        if y.shape[1:] != expected:
            raise ValueError(
                f"y has shape {y.shape}, but the model needs {(len(y), *expected)}."
            )
        if y.ndim == 2:
            return y.astype(np.float64)
        labels, codes = np.unique(y, return_inverse=True)
        position = {label: i for i, label in enumerate(self.classes.tolist())}
        unknown = [label for label in labels.tolist() if label not in position]
        if unknown:
            raise ValueError(
                f"y has labels that are not in classes_: {unknown[:5]}. Fit on rows of "
                "every class, or list them all as classes= in the first partial_fit."
            )
        return np.array([position[label] for label in labels.tolist()])[codes, None]

    def log_jacobian(self, y: Array) -> Array:
        return np.zeros(len(y))
