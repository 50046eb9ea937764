"""How unlike the training rows a row is, in all its inputs together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._utils.arrays import Array


def _waves(z: Array, frequencies: Array) -> Array:
    angles = z @ frequencies
    return np.hstack([np.sin(angles), np.cos(angles)]) / np.sqrt(frequencies.shape[1])


def _inverse_root(rows: Array, ridge: float) -> Array:
    """Return R, so that ``|row @ R|²`` is a row's leverage in a ridge regression."""
    gram = rows.T @ rows + ridge * np.eye(rows.shape[1])
    return np.linalg.inv(np.linalg.cholesky(gram)).T


def _squared_norms(rows: Array, root: Array) -> Array:
    return np.square(rows @ root).sum(axis=1)


@dataclass(frozen=True)
class Familiarity:
    """A row's *novelty* is the share of a smooth function's variance that the training
    rows leave unknown there, which is large in a gap. A little of its Mahalanobis
    distance is added, which is large where it breaks a correlation.
    """

    # Positions among the network's inputs, and what standardises and weighs them.
    inputs: Array
    center: Array
    factors: Array
    frequencies: Array
    # From the waves and from the inputs to the roots of those two parts.
    of_waves: Array
    of_inputs: Array
    # Evenly spaced quantiles of the training rows' novelty, each row left out in turn.
    quantiles: Array

    @classmethod
    def learn(cls, x: Array, inputs: Array, factors: Array, n_continuous: int) -> Self:
        """Learn from ``x``, which holds those ``inputs``, the continuous ones first."""
        center, noise = x.mean(axis=0), recipe.NOVELTY_NOISE
        z = (x - center) * factors
        length = recipe.NOVELTY_LENGTH * np.sqrt(max(1.0, z.var(axis=0).sum()))
        shape = len(inputs), recipe.NOVELTY_WAVES
        frequencies = np.random.default_rng(0).normal(size=shape) / length
        waves, numbers = _waves(z, frequencies), z[:, :n_continuous]
        roots = _inverse_root(waves, noise), _inverse_root(numbers, 1e-3 * len(z))
        units = noise, len(z) / max(1, n_continuous) / recipe.NOVELTY_DISTANCE**2
        leverages = map(_squared_norms, (waves, numbers), roots)
        novelty = sum(u * h / (1 - h) for u, h in zip(units, leverages, strict=True))
        of_waves, of_inputs = (
            (root * np.sqrt(unit)).astype(np.float32)
            for root, unit in zip(roots, units, strict=True)
        )
        quantiles = np.quantile(novelty, np.linspace(0, 1, 201))
        return cls(inputs, center, factors, frequencies, of_waves, of_inputs, quantiles)

    def novelty(self, inputs: Array) -> Array:
        """Judge the rows of all the network's inputs."""
        z = (inputs[:, self.inputs] - self.center) * self.factors
        return _squared_norms(_waves(z, self.frequencies), self.of_waves) + (
            _squared_norms(z[:, : len(self.of_inputs)], self.of_inputs)
        )

    def ranks(self, novelty: Array) -> Array:
        """Return the share of rows like the training ones that have less of it."""
        return np.interp(
            novelty, self.quantiles, np.linspace(0, 1, len(self.quantiles))
        )

    def is_foreign(self, novelty: Array) -> Array:
        """Mark the rows that are mostly unknown, far more than any in training."""
        return novelty > max(0.5, 2 * self.quantiles[-1])
