"""What a fit found, and how sure it is."""

import pickle
from html.parser import HTMLParser
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlp_mdn import (
    ConformalRegressor,
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    metrics,
)
from sklearn_mlp_mdn.inspection import effect, mean_draws, summary, unfamiliarity
from sklearn_mlp_mdn.plotting import EffectDisplay
from tests.fixtures import FOLDER
from tests.helpers import quick, short_fits, table

pytestmark = short_fits
ODD_NAME = "<b>$age$</b>"


def patients(n, seed=0):
    rng = np.random.default_rng(seed)
    smokes, age = rng.choice(["no", "yes"], n), rng.uniform(20, 80, n)
    X = pd.DataFrame({"smokes": smokes, ODD_NAME: age, "idle": rng.normal(size=n)})
    return X, rng.normal(100 + 4 * (smokes == "yes") + age / 4, 3)


@pytest.fixture(scope="module")
def model():
    return quick(MDNRegressor).fit(*patients(600))


def test_a_summary_agrees_with_fresh_rows(model):
    found, (X, y) = summary(pickle.loads(pickle.dumps(model))), patients(5000, 1)
    assert found.n_rows == 600
    assert found.held_out["model"] == pytest.approx(model.score(X, y), abs=0.08)
    constant = -np.log(y.std() * np.sqrt(2 * np.pi * np.e))
    assert found.held_out["constant"] == pytest.approx(constant, abs=0.08)
    fresh = metrics.interval_coverage(y, model.predict_dist(X))
    assert found.coverage == pytest.approx(fresh, abs=0.04)
    assert found.network_share == 0
    assert found.columns == {
        ODD_NAME: ("number", True),
        "smokes": ("2 labels", True),
        "idle": ("number", False),
    }
    assert found.notes == []
    assert max(map(len, str(found).splitlines())) <= 80


def test_a_name_stays_text_in_html(model):
    for shown in summary(model), effect(model, patients(50)[0], ODD_NAME):
        texts, parser = [], HTMLParser()
        parser.handle_data = texts.append
        parser.feed(shown._repr_html_())
        assert ODD_NAME in texts
        assert ODD_NAME in repr(shown)


def test_the_notes_name_what_was_inferred_and_its_option():
    X, y = patients(300)
    X.loc[:20, "idle"] = -999
    rows = np.append(np.arange(300), np.arange(30))
    found = summary(quick(MDNRegressor).fit(X.iloc[rows], (y - 112).clip(0)[rows]))
    text = " ".join(found.notes)
    for words in (
        "has a point mass at 0",
        "target_support=",
        "30 of the 330",
        "-999",
        "standardize=",
    ):
        assert words in text


def test_a_search_s_ties_are_named():
    grid = {"mdnregressor__n_components": [2, 3], "mdnregressor__max_iter": [1]}
    worse = {"mdnregressor__early_stopping": [False], "mdnregressor__max_iter": [1]}
    X, y = patients(200)
    pipeline = make_pipeline(StandardScaler(), quick(MDNRegressor))
    search = GridSearchCV(pipeline, [grid, worse], cv=3).fit(X.iloc[:, 1:], y)
    found = summary(search)
    assert "cannot tell it from (max_iter=1, n_components=" in found.notes[-1]
    assert "early_stopping" not in found.notes[-1]
    assert [*found.columns] == [ODD_NAME, "idle"]
    assert effect(search, X.iloc[:, 1:], ODD_NAME, [30, 70]).difference[
        1
    ] == pytest.approx(10, abs=2)


