"""Every likelihood in the table below is held to the same contract."""

from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

from sklearn_mlp_mdn._likelihoods import (
    COVARIANCES,
    FAMILIES,
    LIKELIHOODS,
    Bernoulli,
    Categorical,
    Likelihood,
    MixtureDensity,
    SquaredError,
)
from sklearn_mlp_mdn._targets import ContinuousTarget

MIXTURES = [
    MixtureDensity(k, (0.01, 0.02, 0.03)[:d], family, covariance, 2, False)
    for k, family, (d, covariance) in product(
        (1, 3), FAMILIES, [(1, "diag"), *product([3], COVARIANCES)]
    )
]
ROUNDED = [MixtureDensity(3, (0.01,), family, "diag", 1, True) for family in FAMILIES]
TABLE = [SquaredError((0.01, 0.01)), Categorical(4), Bernoulli(3), *MIXTURES, *ROUNDED]


def random_batch(likelihood, n_members=2, n_rows=7):
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(n_members, likelihood.n_outputs, n_rows))
    if isinstance(likelihood, Categorical):
        targets = rng.integers(4, size=(1, 1, n_rows))
    elif isinstance(likelihood, Bernoulli):
        targets = rng.integers(2, size=(1, 3, n_rows)).astype(float)
    else:
        targets = rng.normal(size=(1, len(likelihood.floor), n_rows))
    if likelihood in ROUNDED:
        targets = np.concatenate([targets - 0.5, targets + 0.5, targets], axis=1)
    return torch.tensor(outputs), torch.tensor(targets).expand(n_members, -1, -1)


def predicted(likelihood, outputs, spread):
    d = len(likelihood.floor)
    target = ContinuousTarget(np.zeros(d), np.ones(d), True, True, None, None)
    return likelihood.distribution(outputs, spread, target)


def test_the_table_is_complete():
    assert {type(likelihood) for likelihood in TABLE} == set(LIKELIHOODS.values())


@pytest.mark.parametrize("likelihood", TABLE, ids=repr)
def test_gradient_matches_autograd_and_finite_differences(likelihood):
    outputs, targets = random_batch(likelihood)
    expected = Likelihood.loss_and_gradient(likelihood, outputs, targets)
    for got, wanted in zip(
        likelihood.loss_and_gradient(outputs, targets), expected, strict=True
    ):
        assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
    step = 1e-6 * outputs.cos()
    change = likelihood.loss(outputs + step, targets) - likelihood.loss(
        outputs - step, targets
    )
    assert_allclose(change / 2, (expected[1] * step).sum(1), rtol=1e-4, atol=1e-11)


@pytest.mark.parametrize("likelihood", TABLE, ids=repr)
def test_initial_outputs_and_extreme_outputs_are_finite(likelihood):
    outputs, targets = random_batch(likelihood)
    start = likelihood.initial_outputs(targets[0].T.numpy(), np.ones(7))
    assert start.shape == (likelihood.n_outputs,)
    assert np.isfinite(start).all()
    extreme = (200 * outputs).float(), targets.to(likelihood.target_dtype)
    assert all(part.isfinite().all() for part in likelihood.loss_and_gradient(*extreme))


@pytest.mark.parametrize("likelihood", MIXTURES, ids=repr)
def test_mixtures_match_scipy(likelihood):
    outputs, targets = random_batch(likelihood)
    spread = torch.tensor([[[1.3], [0.7]]], dtype=torch.float64)
    dist, y = predicted(likelihood, outputs, spread), targets[0].T.numpy()

    def component(i, k):
        center, matrix = dist.means[i, k], dist.covariances[i, k]
        if likelihood.family == "student_t":
            return stats.multivariate_t(center, matrix, dist.df[i, k]).logpdf(y[i])
        return stats.multivariate_normal(center, matrix).logpdf(y[i])

    logs = [
        [component(i, k) for k in range(dist.weights.shape[1])] for i in range(len(y))
    ]
    expected = special.logsumexp(logs, axis=1, b=dist.weights)
    pooled = likelihood.log_prob(outputs, targets, spread).logsumexp(0) - np.log(2)
    assert_allclose(pooled, expected)
    assert_allclose(dist.logpdf(y), expected)
    uncalibrated = predicted(likelihood, outputs, torch.ones(1, 1, 1))
    assert_allclose(likelihood.expectation(outputs).mean(0).T, uncalibrated.mean())


@pytest.mark.parametrize("likelihood", ROUNDED, ids=repr)
@pytest.mark.parametrize(
    ("center", "width"), [(0, 1), (0.3, 1e-5), (1, 80), (20, 1), (-20, 1)]
)
def test_rounded_mixtures_match_the_cdf(likelihood, center, width):
    outputs, _ = random_batch(likelihood, n_members=1)
    dist = predicted(likelihood, outputs, torch.ones(1, 1, 1)).marginal(0)
    lower, upper = center - width / 2, center + width / 2
    expected = (
        dist.sf(lower) - dist.sf(upper)
        if center > 0
        else dist.cdf(upper) - dist.cdf(lower)
    )
    targets = torch.tensor([[[lower], [upper], [center]]], dtype=torch.float64)
    assert_allclose(likelihood.log_prob(outputs, targets)[0].exp(), expected, rtol=1e-6)


def test_a_rounded_value_a_thousand_scales_away_keeps_its_log_probability():
    lower = torch.tensor([1000.0, -1001.0], dtype=torch.float64)
    assert_allclose(
        FAMILIES["gaussian"].log_mass(lower, lower + 1, None), stats.norm.logsf(1000)
    )


def test_the_other_likelihoods_match_scipy():
    outputs, targets = random_batch(SquaredError((0.01, 0.01)))
    spread = torch.tensor([[[0.5], [2.0]]], dtype=torch.float64)
    expected = stats.norm.logpdf(targets, outputs, spread).sum(1)
    assert_allclose(
        SquaredError((0.01, 0.01)).log_prob(outputs, targets, spread), expected
    )

    outputs, targets = random_batch(Bernoulli(3))
    expected = stats.bernoulli.logpmf(targets, special.expit(outputs.numpy() / 2)).sum(
        1
    )
    assert_allclose(Bernoulli(3).log_prob(outputs, targets, 2.0), expected)

    outputs, targets = random_batch(Categorical(4))
    expected = np.take_along_axis(
        special.log_softmax(outputs.numpy() / 2, 1), targets.numpy(), 1
    )
    assert_allclose(Categorical(4).log_prob(outputs, targets, 2.0), expected[:, 0])
