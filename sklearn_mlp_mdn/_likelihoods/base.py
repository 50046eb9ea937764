"""What a likelihood is, and what it observes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn._network import HeadLayout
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


class Likelihood(ABC):
    """Gives meaning to the head's ``outputs``, of shape ``(members, n_outputs, rows)``.

    A member axis of length 1 broadcasts, in the outputs or in the observation.
    """

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """How many numbers the head gives for each row."""

    @property
    def layout(self) -> HeadLayout | None:
        """Where the outputs locate the encoded y, if they do.

        Without this there is no polynomial, and beyond the training inputs the
        prediction stays level.
        """
        return None

    @abstractmethod
    def encode(self, y: Array) -> Observation:
        """Return y as ``log_prob`` takes it, or raise if it is outside the support."""

    def log_jacobian(self, y: Array) -> Array:
        """Return what turns each row's ``log_prob`` into a log density in y's units."""
        return np.zeros(len(y))

    @abstractmethod
    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        """Return one row of outputs that describes all the rows, ignoring X."""

    @abstractmethod
    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Return each row's log-probability, of shape ``(members, rows)``."""

    @abstractmethod
    def distribution(self, outputs: Tensor) -> Any:
        """Return the prediction, from outputs in float64 on the CPU.

        For a regressor it is a ``Distribution`` of y that pools the members.
        """
