"""One target, against SciPy, scoringrules and brute force."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scoringrules
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from sklearn_mlp_mdn.distributions import GaussianMixture, StudentTMixture

TRANSFORMS = {"log": np.exp, "log1p": np.expm1, "logit": special.expit}


def random_mixture(seed, kind="gaussian"):
    """Four rows of 1 to 40 components, with scales over eight orders of magnitude."""
    rng = np.random.default_rng(seed)
    shape = 4, [1, 2, 3, 5, 12, 40][seed % 6]
    weights = rng.dirichlet(np.full(shape[1], 0.5), shape[0])
    if kind in TRANSFORMS:
        scales = 10 ** rng.uniform(-2, 0.2, shape)
        return GaussianMixture(
            weights, rng.normal(0, 1.5, shape), scales, transform=kind
        )
    scales = 10 ** rng.uniform(-4, 4, shape) if seed % 2 else rng.uniform(0.2, 3, shape)
    means = rng.normal(0, 3, shape)
    if kind == "student_t":
        return StudentTMixture(weights, means, scales, df=rng.uniform(2.1, 30, shape))
    return GaussianMixture(weights, means, scales)


def fine_grid(dist, kind):
    """For each row, points that resolve every component."""
    z = np.sinh(np.linspace(-1, 1, 1501) * (12 if kind == "student_t" else 2.8))
    t = (dist.means[..., None] + dist.scales[..., None] * z).reshape(len(dist), -1)
    return TRANSFORMS.get(kind, np.asarray)(np.sort(t))


@pytest.mark.study
@pytest.mark.parametrize("kind", ["gaussian", "student_t", *TRANSFORMS])
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 7, 9])
def test_properties_of_random_mixtures(seed, kind):
    dist = random_mixture(seed, kind)
    grid = fine_grid(dist, kind)
    density = dist.pdf(grid)
    assert_allclose(np.trapezoid(density, grid), 1, atol=2e-4)

    q = np.array([1e-9, 1e-3, 0.2, 0.5, 0.77, 0.999])
    assert_allclose(dist.cdf(dist.ppf(q)), np.tile(q, (4, 1)), rtol=0, atol=1e-9)

    assert (dist.pdf(dist.mode()) >= density.max(axis=1) * (1 - 1e-9)).all()

    for coverage in (0.3, 0.9):
        region = dist.hdr(coverage)
        assert (
            region.size <= np.diff(dist.interval(coverage))[:, 0] * (1 + 1e-7)
        ).all()
        for i, pieces in enumerate(region.intervals):
            mass = np.diff(dist[i].cdf(pieces.reshape(1, -1)).reshape(-1, 2)).sum()
            assert mass == pytest.approx(coverage, abs=1e-7)
            inside = (
                (grid[i, :, None] >= pieces[:, 0]) & (grid[i, :, None] <= pieces[:, 1])
            ).any(1)
            assert density[i, inside].min() >= density[i, ~inside].max() * (1 - 1e-6)
            assert np.mean(region.contains(grid)[i] != inside) < 1e-3


@pytest.mark.parametrize("kind", ["gaussian", "student_t", *TRANSFORMS])
@pytest.mark.parametrize("seed", [0, 2, 4])
def test_moments_crps_and_modes_match_brute_force(seed, kind):
    dist = random_mixture(seed, kind)
    grid = fine_grid(dist, kind)
    density, y = dist.pdf(grid), dist.ppf(0.7)
    mean = np.trapezoid(grid * density, grid)
    assert_allclose(dist.mean(), mean, rtol=1e-3, atol=1e-3)
    if kind != "student_t":  # Its variance converges too slowly for a grid.
        variance = np.trapezoid((grid - mean[:, None]) ** 2 * density, grid)
        assert_allclose(dist.var(), variance, rtol=1e-3)
    for i, modes in enumerate(dist.modes()):
        left = np.append(grid[i][grid[i] < y[i]], y[i])[None]
        right = np.insert(grid[i][grid[i] > y[i]], 0, y[i])[None]
        crps = np.trapezoid(dist[i].cdf(left) ** 2, left) + np.trapezoid(
            dist[i].sf(right) ** 2, right
        )
        assert dist.crps(y)[i] == pytest.approx(crps[0], rel=2e-4)
        peaks = 1 + np.flatnonzero(
            np.diff(np.sign(np.diff(dist[i].logpdf(grid[[i]])[0]))) == -2
        )
        assert_allclose(np.sort(modes), grid[i, peaks], rtol=0.02, atol=0.02)
        assert (np.diff(dist[i].pdf(modes[None])) <= 0).all()


@pytest.mark.parametrize(
    ("dist", "oracle"),
    [
        (GaussianMixture([[1]], [[2]], [[3]]), stats.norm(2, 3)),
        (StudentTMixture([[1]], [[2]], [[3]], df=[[4]]), stats.t(4, 2, 3)),
        (
            GaussianMixture([[1]], [[1]], [[0.5]], transform="log"),
            stats.lognorm(0.5, scale=np.e),
        ),
        (
            GaussianMixture([[1]], [[1]], [[0.5]], transform="log1p"),
            stats.lognorm(0.5, -1, np.e),
        ),
    ],
)
def test_one_component_matches_scipy(dist, oracle):
    y = np.array([[-np.inf, -40, -0.5, 0, 1, 5, 100, np.inf]])
    for name in ("logpdf", "cdf", "sf"):
        assert_allclose(getattr(dist, name)(y), getattr(oracle, name)(y), rtol=1e-10)
    assert_allclose(dist.ppf([0, 0.1, 0.99, 1])[0], oracle.ppf([0, 0.1, 0.99, 1]))
    assert_allclose([dist.mean()[0], dist.var()[0]], oracle.stats())
    assert stats.kstest(dist.sample(5000, 0)[0], oracle.cdf).pvalue > 0.01


def test_crps_matches_scoringrules():
    dist, y = random_mixture(4), np.array([0.0, 1, -3, 50])
    assert_allclose(
        dist.crps(y),
        scoringrules.crps_mixnorm(y, dist.means, dist.scales, dist.weights),
    )
    halves = GaussianMixture([[0.5, 0.5]], [[-5, 5]], [[0.1, 0.1]])
    expected = scoringrules.crps_mixnorm(5.0, [-5.0, 5], [0.1, 0.1], [0.5, 0.5])
    assert halves.crps(5) == pytest.approx(expected)
    assert expected == pytest.approx(2.5, abs=0.05)
    student = StudentTMixture([[1]] * 4, [[1]] * 4, [[2]] * 4, df=[[2.2]] * 4)
    assert_allclose(student.crps(y), scoringrules.crps_t(y, 2.2, 1.0, 2.0), rtol=1e-5)
    skewed = GaussianMixture([[1]], [[1]], [[2]], transform="log")
    assert_allclose(
        skewed.crps(3.0), scoringrules.crps_lognormal(3.0, 1.0, 2.0), rtol=1e-6
    )


def test_moments_that_do_not_exist_are_not_finite():
    dist = StudentTMixture([[1]] * 3, [[0]] * 3, [[1]] * 3, df=[[0.8], [1.5], [3]])
    assert_array_equal(np.isfinite(dist.mean()), [False, True, True])
    assert_array_equal(np.isfinite(dist.var()), [False, False, True])
    assert_array_equal(np.isfinite(dist.crps(0)), [False, True, True])


def test_draws_agree_with_the_moments_and_belong_to_their_row():
    dist = GaussianMixture([[0.7, 0.3]] * 2, [[0, 5]] * 2, [[0.1, 10]] * 2)
    draws = dist.sample(100_000, random_state=0)
    assert_allclose(draws.mean(axis=1), dist.mean(), atol=0.08)
    assert_allclose(draws.var(axis=1), dist.var(), rtol=0.04)
    assert_allclose((draws <= 0.05).mean(axis=1), dist.cdf(0.05), atol=0.006)
    assert abs(np.corrcoef(draws)[0, 1]) < 0.015
    assert_array_equal(draws, dist.sample(100_000, random_state=0))


def test_quantiles_with_a_distant_and_nearly_weightless_component():
    dist = GaussianMixture([[1 - 1e-12, 1e-12]], [[0, 1e6]], [[1, 1]])
    q = np.array([0, 1e-9, 0.5, 1 - 1e-9, 1])
    quantiles = dist.ppf(q)
    assert_allclose(dist.cdf(quantiles)[0], q, rtol=1e-9)
    assert_array_equal(quantiles[0, [0, -1]], [-np.inf, np.inf])
    assert dist.sf(100.0) == pytest.approx(1e-12, rel=1e-9)


def test_the_mode_can_be_the_light_narrow_component():
    dist = GaussianMixture([[0.9, 0.1, 0.0]], [[0, 4, 9]], [[2, 0.05, 1]])
    assert_allclose(dist.mode(), [4], atol=1e-3)
    assert_allclose(dist.modes()[0], [4, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("weights", "means", "scales"),
    [
        ([0.38, 0.62], [0.43, 0.8], [0.067, 1.0]),  # A dip just beside a wide peak.
        ([0.5, 0.5], [0.0, 2.002], [1.0, 1.0]),  # Two peaks about to merge.
        ([0.7, 0.3], [0.0, 2.7147], [1.0, 1.0]),  # A shoulder that has just a peak.
    ],
)
def test_a_faint_second_peak_is_found(weights, means, scales):
    dist, grid = GaussianMixture([weights], [means], [scales]), np.arange(-1, 4, 1e-4)
    turns = np.diff(np.sign(np.diff(dist.pdf(grid[None])[0])))
    assert (turns == -2).sum() == 2
    assert_allclose(np.sort(dist.modes()[0]), grid[1:-1][turns == -2], atol=2e-4)


def test_decide_finds_the_optimum_of_familiar_costs():
    dist, actions = random_mixture(2), np.linspace(-12, 12, 481)

    def pinball(action, y):
        return np.maximum(0.8 * (y - action), 0.2 * (action - y))

    assert_allclose(
        dist.decide(lambda a, y: (a - y) ** 2, actions), dist.mean(), atol=0.03
    )
    assert_allclose(dist.decide(pinball, actions), dist.ppf(0.8), atol=0.04)


def test_decide_sees_a_rare_catastrophe():
    dist = GaussianMixture([[1]] * 2, [[0], [-1]], [[1]] * 2)  # P(y > 4.5): 3e-6, 2e-8.

    def cost(action, y):
        return 1.0 if action == "insure" else 1e6 * (y > 4.5)

    assert list(dist.decide(cost, ["insure", "risk"])) == ["insure", "risk"]


def test_variance_parts():
    dist = GaussianMixture([[0.25] * 4], [[-1, 1, 3, 5]], [[2] * 4], n_members=2)
    assert_allclose(dist.variance_parts(), [[4 + 1], [4]])
    assert_allclose(sum(dist.variance_parts()), dist.var())
    assert_array_equal(random_mixture(2).variance_parts()[1], 0)


def test_logit_density_integrates_to_its_cdf():
    dist = GaussianMixture([[1]], [[0.5]], [[2.5]], transform="logit")
    for a, b in pairwise([0.01, 0.3, 0.99]):
        mass = integrate.quad(lambda y: dist.pdf(y)[0], a, b)[0]
        assert mass == pytest.approx((dist.cdf(b) - dist.cdf(a))[0])
    assert len(dist.modes()[0]) == 2  # A wide logit-normal peaks near both ends.


def test_shapes_and_indexing():
    dist, y = random_mixture(2), np.arange(4.0)
    for method in (dist.logpdf, dist.pdf, dist.cdf, dist.sf, dist.crps):
        assert method(1.0).shape == (4,)
        assert method(np.ones((4, 7))).shape == method(np.ones((1, 7))).shape == (4, 7)
        assert_array_equal(method(pd.Series(y)), method(y))
        for column in (y[:, None], pd.DataFrame({"y": y})):
            assert_array_equal(method(column), method(y)[:, None])
    assert dist.ppf(0.3).shape == dist.median().shape == dist.mode().shape == (4,)
    assert dist.ppf([0.3]).shape == dist.sample().shape == (4, 1)
    assert dist.cov().shape == (4, 1, 1)
    for rows in (-1, slice(1, 3), [3, 0], y > 1, []):
        assert_array_equal(dist[rows].mean(), np.atleast_1d(dist.mean()[rows]))
    assert len(list(dist)) == 4
    assert dist[[]].mode().shape == dist[[]].hdr(0.5).size.shape == (0,)


def test_results_do_not_depend_on_chunking():
    small = random_mixture(2)
    large = small[np.arange(30_000) % 4]
    assert_allclose(large.ppf([0.1, 0.9])[-4:], small.ppf([0.1, 0.9]), rtol=1e-12)
    assert_allclose(large.crps(1.0)[-4:], small.crps(1.0), rtol=1e-12)
    assert_allclose(large[:5000].hdr(0.8).size[-4:], small.hdr(0.8).size, rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.ppf(95), "q must be"),
        (lambda d: d.ppf(np.nan), "q contains NaN"),
        (lambda d: d.interval(90), "coverage"),
        (lambda d: d.hdr(1), "coverage"),
        (lambda d: d.cdf(np.zeros(3)), "y has shape"),
        (lambda d: d.logpdf(np.zeros((4, 2, 2))), "y has shape"),
        (lambda d: d.crps([0, np.nan, 0, 0]), "y contains NaN"),
        (lambda d: d.sample(10**9), "n_samples"),
        (lambda d: d.sample(0), "n_samples"),
        (lambda d: d.marginal(1), "j must be"),
        (lambda d: d.decide(lambda a, y: y, []), "actions"),
        (lambda d: d.decide(lambda a, y: y[:3], [1]), "cost must return"),
        (lambda d: GaussianMixture([[0.5, 0.6]], [[0, 0]], [[1, 1]]), "weights"),
        (lambda d: GaussianMixture([[1]], [[0]], [[0]]), "scales"),
        (lambda d: GaussianMixture([[1]], [[0]]), "scales or covariances"),
        (lambda d: GaussianMixture([1], [0], [1]), "means"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(random_mixture(2))
