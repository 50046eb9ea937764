"""Scores of a predicted distribution against the observed y."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._data.censoring import (
    ends_of,
    entry_of,
    is_censored,
    read_censored,
)
from sklearn_mlp_mdn._data.targets import read_numbers
from sklearn_mlp_mdn._utils.arrays import (
    Array,
    Seed,
    check_weights,
    chunks,
    draw_seed,
    make_generator,
)
from sklearn_mlp_mdn.distributions import Distribution


def check_distribution(dist: Distribution) -> None:
    """Raise a TypeError for anything but a distribution."""
    if not isinstance(dist, Distribution):
        raise TypeError(
            "dist must be a distribution, as from predict_dist; got "
            f"{type(dist).__name__}."
        )


def _observed(y_true: Any, dist: Distribution, takes_censored: bool = False) -> Array:
    """Check `y_true`, and return it in the shape of the distribution's mean.

    A censored y is returned as a structured array of shape (n,).
    """
    check_distribution(dist)
    if not is_censored(y_true):
        y = read_numbers(y_true, "y_true", len(dist))
        if not takes_censored and np.isnan(y).any():
            raise ValueError(
                "y contains NaN, and this needs every target of every row. Keep only "
                "the complete rows."
            )
    elif takes_censored:
        y = read_censored(y_true, "y_true", len(dist), dist.step)
    else:
        raise ValueError(
            "y_true is censored, and this needs each row's exact value; the uncensored "
            "rows alone would be a biased sample. Use negative_log_likelihood or "
            "pit_values, which take a censored y."
        )
    if y.size != len(dist) * dist.n_targets:
        raise ValueError(
            f"y_true has shape {y.shape}, but dist has {dist.n_targets} target(s)."
        )
    return y if is_censored(y) else y.reshape(dist.y_shape)


def at_least(dist: Distribution, y: Array) -> Array:
    """Return P(Y >= y), which unlike ``sf`` includes any point mass at y."""
    return dist.sf(y) + dist.pmf(y)


def _average(values: Array, sample_weight: ArrayLike | None) -> float:
    """Average over targets and then rows. A row of weight 0 may be infinite."""
    weights = check_weights(sample_weight, len(values), "sample_weight")
    by_row = values.reshape(len(values), -1).mean(axis=1)
    return float(np.average(by_row[weights > 0], weights=weights[weights > 0]))


def negative_log_likelihood(
    y_true: ArrayLike, dist: Distribution, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return minus the mean log density. Lower is better.

    This is minus the estimator's ``score``, unless that has a ``target_resolution``.
    The probability of a count or a point mass is divided by the width of its cell, so
    any two models of one y compare. A censored row keeps its probability.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets, which may be :func:`~sklearn_mlp_mdn.censored`.
    dist : Distribution
        Their n predicted distributions.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> round(metrics.negative_log_likelihood([0.0, 0.0], dist), 3)
    0.919
    """
    y = _observed(y_true, dist, takes_censored=True)
    return _average(-dist._log_likelihood(y), sample_weight)


