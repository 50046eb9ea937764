"""Fit the additive regression to a table: on all its rows, and on each member's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import DOUBT_SCALE, Effects, LevelSums
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._fit.levels import Folds
from sklearn_mlp_mdn._likelihoods import Likelihood, Widening
from sklearn_mlp_mdn._model.model import Model, Trend
from sklearn_mlp_mdn._model.network.continuation import InputRange
from sklearn_mlp_mdn._model.network.regression import Basis, Terms
from sklearn_mlp_mdn._regression.design import Design, make_terms
from sklearn_mlp_mdn._regression.levels import cross_fit, known_levels, settle_effects
from sklearn_mlp_mdn._regression.objective import Parameters, Problem
from sklearn_mlp_mdn._regression.solver import Solution, solve, solve_again
from sklearn_mlp_mdn._training.baseline import Fits
from sklearn_mlp_mdn._training.batches import Source
from sklearn_mlp_mdn._utils.arrays import Array, chunks


class Regressed(NamedTuple):
    """The model with its new trend and effects, and what training needs of them."""

    model: Model
    # Of the members, and of all the rows. None if the trend is an earlier call's.
    fits: tuple[Fits, Fits] | None
    # The effects from each member's training rows.
    effects: list[Effects]


def choose_basis(encoder: Encoder, n_rows: int) -> Basis:
    n_continuous = encoder.n_continuous
    return Basis(
        encoder.n_inputs,
        n_continuous,
        recipe.degree(n_rows, n_continuous),
        recipe.n_shapes(n_continuous),
        bool(encoder.compress),
        encoder.effects.n_inputs if encoder.effects else 0,
    )


def _directions(likelihood: Likelihood) -> Tensor | None:
    """Of very many predictors, a level has its effects in a few random directions."""
    count = likelihood.layout.n_predictors
    if count <= recipe.MAX_EFFECTS:
        return None
    draws = np.random.default_rng(0).normal(size=(count, recipe.MAX_EFFECTS))
    return torch.linalg.qr(torch.from_numpy(draws)).Q


def _sources(encoder: Encoder) -> list[int | None]:
    """Name what each input stems from. Levels that get effects need no other term."""
    effects = encoder.effects
    learnt = effects.columns.tolist() if effects and not effects.is_fixed else []
    n_last = effects.n_inputs if effects else 0
    n_first = encoder.n_inputs - len(encoder.coded) - n_last
    coded = [None if j in learnt else -1 - j for j in encoder.coded[:, 0].tolist()]
    last = [None if learnt else n_first + i for i in range(n_last)]
    return [*range(n_first), *coded, *last]


def _evenly(count: int, most: int) -> Array:
    """Choose positions at random, since a table's order may have a period."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


class _Table:
    """Some rows of a source, as the regression reads them. Positions count in those."""

    def __init__(
        self,
        model: Model,
        source: Source,
        rows: Array,
        folds: Folds | None,
        weights: Array,
    ) -> None:
        self.model, self.source, self.rows, self.folds = model, source, rows, folds
        self.likelihood = model.likelihood.simplest()
        self.directions = _directions(self.likelihood)
        self.weights = torch.from_numpy(weights) * ~self._outlying_targets(weights)

    def _outlying_targets(self, weights: Array) -> Tensor:
        observed = self.source.observed.map(lambda part: part[self.rows].cpu().numpy())
        return torch.from_numpy(self.likelihood.outliers(observed, weights))

    def inputs(self, positions: Array) -> Tensor:
        return self.source.take_inputs(self.rows[positions]).T.cpu()

    def in_chunks(self, positions: Array, width: int) -> Iterator[Tensor]:
        for part in chunks(len(positions), width, min_rows=64):
            yield self.inputs(positions[part])

    def problem(self, positions: Array, columns: Tensor) -> Problem:
        def take(part: Tensor) -> Tensor:
            own = part[self.rows[positions]].T[None].cpu().contiguous()
            return own.double() if own.is_floating_point() else own

        codes = self.folds.codes[positions].T if self.folds else ()
        return Problem(
            self.likelihood,
            self.source.observed.map(take),
            self.weights[positions],
            columns,
            [torch.tensor(own) for own in codes],
            self.directions,
        )

    def levels_problem(self, terms: Terms, weight: Tensor) -> Problem:
        """Return all the rows, with everything but the levels' effects as an offset."""
        positions = np.arange(len(self.rows))
        parts = self.in_chunks(positions, terms.basis.n_terms)
        offset = torch.cat([weight @ terms(x[None].double())[0] for x in parts], 1)
        return replace(
            self.problem(positions, offset.new_zeros(len(positions), 0)), offset=offset
        )


