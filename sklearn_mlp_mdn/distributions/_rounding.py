"""The distribution of y rounded to the multiples of a step."""

from collections.abc import Sequence
from numbers import Real
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import Side, ignore_float_errors
from sklearn_mlp_mdn.distributions._derived import Derived, Wrapper, join
from sklearn_mlp_mdn.distributions._grid import before, in_steps, multiples
from sklearn_mlp_mdn.distributions._integrals import Detail, Function, Moment
from sklearn_mlp_mdn.distributions._primitives import BOTH_SIDES

# A moment is summed value by value if fewer than ``MAX_SUMMED`` values lie between the
# two tails of probability ``SUMMED_TAIL``.
MAX_SUMMED, SUMMED_TAIL = 512, 1e-18


class Rounding(Wrapper):
    """The base rounded to a multiple v where ``v - step / 2 <= y < v + step / 2``."""

    step: float

    def __init__(self, base: Derived, step: float) -> None:
        if not isinstance(step, Real) or not 0 < float(step) < np.inf:
            raise ValueError(f"step must be a positive number; got {step!r}.")
        super().__init__(base)
        self.step = float(step)

    def __repr__(self) -> str:
        return f"{self._base!r}.rounded({self.step:g})"

    def _reweighted(self, shares: Array) -> Self:
        return type(self)(self._base._reweighted(shares), self.step)

    def _member_shares(self) -> Array:
        return self._base._member_shares()

    def _spikes(self) -> Array:
        return self._round(self._base._spikes())

    def _round(self, y: Array) -> Array:
        """Return the nearest multiples of the step; halves go up."""
        halves = 2 * y / self.step
        if not self._base._is_continuous:  # Ties have a probability.
            halves = in_steps(y, self.step / 2)
        return multiples(np.floor((halves + 1) / 2), self.step)

    def _cell_end(self, count: Array) -> Array:
        """Return the base's greatest value that rounds to ``count`` steps."""
        return before(multiples(count + 0.5, self.step), self._base.step)

    def _unrounded(self, y: Array) -> Array:
        """Return the base's greatest value that rounds to at most y."""
        return self._cell_end(np.floor(in_steps(y, self.step)))

    def _log_between(self, lower: Array, upper: Array) -> Array:
        return self._base._log_between(self._unrounded(lower), self._unrounded(upper))

    def _logpdf(self, y: Array) -> Array:
        count = in_steps(y, self.step)
        logs = self._base._log_between(self._cell_end(count - 1), self._cell_end(count))
        return np.where(count == np.floor(count), logs, -np.inf)

    def _tail(self, y: Array, above: Side) -> Array:
        return self._base._tail(self._unrounded(y), above)

    @ignore_float_errors
    def _quantile_with_margin(
        self, q: Array, above: Side
    ) -> tuple[Array, Array | float]:
        unrounded = self._base._quantile(q, above)
        y = self._round(unrounded)
        if not self._base._is_continuous:
            return y, 0.0
        # About the probability between the base's quantile and the nearest tie.
        tie = y + np.copysign(self.step / 2, unrounded - y)
        distance = np.abs(tie - unrounded) - 1e-12 * np.abs(tie)  # Less its rounding.
        return y, np.exp(self._base._logpdf(tie)) * distance

    def _quantile(self, q: Array, above: Side) -> Array:
        return self._corrected(*self._quantile_with_margin(q, above), q, above)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._round(self._base._draw(count, rng))

    @ignore_float_errors
    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        if not (isinstance(function, Moment) and self._base._is_continuous):
            return self._adaptive_sum(function, lower, upper, detail)
        total = self._direct_sum(function, lower, upper)
        if len(rows := np.flatnonzero(np.isnan(total))):
            ends = lower[rows], upper[rows]
            total[rows] = self._take(rows)._adaptive_sum(
                function.take(rows), *ends, detail
            )
        return total

    def _adaptive_sum(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        """Return ``_expect`` for any function and any number of values."""

        def of_rounded(y: Array, rows: Array) -> Array:
            return function(self._round(y), rows)

        if self._base.step:  # Not every multiple of the step need be possible.
            first, last = self._unrounded(lower), self._unrounded(upper)
            return self._base._expect(of_rounded, first, last, detail)
        # The base integrates a heavy tail beyond where steps can be counted.
        limit = np.full(len(self), 2**36 * self.step)
        start, stop = (np.clip(end, -limit, limit) for end in (lower, upper))
        total = super()._expect(function, start, stop, detail)
        for ends in (lower, np.fmin(upper, start)), (np.fmax(lower, stop), upper):
            first, last = map(self._unrounded, ends)
            if (self._base._between(first, last)[0] > 0).any():
                total += self._base._expect(
                    of_rounded, first, np.fmax(first, last), detail
                )
        return total

    def _direct_sum(self, moment: Moment, lower: Array, upper: Array) -> Array:
        """Sum a moment over every likely value; NaN in rows where that is not exact."""
        log_odds = np.log(SUMMED_TAIL) * np.where(BOTH_SIDES, -1, 1)
        ends = self._base._quantiles_at(log_odds.repeat(len(self), axis=1))
        # In steps, the value before the first and the last value.
        ends = in_steps(self._round(ends), self.step) - ~BOTH_SIDES
        start, last = np.clip(
            ends, *np.floor(in_steps(np.stack([lower, upper]), self.step))
        )
        sizes = np.where(last - start <= MAX_SUMMED, last - start + 1, 0).astype(int)
        rows = np.repeat(np.arange(len(self)), sizes)
        offsets = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
        values = self.step * (start[rows] + offsets)
        # Each cell's probability is a difference in the tail on its side of the centre.
        cell_ends = values + self.step / 2
        above = cell_ends > moment.take(rows).center
        tails = self._base._take(rows)._tail(cell_ends, above)
        masses = np.diff(np.where(above, -tails, tails), prepend=0)
        masses += np.diff(above, prepend=False)
        masses *= offsets > 0
        total = np.bincount(rows, masses * moment(values, rows), len(self))
        # The tails that were left out must be negligible beside the probability of the
        # range, which may lie far in a tail, and beside a variance.
        size = np.bincount(rows, masses, len(self))
        if moment.power == 2:
            size = np.minimum(size, total / self.step**2)
        return np.where(size > 1e12 * SUMMED_TAIL, total, np.nan)

    def _knots(self) -> Array:
        # The value before each knot shows whether the probability rises or falls there.
        counts = in_steps(self._round(self._base._knots()), self.step)
        counts = np.sort(np.concatenate([counts - 1, counts]), axis=0)
        return multiples(counts, self.step)

    def _joined(self, others: Sequence[Self]) -> Self | None:
        base = join([dist._base for dist in (self, *others)])
        if base is None or any(other.step != self.step for other in others):
            return None
        return type(self)(base, self.step)
