"""The Laplace approximation to the posterior of the regression's parameters."""

from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._regression.objective import Parameters, Prior, Problem


def predictor_blocks(problem: Problem) -> list[slice]:
    """Return the slices of the logits and of the locations, unless they are empty.

    Each such block of predictors has separate penalties.
    """
    layout = problem.likelihood.layout
    blocks = slice(0, layout.n_logits), slice(layout.n_logits, layout.n_predictors)
    return [block for block in blocks if block.stop > block.start]


class BlockCovariance(NamedTuple):
    """The posterior covariance of the coefficients of one block of predictors.

    For predictor i it is ``axes * axis_variances[i] @ axes.T``. That assumes that each
    predictor's curvature over the rows is a multiple of ``row_curvature``, which is
    exact for a block of one predictor. Columns that are not ``active`` are held at 0.
    """

    active: Tensor  # Indices of columns of the design matrix.
    axes: Tensor  # (active, active)
    axis_variances: Tensor  # (predictors, active)
    row_curvature: Tensor  # (rows,), normalised to sum to 1.
    gram: Tensor  # The Gram matrix of the active columns, weighted by row_curvature.
    totals: Tensor  # (predictors,), the multiples of row_curvature.


def _block_covariance(
    columns: Tensor,
    curvature: Tensor,
    precisions: Tensor,
    active: Tensor,
    previous: BlockCovariance | None,
) -> BlockCovariance:
    """Invert the penalised Hessian of a block, given ``(predictors, rows)`` curvature.

    The ``previous`` Gram matrix is reused if the curvature has hardly moved between
    rows. Its columns must include the ``active`` ones.
    """
    totals = curvature.sum(1).clamp(min=1e-12)
    row_curvature = curvature.sum(0) / totals.sum()
    if (
        previous
        and (row_curvature - previous.row_curvature).abs().sum()
        < 2 * recipe.STALE_CURVATURE
    ):
        kept = torch.isin(previous.active, active)
        row_curvature = previous.row_curvature
        gram = previous.gram if kept.all() else previous.gram[kept][:, kept]
    else:
        if len(active) < columns.shape[1]:
            columns = columns.index_select(1, active)
        gram = (columns.T * row_curvature) @ columns
    typical_total = totals.log().mean().exp()
    hessian = typical_total * gram
    hessian.diagonal().mul_(1 + 1e-13).add_(precisions[active])
    root = torch.linalg.cholesky_ex(hessian, upper=True).L
    identity = torch.eye(len(root)).to(root)
    axes = torch.linalg.solve_triangular(root, identity, upper=True)
    variances = totals.new_ones(len(totals), len(active))
    if totals.max() > recipe.SHARED_CURVATURE * totals.min():
        # Diagonalise the Gram matrix too, so that the axes suit every predictor.
        values, rotation = torch.linalg.eigh(typical_total * (axes.T @ gram @ axes))
        axes = axes @ rotation
        variances = 1 / (1 + (totals[:, None] / typical_total - 1) * values.clamp(0, 1))
    else:
        totals = typical_total.expand_as(totals)
    return BlockCovariance(active, axes, variances, row_curvature, gram, totals)


class Posterior:
    """The Laplace approximation at ``parameters``, with a block-diagonal Hessian.

    Each predictor's coefficients, each constant and each level effect are taken to be
    independent of the others. ``active`` lists the columns in use for each block.
    Without it, the coefficients and the constants are fixed, and only the level effects
    have a variance. A ``previous`` posterior may supply its Gram matrices.
    """

    def __init__(
        self,
        problem: Problem,
        prior: Prior,
        parameters: Parameters,
        active: list[Tensor] | None = None,
        previous: "Posterior | None" = None,
    ) -> None:
        self.problem, self.blocks = problem, predictor_blocks(problem)
        self.outputs = problem.outputs(parameters)
        curvature = problem.curvature(self.outputs)
        n_predictors = len(parameters.coefficients)
        self.curvature = curvature[:n_predictors]
        self.covariances: list[BlockCovariance] = [
            _block_covariance(
                problem.columns,
                curvature[block],
                prior.precision.coefficients[block.start],
                block_active,
                previous.covariances[i] if previous else None,
            )
            for i, (block, block_active) in enumerate(
                zip(self.blocks, active or (), strict=False)
            )
        ]
        # A scale's curvature vanishes where the rows are fitted exactly.
        precisions = curvature[n_predictors:].sum(1) + prior.precision.constants
        self.constant_variances = bool(active) / precisions
        self.level_precisions = problem.sum_by_level(
            self.curvature, parameters, power=2
        )
        pairs = zip(self.level_precisions, prior.precision.effects, strict=True)
        self.effect_variances = [
            1 / (from_rows + from_prior) for from_rows, from_prior in pairs
        ]

    @property
    def mean_curvature(self) -> Tensor:
        """Each predictor's curvature, averaged over the rows by their weights."""
        return self.curvature.sum(1) / self.problem.weights.sum()

    def times_covariance(self, vector: Parameters) -> Parameters:
        """Multiply by the posterior covariance, which is the inverse Hessian."""
        coefficients = torch.zeros_like(vector.coefficients)
        for block, (active, axes, variances, *_) in zip(
            self.blocks, self.covariances, strict=False
        ):
            projected = vector.coefficients[block, active] @ axes
            coefficients[block, active] = (projected * variances) @ axes.T
        effects = list(map(torch.mul, vector.effects, self.effect_variances))
        return Parameters(
            coefficients, vector.constants * self.constant_variances, effects
        )

    def level_dof(self) -> Tensor:
        """Return the level effects' effective degrees of freedom, by predictor."""
        total = self.curvature.new_zeros(len(self.curvature))
        directions = self.problem.directions
        for precisions, variances in zip(
            self.level_precisions, self.effect_variances, strict=True
        ):
            dof = (precisions * variances).sum(1)
            total += dof if directions is None else directions.square() @ dof
        return total

    def next_level_penalties(
        self, parameters: Parameters, penalties: list[Tensor]
    ) -> list[Tensor]:
        """Update the level effects' prior precisions by one of MacKay's steps.

        A hyperprior draws each variance towards its expected value.
        """
        identifiable_share = self.problem.likelihood.identifiable_share
        prior_dof = recipe.VARIANCE_PRIOR_DOF
        blocks = self.blocks if self.problem.directions is None else [slice(None)]
        updated = [penalty.clone() for penalty in penalties]
        for effects, variances, penalty in zip(
            parameters.effects, self.effect_variances, updated, strict=True
        ):
            dof = identifiable_share * (1 - penalty[:, None] * variances)
            prior_squares = prior_dof * recipe.linear_prior_variance(effects.shape[1])
            for block in blocks:
                squares = effects[block].square().sum() + prior_squares
                penalty[block] = (dof[block].sum() + prior_dof) / squares
        return updated

    def variances(self, columns: Tensor) -> Tensor:
        """Map ``(rows, columns)`` to the ``(predictors, rows)`` posterior variances.

        The level effects' variance is not included.
        """
        return torch.cat(
            [
                variances @ (columns.index_select(1, active) @ axes).square_().T
                for active, axes, variances, *_ in self.covariances
            ]
        )

    def leave_one_out(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Return some rows' variances, and the factors by which leaving one out grows.

        Both are ``(predictors, rows)``. A factor is 1 / (1 - leverage), and applies to
        the row's residual as well as to its variance.
        """
        variances = self.variances(self.problem.columns[rows])
        curvature = [c.totals.outer(c.row_curvature[rows]) for c in self.covariances]
        return variances, 1 / (1 - variances * torch.cat(curvature)).clamp(min=1e-9)
