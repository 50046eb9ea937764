import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_mlp_mdn import MDNRegressor, cross_val_predict_dist, metrics, predict_dist
from sklearn_mlp_mdn.distributions import GaussianMixture
from sklearn_mlp_mdn.plotting import PITDisplay
from tests.helpers import quick, short_fits, table
from tests.spy import Spy, Truth, counts

pytestmark = short_fits
SHUFFLED = KFold(3, shuffle=True, random_state=0)


class Tally(Spy):
    """Predicts the sum of the weights and of the groups that it was fitted with."""

    def predict_dist(self, X):
        sums = [np.sum(self.got_.get(name, 0)) for name in ("sample_weight", "groups")]
        ones = np.ones((len(X), 1, 2))
        return GaussianMixture(ones[..., 0], ones * sums, ones)


def test_the_means_are_scikit_learns_out_of_fold_predictions():
    X, y = table(MDNRegressor)
    X = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})[::-1]
    y = pd.DataFrame({"u": y, "v": y**2})[::-1]
    options = {"cv": SHUFFLED, "params": {"sample_weight": np.arange(200.0)}}
    dist = cross_val_predict_dist(quick(MDNRegressor), X, y, **options)
    expected = cross_val_predict(quick(MDNRegressor), X, y, **options)
    assert_allclose(dist.mean(), expected, rtol=1e-6)


@pytest.mark.study
def test_worker_processes_return_counts_in_the_order_of_the_rows():
    X = np.linspace(0, 3, 30)[:, None]
    dist = cross_val_predict_dist(Truth(counts), X, np.ones(30), cv=SHUFFLED, n_jobs=2)
    assert_allclose(dist.pmf(2), counts(X).pmf(2))


@pytest.mark.study
def test_folds_whose_searches_choose_differently():
    X, y = table(MDNRegressor)
    choices = iter([0, 1, 0] * 2)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), quick(MDNRegressor, max_iter=2)),
        {"mdnregressor__n_components": [1, 4]},
        cv=2,
        refit=lambda results: next(choices),
    )
    dist = cross_val_predict_dist(search, X, y, cv=SHUFFLED)
    pit = np.empty(200)
    for train, test in SHUFFLED.split(X):
        fitted = clone(search).fit(X[train], y[train])
        pit[test] = predict_dist(fitted, X[test]).cdf(y[test])
    assert_allclose(metrics.pit_values(y, dist), pit)
    assert_allclose(PITDisplay.from_predictions(y, dist).pit, pit)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [None, 5, GroupKFold(5)])
def test_each_fold_gets_its_own_weights_and_groups(routing, cv):
    weights, groups = np.arange(20.0), np.arange(20) % 5
    X, y = np.zeros((20, 1)), np.zeros((20, 2))
    others = groups[:, None] != groups
    with sklearn.config_context(enable_metadata_routing=routing):
        model = make_pipeline(Tally())
        if routing:
            model[0].set_fit_request(sample_weight=True, groups=True)
        params = {"sample_weight": weights}
        dist = cross_val_predict_dist(model, X, y, cv=cv, groups=groups, params=params)
        assert_array_equal(dist.mean().T, [others @ weights, others @ groups])
        params["groups"] = groups
        dist = cross_val_predict_dist(model, X, y, cv=cv, params=params)
        assert_array_equal(dist.mean().T, [others @ weights, others @ groups])


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (TimeSeriesSplit(3), "partitions.*TimeSeriesSplit tests 5 rows never"),
        (ShuffleSplit(2, random_state=0), "partitions.*ShuffleSplit"),
        (RepeatedKFold(n_repeats=2), "RepeatedKFold.*20 more than once"),
        ([], "this cv tests 20 rows never"),
        ([(np.arange(20), np.arange(20))], "trains on rows that it also tests"),
    ],
)
def test_splits_that_are_no_partition_are_refused(cv, message):
    with pytest.raises(ValueError, match=message):
        cross_val_predict_dist(Spy(), np.eye(20), np.zeros(20), cv=cv)


def test_a_model_without_distributions_is_named():
    with pytest.raises(TypeError, match="Ridge has no predict_dist"):
        cross_val_predict_dist(Ridge(), np.eye(20), np.zeros(20))


def searched(model, cv=2, grid=None):
    return GridSearchCV(
        model, grid or {}, cv=cv, scoring=lambda *_: 0, error_score="raise"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        clone,
        lambda model: make_pipeline(StandardScaler(), "passthrough", model),
        lambda model: searched(model, grid={"validation_split": [None, "last"]}),
        lambda model: searched(model, GroupKFold(2)),
        lambda model: searched(make_pipeline(StandardScaler(), model), GroupKFold(2)),
        lambda model: make_pipeline(StandardScaler(), searched(model, KFold(2))),
        lambda model: searched(searched(model, GroupKFold(2))),
    ],
)
def test_groups_reach_the_model_through_any_wrappers(routing, wrap):
    groups, X, y = np.arange(40) % 8, np.zeros((40, 1)), np.zeros((40, 2))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = wrap(Tally().set_fit_request(groups=True) if routing else Tally())
        before = repr(model)
        dist = cross_val_predict_dist(model, X, y, cv=8, groups=groups)
    assert_array_equal(dist.mean()[:, 1], (groups[:, None] != groups) @ groups)
    assert repr(model) == before


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.filterwarnings("ignore:There are only 5 groups")
def test_a_network_in_a_search_validates_on_whole_groups(routing):
    (X, y), groups = table(MDNRegressor), np.arange(200) // 10
    network = quick(MDNRegressor, max_iter=2)
    search = GridSearchCV(network, {"n_components": [2]}, cv=2, error_score="raise")
    with sklearn.config_context(enable_metadata_routing=routing):
        dist = cross_val_predict_dist(search, X, y, cv=2, groups=groups)
    train, test = next(GroupKFold(2).split(X, y, groups))
    network.set_params(n_components=2).fit(X[train], y[train], groups=groups[train])
    assert_allclose(dist.mean()[test], network.predict(X[test]))


@pytest.mark.parametrize("routing", [False, True])
def test_a_model_that_takes_no_groups_gets_none(routing):
    X, groups = np.linspace(0, 3, 30)[:, None], np.arange(30) % 5
    with sklearn.config_context(enable_metadata_routing=routing):
        dist = cross_val_predict_dist(Truth(counts), X, np.ones(30), groups=groups)
    assert_allclose(dist.mean(), counts(X).mean())
