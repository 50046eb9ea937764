"""Detect text that should not be read as labels, and columns that number the rows."""

import re

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.columns import MISSING, meaning
from sklearn_mlp_mdn._utils.arrays import Array

# No date or number is longer, and the patterns are slow on long text.
MAX_LENGTH = 64

_SIGN, _UNIT = r"[-+\u2212(]?", r"\s*(?:[$€£¥%]|[A-Z]{3})?\s*"
_DIGITS = r"[.,]?\d(?:[\d.,'\u2019_\s]*\d)?[.,]?(?:[eE][-+]?\d+)?"
WORD = re.compile(r"[^\W_]")
# A label made of letters and digits, such as 136A or V57.1.
CODE = re.compile(r"\d[^\W\d_]|[^\W\d_]\d")
NUMBER = re.compile(rf"['=\"]*{_SIGN}\s*[$€£¥]?\s*{_SIGN}{_DIGITS}{_UNIT}[-)\"]?")
AMOUNT = re.compile(
    r"(?!\d+[A-Z]$|\d+ ?[A-Z]\d$)"  # 12A and 2016Q3 are labels.
    rf"[<>~]?\s*(?P<before>[A-Z]{{0,2}}[$€£¥₹₩₽]|USD|EUR|GBP|CHF|Rs\.?)?\s*{_SIGN}"
    rf"{_DIGITS}\s*(?!(?:st|nd|rd|th)\b)(?P<after>[^\d\s_-]\D{{0,14}}[23]?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}"
    r"|(?:-?\d+ days?,? \+?)?\d\d?:[0-5]\d(?::[\d.]+)?"
    rf"|\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ,].*)?",
    re.IGNORECASE,
)


def _mostly(pattern: re.Pattern[str], counts: dict[str, int]) -> list[re.Match[str]]:
    """Return the labels' matches, if most labels or most rows have one."""
    short = (label for label in counts if len(label) <= MAX_LENGTH)
    matches = list(filter(None, map(pattern.fullmatch, short)))
    n_rows = sum(counts[match.string] for match in matches)
    is_most = 2 * len(matches) > len(counts) or 2 * n_rows > sum(counts.values())
    return matches if is_most else []


def check_text(name: str, counts: dict[str, int]) -> None:
    """Refuse text that is mostly amounts or dates, whose order labels would lose.

    ``counts`` has each label's number of rows.
    """
    counts = {label: n for label, n in counts.items() if label != MISSING}
    if dates := _mostly(DATE, counts):
        raise ValueError(
            f"{name} holds dates or times, such as {dates[0].string!r}, but not all in "
            "ISO 8601 (2024-03-01 or 2024-03-01T08:30). Convert it with "
            "pandas.to_datetime, giving the format, or with pandas.to_timedelta if "
            "these are durations. If they are labels, give it a categorical dtype."
        )
    numbers = {match.string for match in _mostly(NUMBER, counts)}
    others = counts.keys() - numbers
    if numbers and any(map(CODE.search, others)):
        return
    # A few numbers beside a word, as in 4, 6 and "rotary", are labels too. So are a few
    # whole numbers alone, since a sample of those rows may lack the word.
    words = (label for label in others if meaning(label) != MISSING)
    are_labels = any(map(WORD.search, words)) or all(map(str.isdigit, counts))
    if numbers and not (len(numbers) < recipe.MIN_AMOUNTS and are_labels):
        beside = f", beside {min(others)!r}" if others else ""
        raise ValueError(
            f"{name} holds numbers stored as text, such as {max(numbers)!r}{beside}. "
            "Convert it to numbers (with read_csv, set decimal=, thousands= or "
            "na_values=), or give it a categorical dtype if these are labels."
        )
    amounts = _mostly(AMOUNT, counts)
    units = {(match["before"], (match["after"] or "").lower()) for match in amounts}
    if len(amounts) >= recipe.MIN_AMOUNTS and len(units) <= recipe.MAX_UNITS:
        raise ValueError(
            f"{name} holds numbers with a unit, such as {amounts[0].string!r}. Strip "
            "the unit and convert them to numbers, or give the column a categorical "
            "dtype if these are labels."
        )


def is_identifier(values: Array) -> bool:
    """Tell whether these are whole numbers, all different, that fill their range."""
    return bool(
        len(values) >= recipe.MIN_ROWS_FOR_IDENTIFIER
        and np.isfinite(values).all()
        and not (values % 1).any()
        and np.ptp(values) < 2 * len(values)
        and len(np.unique(values)) == len(values)
    )
