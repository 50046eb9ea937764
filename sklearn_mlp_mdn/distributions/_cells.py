"""The cells that turn a value's probability into a density, for scores."""

from dataclasses import dataclass

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array

# The greatest penalty, in nats, for a value beyond the outermost level's cell.
MAX_DECAY = 18.0


def rank_of(levels: tuple[float, ...], y: Array) -> Array:
    """Return the position of the level that is nearest to each value."""
    values = np.array(levels)
    return np.searchsorted(values[:-1] / 2 + values[1:] / 2, y)


@dataclass(frozen=True)
class Cells:
    """A value of probability P scores as the density P / w, with w its cell's width.

    A level's cell reaches the midpoints to its neighbours, and an outermost one is as
    wide as the gap to the next. Without ``levels``, a point mass has ``mass_width``.
    """

    mass_width: float = 1.0
    levels: tuple[float, ...] = ()

    def log_widths(self, y: Array) -> Array:
        """Return the log width of the cells of values that have a probability."""
        if not self.levels:
            return np.full(y.shape, np.log(self.mass_width))
        return np.log(np.gradient(self.levels))[rank_of(self.levels, y)]

    def nearest_level(self, y: Array) -> tuple[Array, Array]:
        """Return each value's nearest level, and how much lower its log density is.

        Beyond the outermost cells it falls by a nat for each mean gap between levels.
        """
        levels, gaps = np.array(self.levels), np.diff(self.levels)
        beyond = np.maximum(levels[0] - gaps[0] / 2 - y, y - levels[-1] - gaps[-1] / 2)
        return levels[rank_of(self.levels, y)], (beyond / gaps.mean()).clip(
            0, MAX_DECAY
        )
