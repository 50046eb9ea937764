import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

from sklearn_mlp_mdn.distributions import GaussianMixture, StudentTMixture, concatenate
from sklearn_mlp_mdn.distributions._covariance import Diagonal, Full, LowRank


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


@pytest.mark.study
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


@pytest.mark.study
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


def four_targets(seed, kind, form):
    rng, shape = np.random.default_rng(seed), (4, 2, 4)
    weights, means = rng.dirichlet([3] * 4, 2), rng.normal(0, 0.5, (2, 4, 4))
    options = {"scales": np.ones((2, 4, 4)), "n_members": 2}
    if kind == "student_t":
        dist = StudentTMixture(weights, means, df=rng.uniform(3, 9, (2, 4)), **options)
    else:
        dist = GaussianMixture(weights, means, transform=kind, **options)
    lowrank = LowRank(rng.uniform(0.2, 0.6, shape), rng.normal(0, 0.3, (*shape, 2)))
    covariance = {
        "diag": Diagonal(lowrank.diagonal),
        "lowrank": lowrank,
        "full": Full(np.linalg.cholesky(lowrank.dense())),
    }[form]
    return dist._with(replace(dist._parts, covariance=covariance))


@pytest.mark.parametrize("form", ["diag", "lowrank", "full"])
@pytest.mark.parametrize("kind", [None, "student_t", "log", "logit"])
@pytest.mark.parametrize("seed", range(2))
def test_a_conditional_density_is_a_slice_of_the_joint_one(seed, kind, form):
    dist = four_targets(seed, kind, form)
    y = dist.sample(5, random_state=seed)
    y[..., [3, 1]] = y[:, :1, [3, 1]]
    rest = dist.conditional({3: y[:, 0, 3], 1: y[:, 0, 1]})
    ratio = dist.logpdf(y) - rest.logpdf(y[..., [0, 2]])
    assert_allclose(ratio, ratio[:, [0] * 5], atol=1e-10)
    # The chain rule gives the constant: the density of the two that are given.
    second = dist.conditional({3: y[:, 0, 3]}).marginal(1).logpdf(y[:, 0, 1])
    assert_allclose(ratio[:, 0], dist.marginal(3).logpdf(y[:, 0, 3]) + second)
    last = rest.conditional({0: y[:, 0, 0]})
    at_once = dist.conditional({j: y[:, 0, j] for j in (0, 1, -1)})
    assert last.mean().shape == (2,)
    assert_allclose(last.variance_parts(), at_once.variance_parts())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "some of the 2"),
        ({0: 1, 1: 1}, "leave at least one"),
        ({2: 1}, "target's number"),
        ({"height": 1}, "target's number"),
        ({0: [1, 2, 3]}, "each of the 2 rows"),
        ({0: np.nan}, "Target 0 contains NaN"),
        ({0: -1}, "strictly between 0 and inf"),
    ],
)
def test_bad_conditions_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        build(0, "log").conditional(given)


@pytest.mark.parametrize(
    ("dist", "tolerance"),
    [
        (build(0, None), 2e-4),
        (build(1, "student_t"), 2e-4),
        (four_targets(0, None, "lowrank")[0], 5e-3),
        (four_targets(1, "student_t", "full")[0], 5e-3),
    ],
)
def test_joint_expectations(dist, tolerance):
    mean = dist.mean()
    product = dist.cov()[:, 0, 1] + mean[:, 0] * mean[:, 1]
    assert_allclose(dist.expect(lambda y: y[:, 0] * y[:, 1]), product, atol=1e-5)
    above = dist.expect(lambda y: y[:, 1] > 0.4)
    assert_allclose(above, dist.sf(0.4)[:, 1], atol=tolerance)


