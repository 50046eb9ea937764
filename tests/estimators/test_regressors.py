import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.model_selection import GridSearchCV

from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, MLPRegressor
from sklearn_mlp_mdn.datasets import make_robot_arm
from tests.helpers import far_rows, hetero, quick, short_fits, table

pytestmark = short_fits


def test_a_one_component_mixture_is_the_heteroscedastic_model():
    X, y = hetero(300)
    models = quick(MDNRegressor, n_components=1), quick(HeteroscedasticRegressor)
    assert_array_equal(
        *(model.fit(X, y).predict(X, return_std=True) for model in models)
    )


@pytest.mark.study
@pytest.mark.parametrize("d", [None, 1, 2])
def test_shapes_follow_y(regressor_class, d):
    X, y = table(regressor_class)
    tail = () if d is None else (d,)
    y = y if d is None else np.column_stack([y, X[:, 2]])[:, :d]
    model = quick(regressor_class, n_members=2).fit(X, y)
    n_components = 2 * getattr(model, "n_components_", 1)
    assert (
        model.predict(X).shape == model.predict(X, return_std=True)[1].shape == y.shape
    )
    assert model.predict_dist(X).means.shape == (200, n_components, *tail)
    assert model.sample(X, 5).shape == (200, 5, *tail)
    assert model.log_likelihood(X, y).shape == (200,)
    assert_allclose(
        model.predict_interval(X, 0.8), model.predict_quantiles(X, [0.1, 0.9])
    )
    with pytest.raises(ValueError, match="quantiles must be"):
        model.predict_quantiles(X, [5, 95])
    with pytest.raises(ValueError, match="y has 3 column"):
        model.score(X, X)


def test_every_form_of_y_gives_the_same_numbers():
    X, y = table(MDNRegressor)
    expected = quick(MDNRegressor).fit(X, y).log_likelihood(X, y)
    for form in (y[:, None], list(y), pd.Series(y), pd.DataFrame({"y": y})):
        model = quick(MDNRegressor).fit(X, form)
        assert_array_equal(model.log_likelihood(X, form), expected)
        assert_array_equal(model.log_likelihood(X, y), expected)


def test_noise_scale_comes_from_held_out_residuals():
    (X, y), (X_val, y_val) = table(MLPRegressor), table(MLPRegressor, seed=1)
    model = quick(MLPRegressor, feature_embedding=None).fit(
        X, 10 * y, X_val=X_val, y_val=10 * y_val
    )
    residuals = model.predict(X_val) - 10 * y_val
    assert model.noise_scale_ == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=1e-4)
    model.set_params(early_stopping=False).fit(X, y)
    assert model.noise_scale_ == pytest.approx(
        np.sqrt(np.mean((model.predict(X) - y) ** 2)), rel=1e-4
    )


def test_between_two_branches(two_branch_model):
    dist = two_branch_model.predict_dist([[0.0]])
    assert abs(dist.mean()) < 0.3
    assert_allclose(np.sort(dist.modes()[0]), [-2, 2], atol=0.05)
    assert dist.hdr(0.9).intervals[0].shape == (2, 2)


@far_rows
def test_quantiles_far_from_the_data_are_finite_and_ordered(two_branch_model):
    X = np.array([[-1e300], [-1e6], [30], [1e12]])
    quantiles = two_branch_model.predict_quantiles(X, np.linspace(0.01, 0.99, 99))
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()
    narrow, wide = (two_branch_model.predict_interval(X, c) for c in (0.5, 0.9))
    assert ((wide - narrow) * [-1, 1] >= 0).all()


def test_members_disagree_away_from_the_data():
    model = quick(HeteroscedasticRegressor, n_members=4, max_iter=40).fit(*hetero(500))
    dist = model.predict_dist([[0.5], [20.0]])
    within, between = dist.variance_parts()
    assert_allclose(within + between, dist.var())
    assert 0 < between[0] < within[0]
    assert between[1] > 10 * between[0]


@pytest.mark.study
def test_both_elbow_positions_are_modes():
    model = MDNRegressor(covariance_type="full", random_state=0).fit(
        *make_robot_arm(2000, random_state=0)
    )
    elbow = np.arccos((1 - 0.8**2 - 0.5**2) / (2 * 0.8 * 0.5))
    shoulder = np.arctan2(0.5 * np.sin(elbow), 0.8 + 0.5 * np.cos(elbow))
    modes = model.predict_dist([[1.0, 0.0]]).modes()[0][:2]
    assert_allclose(
        modes[np.argsort(modes[:, 1])],
        [[shoulder, -elbow], [-shoulder, elbow]],
        atol=0.05,
    )


@pytest.mark.study
@pytest.mark.parametrize("covariance_type", ["full", "lowrank"])
def test_correlated_targets(covariance_type):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 1))
    y = (X + rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 3000)) * [1, 1e4]
    diagonal, joint = (
        quick(HeteroscedasticRegressor, covariance_type=kind, max_iter=30).fit(
            X[:1500], y[:1500]
        )
        for kind in ("diag", covariance_type)
    )
    assert joint.score(X[1500:], y[1500:]) > diagonal.score(X[1500:], y[1500:]) + 0.7
    draws = joint.sample([[0.0]], 5000, random_state=0)[0]
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.9, abs=0.03)
    assert_allclose(draws.std(axis=0), [1, 1e4], rtol=0.15)

    twins = y[:500, [0, 0]]
    model = quick(MDNRegressor, covariance_type=covariance_type, max_iter=100).fit(
        X[:500], twins
    )
    dist = model.predict_dist(X[:5])
    assert np.isfinite([dist.logpdf(twins[:5]), *dist.mode().T]).all()
    assert np.corrcoef(dist.sample(2000, 0)[0].T)[0, 1] > 0.98


