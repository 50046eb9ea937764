"""The encoded y of some rows, in the form that a likelihood takes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array


class Observation(NamedTuple):
    """The encoded y, and the interval that it lies in, unless every row is exact.

    The parts are arrays of shape ``(rows, columns)`` as they come from ``encode``, and
    tensors of shape ``(members, columns, rows)`` as they go to ``log_prob``.
    """

    value: Any
    lower: Any = None
    upper: Any = None
    # The logarithm of the exposure, which multiplies the mean. It comes from X.
    log_exposure: Any = None
    # With point masses: a mask of those that can produce the row's y, and last of
    # whether the base likelihood can.
    explains: Any = None
    # Under delayed entry (left truncation): the value that y had to reach for the row
    # to be recorded, and a mask like ``explains`` of the parts that can reach it.
    entry: Any = None
    lasts: Any = None
    # What callbacks are shown: a regressor's y in its own units, or the encoded label.
    shown: Any = None
    # Which of several targets were not measured, if any. Their ``value`` is 0.
    is_missing: Any = None

    def map(self, function: Callable[[Any], Any]) -> "Observation":
        """Apply a function to each part that is not None."""
        return Observation(*[None if part is None else function(part) for part in self])

    def like(self, other: "Observation") -> "Observation":
        """Add the optional parts that ``other`` has, with neutral values."""
        result = self
        if result.lower is None and other.lower is not None:
            result = result._replace(lower=result.value, upper=result.value)
        if result.entry is None and other.entry is not None:
            lasts = None if result.explains is None else result.explains | True
            result = result._replace(
                entry=result.value.double() * 0 - np.inf, lasts=lasts
            )
        if result.is_missing is None and other.is_missing is not None:
            result = result._replace(is_missing=result.value.isnan())
        return result

    def masked(self, values: Any) -> Any:
        """Return values for each target, with 0 for those that were not measured."""
        return values if self.is_missing is None else values * ~self.is_missing

    def columns(self, weights: Array) -> Iterator[tuple[Array, Array]]:
        """Yield each target's measured values and their weights, from arrays."""
        for j, values in enumerate(self.value.T):
            if self.is_missing is None or self.is_missing[:, j].all():
                yield values, weights
            else:
                yield values[~self.is_missing[:, j]], weights[~self.is_missing[:, j]]

    def plain(self) -> "Observation":
        """Return the rows without their exposure and their entry."""
        return Observation(
            *self[:3], explains=self.explains, is_missing=self.is_missing
        )

    def reaching_entry(self) -> "Observation":
        """Return the observation that y is at least ``entry``, from tensors."""
        zeros = self.entry.new_zeros(self.entry.shape)
        return Observation(zeros, self.entry, zeros + np.inf, explains=self.lasts)

    def cut(self, rows: slice) -> "Observation":
        """Return some rows of the tensors."""
        return self.map(lambda part: part[..., rows])


def typical_values(lower: Array, upper: Array) -> Array:
    """Return each interval's middle, its one finite end, or 0 if it has none."""
    ends = np.stack([lower, upper])
    is_finite = np.isfinite(ends)
    return np.where(is_finite, ends, 0).sum(axis=0) / np.maximum(
        is_finite.sum(axis=0), 1
    )
