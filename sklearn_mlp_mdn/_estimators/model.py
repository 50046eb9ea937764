"""Everything that a fit produces, apart from its history."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array, chunks
from sklearn_mlp_mdn._inputs import Encoder, Schema
from sklearn_mlp_mdn._inputs.schema import Matrix
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._network import Network
from sklearn_mlp_mdn._targets import ContinuousTarget, LabelTarget

TargetT = TypeVar("TargetT", ContinuousTarget, LabelTarget)
LikelihoodT = TypeVar("LikelihoodT", bound=Likelihood)


@dataclass
class Model(Generic[TargetT, LikelihoodT]):
    """A table goes through ``schema``, ``encoder``, ``network`` and ``likelihood``.

    The network trains in float32 and is then held in float64, so that a row's
    prediction does not depend on the rows that it is passed with.
    """

    schema: Schema
    encoder: Encoder
    target: TargetT
    network: Network
    likelihood: LikelihoodT
    # Seeds the validation split, which continued training must draw again unchanged.
    seed: int
    # The parameters that shaped the model, which continued training cannot change.
    structure: dict[str, Any]
    # The likelihood's calibration.
    spread: Array = field(default_factory=lambda: np.ones((1, 1, 1)))
    n_steps: int = 0
    # What partial_fit left for its next call.
    optimizer: dict[str, Any] | None = None

    def _forward(
        self, matrix: Matrix, function: Callable[[Tensor], Tensor]
    ) -> Iterator[tuple[slice, Tensor]]:
        for rows in chunks(matrix.shape[0], self.network.values_per_row, min_rows=32):
            inputs = torch.from_numpy(self.encoder.encode(matrix, rows))
            with torch.inference_mode():
                result = function(self.network.share(inputs)).cpu()
            yield rows, result

    def iter_outputs(self, matrix: Matrix) -> Iterator[tuple[slice, Tensor]]:
        """Yield the head's outputs for a few rows at a time."""
        return self._forward(matrix, self.network.outputs)

    def outputs(self, matrix: Matrix) -> Tensor:
        parts = [outputs for _, outputs in self.iter_outputs(matrix)]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    @property
    def n_hidden_features(self) -> int:
        return self.network.n_members * self.network.architecture.widths[-1]

    def hidden_features(self, matrix: Matrix) -> Array:
        features = np.empty((matrix.shape[0], self.n_hidden_features))
        for rows, hidden in self._forward(matrix, self.network.hidden):
            features[rows] = hidden.flatten(0, 1).T.numpy()
        return features

    def log_likelihood(self, matrix: Matrix, y: Array) -> Array:
        targets = torch.tensor(self.target.encode(y, training=False)).T.unsqueeze(0)
        spread, result = torch.tensor(self.spread), np.empty(len(y))
        for rows, outputs in self.iter_outputs(matrix):
            members = self.likelihood.log_prob(outputs, targets[..., rows], spread)
            result[rows] = members.logsumexp(0).numpy()
        return result - np.log(self.network.n_members) + self.target.log_jacobian(y)
