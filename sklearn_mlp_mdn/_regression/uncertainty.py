"""Build the posterior of the regression's coefficients that a fitted model stores."""

import math

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model import posterior as stored
from sklearn_mlp_mdn._model.findings import LEVELS, Familiarity
from sklearn_mlp_mdn._regression.additive import SampleFit
from sklearn_mlp_mdn._regression.design import Kind
from sklearn_mlp_mdn._regression.posterior import BlockCovariance, Posterior
from sklearn_mlp_mdn._utils.arrays import Array, sample_positions


def _cluster_robust_axes(
    covariance: BlockCovariance, columns: Tensor, scores: Tensor, clusters: Tensor
) -> Tensor:
    """Return the covariance's axes, widened for errors that a cluster's rows share.

    This is the sandwich estimator, used only in the directions in which it increases
    the variance. ``scores`` are the weighted ``(predictors, rows)`` gradients, and
    ``clusters`` number the rows' clusters from 0.
    """
    active, axes, axis_variances, *_ = covariance
    whitened = columns[:, active] @ axes
    cross_products = axes.new_zeros(axes.shape)
    n_clusters = int(clusters.max()) + 1
    predictors = sample_positions(len(scores), recipe.SANDWICH_PREDICTORS)
    for i in predictors:
        by_row = whitened * scores[i, :, None] * axis_variances[i].sqrt()
        by_cluster = axes.new_zeros(n_clusters, len(axes)).index_add_(
            0, clusters, by_row
        )
        cross_products += by_cluster.T @ by_cluster - by_row.T @ by_row
    values, vectors = torch.linalg.eigh(cross_products / len(predictors))
    return axes @ (vectors * (1 + values.clamp(min=0)).sqrt()) @ vectors.T


def _without_cluster(posterior: Posterior, rows: Tensor, clusters: Tensor) -> Tensor:
    """Return the factor by which each row's variance grows if its cluster is left out.

    That turns the cluster's block H of the hat matrix into ``H / (1 - H)``. The last
    predictor's hat matrix stands for all.
    """
    active, axes, axis_variances, *_ = posterior.covariances[-1]
    whitened = posterior.problem.columns[rows][:, active] @ axes
    whitened *= (posterior.curvature[-1, rows, None] + 1e-9).sqrt()
    hat = whitened * axis_variances[-1] @ whitened.T
    leverages, vectors = torch.linalg.eigh(hat * (clusters == clusters[:, None]))
    grown = leverages / (1 - leverages).clamp(min=1e-6)
    return vectors.square() @ grown / hat.diagonal()


def _weakly_penalized_posterior(sample_fit: SampleFit) -> tuple[Posterior, Tensor]:
    """Return the posterior under weaker penalties, and the bias due to shrinkage.

    The bias is the fitted coefficients minus that posterior's mode, by one Newton step.

    The penalties are only estimates. A curve that lacked evidence may still exist, as
    large as the data could fail to detect, so the first terms of every curve are
    restored. Their prior is widened no further than to y's standard deviation, which
    matters for a term that is 0 in every row.
    """
    _, _, design, problem, (parameters, prior, active, posterior, _) = sample_fit
    kinds = design.column_kinds
    position_in_group = torch.arange(len(kinds)) - torch.searchsorted(
        design.groups, design.groups
    )
    is_restored = (kinds == Kind.CURVE) & (position_in_group < recipe.N_RESTORED_TERMS)
    precisions = prior.precision.coefficients.clone()
    precisions[:, kinds == Kind.LINEAR] /= recipe.WEAKER_PENALTY
    data_precisions = posterior.curvature @ problem.columns[:, is_restored].square()
    for block in posterior.blocks:  # Its predictors share their priors.
        data_precisions[block] = data_precisions[block].mean(0)
    precisions[:, is_restored] = precisions[:, is_restored].minimum(
        data_precisions.clamp(min=1)
    )
    prior = prior._replace(precision=prior.precision._replace(coefficients=precisions))
    active = [
        torch.cat([columns, is_restored.nonzero()[:, 0]]).unique() for columns in active
    ]
    posterior = Posterior(problem, prior, parameters, active)
    gradient = problem.loss_and_gradient(parameters)[1]
    gradient.coefficients.add_(
        precisions * (parameters.coefficients - prior.mean.coefficients)
    )
    return posterior, posterior.times_covariance(gradient).coefficients


