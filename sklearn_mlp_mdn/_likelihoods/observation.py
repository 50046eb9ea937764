"""What a likelihood is told about each row's y."""

from collections.abc import Callable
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
    # For counts: the logarithm of what multiplies the mean. It comes from X.
    log_exposure: Any = None
    # With point masses: which of them, and last the base, can give rise to the row.
    explains: Any = None

    def map(self, function: Callable[[Any], Any]) -> "Observation":
        """Apply a function to each part that is there."""
        return Observation(*[None if part is None else function(part) for part in self])

    def with_ends(self) -> "Observation":
        """Give exact tensors the intervals that say so."""
        if self.lower is not None:
            return self
        return self._replace(lower=self.value, upper=self.value)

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
