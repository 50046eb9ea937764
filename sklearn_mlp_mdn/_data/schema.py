"""Which columns a table has, and which of them hold categories or dates."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data import dates, suspects
from sklearn_mlp_mdn._data.columns import (
    MISSING,
    Column,
    as_label,
    describe_column,
    iter_columns,
    meaning,
    numbers_as_labels,
)
from sklearn_mlp_mdn._data.tables import (
    WIDE,
    Matrix,
    ReadTable,
    frame_columns,
)
from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.exceptions import DataWarning, DriftWarning

MAX_LEVELS = 100_000
# Up to this many rows, reading cell by cell is quicker than column by column.
FEW_ROWS = 16

_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.float32, np.int64}
_PLAIN_CELLS = _PLAIN_NUMBERS | {str}
_NOT_A_NUMBER = (
    "held numbers in training, but now holds text or categories, such as {!r}. Convert "
    "it to numbers."
)
_NOT_A_DATE = (
    "held dates in training, but now holds {!r}, which is not ISO 8601. Convert it "
    "with pandas.to_datetime, giving the format."
)


class Levels:
    """The codes of one column's labels. Rare and unseen labels share the last."""

    def __init__(self, labels: list[str]) -> None:
        self.codes = {label: code for code, label in enumerate(labels)}
        self.unseen = len(labels)

    @cached_property
    def by_meaning(self) -> dict[str | Decimal, list[str]]:
        """The known labels, grouped by their normal form."""
        spellings: dict[str | Decimal, list[str]] = {}
        for label in self.codes:
            spellings.setdefault(meaning(label), []).append(label)
        return spellings

    @cached_property
    def has_numbers(self) -> bool:
        return any(isinstance(key, Decimal) for key in self.by_meaning)

    @cached_property
    def rounded(self) -> set[float]:
        """The float64 values of those numeric labels that float64 cannot hold."""
        numbers = (key for key in self.by_meaning if isinstance(key, Decimal))
        wide = (key for key in numbers if abs(key) >= WIDE)
        return {float(key) for key in wide if key != Decimal(float(key))}

    def spellings(self, label: str) -> list[str]:
        """Return the known labels that mean the same as this one."""
        return self.by_meaning.get(meaning(label), [])

    def code(self, label: str) -> int:
        """Return the label's code, or that of the one known label that it respells."""
        if label in self.codes:
            return self.codes[label]
        known = self.spellings(label)
        return self.codes[known[0]] if len(known) == 1 else self.unseen


def _count(column: Column, rows: Array) -> dict[str, int]:
    """Count the rows of each label that has any."""
    counts = np.bincount(column.values[rows], minlength=len(column.labels)).tolist()
    return {label: n for label, n in zip(column.labels, counts, strict=True) if n}


def _commonest(name: str, counts: dict[str, int], room: int) -> list[str]:
    """Return the ``room`` commonest labels, sorted, and warn if there are more."""
    if len(counts) > room:
        warn(
            f"{name} has more levels than the limit of {MAX_LEVELS:,}, so the "
            f"{len(counts) - room:,} rarest are pooled. Group them into coarser "
            "levels, or drop the column.",
            DataWarning,
        )
    return sorted(label for label, _ in Counter(counts).most_common(room))


def _learn_levels(
    column: Column, rows: Array, weights: Array, stream: bool
) -> tuple[list[str], bool]:
    """Return the labels to learn about, and whether they are too many for one-hot."""
    counts = _count(column, rows)
    if column.kind == "text":
        suspects.check_text(column.name, counts)
    if stream and column.kind == "category":
        declared = set(column.labels) - {MISSING}
        counts = dict.fromkeys(sorted(declared), 0) | counts
        return _commonest(column.name, counts, MAX_LEVELS), len(
            counts
        ) > recipe.MAX_ONE_HOT
    if len(rows) < recipe.MIN_ROWS_FOR_IDENTIFIER:
        return sorted(counts), False
    # A row of weight 2 is no rarer than two rows.
    heavy = _count(column, rows[weights[rows] >= 2])
    common = {label: n for label, n in counts.items() if n > 1 or label in heavy}
    n_lone = len(counts) - len(common)
    if len(counts) > 0.9 * len(rows) and not stream:
        counts, n_lone = common, 0  # An identifier says nothing of new rows.
    if len(counts) > recipe.MAX_ONE_HOT or n_lone > recipe.MAX_POOLED_SHARE * len(rows):
        return _commonest(column.name, counts, MAX_LEVELS), True
    return sorted(counts if stream else common), False


def as_dates(column: Column, rows: Array) -> Column | None:
    """Return the column with its time zone if it holds dates, typed or in ISO 8601."""
    if column.kind != "text":
        return column if column.kind == "date" else None
    labels = (label for label in _count(column, rows) if not _is_missing_text(label))
    try:
        zones = {dates.zone_name(dates.parse_date(label)) or "" for label in labels}
    except ValueError:
        return None
    # Text has only offsets, which daylight saving time changes. One stands for all.
    zone = column.time_zone or max(zones, default="") or None
    return column._replace(time_zone=zone) if zones else None


