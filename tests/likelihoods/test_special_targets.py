"""Counts, point masses and censoring, against the laws that made the data."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import EpochScoring

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    censored,
    metrics,
    predict_dist,
)
from sklearn_mlp_mdn._data.censoring import ends_of
from sklearn_mlp_mdn.inspection import summary
from tests.helpers import quick, short_fits

pytestmark = short_fits


def problem(kind, n=400, seed=0):
    """Return X, y and the options that suit them. X's last column is an exposure."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n, 2)), rng.uniform(0.5, 3, n)])
    z, is_zero = X[:, 0] + 0.5 * rng.normal(size=n), rng.random(n) < 0.3
    counts = rng.poisson(X[:, 2] * np.exp(z)).astype(float)
    limit = rng.uniform(0.5, 4, n)
    time = np.minimum(np.exp(z), limit)
    times = censored(time, np.where(time < limit, time, np.inf))
    nb, log = {"family": "negative_binomial"}, {"target_transform": "log"}
    y, options = {
        "poisson": (counts, {"family": "poisson"}),
        "exposure": (counts, nb | {"exposure_column": 2}),
        "zero-inflated": (
            counts * ~is_zero,
            {"family": "poisson", "point_masses": [0], "exposure_column": -1},
        ),
        "capped counts": (np.minimum(counts, 5), nb | {"point_masses": [5]}),
        "censored counts": (
            censored(np.minimum(counts, 5), np.where(counts < 5, counts, np.inf)),
            nb,
        ),
        "hurdle": (np.exp(z) * ~is_zero, log | {"point_masses": [0]}),
        "log1p": (
            np.expm1(z + 1).clip(0) * ~is_zero,
            {"target_transform": "log1p", "point_masses": [0]},
        ),
        "zero-one": (
            np.where(is_zero, z > 0, special.expit(z)),
            {"target_transform": "logit", "point_masses": [1, 0]},
        ),
        "clipped": (z.clip(-1, 1), {"point_masses": [-1, 1]}),
        "inner mass": (z * ~is_zero, {"point_masses": [0], "family": "student_t"}),
        "survival": (times, log),
        "left": (
            censored(np.where(z < 0, -np.inf, z), np.maximum(z, 0)),
            {"family": "student_t"},
        ),
        "brackets": (censored(np.floor(z), np.floor(z) + 1), {}),
        "censored hurdle": (
            censored(times["lower"] * ~is_zero, np.where(is_zero, 0, times["upper"])),
            log | {"point_masses": [0]},
        ),
    }[kind]
    return X, y, options


KINDS = [
    *("poisson", "exposure", "zero-inflated", "capped counts", "censored counts"),
    *("hurdle", "log1p", "zero-one", "clipped", "inner mass"),
    *("survival", "left", "brackets", "censored hurdle"),
]


@pytest.mark.study
@pytest.mark.filterwarnings("error::UserWarning", "ignore:Training reached max_iter")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("cls", "n_members"), [(HeteroscedasticRegressor, 1), (MDNRegressor, 2)]
)
def test_the_score_is_the_distribution_s_and_probabilities_sum_to_1(
    kind, cls, n_members
):
    X, y, options = problem(kind)
    model = quick(cls, n_members=n_members, max_iter=30, **options)
    model.fit(X, y, 1 + np.arange(400) % 2)
    dist = model.predict_dist(X)
    logs, (lower, upper) = model.log_likelihood(X, y), ends_of(y)
    is_mass = (lower == upper) & np.isin(lower, dist.point_masses) & (not dist.step)
    assert_allclose(logs[~is_mass], dist.logpdf(y)[~is_mass], rtol=1e-6, atol=1e-7)
    assert model.score(X, y) == pytest.approx(-metrics.negative_log_likelihood(y, dist))
    assert model.loss_curve_[-1] < model.loss_curve_[0] - 0.05
    assert stats.kstest(metrics.pit_values(y, dist), "uniform").statistic < 0.1
    row = dist[0]
    if row.step:
        total = row.pmf(np.arange(5000)[None]).sum()
    else:
        edges = np.unique(row.ppf([1e-9, *np.linspace(0.01, 0.99, 15), 1 - 1e-9]))
        edges = np.union1d(edges, row.point_masses)
        nodes, weights = np.polynomial.legendre.leggauss(400)
        half = np.diff(edges)[:, None] / 2
        points = edges[:-1, None] + half * (nodes + 1)
        total = row.pdf(points.reshape(1, -1))[0] @ (half * weights).ravel()
        total += row.pmf(row.point_masses[None]).sum() if len(row.point_masses) else 0
    assert total == pytest.approx(1, abs=5e-3)