@pytest.mark.parametrize("kind", ["gaussian", "count", "binary"])
def test_a_difference_has_the_interval_of_a_linear_model(kind, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.integers(2, size=800), rng.normal(size=800)])
    predictor = X @ [0.7, 0.5]
    model, family, y = {
        "gaussian": (quick(MLPRegressor), sm.families.Gaussian, rng.normal(predictor)),
        "count": (
            quick(MDNRegressor, family="poisson"),
            sm.families.Poisson,
            rng.poisson(np.exp(predictor)),
        ),
        "binary": (
            quick(MLPClassifier),
            sm.families.Binomial,
            1 * (rng.logistic(predictor) > 0),
        ),
    }[kind]
    peer = sm.GLM(y, sm.add_constant(X), family()).fit()
    draws = rng.multivariate_normal(peer.params, peer.cov_params(), 2000).T
    without, with_it = (
        family()
        .link.inverse(np.c_[np.ones(800), [flag] * 800, X[:, 1]] @ draws)
        .mean(0)
        for flag in (0, 1)
    )
    expected = np.quantile(with_it - without, [0.05, 0.95])
    found = effect(model.fit(X, y), X, 0)
    assert_array_equal(found.values, [0, 1])
    assert_allclose(found.difference_interval[1], expected, atol=0.2 * np.ptp(expected))


def test_declared_groups_widen_an_interval_as_clustered_errors_do(seed):
    rng = np.random.default_rng(seed)
    group = np.arange(800) // 10
    X = np.column_stack([group % 2, rng.normal(size=800)])
    y = rng.normal(X.sum(axis=1) + rng.normal(size=80)[group], 0.5)
    peer = sm.OLS(y, sm.add_constant(X)).fit(
        cov_type="cluster", cov_kwds={"groups": group}
    )
    found = effect(quick(MLPRegressor).fit(X, y, groups=group), X, 0)
    assert np.ptp(found.difference_interval[1]) == pytest.approx(
        np.ptp(peer.conf_int(0.1)[1]), rel=0.25
    )


def test_a_level_s_draws_are_as_unsure_as_its_rows_leave_it():
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(200), [2, 30] * 100)
    y = rng.normal(rng.normal(0, 3, 200)[level])
    model = quick(MLPRegressor).fit(pd.DataFrame({"level": pd.Categorical(level)}), y)
    draws = mean_draws(model, pd.DataFrame({"level": [0, 1, 0, -1]}), 1000, 0)
    assert_allclose(draws.std(axis=1), [2**-0.5, 30**-0.5, 2**-0.5, 3], rtol=0.2)
    assert_array_equal(draws[0], draws[2])


def test_a_draw_is_one_function_and_centres_on_the_prediction(estimator_class):
    X, y = table(estimator_class)
    model = quick(estimator_class, n_members=2).fit(X, y)
    draws = mean_draws(model, X, 50, random_state=0)
    is_classifier = estimator_class is MLPClassifier
    assert draws.shape == (200, 50, 3)[: 2 + is_classifier]
    assert_allclose(
        mean_draws(model, X[5:7], 50, random_state=0), draws[5:7], atol=1e-6
    )
    mean = model.predict_proba(X) if is_classifier else model.predict(X)
    assert_allclose(np.median(draws, axis=1), mean, atol=0.05)


def test_several_targets_and_a_hurdle_keep_their_shapes_and_signs():
    X, y = table(MLPRegressor)
    both = pd.DataFrame({"up": y, "down": -y})
    found = effect(quick(HeteroscedasticRegressor).fit(X, both), X, 0, [0, 1])
    assert found.outputs == ("up", "down")
    assert found.interval.shape == (2, 2, 2)
    assert_allclose(found.difference[1], [1, -1], atol=0.1)
    hurdle = quick(MDNRegressor, target_transform="log", point_masses=[0])
    is_paid = np.random.default_rng(0).random(200) < 0.6
    draws = mean_draws(hurdle.fit(X, np.exp(y) * is_paid), X, random_state=0)
    assert draws.min() > 0
    assert_allclose(draws.mean(axis=1), hurdle.predict(X), rtol=0.05)


def test_every_kind_of_table_and_wrapper_gives_the_same_effect(model):
    X, y = patients(100)
    expected = effect(model, X, "smokes")
    assert expected.values.tolist() == ["no", "yes"]
    assert expected.difference_interval[1, 0] < 4 < expected.difference_interval[1, 1]
    for other in pl.from_pandas(X), X.astype({"smokes": "category"}):
        assert_allclose(effect(model, other, 0).draws, expected.draws)
    weighted = effect(model, X, "smokes", sample_weight=np.arange(100) < 10)
    assert_allclose(weighted.draws, effect(model, X[:10], "smokes").draws)
    X, y = table(MLPRegressor)
    conformal = ConformalRegressor(quick(MLPRegressor), random_state=0).fit(X, y)
    dense, thin = (effect(conformal, own, -1) for own in (X, sparse.csr_array(X)))
    assert_allclose(thin.draws, dense.draws)
    assert summary(conformal).n_rows == 160


