"""Array helpers that every layer of the package uses."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from narwhals.dependencies import is_polars_series
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from sklearn_mlp_mdn._utils.sklearn import check_sample_weight

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
# An array, a sparse matrix, a data frame or nested lists.
Table: TypeAlias = Any

# Work is cut into chunks of about this many values, which fit a processor's cache.
CHUNK_VALUES = 2**17
MAX_SAMPLED_VALUES = 10**9


def chunks(n_rows: int, values_per_row: int, min_rows: int = 1) -> Iterator[slice]:
    """Cut rows into slices of bounded size. No rows give one empty slice."""
    size = max(min_rows, CHUNK_VALUES // max(1, values_per_row))
    for start in range(0, max(1, n_rows), size):
        yield slice(start, min(start + size, n_rows))


def sample_positions(count: int, most: int) -> Array:
    """Return up to ``most`` sorted positions below ``count``, the same in every call.

    They are random and not evenly spaced, since a table's order may be periodic.
    """
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def make_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator, with scikit-learn's meaning of ``random_state``."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, Integral):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def draw_seed(random_state: Seed) -> int:
    """Return an integer that can seed several generators alike."""
    return int(make_generator(random_state).integers(2**31))


def draw_categories(
    probabilities: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw ``(n, count)`` column numbers from ``(n, K)`` probabilities."""
    edges = probabilities.cumsum(axis=1)
    uniform = rng.random((len(edges), count)) * edges[:, -1:]
    drawn = np.zeros(uniform.shape, dtype=np.intp)
    for edge in edges.T[:-1]:
        drawn += uniform >= edge[:, None]
    return drawn


def check_weights(weights: ArrayLike | None, n_rows: int, name: str) -> Array:
    """Return one finite, non-negative weight per row."""
    if is_polars_series(weights):  # NumPy cannot take its integers of 128 bits.
        weights = weights.to_list()
    try:
        checked = check_sample_weight(weights, np.empty((n_rows, 0)), dtype=np.float64)
    except ValueError as error:
        raise ValueError(f"{name} needs one finite weight per row. {error}") from error
    if (checked < 0).any():
        raise ValueError(
            f"Negative values in {name}: {(checked < 0).sum()} of them, such as "
            f"{checked.min():g}. A weight is how much a row counts; 0 drops it."
        )
    if not checked.any():
        raise ValueError(
            f"Every weight in {name} is zero; at least one row must count."
        )
    return checked


def check_coverage(coverage: float) -> float:
    """Return ``coverage`` if it is a probability strictly between 0 and 1."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(
            f"coverage must be a number strictly between 0 and 1, such as 0.9 for 90%; "
            f"got {coverage!r}."
        )
    return float(coverage)


def check_n_samples(n_samples: int, values_per_sample: int) -> None:
    """Refuse a number of draws that is not a positive integer or would not fit."""
    if not isinstance(n_samples, Integral) or int(n_samples) < 1:
        raise ValueError(f"n_samples must be a positive integer; got {n_samples!r}.")
    total = int(n_samples) * values_per_sample
    if total > MAX_SAMPLED_VALUES:
        raise ValueError(
            f"n_samples={n_samples} asks for {total:.3g} values, over the limit of "
            "1e9. Lower n_samples or sample a few rows at a time."
        )