@pytest.mark.study
def test_a_log_normal_target_keeps_its_jacobian_and_its_mean(regressor_class):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 1))
    y = np.exp(X[:, 0] + rng.normal(size=2000))
    model = quick(regressor_class, target_transform="log", max_iter=20).fit(X, y)
    truth = stats.lognorm(1, scale=np.exp(X[:, 0]))
    assert model.score(X, y) == pytest.approx(truth.logpdf(y).mean(), abs=0.03)
    assert np.mean(model.predict(X) / truth.mean()) == pytest.approx(1, abs=0.12)
    on_logs = quick(regressor_class, max_iter=20).fit(X, np.log(y))
    assert_allclose(
        model.log_likelihood(X, y),
        on_logs.log_likelihood(X, np.log(y)) - np.log(y),
        atol=1e-4,
    )


def test_a_search_picks_the_transform_that_made_the_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1))
    y = special.expit(X[:, 0] + 2 * rng.normal(size=600))
    grid = {"target_transform": [None, "log", "log1p", "logit"]}
    search = GridSearchCV(quick(HeteroscedasticRegressor), grid, cv=2).fit(X, y)
    assert search.best_params_ == {"target_transform": "logit"}
    draws = search.best_estimator_.sample(X, 10, random_state=0)
    assert ((draws > 0) & (draws < 1)).all()


@pytest.mark.study
def test_student_t_shrugs_off_gross_outliers():
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (4000, 1))
    truth = np.sin(X[:, 0])
    y = (
        truth
        + rng.normal(0, 0.1, 4000)
        + (rng.random(4000) < 0.05) * rng.uniform(5, 20, 4000)
    )
    scores, errors = [], []
    for family in ("gaussian", "student_t"):
        model = quick(HeteroscedasticRegressor, family=family, max_iter=60).fit(
            X[:2000], y[:2000]
        )
        scores.append(model.score(X[2000:], y[2000:]))
        errors.append(np.abs(model.predict_quantiles(X, 0.5) - truth).mean())
    assert scores[1] > scores[0] + 1
    assert errors[1] < errors[0] / 3


@pytest.mark.study
def test_spikes_on_repeated_values_warn_and_target_resolution_stops_them():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 2)), rng.integers(3, size=1000)
    with pytest.warns(UserWarning, match="spikes.*target_resolution"):
        assert (
            MDNRegressor(target_support="real", random_state=0).fit(X, y).score(X, y)
            > 0
        )
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model = MDNRegressor(target_resolution=1, random_state=0).fit(X, y)
    assert model.score(X, y) == pytest.approx(-np.log(3), abs=0.1)


@pytest.mark.parametrize(
    "parameters", [{}, {"family": "student_t"}, {"target_transform": "log1p"}]
)
def test_rounded_likelihood_is_the_interval_probability_over_its_width(parameters):
    X, y = table(MDNRegressor)
    y = 4 * np.round(np.exp(y))
    model = quick(MDNRegressor, target_resolution=4, n_members=2, **parameters).fit(
        X, y
    )
    dist = model.predict_dist(X)
    assert_allclose(
        np.exp(model.log_likelihood(X, y)),
        (dist.sf(y - 2) - dist.sf(y + 2)) / 4,
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (
            {"target_transform": "logit"},
            r"column 0.*1 value\(s\) lie outside, such as 7",
        ),
        (
            {"family": "student_t", "target_transform": "log"},
            "family.*target_transform",
        ),
        (
            {"target_resolution": 1, "covariance_type": "full"},
            "target_resolution.*covariance_type",
        ),
        ({"target_resolution": 1e-30}, "target_resolution.*precision"),
        ({"covariance_type": "lowrank", "covariance_rank": 3}, "covariance_rank=3"),
        ({"hidden_layer_sizes": (8, 0)}, "hidden_layer_sizes"),
        ({"n_frozen_layers": 1}, "n_frozen_layers.*pretrained"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(parameters, message):
    X, _ = table(MDNRegressor)
    y = special.expit(X[:, :2])
    y[3] = 7
    with pytest.raises(ValueError, match=message):
        quick(MDNRegressor, **parameters).fit(X, y)


def test_rounding_intervals_may_reach_past_either_end_of_the_domain():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 1)), rng.beta(4, 1, 500).round(1).clip(0.001, 0.999)
    model = quick(
        HeteroscedasticRegressor, target_transform="logit", target_resolution=0.1
    )
    assert model.fit(X, y).score(X, y) == pytest.approx(
        model.fit(X, 1 - y).score(X, 1 - y), abs=0.05
    )


@pytest.mark.study
def test_spikes_are_noticed_in_a_table_of_few_distinct_rows():
    x, y = np.random.default_rng(0).integers(3, size=(2, 2000))
    with pytest.warns(UserWarning, match="target_resolution"):
        MDNRegressor(target_support="real", random_state=0).fit(x[:, None], y)


@pytest.mark.study
def test_repeated_values_that_x_determines_are_not_spikes(seed):
    y = np.random.default_rng(seed).integers(3, size=2000)
    with warnings.catch_warnings(action="error"):
        model = MDNRegressor(target_support="real", random_state=seed)
        np.testing.assert_allclose(
            model.fit(y[:, None], y).predict([[2]]), 2, atol=0.01
        )
