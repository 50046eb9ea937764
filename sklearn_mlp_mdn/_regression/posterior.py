"""Laplace's approximation around some parameters: how well the rows determine them."""

from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._regression.objective import Parameters, Prior, Problem


def blocks_of(problem: Problem) -> list[slice]:
    """Return the logits and the locations. Each block has penalties of its own."""
    layout = problem.likelihood.layout
    blocks = slice(0, layout.n_logits), slice(layout.n_logits, layout.n_predictors)
    return [block for block in blocks if block.stop > block.start]


class Factor(NamedTuple):
    """Predictor i's coefficients have the covariance ``axes * shares[i] @ axes.T``.

    That holds if its rows' curvatures are a multiple of ``row_shares``, which is exact
    for a block of one. Columns that are not ``active`` are held at 0.
    """

    active: Tensor
    axes: Tensor
    shares: Tensor
    row_shares: Tensor
    gram: Tensor

    def variances(self) -> Tensor:
        """Return each active column's variance, summed over the predictors."""
        return self.axes.square() @ self.shares.sum(0)


def _factorize(
    columns: Tensor,
    curvature: Tensor,
    penalties: Tensor,
    active: Tensor,
    last: Factor | None,
) -> Factor:
    totals = curvature.sum(1).clamp(min=1e-12)
    row_shares = curvature.sum(0) / totals.sum()
    if last and (row_shares - last.row_shares).abs().sum() < 2 * recipe.STALE_CURVATURE:
        kept = torch.isin(last.active, active)
        row_shares, gram = (
            last.row_shares,
            last.gram if kept.all() else last.gram[kept][:, kept],
        )
    else:
        own = columns if len(active) == columns.shape[1] else columns[:, active]
        gram = (own.T * row_shares) @ own
    usual = totals.log().mean().exp()
    hessian = usual * gram
    hessian.diagonal().mul_(1 + 1e-13).add_(penalties[active])
    root = torch.linalg.cholesky_ex(hessian, upper=True).L
    axes = torch.linalg.solve_triangular(
        root, torch.eye(len(root)).to(root), upper=True
    )
    shares = totals.new_ones(len(totals), len(active))
    if totals.max() > 1.5 * totals.min():
        values, turn = torch.linalg.eigh(usual * (axes.T @ gram @ axes))
        axes = axes @ turn
        shares = 1 / (1 + (totals[:, None] / usual - 1) * values.clamp(0, 1))
    return Factor(active, axes, shares, row_shares, gram)


class Posterior:
    """Takes coefficients, constants and each level to be independent of each other.

    ``active`` lists the columns in use for each block. Without it, the coefficients and
    the constants are held where they are.
    """

    def __init__(
        self,
        problem: Problem,
        prior: Prior,
        parameters: Parameters,
        active: list[Tensor] | None = None,
        last: "Posterior | None" = None,
    ) -> None:
        self.problem, self.blocks = problem, blocks_of(problem)
        self.outputs = problem.outputs(parameters)
        curvature, count = problem.curvature(self.outputs), len(parameters.coefficients)
        self.curvature = curvature[:count]
        self.factors: list[Factor] = [
            _factorize(
                problem.columns,
                curvature[block],
                prior.precision.coefficients[block.start],
                own,
                last.factors[i] if last else None,
            )
            for i, (block, own) in enumerate(
                zip(self.blocks, active or (), strict=False)
            )
        ]
        # A scale's curvature vanishes where the rows are fitted exactly.
        of_constants = curvature[count:].sum(1) + prior.precision.constants
        self.of_constants = bool(active) / of_constants
        self.level_precisions = problem.by_level(self.curvature, parameters, power=2)
        pairs = zip(self.level_precisions, prior.precision.effects, strict=True)
        self.of_effects = [1 / (rows + before) for rows, before in pairs]

    def times_covariance(self, vector: Parameters) -> Parameters:
        coefficients = torch.zeros_like(vector.coefficients)
        for block, factor in zip(self.blocks, self.factors, strict=False):
            turned = vector.coefficients[block, factor.active] @ factor.axes
            coefficients[block, factor.active] = (
                turned * factor.shares
            ) @ factor.axes.T
        effects = list(map(torch.mul, vector.effects, self.of_effects))
        return Parameters(coefficients, vector.constants * self.of_constants, effects)

    def level_freedom(self) -> Tensor:
        """Return the degrees of freedom that the levels take from each predictor."""
        total, directions = (
            self.curvature.new_zeros(len(self.curvature)),
            self.problem.directions,
        )
        for rows, variances in zip(self.level_precisions, self.of_effects, strict=True):
            freedom = (rows * variances).sum(1)
            total += freedom if directions is None else directions.square() @ freedom
        return total

    def level_penalties(
        self, parameters: Parameters, before: list[Tensor]
    ) -> list[Tensor]:
        """Return the next penalties on the levels' effects, by the evidence."""
        share, weight = self.problem.likelihood.free_share, recipe.PLAIN_PRIOR_WEIGHT
        blocks = self.blocks if self.problem.directions is None else [slice(None)]
        after = [penalty.clone() for penalty in before]
        for effects, variances, penalty in zip(
            parameters.effects, self.of_effects, after, strict=True
        ):
            freedom = share * (1 - penalty[:, None] * variances)
            expected = weight * recipe.plain_variance(effects.shape[1])
            for block in blocks:
                squares = effects[block].square().sum() + expected
                penalty[block] = (freedom[block].sum() + weight) / squares
        return after

    def variances(self, columns: Tensor) -> Tensor:
        """Map ``(rows, columns)`` to the variance of ``(predictors, rows)``."""
        return torch.cat(
            [
                f.shares @ (columns[:, f.active] @ f.axes).square().T
                for f in self.factors
            ]
        )

    def leverages(self) -> Tensor:
        """Return the mean share of a row in its own fit through the coefficients."""
        parts = [
            ((factor.gram @ factor.axes) * factor.axes).sum(0) @ factor.shares.T
            for factor in self.factors
        ]
        return torch.cat(parts) * self.curvature.sum(1) / self.problem.weights.sum()
