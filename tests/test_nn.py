import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

from sklearn_mlp_mdn.distributions import GaussianMixture
from sklearn_mlp_mdn.nn import MixtureDensityLoss


@pytest.mark.parametrize("covariance_type", ["diag", "lowrank", "full"])
@pytest.mark.parametrize(("n_components", "n_targets"), [(1, 1), (3, 1), (2, 3)])
def test_the_loss_matches_scipy(n_components, n_targets, covariance_type):
    loss = MixtureDensityLoss(n_components, n_targets, covariance_type)
    rng = np.random.default_rng(0)
    outputs = torch.tensor(rng.normal(size=(5, loss.n_outputs)), requires_grad=True)
    y = torch.tensor(rng.normal(size=(5, n_targets)))
    dist = loss.distribution(outputs)
    assert isinstance(dist, GaussianMixture)
    assert dist.mean().shape == y.squeeze(1).shape
    logs = [
        [
            stats.multivariate_normal(*part).logpdf(row)
            for part in zip(*parts, strict=True)
        ]
        for row, *parts in zip(y.numpy(), dist.means, dist.covariances, strict=True)
    ]
    expected = -special.logsumexp(logs, axis=1, b=dist.weights).mean()
    assert_allclose([loss(outputs, t).item() for t in (y, y.squeeze(1))], expected)
    assert torch.autograd.gradcheck(loss, (outputs, y))


def test_wrong_shapes_and_arguments_are_named():
    loss = MixtureDensityLoss(2, n_targets=2)
    with pytest.raises(ValueError, match=r"outputs has shape \(4, 6\).*\(n, 10\)"):
        loss(torch.zeros(4, 6), torch.zeros(4, 2))
    for shape in [(4,), (2, 4), (1, 2)]:
        with pytest.raises(ValueError, match=r"y has shape.*needs \(4, 2\)"):
            loss(torch.zeros(4, 10), torch.zeros(shape))
    with pytest.raises(ValueError, match="covariance_type"):
        MixtureDensityLoss(2, 2, "tied")
    with pytest.raises(ValueError, match="n_components"):
        MixtureDensityLoss(0)
