"""How a continuous y is encoded: transformed, standardised, and perhaps rounded."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn._likelihoods.base import Likelihood, Observation
from sklearn_mlp_mdn._scaling import center_and_spread
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@dataclass(frozen=True)
class TargetScaling:
    """Encodes y as ``(transform(y) - center) / scale``."""

    center: Array
    scale: Array
    is_vector: bool
    standardized: bool = False
    transform: str | None = None
    # The step to which y is rounded.
    resolution: float | None = None

    @classmethod
    def learn(
        cls,
        y: Array,
        weights: Array,
        standardize: bool,
        transform: str | None,
        resolution: float | None = None,
    ) -> Self:
        n_targets = y.size // len(y)
        center, scale = np.zeros(n_targets), np.ones(n_targets)
        scaling = cls(center, scale, y.ndim == 2, standardize, transform, resolution)
        if standardize:
            for j, values in enumerate(scaling.latent(y).T):
                center[j], spread = center_and_spread(values, weights)
                scale[j] = spread or 1.0
        return scaling

    def floor(self, share: float, y: Array, weights: Array) -> tuple[float, ...]:
        """Return a share of each encoded target's spread, or of 1 if it has none."""
        return tuple(
            float(f"{share * (center_and_spread(column, weights)[1] or 1.0):.6g}")
            for column in self.encode(y).value.T
        )

    def _columns(self, y: Array) -> Array:
        columns = y.reshape(len(y), -1)
        if columns.shape[1] != len(self.center):
            raise ValueError(
                f"y has {columns.shape[1]} column(s), but the model was fitted on "
                f"{len(self.center)} target(s)."
            )
        return columns

    def latent(self, y: Array) -> Array:
        """Return the transformed y, as ``(rows, targets)``."""
        transform = TRANSFORMS[self.transform]
        low, high = transform.domain
        outside = y[(y <= low) | (y >= high)]
        if len(outside):
            raise ValueError(
                f"target_transform={self.transform!r} needs {low:g} < y < {high:g}, "
                f"but {len(outside)} value(s) lie outside, such as {outside[0]:g}. "
                'Choose another transform ("log1p" allows zeros), or drop those rows.'
            )
        return transform.forward(self._columns(y))

    def encode(self, y: Array) -> Observation:
        value = (self.latent(y) - self.center) / self.scale
        if self.resolution is None:
            return Observation(value)
        ends = []
        for side in (-1, 1):
            end = self._columns(y) + side * self.resolution / 2
            end = (TRANSFORMS[self.transform].forward(end) - self.center) / self.scale
            # An interval that reaches past the transform's domain takes the whole tail.
            ends.append(np.where(np.isinf(end), value + side * 1e6, end))
        lower, upper = ends
        if (lower >= upper).any():
            raise ValueError(
                f"target_resolution={self.resolution:g} is below the precision of y. "
                "Raise it, or leave it unset."
            )
        return Observation(value, lower, upper)

    def log_jacobian(self, y: Array) -> Array:
        if self.resolution is not None:
            return np.full(len(y), -len(self.center) * np.log(self.resolution))
        t = self.latent(y)
        slopes = TRANSFORMS[self.transform].log_jacobian(t) - np.log(self.scale)
        return np.broadcast_to(slopes, t.shape).sum(axis=1)


@dataclass(frozen=True)
class ContinuousLikelihood(Likelihood):
    """A density of the scaled y. No target's scale falls below its ``floor``."""

    scaling: TargetScaling
    floor: tuple[float, ...]

    def encode(self, y: Array) -> Observation:
        return self.scaling.encode(y)

    def log_jacobian(self, y: Array) -> Array:
        return self.scaling.log_jacobian(y)