def crps(
    y_true: ArrayLike, dist: Distribution, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the mean continuous ranked probability score. Lower is better.

    It is in y's units, and averaged over several targets.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets.
    dist : Distribution
        Their n predicted distributions.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> round(metrics.crps([0.0, 0.0], dist), 3)
    0.234
    """
    y = _observed(y_true, dist)
    return _average(dist.crps(y), sample_weight)


def energy_score(
    y_true: ArrayLike,
    dist: Distribution,
    *,
    sample_weight: ArrayLike | None = None,
    n_samples: int = 1000,
    random_state: Seed = 0,
) -> float:
    """Return the mean energy score, the CRPS of several targets. Lower is better.

    For one target it is the exact CRPS. For several it is an unbiased estimate of
    ``E|Y - y| - E|Y - Y'| / 2`` from draws, with Euclidean distances.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets.
    dist : Distribution
        Their n predicted distributions.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.
    n_samples : int, default=1000
        Draws per row, at least 2.
    random_state : int, RandomState or Generator, default=0
        Seeds the draws.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> round(metrics.energy_score([0.0, 0.0], dist), 3)
    0.234
    """
    y = _observed(y_true, dist)
    check_scalar(n_samples, "n_samples", Integral, min_val=2)
    if y.size == len(y):
        return crps(y, dist, sample_weight=sample_weight)
    rng, scores = make_generator(random_state), np.empty(len(y))
    for rows in chunks(len(y), n_samples * y.shape[1]):
        draws = dist[rows].sample(n_samples, rng)
        error = np.linalg.norm(draws - y[rows, None], axis=2)
        spread = np.linalg.norm(draws - np.roll(draws, 1, axis=1), axis=2)
        scores[rows] = (error - spread / 2).mean(axis=1)
    return _average(scores, sample_weight)


def interval_coverage(
    y_true: ArrayLike,
    dist: Distribution,
    *,
    sample_weight: ArrayLike | None = None,
    coverage: float = 0.9,
) -> float:
    """Return the share of values inside their equal-tailed interval.

    Intervals include their ends, so those of counts and point masses cover more.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets.
    dist : Distribution
        Their n predicted distributions.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.
    coverage : float, default=0.9
        The intervals' nominal coverage, which a calibrated model attains.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> metrics.interval_coverage([0.0, 3.0], dist)
    0.5
    """
    y = _observed(y_true, dist)
    lower, upper = dist.interval(coverage).swapaxes(0, 1)
    return _average((lower <= y) & (y <= upper), sample_weight)


def interval_score(
    y_true: ArrayLike,
    dist: Distribution,
    *,
    sample_weight: ArrayLike | None = None,
    coverage: float = 0.9,
) -> float:
    """Return the interval's mean width plus a penalty for misses. Lower is better.

    A miss costs its distance from the interval times ``2 / (1 - coverage)``.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets.
    dist : Distribution
        Their n predicted distributions.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.
    coverage : float, default=0.9
        The intervals' nominal coverage.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> round(metrics.interval_score([0.0, 1.0], dist), 2)
    3.29
    """
    y = _observed(y_true, dist)
    lower, upper = dist.interval(coverage).swapaxes(0, 1)
    miss = np.abs(y - np.clip(y, lower, upper))
    return _average(upper - lower + 2 / (1 - coverage) * miss, sample_weight)


def mode_recall(
    y_true: ArrayLike,
    dist: Distribution,
    *,
    tolerance: float,
    top_k: int | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the share of rows whose y is near one of the highest modes.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets.
    dist : Distribution
        Their n predicted distributions.
    tolerance : float
        How near, in y's units; a Euclidean distance for several targets.
    top_k : int, default=None
        How many of each row's modes count, highest first. None counts all.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> metrics.mode_recall([0.05, 1.0], dist, tolerance=0.1)
    0.5
    """
    y = _observed(y_true, dist)
    check_scalar(tolerance, "tolerance", Real, min_val=0)
    if top_k is not None:
        check_scalar(top_k, "top_k", Integral, min_val=1)
    gaps = (peaks[:top_k] - value for peaks, value in zip(dist.modes(), y, strict=True))
    nearest = [np.linalg.norm(gap.reshape(len(gap), -1), axis=1).min() for gap in gaps]
    return _average(np.array(nearest) <= tolerance, sample_weight)


def pit_values(
    y_true: ArrayLike, dist: Distribution, *, random_state: Seed = 0
) -> Array:
    """Return the probability integral transform: uniform for a calibrated model.

    At a count or a point mass the cdf jumps, and over a censored row's interval it
    rises. The value is then drawn uniformly within that rise.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, d)
        The observed targets, which may be :func:`~sklearn_mlp_mdn.censored`.
    dist : Distribution
        Their n predicted distributions.
    random_state : int, RandomState or Generator, default=0
        Seeds those draws.

    Returns
    -------
    ndarray of shape (n,) or (n, d)
        Each observation's value of the predicted cdf.

    Examples
    --------
    >>> from sklearn_mlp_mdn import distributions, metrics
    >>> dist = distributions.GaussianMixture([[1], [1]], [[0], [0]], [[1], [1]])
    >>> metrics.pit_values([0.0, 1.96], dist).round(3)
    array([0.5  , 0.975])
    """
    y = _observed(y_true, dist, takes_censored=True)
    lower, upper = np.reshape(ends_of(y), (2, *dist.y_shape))
    if (entry := entry_of(y)) is None:
        ends = dist.cdf(lower) - dist.pmf(lower), dist.cdf(upper)
    else:
        # Condition on survival until entry, by tails so that a late entry is precise.
        survival = np.maximum(at_least(dist, entry.reshape(dist.y_shape)), 1e-300)
        ends = 1 - at_least(dist, lower) / survival, 1 - dist.sf(upper) / survival
    bottom, top = np.maximum(ends, 0)
    # Derive a new seed, so that the draws are independent of data from the same one.
    rng = np.random.default_rng([draw_seed(random_state), len(dist)])
    return top - rng.random(top.shape) * (top - bottom)
