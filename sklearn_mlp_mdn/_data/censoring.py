"""Targets that are known only to lie in an interval."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._data.columns import as_array
from sklearn_mlp_mdn._utils.arrays import Array


def censored(
    lower: ArrayLike, upper: ArrayLike, *, entry: ArrayLike | None = None
) -> Array:
    """Make a y whose rows are known only to lie in an interval.

    An interval includes both its ends, so ``censored(3, np.inf)`` of a count is "3 or
    more". Equal ends are an exact value.

    Parameters
    ----------
    lower : float or array-like of shape (n,)
        The least that each row's value can be; ``-np.inf`` if it is left-censored.
    upper : float or array-like of shape (n,)
        The most that it can be; ``np.inf`` if it is right-censored.
    entry : float or array-like of shape (n,), default=None
        The time from which each row was watched. One that had ended sooner would not
        be in the table, so its likelihood is conditional on lasting that long.

    Returns
    -------
    ndarray of shape (n,)
        A structured array with the fields ``lower``, ``upper`` and any ``entry``, which
        scikit-learn's splitters slice like any y.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_mlp_mdn import censored
    >>> time, died = np.array([2.0, 7.5]), np.array([True, False])
    >>> censored(time, np.where(died, time, np.inf)).tolist()
    [(2.0, 2.0), (7.5, inf)]
    """
    given = {"lower": lower, "upper": upper} | (
        {} if entry is None else {"entry": entry}
    )
    parts = {name: _read_end(values, name) for name, values in given.items()}
    shapes = [part.shape for part in parts.values()]
    if len(set(shapes) - {()}) != 1 or len(max(shapes, key=len)) != 1:
        raise ValueError(
            f"{' and '.join(parts)} must be flat and equally long, or one of them a "
            f"number; got shapes {' and '.join(map(str, shapes))}."
        )
    y = np.empty(max(shapes), [(name, np.float64) for name in parts])
    for name, part in parts.items():
        y[name] = part
    low, high, start = y["lower"], y["upper"], parts.get("entry", -np.inf)
    for wrong, problem in [
        (low > high, "lower is above upper"),
        ((low == high) & np.isinf(low), "lower and upper are the same infinity"),
        (
            (start > np.where(np.isinf(low), high, low)) | (start == np.inf),
            "entry is after the row's own time",
        ),
    ]:
        if wrong.any():
            row = wrong.argmax()
            found = " and ".join(f"{value:g}" for value in y[row].tolist())
            raise ValueError(
                f"{problem} in {wrong.sum()} row(s); row {row} has {found}. Correct or "
                "drop those rows."
            )
    np.maximum(low, start, out=low)
    return y


def _read_end(values: ArrayLike, name: str) -> Array:
    """Return one end of the intervals as float64, with no missing value."""
    array = np.ma.asarray(values if np.ma.isMA(values) else as_array(values))
    if array.dtype.kind in "mM":
        raise ValueError(f"{name} holds dates or times. Convert them to numbers.")
    if array.dtype.kind in "bc":
        raise ValueError(
            f"{name} must hold values of y, not {array.dtype}. With an event flag, "
            "write censored(time, np.where(event, time, np.inf))."
        )
    advice = "An end that is unknown is -np.inf in lower, and np.inf in upper."
    if name == "entry":
        advice = "A row that was watched from the start has an entry of 0."
    try:
        ends = np.ma.filled(array.astype(np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers only: {error}. {advice}") from error
    if np.isnan(ends).any():
        raise ValueError(f"{name} has {np.isnan(ends).sum()} missing end(s). {advice}")
    return ends


def is_censored(y: Any) -> bool:
    """Tell whether y is a structured array, as censored targets are."""
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def entry_of(y: Array) -> Array | None:
    """Return the times from which the rows were watched, if y has any."""
    return y["entry"].copy() if "entry" in (y.dtype.names or ()) else None


def ends_of(y: Array) -> tuple[Array, Array]:
    """Return the least and the most that each value can be."""
    return (y["lower"], y["upper"]) if is_censored(y) else (y.ravel(), y.ravel())


def read_censored(y: Any, name: str, n_rows: int, step: float | None = None) -> Array:
    """Return a checked ``censored`` y, given one or scikit-survival's (event, time).

    There a row without its event has outlasted its time. So if y takes only multiples
    of ``step``, it is at least the next of those.
    """
    fields = y.dtype.names
    if y.shape != (n_rows,):
        raise ValueError(
            f"A censored {name} needs one interval for each of the {n_rows} rows, but "
            f"has shape {y.shape}: found inconsistent numbers of samples."
        )
    if set(fields) - {"entry"} == {"lower", "upper"}:
        checked = censored(y["lower"], y["upper"], entry=entry_of(y))
    elif len(fields) == 2 and y.dtype[0].kind == "b":
        time = _read_end(y[fields[1]], f"The field {fields[1]!r} of {name}")
        event, later = y[fields[0]], (time // step + 1) * step if step else time
        checked = censored(np.where(event, time, later), np.where(event, time, np.inf))
    else:
        raise ValueError(
            f"{name} is a structured array of type {y.dtype}. Make a censored y with "
            "censored(lower, upper), or as scikit-survival does: a boolean event, then "
            "a time."
        )
    return checked
