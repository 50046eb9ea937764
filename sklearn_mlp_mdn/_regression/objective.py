"""The regression's negative log-likelihood, and its minimum under a Gaussian prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood, Observation
from sklearn_mlp_mdn._likelihoods.mixture import inverse_softplus
from sklearn_mlp_mdn._utils.arrays import sample_positions

# The most halvings of a step in a line search, and how many steps L-BFGS remembers.
MAX_HALVINGS, MEMORY = 60, 8


class Parameters(NamedTuple):
    """The regression's parameters, or values of the same shapes, such as gradients."""

    coefficients: Tensor  # (predictors, columns)
    # The outputs that are the same in every row: scales, and any others.
    constants: Tensor
    # For each categorical column with level effects, (effects, levels).
    effects: list[Tensor]

    def flat(self) -> Tensor:
        """Concatenate all the values into one vector."""
        tensors = self.coefficients, self.constants, *self.effects
        return torch.cat([tensor.flatten() for tensor in tensors])

    def unflatten(self, flat: Tensor) -> "Parameters":
        """Split a vector into views that have the shapes of these parameters."""
        tensors = self.coefficients, self.constants, *self.effects
        pieces = flat.split([tensor.numel() for tensor in tensors])
        coefficients, constants, *effects = map(Tensor.view_as, pieces, tensors)
        return Parameters(coefficients, constants, effects)


class Prior(NamedTuple):
    """Independent Gaussians, one for each parameter."""

    mean: Parameters
    precision: Parameters


@dataclass(frozen=True)
class Problem:
    """The likelihood, the targets and the design matrix of one regression.

    Its predictors are ``offset + coefficients @ columns.T + directions @ effects``. The
    likelihood has one component, so its outputs are the predictors and then the
    constants. A weight of 1 stands for one independent row.
    """

    likelihood: Likelihood
    observed: Observation  # Of shape (1, size, rows).
    weights: Tensor
    columns: Tensor  # The design matrix, (rows, columns).
    codes: list[Tensor]  # For each column with level effects, each row's level.
    # Orthonormal, of shape (predictors, effects). None stands for the identity.
    directions: Tensor | None
    offset: Tensor | None = None

    def subset(self, mask: Tensor) -> "Problem":
        """Return the problem with zero weight on the rows outside the mask."""
        return replace(self, weights=self.weights * mask)

    def sample_rows(self) -> Tensor:
        """Return the positions of a sample of the rows that have any weight."""
        (rows,) = self.weights.nonzero(as_tuple=True)
        return rows[sample_positions(len(rows), recipe.SAMPLE_ROWS)]

    def null_outputs(self) -> Tensor:
        """Return the ``(outputs,)`` of a model that ignores X."""
        has_weight = self.weights > 0
        observed = self.observed.map(lambda field: field[0].T[has_weight].numpy())
        weights = self.weights[has_weight].numpy()
        return torch.tensor(self.likelihood.initial_outputs(observed, weights)).double()

    @cached_property
    def min_constants(self) -> Tensor:
        """The constants' lower bounds, which keep a rounded y's scale from collapsing.

        If the scale were far below the width of a rounding interval, the likelihood
        would be flat inside the interval. Rows would then carry no information, and the
        penalties would pull the fit to the interval's edge.
        """
        observed, layout = self.observed, self.likelihood.layout
        bounds = self.weights.new_full(
            (layout.n_outputs - layout.n_predictors,), -torch.inf
        )
        if observed.lower is not None and self.likelihood.base.is_gaussian:
            widths = (observed.upper - observed.lower)[0].nan_to_num(posinf=torch.nan)
            # Both cells of two levels are open, so the gap between them stands in.
            scaling = self.likelihood.base.scaling
            gap = bool(scaling.levels) / scaling.scale[0]
            width = widths.nanmedian(1).values.nan_to_num(gap)
            scales = recipe.LEAST_CELL_SHARE * width
            bounds[: layout.n_scales] = inverse_softplus(scales)
        return bounds

    def outputs(self, parameters: Parameters) -> Tensor:
        """Return the predictors and then the constants, as ``(1, outputs, rows)``."""
        predictors = parameters.coefficients @ self.columns.T
        if self.offset is not None:
            predictors += self.offset
        for effects, codes in zip(parameters.effects, self.codes, strict=True):
            by_row = effects.index_select(1, codes)
            predictors += (
                by_row if self.directions is None else self.directions @ by_row
            )
        if not len(parameters.constants):
            return predictors[None]
        constants = parameters.constants.maximum(self.min_constants)
        constants = constants[:, None].expand(-1, len(self.weights))
        return torch.cat([predictors, constants])[None]

    def sum_by_level(
        self, values: Tensor, parameters: Parameters, power: int = 1
    ) -> list[Tensor]:
        """Sum ``(predictors, rows)`` values into the shapes of ``parameters.effects``.

        By the chain rule, ``power`` is 1 for gradients and 2 for curvatures.
        """
        if self.directions is not None and self.codes:
            values = self.directions.T**power @ values
        return [
            torch.zeros_like(effects).index_add_(1, codes, values)
            for effects, codes in zip(parameters.effects, self.codes, strict=True)
        ]

    def row_losses_and_gradients(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """Return unweighted ``(rows,)`` losses and ``(outputs, rows)`` gradients."""
        outputs = self.outputs(parameters)
        losses, gradients = self.likelihood.loss_and_gradient(outputs, self.observed)
        return losses[0], gradients[0]

    def loss_and_gradient(self, parameters: Parameters) -> tuple[float, Parameters]:
        """Return the weighted sum of the losses and its gradient, without the prior."""
        losses, gradients = self.row_losses_and_gradients(parameters)
        gradients = gradients * self.weights
        by_predictor, by_constant = gradients.tensor_split(
            [len(parameters.coefficients)]
        )
        return (losses @ self.weights).item(), Parameters(
            by_predictor @ self.columns,
            by_constant.sum(1) * (parameters.constants > self.min_constants),
            self.sum_by_level(by_predictor, parameters),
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
    """Find the posterior mode by preconditioned L-BFGS, with a backtracking search.

    It stops when the next step would gain less than ``tolerance`` nats.
    ``precondition`` multiplies by an approximate inverse Hessian, so the first step is
    a Newton step. Neither SciPy's L-BFGS nor torch's takes a preconditioner.
    """
    mean, precision = prior.mean.flat(), prior.precision.flat()

    def evaluate(point: Tensor) -> tuple[float, Tensor]:
        loss, gradient = problem.loss_and_gradient(start.unflatten(point))
        prior_gradient = precision * (point - mean)
        loss += (prior_gradient @ (point - mean)).item() / 2
        return loss, gradient.flat() + prior_gradient

    point = start.flat()
    loss, gradient = evaluate(point)
    history: list[tuple[Tensor, Tensor, float]] = []
    for _ in range(max_steps):
        # The two-loop recursion.
        step, alphas = -gradient, []
        for past_step, gradient_change, product in reversed(history):
            alphas.append((past_step @ step).item() / product)
            step.sub_(gradient_change, alpha=alphas[-1])
        step = precondition(start.unflatten(step)).flat()
        for (past_step, gradient_change, product), alpha in zip(
            history, alphas[::-1], strict=True
        ):
            step.add_(
                past_step, alpha=alpha - (gradient_change @ step).item() / product
            )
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
        gradient_change = new_gradient - gradient
        if (product := (step @ gradient_change).item()) > 0:
            history = [*history[1 - MEMORY :], (step, gradient_change, product)]
        point, loss, gradient = point + step, new_loss, new_gradient
    return start.unflatten(point)