def test_joint_expectations_under_transforms_and_heavy_tails():
    skewed = build(0, "log")
    assert_allclose(skewed.expect(lambda y: y.sum(axis=1)), skewed.mean().sum(1), 1e-6)
    heavy = StudentTMixture([[1]], [[[0, 0]]], [[[1, 1]]], df=[[2]])
    assert heavy.expect(lambda y: (y**2).sum(axis=1)) == np.inf
    with pytest.raises(ValueError, match="does not exist"):
        heavy.expect(lambda y: y[:, 0] * y[:, 1])


@pytest.mark.parametrize("kind", [None, "student_t"])
def test_basins_of_joint_modes(kind):
    # The second target is the same noise in every component, so the first's basins,
    # which are exact, are nearly the joint ones.
    weights, means = [[0.5, 0.2, 0.3]] * 2, np.zeros((2, 3, 2))
    means[..., 0] = [[0, 0.5, 3.4], [0, 0.2, 0.4]]
    make = partial(StudentTMixture, df=np.full((2, 3), 9)) if kind else GaussianMixture
    dist = make(weights, means, np.ones((2, 3, 2)))
    peaks, mass = dist.modes(return_mass=True)
    _, exact = dist.marginal(0).modes(return_mass=True)
    assert [len(row) for row in peaks] == [2, 1]
    assert_allclose(np.concatenate(mass), np.concatenate(exact), atol=0.02)
    assert_allclose([row.sum() for row in mass], 1)


@pytest.mark.parametrize("n_targets", [2, 3, 7])
def test_each_row_s_joint_masses_are_those_of_plain_climbing(n_targets):
    rng, shape = np.random.default_rng(0), (3, 4, n_targets)
    weights, means = rng.dirichlet([4] * 4, 3), rng.normal(0, 4 / n_targets, shape)
    roots = 0.6 * np.eye(n_targets) + rng.normal(0, 0.1, (*shape, n_targets))
    matrices = roots @ roots.mT
    dist = GaussianMixture(weights, means, covariances=matrices)
    peaks, masses = dist.modes(return_mass=True)
    assert min(map(len, peaks)) > 1
    for i, t in enumerate(dist.sample(1000, random_state=0)):
        inverses = np.linalg.inv(matrices[i])
        parts = list(map(stats.multivariate_normal, means[i], matrices[i]))
        for _ in range(40):
            shares = weights[i] * np.column_stack([part.pdf(t) for part in parts])
            pull = shares @ np.einsum("kij,kj->ki", inverses, means[i])
            t = np.linalg.solve(np.tensordot(shares, inverses, 1), pull[..., None])[
                ..., 0
            ]
        nearest = np.linalg.norm(t[:, None] - peaks[i], axis=2).argmin(axis=1)
        assert_allclose(masses[i], np.bincount(nearest) / len(t), atol=0.05)
        assert_allclose(masses[i].sum(), 1)


def test_the_mode_of_many_targets_takes_bounded_memory():
    means = np.random.default_rng(0).normal(size=(1, 6, 200))
    dist = GaussianMixture([np.arange(1, 7) / 21], means, np.ones_like(means))
    tracemalloc.start()
    mode = dist.mode()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(mode, means[:, -1])
    assert peak < 20e6
    with pytest.raises(ValueError, match="marginal"):
        GaussianMixture([[1]], np.zeros((1, 1, 3000)), np.ones((1, 1, 3000))).mode()


def test_unlike_joint_distributions_join():
    parts = [four_targets(0, None, "lowrank"), four_targets(1, "log", "full")]
    joined, given = concatenate(parts)[::-1], {0: 0.5, 2: 1.0}
    for query in [
        lambda d: d.conditional(given).cov(),
        lambda d: d.mode(),
        lambda d: d.hdr_outside(1.0),
        lambda d: d.summary()["q0.95_3"],
        lambda d: d.expected_shortfall([0.5, 0.9]),
    ]:
        assert_allclose(query(joined)[::-1], np.concatenate([query(p) for p in parts]))
    alike = concatenate([build(0, None, 2), build(1, None, 5)])
    assert_allclose(alike.mode()[:2], build(0, None, 2).mode(), atol=1e-6)
