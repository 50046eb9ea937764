"""SOAP, and the CRPS term of the loss, against plain references."""

import pickle

import numpy as np
import pytest
import scoringrules
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_mlp_mdn import MDNRegressor, MLPRegressor
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import MixtureDensity, Observation, TargetScaling
from sklearn_mlp_mdn._training.crps import CrpsTerm
from sklearn_mlp_mdn._training.soap import FlatSoap
from tests.helpers import quick, short_fits, table

pytestmark = short_fits


def run_soap(start, gradients, method="step_all", rank=100):
    weight = torch.nn.Parameter(torch.tensor(start))
    group = {"params": [weight], "lr": 0.1, "weight_decay": 0.2, "rank": rank}
    optimizer = FlatSoap([group])
    for grad in gradients:
        weight.grad.copy_(torch.tensor(grad))
        getattr(optimizer, method)()
    return weight.detach().numpy(), optimizer


@pytest.mark.parametrize("method", ["step", "step_all"])
def test_soap_is_adamw_where_the_inputs_are_uncorrelated(method):
    """Gradients with orthogonal columns leave the basis as it is, but for signs."""
    rng = np.random.default_rng(0)
    start = rng.normal(size=(3, 6, 4))
    gradients = np.linalg.qr(rng.normal(size=(90, 3, 6, 4))).Q * [4, 3, 2, 1]
    weight = torch.nn.Parameter(torch.tensor(start))
    adamw = torch.optim.AdamW([weight], 0.1, recipe.BETAS, recipe.SOAP_EPS, 0.2)
    for weight.grad in torch.tensor(gradients):
        adamw.step()
    assert_allclose(run_soap(start, gradients, method)[0], weight.detach(), atol=1e-6)


def test_soap_s_basis_is_the_eigenbasis_of_the_gradients():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(4, 4))).Q
    gradients = rng.normal(size=(300, 1, 200, 4)) * [8, 4, 2, 1] @ axes.T
    _, optimizer = run_soap(np.zeros((1, 200, 4)), gradients)
    basis = optimizer.memory()["vectors_0"][0].numpy()
    assert_allclose(np.abs(basis.T @ axes), np.eye(4), atol=0.05)


def test_a_low_rank_keeps_to_the_leading_eigenvectors():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(30, 30))).Q
    gradients = rng.normal(size=(300, 1, 200, 30)) * [40, 20, *[1] * 28] @ axes.T
    weight, optimizer = run_soap(np.zeros((1, 200, 30)), gradients, rank=2)
    basis = optimizer.memory()["vectors_0"][0].numpy()
    assert_allclose(np.abs(basis.T @ axes), np.eye(2, 30), atol=0.05)
    assert np.std(weight @ axes[:, 2:]) < 0.05 * np.std(weight @ axes[:, :2])


def test_the_basis_becomes_the_gradient_s_eigenvectors():
    grad = np.random.default_rng(0).normal(size=(1, 3, 3)) * [9, 3, 1]
    _, optimizer = run_soap(np.zeros((1, 3, 3)), [grad] * 200)
    expected = np.linalg.eigh(grad[0].T @ grad[0])[1][:, ::-1]
    found = optimizer.memory()["vectors_0"][0].numpy()
    assert_allclose(np.abs(found.T @ expected), np.eye(3), atol=1e-4)


def test_soap_finds_a_signal_between_correlated_inputs_that_adam_misses():
    rng = np.random.default_rng(0)
    small = rng.normal(size=(1000, 8))
    X, y = rng.normal(size=(1000, 1)) + 0.01 * small, small[:, 0] - small[:, 1]

    def error(solver):
        model = quick(MLPRegressor, feature_embedding=None, max_iter=150, solver=solver)
        return np.std(model.fit(X[:800], y[:800]).predict(X[800:]) - y[800:])

    assert error("soap") < error("adam") / 2


def test_a_stream_under_soap_goes_on_alike_after_saving():
    X, y = table(MDNRegressor, 600)
    model = quick(MDNRegressor, solver="soap").partial_fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    first = model.score(X, y)
    assert_array_equal(*(m.partial_fit(X, y).predict(X) for m in (model, loaded)))
    assert model.set_params(solver="adam").partial_fit(X, y).score(X, y) > first


def test_the_textbook_network_is_trained_by_plain_adamw(estimator_class):
    X, y = table(estimator_class)
    plain = {"solver": "adam", "dropout": 0.0, "weight_decay": 0.01}
    auto, named = (
        quick(estimator_class, feature_embedding=None, **options).fit(X, y)
        for options in ({}, plain)
    )
    assert_array_equal(auto.log_likelihood(X, y), named.log_likelihood(X, y))
    plan, network = auto.net_.plan, auto.net_.module_
    assert not any(
        [plan.crps_weight, plan.lasso, network.input_range, auto._model.regression]
    )


@pytest.mark.parametrize(("solver", "instead"), [("sgd", "adam"), ("lbfgs", "soap")])
def test_other_solvers_are_refused_with_the_alternative(solver, instead):
    with pytest.raises(ValueError, match=f'{solver}.*solver="{instead}"'):
        MLPRegressor(solver=solver).fit(*table(MLPRegressor))


@pytest.mark.parametrize("n_components", [1, 3])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_crps_term_matches_scoringrules_and_its_slope(n_components, n_targets):
    rng = np.random.default_rng(0)
    scaling = TargetScaling(np.zeros(n_targets), np.ones(n_targets), True)
    mixture = MixtureDensity(scaling, (0.01,) * n_targets, n_components)
    outputs, direction = torch.tensor(rng.normal(size=(2, 2, mixture.n_outputs, 7)))
    y, weights = torch.tensor(rng.normal(size=(2, n_targets, 7))), rng.random((2, 1, 7))

    def crps(outputs):
        log_weights, mean, scale, *_ = mixture.components(outputs)
        parts = mean, scale, log_weights.exp().expand_as(mean)
        parts = [part.movedim(1, -1).numpy() for part in parts]
        return scoringrules.crps_mixnorm(y.numpy(), *parts)

    def term(outputs):
        return 3 * np.log((crps(outputs) * weights).sum(2)).sum()

    if n_components == 1:  # Only the scale follows the CRPS's own slope.
        direction[:, mixture.layout.n_logits : mixture.layout.n_predictors] = 0
    assert_allclose(mixture.crps_and_gradient(outputs, y)[0][:, 0], crps(outputs))
    grad = torch.zeros_like(outputs)
    CrpsTerm(mixture, 3).add_gradient(
        grad, outputs, Observation(y), torch.tensor(weights)
    )
    slope = (term(outputs + 1e-6 * direction) - term(outputs - 1e-6 * direction)) / 2e-6
    assert ((grad * direction).numpy() * weights).sum() == pytest.approx(slope, 1e-6)


def test_one_gaussian_s_mean_gets_the_linear_part_of_the_crps_s_slope():
    mixture = MixtureDensity(TargetScaling(np.zeros(1), np.ones(1), True), (0.01,), 1)
    outputs = torch.zeros(1, mixture.n_outputs, 5000, dtype=torch.float64)
    scale = mixture.components(outputs)[2].max().item()
    y = stats.norm.ppf((np.arange(5000) + 0.5) / 5000, scale=scale)
    ahead, behind = (scoringrules.crps_normal(y, at, scale) for at in (1e-6, -1e-6))
    line = np.polyfit(y, (ahead - behind) / 2e-6, 1)
    gradients = mixture.crps_and_gradient(outputs, torch.tensor(y)[None, None])[1]
    assert_allclose(gradients(torch.ones(1))[1].ravel(), np.polyval(line, y), 1e-3)
