"""Fit the regression, and set each group's penalty by the evidence (MacKay, 1992).

A group of coefficients b has a Gaussian prior of variance v. The rows determine
``d = sum(1 - posterior variance / v)`` of them, and the marginal likelihood is greatest
where ``v = sum(b²) / d``. Steps of the parameters and of the variances take turns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._regression.design import Design, Kind
from sklearn_mlp_mdn._regression.objective import (
    Levels,
    Parameters,
    Prior,
    Problem,
    minimize,
)
from sklearn_mlp_mdn._regression.posterior import Factor, Posterior, blocks_of


class Solution(NamedTuple):
    """The most probable parameters, and what another search can go on from."""

    parameters: Parameters
    prior: Prior
    active: list[Tensor]
    posterior: Posterior
    # For each column of many levels, the precision of each effect's prior.
    penalties: list[Tensor]


def _restricted(
    prior: Prior, constants: Tensor, posterior: Posterior, spent: Tensor
) -> Prior:
    """Charge each scale for the degrees of freedom that its location has ``spent``.

    Otherwise it would be that of the training residuals. The charge is the slope of
    half the Hessian's log-determinant, and an added precision damps the step.
    """
    problem, step = posterior.problem, 0.01
    layout, shifted = problem.likelihood.layout, posterior.outputs.clone()
    if not layout.n_scales:
        return prior
    # A scale acts on its own location, so one shift of all the scales gives all slopes.
    layout.split(shifted).scales.add_(step)
    before, after = (
        curvature[layout.n_logits : layout.n_predictors].sum(1).clamp(min=1e-12)
        for curvature in (posterior.curvature, problem.curvature(shifted))
    )
    slopes = torch.zeros_like(constants)
    slopes[: layout.n_scales] = (
        spent[layout.n_logits :] * (after / before).log() / (2 * step)
    )
    precision = prior.precision.constants + slopes.abs()
    pull = prior.precision.constants * prior.mean.constants - slopes
    return Prior(
        prior.mean._replace(constants=(pull + slopes.abs() * constants) / precision),
        prior.precision._replace(constants=precision),
    )


class _Groups:
    """The prior variances of one block's groups of columns, and the columns in use."""

    def __init__(
        self, design: Design, block: slice, free_share: float, unit: float
    ) -> None:
        self.of_column, self.kinds = design.groups, design.kinds
        self.block, self.free_share = block, free_share
        self.size = block.stop - block.start
        n_plain = int((self.kinds[self.of_column] == Kind.PLAIN).sum())
        self.expected = recipe.plain_variance(n_plain) * free_share * unit**2
        of_curve, of_kernel = recipe.plain_variance(1) * unit**2, design.kernel_variance
        first = [
            unit**2 / recipe.INTERCEPT_PRECISION,
            self.expected * recipe.WEAK_START,
            of_curve,
            of_kernel,
        ]
        self.variances = torch.tensor(first, dtype=torch.float64)[self.kinds]
        self.freedom = torch.zeros_like(self.variances)
        self.active = torch.arange(len(self.of_column))

    def resume(self, active: Tensor, precisions: Tensor) -> None:
        """Take over what an earlier search found of the first columns."""
        self.variances[self.of_column[: len(precisions)]] = 1 / precisions
        self.active = torch.cat([active, self.active[len(precisions) :]])

    @property
    def precisions(self) -> Tensor:
        return (1 / self.variances[self.of_column]).expand(self.size, -1)

    def _by_group(self, values: Tensor) -> Tensor:
        groups = self.of_column[self.active]
        return torch.zeros_like(self.variances).index_add_(0, groups, values)

    def count_freedom(self, factor: Factor) -> None:
        left = factor.variances() * self.precisions[0, self.active]
        self.freedom = self._by_group((self.size - left).clamp(min=0))

    def update(self, coefficients: Tensor) -> None:
        """A plain group leans to the variance of them all, and that to the expected."""
        own, weight = coefficients[self.block], recipe.PLAIN_PRIOR_WEIGHT
        squares = self._by_group(own[:, self.active].square().sum(0))
        freedom, is_plain = self.freedom * self.free_share, self.kinds == Kind.PLAIN
        usual = squares[is_plain].sum() + weight * self.expected
        usual /= freedom[is_plain].sum() + weight
        # The less the rows determine, the more of what they say of one input is chance.
        n_plain = is_plain[self.of_column].sum() * self.size
        weight /= (self.freedom[is_plain].sum().item() + 1) / (n_plain.item() + 1)
        pooled = (squares + weight * usual) / (freedom + weight)
        variances = torch.where(is_plain, pooled, squares / (freedom + 1e-9))
        # A dropped group keeps its last variance, which the rows cannot rule out.
        in_use = self._by_group(torch.ones_like(self.active, dtype=torch.float64)) > 0
        self.variances[1:] = variances.clamp(1e-14, 1e14).where(in_use, self.variances)[
            1:
        ]

    def select(self, coefficients: Tensor, factor: Factor) -> None:
        """Drop from ``coefficients`` the groups without evidence, the weakest first.

        A group's evidence is its prior density at 0 over its posterior density there
        (the Savage-Dickey ratio). The more groups are tried, the more it takes. The
        others then take up what a dropped one explained.
        """
        covariance = (factor.axes * factor.shares.mean(0)) @ factor.axes.T
        means, groups = (
            coefficients[self.block, self.active],
            self.of_column[self.active],
        )

        def evidence(group: int) -> tuple[float, Tensor, Tensor]:
            (own,) = (groups == group).nonzero(as_tuple=True)
            root = torch.linalg.cholesky_ex(covariance[own][:, own]).L
            scores = torch.linalg.solve_triangular(root, means[:, own].T, upper=False)
            narrowing = (self.variances[group] / root.diagonal().square()).log().sum()
            gain = scores.square().sum() - self.size * self.free_share * narrowing
            return gain.item() / 2, own, root

        stays = torch.ones_like(groups, dtype=torch.bool)
        n_tried = int((self.kinds > Kind.PLAIN).sum())
        candidates = groups[self.kinds[groups] > Kind.PLAIN].unique().tolist()
        for group in sorted(candidates, key=lambda group: evidence(group)[0]):
            gain, own, root = evidence(group)
            if gain < recipe.EVIDENCE + math.log(n_tried):
                slopes = torch.cholesky_solve(covariance[own], root)
                means -= means[:, own] @ slopes
                covariance -= covariance[:, own] @ slopes
                stays[own] = False
        coefficients[self.block, self.active] = means * stays
        self.active = self.active[stays]


