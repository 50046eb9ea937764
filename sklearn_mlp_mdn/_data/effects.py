"""Columns with many levels, as each level's shrunken effect on the targets.

The model is ``target = trend(other inputs) + sum of the row's effects + noise``, with
Gaussian effects: a linear mixed model, fitted by backfitting. Taking the trend out
makes an effect far more precise than the level's mean target. The network gets each
effect, and how uncertain it is. In training it gets them from the other folds' rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn._utils.moments import WILD, weighted_quantile

N_FOLDS = 10
# The trend is fitted on about this many values, and is piecewise linear at the knots.
TREND_VALUES, MAX_TREND_TERMS = 2**21, 600
KNOTS = np.linspace(-1.5, 1.5, 5)
N_SWEEPS_WITH_TREND, N_SWEEPS = 30, 5
# Bounds on the noise's variance over the effects'.
PRIOR_WEIGHTS = 1e-4, 1e4
# Few training rows have a new level, so its input is large, to be learnt in time.
DOUBT_SCALE = 3.0


def trend_terms(inputs: Array, n_continuous: int) -> Array:
    """Return a constant, the inputs, and hinges of the continuous ones that fit."""
    inputs = inputs[:, :MAX_TREND_TERMS]
    n_bent = min(n_continuous, (MAX_TREND_TERMS - inputs.shape[1]) // len(KNOTS))
    hinges = np.maximum(inputs[:, :n_bent, None] - KNOTS, 0).reshape(len(inputs), -1)
    return np.hstack([np.ones((len(inputs), 1)), inputs, hinges])


def _sum_by(index: Array, values: Array, size: int) -> Array:
    return np.stack([np.bincount(index, column, size) for column in values.T], axis=1)


def _variance_components(weights: Array, totals: Array) -> tuple[Array, Array]:
    """Return the noise's variance over the effects', and the effects' deviation.

    The noise is measured between a level's folds and not between its rows, so copies
    of rows and repeated passes leave the shrinkage as it is. The effects' variance
    solves the likelihood equation of Fay and Herriot's model.
    """
    seen = weights.sum(axis=(0, 2)) > 0
    weights, totals = weights[:, seen], totals[:, seen]
    n_free = np.count_nonzero(weights) - seen.sum()
    if not n_free:
        ones = np.ones(totals.shape[2])
        return PRIOR_WEIGHTS[1] * ones, np.inf * ones
    unit = np.abs(totals).max(axis=(0, 1)) + 1e-300  # So that squares are in range.
    weight = weights.sum(axis=0)
    mean = totals.sum(axis=0) / unit / weight
    squares = (totals / unit - weights * mean) ** 2 / np.where(weights, weights, 1)
    variance = (mean**2).mean(axis=0)
    noise = np.maximum(squares.sum(axis=(0, 1)) / n_free, PRIOR_WEIGHTS[0] * variance)
    noise += 1e-100
    for _ in range(5):
        precision = (variance / noise + 1 / weight) ** -2
        variance = np.average(mean**2 - noise / weight, axis=0, weights=precision)
        variance = np.maximum(variance, noise / PRIOR_WEIGHTS[1])
    return noise / variance, np.sqrt(variance) * unit + 1e-300


@dataclass(frozen=True)
class Observed:
    """Rows to learn from. ``codes`` has a column for each column with effects."""

    codes: Array
    folds: Array
    weights: Array  # (rows, 1)
    targets: Array

    def take(self, rows: Array) -> Self:
        parts = self.codes, self.folds, self.weights, self.targets
        return type(self)(*(part[rows] for part in parts))


@dataclass(frozen=True)
class LevelSums:
    """One column's rows and residuals, weighted and summed by fold and level.

    The last level stands for every unseen label, and stays empty.
    """

    counts: Array  # Weighted: (folds, levels, 1).
    totals: Array  # (folds, levels, targets)
    # Entry k sums the other folds, in a fit without fold k. The last leaves none out.
    totals_without: Array  # (folds + 1, levels, targets)
    prior_weight: Array
    deviation: Array

    @classmethod
    def empty(cls, n_levels: int, n_targets: int) -> Self:
        weights = np.zeros((N_FOLDS, n_levels + 1, 1))
        totals = np.zeros((N_FOLDS + 1, n_levels + 1, n_targets))
        prior = _variance_components(weights, totals[1:])
        return cls(weights, totals[1:], totals, *prior)

    def resized(self, n_levels: int, forget: Array) -> Self:
        """Make room for new levels, and empty those to ``forget``."""
        padding = (0, 0), (0, n_levels + 1 - self.counts.shape[1]), (0, 0)
        sums = self.counts, self.totals, self.totals_without
        padded = [np.pad(part, padding) for part in sums]
        for part in padded:
            part[:, forget] = 0
        return replace(
            self, counts=padded[0], totals=padded[1], totals_without=padded[2]
        )

    def plus(self, codes: Array, rows: Observed, residuals: Array) -> Self:
        """Add rows to the sums by fold, and estimate the prior again."""
        n_levels = self.counts.shape[1]
        values = np.hstack([rows.weights, rows.weights * residuals])
        sums = _sum_by(rows.folds * n_levels + codes, values, N_FOLDS * n_levels)
        sums = sums.reshape(N_FOLDS, n_levels, -1)
        sums[:, -1] = 0
        weights, totals = self.counts + sums[..., :1], self.totals + sums[..., 1:]
        prior = _variance_components(weights, totals)
        return type(self)(weights, totals, self.totals_without, *prior)

    def counts_without(self) -> Array:
        total = self.counts.sum(axis=0, keepdims=True)
        return np.concatenate([total - self.counts, total])

    @cached_property
    def table(self) -> Array:
        """By fold left out and level: the effects, then the prior's share in them."""
        precision = self.counts_without() + self.prior_weight
        effects = self.totals_without / precision / self.deviation
        doubt = (self.prior_weight / precision).mean(axis=2, keepdims=True)
        return np.concatenate([effects, DOUBT_SCALE * doubt], axis=2)


