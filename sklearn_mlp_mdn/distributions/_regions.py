"""The public class of highest-density regions."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from types import MethodType
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._primitives import Primitives


def split_by_row(rows: Array, values: Array, n_rows: int) -> Array:
    """Cut values, whose rows are in order, into an object array of n arrays."""
    ends = np.searchsorted(rows, np.arange(n_rows + 1)).tolist()
    return np.fromiter((values[a:b] for a, b in pairwise(ends)), object, n_rows)


@dataclass(frozen=True)
class Heights:
    """Ranks values of y. It is an object because skops cannot load a bound method."""

    dist: Primitives

    def __call__(self, y: ArrayLike) -> Array:
        return self.dist._jointly("_height", y)


class Region:
    """For each row, the values of y whose density is at least some level.

    Regions come from :meth:`Distribution.hdr` and from
    :meth:`~sklearn_mlp_mdn.ConformalRegressor.predict_region`.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import GaussianMixture
    >>> region = GaussianMixture([[0.5, 0.5]], [[-5, 5]], [[1, 1]]).hdr(0.9)
    >>> region.intervals[0].round(2)
    array([[-6.64, -3.36],
           [ 3.36,  6.64]])
    >>> region.contains(0.0)
    array([False])
    """

    def __init__(
        self,
        logpdf: Callable[[ArrayLike], Array],
        level: Array,
        intervals: list[Array] | None,
        steps: Array | float = 0.0,
    ) -> None:
        self._steps = steps
        self._logpdf, self._level, self._intervals = logpdf, level, intervals

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_steps": 0.0} | state)
        if isinstance(self._logpdf, MethodType):  # As version 0.1 saved it.
            self._logpdf = Heights(cast(Primitives, self._logpdf.__self__))

    def __len__(self) -> int:
        return len(self._level)

    def __repr__(self) -> str:
        return f"Region(n_rows={len(self)})"

    def contains(self, y: ArrayLike) -> Array:
        """Tell whether each row's region holds its value.

        Parameters
        ----------
        y : array-like
            Values in any shape that :meth:`Distribution.logpdf` takes.

        Returns
        -------
        ndarray of bool, of shape (n,), or (n, m) for m values per row
        """
        heights = self._logpdf(y)
        if heights.shape == (len(self), 1) and np.ndim(y) == 2:
            heights = heights[:, 0]
        return (self._level <= heights.T).T

    @property
    def intervals(self) -> list[Array]:
        """Each row's pieces from left to right: n arrays of shape (pieces, 2).

        A piece includes its ends. A point mass on its own is a piece of no length.
        """
        if self._intervals is None:
            raise ValueError(
                "intervals and size exist for one target only, and this region has "
                "several. Use contains(y), or dist.marginal(j).hdr(coverage)."
            )
        return self._intervals

    @property
    def size(self) -> Array:
        """The total length of each row's pieces, of shape (n,).

        Each value of a discrete distribution counts as one step.
        """
        lengths = np.array([np.diff(pieces).sum() for pieces in self.intervals])
        return lengths + self._steps * np.array(list(map(len, self.intervals)))
