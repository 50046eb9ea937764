"""How format 4 judged a row's novelty: by a Gaussian process of its own."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn._model.findings import Familiarity
from sklearn_mlp_mdn._utils.arrays import Array


@dataclass(frozen=True)
class Format4Familiarity(Familiarity):
    """Novelty is that process's variance, plus a share of a Mahalanobis distance."""

    # Positions among the network's inputs, and what standardises and weighs them.
    inputs: Array
    center: Array
    factors: Array
    frequencies: Array
    # From the waves and from the inputs to the roots of those two parts.
    of_waves: Array
    of_inputs: Array

    def novelty(self, x: Tensor) -> Array:
        z = (x[0].T.cpu().numpy()[:, self.inputs] - self.center) * self.factors
        angles = z @ self.frequencies
        waves = np.hstack([np.sin(angles), np.cos(angles)]) / np.sqrt(angles.shape[1])
        roots = waves @ self.of_waves, z[:, : len(self.of_inputs)] @ self.of_inputs
        return np.square(np.hstack(roots)).sum(axis=1)

    @property
    def limit(self) -> float:
        return max(0.5, 2 * self.quantiles[-1])