@pytest.mark.study
@pytest.mark.parametrize("kind", KINDS)
def test_streams_trunks_searches_validation_rows_and_files(kind):
    X, y, options = problem(kind)
    stream = quick(MDNRegressor, **options)
    first = stream.partial_fit(X, y).score(X, y)
    for _ in range(8):
        stream.partial_fit(X[::2], y[::2]).partial_fit(X[1::2], y[1::2])
    assert stream.score(X, y) > first
    data = skops.io.dumps(stream)
    trusted = skops.io.get_untrusted_types(data=data)
    assert len(trusted) == 1
    for loaded in (
        skops.io.loads(data, trusted=trusted),
        pickle.loads(pickle.dumps(stream)),
    ):
        assert_array_equal(loaded.log_likelihood(X, y), stream.log_likelihood(X, y))

    model = quick(MDNRegressor, max_iter=3, pretrained=stream.export_trunk(), **options)
    model.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert model.score(X[300:], y[300:]) == pytest.approx(
        summary(model).held_out["model"], abs=0.05
    )
    search = GridSearchCV(
        model.set_params(refit=True),
        {"n_components": [1, 2]},
        cv=2,
        error_score="raise",
    )
    assert np.isfinite(search.fit(X, y).best_score_)
    assert np.isfinite(predict_dist(search, X).median()).all()


@pytest.mark.parametrize("kind", ["exposure", "hurdle", "survival"])
def test_scoring_callbacks_work(kind):
    X, y, options = problem(kind)
    model = quick(MDNRegressor, callbacks=[EpochScoring("r2")], **options).fit(X, y)
    assert np.isfinite(model.net_.history[:, "r2"]).all()


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("size", [0.2, 30, 3e6])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_counts_of_any_size_are_learnt(family, size, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (2500, 1))
    mean = size * np.exp(X[:, 0] / (1 if size < 1e6 or family != "poisson" else 100))
    truth = (
        stats.poisson(mean) if family == "poisson" else stats.nbinom(4, 4 / (4 + mean))
    )
    y = truth.rvs(random_state=rng)
    model = quick(
        HeteroscedasticRegressor, family=family, max_iter=40, random_state=seed
    )
    model.fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > truth.logpmf(y)[1500:].mean() - 0.03
    assert model.predict(X).mean() == pytest.approx(mean.mean(), rel=0.12)


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_exposure_multiplies_the_mean_and_does_nothing_else(container):
    X, y, _ = problem("exposure", 1000)
    names = ["a", "b", "years"]

    def as_given(X):
        return (
            pd.DataFrame(X, columns=names)
            if container is pd.DataFrame
            else container(X)
        )

    column = "years" if container is pd.DataFrame else 2
    model = quick(MDNRegressor, family="poisson", exposure_column=column, max_iter=30)
    model.fit(as_given(X), y)
    longer = as_given(X * [1, 1, 365])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_allclose(model.predict(longer), 365 * model.predict(as_given(X)))
    assert_array_equal(
        model.hidden_features(longer), model.hidden_features(as_given(X))
    )
    assert model.predict(as_given(X)).sum() == pytest.approx(y.sum(), rel=0.1)
    with pytest.raises(ValueError, match="must be positive"):
        model.predict(as_given(X * [1, 1, 0]))


