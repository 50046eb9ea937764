"""Read a user's y as a checked array. A likelihood then encodes it."""

from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from sklearn_mlp_mdn._data.columns import as_array, find_missing
from sklearn_mlp_mdn._data.tables import is_frame
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.exceptions import DataWarning


def column_names(y: Any) -> tuple[str, ...] | None:
    """Return the names of a frame's columns, if all of them are strings."""
    names = tuple(getattr(y, "column_names", getattr(y, "columns", ())))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_column_order(y: Any, name: str, fitted: tuple[str, ...] | None) -> None:
    """Refuse a frame in which a target is not where it was in training."""
    given = column_names(y) or ()
    if fitted and any(
        column in fitted and fitted[j : j + 1] != (column,)
        for j, column in enumerate(given)
    ):
        raise ValueError(
            f"The columns of {name} are {list(given)}, but the model was fitted on "
            f"{list(fitted)}. Pass the targets in the same order as in fit."
        )


def _as_array(y: Any, name: str, n_rows: int, takes_gaps: bool = False) -> Array:
    """Return y as an array with one row for each of X's, and no missing value.

    If it ``takes_gaps``, a row of several targets may lack some, which become NaN.
    """
    if y is None:
        raise ValueError(
            f"This estimator requires y to be passed, but the target {name} is None."
        )
    if getattr(getattr(y, "dtype", None), "names", None):
        raise ValueError(
            f"{name} is a structured array, as censored targets are. Only "
            "HeteroscedasticRegressor and MDNRegressor take those."
        )
    array = y.toarray() if sparse.issparse(y) else as_array(y)
    if array.dtype.kind in "US" and isinstance(y, list):
        missing = find_missing(np.array(y, dtype=object))  # NumPy spells NaN as "nan".
    else:
        missing = find_missing(array)
    if np.ma.isMaskedArray(y):
        missing |= np.ma.getmaskarray(y)
    if array.ndim not in (1, 2) or len(array) != n_rows:
        raise ValueError(
            f"{name} has shape {array.shape}, but needs one row for each of X's "
            f"{n_rows}: found inconsistent numbers of samples or dimensions."
        )
    if missing.any() and takes_gaps and array.size > n_rows:
        if (is_empty := missing.all(axis=1)).any():
            raise ValueError(
                f"Input {name} contains NaN for every target in {is_empty.sum()} "
                f"row(s), the first being row {is_empty.argmax()}. Drop those rows; "
                "a row needs at least one of its targets."
            )
        if array.dtype.kind not in "mM":
            cells = array if array.dtype.kind in "biuf" else array.astype(object)
            return np.where(missing, np.nan, cells)
    elif missing.any():
        row, *column = np.argwhere(missing)[0]
        label = getattr(y, "name", None)
        if column:
            label = list(getattr(y, "columns", range(array.shape[1])))[column[0]]
        where = "" if label in (None, "") else f" of column {label!r}"
        raise ValueError(
            f"Input {name} contains NaN: {missing.sum()} missing target(s), the first "
            f"in row {row}{where}. Drop those rows; only X, and a regressor's "
            "several targets, may have missing values."
        )
    return array


def read_numbers(y: Any, name: str, n_rows: int) -> Array:
    """Return a regressor's y as float64: finite, but for NaN among several targets."""
    array = _as_array(y, name, n_rows, takes_gaps=True)
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or times. Convert them to numbers.")
    has_gaps = array.size > n_rows and find_missing(array).any()
    try:
        return check_array(
            array,
            dtype=np.float64,
            ensure_2d=False,
            ensure_all_finite="allow-nan" if has_gaps else True,
            input_name=name,
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A regressor needs finite numbers in {name}. {error}"
        ) from error


def check_measured(y: Array) -> None:
    """Refuse training rows in which one of several targets never occurs."""
    if y.size > len(y) and (is_absent := np.isnan(y).all(axis=0)).any():
        raise ValueError(
            f"Column {is_absent.argmax()} of y, counted from 0, is NaN in every row "
            "that has any weight, so nothing can be learnt of it. Drop that column."
        )


def _read_support(entry: Any) -> str | tuple[float, float] | None:
    if isinstance(entry, str):
        return str(entry) if entry in ("auto", "real") else None
    try:
        lower, upper = entry
    except (TypeError, ValueError):
        return None
    is_pair = isinstance(lower, Real) and isinstance(upper, Real) and lower < upper
    return (float(lower), float(upper)) if is_pair else None


def read_supports(given: Any, n_targets: int) -> list[str | tuple[float, float]]:
    """Return ``target_support`` as a word or a pair of bounds for each target."""
    if shared := _read_support(given):
        return [shared] * n_targets
    entries = [_read_support(entry) for entry in given] if np.iterable(given) else []
    if len(entries) != n_targets or None in entries:
        raise ValueError(
            'target_support must be "auto", "real" or (lower, upper) with lower < '
            "upper, such as (0, np.inf), or a list with one of those for each of y's "
            f"{n_targets} target(s); got {given!r}."
        )
    return [entry for entry in entries if entry]


def check_for_events(y: Any, numbers: Array, name: str, *, takes_zero: bool) -> None:
    """Refuse or warn of an event flag and a time that are passed as two targets.

    Where 0 is a possible target, only a flag of boolean type is suspect.
    """
    for j in range(2) if numbers.shape[1:] == (2,) else ():
        flag, time = numbers[:, j], numbers[:, 1 - j]
        if (
            np.unique(flag).tolist() != [0, 1]
            or (time < 0).any()
            or np.isin(time, (0, 1)).all()
        ):
            continue
        label = (column_names(y) or range(2))[j]
        message = (
            f"Column {label!r} of {name} looks like an event flag beside a time, but "
            "is read as a second target. For times of which some are still running, "
            "pass censored(time, np.where(event, time, np.inf))."
        )
        if not takes_zero:
            raise ValueError(message)
        if is_frame(y) and nw.from_native(y).schema.dtypes()[j] == nw.Boolean:
            warn(message, DataWarning)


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
        kinds = sorted({type(cell).__name__ for cell in array.flat})
        if len(kinds) == 1:
            raise TypeError(
                f"{name} holds {kinds[0]} objects, but a label must be a string, a "
                "whole number or a boolean. Convert them, as with y.astype(str)."
            )
        raise TypeError(
            f"{name} mixes labels of the types {kinds}. Convert them to one type."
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