def solve(
    problem: Problem,
    design: Design,
    null_outputs: Tensor,
    earlier: list[Levels],
    first: Solution | None = None,
) -> Solution:
    """Start from a model that ignores X, whose one row of outputs is given.

    Any solution of the ``first`` columns lends its variances, and what it has dropped.
    """
    likelihood, count = problem.likelihood, problem.likelihood.layout.n_predictors
    unit, n_logits = likelihood.location_unit(null_outputs), likelihood.layout.n_logits
    blocks = [
        _Groups(
            design, own, likelihood.free_share, unit if own.stop > n_logits else 1.0
        )
        for own in blocks_of(problem)
    ]
    if first:
        for block, own in zip(blocks, first.active, strict=True):
            block.resume(own, first.prior.precision.coefficients[block.block.start])
    coefficients = null_outputs.new_zeros(count, len(design.groups))
    coefficients[:, 0] = null_outputs[:count]
    effects = [torch.zeros_like(levels.totals) for levels in earlier]
    null = parameters = Parameters(coefficients, null_outputs[count:], effects)
    held = torch.full_like(null.constants, recipe.CONSTANT_PRECISION / unit**2)
    penalties = [torch.ones_like(own[:, 0]) for own in effects]
    posterior, before = None, null_outputs.new_zeros(())

    for round_ in range(recipe.MAX_ROUNDS + 1):
        levels = list(map(Levels.prior, earlier, penalties))
        precisions = torch.cat([block.precisions for block in blocks])
        prior = Prior(
            null._replace(effects=[mean for mean, _ in levels]),
            Parameters(precisions, held, [precision for _, precision in levels]),
        )
        active = [block.active for block in blocks]
        posterior = Posterior(problem, prior, parameters, active, posterior)
        spent = posterior.level_freedom()
        for block, factor in zip(blocks, posterior.factors, strict=True):
            block.count_freedom(factor)
            spent[block.block] += block.freedom.sum() / block.size
        spent.clamp_(max=0.95 * problem.weights.sum().item())
        prior = _restricted(prior, parameters.constants, posterior, spent)

        now = torch.cat(
            [*(block.freedom for block in blocks), spent, 10 * parameters.constants]
        )
        is_settled = (now - before).abs().sum() < recipe.SETTLED_FREEDOM * (
            10 + 2 * spent.sum()
        )
        is_last = round_ == recipe.MAX_ROUNDS or (
            round_ > recipe.JUDGED_ROUND and bool(is_settled)
        )
        effort = (recipe.LAST_GAIN,) if is_last else recipe.ROUGH_SEARCH
        parameters = minimize(
            problem, prior, parameters, posterior.times_covariance, *effort
        )
        if is_last:
            break
        for block, factor in zip(blocks, posterior.factors, strict=True):
            if round_ == recipe.JUDGED_ROUND:
                block.select(parameters.coefficients, factor)
            block.update(parameters.coefficients)
        before, penalties = now, posterior.level_penalties(parameters, penalties)
    assert posterior is not None
    return Solution(parameters, prior, active, posterior, penalties)


def solve_again(problem: Problem, solution: Solution) -> Solution:
    """Fit other weights of the same rows, under the same penalties."""
    parameters, prior, active, posterior, _ = solution
    posterior = Posterior(problem, prior, parameters, active, posterior)
    parameters = minimize(
        problem, prior, parameters, posterior.times_covariance, recipe.LAST_GAIN
    )
    return solution._replace(parameters=parameters, posterior=posterior)
