"""Fit the regression, and set each group's penalty by the evidence (MacKay, 1992).

A group of coefficients b has a Gaussian prior of variance v. Its effective degrees of
dof (dof) are ``d = sum(1 - posterior variance / v)``, and the evidence, or marginal
likelihood, is greatest where ``v = sum(b²) / d``. Updates of the parameters alternate
with updates of the variances.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import LevelSums
from sklearn_mlp_mdn._regression.design import Design, Kind
from sklearn_mlp_mdn._regression.levels import level_priors
from sklearn_mlp_mdn._regression.objective import Parameters, Prior, Problem, minimize
from sklearn_mlp_mdn._regression.posterior import (
    BlockCovariance,
    Posterior,
    predictor_blocks,
)


class Solution(NamedTuple):
    """The posterior mode, with the state from which a later fit can start."""

    parameters: Parameters
    prior: Prior
    active: list[Tensor]  # For each block of predictors, the columns in use.
    posterior: Posterior
    # For each column with level effects, the prior precision of each effect.
    penalties: list[Tensor]


def _with_reml_correction(
    prior: Prior, constants: Tensor, posterior: Posterior, dof: Tensor
) -> Prior:
    """Add the correction of restricted maximum likelihood to the scales' prior.

    Without it, a scale would be that of the training residuals, which ignores the
    ``(predictors,)`` degrees of freedom that the fit has used. The correction is the
    slope of half the Hessian's log-determinant. An added precision around the current
    ``constants`` damps the step. Above 1 a scale nearly equals its constant. The
    damping is divided by it there, so that a step can be in proportion to the scale.
    """
    problem, step = posterior.problem, 0.01
    layout, shifted = problem.likelihood.layout, posterior.outputs.clone()
    if not layout.n_scales:
        return prior
    # Each scale affects one location only, so one finite difference gives all slopes.
    layout.split(shifted).scales.add_(step)
    before, after = (
        curvature[layout.n_logits : layout.n_predictors].sum(1).clamp(min=1e-12)
        for curvature in (posterior.curvature, problem.curvature(shifted))
    )
    slopes = torch.zeros_like(constants)
    slopes[: layout.n_scales] = (
        dof[layout.n_logits :] * (after / before).log() / (2 * step)
    )
    damping = slopes.abs() / constants.clamp(min=1)
    precision = prior.precision.constants + damping
    weighted_mean = prior.precision.constants * prior.mean.constants - slopes
    return Prior(
        prior.mean._replace(
            constants=(weighted_mean + damping * constants) / precision
        ),
        prior.precision._replace(constants=precision),
    )


class _GroupPriors:
    """The prior variance of each group of columns, for one block of predictors.

    ``active`` lists the columns that have not been dropped. ``identifiable_share`` is
    the share of the predictors that the data can identify, and ``unit`` is the expected
    size of an effect on a location.
    """

    def __init__(
        self, problem: Problem, design: Design, block: slice, unit: float
    ) -> None:
        self.column_groups, self.kinds = design.groups, design.kinds
        self.block, self.n_predictors = block, block.stop - block.start
        self.identifiable_share = share = problem.likelihood.identifiable_share
        self.n_linear = int((design.column_kinds == Kind.LINEAR).sum())
        weak_start = recipe.WEAK_START
        if block.stop <= problem.likelihood.layout.n_logits:
            unit = 1.0
            weak_start = recipe.logit_weak_start(len(problem.weights), self.n_linear)
        self.expected_variance = (
            recipe.linear_prior_variance(self.n_linear) * share * unit**2
        )
        initial_by_kind = [
            unit**2 / recipe.INTERCEPT_PRECISION,
            self.expected_variance * weak_start,
            recipe.linear_prior_variance(1) * unit**2,
            design.kernel_variance,
        ]
        self.variances = torch.tensor(initial_by_kind, dtype=torch.float64)[self.kinds]
        limits = recipe.MAX_KERNEL_VARIANCE * self.variances.clamp(min=unit**2)
        self.max_variances = limits.where(self.kinds == Kind.KERNEL, 1e14)
        self.active = torch.arange(len(self.column_groups))

    def resume(self, active: Tensor, precisions: Tensor) -> None:
        """Start from an earlier solution, whose columns are the first of these."""
        groups = self.column_groups[: len(precisions)]
        is_kept = self.kinds[groups] > Kind.LINEAR
        self.variances[groups[is_kept]] = 1 / precisions[is_kept]
        self.active = torch.cat([active, self.active[len(precisions) :]])

    @property
    def precisions(self) -> Tensor:
        """The coefficients' prior precisions, as ``(predictors, columns)``."""
        return (1 / self.variances[self.column_groups]).expand(self.n_predictors, -1)

    def _sum_by_group(self, values: Tensor) -> Tensor:
        """Sum one value for each active column into one for each group."""
        groups = self.column_groups[self.active]
        return torch.zeros_like(self.variances).index_add_(0, groups, values)

    def count_dof(self, covariance: BlockCovariance) -> None:
        """Set each group's effective degrees of freedom, summed over the predictors."""
        variances = covariance.axes.square() @ covariance.axis_variances.sum(0)
        shrinkage = variances * self.precisions[0, self.active]
        self.dof = self._sum_by_group((self.n_predictors - shrinkage).clamp(min=0))

    def update(self, coefficients: Tensor) -> None:
        """Update the prior variances, except the intercept's, by one of MacKay's steps.

        A linear group's variance is shrunk towards the pooled variance of all the
        linear groups, and that towards the expected variance.
        """
        squares = self._sum_by_group(
            coefficients[self.block, self.active].square().sum(0)
        )
        dof, is_linear = self.dof * self.identifiable_share, self.kinds == Kind.LINEAR
        prior_dof = recipe.VARIANCE_PRIOR_DOF
        pooled = squares[is_linear].sum() + prior_dof * self.expected_variance
        pooled /= dof[is_linear].sum() + prior_dof
        # Shrink more where the data determine few of the coefficients, since a single
        # group's estimate is then mostly noise.
        n_coefficients = self.n_linear * self.n_predictors
        prior_dof /= (self.dof[is_linear].sum().item() + 1) / (n_coefficients + 1)
        shrunk = (squares + prior_dof * pooled) / (dof + prior_dof)
        variances = shrunk.where(is_linear, squares / (dof + 1e-9))
        variances = variances.clamp(min=1e-14).minimum(self.max_variances)
        # A dropped group keeps its last variance, which the data cannot rule out.
        in_use = self.column_groups[self.active].unique()[1:]
        self.variances[in_use] = variances[in_use]

    def select(self, coefficients: Tensor, factors: BlockCovariance) -> None:
        """Drop the curves and any kernel that lack evidence, the weakest first.

        A group's Bayes factor is its prior density at 0 over its posterior density
        there (the Savage-Dickey ratio). The threshold grows with the number of groups
        that are tested. ``coefficients`` change in place: a dropped group's become 0,
        and the others move to their conditional means given that.
        """
        covariance = (factors.axes * factors.axis_variances.mean(0)) @ factors.axes.T
        means = coefficients[self.block, self.active]
        groups = self.column_groups[self.active]

        def evidence(group: int) -> tuple[float, Tensor, Tensor]:
            """Return the log Bayes factor, the columns, and their Cholesky factor."""
            (columns,) = (groups == group).nonzero(as_tuple=True)
            root = torch.linalg.cholesky_ex(covariance[columns][:, columns]).L
            whitened = torch.linalg.solve_triangular(
                root, means[:, columns].T, upper=False
            )
            ratios = self.variances[group] / root.diagonal().square()
            complexity = (
                self.n_predictors * self.identifiable_share * ratios.log().sum()
            )
            return (whitened.square().sum() - complexity).item() / 2, columns, root

        is_kept = torch.ones_like(groups, dtype=torch.bool)
        n_tried = int((self.kinds > Kind.LINEAR).sum())
        candidates = groups[self.kinds[groups] > Kind.LINEAR].unique().tolist()
        for group in sorted(candidates, key=lambda group: evidence(group)[0]):
            log_ratio, columns, root = evidence(group)
            if log_ratio < recipe.EVIDENCE + math.log(n_tried):
                slopes = torch.cholesky_solve(covariance[columns], root)
                means -= means[:, columns] @ slopes
                covariance -= covariance[:, columns] @ slopes
                is_kept[columns] = False
        coefficients[self.block, self.active] = means * is_kept
        self.active = self.active[is_kept]


