"""Scale numbers, fill their gaps, and turn categories into inputs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sklearn_mlp_mdn._data import drift
from sklearn_mlp_mdn._data.drift import Profile
from sklearn_mlp_mdn._data.effects import Effects
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.sentinels import find_onsets, find_sentinels, is_sentinel
from sklearn_mlp_mdn._data.suspects import MIN_ROWS_FOR_IDENTIFIER
from sklearn_mlp_mdn._data.tables import Matrix, dense_columns, take_rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks, some_of
from sklearn_mlp_mdn._utils.moments import (
    center_and_spread,
    pooled_moments,
    weighted_quantile,
)

# Centres and spreads come from a sample of about this many values, or of these rows.
SAMPLE_VALUES, MIN_SAMPLE_ROWS = 2**19, 5000
# Beyond this many standard deviations an input grows only logarithmically.
LINEAR_RANGE = 4.0
# In a stream, a column's centre and scale go on moving until it has this many values.
SETTLED = 100


def _parts(matrix: Matrix, rows: Array) -> Iterator[Array]:
    for part in chunks(len(rows), matrix.shape[1]):
        yield take_rows(matrix, rows[part])


def _sample(rows: Array, n_columns: int) -> Array:
    size = max(MIN_SAMPLE_ROWS, SAMPLE_VALUES // n_columns)
    return rows[some_of(len(rows), size)]


def _median(values: Array, weights: Array) -> float:
    """The middle of the least and the greatest median, as NumPy has it."""
    lower, upper = (s * weighted_quantile(s * values, weights, 0.5) for s in (1, -1))
    return float(lower / 2 + upper / 2)


def _one_hot_codes(schema: Schema, profile: Profile, stream: bool) -> Array:
    """Return a (column number, code) pair for each one-hot input."""
    pairs = []
    for j, levels in schema.levels.items():
        if j in schema.many:
            continue
        if stream:
            codes = list(range(levels.unseen))
        elif profile.half_range[j]:
            codes = list(range(int(profile.greatest[j]) + 1))
        else:
            codes = [-1]  # No row has this code, so the column has no effect.
        pairs += [(j, code) for code in codes]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class Encoder:
    """Makes the network's inputs.

    In order, those are the continuous columns, flags, "was missing", "was a sentinel",
    one-hot codes, and the effects of levels.
    """

    numeric: Array  # Column numbers; those with more than two values come first.
    n_continuous: int
    center: Array
    scale: Array  # Infinite for a column that has been constant: its input is 0.
    fill: Array
    compress: bool
    with_gaps: Array  # Column numbers.
    coded: Array  # One (column number, code) pair for each one-hot input.
    with_sentinel: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    sentinels: Array = field(default_factory=lambda: np.zeros(0))  # One for each.
    # Where each begins to count. None: only its own value does.
    onsets: Array | None = None
    # How many values each centre and scale rest on. None: they never change.
    n_values: Array | None = None
    profile: Profile | None = None
    effects: Effects | None = None
    # For each of ``numeric``, the cycle of a date that it stands for, if any does.
    cycles: Array | None = None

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

        The ``ordered`` columns keep their order, and so have no sentinels.
        """
        profile = Profile.survey(schema, _parts(matrix, rows))
        numeric = schema.numeric[schema.numeric != ignored]
        sample = _sample(rows, matrix.shape[1])
        center = np.nan_to_num(profile.least[numeric])
        scale, fill = np.full(len(numeric), np.inf), center.copy()
        # A stream may yet bring any values to a column that has shown few.
        n_values = profile.n_rows - profile.n_missing[numeric]
        varies = profile.half_range[numeric] > 0
        is_open = stream & (~varies | (n_values < SETTLED))
        is_flag = ~is_open
        sentinels: list[tuple[int, float, float]] = []
        columns = dense_columns(matrix[sample], numeric[varies])
        for i, values in zip(np.flatnonzero(varies), columns, strict=True):
            j, usual = numeric[i], ~np.isnan(values)
            ends = profile.least[j], profile.greatest[j]
            is_flag[i] &= np.isin(values[usual], ends).all()
            if standardize and not is_flag[i] and j not in ordered:
                found = find_sentinels(values[usual])
                if len(found):
                    usual &= ~is_sentinel(values[:, None], found).any(axis=1)
                    onsets = find_onsets(found, values[usual])
                    inside_out = np.argsort(np.abs(found - values[usual][0]))
                    sentinels += [(j, found[k], onsets[k]) for k in inside_out[::-1]]
            spread = 0.0
            if usual.any():
                own_weights = weights[sample][usual]
                center[i], spread = center_and_spread(values[usual], own_weights)
                fill[i] = _median(values[usual], own_weights)
                # By its standard deviation, a rare word or flag would be a huge input.
                if len(offsets := np.abs(values[usual] - fill[i])) and offsets.any():
                    spread = max(spread, np.median(offsets[offsets > 0]) / 2)
            scale[i] = profile.half_range[j] if is_flag[i] or not spread else spread
        if not standardize:
            center[:], scale[varies] = 0.0, 1.0
        order = np.argsort(is_flag, kind="stable")
        has_gaps = (profile.n_missing[numeric] > 0) & ((n_values > 0) | stream)
        encoder = cls(
            numeric[order],
            int((~is_flag).sum()),
            center[order],
            scale[order],
            fill[order],
            standardize and compress,
            numeric[has_gaps],
            _one_hot_codes(schema, profile, stream),
            np.array([j for j, _, _ in sentinels], np.intp),
            np.array([sentinel for _, sentinel, _ in sentinels]),
            np.array([onset for _, _, onset in sentinels]),
            np.where(is_open | ~varies, n_values, SETTLED)[order],
        )
        if sentinels:
            profile = encoder._survey(schema, matrix, rows)
        n_unseen = profile.n_unseen.copy()
        # New rows have a new level about as often as these have one to themselves.
        for j in schema.levels if len(rows) >= MIN_ROWS_FOR_IDENTIFIER else ():
            n_unseen[j] += (np.bincount(matrix[rows, j].astype(np.intp)) == 1).sum()
        return replace(encoder, profile=replace(profile, n_unseen=n_unseen))

    def _survey(self, schema: Schema, matrix: Matrix, rows: Array) -> Profile:
        return Profile.survey(schema, map(self._usual, _parts(matrix, rows)))

    def sentinel_onsets(self) -> Iterator[tuple[int, float]]:
        """Yield each sentinel's column and onset, from the outside in."""
        onsets = self.sentinels if self.onsets is None else self.onsets
        return zip(self.with_sentinel.tolist(), onsets.tolist(), strict=True)

    def _sentinel_shares(self, values: Array) -> Array:
        """Return how far each row has come from each onset to its sentinel."""
        own = values[:, self.with_sentinel]
        if self.onsets is None:
            return is_sentinel(own, self.sentinels)
        shares = (own - self.onsets) / (self.sentinels - self.onsets)
        return np.where(
            is_sentinel(own, self.sentinels), 1, np.nan_to_num(shares).clip(0, 1)
        )

    def _usual(self, values: Array) -> Array:
        """Move values towards what fills a gap as they near a sentinel, in place."""
        shares = self._sentinel_shares(values).T
        for (j, onset), share in zip(self.sentinel_onsets(), shares, strict=True):
            blend = (1 - share) * onset + share * self.fill[self.numeric == j]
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

        A column that was constant comes to life once it varies, and a scale that rests
        on few values takes in the new ones. All else stays as the network learnt it.
        """
        if self.profile is None or self.n_values is None:
            return self
        profile = self.profile + self._survey(schema, matrix, rows)
        center, scale, fill = self.center.copy(), self.scale.copy(), self.fill.copy()
        n_values, half_range = self.n_values.copy(), profile.half_range[self.numeric]
        is_constant = half_range == 0
        fill[is_constant] = np.nan_to_num(profile.least[self.numeric[is_constant]])
        n_values[is_constant] = (profile.n_rows - profile.n_missing)[
            self.numeric[is_constant]
        ]
        moving = np.flatnonzero(~is_constant & (np.isinf(scale) | (n_values < SETTLED)))
        sample = _sample(rows, matrix.shape[1])
        columns = dense_columns(matrix[sample], self.numeric[moving])
        for i, values in zip(moving, columns, strict=True):
            usual = ~np.isnan(values)
            for sentinel in self.sentinels[self.with_sentinel == self.numeric[i]]:
                usual &= ~is_sentinel(values, sentinel)
            if not usual.any():
                continue
            mean, spread = center_and_spread(values[usual], weights[sample][usual])
            old_mean, old_spread = center[i] if standardize else fill[i], scale[i]
            if np.isinf(scale[i]):  # However long it was constant, that counts once.
                n_values[i], old_mean, old_spread = min(n_values[i], 1), fill[i], 0.0
            n_values[i] += usual.sum()
            share = usual.sum() / n_values[i]
            fill[i], pooled = pooled_moments(
                (old_mean, old_spread), (mean, spread), share
            )
            center[i], scale[i] = fill[i], pooled or half_range[i]
            ends = profile.least[self.numeric[i]], profile.greatest[self.numeric[i]]
            if usual.sum() >= SETTLED and np.isin(values[usual], ends).all():
                scale[i] = half_range[i]
            if not standardize:
                center[i], scale[i] = 0.0, 1.0
        return replace(
            self,
            center=center,
            scale=scale,
            fill=fill,
            n_values=n_values,
            profile=profile,
        )

    def _scaled(self, values: Array) -> Array:
        if len(self.sentinels):
            values = self._usual(values.copy())
        inputs = values.take(self.numeric, axis=1)
        np.copyto(inputs, self.fill, where=np.isnan(inputs))
        inputs -= self.center
        inputs /= self.scale
        if self.compress:
            extreme = np.abs(inputs) > LINEAR_RANGE
            if extreme.any():
                excess = np.minimum(np.abs(inputs[extreme]) - LINEAR_RANGE, 1e30)
                inputs[extreme] = np.copysign(
                    LINEAR_RANGE + np.log1p(excess), inputs[extreme]
                )
        return inputs

    def encode(self, matrix: Matrix, rows: slice | Array) -> Array:
        """Return the inputs for some rows, in float64."""
        values = take_rows(matrix, rows)
        parts = [self._scaled(values)]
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
        """Warn, once, of the columns that are unlike training's. Tell if any is."""
        profile, n_rows = self.profile, matrix.shape[0]
        if profile is None or (
            n_rows < drift.MIN_ROWS
            and not validation
            and not profile.is_absurd(take_rows(matrix, slice(None))).any()
        ):
            return False
        size = min(drift.MAX_ROWS, max(32, SAMPLE_VALUES // matrix.shape[1]))
        rows = some_of(n_rows, size)
        values = self._usual(take_rows(matrix, rows))
        found = profile.find_drift(schema, values, idle)
        for ignored in np.setdiff1d(schema.numeric, self.numeric):
            found.pop(ignored, None)
        if found:
            drift.warn_of_drift(found, names, validation)
        return bool(found)