def _sweep(
    before: list[LevelSums], rows: Observed, fitted: Array, residuals: Array
) -> list[LevelSums]:
    """Refit each column in turn, updating its ``fitted`` effects and ``residuals``."""
    after = []
    for old, codes, own in zip(before, rows.codes.T, fitted, strict=True):
        residuals += own
        new = old.plus(codes, rows, residuals)
        own[:] = (new.totals.sum(0) / (new.counts.sum(0) + new.prior_weight))[codes]
        residuals -= own
        after.append(new)
    return after


def _cross_fit(
    before: list[LevelSums], rows: Observed, priors: list[LevelSums]
) -> list[LevelSums]:
    """Add rows whose targets are free of the trend, fitting once without each fold.

    Taking a fold's sums away from one fit would not do: a row's target would come
    back through the effects of another column whose levels overlap.
    """
    after = [
        replace(
            old.plus(codes, rows, rows.targets),
            totals=prior.totals,
            totals_without=old.totals_without.copy(),
            prior_weight=prior.prior_weight,
            deviation=prior.deviation,
        )
        for old, codes, prior in zip(before, rows.codes.T, priors, strict=True)
    ]
    precisions = [new.counts_without() + new.prior_weight for new in after]
    for fold in range(N_FOLDS + 1):
        kept = rows.take(rows.folds != fold)
        residuals, fitted = kept.targets, np.zeros((len(after), *kept.targets.shape))
        for _ in range(N_SWEEPS if len(after) > 1 else 1):
            for c, codes in enumerate(kept.codes.T):
                residuals += fitted[c]
                total = after[c].totals_without[fold]
                added = _sum_by(codes, kept.weights * residuals, len(total))
                total[:-1] = (before[c].totals_without[fold] + added)[:-1]
                fitted[c] = (total / precisions[c][fold])[codes]
                residuals -= fitted[c]
    return after


def _winsorize(targets: Array, weights: Array) -> Array:
    """Bound wild targets, one of which would make every effect look like noise."""
    bounded = targets.copy()
    for column in bounded.T:
        median = weighted_quantile(column, weights, 0.5)
        if (differs := column != median).any():
            offsets = np.abs(column[differs] - median)
            reach = WILD * weighted_quantile(offsets, weights[differs], 0.9)
            np.clip(column, median - reach, median + reach, out=column)
    return bounded


