from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from sklearn_mlp_mdn import HeteroscedasticRegressor, MDNRegressor, MLPRegressor
from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._model.network import ACTIVATIONS, Architecture, Network
from sklearn_mlp_mdn._model.network.layers import BatchNorm, LayerNorm
from sklearn_mlp_mdn._recipe import BETAS
from sklearn_mlp_mdn._training.optimizer import FlatAdamW
from tests.helpers import far_rows, quick, short_fits, table, weights_of

pytestmark = short_fits


@pytest.mark.study
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("n_frequencies", "n_curves"), [(None, None), (0, None), (3, None), (0, 0), (6, 2)]
)
@pytest.mark.parametrize(
    ("residual", "dropout", "n_frozen"),
    [(False, 0, 0), (True, 0.3, 0), (True, 0, 1), (False, 0, 3)],
)
def test_closed_form_backward_matches_autograd(
    activation, n_frequencies, n_curves, residual, dropout, n_frozen
):
    shape = Architecture(
        4, 3, n_frequencies, (4, 6, 6), activation, None, residual, n_curves
    )
    network = Network(shape, 2, Layout(0, 2, 2, 2))
    network.reset(0, torch.linspace(0, 5, 60).view(20, 3).exp())
    network.double().freeze(n_frozen)
    generator = torch.Generator().manual_seed(0)
    x, grad = (
        torch.randn(2, k, 9, generator=generator, dtype=torch.float64) for k in (4, 10)
    )
    parameters = [p for p in network.parameters() if p.requires_grad]
    for p in parameters:
        p.data += 0.1 * torch.randn(p.shape, generator=generator)
        p.grad = torch.full_like(p, np.nan)

    network.set_dropout(dropout, dropout, generator.manual_seed(1))
    expected = torch.autograd.grad(network.outputs(x), parameters, grad)
    generator.manual_seed(1)
    with torch.no_grad():
        network.outputs(x, tape := [])
        network.backward(grad, tape)
    for p, wanted in zip(parameters, expected, strict=True):
        assert_allclose(p.grad, wanted, atol=1e-12)


@pytest.mark.study
def test_the_autograd_path_trains_the_same_model(estimator_class, monkeypatch):
    X, y = table(estimator_class)
    # SOAP would magnify the rounding errors.
    model = quick(estimator_class, n_members=2, dropout=0.1, solver="adam")
    fast = weights_of(model.fit(X, y))
    monkeypatch.setattr(Network, "has_closed_form", False)
    slow = weights_of(model.fit(X, y))
    for name in fast:
        assert_allclose(fast[name], slow[name], atol=1e-4)


@pytest.mark.parametrize("method", ["step", "step_all"])
def test_the_optimizer_matches_torch_adamw(method):
    ours, theirs = (
        [torch.nn.Parameter(torch.ones(3, k)) for k in (1, 2, 3)] for _ in range(2)
    )

    def groups(p):
        return [
            {"params": p[:2], "lr": 0.1, "weight_decay": 0.2},
            {"params": p[2:], "lr": 0.03, "weight_decay": 0.0},
        ]

    flat, reference = (
        FlatAdamW(groups(ours)),
        torch.optim.AdamW(groups(theirs), betas=BETAS),
    )
    generator = torch.Generator().manual_seed(0)
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            b.grad = a.grad.normal_(generator=generator).clone()
        getattr(flat, method)()
        reference.step()
    for a, b in zip(ours, theirs, strict=True):
        assert_allclose(a.detach(), b.detach(), rtol=1e-5)


@torch.no_grad()
def test_normalizations_match_torch():
    x = torch.randn(1, 5, 30, generator=torch.Generator().manual_seed(0))
    assert_allclose(LayerNorm(1, 5)(x)[0].T, torch.nn.LayerNorm(5)(x[0].T), atol=1e-5)
    assert_allclose(BatchNorm(1, 5)(x)[0].T, torch.nn.BatchNorm1d(5)(x[0].T), atol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "n_outputs"),
    [(MLPRegressor, 1), (HeteroscedasticRegressor, 2), (MDNRegressor, None)],
)
def test_the_textbook_network_has_the_textbook_size(estimator, n_outputs):
    model = quick(estimator, hidden_layer_sizes=(7, 5), feature_embedding=None).fit(
        *table(estimator)
    )
    widths = 3, 7, 5, n_outputs or 3 * model.n_components_
    assert model.n_parameters_ == sum((a + 1) * b for a, b in pairwise(widths))


@pytest.mark.parametrize("normalization", [None, "layer", "batch"])
def test_every_option_learns_and_is_counted(normalization):
    X, y = table(MLPRegressor, 400)
    model = quick(
        MLPRegressor,
        normalization=normalization,
        residual=True,
        dropout=0.1,
        n_members=2,
        max_iter=40,
    )
    assert np.corrcoef(model.fit(X, y).predict(X), y)[0, 1] > 0.9
    assert model.n_parameters_ == sum(
        p.numel() for p in model.net_.module_.parameters()
    )
    assert model.hidden_features(X).shape == (400, 32)
    assert_allclose(model.predict(X[:1]), model.predict(X)[:1], rtol=1e-12)


@pytest.mark.parametrize(
    "parameters", [{"hidden_layer_sizes": ()}, {"activation": "identity"}]
)
@far_rows
def test_without_a_nonlinearity_the_model_is_affine(parameters):
    X, y = table(MLPRegressor)
    model = MLPRegressor(max_iter=20, random_state=0, **parameters).fit(X, y)
    a, b = 100 * X[:100], X[100:]
    assert_allclose(
        model.predict(0.3 * a + 0.7 * b),
        0.3 * model.predict(a) + 0.7 * model.predict(b),
    )


def test_a_huge_network_is_refused_before_it_is_allocated():
    with pytest.raises(ValueError, match=r"1e9.*hidden_layer_sizes"):
        MLPRegressor(hidden_layer_sizes=(10**6, 10**6)).fit(*table(MLPRegressor))
