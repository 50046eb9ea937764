"""Every likelihood in the table below is held to the same contract."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special, stats

from sklearn_mlp_mdn import censored
from sklearn_mlp_mdn._likelihoods import (
    COVARIANCES,
    FAMILIES,
    Bernoulli,
    BoundedMixture,
    BoundedSquaredError,
    Calibration,
    Categorical,
    CountMixture,
    Likelihood,
    MixedMeasures,
    MixtureDensity,
    Observation,
    PointMasses,
    SquaredError,
    Support,
    Target,
    TargetScaling,
)
from sklearn_mlp_mdn._likelihoods.several import joint_scaling
from sklearn_mlp_mdn._model.saving import PARTS


def unscaled(d, resolution=None):
    return TargetScaling(np.zeros(d), np.ones(d), True, resolution=resolution)


MIXTURES = [
    MixtureDensity(unscaled(d), (0.01, 0.02, 0.03)[:d], k, family, covariance, 2)
    for k, family, (d, covariance) in product(
        (1, 3), FAMILIES, [(1, "diag"), *product([3], COVARIANCES)]
    )
]
ROUNDED = [MixtureDensity(unscaled(1, 1.0), (0.01,), 3, family) for family in FAMILIES]
SQUARED = SquaredError(unscaled(2), (0.01, 0.01))
CLASSES, LABELS = Categorical(np.arange(4)), Bernoulli(np.arange(3), "<i8")
COUNTS = [
    CountMixture(k, family, center=1.0, scale=0.7)
    for k, family in product((1, 3), ("poisson", "negative_binomial"))
]
PLAIN = [MixtureDensity(unscaled(1), (0.01,), k) for k in (1, 3)]
MASSES = [
    PointMasses(base, np.array([0.0, 2.0, 4.0]), *bounds)
    for base in (PLAIN[1], *COUNTS[2:])
    for bounds in [(0.0, 4.0), (-np.inf, np.inf)]
]


def joined(cls, likelihoods, *fields):
    targets = [Target(own, Support(), -np.inf) for own in likelihoods]
    return cls(*joint_scaling(targets), *fields, targets=targets)


SEVERAL = [
    joined(BoundedSquaredError, [SquaredError(unscaled(1), (0.01,))] * 2),
    joined(BoundedMixture, [PLAIN[1]] * 2, 3, "gaussian", "full"),
    *(
        joined(MixedMeasures, [MASSES[1], ROUNDED[0], PLAIN[1]], 3, "gaussian", form, 2)
        for form in COVARIANCES
    ),
]
TABLE = [SQUARED, CLASSES, LABELS, *MIXTURES, *ROUNDED, *COUNTS, *MASSES, *SEVERAL]


def describe(likelihood):
    fields = vars(likelihood).values()
    return "-".join(
        [type(likelihood).__name__, *(str(v) for v in fields if type(v) in (int, str))]
    )


def random_y(likelihood, n_rows=7):
    rng = np.random.default_rng(1)
    if likelihood is CLASSES:
        return rng.integers(4, size=n_rows)
    if isinstance(likelihood, CountMixture | PointMasses):
        return rng.permutation(np.arange(n_rows) % 5.0)
    if isinstance(likelihood, MixedMeasures):
        return rng.choice([0, 1, 2, np.nan], (n_rows, 3))
    if likelihood is LABELS:
        return rng.integers(2, size=(n_rows, 3))
    return rng.normal(size=(n_rows, len(likelihood.floor)))


def stacked(encoded, n_members=2):
    return encoded.map(lambda part: torch.tensor(part).T.expand(n_members, -1, -1))


def random_batch(likelihood, n_members=2):
    outputs = np.random.default_rng(0).normal(size=(n_members, likelihood.n_outputs, 7))
    observed = likelihood.encode(random_y(likelihood))
    return torch.tensor(outputs), stacked(observed, n_members)


def test_the_table_is_complete():
    saved = {part.cls for part in PARTS.values() if issubclass(part.cls, Likelihood)}
    assert {type(likelihood) for likelihood in TABLE} == saved


@pytest.mark.parametrize("likelihood", TABLE, ids=describe)
def test_gradient_matches_autograd_and_finite_differences(likelihood):
    outputs, observed = random_batch(likelihood)
    expected = Likelihood.loss_and_gradient(likelihood, outputs, observed)
    for got, wanted in zip(
        likelihood.loss_and_gradient(outputs, observed), expected, strict=True
    ):
        assert_allclose(got, wanted, rtol=1e-9, atol=1e-12)
    step = 1e-6 * outputs.cos()
    change = likelihood.loss(outputs + step, observed) - likelihood.loss(
        outputs - step, observed
    )
    assert_allclose(change / 2, (expected[1] * step).sum(1), rtol=1e-4, atol=1e-11)


@pytest.mark.parametrize("likelihood", TABLE, ids=describe)
def test_initial_outputs_and_extreme_outputs_are_finite(likelihood):
    outputs, _ = random_batch(likelihood)
    targets = likelihood.prepare(likelihood.encode(random_y(likelihood)))
    start = likelihood.initial_outputs(targets, np.ones(7))
    assert start.shape == (likelihood.n_outputs,)
    assert np.isfinite(start).all()
    extreme = (200 * outputs).float(), stacked(targets)
    assert all(part.isfinite().all() for part in likelihood.loss_and_gradient(*extreme))


@pytest.mark.parametrize("likelihood", MIXTURES, ids=describe)
def test_a_calibration_changes_a_mixture_as_its_fields_say(likelihood):
    outputs, _ = random_batch(likelihood)
    is_single = likelihood.n_components == 1
    calibration = Calibration(1.3, 5.0) if is_single else Calibration(1.3, 1.0, 0.5)
    before = likelihood.components(outputs)
    after = likelihood.components(likelihood.calibrated(outputs, calibration))
    floor = torch.tensor(likelihood.floor, dtype=torch.float64)[:, None]
    assert_allclose(
        after.scale, 1.3 * (before.scale - floor) + floor * (5 if is_single else 1)
    )
    assert_allclose(after.log_weights, (2 * before.log_weights).log_softmax(1))
    assert_allclose(after.mean, before.mean)


@pytest.mark.parametrize("likelihood", MIXTURES, ids=describe)
def test_mixtures_match_scipy(likelihood):
    outputs, observed = random_batch(likelihood)
    dist, y = likelihood.distribution(outputs), random_y(likelihood)

    def component(i, k):
        center, matrix = dist.means[i, k], dist.covariances[i, k]
        if likelihood.family == "student_t":
            return stats.multivariate_t(center, matrix, dist.df[i, k]).logpdf(y[i])
        return stats.multivariate_normal(center, matrix).logpdf(y[i])

    logs = [
        [component(i, k) for k in range(dist.weights.shape[1])] for i in range(len(y))
    ]
    expected = special.logsumexp(logs, axis=1, b=dist.weights)
    pooled = likelihood.log_prob(outputs, observed).logsumexp(0) - np.log(2)
    assert_allclose(pooled, expected)
    assert_allclose(dist.logpdf(y), expected)
    assert_allclose(likelihood.mean(outputs), dist.mean())


@pytest.mark.parametrize("likelihood", ROUNDED, ids=describe)
@pytest.mark.parametrize(
    ("center", "width"), [(0, 1), (0.3, 1e-5), (1, 80), (20, 1), (-20, 1)]
)
def test_rounded_mixtures_match_the_cdf(likelihood, center, width):
    outputs, _ = random_batch(likelihood, n_members=1)
    dist = likelihood.distribution(outputs).marginal(0)
    lower, upper = center - width / 2, center + width / 2
    expected = (
        dist.sf(lower) - dist.sf(upper)
        if center > 0
        else dist.cdf(upper) - dist.cdf(lower)
    )
    observed = stacked(Observation(*np.array([[[center]], [[lower]], [[upper]]])), 1)
    assert_allclose(
        likelihood.log_prob(outputs, observed)[0].exp(), expected, rtol=1e-6
    )


def test_correlated_cells_match_scipy():
    scaling = replace(unscaled(1, 1.0), is_vector=False)
    one = MixtureDensity(scaling, (0.01,), 1, support=Support(step=1.0))
    likelihood = joined(MixedMeasures, [one] * 3, 1, "gaussian", "full")
    outputs, _ = random_batch(likelihood, n_members=1)
    dist = likelihood.distribution(outputs / 2)
    y = dist.sample(1, 0)[:, 0]
    expected = [
        stats.multivariate_normal(mean[0], matrix[0], seed=0).cdf(
            own + 0.5, lower_limit=own - 0.5
        )
        for mean, matrix, own in zip(dist.means, dist.covariances, y, strict=True)
    ]
    assert_allclose(dist.pdf(y), expected, rtol=0.01)
    trained = likelihood.log_prob(outputs / 2, stacked(likelihood.encode(y), 1))
    assert_allclose(trained[0].exp(), expected, rtol=0.03)


def test_a_rounded_value_a_thousand_scales_away_keeps_its_log_probability():
    lower = torch.tensor([1000.0, -1001.0], dtype=torch.float64)
    assert_allclose(
        FAMILIES["gaussian"].log_mass(lower, lower + 1, None), stats.norm.logsf(1000)
    )


def test_the_other_likelihoods_match_scipy():
    outputs, observed = random_batch(SQUARED)
    expected = stats.norm.logpdf(observed.value, outputs, [[0.5], [2.0]]).sum(1)
    calibrated = SQUARED.calibrated(outputs, Calibration(noise_scale=(0.5, 2.0)))
    assert_allclose(SQUARED.log_prob(calibrated, observed), expected)

    outputs, observed = random_batch(LABELS)
    expected = stats.bernoulli.logpmf(
        observed.value, special.expit(outputs.numpy() / 2)
    )
    calibrated = LABELS.calibrated(outputs, Calibration(temperature=2.0))
    assert_allclose(LABELS.log_prob(calibrated, observed), expected.sum(1))

    outputs, observed = random_batch(CLASSES)
    expected = np.take_along_axis(
        special.log_softmax(outputs.numpy() / 2, 1), observed.value.numpy(), 1
    )
    calibrated = CLASSES.calibrated(outputs, Calibration(temperature=2.0))
    assert_allclose(CLASSES.log_prob(calibrated, observed), expected[:, 0])


@pytest.mark.parametrize("likelihood", COUNTS, ids=describe)
def test_counts_match_scipy_with_exposure_and_censoring(likelihood):
    outputs, _ = random_batch(likelihood, n_members=1)
    exposure, y = np.linspace(0.5, 20, 7)[:, None], random_y(likelihood)[:, None]
    parts = [
        p[0, :, 0].T.numpy()
        for p in likelihood.layout.components(outputs)
        if p.shape[2]
    ]
    logits = parts.pop(0) if likelihood.n_components > 1 else np.zeros((7, 1))
    means = exposure * np.exp(1.0 + 0.7 * parts[0])
    if likelihood.family == "poisson":
        laws = stats.poisson(means)
    else:
        shapes = np.exp(-parts[1])
        laws = stats.nbinom(shapes, shapes / (shapes + means))
    upper = y + np.array([0, 0, 1, 3, np.inf, np.inf, 40])[:, None]
    for target, chances in [
        (y[:, 0], laws.pmf(y)),
        (censored(y[:, 0], upper[:, 0]), laws.cdf(upper) - laws.cdf(y - 1)),
    ]:
        encoded = likelihood.encode(target)._replace(log_exposure=np.log(exposure))
        expected = (special.softmax(logits, axis=1) * chances).sum(axis=1)
        assert_allclose(
            likelihood.log_prob(outputs, stacked(encoded, 1))[0].exp(), expected
        )


@pytest.mark.parametrize(
    "likelihood", [*PLAIN, *ROUNDED, *COUNTS, *MASSES], ids=describe
)
def test_the_gradient_of_censored_rows_matches_finite_differences(likelihood):
    outputs, _ = random_batch(likelihood)
    y = censored(
        [0, 1, -np.inf, 2, 1, 3, -np.inf], [0, 1, 2, np.inf, 3, np.inf, np.inf]
    )
    observed, step = stacked(likelihood.encode(y)), 1e-6 * outputs.cos()
    loss, gradient = likelihood.loss_and_gradient(outputs, observed)
    before, after = (
        likelihood.loss(outputs + sign * step, observed) for sign in (-1, 1)
    )
    assert_allclose(loss, (before + after) / 2, atol=1e-8)
    assert_allclose(
        (after - before) / 2, (gradient * step).sum(1), rtol=1e-3, atol=1e-10
    )
    extreme = likelihood.loss_and_gradient((200 * outputs).float(), observed)
    assert all(part.isfinite().all() for part in extreme)
