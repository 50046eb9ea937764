import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

from sklearn_mlp_mdn.distributions import GaussianMixture, StudentTMixture


def random_parameters(seed, n_components=3):
    rng = np.random.default_rng(seed)
    roots = rng.normal(0, 0.6, (2, n_components, 2, 2))
    return (
        rng.dirichlet(np.full(n_components, 3), 2),
        rng.normal(0, 1.5, (2, n_components, 2)),
        roots @ roots.mT + 0.05 * np.eye(2),
    )


def build(seed, kind, n_components=3):
    weights, means, covariances = random_parameters(seed, n_components)
    if kind == "student_t":
        return StudentTMixture(
            weights, means, covariances=covariances, df=np.full(weights.shape, 7)
        )
    shrink = 0.3 if kind == "log" else 1
    return GaussianMixture(
        weights, means * shrink, covariances=covariances * shrink**2, transform=kind
    )


def test_joint_density_matches_scipy():
    weights, means, covariances = random_parameters(0)
    y = np.array([[0.3, -1.0], [2.0, 0.5]])
    for kind, oracle in [
        (None, stats.multivariate_normal),
        ("student_t", lambda m, c: stats.multivariate_t(m, c, 7)),
    ]:
        expected = [
            sum(
                weights[i, k] * oracle(means[i, k], covariances[i, k]).pdf(y[i])
                for k in range(3)
            )
            for i in range(2)
        ]
        assert_allclose(build(0, kind).pdf(y), expected)


@pytest.mark.parametrize("kind", [None, "student_t", "log", "logit"])
def test_draws_agree_with_moments_marginals_and_regions(kind):
    dist = build(1, kind)
    draws = dist.sample(100_000, random_state=0)
    assert_allclose(draws.mean(axis=1), dist.mean(), atol=0.03)
    assert_allclose(
        [np.cov(row.T) for row in draws], dist.cov(), atol=0.02 * dist.var().max()
    )
    assert_allclose(np.diagonal(dist.cov(), axis1=1, axis2=2), dist.var())
    assert_allclose((draws <= dist.ppf(0.3)[:, None]).mean(axis=1), 0.3, atol=0.006)
    assert_array_equal(dist.marginal(1).ppf(0.3), dist.ppf(0.3)[:, 1])
    assert_allclose(dist.hdr(0.9).contains(draws).mean(axis=1), 0.9, atol=0.015)
    assert_array_equal(
        dist[1].hdr(0.9).contains(draws[[1]]), dist.hdr(0.9).contains(draws)[[1]]
    )


@pytest.mark.parametrize("kind", [None, "student_t", "log", "logit"])
@pytest.mark.parametrize("seed", range(6))
def test_modes_against_a_grid(seed, kind):
    dist = build(seed, kind, n_components=2 + seed)
    for row, modes in zip(dist, dist.modes(), strict=True):
        axes = row.ppf(np.linspace(1e-4, 1 - 1e-4, 250))[0].T
        grid = np.stack(np.meshgrid(*axes), axis=-1)
        heights = row.logpdf(grid.reshape(1, -1, 2))[0]
        at_modes = row.logpdf(modes[None])[0]
        assert at_modes[0] >= heights.max() - 1e-9
        assert (np.diff(at_modes) <= 0).all()
        nudges = 1e-5 * np.random.default_rng(0).normal(size=(20, 1, 2)) * np.abs(modes)
        nudged = row.logpdf((modes + nudges).reshape(1, -1, 2)).reshape(20, -1)
        assert (nudged <= at_modes + 1e-12).all()
        # Each island of the upper half of the density must hold a mode.
        level = heights.max() - np.log(2)
        _, n_islands = ndimage.label(heights.reshape(250, 250) > level, np.ones((3, 3)))
        assert (at_modes > level).sum() >= n_islands


def test_the_mode_can_lie_where_two_components_cross():
    covariances = [[np.diag([25, 0.01]), np.diag([0.01, 25])]]
    dist = GaussianMixture([[0.5, 0.5]], [[[3, 0], [0, 3]]], covariances=covariances)
    assert_allclose(dist.mode(), [[0, 0]], atol=0.01)
    assert len(dist.modes()[0]) == 3


def test_decide_among_vectors():
    dist = GaussianMixture([[0.7, 0.3]], [[[0, 0], [5, 5]]], [[[0.1, 0.1]] * 2])
    actions = [[5, 5], [1.5, 1.5], [0, 0]]
    assert_array_equal(
        dist.decide(lambda a, y: ((y - a) ** 2).sum(-1), actions), [[1.5, 1.5]]
    )
    assert_array_equal(
        dist.decide(lambda a, y: abs(y - a).max(-1) > 1, actions), [[0, 0]]
    )


def test_shapes_and_refusals():
    dist, y = build(0, None), np.zeros((2, 2))
    assert dist.means.shape == dist.scales.shape == (2, 3, 2)
    assert dist.covariances.shape == (2, 3, 2, 2)
    assert dist.logpdf(y).shape == dist.logpdf([0, 0]).shape == (2,)
    assert dist.cdf(y).shape == dist.crps(y).shape == dist.mode().shape == (2, 2)
    assert dist.ppf([0.1, 0.2, 0.3]).shape == dist.sample(3).shape == (2, 3, 2)
    with pytest.raises(ValueError, match="y has shape"):
        dist.logpdf(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="intervals and size exist for one target"):
        _ = dist.hdr(0.9).intervals
    with pytest.raises(ValueError, match="positive definite"):
        GaussianMixture([[1]], [[[0, 0]]], covariances=[[[[1, 2], [2, 1]]]])