def _sample(
    table: _Table, basis: Basis, n_visits: int
) -> tuple[Design, Problem, Array]:
    """Return the design, the problem of as many rows as is affordable, and those."""
    n_rows, n_predictors = len(table.rows), table.likelihood.layout.n_predictors
    x = table.inputs(
        _evenly(n_rows, recipe.regression_rows(basis.n_terms, 1, n_visits))
    )
    usual = InputRange(1, basis.n_continuous, basis.n_continuous, basis.compressed)
    usual.extend([x[None]], x.shape[1])
    low, high = usual.low[0], usual.high[0]
    terms = make_terms(basis, x, low, high)

    def is_inside(x: Tensor) -> Tensor:
        return (x[: len(low)] == x[: len(low)].clamp(low, high)).all(0)

    # One mistyped input would bend a curve. Where many rows have one, it is no error.
    has_outliers = (~is_inside(x)).double().mean() < recipe.MAX_OUTLIER_SHARE
    design = Design.learn(
        terms, x[:, is_inside(x)] if has_outliers else x, _sources(table.model.encoder)
    )
    positions = _evenly(
        n_rows, recipe.regression_rows(len(design.groups), n_predictors, n_visits)
    )
    parts = [
        (design.columns(x), is_inside(x))
        for x in table.in_chunks(positions, basis.n_terms)
    ]
    columns, inside = map(torch.cat, zip(*parts, strict=True))
    problem = table.problem(positions, columns)
    return (
        design,
        replace(problem, weights=problem.weights * (inside | ~has_outliers)),
        positions,
    )


def _null_outputs(problem: Problem) -> Tensor:
    counts = problem.weights > 0
    observed = problem.observed.map(lambda part: part[0].T[counts].numpy())
    return torch.tensor(
        problem.likelihood.initial_outputs(observed, problem.weights[counts].numpy())
    ).double()


def _to_fits(
    table: _Table, design: Design, solution: Solution, effects: Effects | None
) -> Fits:
    """Put a solution in the network's terms, and widen it by its own uncertainty."""
    posterior, basis = solution.posterior, design.terms.basis
    weight = design.of_terms(solution.parameters.coefficients)
    count, problem = len(weight), posterior.problem
    doubt, usual_doubt = (
        weight.new_zeros(count, basis.n_level_inputs),
        weight.new_zeros(count),
    )
    directions = (
        torch.eye(count).double()
        if effects and table.directions is None
        else table.directions
    )
    position = 0
    for sums in effects.sums if effects else ():
        assert directions is not None
        width, start = (
            len(sums.penalty),
            1 + basis.n_inputs - basis.n_level_inputs + position,
        )
        weight[:, start : start + width] = directions
        doubt[:, position + width] = (
            directions.square() @ torch.from_numpy(1 / sums.penalty) / DOUBT_SCALE
        )
        counts = sums.counts[-1, :, 0]
        usual_doubt += doubt[:, position + width] * float(
            counts @ sums.table[:, -1] / max(counts.sum(), 1e-12)
        )
        position += width + 1

    per_row = (posterior.curvature.sum(1) / problem.weights.sum()).clamp(min=1e-12)
    leverage = posterior.leverages().clamp(max=0.9)
    variance = leverage / (1 - leverage) / per_row
    row = torch.cat([torch.zeros_like(variance), solution.parameters.constants])

    def widened(variance: Tensor) -> Tensor:
        widening = Widening.of_doubt(variance.view(1, -1, 1))
        return table.likelihood.widened(row.view(1, -1, 1), widening)

    likelihood = table.model.likelihood
    return Fits(
        weight[None],
        doubt[None],
        likelihood.from_simplest(widened(variance)),
        per_row.rsqrt().clamp(1e-6, 1).view(1, -1, 1),
        likelihood.calibration_from_simplest(widened(variance + usual_doubt)),
    )


def _earlier_sums(
    model: Model, folds: Folds | None, accumulates: bool
) -> list[LevelSums]:
    """Unless the rows add to what was known of their levels, they replace it."""
    effects = model.encoder.effects
    if effects is None or folds is None:
        return []
    forget = folds.codes[: 0 if accumulates else None].T
    return [
        sums.resized(model.schema.levels[j].unseen, codes)
        for sums, j, codes in zip(
            effects.sums, effects.columns.tolist(), forget, strict=True
        )
    ]


