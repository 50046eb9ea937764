"""Dates as numbers, and the cycles of the day, the week and the year.

A date is held as the seconds from 1970-01-01 00:00 to its wall time, in the time zone
that its column had in training. A column without a time zone counts as UTC.
"""

from datetime import UTC, datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array

DAY = 86_400
# In seconds: the day, the week and the mean Gregorian year.
PERIODS = np.array([1, 7, 365.2425]) * DAY


def zone_name(cell: Any) -> str | None:
    """Return the IANA name of a cell's time zone, or else an offset such as +0100."""
    if (zone := getattr(cell, "tzinfo", None)) is None:
        return None
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or f"{cell:%z}"


def find_zone(name: str | None) -> tzinfo | None:
    """Invert ``zone_name``."""
    name = name or "+0000"
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


def parse_date(text: str) -> datetime:
    """Parse ISO 8601, or raise a ValueError. A month stands for its first day."""
    return datetime.fromisoformat(text + "-01" if len(text) == len("2024-03") else text)


def wall_time(date: datetime, zone: tzinfo | None) -> float:
    """Return a date's wall time in ``zone``, in seconds. A naive one is local."""
    local = date.astimezone(zone) if date.tzinfo else date
    return local.replace(tzinfo=UTC).timestamp()


def format_date(seconds: float) -> str:
    """Spell a wall time in ISO 8601, without the trailing units that are zero."""
    return str(np.datetime_as_string(np.datetime64(int(seconds), "s"), "auto"))


def choose_cycles(seconds: Array, earlier: Array, stream: bool) -> Array:
    """Return the codes of the inputs for the cycles that these dates resolve and span.

    A cycle is resolved if two dates are at most half a period apart. The first chunk of
    a stream need not span it, since no input can be added later.

    A phase jumps at the end of its cycle, so it is left out where another input would
    equal it in nearly all rows, and differ in the few others. That is the time elapsed,
    if the cycle does not repeat. Or it is the phase of one of the ``earlier`` date
    columns, ``(rows, columns)``, if that lies close, as a trip's start does to its end.
    """
    gaps = np.diff(np.unique(seconds[~np.isnan(seconds)]))
    step = gaps.min() if len(gaps) else 0
    # Long gaps are capped, so that a placeholder such as 9999-12-31 spans nothing.
    spans = np.minimum(gaps[:, None], PERIODS / 2).sum(axis=0)
    n_periods = np.full(len(PERIODS), np.inf) if stream else spans / (0.95 * PERIODS)
    has_waves = (2 * step <= PERIODS) & (n_periods >= 1)
    distances = abs(earlier - seconds[:, None])[..., None]  # NaN if either is missing.
    is_close = np.nansum(np.sign(PERIODS / 2 - distances), axis=0) > 0  # In most rows.
    has_phase = has_waves & (n_periods >= 2) & ~is_close.any(axis=0)
    return np.flatnonzero(np.column_stack([has_waves, has_waves, has_phase]))


def cycle_inputs(seconds: Array, codes: Array) -> Array:
    """Return ``(rows, k)`` inputs for ``(rows, k)`` dates and ``(k,)`` codes.

    Codes 3 i, 3 i + 1 and 3 i + 2 are the sine, the cosine and the phase of
    ``PERIODS[i]``. The first two join the ends of a cycle, and the phase suits shapes
    such as a rush hour. All have unit variance, and are 0 for a missing date. Saved
    models depend on these definitions.
    """
    cycle, form = np.divmod(codes, 3)
    # The week and the year advance in whole days, so that a weekend starts sharply.
    # Both count from Monday 1969-12-29, which keeps every 1 January early in its cycle.
    seconds = np.where(cycle, (seconds // DAY + 3) * DAY, seconds)
    phase = seconds % PERIODS[cycle] / PERIODS[cycle]
    wave = np.sqrt(2) * np.sin(2 * np.pi * (phase + form / 4))
    return np.nan_to_num(np.where(form < 2, wave, np.sqrt(12) * (phase - 0.5)))
