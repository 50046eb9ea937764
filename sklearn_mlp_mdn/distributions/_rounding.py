"""The arithmetic of y rounded to the multiples of a step."""

from collections.abc import Sequence
from numbers import Real
from typing import Self

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._derived import Derived, Wrapper
from sklearn_mlp_mdn.distributions._family import RowIndex
from sklearn_mlp_mdn.distributions._grid import before, in_steps, multiples, settle
from sklearn_mlp_mdn.distributions._integrals import Detail, Function

# A mean is summed value by value if so few lie between the tails of this probability.
MAX_SUMMED, SUMMED_TAIL = 512, 1e-18


class Rounding(Wrapper):
    """A multiple v of ``step`` takes in ``v - step / 2 <= y < v + step / 2``."""

    step: float

    def __init__(self, base: Derived, step: float) -> None:
        if not isinstance(step, Real) or not 0 < float(step) < np.inf:
            raise ValueError(f"step must be a positive number; got {step!r}.")
        self._base, self.step = base, float(step)
        self._is_vector, self._n_members = base._is_vector, base._n_members

    def __repr__(self) -> str:
        return f"{self._base!r}.rounded({self.step:g})"

    def _take(self, rows: RowIndex) -> Self:
        return type(self)(self._base._take(rows), self.step)

    def _target(self, j: int) -> Self:
        return type(self)(self._base._target(j), self.step)

    def _reweighted(self, shares: Array) -> Self:
        return type(self)(self._base._reweighted(shares), self.step)

    def _member_shares(self) -> Array:
        return self._base._member_shares()

    def _spikes(self) -> Array:
        return self._round(self._base._spikes())

    def _round(self, y: Array) -> Array:
        halves = 2 * y / self.step
        if self._base.step or len(self._base.point_masses):  # Ties have a probability.
            halves = in_steps(y, self.step / 2)
        return multiples(np.floor((halves + 1) / 2), self.step)

    def _last_of(self, y: Array) -> Array:
        """Return the base's greatest value that rounds to at most y."""
        tie = multiples(np.floor(in_steps(y, self.step)) + 0.5, self.step)
        return before(tie, self._base.step)

    def _log_between(self, lower: Array, upper: Array) -> Array:
        return self._base._log_between(self._last_of(lower), self._last_of(upper))

    def _logpdf(self, y: Array) -> Array:
        count = in_steps(y, self.step)
        ties = (multiples(count + half, self.step) for half in (-0.5, 0.5))
        logs = self._base._log_between(*(before(tie, self._base.step) for tie in ties))
        return np.where(count == np.floor(count), logs, -np.inf)

    def _cdf(self, y: Array) -> Array:
        return self._base._cdf(self._last_of(y))

    def _sf(self, y: Array) -> Array:
        return self._base._sf(self._last_of(y))

    def _ppf(self, q: Array) -> Array:
        y = self._round(self._base._ppf(q))
        return np.where(q % 1 > 0, settle(y, self.step, lambda y: self._cdf(y) >= q), y)

    def _isf(self, q: Array) -> Array:
        y = self._round(self._base._isf(q))
        return np.where(q % 1 > 0, settle(y, self.step, lambda y: self._sf(y) <= q), y)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._round(self._base._draw(count, rng))

    def _expect(
        self, function: Function, lower: Array, upper: Array, detail: Detail
    ) -> Array:
        def rounded(y: Array, rows: Array) -> Array:
            return function(self._round(y), rows)

        if self._base.step:  # Not every multiple of the step need be possible.
            first, last = self._last_of(lower), self._last_of(upper)
            return self._base._expect(rounded, first, last, detail)
        # A heavy tail reaches further than steps can be counted; there the base sums.
        limit = np.full(len(self), 2**36 * self.step)
        start, stop = (np.clip(end, -limit, limit) for end in (lower, upper))
        total = super()._expect(function, start, stop, detail)
        for ends in (lower, np.fmin(upper, start)), (np.fmax(lower, stop), upper):
            first, last = map(self._last_of, ends)
            if (self._base._between(first, last)[0] > 0).any():
                tail = self._base._expect(rounded, first, np.fmax(first, last), detail)
                with np.errstate(invalid="ignore"):
                    total += tail
        return total

    def _partial_mean(self, lower: Array, upper: Array) -> Array:
        if self._base.step or len(self._base.point_masses):
            return super()._partial_mean(lower, upper)
        tails = np.full(len(self), SUMMED_TAIL)
        ends = self._base._ppf(tails), self._base._isf(tails)
        first, last = (in_steps(self._round(end), self.step) for end in ends)
        # A range that lies far in a tail may be all that a truncated y has left.
        is_summed = self._between(lower, upper)[0] > 1e12 * SUMMED_TAIL
        first = np.maximum(first, np.floor(in_steps(lower, self.step)) + 1)
        last = np.minimum(last, np.floor(in_steps(upper, self.step)))
        with np.errstate(invalid="ignore"):
            is_summed &= last - first < MAX_SUMMED
            counts = np.where(is_summed, last - first + 1, 0).clip(min=0).astype(int)
        rows = np.repeat(np.arange(len(self)), counts)
        offsets = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        values = first[rows] + offsets
        edges = (self.step * (values + half) for half in (-0.5, 0.5))
        masses, _ = self._base._take(rows)._between(*edges)
        total = self.step * np.bincount(rows, values * masses, len(self))
        if len(rest := np.flatnonzero(~is_summed)):
            total[rest] = Derived._partial_mean(
                self._take(rest), lower[rest], upper[rest]
            )
        return total

    def _knots(self) -> Array:
        # A narrow peak's neighbours show that it rises and falls.
        counts = in_steps(self._round(self._base._knots()), self.step)
        counts = np.sort(np.concatenate([counts - 1, counts]), axis=0)
        return multiples(counts, self.step)

    def _joined(self, others: Sequence[Self]) -> Self | None:
        bases = [other._base for other in others]
        if any(
            o.step != self.step or type(o._base) is not type(self._base) for o in others
        ):
            return None
        joined = self._base._joined(bases)
        return None if joined is None else type(self)(joined, self.step)
