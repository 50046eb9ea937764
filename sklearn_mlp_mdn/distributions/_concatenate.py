"""The rows of several distributions as one."""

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
    >>> one = GaussianMixture([[1.0]], [[0.0]], [[1.0]])
    >>> two = GaussianMixture([[0.5, 0.5]], [[2.0, 4.0]], [[1.0, 1.0]])
    >>> concatenate([one, two]).mean()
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
        owner = np.repeat(np.arange(len(given)), [len(dist) for dist in given])
        joined = Concatenated(given, owner)
    names = {dist.target_names for dist in given} - {None}
    if len(names) > 1:
        raise ValueError(
            f"The distributions must have the same targets, but describe {names}."
        )
    joined.target_names = names.pop() if names else None
    joined._log_outside = max(dist._log_outside for dist in given)
    return joined


class Concatenated(Distribution):
    """Rows of unlike distributions. ``owner`` names the part that has each, in order.

    Queries work through ``_chunks``, which hands them the parts themselves.
    """

    def __init__(self, parts: Sequence[Distribution], owner: Array) -> None:
        self._parts, self._owner = list(parts), owner
        self._is_vector = parts[0]._is_vector
        steps = {part.step for part in parts}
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
        return np.unique(np.concatenate([part.point_masses for part in self._parts]))

    def _rows_of_parts(self) -> Iterator[tuple[Array, Any]]:
        for i, part in enumerate(self._parts):
            yield np.flatnonzero(self._owner == i), part

    def _map(self, function: Callable[[Array, Any], Distribution]) -> Self:
        parts = [function(rows, part) for rows, part in self._rows_of_parts()]
        return type(self)(parts, self._owner)

    def _gather(self, function: Callable[[Array, Any], Array]) -> Array:
        """Put the parts' results, which have the rows first, in the rows' order."""
        results = np.concatenate([function(*pair) for pair in self._rows_of_parts()])
        return results[np.argsort(np.argsort(self._owner, kind="stable"))]

    def _chunks(self, cost: int = 1) -> Iterator[tuple[RowIndex, Any]]:
        for rows, part in self._rows_of_parts():
            for some, chunk in part._chunks(cost):
                yield rows[some], chunk

    def _take(self, rows: RowIndex) -> Self:
        position = self._gather(lambda rows, part: np.arange(len(rows)))[rows]
        owner = self._owner[rows]
        parts = [part[position[owner == i]] for i, part in enumerate(self._parts)]
        return type(self)(parts, owner)

    def _target(self, j: int) -> Self:
        return self._map(lambda rows, part: part.marginal(j))

    def _steps(self) -> Array:
        return self._gather(lambda rows, part: part._steps())

    def _logpdf(self, y: Array) -> Array:
        raise NotImplementedError("Queries go to the parts, through _chunks.")

    _cdf = _ppf = _logpdf  # type: ignore[assignment]

    def _log_likelihood(self, y: Array) -> Array:
        return self._gather(lambda rows, part: part._log_likelihood(y[rows]))

    def mean(self) -> Array:
        return self._gather(lambda rows, part: part.mean())

    def var(self) -> Array:
        return self._gather(lambda rows, part: part.var())

    def cov(self) -> Array:
        return self._gather(lambda rows, part: part.cov())

    def variance_parts(self) -> tuple[Array, Array]:
        both = self._gather(lambda rows, part: np.stack(part.variance_parts(), axis=1))
        return both[:, 0], both[:, 1]

    def rounded(self, step: float = 1.0) -> Self:
        return self._labelled(self._map(lambda rows, part: part.rounded(step)))

    def truncated(self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf) -> Self:
        low, high = check_bounds(lower, upper, self.y_shape)
        whole = self._map(lambda rows, part: part.truncated(low[rows], high[rows]))
        whole.target_names = self.target_names
        return whole

    def conditional(self, given: Mapping[Any, ArrayLike]) -> Self:
        """Return the other targets given some, as :meth:`Mixture.conditional` does."""
        known, values = check_given(given, len(self), self.n_targets, self.target_names)
        rest = self._map(
            lambda rows, part: part.conditional(
                dict(zip(known, values[rows].T, strict=True))
            )
        )
        return self._labelled(rest, np.setdiff1d(range(self.n_targets), known))
