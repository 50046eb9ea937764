"""The regression's posterior, as a model keeps it."""

import math

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model import posterior as kept
from sklearn_mlp_mdn._regression.additive import Solved
from sklearn_mlp_mdn._regression.design import Kind
from sklearn_mlp_mdn._regression.posterior import Factor, Posterior
from sklearn_mlp_mdn._utils.arrays import Array, some_of


def _clustered(
    factor: Factor, columns: Tensor, scores: Tensor, clusters: Tensor
) -> Tensor:
    """Return axes that allow for errors which the rows of a cluster share.

    This is the sandwich estimator, in the directions in which it widens. ``scores`` are
    the weighted gradients of ``(predictors, rows)``.
    """
    turned = columns[:, factor.active] @ factor.axes
    shared = turned.new_zeros(turned.shape[1], turned.shape[1])
    n_clusters, some = (
        int(clusters.max()) + 1,
        some_of(len(scores), recipe.KERNEL_OUTPUTS),
    )
    for own, shares in zip(scores[some], factor.shares[some], strict=True):
        by_row = turned * own[:, None] * shares.sqrt()
        by_cluster = turned.new_zeros(n_clusters, len(shared)).index_add_(
            0, clusters, by_row
        )
        shared += by_cluster.T @ by_cluster - by_row.T @ by_row
    values, vectors = torch.linalg.eigh(shared / len(some))
    return factor.axes @ (vectors * (1 + values.clamp(min=0)).sqrt()) @ vectors.T


def _less_shrunken(solved: Solved) -> tuple[Posterior, Tensor]:
    """Return the posterior under weaker penalties, and how far its mode lies.

    The penalties are only estimates. A curve that lacked evidence may still be there,
    as large as the rows could overlook, so its first terms come back. Their prior is
    no wider than y's deviation, which matters for a term that vanishes at every row.
    """
    _, _, design, problem, (parameters, prior, active, posterior, _) = solved
    kinds = design.kinds[design.groups]
    order = torch.arange(len(kinds)) - torch.searchsorted(design.groups, design.groups)
    is_broad = (kinds == Kind.CURVE) & (order < recipe.UNSURE_SHAPES)
    precisions = prior.precision.coefficients.clone()
    precisions[:, kinds == Kind.PLAIN] /= recipe.WEAKER_PENALTY
    of_rows = posterior.curvature @ problem.columns[:, is_broad].square()
    precisions[:, is_broad] = precisions[:, is_broad].minimum(of_rows.clamp(min=1))
    prior = prior._replace(precision=prior.precision._replace(coefficients=precisions))
    active = [torch.cat([own, is_broad.nonzero()[:, 0]]).unique() for own in active]
    posterior = Posterior(problem, prior, parameters, active)
    gradient = problem.loss_and_gradient(parameters)[1]
    gradient.coefficients.add_(
        precisions * (parameters.coefficients - prior.mean.coefficients)
    )
    return posterior, posterior.times_covariance(gradient).coefficients


def posterior_of(
    solved: Solved, clusters: Array
) -> tuple[kept.Posterior, Array] | None:
    """Return the posterior and some rows' novelties, unless it is too large to keep.

    ``clusters`` label the first of the table's rows. Those of one belong together.
    """
    design, problem, (posterior, bias) = (
        solved.design,
        solved.problem,
        _less_shrunken(solved),
    )
    sizes = [len(factor.active) for factor in posterior.factors]
    n_terms, count = design.terms.basis.n_terms, len(posterior.curvature)
    if sum(sizes) * n_terms > recipe.MAX_POSTERIOR_SIZE:
        return None
    axes = [factor.axes for factor in posterior.factors]
    if len(np.unique(clusters)) < len(clusters):
        numbers = len(clusters) + np.arange(len(solved.table.rows))
        numbers[: len(clusters)] = np.unique(clusters, return_inverse=True)[1]
        numbers = np.unique(numbers[solved.positions], return_inverse=True)[1]
        outputs = problem.outputs(solved.solution.parameters)
        scores = problem.likelihood.loss_and_gradient(outputs, problem.observed)[1][0]
        axes = [
            _clustered(
                factor,
                problem.columns,
                scores[block] * problem.weights,
                torch.from_numpy(numbers),
            )
            for factor, block in zip(posterior.factors, posterior.blocks, strict=True)
        ]
    root = problem.columns.new_zeros(sum(sizes), len(design.groups))
    for part, factor, own in zip(
        root.split(sizes), posterior.factors, axes, strict=True
    ):
        part[:, factor.active] = own.T
    shares = torch.block_diag(*(factor.shares for factor in posterior.factors))
    if count <= recipe.MAX_EFFECTS:  # The bias that shrinkage brings is one more error.
        root, shares = torch.cat([root, bias]), torch.cat([shares, torch.eye(count)], 1)
    # A new row's variance is like that of a training row which is left out.
    (rows,) = problem.weights.nonzero(as_tuple=True)
    rows = rows[some_of(len(rows), 1000)]
    variance = shares @ (root @ problem.columns[rows].T).square()
    leverage = variance * posterior.curvature[:, rows]
    usual, left_out = (
        variance / (1 - leverage.clamp(max=most))
        for most in (recipe.MAX_LEVERAGE, recipe.MAX_RANKED_LEVERAGE)
    )
    usual = usual.quantile(recipe.USUAL_SHARE, 1, keepdim=True)
    is_logit = torch.arange(count)[:, None] < problem.likelihood.layout.n_logits
    excess_weight = 1 / (1 + math.pi / 8 * usual * is_logit)
    row_precision = posterior.curvature.sum(1, keepdim=True) / problem.weights.sum()
    parts = design.of_terms(root), shares, usual, excess_weight, row_precision
    return kept.Posterior(*parts), (left_out / usual).mean(0).numpy()
