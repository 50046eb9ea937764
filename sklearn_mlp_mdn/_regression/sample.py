"""Turn a fit's rows into regression problems.

The full regression is fitted on a sample of the rows. The level effects alone are
fitted on all of them.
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
from sklearn_mlp_mdn._model.regression import Basis, Terms
from sklearn_mlp_mdn._regression.design import Design, make_terms
from sklearn_mlp_mdn._regression.objective import Problem
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array, chunks, sample_positions


def _input_sources(encoder: Encoder) -> list[int | None]:
    """Return a label for each input, which is shared by the codes of one column.

    None leaves an input out of the design matrix: the codes and inputs of columns whose
    level effects are being learnt, and the indices of embedding vectors.
    """
    effects = encoder.effects
    learnt = effects.columns.tolist() if effects and not effects.is_fixed else []
    n_level_inputs = effects.n_inputs if effects else 0
    n_ordinary = encoder.n_inputs - len(encoder.coded) - n_level_inputs
    coded = [None if j in learnt else -1 - j for j in encoder.coded[:, 0].tolist()]
    level_sources = [None if learnt else n_ordinary + i for i in range(n_level_inputs)]
    for position in effects.vector_inputs if effects else ():
        level_sources[position] = None
    return [*range(n_ordinary), *coded, *level_sources]


def keeps_regression(model: Model, n_rows: int, is_chunk: bool) -> bool:
    """Tell whether the model keeps its regression instead of fitting one to these rows.

    It keeps one that was fitted on more rows. A chunk of ``partial_fit`` also does not
    replace one that was fitted on as many rows, or one that predictions use.
    """
    if (regression := model.regression) is None:
        return False
    is_in_use = bool(model.offset or regression.posterior)
    return regression.n_rows >= n_rows + (not is_chunk) or (is_chunk and is_in_use)


@dataclass(frozen=True)
class Problems:
    """Builds regression problems on subsets of the training rows.

    ``positions`` always index into ``rows``, which in turn index into ``table``.
    """

    model: Model
    table: Rows
    # The level codes of ``rows``, or None if no level effects are to be learnt.
    levels: LevelCodes | None
    # The sufficient statistics of the level effects, from earlier rows.
    sums: list[LevelSums]
    # The sample weight, in the user's units, that counts as one independent row.
    row_weight: float

    @classmethod
    def of(
        cls, model: Model, rows: Rows, levels: LevelCodes | None, accumulates: bool
    ) -> Self:
        """Set up the problems for the first member's ``rows``.

        If ``accumulates``, the rows add to the statistics of their levels. Otherwise
        they replace them. If the model keeps its regression, its ``row_weight`` is kept
        too.
        """
        effects, regression = model.encoder.effects, model.regression
        total = rows.unit_weight * rows.weights[rows.first].double().sum().item()
        row_weight = total / rows.effective_size
        if regression and keeps_regression(model, len(rows), accumulates):
            row_weight = regression.row_weight
        if not (effects and levels) or effects.is_fixed:
            return cls(model, rows, None, [], row_weight)
        levels = LevelCodes(*(field[rows.first] for field in levels))
        forget = levels.codes[: 0 if accumulates else None].T
        sums = [
            column.resized(model.schema.levels[j].unseen, codes)
            for column, j, codes in zip(
                effects.sums, effects.columns, forget, strict=True
            )
        ]
        return cls(model, rows, levels, sums, row_weight)

    @property
    def rows(self) -> Array:
        """The indices in ``table`` of the rows that the regression may use."""
        return self.table.first

    @cached_property
    def likelihood(self) -> Likelihood:
        """The model's likelihood, reduced to one component."""
        return self.model.likelihood.simplest()

    @cached_property
    def directions(self) -> Tensor | None:
        """A random ``(predictors, effects)`` basis, if there are very many predictors.

        It limits the number of effects that each level has.
        """
        if (count := self.likelihood.layout.n_predictors) <= recipe.MAX_EFFECTS:
            return None
        draws = np.random.default_rng(0).normal(size=(count, recipe.MAX_EFFECTS))
        return torch.linalg.qr(torch.from_numpy(draws)).Q

    @cached_property
    def weights(self) -> Tensor:
        """The weights of ``rows``, scaled so that 1 is one independent row."""
        weights = self.table.weights[self.rows].cpu().double()
        return weights * (self.table.unit_weight / self.row_weight)

    def mask(self, rows: Array) -> Tensor:
        """Return a mask over ``self.rows`` that is true for the given rows."""
        return torch.from_numpy(np.isin(self.rows, rows))

    def inputs(self, positions: Array) -> Tensor:
        """Return the encoded ``(inputs, rows)`` on the CPU."""
        return self.table.take_inputs(self.rows[positions]).T.cpu()

    def input_chunks(self, positions: Array, width: int) -> Iterator[Tensor]:
        """Yield the inputs in chunks that leave room for ``width`` values a row."""
        for chunk in chunks(len(positions), width, min_rows=64):
            yield self.inputs(positions[chunk])

    def problem(self, positions: Array, columns: Tensor) -> Problem:
        """Return the problem of these rows, whose design matrix is ``columns``."""

        def take(field: Tensor) -> Tensor:
            values = field[self.rows[positions]].T[None].cpu().contiguous()
            return values.double() if values.is_floating_point() else values

        codes = self.levels.codes[positions].T if self.levels else ()
        return Problem(
            self.likelihood,
            self.table.observed.map(take),
            self.weights[positions],
            columns,
            list(map(torch.tensor, codes)),
            self.directions,
        )

    def levels_problem(self, terms: Terms, coefficients: Tensor) -> Problem:
        """Return the problem of the level effects alone, on all the rows.

        The other terms, with ``(predictors, terms)`` coefficients, become its offset.
        """
        positions = np.arange(len(self.rows))
        input_chunks = self.input_chunks(positions, terms.basis.n_terms)
        offset = torch.cat(
            [coefficients @ terms(x[None].double())[0] for x in input_chunks], 1
        )
        return replace(
            self.problem(positions, offset.new_zeros(len(positions), 0)), offset=offset
        )


def sample_problem(
    problems: Problems, basis: Basis, n_visits: int
) -> tuple[Design, Problem, Array]:
    """Return a design, its problem on a sample of the rows, and their positions.

    The sample is limited by memory, and by ``n_visits``: the number of rows that the
    network will process in training.
    """
    n_rows, n_predictors = len(problems.rows), problems.likelihood.layout.n_predictors
    x = problems.inputs(
        sample_positions(n_rows, recipe.regression_rows(basis.n_terms, 1, n_visits))
    )
    design = Design.learn(
        make_terms(basis, x), x, _input_sources(problems.model.encoder)
    )
    n_affordable = recipe.regression_rows(len(design.groups), n_predictors, n_visits)
    positions = sample_positions(n_rows, n_affordable)
    input_chunks = problems.input_chunks(positions, basis.n_terms)
    columns = torch.cat([design.columns(x) for x in input_chunks])
    return design, problems.problem(positions, columns), positions
