"""Joining the rows of several distributions into one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arguments import check_bounds, check_given
from sklearn_mlp_mdn.distributions._arrays import RowIndex
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._derived import join


def concatenate(dists: Iterable[Distribution]) -> Distribution:
    """Join the rows of distributions of the same targets, in order.

    Mixtures that differ only in their number of components give a mixture, padded
    with weightless components. Others give a distribution that answers every query
    but has no components to show.

    Parameters
    ----------
    dists : iterable of Distribution
        At least one.

    Returns
    -------
    Distribution

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import GaussianMixture, concatenate
    >>> single = GaussianMixture([[1.0]], [[0.0]], [[1.0]])
    >>> double = GaussianMixture([[0.5, 0.5]], [[2.0, 4.0]], [[1.0, 1.0]])
    >>> concatenate([single, double]).mean()
    array([0., 3.])
    """
    given = [dists] if isinstance(dists, Distribution) else list(dists)
    if not given:
        raise ValueError("concatenate needs at least one distribution.")
    for dist in given:
        if not isinstance(dist, Distribution):
            raise TypeError(
                "concatenate takes distributions, as from predict_dist; got "
                f"{type(dist).__name__}."
            )
        if dist.y_shape[1:] != given[0].y_shape[1:]:
            raise ValueError(
                "The distributions must have the same targets, but describe a y of "
                f"shape {given[0].y_shape} and one of {dist.y_shape}."
            )
    if len(given) == 1:
        return given[0]
    if (joined := join(given)) is None:
        source_of_row = np.repeat(np.arange(len(given)), [len(dist) for dist in given])
        joined = Concatenated(given, source_of_row)
    names = {dist.target_names for dist in given} - {None}
    if len(names) > 1:
        raise ValueError(
            f"The distributions must have the same targets, but describe {names}."
        )
    joined.target_names = names.pop() if names else None
    joined._log_outside = max(dist._log_outside for dist in given)
    return joined


class Concatenated(Distribution):
    """The rows of distributions that no single class can hold together.

    ``_parts`` are the distributions, and ``_owner`` gives for each row the position of
    the one that holds it. Queries work through ``_chunks``, which yields those
    distributions themselves.
    """

    def __init__(self, dists: Sequence[Distribution], source_of_row: Array) -> None:
        self._parts, self._owner = list(dists), source_of_row
        self._is_vector = dists[0]._is_vector
        steps = {dist.step for dist in dists}
        self.step = steps.pop() if len(steps) == 1 else None

    def __len__(self) -> int:
        return len(self._owner)

    @property
    def n_targets(self) -> int:
        """The number of targets, d."""
        return self._parts[0].n_targets

    @property
    def point_masses(self) -> Array:
        """The values that were given a probability of their own in any row."""
        return np.unique(np.concatenate([dist.point_masses for dist in self._parts]))

    def _rows_of_parts(self) -> Iterator[tuple[Array, Any]]:
        """Yield the rows that each distribution holds, and that distribution."""
        for i, dist in enumerate(self._parts):
            yield np.flatnonzero(self._owner == i), dist

    def _map(self, function: Callable[[Array, Any], Distribution]) -> Self:
        """Replace each distribution by ``function(rows, dist)``."""
        dists = [function(rows, dist) for rows, dist in self._rows_of_parts()]
        return type(self)(dists, self._owner)

    def _gather(self, function: Callable[[Array, Any], Array]) -> Array:
        """Collect the arrays ``function(rows, dist)`` in the order of the rows."""
        results = np.concatenate([function(*pair) for pair in self._rows_of_parts()])
        return results[np.argsort(np.argsort(self._owner, kind="stable"))]

    def _chunks(self, cost: int = 1) -> Iterator[tuple[RowIndex, Any]]:
        for rows, dist in self._rows_of_parts():
            for chunk_rows, chunk in dist._chunks(cost):
                yield rows[chunk_rows], chunk

    def _take(self, rows: RowIndex) -> Self:
        position = self._gather(lambda rows, dist: np.arange(len(rows)))[rows]
        source_of_row = self._owner[rows]
        dists = [
            dist[position[source_of_row == i]] for i, dist in enumerate(self._parts)
        ]
        return type(self)(dists, source_of_row)

    def _target(self, j: int) -> Self:
        return self._map(lambda rows, dist: dist.marginal(j))

    def _steps(self) -> Array:
        return self._gather(lambda rows, dist: dist._steps())

    def _logpdf(self, y: Array) -> Array:
        raise NotImplementedError("Queries go to the parts, through _chunks.")

    _cdf = _ppf = _logpdf  # type: ignore[assignment]

    def _log_likelihood(self, y: Array) -> Array:
        return self._gather(lambda rows, dist: dist._log_likelihood(y[rows]))

    def mean(self) -> Array:
        return self._gather(lambda rows, dist: dist.mean())

    def var(self) -> Array:
        return self._gather(lambda rows, dist: dist.var())

    def cov(self) -> Array:
        return self._gather(lambda rows, dist: dist.cov())

    def variance_parts(self) -> tuple[Array, Array]:
        variances = self._gather(
            lambda rows, dist: np.stack(dist.variance_parts(), axis=1)
        )
        return variances[:, 0], variances[:, 1]

    def rounded(self, step: float = 1.0) -> Self:
        return self._labelled(self._map(lambda rows, dist: dist.rounded(step)))

    def truncated(self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> Self:
        low, high = check_bounds(lower, upper, self.y_shape)
        truncated = self._map(lambda rows, dist: dist.truncated(low[rows], high[rows]))
        truncated.target_names = self.target_names
        return truncated

    def conditional(self, given: Mapping[Any, ArrayLike]) -> Self:
        """Return the other targets given some, as :meth:`Mixture.conditional` does."""
        known, values = check_given(given, len(self), self.n_targets, self.target_names)
        others = self._map(
            lambda rows, dist: dist.conditional(
                dict(zip(known, values[rows].T, strict=True))
            )
        )
        return self._labelled(others, np.setdiff1d(range(self.n_targets), known))