def solve(
    problem: Problem,
    design: Design,
    sums: list[LevelSums],
    previous: Solution | None = None,
) -> Solution:
    """Fit the parameters and their prior variances, starting from the null model.

    ``sums`` hold what earlier rows say of the level effects. A ``previous`` solution
    for the first columns of the design supplies the initial variances of its curves and
    kernel, and the groups that it dropped stay dropped.
    """
    likelihood, null_outputs = problem.likelihood, problem.null_outputs()
    layout, unit = likelihood.layout, likelihood.location_unit(null_outputs)
    blocks = [
        _GroupPriors(problem, design, block, unit)
        for block in predictor_blocks(problem)
    ]
    if previous:
        for groups, columns in zip(blocks, previous.active, strict=True):
            groups.resume(
                columns, previous.prior.precision.coefficients[groups.block.start]
            )
    intercepts, constants = null_outputs.tensor_split([layout.n_predictors])
    coefficients = pad(intercepts[:, None], (0, len(design.groups) - 1))
    effects = [constants.new_zeros(column.totals[-1].T.shape) for column in sums]
    parameters = Parameters(coefficients, constants, effects)
    constant_precisions = torch.full_like(
        constants, recipe.CONSTANT_PRECISION / unit**2
    )
    penalties = [torch.ones_like(column[:, 0]) for column in effects]
    posterior, last_state = None, null_outputs.new_zeros(())

    for round_ in range(recipe.MAX_ROUNDS + 1):
        level_means, level_precisions = level_priors(sums, penalties)
        precisions = torch.cat([groups.precisions for groups in blocks])
        prior = Prior(
            Parameters(coefficients, constants, level_means),
            Parameters(precisions, constant_precisions, level_precisions),
        )
        active = [groups.active for groups in blocks]
        posterior = Posterior(problem, prior, parameters, active, posterior)
        dof = posterior.level_dof()
        for groups, covariance in zip(blocks, posterior.covariances, strict=True):
            groups.count_dof(covariance)
            dof[groups.block] += groups.dof.sum() / groups.n_predictors
        dof.clamp_(max=recipe.MAX_DOF_SHARE * problem.weights.sum().item())
        prior = _with_reml_correction(prior, parameters.constants, posterior, dof)

        # It has converged when the degrees of freedom and the constants stop changing.
        state = torch.cat(
            [*(groups.dof for groups in blocks), dof, 10 * parameters.constants]
        )
        change = (state - last_state).abs().sum()
        has_converged = change < recipe.DOF_TOL * (10 + 2 * dof.sum())
        is_last = round_ == recipe.MAX_ROUNDS or (
            round_ > recipe.SELECTION_ROUND and bool(has_converged)
        )
        stopping = (recipe.FINAL_TOL,) if is_last else recipe.ROUGH_SEARCH
        parameters = minimize(
            problem, prior, parameters, posterior.times_covariance, *stopping
        )
        if is_last:
            break
        for groups, covariance in zip(blocks, posterior.covariances, strict=True):
            if round_ == recipe.SELECTION_ROUND:
                groups.select(parameters.coefficients, covariance)
            groups.update(parameters.coefficients)
        last_state = state
        penalties = posterior.next_level_penalties(parameters, penalties)
    assert posterior is not None
    return Solution(parameters, prior, active, posterior, penalties)


def refit(problem: Problem, solution: Solution) -> Solution:
    """Fit the parameters again under the solution's prior and active columns.

    The problem has the same rows, but may differ in its weights, offset or likelihood.
    """
    parameters, prior, active, posterior, _ = solution
    posterior = Posterior(problem, prior, parameters, active, posterior)
    parameters = minimize(
        problem, prior, parameters, posterior.times_covariance, recipe.FINAL_TOL
    )
    return solution._replace(parameters=parameters, posterior=posterior)