def test_a_trunk_that_reads_the_exposure_is_refused():
    X, y, options = problem("exposure")
    trunk = quick(MLPRegressor).fit(X, y).export_trunk()
    with pytest.raises(ValueError, match=r"trunk.*exposure_column"):
        quick(MDNRegressor, pretrained=trunk, **options).fit(X, y)
    with pytest.raises(ValueError, match="scaler"):
        make_pipeline(StandardScaler(), quick(MDNRegressor, **options)).fit(X, y)


def test_scikit_survival_s_arrays_give_the_same_model():
    X, y, options = problem("survival")
    theirs = np.rec.fromarrays(
        [np.isfinite(y["upper"]), y["lower"]], names="event,time"
    )
    models = [quick(MDNRegressor, **options).fit(X, target) for target in (y, theirs)]
    assert_array_equal(
        models[0].log_likelihood(X, y), models[1].log_likelihood(X, theirs)
    )


@pytest.mark.parametrize(
    "family", ["gaussian", "student_t", "poisson", "negative_binomial"]
)
def test_censored_rows_far_in_a_tail_keep_a_finite_log_probability(family):
    X, y, _ = problem("poisson")
    model = quick(HeteroscedasticRegressor, family=family, target_resolution=None)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*small counts")
        model.fit(X, y)
    far = censored([1e3, 1e5, 1e7], np.inf)
    values = model.log_likelihood(X[[0, 0, 0]], far)
    assert np.isfinite(values).all()
    assert (np.diff(values) < 0).all()
    assert_allclose(values, model.predict_dist(X[[0, 0, 0]]).logpdf(far), rtol=1e-4)
    assert np.isfinite(model.partial_fit(X[:3], far).score(X, y))


COUNTS = {"family": "poisson"}


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        (COUNTS, lambda X, y: (X, y - 1), "negative, such as -1"),
        (COUNTS, lambda X, y: (X, y + 0.5), "fractional.*exposure_column"),
        (COUNTS, lambda X, y: (X, np.column_stack([y, y])), "one target"),
        (COUNTS | {"target_transform": "log1p"}, None, "target_transform.*no meaning"),
        (COUNTS | {"target_resolution": 1}, None, "target_resolution.*no meaning"),
        (COUNTS | {"point_masses": [0.5]}, None, "must be counts"),
        (COUNTS | {"exposure_column": 0}, None, "must be positive"),
        (COUNTS | {"exposure_column": 3}, None, "beyond X's 3 columns"),
        (COUNTS | {"exposure_column": "years"}, None, "no column names"),
        ({"exposure_column": 2}, None, "of a count or of an amount"),
        ({"point_masses": [0, 0]}, None, "distinct"),
        (
            {"point_masses": [0]},
            lambda X, y: (X, np.column_stack([y, y])),
            "one target",
        ),
        ({"point_masses": [0, 1]}, lambda X, y: (X, y > 0), "MLPClassifier"),
        ({}, lambda X, y: (X, censored(y, np.inf)), "censored on the same side"),
        (
            {"target_transform": "log", "target_support": "real"},
            None,
            r"point_masses=\[0\]",
        ),
    ],
)
def test_bad_input_is_named_and_the_model_stays_whole(options, change, message):
    X, y, _ = problem("poisson")
    model = quick(MDNRegressor, max_iter=1, **COUNTS).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**{"family": "gaussian"} | options).fit(
            *(change or (lambda *a: a))(X, y)
        )
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("cls", [MLPRegressor, MLPClassifier])
def test_estimators_that_cannot_use_censoring_name_those_that_can(cls):
    with pytest.raises(ValueError, match=r"censored.*MDNRegressor"):
        quick(cls).fit(*problem("survival")[:2])


