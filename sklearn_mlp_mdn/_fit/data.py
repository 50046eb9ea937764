"""The rows of one call to ``fit``, from checked arrays to tensors on a device."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._data.copies import UnitKind
from sklearn_mlp_mdn._data.exposure import log_exposure
from sklearn_mlp_mdn._data.tables import Matrix, is_out_of_core
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation
from sklearn_mlp_mdn._likelihoods.observation import typical_values
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks, some_of

# A sparse or memory-mapped table with more inputs than this is read batch by batch.
MAX_DENSE_VALUES = 2**22
# So is any table whose one-hot inputs would add more values than this.
MAX_ADDED_VALUES = 2**26
# Beside a weight of 1, a smaller one than this is lost in float32.
LEAST_WEIGHT = 1e-30


@dataclass(frozen=True)
class Data:
    """Only ``rows``, those with any weight, affect the model."""

    matrix: Matrix
    y: Array
    weights: Array
    rows: Array

    @classmethod
    def weighted(cls, matrix: Matrix, y: Array, weights: Array) -> Self:
        return cls(matrix, y, weights, np.arange(len(y))).with_weights(weights)

    def with_weights(self, weights: Array) -> Self:
        counts = weights[self.rows] > LEAST_WEIGHT * weights.max()
        return replace(self, weights=weights, rows=self.rows[counts])

    def measured(self) -> Self:
        """Return the rows in which a y of one column is not missing."""
        return replace(self, rows=self.rows[~np.isnan(self.y[self.rows])])

    @property
    def sample(self) -> Array:
        """Random positions in ``rows``, to check the result on."""
        return some_of(len(self.rows), recipe.SAMPLE_ROWS)


@dataclass(frozen=True, kw_only=True)
class TrainingData(Data):
    """The rows that a model learns from, one for each observation.

    The first ``n_table_rows`` of each array are the user's rows. Any others repeat the
    rows of a frequency table.
    """

    # An id for each row. The rows of one unit are held out together.
    units: Array
    unit_kind: UnitKind
    # For each row, the first of the user's rows that it copies or repeats, or itself.
    origin: Array
    # The user's labels, which a splitter receives.
    groups: Array | None
    n_table_rows: int
    # How many of the user's rows have any weight, and the observations that they are.
    n_given: int
    n_observations: int
    # Whether more rows are to come, in further calls to partial_fit.
    is_chunk: bool

    @property
    def is_tiny(self) -> bool:
        """Whether there are too few observations to hold any out."""
        return self.n_observations < recipe.MIN_DISTINCT_ROWS


AnyData = TypeVar("AnyData", bound=Data)


class Reading(NamedTuple):
    """The model to train, new or fitted before, and the rows that it has read."""

    model: Model
    data: TrainingData
    given_valid: Data | None = None


def training_targets(
    likelihood: Likelihood, data: Data, exposure_column: int | None
) -> Observation:
    """Return what the loss sees of ``data.rows``."""
    targets = likelihood.prepare(likelihood.encode(data.y[data.rows]))
    if exposure_column is None:
        return targets
    offset = log_exposure(data.matrix, exposure_column, data.rows)
    return targets._replace(log_exposure=offset)


def _observed(model: Model, data: Data) -> tuple[Observation, Array]:
    """Return every row's targets and log-Jacobian. Rows of no weight get zeros."""

    def for_all_rows(values: Array) -> Array:
        padded = np.zeros((len(data.y), *values.shape[1:]), values.dtype)
        padded[data.rows] = values
        return padded

    y = data.y[data.rows]
    targets = training_targets(model.likelihood, data, model.exposure_column)
    if model.likelihood.layout.is_labels:
        targets = targets._replace(shown=targets.value)
    else:
        values = typical_values(*ends_of(y)) if is_censored(y) else y
        targets = targets._replace(shown=values.reshape(len(y), -1))
    return (
        targets.map(lambda part: torch.from_numpy(for_all_rows(part))),
        for_all_rows(model.likelihood.log_jacobian(y)),
    )


def to_rows(model: Model, tables: list[Data], device: torch.device) -> Rows:
    """Encode the tables, one after another, and move them to the device once."""
    starts = np.cumsum([0, *(len(data.y) for data in tables)])
    n_rows, n_inputs, matrix = int(starts[-1]), model.encoder.n_inputs, tables[0].matrix

    def encode(rows: Array) -> Tensor:
        values = np.empty((len(rows), n_inputs), np.float32)
        for data, start in zip(tables, starts, strict=False):
            own = np.flatnonzero((start <= rows) & (rows < start + len(data.y)))
            for part in chunks(len(own), n_inputs, min_rows=256):
                i = own[part]
                values[i] = model.encoder.encode(data.matrix, rows[i] - start)
        return torch.from_numpy(values).to(device)

    inputs, most = None, n_rows * matrix.shape[1] + MAX_ADDED_VALUES
    if n_rows * n_inputs <= (MAX_DENSE_VALUES if is_out_of_core(matrix) else most):
        inputs = torch.empty((n_rows, n_inputs), dtype=torch.float32, device=device)
        for part in chunks(n_rows, n_inputs):
            inputs[part] = encode(np.arange(part.start, part.stop))

    each, log_jacobians = zip(*(_observed(model, data) for data in tables), strict=True)
    parts = zip(
        each[0].like(each[-1]), *(own.like(each[0]) for own in each[1:]), strict=True
    )
    weights = np.concatenate([data.weights for data in tables])
    return Rows(
        encode if inputs is None else inputs,
        Observation(
            *[p[0] if p[0] is None else torch.cat(p).to(device) for p in parts]
        ),
        torch.from_numpy(weights / weights.max()).to(device, torch.float32),
        np.concatenate(log_jacobians),
        [tables[0].rows],
        float(weights.max()),
    )
