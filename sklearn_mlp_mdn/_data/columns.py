"""Read one column of a frame or an object array as numbers or as labels."""

import datetime
import html
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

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

_TEMPORAL = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    np.datetime64,
    np.timedelta64,
)
_NUMERIC = (Real, Decimal, np.bool_)
_BEYOND_NUMPY = (nw.Int128, nw.UInt128)


class Column(NamedTuple):
    """``kind`` is "number", "text" or "category".

    ``values`` holds the numbers in float64, or else positions in ``labels``. Those
    are distinct, and include what a categorical type declares but no row has. Numbers
    that float64 may have rounded are also kept as they came, in ``exact``.
    """

    name: str
    kind: str
    values: Array
    labels: tuple[str, ...] = ()
    exact: Array | None = None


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
    if series.dtype.name.startswith("dictionary"):
        arrow = series.array.__arrow_array__()
        return _read_series(name, nw.from_native(arrow, series_only=True))
    if series.dtype.name == "category":
        # The code of a missing cell is -1.
        cells = [*series.cat.categories.to_numpy(dtype=object), None]
        return _labelled(name, "category", cells, series.cat.codes.to_numpy())
    if series.dtype.kind in "biuf":
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
        if not is_wide(values):
            return Column(name, "number", values)
    return _read(name, series.to_numpy(dtype=object))


def _read_series(name: str, series: nw.Series[Any]) -> Column:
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
    """Like ``np.asarray``, which polars does not survive for integers of 128 bits."""
    if nw.dependencies.is_polars_series(values):
        if nw.from_native(values, series_only=True).dtype in _BEYOND_NUMPY:
            return np.array(values.to_list())
    elif nw.dependencies.is_polars_dataframe(values):
        dtypes = nw.from_native(values).schema.dtypes()
        if any(dtype in _BEYOND_NUMPY for dtype in dtypes):
            return np.array(values.rows())
    return np.asarray(values)


def is_missing(cell: object) -> bool:
    if isinstance(cell, _NUMERIC):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def find_missing(cells: Array) -> Array:
    """Mark None, NaN and pandas' own missing values in an array of any type."""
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
    """Return what is left of a label however a file or a typist has spelt it.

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
    if column.exact is not None:
        return _factorize(column.name, column.kind, column.exact.tolist(), [])
    distinct, positions = np.unique(column.values, return_inverse=True)
    return _labelled(column.name, column.kind, distinct.tolist(), positions)


def refuse_dates(name: str, example: object) -> ValueError:
    return ValueError(
        f"{name} holds dates or times, such as {example!r}. Derive numbers from them "
        "(days since a start, month, weekday), or drop the column."
    )


def _labelled(name: str, kind: str, cells: list[Any], positions: Array) -> Column:
    """Return the column whose rows are ``cells[positions]``."""
    index: dict[str, int] = {}
    codes = np.array([index.setdefault(as_label(cell), len(index)) for cell in cells])
    return Column(name, kind, codes[positions], tuple(index))


def _factorize(name: str, kind: str, cells: list[Any], declared: list[Any]) -> Column:
    """Spell each distinct cell once, since that costs more than looking it up."""
    index = {cell: i for i, cell in enumerate(dict.fromkeys(declared + cells))}
    positions = np.fromiter(map(index.__getitem__, cells), np.intp, len(cells))
    return _labelled(name, kind, list(index), positions)


def _numbers(name: str, values: Array, cells: Array) -> Column:
    return Column(name, "number", values, exact=cells if is_wide(values) else None)


def _read(name: str, cells: Array) -> Column:
    if cells.dtype.kind in "biuf":
        return _numbers(name, cells.astype(np.float64, copy=False), cells)
    examples = dict(zip(map(type, cells), cells, strict=True))
    present = [cell for cell in examples.values() if not is_missing(cell)]
    for cell in present:
        if isinstance(cell, _TEMPORAL):
            raise refuse_dates(name, cell)
        if isinstance(cell, complex | np.complexfloating):
            raise ValueError(f"Complex data not supported: {name} holds {cell!r}.")
        if not isinstance(cell, (str, bytes, *_NUMERIC)):
            raise TypeError(
                f"{name} holds a {type(cell).__name__}, but every cell of this "
                "argument must be a string, a number, a boolean or missing. Convert "
                "or drop it."
            )
    if any(isinstance(cell, str | bytes) for cell in present):
        return _factorize(name, "text", cells.tolist(), [])
    numbers = (np.nan if is_missing(cell) else float(cell) for cell in cells)
    return _numbers(name, np.fromiter(numbers, np.float64, len(cells)), cells)
