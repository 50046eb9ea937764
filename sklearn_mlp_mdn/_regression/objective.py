"""The regression's loss on some rows, and its minimum under a Gaussian prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation
from sklearn_mlp_mdn._likelihoods.mixture import inverse_softplus

MAX_HALVINGS, MEMORY = 20, 8


class Parameters(NamedTuple):
    """The regression's unknowns, or anything else of their shapes."""

    coefficients: Tensor  # (predictors, columns)
    # The outputs that are the same in every row: scales, and any others.
    constants: Tensor
    effects: list[Tensor]  # For each column of many levels, (effects, levels).

    def flat(self) -> Tensor:
        return torch.cat([part.flatten() for part in (*self[:2], *self.effects)])

    def like(self, flat: Tensor) -> "Parameters":
        """Return views of a flat tensor, in these shapes."""
        parts = self.coefficients, self.constants, *self.effects
        pieces = flat.split([part.numel() for part in parts])
        first, second, *rest = map(Tensor.view_as, pieces, parts)
        return Parameters(first, second, rest)


class Prior(NamedTuple):
    """Independent Gaussians, one for each parameter."""

    mean: Parameters
    precision: Parameters


class Levels(NamedTuple):
    """What earlier rows said of a column's levels, each of shape (effects, levels)."""

    precisions: Tensor
    totals: Tensor

    def prior(self, penalty: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the precision that new rows start from."""
        precision = self.precisions + penalty[:, None]
        return self.totals / precision, precision


@dataclass(frozen=True)
class Problem:
    """Predictors are ``offset + coefficients @ columns.T + directions @ effects``.

    The likelihood has one component, so its outputs are the predictors and then the
    constants. A weight of 1 is one independent row.
    """

    likelihood: Likelihood
    observed: Observation  # Of shape (1, size, rows).
    weights: Tensor
    columns: Tensor  # (rows, columns)
    codes: list[Tensor]  # For each column of many levels, each row's level.
    # Orthonormal, of shape (predictors, effects); None where the two are the same.
    directions: Tensor | None
    offset: Tensor | None = None

    def among(self, marked: Tensor) -> "Problem":
        """Return the problem in which only the marked rows count."""
        return replace(self, weights=self.weights * marked)

    @cached_property
    def least_constants(self) -> Tensor:
        """The constants' lower limits, which keep a rounded y's scale above its grid.

        Under a far smaller scale a cell's likelihood is flat on top, so that a row
        would tell nothing, and the penalties would pull the fit to the cell's edge.
        """
        observed, layout = self.observed, self.likelihood.layout
        least = self.weights.new_full(
            (layout.n_outputs - layout.n_predictors,), -torch.inf
        )
        if observed.lower is not None and self.likelihood.base.is_gaussian:
            widths = (observed.upper - observed.lower)[0].nan_to_num(posinf=torch.nan)
            scales = recipe.LEAST_CELL_SHARE * widths.nanmedian(1).values.nan_to_num()
            least[: layout.n_scales] = inverse_softplus(scales)
        return least

    def outputs(self, parameters: Parameters) -> Tensor:
        """Return ``(1, outputs, rows)``."""
        predictors = parameters.coefficients @ self.columns.T
        if self.offset is not None:
            predictors += self.offset
        for effects, codes in zip(parameters.effects, self.codes, strict=True):
            own = effects.index_select(1, codes)
            predictors += own if self.directions is None else self.directions @ own
        if not len(parameters.constants):
            return predictors[None]
        constants = parameters.constants.maximum(self.least_constants)
        constants = constants[:, None].expand(-1, len(self.weights))
        return torch.cat([predictors, constants])[None]

    def by_level(
        self, values: Tensor, like: Parameters, power: int = 1
    ) -> list[Tensor]:
        """Sum the rows' gradients by level; with a power of 2, their curvatures."""
        if self.directions is not None and self.codes:
            values = self.directions.T**power @ values
        return [
            torch.zeros_like(effects).index_add_(1, codes, values)
            for effects, codes in zip(like.effects, self.codes, strict=True)
        ]

    def loss_and_gradient(self, parameters: Parameters) -> tuple[float, Parameters]:
        losses, gradient = self.likelihood.loss_and_gradient(
            self.outputs(parameters), self.observed
        )
        gradient, count = gradient[0] * self.weights, len(parameters.coefficients)
        return (losses[0] @ self.weights).item(), Parameters(
            gradient[:count] @ self.columns,
            gradient[count:].sum(1) * (parameters.constants > self.least_constants),
            self.by_level(gradient[:count], parameters),
        )

    def curvature(self, outputs: Tensor) -> Tensor:
        """Return each row's weighted second derivatives, as ``(outputs, rows)``."""
        curvature = self.likelihood.curvature(outputs, self.observed)[0]
        return curvature.nan_to_num(0.0).clamp(min=0) * self.weights


def minimize(
    problem: Problem,
    prior: Prior,
    start: Parameters,
    precondition: Callable[[Parameters], Parameters],
    tolerance: float,
    max_steps: int = 15,
) -> Parameters:
    """Take steps of L-BFGS until the next would gain less than ``tolerance`` nats.

    ``precondition`` applies about the inverse Hessian, so the first step is Newton's.
    Neither SciPy's L-BFGS nor torch's takes one.
    """
    mean, precision = prior.mean.flat(), prior.precision.flat()

    def evaluate(point: Tensor) -> tuple[float, Tensor]:
        loss, gradient = problem.loss_and_gradient(start.like(point))
        pull = precision * (point - mean)
        return loss + (pull @ (point - mean)).item() / 2, gradient.flat() + pull

    point = start.flat()
    loss, gradient = evaluate(point)
    pairs: list[tuple[Tensor, Tensor, float]] = []
    for _ in range(max_steps):
        step, shares = -gradient, []
        for move, change, product in reversed(pairs):
            shares.append((move @ step).item() / product)
            step.sub_(change, alpha=shares[-1])
        step = precondition(start.like(step)).flat()
        for (move, change, product), share in zip(pairs, shares[::-1], strict=True):
            step.add_(move, alpha=share - (change @ step).item() / product)
        slope = (gradient @ step).item()
        if not -slope > 2 * tolerance:
            break
        for _ in range(MAX_HALVINGS):
            new_loss, new_gradient = evaluate(point + step)
            if new_loss <= loss + slope / 10 and new_gradient.isfinite().all():
                break
            step, slope = step / 2, slope / 2
        else:
            break
        change = new_gradient - gradient
        if (product := (step @ change).item()) > 0:
            pairs = [*pairs[1 - MEMORY :], (step, change, product)]
        point, loss, gradient = point + step, new_loss, new_gradient
    return start.like(point)