def _is_missing_text(label: str) -> bool:
    """Tell whether text spells a missing value. Digits skip the slow comparison."""
    return not label[:1].isdigit() and meaning(label) in (MISSING, "nat")


def _constant_columns(matrix: Matrix, rows: Array) -> list[int]:
    """Return the columns of a numeric matrix that have one value in these rows."""
    if sparse.issparse(matrix):  # No later table of its kind can hold text.
        return []
    first, is_constant = matrix[rows[0]], np.ones(matrix.shape[1], bool)
    for part in chunks(len(rows), matrix.shape[1]):
        values = matrix[rows[part]]
        is_constant &= ((values == first) | np.isnan(values) & np.isnan(first)).all(0)
        if not is_constant.any():
            break
    return np.flatnonzero(is_constant).tolist()


@dataclass(frozen=True)
class Schema:
    """How each column is read. ``categories`` has its labels, or else None."""

    categories: list[list[str] | None]
    # The columns whose levels get effects, being too many to encode one-hot.
    many: list[int] = field(default_factory=list)
    # The columns that have had one value or none, so that their type is no constraint.
    constant: list[int] = field(default_factory=list)
    # The labels that were too rare for an input, so are not new if they come again.
    pooled: list[str] = field(default_factory=list)
    # The columns of a frame that number its rows.
    identifiers: list[int] = field(default_factory=list)
    # The columns that hold dates, and the time zone of each.
    dates: list[int] = field(default_factory=list)
    time_zones: list[str | None] = field(default_factory=list)

    @classmethod
    def learn(
        cls,
        table: ReadTable,
        rows: Array,
        weights: Array,
        *,
        stream: bool = False,
    ) -> Self:
        """Learn from ``rows``, which are only the first chunk if this is a stream."""
        if not table.by_column:
            constant = [] if stream else _constant_columns(table.data, rows)
            return cls([None] * table.data.shape[1], constant=constant)
        schema = cls([])
        for j, column in enumerate(iter_columns(table.data)):
            values, known = column.values[rows], None
            if dated := as_dates(column, rows):
                schema.dates.append(j)
                schema.time_zones.append(dated.time_zone)
            elif column.labels:
                known, is_many = _learn_levels(column, rows, weights, stream)
                if is_many:
                    schema.many.append(j)
                elif len(counts := _count(column, rows)) <= recipe.MAX_ONE_HOT:
                    schema.pooled.extend(sorted(counts.keys() - known))
            elif suspects.is_identifier(values):
                schema.identifiers.append(j)
            is_constant = (values == values[0]).all() and not stream
            if is_constant or np.isnan(values).all():
                schema.constant.append(j)
            schema.categories.append(known)
        return schema

    def extended(self, table: ReadTable, rows: Array) -> Self:
        """Return the schema for more training, and warn of labels that it cannot learn.

        A level with an effect needs no separate input, so it can join at any time.
        """
        if not table.by_column:
            return self
        categories, lost = list(self.categories), []
        for j, column in enumerate(iter_columns(table.data)):
            known = categories[j]
            if known is None:
                if column.labels and j in self.constant and j not in self.dates:
                    new = set(_count(column, rows)) - {MISSING}
                    lost += [(column.name, label) for label in sorted(new)[:1]]
                continue
            if not column.labels:
                column = _as_labels(column, self.levels[j])
            counts = {
                label: n
                for label, n in _count(column, rows).items()
                if self.levels[j].code(label) == len(known)
            }
            if j in self.many:
                room = MAX_LEVELS - len(known)
                categories[j] = known + _commonest(column.name, counts, room)
            elif new := counts.keys() - {MISSING, *self.pooled}:
                lost.append((column.name, min(new)))
        if lost:
            found = "; ".join(f"{name} holds {label!r}" for name, label in lost[:5])
            warn(
                f"{found}. The first call to fit or partial_fit did not see that, so "
                "the model has no input for it, and new labels are not told apart. "
                "Fit afresh, or start a stream with a categorical dtype that declares "
                "every level.",
                DriftWarning,
            )
        return replace(self, categories=categories)

    @cached_property
    def levels(self) -> dict[int, Levels]:
        columns = enumerate(self.categories)
        return {j: Levels(known) for j, known in columns if known is not None}

    @cached_property
    def numeric(self) -> Array:
        return np.flatnonzero([known is None for known in self.categories])

    def to_matrix(self, table: ReadTable) -> Matrix:
        """Return the table as numbers: codes for labels, and seconds for dates."""
        X = matrix = table.data
        if table.by_column or self.levels or self.dates:
            matrix = None
            if table.by_column and len(table) <= FEW_ROWS and not self.dates:
                matrix = self._look_up(table.cells())
            if matrix is None:
                matrix = np.empty(X.shape)
                dense = X.toarray() if sparse.issparse(X) else X
                for j, column in enumerate(iter_columns(dense)):
                    matrix[:, j] = self._convert(j, column)
        if (position := _find_infinity(matrix)) is not None:
            raise ValueError(
                f"{describe_column(frame_columns(X), position)} contains infinity. "
                "Replace it with a finite number, or with NaN to mark it as missing."
            )
        return matrix

    def _look_up(self, cells: Array) -> Array | None:
        """Convert plain cells of the expected types, or leave it to ``_convert``."""
        matrix = np.empty(cells.shape)
        numbers = cells[:, self.numeric]
        if not _PLAIN_NUMBERS.issuperset(map(type, numbers.flat)):
            return None
        matrix[:, self.numeric] = numbers
        for i, row in enumerate(cells.tolist()):
            for j, levels in self.levels.items():
                cell = row[j]
                if type(cell) not in _PLAIN_CELLS or (
                    isinstance(cell, float) and abs(cell) >= WIDE
                ):
                    return None
                label = as_label(cell)
                matrix[i, j] = code = levels.code(label)
                if code == levels.unseen:
                    is_plain = not label or type(cell) is str
                else:
                    is_plain = type(cell) is str or len(levels.spellings(label)) == 1
                if not is_plain:
                    return None
        return matrix

    def _convert(self, j: int, column: Column) -> Array:
        """Return column ``j`` of the matrix. A constant column may hold anything."""
        strict = j not in self.constant
        is_retyped = not column.labels and (column.kind == "date") != (j in self.dates)
        if strict and is_retyped and not np.isnan(column.values).all():
            raise ValueError(
                f"{column.name} now holds {column.kind}s, unlike in training. Pass "
                "the same columns in the same order, and dates as dates."
            )
        if j in self.dates:
            zone = self.time_zones[self.dates.index(j)]
            return wall_times(column, zone, strict)
        if j not in self.levels:
            return _parse(column, _parse_number, strict, _NOT_A_NUMBER)
        levels = self.levels[j]
        if not column.labels:
            column = _as_labels(column, levels)
            if levels.codes and strict:
                _check_numbers_as_labels(column, levels)
        codes = np.array([levels.code(label) for label in column.labels])
        return codes[column.values]


