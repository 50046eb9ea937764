"""A table's rows as the regression reads them: a sample by all its terms, or every row
by its levels alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import LevelCodes, LevelSums
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network.input_range import InputRange
from sklearn_mlp_mdn._model.regression import Basis, Terms
from sklearn_mlp_mdn._regression.design import Design, make_terms
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks, some_of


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


def keeps_regression(model: Model, n_rows: int, is_chunk: bool) -> bool:
    """Tell whether the model's regression stays, and is not fitted to these rows anew.

    It stays if it rests on more rows. No chunk replaces one that predictions rest on.
    """
    if (regression := model.regression) is None:
        return False
    is_in_use = bool(model.offset or regression.posterior)
    return regression.n_rows >= n_rows + (not is_chunk) or (is_chunk and is_in_use)


@dataclass(frozen=True)
class Problems:
    """Poses the regression's problem on some of a fit's rows, chosen by position."""

    model: Model
    table: Rows
    # Of those rows, if their levels' effects are to be learnt.
    levels: LevelCodes | None
    # What earlier rows have said of those levels.
    sums: list[LevelSums]
    # The user's weight of one independent row.
    row_weight: float

    @classmethod
    def of(
        cls, model: Model, rows: Rows, levels: LevelCodes | None, accumulates: bool
    ) -> Self:
        """Unless the rows add to what was known of their levels, they replace it.

        If the model's regression stays, the rows are measured by its unit of weight.
        """
        effects, regression = model.encoder.effects, model.regression
        total = rows.unit_weight * rows.weights[rows.first].double().sum().item()
        row_weight = total / rows.effective_size
        if regression and keeps_regression(model, len(rows), accumulates):
            row_weight = regression.row_weight
        if not (effects and levels) or effects.is_fixed:
            return cls(model, rows, None, [], row_weight)
        levels = LevelCodes(*(part[rows.first] for part in levels))
        forget = levels.codes[: 0 if accumulates else None].T
        sums = [
            own.resized(model.schema.levels[j].unseen, codes)
            for own, j, codes in zip(effects.sums, effects.columns, forget, strict=True)
        ]
        return cls(model, rows, levels, sums, row_weight)

    @property
    def rows(self) -> Array:
        return self.table.first

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood.simplest()

    @cached_property
    def directions(self) -> Tensor | None:
        """Of very many predictors, a level has its effects in a few directions."""
        if (count := self.likelihood.layout.n_predictors) <= recipe.MAX_EFFECTS:
            return None
        draws = np.random.default_rng(0).normal(size=(count, recipe.MAX_EFFECTS))
        return torch.linalg.qr(torch.from_numpy(draws)).Q

    @cached_property
    def weights(self) -> Tensor:
        """1 is an independent row."""
        weights = self.table.weights[self.rows].cpu().double()
        return weights * (self.table.unit_weight / self.row_weight)

    def marks(self, rows: Array) -> Tensor:
        """Mark those that are among these rows of the fit."""
        return torch.from_numpy(np.isin(self.rows, rows))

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
        offset = torch.cat(
            [weight @ terms(x[None].double(), recipe.FITTED_REACH)[0] for x in parts], 1
        )
        return replace(
            self.problem(positions, offset.new_zeros(len(positions), 0)), offset=offset
        )


def sample_problem(
    table: Problems, basis: Basis, n_visits: int
) -> tuple[Design, Problem, Array]:
    """Return the design, the problem of as many rows as is affordable, and those."""
    n_rows, n_predictors = len(table.rows), table.likelihood.layout.n_predictors
    x = table.inputs(
        some_of(n_rows, recipe.regression_rows(basis.n_terms, 1, n_visits))
    )
    usual = InputRange(1, basis.n_continuous, basis.n_continuous, basis.compressed)
    usual.extend([x[None]], x.shape[1])
    terms = make_terms(basis, x, usual.low[0], usual.high[0])

    def within(x: Tensor) -> Tensor:
        """Bring outliers to the range. One mistyped input would bend a curve."""
        return usual.clamped(x[None])[0]

    design = Design.learn(terms, within(x), _sources(table.model.encoder))
    n_affordable = recipe.regression_rows(len(design.groups), n_predictors, n_visits)
    positions = some_of(n_rows, n_affordable)
    parts = table.in_chunks(positions, basis.n_terms)
    columns = torch.cat([design.columns(within(x)) for x in parts])
    return design, table.problem(positions, columns), positions


def null_outputs_of(problem: Problem) -> Tensor:
    counts = problem.weights > 0
    observed = problem.observed.map(lambda part: part[0].T[counts].numpy())
    return torch.tensor(
        problem.likelihood.initial_outputs(observed, problem.weights[counts].numpy())
    ).double()
