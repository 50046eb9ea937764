"""Scale numbers, fill their gaps, and spread categories over one-hot inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer

from sklearn_mlp_mdn._arrays import Array, chunks
from sklearn_mlp_mdn._inputs.schema import Matrix, Schema, take_rows
from sklearn_mlp_mdn._scaling import WILD, center_and_spread

# Centres and spreads come from a sample of about this many values, or of these rows.
SAMPLE_VALUES, MIN_SAMPLE_ROWS = 2**19, 5000
# Beyond this many standard deviations an input grows only logarithmically.
LINEAR_RANGE = 4.0


def _survey(matrix: Matrix, rows: Array) -> tuple[Array, Array, Array]:
    """Return each column's least and greatest value, and whether it has gaps."""
    n_columns = matrix.shape[1]
    least, greatest = np.full(n_columns, np.nan), np.full(n_columns, np.nan)
    has_gaps = np.zeros(n_columns, bool)
    for part in chunks(len(rows), n_columns):
        values = take_rows(matrix, rows[part])
        least = np.fmin(least, np.fmin.reduce(values))
        greatest = np.fmax(greatest, np.fmax.reduce(values))
        has_gaps |= np.isnan(values).any(axis=0)
    return np.nan_to_num(least), np.nan_to_num(greatest), has_gaps


def _dense_columns(sample: Matrix, columns: Array) -> Iterator[Array]:
    sample = sample.tocsc() if sparse.issparse(sample) else sample
    for part in chunks(len(columns), sample.shape[0]):
        yield from take_rows(sample[:, columns[part]], slice(None)).T


@dataclass(frozen=True)
class Encoder:
    """Inputs are, in order: continuous columns, flags, "was missing", one-hot codes."""

    numeric: Array  # Column numbers; those with more than two values come first.
    n_continuous: int
    center: Array
    scale: Array
    fill: Array
    compress: bool
    with_gaps: Array  # Column numbers.
    coded: Array  # One (column number, code) pair for each one-hot input.

    @property
    def n_inputs(self) -> int:
        return len(self.numeric) + len(self.with_gaps) + len(self.coded)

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
    ) -> Self:
        """Learn from ``rows``. ``weights`` has one entry for each row of the matrix."""
        least, greatest, has_gaps = _survey(matrix, rows)
        numeric = np.flatnonzero([known is None for known in schema.categories])
        size = max(MIN_SAMPLE_ROWS, SAMPLE_VALUES // matrix.shape[1])
        if len(rows) > size:
            rows = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
        center, scale, fill = np.zeros((3, len(numeric)))
        is_flag, weights = np.ones(len(numeric), bool), weights[rows]
        for i, values in enumerate(_dense_columns(matrix[rows], numeric)):
            j, present = numeric[i], ~np.isnan(values)
            center[i] = fill[i] = least[j]
            if present.any():
                center[i], scale[i] = center_and_spread(
                    values[present], weights[present]
                )
                is_flag[i] = np.isin(values[present], (least[j], greatest[j])).all()
                fill[i] = center[i]
            if present.any() and has_gaps[j]:
                imputer = SimpleImputer(strategy="median").fit(values[:, None])
                fill[i] = imputer.statistics_[0]
            # By its standard deviation, a rare flag would be a huge input.
            half_range = greatest[j] / 2 - least[j] / 2
            if (is_flag[i] or not scale[i]) and half_range > 1e-15 * abs(center[i]):
                scale[i] = half_range
        scale[scale == 0] = 1.0
        if not standardize:
            center[:], scale[:] = 0.0, 1.0
        coded = [
            (j, code)
            for j, known in enumerate(schema.categories)
            if known is not None
            for code in range(int(greatest[j]) + 1)
        ]
        order = np.argsort(is_flag, kind="stable")
        return cls(
            numeric[order],
            int((~is_flag).sum()),
            center[order],
            scale[order],
            fill[order],
            standardize and compress,
            np.flatnonzero(has_gaps),
            np.array(coded, dtype=np.int64).reshape(-1, 2),
        )

    def find_wild(self, matrix: Matrix, rows: Array) -> Array:
        """Mark the rows that have an input far outside its column's usual range."""
        wild = np.zeros(len(rows), bool)
        if self.compress:
            for part in chunks(len(rows), self.n_inputs):
                inputs = np.abs(self.encode(matrix, rows[part]))
                wild[part] = (inputs > LINEAR_RANGE + np.log1p(WILD)).any(axis=1)
        return wild

    def encode(self, matrix: Matrix, rows: slice | Array) -> Array:
        """Return the inputs for some rows, in float64."""
        values = take_rows(matrix, rows)
        inputs = values.take(self.numeric, axis=1)
        np.copyto(inputs, self.fill, where=np.isnan(inputs))
        inputs -= self.center
        inputs /= self.scale
        if self.compress:
            wild = np.abs(inputs) > LINEAR_RANGE
            if wild.any():
                excess = np.minimum(np.abs(inputs[wild]) - LINEAR_RANGE, 1e30)
                inputs[wild] = np.copysign(
                    LINEAR_RANGE + np.log1p(excess), inputs[wild]
                )
        if inputs.shape[1] == self.n_inputs:
            return inputs
        one_hot = values[:, self.coded[:, 0]] == self.coded[:, 1]
        return np.hstack([inputs, np.isnan(values[:, self.with_gaps]), one_hot])
