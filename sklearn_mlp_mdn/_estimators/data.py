"""The rows of one call to ``fit``, from checked arrays to tensors on a device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array, chunks
from sklearn_mlp_mdn._estimators.model import Model
from sklearn_mlp_mdn._inputs import is_out_of_core, take_rows
from sklearn_mlp_mdn._inputs.schema import Matrix
from sklearn_mlp_mdn._training import Rows

# With fewer distinct rows than this, holding one out would remove a whole pattern.
MIN_DISTINCT_ROWS = 20
# A sparse or memory-mapped table with more inputs than this is read batch by batch.
MAX_DENSE_VALUES = 2**22


@dataclass
class Data:
    """Only ``rows``, those with any weight, affect the model."""

    matrix: Matrix
    y: Array
    weights: Array
    rows: Array
    # For a merged table: how many rows it had.
    n_merged: int | None = None

    def sample(self) -> Array:
        """Return up to 1,000 evenly spaced rows, for a check after training."""
        return self.rows[:: -(-len(self.rows) // 1000)]


def merge_if_tiny(data: Data) -> Data:
    """Merge equal rows into one of their total weight, if few rows are distinct.

    The rows come out in a fixed order, so the model depends neither on the table's
    order nor on whether a row was repeated or weighted.
    """
    groups: dict[tuple[bytes, str], list[int]] = {}
    for part in chunks(len(data.rows), data.matrix.shape[1]):
        rows = data.rows[part]
        for row, x in zip(rows, take_rows(data.matrix, rows), strict=True):
            key = x.tobytes(), repr(data.y[[row]].tolist())
            groups.setdefault(key, []).append(row)
            if len(groups) >= MIN_DISTINCT_ROWS:
                return data
    members = [groups[key] for key in sorted(groups)]
    first = np.array([rows[0] for rows in members])
    weights = np.array([data.weights[rows].sum() for rows in members])
    matrix = take_rows(data.matrix, first)
    return Data(matrix, data.y[first], weights, np.arange(len(first)), len(data.rows))


def resolve_device(device: str | torch.device) -> torch.device:
    """Return a device that is present and can compute in float64."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros((), dtype=torch.float64, device=device)
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"device={str(device)!r} is not available: {str(error).splitlines()[0]} "
            'Use device="cpu", or "auto" to take a GPU where there is one.'
        ) from error
    return probe.device


def to_rows(
    model: Model[Any, Any], data: Data, indices: list[Array], device: torch.device
) -> list[Rows]:
    """Move the data to the device once, and return a view of it for each index."""
    n_rows, n_inputs = len(data.y), model.encoder.n_inputs

    def encode(rows: slice | Array) -> Tensor:
        values = model.encoder.encode(data.matrix, rows)
        return torch.from_numpy(values).to(device, torch.float32)

    inputs = None
    if not is_out_of_core(data.matrix) or n_rows * n_inputs <= MAX_DENSE_VALUES:
        inputs = torch.empty((n_rows, n_inputs), dtype=torch.float32, device=device)
        for rows in chunks(n_rows, n_inputs):
            inputs[rows] = encode(rows)

    y = data.y[data.rows]
    encoded = torch.tensor(
        model.target.encode(y, training=True), dtype=model.likelihood.target_dtype
    )
    targets = encoded.new_zeros((n_rows, encoded.shape[1]))
    targets[data.rows] = encoded
    log_jacobian = np.zeros(n_rows)
    log_jacobian[data.rows] = model.target.log_jacobian(y)
    weights = data.weights / data.weights.max()
    tensors = targets.to(device), torch.from_numpy(weights).to(device, torch.float32)
    return [
        Rows(
            encode if inputs is None else inputs,
            *tensors,
            index,
            float(np.average(log_jacobian[index], weights=weights[index])),
        )
        for index in indices
    ]