def _parse(
    column: Column, parse: Callable[[str], float], strict: bool, complaint: str
) -> Array:
    """Return a column's numbers, parsing each label once if it has labels.

    A label that ``parse`` rejects is an error if ``strict``, and otherwise missing.
    """
    if not column.labels:
        return column.values
    numbers = np.full(len(column.labels), np.nan)
    for i in np.unique(column.values).tolist():
        label = column.labels[i]
        try:
            numbers[i] = parse(label)
        except ValueError:
            if strict and not _is_missing_text(label):
                raise ValueError(f"{column.name} {complaint.format(label)}") from None
    return numbers[column.values]


def _parse_number(label: str) -> float:
    if isinstance(number := meaning(label), Decimal):
        return float(number)
    raise ValueError(label)


def wall_times(column: Column, zone_name: str | None, strict: bool) -> Array:
    """Return a column's dates as seconds of wall time in the named zone."""
    zone = dates.find_zone(zone_name)
    if column.kind == "date" and column.time_zone and zone != UTC:
        seconds = np.nan_to_num(column.values).tolist()
        local: Iterator[Any] = (datetime.fromtimestamp(t, zone) for t in seconds)
        return column.values + [date.utcoffset().total_seconds() for date in local]
    return _parse(
        column,
        lambda label: dates.wall_time(dates.parse_date(label), zone),
        strict,
        _NOT_A_DATE,
    )


def _as_labels(column: Column, levels: Levels) -> Column:
    """Read numbers as labels, unless they are ids that have lost their last digits."""
    for cell in () if column.exact is None else column.exact.tolist():
        if isinstance(cell, float) and cell in levels.rounded:
            raise ValueError(
                f"{column.name} holds the float {cell!r}, which has too few digits to "
                "tell its labels apart. Read the column as integers or as text (with "
                "read_csv, set dtype=)."
            )
    return numbers_as_labels(column)


def _check_numbers_as_labels(column: Column, levels: Levels) -> None:
    """Refuse numbers where no label is one, and warn of one that matches several."""
    numbers = [label for label in column.labels if label != MISSING]
    if numbers and not levels.has_numbers:
        raise ValueError(
            f"{column.name} held categories such as {max(levels.codes)!r} in training, "
            "but now holds numbers. Pass the same columns in the same order."
        )
    for label in numbers:
        if len(known := levels.spellings(label)) > 1:
            warn(
                f"{column.name} holds the number {label}, which could be any of the "
                f"labels {known}. Read the column as text (with read_csv, set dtype=).",
                DriftWarning,
            )
            return


def _find_infinity(matrix: Matrix) -> int | None:
    """Return the number of a column that holds infinity."""
    if not isinstance(matrix, np.ndarray):
        found = matrix.indices[np.isinf(matrix.data)]
        return int(found[0]) if len(found) else None
    for rows in chunks(*matrix.shape):
        if (infinite := np.isinf(matrix[rows])).any():
            return int(np.nonzero(infinite)[1][0])
    return None
