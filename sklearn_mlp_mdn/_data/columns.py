"""Read one column of a frame or an object array as numbers, dates or labels."""

import html
import re
import unicodedata
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from sklearn_mlp_mdn._data.dates import zone_name
from sklearn_mlp_mdn._data.tables import frame_columns, is_frame, is_wide
from sklearn_mlp_mdn._utils.arrays import Array, Table

# The label of a missing cell.
MISSING = ""
# What one reader of files takes for a missing cell, and another for text.
MISSING_WORDS = frozenset(["na", "n/a", "#n/a", "<na>", "nan", "null", "none"])
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:e[-+]?\d\d?)?")
# What a word processor puts for quotes and hyphens, and characters that do not show.
_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212",
    "''\"\"----",
    "\u00ad\u200b\ufeff" + "".join(c for c in map(chr, range(32)) if not c.isspace()),
)
# HTML's tags, if one of them closes, and Markdown's bold type.
_TAG, _BOLD = re.compile(r"</?[a-z][^<>]*>"), re.compile(r"\*\*([^*]+)\*\*")

_DURATIONS = (timedelta, np.timedelta64)
_NUMERIC = (Real, Decimal, np.bool_)
_BEYOND_NUMPY = (nw.Int128, nw.UInt128)


class Column(NamedTuple):
    """One column of a table, whose ``kind`` is "number", "date", "text" or "category".

    ``values`` has shape ``(rows,)``. It holds float64 numbers, seconds since 1970 (in
    UTC if the dates have a ``time_zone``), or else positions in ``labels``. Those are
    distinct, and include what a categorical type declares but no row has. Numbers that
    float64 may have rounded are also kept as they came, in ``exact``.

    Durations are numbers of seconds. Dates among Python objects are ISO 8601 text.
    """

    name: str
    kind: str
    values: Array
    labels: tuple[str, ...] = ()
    exact: Array | None = None
    time_zone: str | None = None


def describe_column(names: Any, position: int) -> str:
    """Name a column in a message."""
    return f"Column {position if names is None else names[position]!r} of X"


def iter_columns(X: Table) -> Iterator[Column]:
    """Read a pandas, polars or Arrow frame, or a two-dimensional array."""
    names = frame_columns(X)
    described = (describe_column(names, j) for j in range(X.shape[1]))
    if not is_frame(X):
        return map(_read, described, X.T)
    # narwhals would drop the categories that pandas declares and no row has.
    if nw.dependencies.is_pandas_like_dataframe(X):
        return map(_read_pandas, described, (series for _, series in X.items()))
    return map(_read_series, described, nw.from_native(X).iter_columns())


def _read_pandas(name: str, series: Any) -> Column:
    if hasattr(series.dtype, "pyarrow_dtype") and series.dtype.kind in "OmM":
        arrow = series.array.__arrow_array__()
        return _read_series(name, nw.from_native(arrow, series_only=True))
    if series.dtype.name == "category":
        # The code of a missing cell is -1.
        cells = [*series.cat.categories.to_numpy(dtype=object), None]
        return _labelled(name, "category", cells, series.cat.codes.to_numpy())
    if series.dtype.kind in "mM":
        return _read_series(name, nw.from_native(series, series_only=True))
    if series.dtype.kind in "biuf":
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
        if not is_wide(values):
            return Column(name, "number", values)
    return _read(name, series.to_numpy(dtype=object))


def _read_series(name: str, series: nw.Series[Any]) -> Column:
    if series.dtype.is_temporal():
        zones = map(zone_name, series.drop_nulls().head(1).to_list())
        return _read(name, series.to_numpy())._replace(time_zone=next(zones, None))
    if series.dtype.is_numeric() and series.dtype not in _BEYOND_NUMPY:
        column = _read(name, series.to_numpy())
        if column.exact is None:
            return column
    cells = series.to_list()
    if isinstance(series.dtype, nw.Enum):
        return _factorize(name, "category", cells, list(series.dtype.categories))
    if series.dtype != nw.Categorical:
        return _read(name, np.fromiter(cells, object, len(cells)))
    # A polars Categorical declares nothing: all such columns share their categories.
    parts = getattr(series.to_native(), "chunks", [])
    declared = [cell for part in parts for cell in part.dictionary.to_pylist()]
    return _factorize(name, "category", cells, declared)


def as_array(values: Any) -> Array:
    """Convert to an array, also polars' 128-bit integers, on which NumPy fails."""
    if nw.dependencies.is_polars_series(values):
        if nw.from_native(values, series_only=True).dtype in _BEYOND_NUMPY:
            return np.array(values.to_list())
    elif nw.dependencies.is_polars_dataframe(values):
        dtypes = nw.from_native(values).schema.dtypes()
        if any(dtype in _BEYOND_NUMPY for dtype in dtypes):
            return np.array(values.rows())
    return np.asarray(values)


