"""A table's rows as the regression reads them: a sample by all its terms, or every row
by its levels alone.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import LevelCodes
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network.continuation import InputRange
from sklearn_mlp_mdn._model.network.regression import Basis, Terms
from sklearn_mlp_mdn._regression.design import Design, make_terms
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks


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
    for position in effects.vector_inputs if effects else ():
        last[position] = None
    return [*range(n_first), *coded, *last]


def _some_of(count: int, most: int) -> Array:
    """Choose positions at random, since a table's order may have a period."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


class Problems:
    """Poses the regression's problem on some of a fit's rows, chosen by position.

    Among the ``weights``, 1 is an independent row, and the user's ``row_weight``.
    """

    def __init__(
        self, model: Model, rows: Rows, levels: LevelCodes | None, row_weight: float
    ) -> None:
        self.model, self.table, self.rows = model, rows, rows.first
        self.levels = levels and LevelCodes(*(part[self.rows] for part in levels))
        self.row_weight, self.likelihood = row_weight, model.likelihood.simplest()
        self.directions = _directions(self.likelihood)
        weights = rows.weights[self.rows].cpu().double() * rows.unit_weight / row_weight
        observed = rows.observed.map(lambda part: part[self.rows].cpu().numpy())
        is_outlier = self.likelihood.outliers(observed, weights.numpy())
        self.weights = weights * torch.from_numpy(~is_outlier)

    def inputs(self, positions: Array) -> Tensor:
        return self.table.take_inputs(self.rows[positions]).T.cpu()

    def in_chunks(self, positions: Array, width: int) -> Iterator[Tensor]:
        for part in chunks(len(positions), width, min_rows=64):
            yield self.inputs(positions[part])

    def problem(self, positions: Array, columns: Tensor) -> Problem:
        def take(part: Tensor) -> Tensor:
            own = part[self.rows[positions]].T[None].cpu().contiguous()
            return own.double() if own.is_floating_point() else own

        codes = self.levels.codes[positions].T if self.levels else ()
        return Problem(
            self.likelihood,
            self.table.observed.map(take),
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


def sample_problem(
    table: Problems, basis: Basis, n_visits: int
) -> tuple[Design, Problem, Array]:
    """Return the design, the problem of as many rows as is affordable, and those."""
    n_rows, n_predictors = len(table.rows), table.likelihood.layout.n_predictors
    x = table.inputs(
        _some_of(n_rows, recipe.regression_rows(basis.n_terms, 1, n_visits))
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
    positions = _some_of(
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


def null_outputs_of(problem: Problem) -> Tensor:
    counts = problem.weights > 0
    observed = problem.observed.map(lambda part: part[0].T[counts].numpy())
    return torch.tensor(
        problem.likelihood.initial_outputs(observed, problem.weights[counts].numpy())
    ).double()
