"""A script that was written for scikit-learn's MLP runs, or is told what to change."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import neural_network
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor
from tests.helpers import quick, short_fits, table

pytestmark = [short_fits, pytest.mark.filterwarnings("ignore:Stochastic Optimizer")]
TEXTBOOK = {"feature_embedding": None, "standardize": False, "activation": "relu"}


def test_layer_sizes_may_be_given_by_position(estimator_class):
    assert clone(estimator_class((5, 2))).hidden_layer_sizes == (5, 2)


@pytest.mark.parametrize("kind", ["one", "two", "binary", "multiclass", "multilabel"])
def test_scikit_learn_s_mlp_predicts_the_same_with_our_weights(kind):
    X, y = table(MLPRegressor)
    X[:, 0] = X[:, 0] > 0  # A flag, which the network takes after the other inputs.
    X = np.column_stack([np.full(len(X), 3.0), X])  # And a column that it ignores.
    y = {
        "one": y,
        "two": np.column_stack([y, -y]),
        "binary": y > 0,
        "multiclass": np.digitize(y, [-1, 1]),
        "multilabel": (X[:, 1:] > 0.5).astype(int),
    }[kind]
    cls, method = MLPClassifier, "predict_proba"
    if kind in ("one", "two"):
        cls, method = MLPRegressor, "predict"
    ours = cls((6, 4), max_iter=5, random_state=0, **TEXTBOOK).fit(X, y)
    theirs = getattr(neural_network, cls.__name__)(
        hidden_layer_sizes=(6, 4), max_iter=1
    )
    theirs.fit(X, y)
    assert (ours.n_layers_, ours.n_outputs_) == (theirs.n_layers_, theirs.n_outputs_)
    assert [c.shape for c in ours.coefs_] == [c.shape for c in theirs.coefs_]
    theirs.coefs_, theirs.intercepts_ = ours.coefs_, ours.intercepts_
    assert_allclose(getattr(theirs, method)(X), getattr(ours, method)(X), atol=1e-9)
    assert ours.loss_ == ours.loss_curve_[-1]


@pytest.mark.study
@pytest.mark.parametrize(("batch_size", "n_batches"), [(200, 1), (50, 4), ("auto", 1)])
def test_alpha_is_in_scikit_learn_s_units(batch_size, n_batches):
    """Its MLP divides the penalty by the batch's rows, so each batch pays it whole."""
    options = TEXTBOOK | {"batch_size": batch_size, "max_iter": 300, "alpha": 40.0}
    options |= {"early_stopping": False, "weight_decay": 0, "learning_rate_init": 0.03}
    total = 40.0 * n_batches
    X, y = table(MLPRegressor)
    model = MLPRegressor((), random_state=0, **options).fit(X, y)
    assert_allclose(model.coefs_[0][:, 0], Ridge(total).fit(X, y).coef_, atol=0.01)
    for labels in (y > 0, np.digitize(y, [-0.7, 0.7])):
        model = MLPClassifier((), random_state=0, **options).fit(X, labels)
        exact = LogisticRegression(C=1 / total).fit(X, labels)
        assert_allclose(model.coefs_[0].T, exact.coef_, atol=0.01)


@pytest.mark.study
@pytest.mark.parametrize("options", [{}, {"normalization": "layer", "n_members": 2}])
def test_a_large_alpha_flattens_any_network(options):
    X, y = table(MDNRegressor)
    free, held = (
        quick(MDNRegressor, alpha=alpha, early_stopping=False, max_iter=40, **options)
        .fit(X, y)
        .predict(X)
        for alpha in (0.0, 1e5)
    )
    assert held.std() < 0.1 * free.std()


def test_a_subclass_may_have_a_parameter_of_scikit_learn_s():
    @dataclass(kw_only=True, repr=False, eq=False)
    class WithMomentum(MLPRegressor):
        momentum: float = 0.9

    assert clone(WithMomentum(momentum=0.1).set_params(momentum=0.5)).momentum == 0.5


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "feature_embedding=None"),
        ({"feature_embedding": None, "n_members": 2}, "ensemble"),
        ({"feature_embedding": None, "normalization": "layer"}, "normalization=None"),
    ],
)
def test_other_networks_say_why_they_have_no_coefs(parameters, message):
    model = quick(MDNRegressor, max_iter=1, **parameters)
    assert not hasattr(model, "n_layers_")
    model.fit(*table(MDNRegressor))
    assert (model.n_layers_, model.n_outputs_) == (4, 1)
    for name in ("coefs_", "intercepts_"):
        with pytest.raises(AttributeError, match=f"no {name}.*{message}"):
            getattr(model, name)


def test_every_parameter_of_scikit_learn_s_is_taken_or_answered():
    for cls in (MLPClassifier, MLPRegressor):
        theirs = getattr(neural_network, cls.__name__)().get_params()
        taken = {k: v for k, v in theirs.items() if k in cls().get_params()}
        assert cls(**taken | {"max_iter": 2}).fit(*table(cls)).n_iter_ == 2
        for name in theirs.keys() - taken.keys():
            with pytest.raises(
                TypeError, match=f"{name!r}, which scikit-learn's MLP has"
            ):
                cls(**{name: theirs[name]})
            with pytest.raises(ValueError, match=f"{name!r}, which scikit-learn's"):
                cls().set_params(**{name: theirs[name]})


@pytest.mark.study
@pytest.mark.filterwarnings("ignore:There are too few rows")
def test_the_calls_of_scikit_learn_s_documentation():
    X, y = make_classification(n_samples=100, random_state=1)
    model = MLPClassifier(random_state=1, max_iter=300).fit(X[:75], y[:75])
    assert np.mean(model.predict(X[75:]) == y[75:]) > 0.8
    X, y = make_regression(n_samples=200, n_features=20, random_state=1)
    model = MLPRegressor(random_state=1, max_iter=2000, tol=0.1).fit(X[:150], y[:150])
    assert np.corrcoef(model.predict(X[150:]), y[150:])[0, 1] > 0.95

    X, options = [[0.0, 0.0], [1.0, 1.0]], {"alpha": 1e-5, "random_state": 1}
    with pytest.raises(ValueError, match='solver="soap"'):
        MLPClassifier((5, 2), solver="lbfgs", **options).fit(X, [0, 1])
    model = MLPClassifier((15,), solver="soap", feature_embedding=None, **options)
    assert model.fit(X, [0, 1]).predict([[2.0, 2.0], [-1.0, -2.0]]).tolist() == [1, 0]
    assert [coef.shape for coef in model.coefs_] == [(2, 15), (15, 1)]
    assert model.fit(X, [[0, 1], [1, 1]]).predict([[1.0, 2.0]]).tolist() == [[1, 1]]
    model = MLPClassifier((15,), random_state=1, max_iter=1, warm_start=True)
    for _ in range(3):
        model.fit(X, [0, 1])
    assert len(model.loss_curve_) == 3