def is_missing(cell: object) -> bool:
    """Tell whether a cell is None, NaN, NaT or pandas' NA."""
    if isinstance(cell, (*_NUMERIC, np.datetime64)):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def find_missing(cells: Array) -> Array:
    """Mark None, NaN and pandas' missing values in an array of any type."""
    if cells.dtype == object:
        return np.fromiter(map(is_missing, cells.flat), bool).reshape(cells.shape)
    return cells != cells


def as_label(cell: object) -> str:
    """Spell a cell so that 1, 1.0 and "1", or "a" and " a", are one category."""
    if type(cell) is not str and is_missing(cell):
        return MISSING
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text.strip())


def as_labels(cells: Array) -> Array:
    return np.fromiter(map(as_label, cells.tolist()), object, len(cells))


def meaning(label: str) -> str | Decimal:
    """Return a label's normal form, which ignores case, markup and number format.

    "Ayr", "AYR" and "<b>Ayr</b>" mean the same, as do "01", "1.0" and "True", and "NA"
    and nothing.
    """
    text = unicodedata.normalize("NFKC", html.unescape(label)).casefold()
    if "</" in text:
        text = _TAG.sub("", text)
    text = " ".join(_BOLD.sub(r"\1", text).translate(_TYPOGRAPHY).split())
    if text in ("false", "true"):
        return Decimal(text == "true")
    if _PLAIN_NUMBER.fullmatch(text):
        return Decimal(text)
    return MISSING if text in MISSING_WORDS else text


def numbers_as_labels(column: Column) -> Column:
    """Return a column of numbers as a column of their labels."""
    if column.exact is not None:
        return _factorize(column.name, column.kind, column.exact.tolist(), [])
    distinct, positions = np.unique(column.values, return_inverse=True)
    return _labelled(column.name, column.kind, distinct.tolist(), positions)


def _labelled(name: str, kind: str, cells: list[Any], positions: Array) -> Column:
    """Return the column whose rows are ``cells[positions]``."""
    index: dict[str, int] = {}
    codes = np.array([index.setdefault(as_label(cell), len(index)) for cell in cells])
    return Column(name, kind, codes[positions], tuple(index))


def _factorize(name: str, kind: str, cells: list[Any], declared: list[Any]) -> Column:
    """Return a column of labels, converting each distinct cell only once."""
    index = {cell: i for i, cell in enumerate(dict.fromkeys(declared + cells))}
    positions = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
    return _labelled(name, kind, list(index), positions)


def _numbers(name: str, values: Array, cells: Array) -> Column:
    return Column(name, "number", values, exact=cells if is_wide(values) else None)


def _read(name: str, cells: Array) -> Column:
    """Read a one-dimensional array of any type."""
    if cells.dtype.kind in "biuf":
        return _numbers(name, cells.astype(np.float64, copy=False), cells)
    if cells.dtype.kind in "mM":
        kind = "date" if cells.dtype.kind == "M" else "number"
        ticks = cells.astype(f"{cells.dtype.kind}8[us]").view("m8[us]")
        return Column(name, kind, ticks / np.timedelta64(1, "s"))
    items = cells.tolist()
    examples = dict(zip(map(type, items), items, strict=True))  # One of each type.
    present = [cell for cell in examples.values() if not is_missing(cell)]
    is_text = False
    for cell in present:
        if isinstance(cell, complex | np.complexfloating):
            raise ValueError(f"Complex data not supported: {name} holds {cell!r}.")
        is_date = isinstance(cell, np.datetime64) or hasattr(cell, "strftime")
        is_bin = type(cell).__name__ == "Interval"  # As pandas.cut makes.
        if isinstance(cell, str | bytes) or is_date or is_bin:
            is_text = True
        elif not isinstance(cell, _NUMERIC + _DURATIONS):
            raise TypeError(
                f"{name} holds a {type(cell).__name__}, but every cell of this "
                "argument must be a string, a number, a boolean, a date, a duration or "
                "missing. Convert or drop it."
            )
    if is_text:
        zone = next(filter(None, map(zone_name, present)), None)
        return _factorize(name, "text", items, [])._replace(time_zone=zone)
    filled = [None if is_missing(cell) else cell for cell in items]
    if any(isinstance(cell, _DURATIONS) for cell in present):
        return _read(name, np.array(filled, "m8[us]"))
    return _numbers(name, np.array(filled, np.float64), cells)
