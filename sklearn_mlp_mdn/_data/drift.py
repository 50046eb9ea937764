"""Summary statistics of the training columns, and the detection of drift from them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, Self

import numpy as np
from scipy import special

from sklearn_mlp_mdn._data.columns import MISSING, describe_column
from sklearn_mlp_mdn._data.dates import format_date
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.exceptions import DriftWarning

# A value is far, or absurd, this many times the training range beyond that range.
FAR, ABSURD = 2.0, 1000.0
# Missing, unseen or far cells are drift if their share exceeds training's by EXCESS,
# and by enough for a binomial test in which that is at least LEAST_SHARE.
EXCESS, SIGNIFICANCE, LEAST_SHARE = 0.12, 1e-7, 0.015
# Fewer rows than this can never be significant.
MIN_ROWS = int(np.ceil(np.log(SIGNIFICANCE) / np.log(LEAST_SHARE)))
# Of more rows than this, a sample is checked.
MAX_ROWS = 2000
# A range or a spread means little on fewer rows.
MIN_ROWS_FOR_RANGE = 20
# With fewer columns that were complete, a row may lack all its numbers by chance.
MIN_COLUMNS_FOR_EMPTY = 3
MAX_NAMED = 10
PIPELINE_ADVICE = (
    'A pipeline transforms X_val only with transform_input=["X_val"] and metadata '
    "routing."
)


def _count_missing_and_unseen(schema: Schema, values: Array) -> tuple[Array, Array]:
    """Count each column's missing cells, and its other cells of no known level."""
    n_missing, n_unseen = np.isnan(values).sum(axis=0), np.zeros(values.shape[1], int)
    for j, levels in schema.levels.items():
        n_missing[j] = (values[:, j] == levels.codes.get(MISSING, -1)).sum()
        n_unseen[j] = (values[:, j] == levels.unseen).sum()
    return n_missing, n_unseen


@dataclass(frozen=True)
class Profile:
    """For each column, its extremes and its counts of missing and unseen cells."""

    n_rows: int
    least: Array
    greatest: Array
    n_missing: Array
    n_unseen: Array
    # Further rows whose label would be too rare to learn, if that row were left out.
    n_nearly_pooled: Array | int = 0

    @classmethod
    def survey(cls, schema: Schema, parts: Iterable[Array]) -> Self:
        """Summarise one or more ``(rows, columns)`` chunks of the schema's matrix."""
        profiles = (
            cls(
                len(values),
                np.fmin.reduce(values),
                np.fmax.reduce(values),
                *_count_missing_and_unseen(schema, values),
            )
            for values in parts
        )
        return reduce(add, profiles)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.n_rows + other.n_rows,
            np.fmin(self.least, other.least),
            np.fmax(self.greatest, other.greatest),
            self.n_missing + other.n_missing,
            self.n_unseen + other.n_unseen,
            self.n_nearly_pooled + other.n_nearly_pooled,
        )

    @cached_property
    def half_range(self) -> Array:
        """Half of each column's range, or 0 if that is only rounding error."""
        half = self.greatest / 2 - self.least / 2
        return np.where(half > 1e-15 * np.abs(self.least), half, 0.0)

    def bounds(self, n_ranges: float) -> tuple[Array, Array]:
        """Return the range, widened. A constant column has no effect, so no bounds."""
        has_range = (self.half_range > 0) & (self.n_rows >= MIN_ROWS_FOR_RANGE)
        with np.errstate(over="ignore"):
            margin = np.where(has_range, 2 * n_ranges * self.half_range, np.inf)
            return self.least - margin, self.greatest + margin

    @cached_property
    def _absurd_bounds(self) -> tuple[Array, Array]:
        return self.bounds(ABSURD)

    def is_absurd(self, values: Array) -> Array:
        """Mark the cells that are ``ABSURD`` ranges outside the training range."""
        low, high = self._absurd_bounds
        return (values < low) | (values > high)

    def _is_excess(self, count: Array, n_rows: int, before: Array | int) -> Array:
        """Tell where ``count`` cells of ``n_rows`` are too many, given training's."""
        share = before / self.n_rows
        # About two standard errors above the training share.
        ceiling = (before + 2 * np.sqrt(before) + 2) / self.n_rows
        chance = special.bdtrc(count - 1, n_rows, np.clip(ceiling, LEAST_SHARE, 1))
        return (count / n_rows > share + EXCESS) & (chance < SIGNIFICANCE)

    def find_drift(
        self, schema: Schema, values: Array, idle: Collection[int]
    ) -> dict[int, str]:
        """Describe, by column number, what is far from training in these rows.

        The ``idle`` columns may hold any numbers.
        """
        n_rows, found = len(values), {}
        has_gaps = (self.n_missing > 0) & (self.n_missing < self.n_rows)
        matters = (self.half_range > 0) | has_gaps
        complete = schema.numeric[self.n_missing[schema.numeric] == 0]
        n_empty = np.isnan(values[:, schema.numeric]).all(axis=1).sum()
        if n_empty and len(complete) >= MIN_COLUMNS_FOR_EMPTY:
            found[int(complete[0])] = (
                f"is missing along with every other number in {n_empty} row(s), as in "
                "a file's blank lines"
            )
        for what, now, before in zip(
            ("missing", "missing, too rare to learn, or a label that fit did not see"),
            _count_missing_and_unseen(schema, values),
            (self.n_missing, self.n_unseen + self.n_nearly_pooled),
            strict=True,
        ):
            for j in np.flatnonzero(matters & self._is_excess(now, n_rows, before)):
                found[int(j)] = (
                    f"is {what} in {now[j] / n_rows:.0%} of the rows, against "
                    f"{before[j] / self.n_rows:.0%} in training"
                )
        low, high = self.bounds(FAR)
        far = (values < low) | (values > high)
        # A larger unit takes a positive column close to zero, which is never far.
        is_positive = (self.least > self.half_range / 10) & np.isfinite(high)
        is_positive[schema.dates] = False
        far |= is_positive & (values >= 0) & (values < self.least / 5)
        absurd = self.is_absurd(values)
        drifted = self._is_excess(far.sum(axis=0), n_rows, 0) | absurd.any(axis=0)
        drifted[list(idle)] = False
        for j in schema.numeric[drifted[schema.numeric]]:
            example = values[(absurd if absurd[:, j].any() else far)[:, j], j][0]
            show = format_date if j in schema.dates else "{:.6g}".format
            found[int(j)] = (
                f"is far outside its training range, {show(self.least[j])} to "
                f"{show(self.greatest[j])}, in {far[:, j].sum()} of {n_rows} rows "
                f"checked (such as {show(example)})"
            )
        return found


def warn_of_drift(found: dict[int, str], names: Any, validation: bool) -> None:
    """Give one warning for all the columns."""
    advice = (
        "X_val is far from X, so stopping and calibration may be wrong. "
        + PIPELINE_ADVICE
        if validation
        else "Predictions for those rows are unreliable, and their probabilities too "
        "confident. Check the units and spelling, or fit again on rows like these."
    )
    said = [
        f"{describe_column(names, j)}{'_val' * validation} {what}."
        for j, what in sorted(found.items())
    ]
    if len(said) > MAX_NAMED:
        said[MAX_NAMED:] = [f"{len(said) - MAX_NAMED} more columns differ too."]
    warn(" ".join([*said, advice]), DriftWarning)