@dataclass(frozen=True)
class Effects:
    """The effects of all such columns, and the trend that they are measured from."""

    columns: Array
    sums: list[LevelSums]
    slopes: Array  # (terms, targets)
    # The weight of earlier rows behind each slope, which holds it back in a stream.
    slope_weights: Array

    @classmethod
    def empty(cls, columns: list[int], n_targets: int, n_terms: int) -> Self:
        sums = [LevelSums.empty(0, n_targets) for _ in columns]
        return cls(
            np.array(columns), sums, np.zeros((n_terms, n_targets)), np.zeros(n_terms)
        )

    @property
    def n_inputs(self) -> int:
        return len(self.columns) * (self.slopes.shape[1] + 1)

    @property
    def total_weight(self) -> float:
        return float(self.slope_weights[0])

    def inputs(self, codes: Array, folds: Array | int = N_FOLDS) -> Array:
        """Return the network's inputs, from all rows or from those of other folds."""
        pairs = zip(self.sums, codes.astype(np.intp).T, strict=True)
        return np.hstack(
            [
                sums.table[folds, np.minimum(own, sums.counts.shape[1] - 1)]
                for sums, own in pairs
            ]
        )

    def learn(
        self,
        rows: Observed,
        terms: Callable[[Array], Array],
        n_levels: list[int],
        subsets: list[Array],
        accumulate: bool,
    ) -> tuple[Self, list[Self]]:
        """Return the effects after all of the rows, and after each subset of them.

        ``terms`` gives the trend's terms for some positions in ``rows``. Unless the
        rows ``accumulate``, they replace what was known about their levels.
        """
        forget = rows.codes[: 0 if accumulate else None].T
        before = [
            sums.resized(size, codes)
            for sums, size, codes in zip(self.sums, n_levels, forget, strict=True)
        ]
        rows = replace(rows, targets=_winsorize(rows.targets, rows.weights[:, 0]))
        kept = replace(self, slope_weights=self.slope_weights * accumulate)
        trend = kept._fit_trend(before, rows, terms)
        everything = np.arange(len(rows.targets))
        for part in chunks(len(everything), len(self.slopes)):
            rows.targets[part] -= terms(everything[part]) @ trend.slopes

        residuals = rows.targets.copy()
        fitted = np.zeros((len(before), *residuals.shape))
        for _ in range(N_SWEEPS if len(before) > 1 else 1):
            priors = _sweep(before, rows, fitted, residuals)
        whole = replace(trend, sums=_cross_fit(before, rows, priors))
        return whole, [
            whole
            if len(subset) == len(everything)
            else replace(trend, sums=_cross_fit(before, rows.take(subset), priors))
            for subset in subsets
        ]

    def _fit_trend(
        self, before: list[LevelSums], rows: Observed, terms: Callable[[Array], Array]
    ) -> Self:
        """Alternate a ridge regression with the effects, on a sample of the rows."""
        n_rows, n_terms = len(rows.targets), len(self.slopes)
        size = min(n_rows, TREND_VALUES // n_terms)
        chosen = np.random.default_rng(0).choice(n_rows, size, replace=False)
        sample, design = rows.take(chosen), terms(chosen)
        weighted = (design * sample.weights).T * (n_rows / size)
        gram = weighted @ design
        # The ridge expects about as much trend as noise, and leaves the constant free.
        ridge = np.r_[0.0, np.full(n_terms - 1, float(n_terms))]
        ridge += 1e-10 * gram.diagonal()
        solver = linalg.cho_factor(gram + np.diag(ridge + self.slope_weights))
        pull = (ridge + self.slope_weights)[:, None] * self.slopes
        fitted = np.zeros((len(before), *sample.targets.shape))
        # A chunk that is small beside the rows before it moves the trend little.
        share = n_rows / (n_rows + self.total_weight)
        for _ in range(1 + int(N_SWEEPS_WITH_TREND * share)):
            rest = sample.targets - fitted.sum(axis=0)
            slopes = linalg.cho_solve(solver, weighted @ rest + pull)
            _sweep(before, sample, fitted, rest - design @ slopes)
        weights = self.slope_weights + gram.diagonal()
        return replace(self, slopes=slopes, slope_weights=weights)
