import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_mlp_mdn import MDNRegressor, MLPRegressor
from tests.helpers import ESTIMATORS, quick, short_fits, table, weights_of

pytestmark = short_fits


@pytest.mark.study
@pytest.mark.parametrize("source_class", ESTIMATORS)
def test_frozen_means_frozen(source_class, estimator_class):
    source = quick(source_class, normalization="batch", dropout=0.3).fit(
        *table(source_class)
    )
    X, y = table(estimator_class, seed=1)
    expected = source.hidden_features(X)
    probe = quick(
        estimator_class,
        pretrained=source.export_trunk(),
        n_frozen_layers="all",
        dropout=0.3,
        weight_decay=1.0,
    )
    assert_array_equal(probe.fit(3 * X + 1, y).hidden_features(X), expected)
    assert_array_equal(
        pickle.loads(pickle.dumps(probe)).partial_fit(X, y).hidden_features(X), expected
    )
    clone(probe).set_params(n_frozen_layers=0).fit(X, y)
    assert_array_equal(source.hidden_features(X), expected)
    assert_array_equal(clone(probe).fit(X, y).hidden_features(X), expected)


def test_partial_unfreezing_and_the_trunk_s_own_rate():
    X, y = table(MLPRegressor)
    source = quick(MLPRegressor).fit(X, y)

    def movement(**parameters):
        model = quick(MLPRegressor, pretrained=source.export_trunk(), **parameters).fit(
            X, -y
        )
        return {
            k: np.abs(v - weights_of(source)[k]).max()
            for k, v in weights_of(model).items()
        }

    for name, moved in movement(n_frozen_layers=1).items():
        assert (moved == 0) == name.startswith(("embedding", "layers.0"))
    full, gentle = (movement(trunk_learning_rate_factor=f) for f in (1, 0.01))
    assert 0 < gentle["layers.0.linear.weight"] < full["layers.0.linear.weight"] / 20
    with pytest.raises(ValueError, match="n_frozen_layers=3 exceeds"):
        movement(n_frozen_layers=3)


@pytest.mark.parametrize("n_members", [1, 3])
def test_members_take_the_trunk_s_members_in_turn(n_members):
    X, y = table(MLPRegressor)
    source = quick(MLPRegressor, n_members=2).fit(X, y)
    probe = quick(
        MDNRegressor,
        pretrained=source.export_trunk(),
        n_frozen_layers="all",
        n_members=n_members,
    )
    expected = np.tile(source.hidden_features(X), 2)[:, : 16 * n_members]
    assert_allclose(probe.fit(X, y).hidden_features(X), expected, atol=1e-12)


def test_other_features_are_refused_and_the_trunk_is_immutable():
    X, y = table(MLPRegressor)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    trunk = quick(MLPRegressor).fit(frame, y).export_trunk()
    model = quick(MDNRegressor, pretrained=pickle.loads(pickle.dumps(trunk)))
    for other, message in [
        (frame.rename(columns={"c": "z"}), r"missing \['c'\], unexpected \['z'\]"),
        (frame[["b", "a", "c"]], "expected the order"),
        (X[:, :2], "2 features, but the pretrained trunk expects 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(other, y)
    with pytest.raises(AttributeError, match="immutable"):
        trunk.n_members = 2
    assert copy.deepcopy(trunk) is trunk


@pytest.mark.study
def test_a_probe_beats_a_random_start_on_sixty_rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (5000, 5))
    basis = np.column_stack(
        [np.sin(2 * X[:, 0]) * X[:, 1], np.cos(X[:, 2] + X[:, 3]), X[:, 4] ** 2 / 2]
    )
    y = basis @ [1, -1, 0.5] + rng.normal(0, 0.05, 5000)
    source = MLPRegressor(hidden_layer_sizes=(64, 32), random_state=0).fit(
        X[1000:], basis[1000:]
    )
    trunk = source.export_trunk()

    def error(**parameters):
        model = MLPRegressor(random_state=0, **parameters).fit(X[:60], y[:60])
        return np.sqrt(np.mean((model.predict(X[60:1000]) - y[60:1000]) ** 2))

    assert error(pretrained=trunk, n_frozen_layers="all") < error() / 2
    grid = [
        {"pretrained": [None]},
        {"pretrained": [trunk], "n_frozen_layers": ["all", 1, 0]},
    ]
    search = GridSearchCV(
        quick(MLPRegressor, max_iter=200), grid, cv=2, error_score="raise"
    )
    assert search.fit(X[:60], y[:60]).best_params_["pretrained"] is trunk


def test_an_embedding_alone_freezes_and_a_warm_fit_cannot_swap_trunks():
    X, y = table(MLPRegressor)
    source = quick(MLPRegressor, hidden_layer_sizes=(), feature_embedding="periodic")
    model = quick(
        MLPRegressor, pretrained=source.fit(X, y).export_trunk(), n_frozen_layers="all"
    )
    assert_array_equal(model.fit(X, y).hidden_features(X), source.hidden_features(X))
    model.set_params(warm_start=True, pretrained=source.fit(X, -y).export_trunk())
    with pytest.raises(ValueError, match="pretrained was"):
        model.fit(X, y)
