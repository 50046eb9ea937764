"""Scale numbers, fill missing values, and turn categories into inputs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data import dates, drift
from sklearn_mlp_mdn._data.drift import Profile
from sklearn_mlp_mdn._data.effects import Effects
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.sentinels import find_onsets, find_sentinels, is_sentinel
from sklearn_mlp_mdn._data.tables import Matrix, dense_columns, take_rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks, sample_positions
from sklearn_mlp_mdn._utils.moments import (
    center_and_spread,
    pooled_moments,
    weighted_quantile,
)


def _parts(matrix: Matrix, rows: Array) -> Iterator[Array]:
    """Yield these rows as dense chunks, in bounded memory."""
    for part in chunks(len(rows), matrix.shape[1]):
        yield take_rows(matrix, rows[part])


def _sample(rows: Array, n_columns: int) -> Array:
    size = max(recipe.MIN_SAMPLE_ROWS, recipe.SAMPLE_VALUES // n_columns)
    return rows[sample_positions(len(rows), size)]


def _median(values: Array, weights: Array) -> float:
    """Return the midpoint of the lower and the upper weighted median."""
    lower, upper = (s * weighted_quantile(s * values, weights, 0.5) for s in (1, -1))
    return float(lower / 2 + upper / 2)


def _one_hot_codes(schema: Schema, profile: Profile, stream: bool) -> Array:
    """Return a (column number, code) pair for each one-hot input."""
    pairs = []
    for j, levels in schema.levels.items():
        if j not in schema.many:
            codes = range(levels.unseen if stream else int(profile.greatest[j]) + 1)
            # No row has the code -1, so a constant column has no effect.
            varies = stream or profile.half_range[j]
            pairs += [(j, code) for code in (codes if varies else [-1])]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class Encoder:
    """Turns rows of the schema's matrix into the network's inputs.

    In order, those are the cycles of dates, the continuous columns, two-valued columns,
    indicators of missing values and of sentinels, one-hot codes, and the effects of
    levels.
    """

    # The column of each numeric input. A date is listed once more for each cycle input.
    numeric: Array
    n_continuous: int
    center: Array
    scale: Array  # Infinite for a column that has been constant: its input is 0.
    fill: Array
    compress: bool
    with_gaps: Array  # Column numbers.
    coded: Array  # One (column number, code) pair for each one-hot input.
    with_sentinel: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    sentinels: Array = field(default_factory=lambda: np.zeros(0))  # One for each.
    # Where each sentinel's indicator starts to rise. None: it is either 0 or 1.
    onsets: Array | None = None
    # How many values each centre and scale are estimated from. None: they never change.
    n_values: Array | None = None
    profile: Profile | None = None
    effects: Effects | None = None
    # The codes of the cycle inputs, which are the first of ``numeric``. None: no dates.
    cycles: Array | None = None
    # The limit of each sentinel's indicator. None: 1. That of an outermost one is
    # higher, so that the trend towards it goes on beyond it.
    max_shares: Array | None = None

    @property
    def n_inputs(self) -> int:
        parts = self.numeric, self.with_gaps, self.sentinels, self.coded
        return sum(map(len, parts)) + (self.effects.n_inputs if self.effects else 0)

    @cached_property
    def sources(self) -> Array:
        """The number of the column that each input is made from."""
        parts = [self.numeric, self.with_gaps, self.with_sentinel, self.coded[:, 0]]
        if effects := self.effects:
            parts.append(np.repeat(effects.columns, [s.n_inputs for s in effects.sums]))
        return np.concatenate(parts)

    @classmethod
    def learn(
        cls,
        schema: Schema,
        matrix: Matrix,
        rows: Array,
        weights: Array,
        *,
        standardize: bool,
        compress: bool,
        stream: bool = False,
        ignored: int | None = None,
        ordered: Collection[int] = (),
    ) -> Self:
        """Learn from ``rows``. ``weights`` has one entry for each row of the matrix.

        The ``ordered`` columns keep their order, and so have no sentinels or cycles.
        """
        profile = Profile.survey(schema, _parts(matrix, rows))
        numeric = schema.numeric[schema.numeric != ignored]
        sample = _sample(rows, matrix.shape[1])
        center = np.nan_to_num(profile.least[numeric])
        scale, fill = np.full(len(numeric), np.inf), center.copy()
        # A stream may yet bring any values to a column that has shown few.
        n_values = profile.n_rows - profile.n_missing[numeric]
        varies = profile.half_range[numeric] > 0
        is_open = stream & (~varies | (n_values < recipe.SETTLED_VALUES))
        is_flag = ~is_open
        with_sentinel: list[int] = []
        sentinels: list[float] = []  # Those of a column go from the outside in.
        onsets: list[float] = []
        max_shares: list[float] = []
        columns = dense_columns(matrix[sample], numeric[varies])
        for i, values in zip(np.flatnonzero(varies), columns, strict=True):
            j, usual = numeric[i], ~np.isnan(values)
            ends = profile.least[j], profile.greatest[j]
            is_flag[i] &= np.isin(values[usual], ends).all()
            if standardize and not is_flag[i] and j not in ordered:
                found = find_sentinels(values[usual])
                if len(found):
                    usual &= ~is_sentinel(values[:, None], found).any(axis=1)
                    found = found[np.argsort(np.abs(found - values[usual][0]))[::-1]]
                    with_sentinel += [j] * len(found)
                    sentinels.extend(found)
                    onsets.extend(find_onsets(found, values[usual]))
                    is_inner = np.isin(found, onsets[-len(found) :])
                    max_shares.extend(np.where(is_inner, 1, frozen.LINEAR_RANGE))
            spread = 0.0
            if usual.any():
                values, usual_weights = values[usual], weights[sample][usual]
                center[i], spread = center_and_spread(values, usual_weights)
                fill[i] = _median(values, usual_weights)
                # Scaled by its standard deviation, a mostly constant column would give
                # huge inputs.
                if len(offsets := np.abs(values - fill[i])[values != fill[i]]):
                    spread = max(spread, np.median(offsets) / 2)
            scale[i] = profile.half_range[j] if is_flag[i] or not spread else spread
        if not standardize:
            is_raw = ~np.isin(numeric, schema.dates)
            center[is_raw], scale[is_raw & varies] = 0.0, 1.0
        dated = [j for j in schema.dates if j not in ordered]
        seconds = matrix[rows[:, None], dated] if dated else np.empty((0, 0))
        cycles = [
            (np.searchsorted(numeric, j), code)
            for i, j in enumerate(dated)
            for code in dates.choose_cycles(seconds[:, i], seconds[:, :i], stream)
        ]
        repeated, codes = np.array(cycles, np.intp).reshape(-1, 2).T
        order = np.append(repeated, np.argsort(is_flag, kind="stable"))
        has_gaps = (profile.n_missing[numeric] > 0) & ((n_values > 0) | stream)
        encoder = cls(
            numeric[order],
            int((~is_flag).sum()) + len(codes),
            center[order],
            scale[order],
            fill[order],
            standardize and compress,
            numeric[has_gaps],
            _one_hot_codes(schema, profile, stream),
            np.array(with_sentinel, np.intp),
            np.array(sentinels),
            np.array(onsets),
            np.where(is_open | ~varies, n_values, recipe.SETTLED_VALUES)[order],
            cycles=codes if cycles else None,
            max_shares=np.array(max_shares),
        )
        if sentinels:
            profile = encoder._survey(schema, matrix, rows)
        n_unseen, n_twice = profile.n_unseen.copy(), np.zeros_like(profile.n_unseen)
        # Good-Turing: the share of singleton levels estimates that of unseen ones. And
        # that of levels with two rows estimates how often a pooled singleton recurs.
        for j in schema.levels if len(rows) >= recipe.MIN_ROWS_FOR_IDENTIFIER else ():
            counts = np.bincount(matrix[rows, j].astype(np.intp))
            n_unseen[j] += (counts == 1).sum()
            n_twice[j] = 0 if stream or j in schema.many else counts[counts == 2].sum()
        profile = replace(profile, n_unseen=n_unseen, n_nearly_pooled=n_twice)
        return replace(encoder, profile=profile)

    def _survey(self, schema: Schema, matrix: Matrix, rows: Array) -> Profile:
        """Return the profile of these rows, without their sentinels."""
        return Profile.survey(schema, map(self._usual, _parts(matrix, rows)))

    def sentinel_onsets(self) -> Iterator[tuple[int, float]]:
        """Yield each sentinel's column and onset, from the outside in."""
        onsets = self.sentinels if self.onsets is None else self.onsets
        return zip(self.with_sentinel.tolist(), onsets.tolist(), strict=True)

    def _sentinel_shares(self, values: Array) -> Array:
        """Return ``(rows, sentinels)`` indicators: 0 at an onset, 1 at its sentinel."""
        cells = values[:, self.with_sentinel]
        is_exact = is_sentinel(cells, self.sentinels)
        if self.onsets is None:
            return is_exact
        shares = (cells - self.onsets) / (self.sentinels - self.onsets)
        limit = 1 if self.max_shares is None else self.max_shares
        return np.where(is_exact, 1, np.nan_to_num(shares).clip(0, limit))

    def _usual(self, values: Array) -> Array:
        """Move values towards the fill value as they near a sentinel, in place."""
        shares = self._sentinel_shares(values).T
        for (j, onset), share in zip(self.sentinel_onsets(), shares, strict=True):
            blend = (1 - share) * onset + share * self.fill[self.numeric == j][0]
            values[:, j] = np.where(share > 0, blend, values[:, j])
        return values

    def extended(
        self,
        schema: Schema,
        matrix: Matrix,
        rows: Array,
        weights: Array,
        *,
        standardize: bool,
    ) -> Self:
        """Return the encoder for more training, on ``rows``.

        The centre and scale are updated for a column that has been constant, or has had
        few values. All else stays as the network learnt it.
        """
        if self.profile is None or self.n_values is None:
            return self
        profile = self.profile + self._survey(schema, matrix, rows)
        numeric, half_range = self.numeric, profile.half_range[self.numeric]
        is_constant = half_range == 0
        center, scale = self.center.copy(), self.scale.copy()
        fill = np.where(is_constant, np.nan_to_num(profile.least[numeric]), self.fill)
        n_present = profile.n_rows - profile.n_missing[numeric]
        n_values = np.where(is_constant, n_present, self.n_values)
        moving = np.flatnonzero(
            ~is_constant & (np.isinf(scale) | (n_values < recipe.SETTLED_VALUES))
        )
        sample = _sample(rows, matrix.shape[1])
        columns = dense_columns(matrix[sample], numeric[moving])
        for i, values in zip(moving, columns, strict=True):
            j = numeric[i]
            codes = self.sentinels[self.with_sentinel == j]
            usual = ~(
                np.isnan(values) | is_sentinel(values[:, None], codes).any(axis=1)
            )
            if not len(values := values[usual]):
                continue
            is_scaled = standardize or j in schema.dates
            earlier = center[i] if is_scaled else fill[i], scale[i]
            if np.isinf(scale[i]):  # However long it was constant, that counts once.
                n_values[i], earlier = min(n_values[i], 1), (fill[i], 0.0)
            n_values[i] += len(values)
            later = center_and_spread(values, weights[sample][usual])
            fill[i], spread = pooled_moments(earlier, later, len(values) / n_values[i])
            ends = profile.least[j], profile.greatest[j]
            if not spread or (
                len(values) >= recipe.SETTLED_VALUES and np.isin(values, ends).all()
            ):
                spread = half_range[i]
            center[i], scale[i] = (fill[i], spread) if is_scaled else (0.0, 1.0)
        return replace(
            self,
            center=center,
            scale=scale,
            fill=fill,
            n_values=n_values,
            profile=profile,
        )

    def _scaled(self, values: Array) -> Array:
        """Return the imputed and standardised ``numeric`` columns of some rows."""
        if len(self.sentinels):
            values = self._usual(values.copy())
        inputs = values.take(self.numeric, axis=1)
        np.copyto(inputs, self.fill, where=np.isnan(inputs))
        inputs -= self.center
        inputs /= self.scale
        if self.compress:
            extreme = np.abs(inputs) > frozen.LINEAR_RANGE
            if extreme.any():
                excess = np.minimum(np.abs(inputs[extreme]) - frozen.LINEAR_RANGE, 1e30)
                inputs[extreme] = np.copysign(
                    frozen.LINEAR_RANGE + np.log1p(excess), inputs[extreme]
                )
        return inputs

    def encode(self, matrix: Matrix, rows: slice | Array) -> Array:
        """Return the ``(rows, n_inputs)`` inputs for some rows, in float64."""
        values = take_rows(matrix, rows)
        parts = [self._scaled(values)]
        if self.cycles is not None:
            first = slice(len(self.cycles))
            seconds = values[:, self.numeric[first]]
            parts[0][:, first] = dates.cycle_inputs(seconds, self.cycles)
        if len(self.with_gaps):
            parts.append(np.isnan(values[:, self.with_gaps]))
        if len(self.sentinels):
            parts.append(self._sentinel_shares(values))
        if len(self.coded):
            parts.append(values[:, self.coded[:, 0]] == self.coded[:, 1])
        if self.effects:
            parts.append(self.effects.inputs(values[:, self.effects.columns]))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def check_drift(
        self,
        schema: Schema,
        matrix: Matrix,
        names: Any,
        validation: bool = False,
        idle: Collection[int] = (),
    ) -> bool:
        """Warn, once, of the columns that are unlike training's.

        Return whether the rows are known to differ from the training rows: by such a
        column, or by being a forecast, which deserves no warning.
        """
        profile, n_rows = self.profile, matrix.shape[0]
        if profile is None:
            return False
        size = min(drift.MAX_ROWS, max(32, recipe.SAMPLE_VALUES // matrix.shape[1]))
        values = take_rows(matrix, sample_positions(n_rows, size))
        is_forecast = any(
            np.mean(values[:, j] > profile.greatest[j]) > drift.EXCESS
            for j in schema.dates
        )
        if n_rows >= drift.MIN_ROWS or validation or profile.is_absurd(values).any():
            found = profile.find_drift(schema, self._usual(values), idle)
            for ignored in np.setdiff1d(schema.numeric, self.numeric):
                found.pop(ignored, None)
            if found:
                drift.warn_of_drift(found, names, validation)
                return True
        return is_forecast
