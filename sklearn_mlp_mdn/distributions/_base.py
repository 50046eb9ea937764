"""The queries that every predictive distribution answers."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._data.censoring import is_censored, read_censored
from sklearn_mlp_mdn._utils.arrays import (
    Array,
    Seed,
    check_coverage,
    check_n_samples,
    chunks,
    draw_seed,
    make_generator,
)
from sklearn_mlp_mdn.distributions._arguments import (
    call_on_points,
    check_bounds,
    check_levels,
    check_one_target,
    check_outside,
    check_per_row,
    check_rows,
    check_target,
)
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors, weigh
from sklearn_mlp_mdn.distributions._cells import Cells
from sklearn_mlp_mdn.distributions._decisions import least_cost
from sklearn_mlp_mdn.distributions._derived import Derived
from sklearn_mlp_mdn.distributions._integrals import Detail
from sklearn_mlp_mdn.distributions._primitives import (
    BOTH_SIDES,
    INTEGRAL_COST,
    POINT_COST,
    SEARCH_COST,
)
from sklearn_mlp_mdn.distributions._regions import Heights, Region, split_by_row
from sklearn_mlp_mdn.distributions._rounding import Rounding
from sklearn_mlp_mdn.distributions._truncation import Truncation


class Distribution(Derived):
    """One distribution of y for each of n rows: what ``predict_dist`` returns.

    Shapes are given for a one-dimensional y; for a two-dimensional one, what is per
    target gains a last axis of length d. An argument ``y`` is a scalar, one value per
    row ``(n,)``, m values per row ``(n, m)``, or one grid for all rows ``(1, m)``; it
    too gains the last axis.

    A subclass writes the five methods of the example, and every query follows. Their
    arguments have the rows on the last axis. A discrete one also sets `step`, and its
    ``_logpdf`` is the log of a probability. ``_sf`` and ``_isf`` are optional, and
    make the upper tail exact beyond 1e-16.

    Attributes
    ----------
    step : float or None
        The spacing of a discrete distribution's values, such as 1 for counts.
    target_names : tuple of str or None
        The columns of y, if the model was fitted on a frame.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import stats
    >>> from sklearn_mlp_mdn.distributions import Distribution
    >>> class Exponential(Distribution):
    ...     def __init__(self, scale): self.scale = scale
    ...     def __len__(self): return len(self.scale)
    ...     def _take(self, rows): return Exponential(self.scale[rows])
    ...     def _logpdf(self, y): return stats.expon.logpdf(y, scale=self.scale)
    ...     def _cdf(self, y): return stats.expon.cdf(y, scale=self.scale)
    ...     def _ppf(self, q): return stats.expon.ppf(q, scale=self.scale)
    >>> Exponential(np.array([1.0, 10.0])).expected_shortfall(0.9).round(2)
    array([ 3.3 , 33.03])
    """

    def __getitem__(self, rows: Any) -> Self:
        return self._labelled(self._take(check_rows(rows, len(self))))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(n_rows={len(self)})"

    def marginal(self, j: int | str) -> Self:
        """Return one target, by number or name, as for a one-dimensional y."""
        j = check_target(j, self.n_targets, self.target_names)
        return self._labelled(self._target(j), [j])

    def rounded(self, step: float = 1.0) -> "Distribution":
        """Return the distribution of y rounded to multiples of `step`; halves go up."""
        check_one_target(self.n_targets, "rounded")
        return self._labelled(Rounded(self, step))

    def truncated(
        self, lower: ArrayLike = -np.inf, upper: ArrayLike = np.inf
    ) -> "Distribution":
        """Return the distribution of y given that ``lower < y <= upper``.

        Parameters
        ----------
        lower, upper : float or array-like of shape (n,), default=-inf, inf
            The bounds of all rows, or of each. They may lie far in a tail, but must
            leave every row some probability.

        Returns
        -------
        Distribution
        """
        truncated = Truncated(self, *check_bounds(lower, upper, self.y_shape))
        truncated.target_names = self.target_names
        truncated._cells = Cells(self._cells.mass_width)
        return truncated

    def mean(self) -> Array:
        """Return the mean, of shape (n,). It can lie where no y ever occurs."""
        means = self._by_chunks(
            lambda _, chunk: chunk._partial_mean(*chunk._unbounded()), INTEGRAL_COST
        )
        return means.reshape(self.y_shape)

    def var(self) -> Array:
        """Return the variance, of shape (n,)."""
        variances = self._by_chunks(
            lambda _, chunk: chunk._variance_about(chunk.mean().ravel()), INTEGRAL_COST
        )
        return variances.reshape(self.y_shape)

    def std(self) -> Array:
        """Return the standard deviation, of shape (n,)."""
        return np.sqrt(self.var())

    def cov(self) -> Array:
        """Return the covariance between the targets, of shape (n, d, d)."""
        return self.var().reshape(len(self), 1, 1)

    @ignore_float_errors
    def variance_parts(self) -> tuple[Array, Array]:
        """Split the variance into noise and the members' disagreement.

        Returns
        -------
        within : ndarray of shape (n,)
            The mean of the members' variances.
        between : ndarray of shape (n,)
            The variance of the members' means. It is 0 for one network.
        """
        if self._n_members == 1:
            return self.var(), np.zeros(self.y_shape)
        shares = self._member_shares()[..., None]
        means, variances = self._member_moments()
        scatter = (means - weigh(shares, means).sum(axis=0)) ** 2
        within, between = (weigh(shares, a).sum(axis=0) for a in (variances, scatter))
        return self._shaped(within), self._shaped(between)

    def logpdf(self, y: ArrayLike) -> Array:
        """Return the log density at `y`, (n,) or (n, m); joint over the targets.

        At a count or a point mass it is the log of a probability, and for a
        :func:`~sklearn_mlp_mdn.censored` y that of the interval, ends included, given
        any entry. Outside a support that was inferred it is low but finite.
        """
        if not is_censored(y):
            logs = self._jointly("_joint_logpdf", y)
        elif self.n_targets > 1:
            raise ValueError("A censored y has one target. Use marginal(j).logpdf(y).")
        else:
            intervals = read_censored(y, "y", len(self), self.step)
            logs = self._by_chunks(
                lambda rows, chunk: chunk._log_censored(intervals[rows]), POINT_COST
            )
        return np.where(logs == -np.inf, self._log_outside, logs)

    def _log_likelihood(self, y: Array) -> Array:
        """Return what is scored for each row's y: always a log density."""
        if self.n_targets > 1:
            return self.logpdf(y)
        if is_censored(y):  # An interval keeps its probability.
            is_exact = y["lower"] == y["upper"]
            return self.logpdf(y) + np.where(
                is_exact, self._as_density(y["lower"])[1], 0
            )
        values, added = self._as_density(y.ravel())
        return self.logpdf(values.reshape(self.y_shape)) + added

    def pdf(self, y: ArrayLike) -> Array:
        """Return the exponential of `logpdf`, (n,) or (n, m)."""
        return np.exp(self.logpdf(y))

    def pmf(self, y: ArrayLike) -> Array:
        """Return the probability of exactly `y`, like `cdf`; 0 if y is continuous."""
        return self._at_values("_pmf", y)

    def cdf(self, y: ArrayLike) -> Array:
        """Return the probability of at most `y`, (n,) or (n, m), per target."""
        return self._at_values("_cdf", y)

    def sf(self, y: ArrayLike) -> Array:
        """Return the probability of over `y`, like `cdf`; exact far in the tail."""
        return self._at_values("_sf", y)

    def crps(self, y: ArrayLike) -> Array:
        """Return the continuous ranked probability score at `y`, like `cdf`.

        It is in y's units, and lower is better. Gaussian mixtures have a closed form;
        the others use quadrature.
        """
        return self._at_values("_crps", y, self._crps_cost)

    def ppf(self, q: ArrayLike) -> Array:
        """Return quantiles: the least y whose cdf reaches `q`, to full precision.

        Parameters
        ----------
        q : float or array-like of shape (m,) or (n, m)
            Probabilities between 0 and 1, for all rows or for each.

        Returns
        -------
        ndarray of shape (n,) for a scalar, else (n, m)
        """
        return self._at_levels("_ppf", q, "q")

    def isf(self, q: ArrayLike) -> Array:
        """Return the least y whose `sf` is at most `q`, like `ppf`; exact if tiny."""
        return self._at_levels("_isf", q, "q", direction=-1)

    def median(self) -> Array:
        """Return the median, of shape (n,)."""
        return self.ppf(0.5)

    def interval(self, coverage: float = 0.9) -> Array:
        """Return the equal-tailed interval that holds `coverage`, of shape (n, 2).

        It includes its ends, so it holds more if one has a probability of its own.
        """
        tail = (1 - check_coverage(coverage)) / 2

        def ends(dist: Self, q: Array) -> Array:
            y = dist._quantile(q, BOTH_SIDES)
            return np.array([np.minimum(*y), np.maximum(*y)])

        tails = np.full((2, len(self), self.n_targets), tail)
        return self._per_target(ends, tails, cost=2)

    def expected_shortfall(self, level: ArrayLike) -> Array:
        """Return the mean of the quantiles above `level`, with shapes as in `ppf`.

        At 0.975 it is the mean of the highest 2.5% of y. It is infinite under a tail
        too heavy to have a mean.
        """
        return self._at_levels("_shortfall", level, "level")

    def summary(self, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> dict[str, Array]:
        """Return ``mean``, ``std`` and quantiles named like ``q0.05``, each (n,).

        It is ready for ``DataFrame(..., index=X.index)``. With several targets each
        name ends in the target's number, as in ``mean_0``.
        """
        columns = {"mean": self.mean(), "std": self.std()}
        if np.size(quantiles):
            levels = check_levels(quantiles, "quantiles").ravel()
            names = [f"q{level:.12g}" for level in levels]
            columns |= zip(names, self.ppf(levels).swapaxes(0, 1), strict=True)
        if self.n_targets == 1:
            return {name: values.ravel() for name, values in columns.items()}
        return {
            f"{name}_{j}": values[:, j]
            for j in range(self.n_targets)
            for name, values in columns.items()
        }

    def sample(self, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw values of y, independently for each row.

        Parameters
        ----------
        n_samples : int, default=1
            Draws per row.
        random_state : int, RandomState or Generator, default=None
            Pass an int for repeatable draws.

        Returns
        -------
        ndarray of shape (n, n_samples)
        """
        check_n_samples(n_samples, len(self) * self.n_targets)
        rng = make_generator(random_state)
        result = np.empty((len(self), n_samples, self.n_targets))
        for rows, chunk in self._chunks(n_samples):
            for draws in chunks(n_samples, len(chunk) * self.n_targets):
                count = draws.stop - draws.start
                result[rows, draws] = chunk._draw(count, rng).swapaxes(0, 1)
        return self._shaped(result)

    @overload
    def modes(self, return_mass: Literal[False] = False) -> list[Array]: ...
    @overload
    def modes(self, return_mass: Literal[True]) -> tuple[list[Array], list[Array]]: ...
    def modes(self, return_mass: bool = False) -> Any:
        """Return each row's local maxima, highest first. Every peak counts.

        A point mass cannot be compared with a density, so beside one the peaks are in
        the order of their probabilities. For several targets the peaks are joint.

        Parameters
        ----------
        return_mass : bool, default=False
            Also return the probability of each peak's basin. For one target that is
            exact, from dip to dip. For several it is the weighted share of 128 evenly
            spread points per component that climb to the peak.

        Returns
        -------
        peaks : list of n arrays of shape (peaks,)
        mass : list of n arrays of shape (peaks,)
            Only with `return_mass`. A row's sum to 1.
        """
        peaks, mass = np.empty((2, len(self)), object)
        for rows, chunk in self._chunks(SEARCH_COST):
            chunk_peaks = chunk._peaks(return_mass)
            peaks[rows] = split_by_row(
                chunk_peaks.rows, self._shaped(chunk_peaks.y), len(chunk)
            )
            if chunk_peaks.mass is not None:
                mass[rows] = split_by_row(
                    chunk_peaks.rows, chunk_peaks.mass, len(chunk)
                )
        return (list(peaks), list(mass)) if return_mass else list(peaks)

    def mode(self) -> Array:
        """Return the first of `modes`, the global maximum, of shape (n,)."""
        result = np.empty((len(self), self.n_targets))
        for rows, chunk in self._chunks(SEARCH_COST):
            peaks = chunk._peaks(False)
            result[rows] = peaks.y[np.searchsorted(peaks.rows, np.arange(len(chunk)))]
        return self._shaped(result)

    def hdr(
        self,
        coverage: float = 0.9,
        *,
        outside: float | None = None,
        random_state: Seed = 0,
    ) -> Region:
        """Return the highest-density region: the smallest set that holds `coverage`.

        Point masses have no length, so they enter first. Where values have
        probabilities of their own, the region can hold more than `coverage`.

        Parameters
        ----------
        coverage : float, default=0.9
            The region's probability.
        outside : float, default=None
            If given, it replaces ``1 - coverage``, and is exact when tiny. At 1e-100
            or less, the region is the whole support.
        random_state : int, RandomState or Generator, default=0
            Unused for one target, where the region is exact. For several, the level
            is set from 4,096 draws per row, and a 90% region holds 90% ± 0.5%.

        Returns
        -------
        Region
        """
        left_out = (
            1 - check_coverage(coverage) if outside is None else check_outside(outside)
        )
        seed, level = draw_seed(random_state), np.empty(len(self))
        intervals = np.empty(len(self), object)
        for rows, chunk in self._chunks(self._level_set_cost):
            sets = chunk._level_sets(seed, -np.inf, np.inf)
            level[rows] = sets.level(np.full(len(chunk), left_out))
            if pieces := sets.pieces(level[rows]):
                intervals[rows] = split_by_row(*pieces, len(chunk))
        listed = list(intervals) if self.n_targets == 1 else None
        return Region(Heights(self), level, listed, self._steps())

    def hdr_outside(self, y: ArrayLike, *, random_state: Seed = 0) -> Array:
        """Return the probability of a value no likelier than each row's `y`, (n,).

        ``hdr(outside=p)`` holds y if p is less. A small result marks an outlier, also
        one that lies between two branches.
        """
        heights = self._jointly("_height", y)
        if heights.size != len(self):
            raise ValueError(f"y must have one value per row, {self.y_shape}.")
        seed, result = draw_seed(random_state), np.empty(len(self))
        for rows, chunk in self._chunks(self._level_set_cost):
            sets = chunk._level_sets(seed, -np.inf, np.inf)
            result[rows] = sets.mass_outside(heights.ravel()[rows])
        return np.minimum(result, 1)

    def expect(self, function: Callable[..., ArrayLike], *args: ArrayLike) -> Array:
        """Return the mean of ``function(y, *args)``, by adaptive quadrature.

        One that diverges is infinite, and one that has no value is an error.

        Parameters
        ----------
        function : callable
            It gets many values of y, of shape (m,) or (m, d), from any rows, and
            returns m numbers. It may have kinks and jumps.
        *args : array-like of shape (n,) or (n, d)
            Values for each row. The function gets those of the rows that its values
            of y come from: (m,) beside a y of (m,), and else (m, 1) or (m, d).

        Returns
        -------
        ndarray of shape (n,)
        """
        given = [check_per_row(arg, "Each of args", self.y_shape) for arg in args]
        detail = Detail.BY_ROW if args else Detail.SHARED
        result = np.empty(len(self))

        def values(chunk_args: list[Array], y: Array, rows: Array) -> Array:
            return call_on_points(
                function, "function", y, self.y_shape[1:], chunk_args, rows
            )

        for rows, chunk in self._chunks(4 * INTEGRAL_COST):
            of_chunk = partial(values, [arg[rows] for arg in given])
            result[rows] = chunk._expect(of_chunk, *chunk._unbounded(), detail)
        if (is_nan := np.isnan(result)).any():
            raise ValueError(
                f"The mean of function(y) does not exist in {is_nan.sum()} "
                f"row(s), such as row {is_nan.argmax()}: it is infinite with "
                "both signs, or does not converge, as around a pole. Clip it."
            )
        return result

    def decide(
        self,
        cost: Callable[[Any, Array], ArrayLike],
        actions: ArrayLike,
        *,
        random_state: Seed = 0,
    ) -> Array:
        """Choose for each row the action with the least expected cost.

        Parameters
        ----------
        cost : callable
            ``cost(action, y)`` gets one action and many values of y, of shape (m,) or
            (m, d), and returns their m costs.
        actions : array-like of shape (n_actions, ...)
            The choices: numbers, labels or vectors. The first wins a tie.
        random_state : int, RandomState or Generator, default=0
            Unused for one target, where the expectation is a quadrature with 1,025
            nodes per component. For several, it is a mean over 4,096 draws per row.

        Returns
        -------
        ndarray of shape (n, ...)
        """
        choices = np.asarray(actions)
        if choices.ndim == 0 or not len(choices):
            raise ValueError(f"actions must list at least one action; got {actions!r}.")

        def costs(action: Any, y: Array) -> Array:
            return call_on_points(
                lambda y: cost(action, y), "cost", y, self.y_shape[1:]
            )

        seed, best = draw_seed(random_state), np.empty(len(self), int)
        per_row = INTEGRAL_COST if self.n_targets == 1 else 8 * INTEGRAL_COST
        for rows, chunk in self._chunks(max(per_row, len(choices) // 16)):
            best[rows] = least_cost(costs, choices, chunk._rule(seed))
        return choices[best]


class Rounded(Rounding, Distribution):
    """What :meth:`Distribution.rounded` returns."""


class Truncated(Truncation, Distribution):
    """What :meth:`Distribution.truncated` returns."""