def stored_posterior(
    sample_fit: SampleFit, clusters: Array
) -> tuple[stored.Posterior, Familiarity] | None:
    """Return the posterior and the training rows' novelty, or None if too large.

    A training row's novelty is its variance with its cluster left out, over the
    posterior's ``usual`` variance, averaged over the predictors. ``clusters`` label the
    first of the regression's rows, and rows with the same label may have correlated
    errors. Each further row is a cluster by itself.
    """
    problems, positions, design, problem, solution = sample_fit
    posterior, bias = _weakly_penalized_posterior(sample_fit)
    covariances, n_predictors = posterior.covariances, len(posterior.curvature)
    n_active = sum(len(covariance.active) for covariance in covariances)
    if n_active * design.terms.basis.n_terms > recipe.MAX_POSTERIOR_SIZE:
        return None
    labels, codes = np.unique(clusters, return_inverse=True)
    if is_clustered := len(labels) < len(clusters):
        codes = np.append(codes, np.arange(len(codes), len(problems.rows)))
        sample_codes = torch.from_numpy(np.unique_inverse(codes[positions])[1])
        gradients = problem.row_losses_and_gradients(solution.parameters)[1]
        scores = gradients * problem.weights
    roots = []
    for covariance, block in zip(covariances, posterior.blocks, strict=True):
        axes = covariance.axes
        if is_clustered:
            axes = _cluster_robust_axes(
                covariance, problem.columns, scores[block], sample_codes
            )
        roots.append(axes.new_zeros(len(axes), len(design.groups)))
        roots[-1][:, covariance.active] = axes.T
    variances = [covariance.axis_variances for covariance in covariances]
    root, axis_variances = torch.cat(roots), torch.block_diag(*variances)
    # Count the bias as one more source of error.
    if n_predictors <= recipe.MAX_EFFECTS:
        root = torch.cat([root, bias])
        axis_variances = torch.cat([axis_variances, torch.eye(n_predictors)], 1)

    def variance(rows: Tensor) -> Tensor:
        return axis_variances @ (root @ problem.columns[rows].T).square()

    # A training row's leave-one-out variance estimates that of a new row.
    rows = problem.sample_rows()
    samples = [variance(rows) * posterior.leave_one_out(rows)[1]]
    baseline = samples[0].quantile(recipe.USUAL_SHARE, 1, keepdim=True)
    if is_clustered:  # Take whole clusters, spread over the table.
        (rows,) = problem.weights.nonzero(as_tuple=True)
        order = (sample_codes[rows] * math.tau % 1).argsort(stable=True)
        rows = rows[order[: recipe.SAMPLE_ROWS // 2]]
        growth = _without_cluster(posterior, rows, sample_codes[rows])
        samples.append(variance(rows) * growth)
    # The sample of clusters can miss a large one, which the sample of rows has.
    quantiles = [np.quantile((part / baseline).mean(0), LEVELS) for part in samples]
    is_logit = torch.arange(n_predictors)[:, None] < problem.likelihood.layout.n_logits
    result = stored.Posterior(
        design.term_coefficients(root),
        axis_variances,
        usual=baseline,
        # The probit approximation to a logistic function of a Gaussian.
        excess_weight=1 / (1 + math.pi / 8 * baseline * is_logit),
        row_precision=posterior.mean_curvature[:, None],
    )
    return result, Familiarity(np.max(quantiles, axis=0))
