import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.metrics import get_scorer, log_loss
from skorch.callbacks import EpochScoring, LRScheduler
from torch.optim.lr_scheduler import OneCycleLR

from sklearn_mlp_mdn import MLPClassifier
from tests.helpers import quick, short_fits, table

pytestmark = short_fits


def logistic_problem(n, offset=0.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    p = special.expit(2 * X[:, 0] + offset)
    return X, rng.random(n) < p, p


@pytest.mark.study
@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-5, 7], [1.0, 2.0]])
@pytest.mark.parametrize(
    "container", [np.array, list, pd.Series, pd.Categorical, pd.array]
)
def test_labels_come_back_as_given(labels, container):
    X, positive, _ = logistic_problem(300)
    y = np.array(labels)[positive.astype(int)]
    model = quick(MLPClassifier).fit(X, container(y.tolist()))
    assert model.classes_.tolist() == labels
    assert type(model.predict(X).tolist()[0]) is type(labels[0])
    assert np.mean(model.predict(X) == y) > 0.7
    assert set(model.sample(X, 3, random_state=0).ravel().tolist()) == set(labels)


@pytest.mark.study
def test_probabilities_are_calibrated_and_draws_follow_them():
    X, y, p = logistic_problem(2000)
    model = MLPClassifier(random_state=0).fit(X, y)
    proba = model.predict_proba(X)
    assert np.abs(proba[:, 1] - p).mean() < 0.04
    assert_allclose(
        model.sample(X[:5], 20_000, random_state=0).mean(axis=1),
        proba[:5, 1],
        atol=0.015,
    )


@pytest.mark.study
def test_classes_that_thresholds_decide_are_learnt_sharply():
    excess = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(6500, 3))
        steps = (X[:, 0] > 0.3) * (X[:, 1] < 0.5) + 1.0 * (X[:, 2] > 1)
        p = special.expit(6 * steps - 3)
        y = rng.random(len(X)) < p
        model = MLPClassifier(random_state=seed).fit(X[:1500], y[:1500])
        excess.append(-model.score(X[1500:], y[1500:]) - log_loss(y[1500:], p[1500:]))
    assert np.mean(excess) < 0.045


@pytest.mark.study
@pytest.mark.parametrize("class_weight", ["balanced", {True: 6}])
def test_calibration_does_not_undo_class_weight(class_weight):
    X, y, p = logistic_problem(4000, offset=-3)
    factor = 6 if isinstance(class_weight, dict) else (~y).sum() / y.sum()
    model = quick(MLPClassifier, class_weight=class_weight, max_iter=30).fit(X, y)
    assert (
        np.abs(model.predict_proba(X)[:, 1] - factor * p / (factor * p + 1 - p)).mean()
        < 0.04
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_multilabel(container):
    X, _ = table(MLPClassifier, 400)
    y = (X > 0.3).astype(np.int8)
    model = quick(MLPClassifier, max_iter=60, n_members=2).fit(X, container(y))
    assert model.predict(X).dtype == np.int8
    assert np.mean(model.predict(X) == y) > 0.95
    draws = model.sample(X[:4], 5000, random_state=0)
    assert_allclose(draws.mean(axis=1), model.predict_proba(X[:4]), atol=0.03)
    with pytest.raises(ValueError, match="class_weight does not support multilabel"):
        quick(MLPClassifier, class_weight="balanced").fit(X, y)


def test_a_class_with_one_member_is_trained_on():
    X, y = table(MLPClassifier)
    X[0], y[0] = [3, -3, 3], 9
    model = quick(
        MLPClassifier, validation_fraction=0.9, max_iter=100, n_members=3
    ).fit(X, y)
    assert_array_equal(model.classes_, [0, 1, 2, 9])
    assert model.predict_proba(X)[:, 3].argmax() == 0


def test_bad_targets_are_named():
    X, y = table(MLPClassifier)
    with pytest.warns(UserWarning, match="identifier"):
        quick(MLPClassifier).fit(X, [f"row {i}" for i in range(200)])
    for bad, message in [
        (np.zeros(200), "1 class"),
        (X[:, 0], "continuous"),
        (np.column_stack([y, y]), "only 0 and 1"),
        (["a", "b", np.nan, "a"] * 50, "50 missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            quick(MLPClassifier).fit(X, bad)
    with pytest.raises(ValueError, match="class_weight names"):
        quick(MLPClassifier, class_weight={"0": 2}).fit(X, y)
    model = quick(MLPClassifier).fit(X, y)
    with pytest.raises(ValueError, match="not in classes_"):
        model.score(X, y.astype(str))
    with pytest.warns(UserWarning, match="1 row.* did not see"):
        values = model.log_likelihood(X, [9, *y[1:]])
    assert_allclose(values, [np.log(1e-16), *model.log_likelihood(X, y)[1:]])


@pytest.mark.parametrize("use_caching", [True, False])
@pytest.mark.parametrize(
    ("scoring", "multilabel"), [("roc_auc", False), ("accuracy", True)]
)
def test_scoring_callbacks_agree_with_scikit_learn(scoring, multilabel, use_caching):
    X, y, _ = logistic_problem(300)
    y = (X > 0).astype(int) if multilabel else y
    callbacks = [
        EpochScoring(scoring, name="metric", use_caching=use_caching),
        LRScheduler(OneCycleLR, max_lr=0.01, total_steps=60, step_every="batch"),
    ]
    model = quick(MLPClassifier, callbacks=callbacks, early_stopping=False)
    model.fit(X, y, X_val=X[:80], y_val=y[:80])
    expected = get_scorer(scoring)(model, X[:80], y[:80])
    assert model.net_.history[-1, "metric"] == pytest.approx(expected)