def test_one_fresh_row_in_twenty_is_unfamiliar_and_a_new_cluster_is(seed):
    rng = np.random.default_rng(seed)
    centers = np.array([[3, 3, 0], [-3, -3, 0], [3, -3, 0], [-3, 3, 0]])
    X = rng.normal(centers[np.arange(4000) % 4])
    y, seen = rng.normal(X[:, 0] * X[:, 1]), np.flatnonzero(np.arange(4000) % 4)
    model = quick(MLPRegressor).fit(X[seen[:900]], y[seen[:900]])
    assert 0.03 < np.mean(unfamiliarity(model, X[seen[900:]]) > 0.95) < 0.08
    assert np.mean(unfamiliarity(model, X[::4]) > 0.95) > 0.9


def test_a_model_that_lacks_something_says_so():
    X, y = table(MLPRegressor)
    stream = quick(MLPRegressor).partial_fit(X, y)
    textbook = quick(MLPRegressor, feature_embedding=None).fit(X, y)
    assert "No row was held out" in summary(stream).notes[-1]
    assert np.isnan(summary(textbook).held_out["regression"])
    for model, function in product([stream, textbook], [mean_draws, unfamiliarity]):
        with pytest.raises(
            ValueError, match=r"needs the posterior.*textbook.*partial_fit"
        ):
            function(model, X)
    old = pickle.loads((FOLDER / "v3" / "regression.pkl").read_bytes())
    for call in (
        summary,
        lambda m: unfamiliarity(m, old["X"]),
        lambda m: effect(m, old["X"], 0),
    ):
        with pytest.raises(
            ValueError, match=r"before version 0\.4.*Fit the model again"
        ):
            call(old["model"])
    with pytest.raises(TypeError, match="Ridge is not one of"):
        summary(Ridge().fit(X, y))


def test_bad_arguments_are_refused_by_name(model):
    X, _ = patients(20)
    with pytest.raises(ValueError, match=r"column must be one of \['smokes'.*'height'"):
        effect(model, X, "height")
    with pytest.raises(ValueError, match="values must be a flat list"):
        effect(model, X, "idle", [])
    with pytest.raises(ValueError, match="coverage must be"):
        effect(model, X, "idle", coverage=90)


def test_the_display_draws_the_effect(model):
    X, _ = patients(100)
    curve = EffectDisplay.from_estimator(model, X, ODD_NAME)
    assert_array_equal(
        curve.lines_[0].get_xydata().T, [curve.effect.values, curve.effect.mean]
    )
    assert curve.ax_.get_xlabel() == ODD_NAME
    points = EffectDisplay.from_estimator(model, X, "smokes", difference=True)
    assert [label.get_text() for label in points.ax_.get_xticklabels()] == ["no", "yes"]
    bars = np.array(points.ax_.collections[0].get_segments())[..., 1]
    assert_allclose(bars, points.effect.difference_interval)
    curve.figure_.canvas.draw()


def test_an_ensemble_s_summary_has_its_idle_column(estimator_class):
    model = quick(estimator_class, n_members=2).fit(*table(estimator_class))
    assert [c.used for c in summary(model).columns.values()] == [True, True, False]


def test_the_effect_of_a_binned_column_has_a_row_for_each_bin(seed):
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 80, 300)
    X = pd.DataFrame({"x": rng.normal(size=300), "bin": pd.cut(age, [20, 40, 60, 80])})
    model = MLPRegressor(random_state=seed).fit(X, rng.normal(age / 10))
    for values in None, list(X["bin"].cat.categories):
        found = effect(model, X, "bin", values)
        assert found.mean == pytest.approx([3, 5, 7], abs=0.35)
