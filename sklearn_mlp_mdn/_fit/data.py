"""The rows of one call to ``fit``, from checked arrays to tensors on a device."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.censoring import ends_of, is_censored
from sklearn_mlp_mdn._data.exposure import log_exposure
from sklearn_mlp_mdn._data.tables import Matrix, is_out_of_core
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation
from sklearn_mlp_mdn._likelihoods.observation import typical_values
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training.batches import Source
from sklearn_mlp_mdn._utils.arrays import Array, chunks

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
    # Whether more rows are to come, in further calls to partial_fit.
    is_chunk: bool = False

    @classmethod
    def weighted(cls, matrix: Matrix, y: Array, weights: Array) -> Self:
        return cls(matrix, y, weights, np.arange(len(y))).with_weights(weights)

    def with_weights(self, weights: Array) -> Self:
        counts = weights[self.rows] > LEAST_WEIGHT * weights.max()
        return replace(self, weights=weights, rows=self.rows[counts])

    @property
    def sample(self) -> slice:
        """Up to 1,000 evenly spaced positions in ``rows``, to check the result on."""
        return slice(None, None, -(-len(self.rows) // 1000))


def training_targets(
    likelihood: Likelihood, data: Data, exposure_column: int | None
) -> Observation:
    """Return what the loss sees of ``data.rows``."""
    targets = likelihood.prepare(likelihood.encode(data.y[data.rows]))
    if exposure_column is None:
        return targets
    offset = log_exposure(data.matrix, exposure_column, data.rows)
    return targets._replace(log_exposure=offset)


def to_source(model: Model, data: Data, device: torch.device) -> Source:
    """Encode the rows, and move them to the device once."""
    n_rows, n_inputs = len(data.y), model.encoder.n_inputs

    def encode(rows: slice | Array) -> Tensor:
        values = model.encoder.encode(data.matrix, rows)
        return torch.from_numpy(values).to(device, torch.float32)

    inputs, most = None, n_rows * data.matrix.shape[1] + MAX_ADDED_VALUES
    if n_rows * n_inputs <= (MAX_DENSE_VALUES if is_out_of_core(data.matrix) else most):
        inputs = torch.empty((n_rows, n_inputs), dtype=torch.float32, device=device)
        for rows in chunks(n_rows, n_inputs):
            inputs[rows] = encode(rows)

    def for_all_rows(values: Array) -> Array:
        """The other rows' y may be anything, so it is not encoded."""
        padded = np.zeros((n_rows, *values.shape[1:]), values.dtype)
        padded[data.rows] = values
        return padded

    y = data.y[data.rows]
    targets = training_targets(model.likelihood, data, model.exposure_column)
    if model.likelihood.layout.is_labels:
        targets = targets._replace(shown=targets.value)
    else:
        values = typical_values(*ends_of(y)) if is_censored(y) else y
        targets = targets._replace(shown=values.reshape(len(y), -1))
    return Source(
        encode if inputs is None else inputs,
        targets.map(lambda part: torch.from_numpy(for_all_rows(part)).to(device)),
        torch.from_numpy(data.weights / data.weights.max()).to(device, torch.float32),
        for_all_rows(model.likelihood.log_jacobian(y)),
    )
