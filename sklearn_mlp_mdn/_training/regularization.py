"""Penalties that keep a network from overfitting a small table, as gradients."""

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._utils.arrays import Array


class InputCorrelations:
    """The correlations among the columns of ``(rows, inputs)`` that vary."""

    def __init__(self, inputs: Tensor) -> None:
        columns = inputs.double() - inputs.double().mean(0)
        norms = columns.norm(dim=0)
        columns = columns[:, norms > 1e-9] / norms[norms > 1e-9]
        self.shape = n, d = columns.shape
        # Either product has the nonzero eigenvalues of the correlation matrix.
        self.gram = columns.T @ columns if d < n else columns @ columns.T

    def n_independent(self) -> float:
        """Return the effective number of uncorrelated columns, at least 1.

        For d columns it is d² over the sum of their squared correlations, after
        subtracting what independent columns would add to that sum by chance.
        """
        n, d = self.shape
        squares = self.gram.square().sum().item() - d * (d - 1) / n
        return max(1.0, d * d / max(1, d, squares))

    def eigenvalues(self) -> Array:
        """Return the principal components' variances, greatest first."""
        return torch.linalg.eigvalsh(self.gram).flip(0).numpy()


def add_lasso_gradient(network: Network, penalty: float) -> None:
    """Add the gradient of a lasso on the gates and a group lasso on the first layer.

    A group is the weights that read one of that layer's inputs.
    """
    gate, weight = network.input_weights()
    assert gate.grad is not None
    assert weight.grad is not None
    gate.grad.add_(gate.sign(), alpha=recipe.GATE_PENALTY * penalty)
    norms = (weight * weight).sum(1, keepdim=True).add_(1e-8).sqrt_()
    weight.grad.addcdiv_(weight, norms, value=penalty)


def add_l2_gradient(network: Network, l2: float, factors: tuple[float, float]) -> None:
    """Add the gradient of ``l2 / 2`` times the sum of the layers' squared weights.

    ``factors`` multiply it in the trunk and in the head.
    """
    for p, role in network.roles():
        if role.is_matrix and p.requires_grad and p.grad is not None:
            p.grad.add_(p, alpha=l2 * factors[not role.in_trunk])


def add_uniform_prior_gradient(
    grad: Tensor, outputs: Tensor, layout: Layout, weight: float
) -> None:
    """Add each row's gradient of ``-weight * mean(log(mixture weights))`` in place."""
    mixture_weights = layout.components(outputs)[0].softmax(1)
    layout.components(grad)[0].add_(
        mixture_weights.sub_(1 / layout.n_components), alpha=weight
    )
