"""The methods that define a distribution, and their evaluation in chunks of rows.

Five methods are abstract. The others follow from them, and a subclass replaces those
that it can do faster or more exactly.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._arguments import check_points, check_row_levels
from sklearn_mlp_mdn.distributions._arrays import RowIndex, Side
from sklearn_mlp_mdn.distributions._cells import Cells
from sklearn_mlp_mdn.distributions._grid import (
    first_true,
    from_index,
    in_steps,
    multiples,
    to_index,
)
from sklearn_mlp_mdn.distributions._joint import N_DRAWS

Other = TypeVar("Other", bound="Primitives")
# The temporary values for each row and component, which set the size of a chunk: to
# evaluate one point, to search for modes, and to integrate.
POINT_COST, SEARCH_COST, INTEGRAL_COST = 4, 4, 128
# The tail probability at which a fixed rule ends. A float near 1 just resolves it.
LAST_TAIL = 1e-15
# As ``above``, it asks for the lower and the upper tail of arrays ``(2, rows)``.
BOTH_SIDES = np.array([[False], [True]])


def spread_log_odds(count: int, n_rows: int) -> Array:
    """Return log-odds ``(count, n_rows)``, dense near 0 and out to ``LAST_TAIL``."""
    log_odds = np.sinh(np.linspace(-3, 3, count)) / np.sinh(3) * -logit(LAST_TAIL)
    return np.repeat(log_odds[:, None], n_rows, axis=1)


class Primitives(ABC):
    """Methods that take checked arrays, whose last axis is the rows.

    ``points`` have a further axis of targets. Methods that take ``y`` or ``q`` are for
    one target.
    """

    step: float | None = None
    target_names: tuple[str, ...] | None = None
    # What ``logpdf`` gives where y cannot be. It is finite if that was only inferred.
    _log_outside = -np.inf
    # The widths by which scores divide the probabilities of its point masses.
    _cells = Cells()
    # Whether y has an axis of targets, as a column has.
    _is_vector = False
    _n_members = 1

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of rows."""

    @abstractmethod
    def _take(self, rows: RowIndex) -> Self:
        """Return the distribution of some rows."""

    @abstractmethod
    def _logpdf(self, y: Array) -> Array:
        """Return the log density; where y has a probability, the log of that."""

    @abstractmethod
    def _cdf(self, y: Array) -> Array:
        """Return P(Y <= y)."""

    @abstractmethod
    def _ppf(self, q: Array) -> Array:
        """Return the least y with ``_cdf(y) >= q``."""

    @property
    def n_targets(self) -> int:
        """The number of targets, d."""
        return 1

    @property
    def point_masses(self) -> Array:
        """The values that were given a probability of their own, in order."""
        return np.empty(0)

    @property
    def _values_per_row(self) -> int:
        """The size of the temporaries when one point is evaluated for one row."""
        return 1

    def _spikes(self) -> Array:
        """Return the values at which the probability may stand far above the next."""
        return self.point_masses

    def _chunks(self, cost: int = 1) -> Iterator[tuple[RowIndex, Self]]:
        """Yield chunks of rows and their distributions; ``cost`` is values per row."""
        for rows in chunks(len(self), cost * self._values_per_row):
            if rows.stop:
                yield (
                    rows,
                    self if rows.stop - rows.start == len(self) else self._take(rows),
                )

    def _labelled(self, other: Other, targets: Iterable[int] | None = None) -> Other:
        """Return a copy of ``other`` with these targets' names and scoring settings."""
        other, names = copy(other), self.target_names
        if names and targets is not None:
            names = tuple(names[j] for j in targets)
        other.target_names, other._log_outside = names, self._log_outside
        other._cells = self._cells
        return other

    def _target(self, j: int) -> Self:
        """Return one target's distribution."""
        return self

    def _reweighted(self, shares: Array) -> Self:
        """Pool an ensemble's members in these shares, ``(members, rows)``."""
        return self

    def _members(self) -> Iterator[Self]:
        """Yield the distribution of each member of an ensemble."""
        return map(self._reweighted, np.eye(self._n_members)[..., None])

    def _member_shares(self) -> Array:
        """Return the shares in which they are pooled now."""
        return np.ones((1, len(self)))

    def _joined(self, others: Sequence[Self]) -> Self | None:
        """Append the rows of others of this class, if one object can hold them all."""
        return None

    def _sf(self, y: Array) -> Array:
        """Return P(Y > y)."""
        return 1 - self._cdf(y)

    def _isf(self, q: Array) -> Array:
        """Return the least y with ``_sf(y) <= q``."""
        return self._ppf(1 - q)

    def _tail(self, y: Array, above: Side) -> Array:
        """Return ``_sf`` where ``above``, and ``_cdf`` elsewhere."""
        return self._by_side(("_cdf", "_sf"), y, above)

    def _quantile(self, q: Array, above: Side) -> Array:
        """Return ``_isf`` where ``above``, and ``_ppf`` elsewhere."""
        return self._by_side(("_ppf", "_isf"), q, above)

    def _by_side(self, methods: tuple[str, str], values: Array, above: Side) -> Array:
        """Call the first method on values that are not ``above``, else the second."""
        if isinstance(above, bool):
            return getattr(self, methods[above])(values)
        values, above = np.broadcast_arrays(values, above)
        result = np.empty(values.shape)
        for method, at in zip(methods, map(np.nonzero, (~above, above)), strict=True):
            if len(at[0]):
                result[at] = getattr(self._take(at[-1]), method)(values[at])
        return result

    def _reaches(self, y: Array, q: Array, above: Side) -> Array:
        """Tell whether y is at least ``_quantile(q, above)``."""
        tail = self._tail(y, above)
        return np.where(above, tail <= q, tail >= q)

    def _bisect_quantile(
        self, q: Array, above: Side, lower: Array, upper: Array
    ) -> Array:
        """Search for ``_quantile`` from ``lower`` to ``upper``; shapes are (rows,)."""

        def reaches(index: Array, rows: Array) -> Array:
            side = above if isinstance(above, bool) else above[rows]
            return self._take(rows)._reaches(
                from_index(index, self.step), q[rows], side
            )

        ends = to_index(lower, self.step), to_index(upper, self.step)
        return from_index(first_true(reaches, *ends), self.step)

    def _quantile_with_margin(
        self, q: Array, above: Side
    ) -> tuple[Array, Array | float]:
        """Return a quantile, and about how far q is from a jump of the cdf.

        Where that margin is tiny or unknown (0), a discrete quantile may be one step
        off.
        """
        return self._quantile(q, above), 0.0

    @property
    def _is_continuous(self) -> bool:
        """Tell whether no value has a probability of its own."""
        return not (self.step or len(self.point_masses))

    def _has_mass(self, y: Array) -> Array:
        """Tell where ``_logpdf`` is the log of a probability, and not of a density."""
        return bool(self.step) | np.isin(y, self.point_masses)

    def _pmf(self, y: Array) -> Array:
        if not (has_mass := self._has_mass(y)).any():
            return np.zeros(y.shape)
        return np.exp(np.where(has_mass, self._logpdf(y), -np.inf))

    def _between(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Return P(lower < Y <= upper), and the size of the terms that cancel in it."""
        below, above, start = self._cdf(upper), self._sf(lower), self._cdf(lower)
        mass = np.where(below < above, below - start, above - self._sf(upper))
        size = np.where(above == 1 - start, 1, above)  # As ``_sf`` is by default.
        return np.maximum(mass, 0), np.where(below < above, below, size)

    def _joint_logpdf(self, points: Array) -> Array:
        """Return the log density of points ``(..., rows, targets)``."""
        return self._logpdf(points[..., 0])

    def _as_density(self, y: Array) -> tuple[Array, Array]:
        """Return the values at which y is scored, and what to add to their ``logpdf``.

        Between the values of an inferred grid, or of levels, y takes the nearest.
        """
        if self.step:
            if self._log_outside > -np.inf:
                y = multiples(np.rint(in_steps(y, self.step)), self.step)
            return y, np.full(y.shape, -np.log(self.step))
        y, decay = self._cells.nearest_level(y) if self._cells.levels else (y, 0.0)
        return y, -self._cells.log_widths(y) * np.isin(y, self.point_masses) - decay

    def _height(self, points: Array) -> Array:
        """Rank points as highest-density regions do."""
        return self._joint_logpdf(points)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws, ``(count, rows, targets)``."""
        return self._ppf(np.maximum(rng.random((count, len(self))), 2**-54))[..., None]

    def _quantiles_at(self, log_odds: Array) -> Array:
        """Return the quantiles of levels given as log-odds, exact in both tails."""
        return self._quantile(expit(-np.abs(log_odds)), log_odds >= 0)

    def _knots(self) -> Array:
        """Return increasing values, from tail to tail, that resolve the density."""
        return self._quantiles_at(spread_log_odds(65, len(self)))

    def _unbounded(self) -> tuple[Array, Array]:
        """Return the ``lower`` and ``upper`` that leave nothing out."""
        return np.full(len(self), -np.inf), np.full(len(self), np.inf)

    @property
    def y_shape(self) -> tuple[int, ...]:
        """The shape of one observation for each row: (n,) or (n, d)."""
        return (len(self), self.n_targets) if self._is_vector else (len(self),)

    def _shaped(self, values: Array) -> Array:
        """Drop the last axis, that of the targets, if y has none."""
        return values if self._is_vector else values[..., 0]

    def _per_target(
        self,
        function: Callable[[Self, Array], Array],
        points: Array,
        cost: int = POINT_COST,
    ) -> Array:
        """Apply a function of ``(m, rows)`` to points ``(m, n, d)``, for (n, m, d)."""
        result = np.empty((len(self), len(points), self.n_targets))
        for rows, chunk in self._chunks(cost * len(points)):
            for j in range(self.n_targets):
                target = chunk._target(j) if self._is_vector else chunk
                result[rows, :, j] = function(target, points[:, rows, j]).T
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

    def _at_values(self, method: str, y: ArrayLike, cost: int = POINT_COST) -> Array:
        """Check a user's y, and evaluate a method on each target at it."""
        points, has_points = check_points(y, len(self), self.n_targets, self._is_vector)
        result = self._per_target(
            lambda dist, y: getattr(dist, method)(y), points, cost
        )
        return result if has_points else result[:, 0]

    def _jointly(self, method: str, y: ArrayLike) -> Array:
        """Check a user's y, and evaluate a method of all the targets at it."""
        points, has_points = check_points(y, len(self), self.n_targets, self._is_vector)
        result = self._by_chunks(
            lambda rows, chunk: getattr(chunk, method)(points[:, rows]).T,
            POINT_COST * len(points),
            len(points),
        )
        return result if has_points else result[:, 0]

    def _at_levels(
        self,
        method: str,
        q: ArrayLike,
        name: str,
        direction: int = 1,
    ) -> Array:
        """Check a user's levels, and evaluate a method on each target at them.

        The results rise with q or, if ``direction`` is -1, fall.
        """
        levels, has_levels = check_row_levels(q, name, len(self))

        def in_order(dist: Self, q: Array) -> Array:
            # Rounding must not let two close quantiles cross.
            values, keys = getattr(dist, method)(q), direction * q
            if not ((values[1:] >= values[:-1]) & (keys[1:] >= keys[:-1])).all():
                order = np.argsort(keys, axis=0)
                ordered = np.fmax.accumulate(np.take_along_axis(values, order, 0))
                np.put_along_axis(values, order, ordered, 0)
            return values

        shape = (*levels.shape, self.n_targets)
        result = self._per_target(in_order, np.broadcast_to(levels[..., None], shape))
        return result if has_levels else result[:, 0]

    def _by_chunks(
        self, function: Callable[[RowIndex, Self], Array], cost: int, *shape: int
    ) -> Array:
        """Collect ``function(rows, chunk)`` into an array of shape ``(n, *shape)``."""
        result = np.empty((len(self), *shape))
        for rows, chunk in self._chunks(cost):
            result[rows] = function(rows, chunk)
        return result
