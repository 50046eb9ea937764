"""From users' shapes to chunks of rows and back."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._utils.arrays import (
    Array,
)
from sklearn_mlp_mdn.distributions._arguments import (
    check_points,
    check_row_levels,
)
from sklearn_mlp_mdn.distributions._joint import N_DRAWS
from sklearn_mlp_mdn.distributions._primitives import Primitives

# Points per row, for the size of chunks, of the queries that search or integrate.
SEARCH_COST, INTEGRAL_COST = 4, 128


class Shapes(Primitives):
    """Runs the primitives on checked arguments, a few rows at a time."""

    @property
    def y_shape(self) -> tuple[int, ...]:
        """The shape of one observation for each row: (n,) or (n, d)."""
        return (len(self), self.n_targets) if self._is_vector else (len(self),)

    def _shaped(self, values: Array) -> Array:
        """Drop the last axis, that of the targets, if y has none."""
        return values if self._is_vector else values[..., 0]

    def _per_target(
        self, function: Callable[[Self, Array], Array], points: Array, cost: int = 4
    ) -> Array:
        """Apply a function of ``(m, rows)`` to points ``(m, n, d)``, for (n, m, d)."""
        result = np.empty((len(self), len(points), self.n_targets))
        for rows, part in self._chunks(cost * len(points)):
            for j in range(self.n_targets):
                result[rows, :, j] = function(part._target(j), points[:, rows, j]).T
        return self._shaped(result)

    @property
    def _crps_cost(self) -> int:
        return INTEGRAL_COST

    @property
    def _level_set_cost(self) -> int:
        return SEARCH_COST if self.n_targets == 1 else N_DRAWS

    def _steps(self) -> Array:
        """Return each row's step, or 0 where it has none."""
        return np.full(len(self), self.step or 0.0)

    def _at_values(self, method: str, y: ArrayLike, cost: int = 4) -> Array:
        points, has_points = check_points(y, len(self), self.n_targets, self._is_vector)
        result = self._per_target(lambda one, y: getattr(one, method)(y), points, cost)
        return result if has_points else result[:, 0]

    def _jointly(self, method: str, y: ArrayLike) -> Array:
        points, has_points = check_points(y, len(self), self.n_targets, self._is_vector)
        result = np.empty((len(self), len(points)))
        for rows, part in self._chunks(4 * len(points)):  # With its temporaries.
            result[rows] = getattr(part, method)(points[:, rows]).T
        return result if has_points else result[:, 0]

    def _at_levels(
        self,
        function: Callable[[Self, Array], Array],
        q: ArrayLike,
        name: str,
        direction: int = 1,
    ) -> Array:
        levels, has_levels = check_row_levels(q, name, len(self))

        def in_order(one: Self, q: Array) -> Array:
            # Rounding must not let two close quantiles cross.
            values, order = function(one, q), np.argsort(direction * q, axis=0)
            if len(q) > 1:
                ordered = np.fmax.accumulate(np.take_along_axis(values, order, 0))
                np.put_along_axis(values, order, ordered, 0)
            return values

        shape = (*levels.shape, self.n_targets)
        result = self._per_target(in_order, np.broadcast_to(levels[..., None], shape))
        return result if has_levels else result[:, 0]

    def _per_row(self, function: Callable[[Self], Array], cost: int) -> Array:
        result = np.empty(len(self))
        for rows, part in self._chunks(cost):
            result[rows] = function(part)
        return result
