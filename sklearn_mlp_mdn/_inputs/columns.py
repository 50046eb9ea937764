"""Read one column of a frame or an object array as numbers or as labels."""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sklearn_mlp_mdn._arrays import Array, Table

# The label of a missing cell.
MISSING = ""

_SIGN, _UNIT = r"[-+\u2212(]?", r"\s*(?:[$€£¥%]|[A-Z]{3})?\s*"
_DIGITS = r"[.,]?\d(?:[\d.,'\u2019_\s]*\d)?[.,]?(?:[eE][-+]?\d+)?"
NUMBER = re.compile(rf"['=\"]*{_SIGN}\s*[$€£¥]?\s*{_SIGN}{_DIGITS}{_UNIT}[-)\"]?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"
    r"|(?:19|20)\d\d-(?:0[1-9]|1[0-2])|\d\d?:[0-5]\d(?::[\d.]+)?"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ,].*)?",
    re.IGNORECASE,
)
_TEMPORAL = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
)
_NUMERIC = (Real, Decimal, np.bool_)


class Column(NamedTuple):
    """``kind`` is "number" (float64 values), or "text" or "category" (labels)."""

    name: str
    kind: str
    values: Array


def is_frame(X: Table) -> bool:
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "to_series"))


def describe_column(names: Any, position: int) -> str:
    """Name a column in a message."""
    return f"Column {position if names is None else names[position]!r} of X"


def iter_columns(X: Table) -> Iterator[Column]:
    """Read a pandas or polars frame, or a two-dimensional array."""
    names = list(X.columns) if is_frame(X) else None
    for j in range(X.shape[1]):
        is_category = False
        if hasattr(X, "iloc"):
            series = X.iloc[:, j]
            is_category = series.dtype.name == "category"
            if series.dtype.kind in "biuf" and not is_category:
                cells = series.to_numpy(dtype=np.float64, na_value=np.nan)
            else:
                cells = np.where(series.isna(), None, series.to_numpy(dtype=object))
        elif names is not None:
            series = X.to_series(j)
            is_category = str(series.dtype).startswith(("Categorical", "Enum"))
            is_numeric = series.dtype.is_numeric()
            cells = (
                series.to_numpy()
                if is_numeric
                else np.fromiter(series.to_list(), object)
            )
        else:
            cells = X[:, j]
        yield _read(describe_column(names, j), cells, is_category)


def _is_missing(cell: object) -> bool:
    if isinstance(cell, _NUMERIC):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def find_missing(cells: Array) -> Array:
    """Mark None, NaN and pandas' own missing values in an array of any type."""
    if cells.dtype == object:
        return np.fromiter(map(_is_missing, cells.flat), bool).reshape(cells.shape)
    return cells != cells


def as_label(cell: object) -> str:
    """Spell a cell so that 1, 1.0 and "1", or "a" and " a", are one category."""
    if _is_missing(cell):
        return MISSING
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text.strip())


def spells_a_number(label: str) -> bool:
    """Tell whether some number has this label: "1" and "2.5" do, "01" does not."""
    try:
        return as_label(float(label)) == label
    except ValueError:
        return False


def as_labels(cells: Array) -> Array:
    return np.fromiter(map(as_label, cells.tolist()), object, len(cells))


def _refuse_dates(name: str, example: object) -> ValueError:
    return ValueError(
        f"{name} holds dates or times, such as {example!r}. Derive numbers from them "
        "(days since a start, month, weekday), or drop the column."
    )


def _read(name: str, cells: Array, is_category: bool) -> Column:
    if cells.dtype.kind in "biuf":
        return Column(name, "number", cells.astype(np.float64, copy=False))
    if is_category:
        return Column(name, "category", as_labels(cells))
    examples = {type(cell): cell for cell in cells}
    present = [cell for cell in examples.values() if not _is_missing(cell)]
    for cell in present:
        if isinstance(cell, _TEMPORAL):
            raise _refuse_dates(name, cell)
        if isinstance(cell, complex | np.complexfloating):
            raise ValueError(f"Complex data not supported: {name} holds {cell!r}.")
        if not isinstance(cell, (str, bytes, *_NUMERIC)):
            raise TypeError(
                f"{name} holds a {type(cell).__name__}, but every cell of this "
                "argument must be a string, a number, a boolean or missing. Convert "
                "or drop it."
            )
    if any(isinstance(cell, str | bytes) for cell in present):
        return Column(name, "text", as_labels(cells))
    numbers = (np.nan if _is_missing(cell) else float(cell) for cell in cells)
    return Column(name, "number", np.fromiter(numbers, np.float64, len(cells)))


def refuse_ambiguous_text(name: str, labels: Array) -> None:
    """Refuse text that is mostly numbers or dates: categories have no order."""
    distinct, counts = np.unique(labels[labels != MISSING], return_counts=True)
    for pattern in (DATE, NUMBER):
        matches = np.array([bool(pattern.fullmatch(label)) for label in distinct], bool)
        if (
            2 * matches.sum() <= len(distinct)
            and 2 * counts[matches].sum() <= counts.sum()
        ):
            continue
        if pattern is DATE:
            raise _refuse_dates(name, distinct[matches][0])
        others = f", beside {distinct[~matches][0]!r}" if not matches.all() else ""
        raise ValueError(
            f"{name} holds numbers stored as text, such as {distinct[matches][-1]!r}"
            f"{others}. Convert it to numbers (with read_csv, set decimal=, thousands= "
            "or na_values=), or give it a categorical dtype if these are labels."
        )