def test_nothing_lies_beyond_a_bound():
    X, y, options = problem("clipped")
    model = quick(MDNRegressor, **options).fit(X, y)
    assert_array_equal(model.log_likelihood(X[:2], [-1.5, 1.5]), -np.inf)
    assert np.abs(model.sample(X, 20, random_state=0)).max() == 1
    with pytest.raises(ValueError, match=r"outside \[-1, 1\]"):
        model.partial_fit(X, 2 * y)
    with pytest.warns(UserWarning, match=r"No y equals 0\.999.*nearest is"):
        quick(MDNRegressor, point_masses=[-1, 0.999, 1]).fit(X, y)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
def test_mostly_zeros_and_else_log_normal(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 3))
    y = (rng.random(1500) > 0.7) * np.exp(
        5 + 0.5 * X[:, 0] + 0.9 * rng.normal(size=1500)
    )
    truth = 0.3 * np.exp(5 + 0.5 * X[:, 0] + 0.9**2 / 2)
    for cls in (HeteroscedasticRegressor, MDNRegressor):
        model = cls(target_transform="log", point_masses=[0], random_state=seed)
        # The sample's own mean is off by 7% from one draw to the next.
        total = model.fit(X, y).predict(X).mean()
        assert min(abs(total / truth.mean() - 1), abs(total / y.mean() - 1)) < 0.1
    with pytest.warns(UserWarning, match="spikes.*point_masses"):
        quick(MDNRegressor, target_transform="log1p", target_support="real").fit(X, y)


@pytest.mark.parametrize("seed", range(3))
def test_a_clipped_share_has_both_bounds(seed):
    X, y, _ = problem("clipped", seed=seed)
    assert quick(MDNRegressor).fit(X, (y + 1) / 2).target_support_.point_masses == (
        0,
        1,
    )
    with pytest.raises(ValueError, match=r"point_masses=\[0, 1\]"):
        quick(MDNRegressor, target_transform="logit", target_support="real").fit(
            X, (y + 1) / 2
        )


@pytest.mark.filterwarnings("error::UserWarning", "ignore:Training reached max_iter")
@pytest.mark.parametrize("seed", range(3))
def test_ordinary_targets_get_no_advice(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 2))
    z = X[:, 0] + rng.normal(size=1000)
    for y in (
        z,
        z.round(1),
        (40 + 12 * z).round(),
        np.exp(z).round(2),
        (1e3 * np.exp(z)).round(-1),
    ):
        quick(MDNRegressor, max_iter=3).fit(X, y)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(4))
def test_no_light_wide_component_sets_the_mean_silently(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1500, 1))
    y = np.exp(X[:, 0] + 0.3 * rng.standard_t(2.5, 1500))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = MDNRegressor(target_transform="log", random_state=seed).fit(X, y)
    is_told = any("wide component sets the mean" in str(w.message) for w in caught)
    assert is_told or model.predict(X).max() <= 2 * y.max()


@pytest.mark.parametrize("options", [{}, {"point_masses": [0]}])
def test_a_weightless_component_cannot_set_a_log_normal_mean(options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.lognormal(0, 0.5, 300)
    y[::3] *= not options
    model = quick(MDNRegressor, target_transform="log", **options).fit(X, y)
    # The last component's outputs are its logit, its mean and its raw scale.
    bias = model.net_.module_.head.bias.data
    bias[:, -3], bias[:, -1] = -10.0, 20.0
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)


def test_a_wider_hurdle_keeps_its_mean():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.lognormal(0, 1.5, 300) * (np.arange(300) % 2)
    model = quick(HeteroscedasticRegressor, target_transform="log", point_masses=[0])
    fitted, dists = model.fit(X, y)._model, []
    for factor in (1.0, 1.4):
        calibration = replace(fitted.calibration, scale_factor=factor)
        model._model = replace(fitted, calibration=calibration)
        dists.append(model.predict_dist(X))
    assert (dists[1].std() > 1.5 * dists[0].std()).all()
    assert_allclose(dists[1].mean(), dists[0].mean(), rtol=1e-3)
