"""The containers for the rows of one call, and their conversion to tensors."""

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
from sklearn_mlp_mdn._likelihoods import Observation
from sklearn_mlp_mdn._likelihoods.observation import typical_values
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks, sample_positions

# A sparse or memory-mapped table with more encoded values than this is encoded batch by
# batch, and not all at once.
MAX_DENSE_VALUES = 2**22
# So is any table whose one-hot inputs would add more values than this.
MAX_ADDED_VALUES = 2**26
# A weight below this share of the greatest is lost in float32, and counts as 0.
LEAST_WEIGHT = 1e-30


@dataclass(frozen=True)
class Data:
    """A table's X, y and weights. Only ``rows`` affect the model.

    ``matrix`` is ``(n, columns)``, with labels as codes. ``rows`` holds the positions
    of the rows whose weight is not negligible.
    """

    matrix: Matrix
    y: Array
    weights: Array
    rows: Array

    @classmethod
    def weighted(cls, matrix: Matrix, y: Array, weights: Array) -> Self:
        return cls(matrix, y, weights, np.arange(len(y))).with_weights(weights)

    def with_weights(self, weights: Array) -> Self:
        """Return the data with new weights, less any rows of negligible weight."""
        has_weight = weights[self.rows] > LEAST_WEIGHT * weights.max()
        return replace(self, weights=weights, rows=self.rows[has_weight])

    @property
    def sample(self) -> Array:
        """Random positions in ``rows``, for steps that need only a sample."""
        return sample_positions(len(self.rows), recipe.SAMPLE_ROWS)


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
    # The number of the user's rows with any weight, and of the independent observations
    # that they amount to.
    n_given: int
    n_observations: int
    # The rows that equal an earlier one, and were inferred to be separate from it.
    n_repeats: int
    # Whether more rows are to come, in further calls to partial_fit.
    is_chunk: bool

    @property
    def is_tiny(self) -> bool:
        """Whether there are too few observations to hold any out."""
        return self.n_observations < recipe.MIN_DISTINCT_ROWS


AnyData = TypeVar("AnyData", bound=Data)


class Reading(NamedTuple):
    """The result of reading the user's tables: the model to start from, and the rows.

    ``given_valid`` holds any ``X_val`` and ``y_val``.
    """

    model: Model
    data: TrainingData
    given_valid: Data | None = None


def _observed(model: Model, data: Data) -> tuple[Observation, Array]:
    """Return every row's targets and log-Jacobian. Rows of no weight get zeros."""

    def for_all_rows(values: Array) -> Array:
        padded = np.zeros((len(data.y), *values.shape[1:]), values.dtype)
        padded[data.rows] = values
        return padded

    y, likelihood = data.y[data.rows], model.likelihood
    targets = likelihood.prepare(likelihood.encode(y))
    if model.exposure_column is not None:
        logs = log_exposure(data.matrix, model.exposure_column, data.rows)
        targets = targets._replace(log_exposure=logs)
    if likelihood.layout.is_labels:
        targets = targets._replace(shown=targets.value)
    else:
        values = typical_values(*ends_of(y)) if is_censored(y) else y
        targets = targets._replace(shown=values.reshape(len(y), -1))
    return (
        targets.map(lambda part: torch.from_numpy(for_all_rows(part))),
        for_all_rows(likelihood.log_jacobian(y)),
    )


def to_rows(model: Model, data: Data, valid: Data | None, device: torch.device) -> Rows:
    """Encode the rows, followed by any ``valid`` rows, and move them to the device.

    Inputs that would take too much memory are instead encoded for each batch.
    """
    tables = [data, valid] if valid else [data]
    starts = np.cumsum([0, *(len(table.y) for table in tables)])
    n_rows, n_inputs, matrix = int(starts[-1]), model.encoder.n_inputs, data.matrix

    def encode(rows: Array) -> Tensor:
        values = np.empty((len(rows), n_inputs), np.float32)
        for table, start in zip(tables, starts, strict=False):
            positions = np.flatnonzero((start <= rows) & (rows < start + len(table.y)))
            for part in chunks(len(positions), n_inputs, min_rows=256):
                i = positions[part]
                values[i] = model.encoder.encode(table.matrix, rows[i] - start)
        return torch.from_numpy(values).to(device)

    inputs, max_values = None, n_rows * matrix.shape[1] + MAX_ADDED_VALUES
    if n_rows * n_inputs <= (
        MAX_DENSE_VALUES if is_out_of_core(matrix) else max_values
    ):
        inputs = torch.empty((n_rows, n_inputs), dtype=torch.float32, device=device)
        for part in chunks(n_rows, n_inputs):
            inputs[part] = encode(np.arange(part.start, part.stop))

    targets, log_jacobians = zip(*(_observed(model, t) for t in tables), strict=True)
    # Give both tables the same fields, since only one of them may be censored.
    parts = zip(*map(Observation.like, targets, targets[::-1]), strict=True)
    weights = np.concatenate([table.weights for table in tables])
    return Rows(
        encode if inputs is None else inputs,
        Observation(
            *[p[0] if p[0] is None else torch.cat(p).to(device) for p in parts]
        ),
        torch.from_numpy(weights / weights.max()).to(device, torch.float32),
        np.concatenate(log_jacobians),
        [data.rows],
        float(weights.max()),
    )
