"""Several targets: their correlations, their own supports, and gaps among them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from benchmarks.several_targets import simulate
from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPRegressor,
    metrics,
)
from sklearn_mlp_mdn.distributions import GaussianMixture, concatenate
from sklearn_mlp_mdn.exceptions import DriftWarning
from sklearn_mlp_mdn.inspection import mean_draws, summary
from tests.helpers import quick, short_fits

pytestmark = short_fits
seeds = pytest.mark.parametrize("seed", range(2))


def shared_noise(n, d, rng):
    X = rng.normal(size=(n, 3))
    noise = rng.normal(size=(n, 1)) + 0.5 * rng.normal(size=(n, d))
    return X, X @ np.random.default_rng(0).normal(size=(3, d)) + noise


def amounts(n, rng):
    X = rng.normal(size=(n, 2))
    y = np.exp(0.5 * X + 0.5 * rng.normal(size=(n, 2)) + 0.4 * rng.normal(size=(n, 1)))
    return X, y * (rng.random((n, 2)) > 0.4)


def ratings(n, rng, d=2):
    X = rng.normal(size=(n, 2))
    latent = (
        3 + 0.5 * X[:, :1] + rng.normal(size=(n, 1)) + 0.4 * rng.normal(size=(n, d))
    )
    return X, latent.round().clip(1, 5)


def positive(n, rng, d=2):
    X = rng.normal(size=(n, 2))
    return X, rng.gamma(2, size=(n, d)) + rng.gamma(np.exp(0.3 * X[:, :1]))


def every_measure(n, rng):
    """An amount with zeros, a rating, three levels, a positive and a real number."""
    X, y = shared_noise(n, 5, rng)
    y[:, 0], y[:, 1] = y[:, 0].clip(min=0), y[:, 1].round().clip(-2, 2)
    y[:, 2] = np.array([0.1, np.pi, 50])[np.digitize(y[:, 2], [-1, 1])]
    y[:, 3] = np.abs(y[:, 3])
    return X, y


def with_gaps(y, rng, share=0.3):
    is_missing = rng.random(y.shape) < share
    is_missing[is_missing.all(axis=1), 0] = False
    return np.where(is_missing, np.nan, y)


def cover_of_sum(model, X, y):
    ends = np.quantile(model.sample(X, 200, 0).sum(axis=2), [0.05, 0.95], axis=1)
    return np.mean((ends[0] <= y.sum(axis=1)) & (y.sum(axis=1) <= ends[1]))


@pytest.mark.study
@seeds
@pytest.mark.parametrize(("n", "d"), [(1000, 11), (300, 10), (300, 40)])
def test_the_interval_of_a_sum_covers_for_any_number_of_targets(n, d, seed):
    rng = np.random.default_rng(seed)
    model = HeteroscedasticRegressor(random_state=seed).fit(*shared_noise(n, d, rng))
    assert 0.85 < cover_of_sum(model, *shared_noise(1000, d, rng)) < 0.94


@pytest.mark.study
@seeds
def test_amounts_are_never_negative_and_have_their_zeros(seed):
    X, y = amounts(800, np.random.default_rng(seed))
    draws = MDNRegressor(random_state=seed).fit(X, y).sample(X, 50, seed)
    assert draws.min() == 0
    assert_allclose((draws == 0).mean(axis=(0, 1)), (y == 0).mean(axis=0), atol=0.03)


@pytest.mark.study
@seeds
@pytest.mark.parametrize("cls", [MLPRegressor, HeteroscedasticRegressor])
def test_rare_counts_have_no_negative_mean_and_keep_their_totals(cls, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 3))
    y = rng.poisson(np.array([0.4, 0.05, 0.01]) * np.exp(0.7 * X - 0.25))
    means = cls(random_state=seed).fit(X, y).predict(X)
    assert means.min() >= 0
    assert_allclose(means.sum(axis=0), y.sum(axis=0), rtol=0.03)


@pytest.mark.study
@seeds
def test_shares_are_never_negative_and_sum_to_about_one(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(900, 3))
    y = rng.gamma(np.exp(0.5 * X))
    y /= y.sum(axis=1, keepdims=True)
    model = MDNRegressor(random_state=seed).fit(X[:600], y[:600])
    draws = model.sample(X[600:], 100, seed)
    assert draws.min() >= 0
    assert np.abs(draws.sum(axis=2) - 1).mean() < 0.1
    assert model.score(X[600:], y[600:]) > 1.5


@pytest.mark.study
@seeds
def test_the_two_moons_are_followed_and_stay_in_the_prior(seed):
    rng = np.random.default_rng(seed)
    model = MDNRegressor(target_support=(-1, 1), random_state=seed)
    model.fit(*simulate("two moons", 3000, rng))
    X, theta = simulate("two moons", 4000, rng)
    assert model.score(X, theta) > 3.47
    assert (np.abs(model.sample(X, 10, seed)) > 1).any(axis=2).mean() < 0.01


@pytest.mark.study
@seeds
def test_ratings_keep_their_correlation(seed):
    rng = np.random.default_rng(seed)
    X, y = ratings(1000, rng, d=3)
    model = HeteroscedasticRegressor(random_state=seed).fit(X, y)
    draws = model.sample(X, 20, seed).reshape(-1, 3)
    assert set(draws.ravel()) == {1, 2, 3, 4, 5}
    assert_allclose(np.corrcoef(draws.T), np.corrcoef(y.T), atol=0.05)


@pytest.mark.study
@seeds
@pytest.mark.parametrize("cls", [MLPRegressor, MDNRegressor])
def test_rows_with_gaps_teach_their_other_targets(cls, seed):
    rng = np.random.default_rng(seed)
    (X, y), (X_new, y_new) = shared_noise(800, 4, rng), shared_noise(2000, 4, rng)
    whole = cls(random_state=seed).fit(X, y)
    model = cls(random_state=seed).fit(X, with_gaps(y, rng, 0.5))
    assert model.score(X_new, y_new) > whole.score(X_new, y_new) - 0.2
    lower, upper = model.predict_interval(X_new).swapaxes(0, 1)
    assert_allclose(((lower < y_new) & (y_new < upper)).mean(axis=0), 0.9, atol=0.04)


@pytest.mark.parametrize(
    "options",
    [
        {"covariance_type": "full"},
        {"covariance_type": "diag"},
        {"covariance_type": "lowrank", "covariance_rank": 2},
        {"family": "student_t"},
    ],
    ids=str,
)
def test_a_row_with_gaps_is_scored_by_the_marginal_of_the_rest(options):
    rng = np.random.default_rng(0)
    X, y = shared_noise(100, 4, rng)
    y = with_gaps(y, rng)
    model = quick(MDNRegressor, max_iter=5, early_stopping=False, **options).fit(X, y)
    dist, expected = model.predict_dist(X[:12]), np.zeros(12)
    for (i, k), weight in np.ndenumerate(dist.weights):
        own = ~np.isnan(y[i])
        given = dist.means[i, k, own], dist.covariances[i, k][own][:, own]
        law = stats.multivariate_normal(*given)
        if "family" in options:
            law = stats.multivariate_t(*given, df=dist.df[i, k])
        expected[i] += weight * law.pdf(y[i, own])
    assert_allclose(model.log_likelihood(X[:12], y[:12]), np.log(expected), 1e-8)


def test_gaps_under_a_resolution_leave_the_other_targets_cells():
    rng = np.random.default_rng(0)
    X, y = ratings(100, rng)
    model = quick(HeteroscedasticRegressor, target_resolution=1, max_iter=2)
    model.fit(X, with_gaps(y, rng))
    expected = model.predict_dist(X).marginal(0).rounded().logpdf(y[:, 0])
    assert_allclose(model.log_likelihood(X, y * [1, np.nan]), expected)


def test_a_row_or_a_column_with_nothing_is_refused(regressor_class):
    X, y = shared_noise(30, 2, np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"Column 1 of y.*NaN in every row"):
        regressor_class().fit(X, y * [1, np.nan])
    y[4] = np.nan
    with pytest.raises(ValueError, match=r"NaN for every target.*row 4"):
        regressor_class().fit(X, y)


def test_components_follow_the_rows_only_for_several_targets():
    X, y = shared_noise(1000, 2, np.random.default_rng(0))

    def count(n, y, **options):
        return quick(MDNRegressor, **options).partial_fit(X[:n], y[:n]).n_components_

    assert count(1000, y[:, 0]) == count(1000, y[:, :1]) == count(50, y) == 3
    assert count(1000, y) > count(300, y) > 3
    assert count(1000, y, n_components=2) == 2


def test_supports_are_given_for_each_target_or_for_all(regressor_class):
    X, y = positive(100, np.random.default_rng(0), d=3)

    def fit(support, y=y):
        return quick(regressor_class, target_support=support).partial_fit(X, y)

    model = fit([(0, 30), "real", "auto"])
    bounds = [(own.lower, own.upper) for own in model.target_support_]
    assert bounds == [(0, 30), (-np.inf, np.inf), (0, np.inf)]
    least = model.sample(X, 300, 0).min(axis=(0, 1))
    assert_array_equal(least < 0, [False, True, False])
    outside = model.log_likelihood(X[:2], [[-1, 1, 1], [1, 1, -1]])
    assert outside[0] == -np.inf
    assert -100 < outside[1] < -18
    assert [own.upper for own in fit((0, 40)).target_support_] == [40] * 3
    assert type(fit("real").predict_dist(X)) is GaussianMixture
    assert len(fit("real").target_support_) == 3
    assert fit([(0, 30)], y[:, :1]).target_support_.upper == 30

    # Further rows widen a bound that was inferred, and not one that was given.
    assert model.partial_fit(X, y - [0, 0, 9]).target_support_[2].lower == -np.inf
    with pytest.raises(ValueError, match="outside target_support"):
        model.partial_fit(X, -y)
    with pytest.raises(ValueError, match=r"In column 1 of y.*outside target_support"):
        fit(["auto", (0, 1), "auto"])
    for wrong in (["auto", "real"], [(0, 1), (1, 0), "auto"], ["a", "b", "c"]):
        with pytest.raises(ValueError, match="each of y's 3 target"):
            fit(wrong)


def test_given_bounds_are_refused_where_they_could_not_hold():
    model = MDNRegressor(family="student_t", target_support=(0, np.inf))
    with pytest.raises(ValueError, match="cannot be combined with family"):
        model.fit(*positive(30, np.random.default_rng(0)))


@pytest.fixture(scope="module", params=["auto", "lowrank", "diag"])
def mixed(request):
    rng = np.random.default_rng(0)
    X, y = every_measure(300, rng)
    y = pd.DataFrame(with_gaps(y, rng, 0.1), columns=[*"abcde"])
    model = quick(MDNRegressor, n_members=2, n_components=2, max_iter=5)
    return model.set_params(covariance_type=request.param).fit(X, y), X[:20], y[:20]


@pytest.mark.study
def test_draws_marginals_and_moments_agree(mixed):
    model, X, _ = mixed
    dist = model.predict_dist(X[:2])
    draws, points = dist.sample(40_000, 0), dist.ppf([0.2, 0.5, 0.8])
    below = (draws[:, None] <= points[:, :, None]).mean(axis=2)
    assert_allclose(below, dist.cdf(points), atol=0.01)
    assert_allclose(model.predict(X[:2]), dist.mean())
    assert_allclose((draws.mean(axis=1) - dist.mean()) / dist.std(), 0, atol=0.02)
    units = dist.std()[:, None] * dist.std()[..., None]
    sampled = [np.cov(own.T) for own in draws]
    # A rare level makes its own sampled variance too noisy to compare.
    errors = (dist.cov() - sampled) / units
    assert np.abs(errors * (1 - np.eye(5))).max() < 0.04
    product = dist.expect(lambda y: np.tanh(y[:, 0] * y[:, 4]))
    assert_allclose(product, np.tanh(draws[..., 0] * draws[..., 4]).mean(1), atol=0.01)
    assert_allclose(sum(dist.variance_parts()), dist.var(), rtol=1e-5)


@pytest.mark.study
def test_one_measured_target_is_scored_by_its_marginal(mixed):
    model, X, _ = mixed
    dist = model.predict_dist(X)
    y = dist.sample(1, 0)[:, 0]
    for j, name in enumerate("abcde"):
        alone = np.where(np.arange(5) == j, y, np.nan)
        loss = metrics.negative_log_likelihood(y[:, j], dist.marginal(name))
        assert model.score(X, alone) == pytest.approx(-loss)
    assert model.score(X, y) == pytest.approx(-metrics.negative_log_likelihood(y, dist))
    joined = concatenate([dist[:5], dist[5:]])
    assert_allclose(joined.logpdf(y), dist.logpdf(y))


@pytest.mark.study
def test_such_a_model_is_saved_inspected_and_trained_on(mixed):
    model, X, y = mixed
    twin = pickle.loads(pickle.dumps(model))
    assert twin.target_support_ == model.target_support_
    assert_array_equal(twin.log_likelihood(X, y), model.log_likelihood(X, y))
    dist = pickle.loads(pickle.dumps(model.predict_dist(X)))
    assert_allclose(dist.sample(3, 0), model.sample(X, 3, 0))
    assert any(
        note.startswith("'a' has a point mass at 0") for note in summary(model).notes
    )
    assert mean_draws(model, X, 10)[..., 0].min() >= 0
    assert np.isfinite(twin.partial_fit(X, y).score(X, y))
    for query in (dist.mode, lambda: dist.conditional({"e": 0})):
        with pytest.raises(ValueError, match=r'not exact.*target_support="real"'):
            query()


@pytest.mark.study
def test_onnx_gives_the_means_of_each_targets_own_support():
    onnxruntime = pytest.importorskip("onnxruntime")
    from sklearn_mlp_mdn import to_onnx

    X, y = amounts(200, np.random.default_rng(0))
    y[:, 1] = positive(200, np.random.default_rng(1))[1][:, 0]
    model, X = quick(MDNRegressor, n_components=2, max_iter=3).fit(X, y), X[:20]
    session = onnxruntime.InferenceSession(to_onnx(model, X).SerializeToString())
    assert_allclose(session.run(["mean"], {"X": X})[0], model.predict(X), atol=1e-3)


def test_the_probabilities_of_pairs_of_ratings_are_those_of_the_draws():
    X, y = ratings(300, np.random.default_rng(0))
    dist = quick(HeteroscedasticRegressor).fit(X, y).predict_dist(X[:1])
    cells = np.indices((5, 5)).reshape(2, -1).T + 1.0
    draws = dist.sample(100_000, 0)[0]
    shares = (draws[:, None] == cells).all(axis=2).mean(axis=0)
    assert np.corrcoef(draws.T)[0, 1] > 0.3
    assert_allclose(dist.pdf(cells[None])[0], shares, atol=0.004)


@pytest.fixture(scope="module")
def bounded():
    X, y = positive(300, np.random.default_rng(0))
    return quick(MDNRegressor, n_components=2).fit(X, y).predict_dist(X[:2])


def test_a_bounded_density_integrates_to_its_marginal_and_gives_conditionals(bounded):
    grid = (np.arange(8000) + 0.5) / 200
    points = np.column_stack([np.full(len(grid), 1.5), grid])
    joint, marginal = bounded.pdf(points[None]), bounded.marginal(0).pdf(1.5)
    assert_allclose(joint.sum(axis=1) / 200, marginal, rtol=1e-3)
    other, expected = bounded.conditional({0: 1.5}), joint / marginal[:, None]
    assert_allclose(other.pdf(grid[None]), expected, atol=1e-9)
    assert_allclose(other.mean(), expected @ grid / 200, rtol=1e-3)
    assert_allclose(other.cdf(other.ppf([0.01, 0.7])), [[0.01, 0.7]] * 2)
    assert_allclose(other.ppf([0, 1]), [[0, np.inf]] * 2)
    with pytest.raises(ValueError, match="outside their targets' bounds"):
        bounded.conditional({0: -1})


def test_a_bounded_mode_is_as_high_as_any_point_of_a_grid(bounded):
    grid = np.indices((120, 120)).reshape(2, -1).T / 20 + 0.025
    heights = bounded.logpdf(grid[None])
    assert_allclose(bounded.mode(), grid[heights.argmax(axis=1)], atol=0.06)
    assert (bounded.logpdf(bounded.mode()) >= heights.max(axis=1)).all()
    assert_allclose([mass.sum() for mass in bounded.modes(True)[1]], 1)


def test_a_bounded_region_holds_its_share(bounded):
    inside = bounded.hdr(0.8).contains(bounded.sample(4000, 1))
    assert_allclose(inside.mean(axis=1), 0.8, atol=0.03)


def test_two_known_targets_can_be_given_one_at_a_time():
    X, y = positive(200, np.random.default_rng(0), d=3)
    dist = quick(MDNRegressor, n_components=2).fit(X, y).predict_dist(X[:3])
    stepwise = dist.conditional({0: 1.0}).conditional({1: 4.0})
    assert_allclose(stepwise.cdf(2.5), dist.conditional({0: 1.0, 2: 4.0}).cdf(2.5))


def test_a_bound_that_the_fit_crosses_gives_way_in_draws_as_in_marginals():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (300, 1))
    y = 1 + 5 * X + rng.normal(0, 0.1, (300, 2))
    with pytest.warns(DriftWarning, match="training"):
        dist = quick(MDNRegressor).fit(X, y).predict_dist([[-1.0], [-0.9], [-0.2]])
    assert (dist.mean()[0] < -2).all()
    below = dist.sample(20_000, 0) <= dist.median()[:, None]
    assert_allclose(below.mean(axis=1), 0.5, atol=0.015)


def test_zeros_go_with_a_log_transform():
    X, y = amounts(300, np.random.default_rng(0))
    model = quick(HeteroscedasticRegressor, target_transform="log").fit(X, y)
    zeros = model.predict_dist(X).pmf(0).mean(axis=0)
    assert_allclose(zeros, (y == 0).mean(axis=0), atol=0.03)
    assert_allclose(model.predict(X).sum(axis=0), y.sum(axis=0), rtol=0.05)