def _cross_fitted(
    table: _Table,
    problem: Problem,
    start: Parameters,
    sums: list[LevelSums],
    penalties: list[Tensor],
) -> Effects:
    effects, folds = table.model.encoder.effects, table.folds
    assert effects is not None
    assert folds is not None
    return replace(
        effects,
        sums=cross_fit(problem, start, sums, penalties, torch.from_numpy(folds.folds)),
    )


def _with_effects(model: Model, effects: Effects) -> Model:
    return replace(model, encoder=replace(model.encoder, effects=effects))


def regress(
    model: Model,
    source: Source,
    rows: Array,
    unit_weight: float,
    folds: Folds | None,
    train: list[Array],
    n_visits: int,
    accumulates: bool,
) -> Regressed:
    """Fit these rows of the source, and then each subset of them in ``train``.

    ``folds`` comes with levels whose effects are to be learnt. The network will see
    ``n_visits`` rows, which bounds the work. A trend that rests on more rows than
    these stays as it is, and only the effects follow them.
    """
    trend, weights = model.trend, source.weights[rows].cpu().double().numpy()
    is_kept = trend is not None and trend.n_rows >= len(rows) + (not accumulates)
    # Rows count by their effective number, and later chunks by the first one's measure.
    row_weight = (
        trend.row_weight
        if trend and is_kept
        else unit_weight * (weights @ weights) / weights.sum()
    )
    table = _Table(model, source, rows, folds, weights * (unit_weight / row_weight))
    masks = [torch.from_numpy(np.isin(rows, own)) for own in train]
    sums = _earlier_sums(model, folds, accumulates)
    if trend and is_kept:
        return (
            _follow_levels(table, trend, sums, masks)
            if folds
            else Regressed(model, None, [])
        )

    network = model.network
    basis = network.basis or choose_basis(model.encoder, 0)
    design, problem, positions = _sample(table, basis, n_visits)
    whole = solve(problem, design, _null_outputs(problem), known_levels(sums))
    penalties = whole.penalties

    def finish(solution: Solution, mask: Tensor | float) -> tuple[Fits, Effects | None]:
        nonlocal penalties
        effects = None
        if folds:
            coefficients = solution.parameters.coefficients
            levels = table.levels_problem(design.terms, design.of_terms(coefficients))
            levels = replace(levels, weights=levels.weights * mask)
            start = solution.parameters._replace(coefficients=coefficients[:, :0])
            if solution is whole and len(positions) < len(rows):
                start, penalties = settle_effects(levels, start, sums, penalties)
            effects = _cross_fitted(table, levels, start, sums, penalties)
        return _to_fits(table, design, solution, effects), effects

    fits, effects = finish(whole, 1.0)
    members = [
        (fits, effects)
        if mask.all()
        else finish(
            solve_again(
                replace(problem, weights=problem.weights * mask[positions]), whole
            ),
            mask,
        )
        for mask in masks
    ]
    *parts, calibrations = zip(*(own for own, _ in members), strict=True)
    weight, doubt, constants, unit = map(torch.cat, parts)
    trend = Trend(
        basis,
        design.terms.warp.numpy(),
        design.of_terms(whole.parameters.coefficients).numpy(),
        whole.parameters.constants.numpy(),
        len(rows),
        float(row_weight),
    )
    model = replace(_with_effects(model, effects) if effects else model, trend=trend)
    return Regressed(
        model,
        (Fits(weight, doubt, constants, unit, calibrations[0]), fits),
        [own for _, own in members if own],
    )


def _follow_levels(
    table: _Table, trend: Trend, sums: list[LevelSums], masks: list[Tensor]
) -> Regressed:
    terms = Terms(trend.basis).double()
    terms.warp.copy_(torch.tensor(trend.warp))
    weight = torch.tensor(trend.weight)
    problem = table.levels_problem(terms, weight)
    means = [torch.tensor(own.table[:, :-1].T) for own in sums]
    start = Parameters(weight[:, :0], torch.tensor(trend.constants), means)
    start, penalties = settle_effects(
        problem, start, sums, [torch.tensor(s.penalty) for s in sums]
    )
    whole = _cross_fitted(table, problem, start, sums, penalties)
    members = [
        whole
        if mask.all()
        else _cross_fitted(
            table,
            replace(problem, weights=problem.weights * mask),
            start,
            sums,
            penalties,
        )
        for mask in masks
    ]
    return Regressed(_with_effects(table.model, whole), None, members)
