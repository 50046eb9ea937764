"""onnxruntime reproduces the models. An export takes seconds, so each tests much."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    PowerTransformer,
    StandardScaler,
    TargetEncoder,
)

from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    MLPRegressor,
    predict_dist,
    to_onnx,
)
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.tables import read_table
from sklearn_mlp_mdn._onnx import check, front
from sklearn_mlp_mdn._onnx.check import run as run_graph
from sklearn_mlp_mdn._onnx.steps import steps_graph
from tests.fit.supports import draw
from tests.fixtures import FOLDER
from tests.helpers import quick, short_fits, table
from tests.onnx.untraced import untraced

pytestmark = [
    short_fits,
    pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning"),
]


def run(exported, X):
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    feed = {"X": X}
    if isinstance(X, pd.DataFrame):
        feed = {
            part.name: X[[part.name]].astype(object).to_numpy()
            if part.type == "tensor(string)"
            else X[[part.name]].to_numpy(float)
            for part in session.get_inputs()
        }
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_same_mixture(model, exported, X, y, names=("weights", "means", "scales")):
    for rows in (X, X[:1], X[5:12]):
        outputs, dist = run(exported, rows), predict_dist(model, rows)
        assert list(outputs) == ["mean", *names]
        assert_allclose(outputs["mean"], dist.mean(), 0, 1e-4 * np.std(y), strict=True)
        for name in names:
            unit = np.std(y) if name in ("means", "scales") else 1
            assert_allclose(
                outputs[name], getattr(dist, name), 0, 1e-4 * unit, strict=True
            )


def messy(seed, n=800):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "time (s)": 1.7e9 + rng.normal(0, 50, n),
            "gaps": np.where(rng.random(n) < 0.2, np.nan, rng.lognormal(0, 2, n)),
            "count": np.where(rng.random(n) < 0.2, 999999, rng.poisson(5, n)),
            "flag": rng.random(n) < 0.3,
            "dead": float(seed),
            "town": rng.choice(["Ayr", "K\u00f6ln", None], n),
            "zip": pd.Categorical(rng.integers(4, size=n)),
            "shop": [f"s{k}" for k in rng.integers(150, size=n)],
        }
    )
    y = (X["time (s)"] - 1.7e9) / 50 + X["flag"] + (X["town"] == "Ayr")
    y += X["shop"].str[1:].astype(int) % 3 + rng.normal(0, 0.3, n)
    return X, y.to_numpy()


@pytest.mark.study
def test_an_ensemble_on_a_messy_frame():
    X, y = messy(0)
    model = quick(MDNRegressor, n_members=2, target_transform="log1p")
    exported = to_onnx(model.fit(X, np.exp(y / 3)), pl.from_pandas(X[:1]))
    later = messy(1)[0].astype({"zip": float})
    later.loc[:3, "town"], later.loc[4:6, "shop"] = ["AYR", "Wick", "ayr", ""], "new"
    later.loc[7, ["time (s)", "gaps", "zip"]] = np.nan, 1e40, 9
    later["zip"] = later["zip"].astype(int).astype("category")
    assert_same_mixture(model, exported, later, np.exp(y / 3))


@pytest.mark.study
def test_a_search_over_a_scaled_pipeline_runs_without_torch(tmp_path):
    X, y = table(MLPRegressor)
    X, y = X * [1e-3, 1, 50] + [0, 0, 1.7e9], y + 1e6
    X[::7, 1] = np.nan
    pipeline = make_pipeline(StandardScaler(), quick(MLPRegressor, n_members=3))
    search = GridSearchCV(pipeline, {"mlpregressor__activation": ["gelu"]}, cv=2)
    exported = to_onnx(search.fit(X, y), X[:3])
    assert_same_mixture(search, exported, X, y)
    assert __file__.rsplit("tests", 1)[0].encode() not in exported.SerializeToString()

    (tmp_path / "model.onnx").write_bytes(exported.SerializeToString())
    np.save(tmp_path / "X.npy", X)
    script = (
        "import sys; sys.modules['torch'] = None; import numpy as np, onnxruntime;"
        "session = onnxruntime.InferenceSession('model.onnx');"
        "np.save('mean.npy', session.run(['mean'], {'X': np.load('X.npy')})[0])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "mean.npy"), search.predict(X), 0, 1e-4)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(2))
def test_the_regression_and_rows_outside_the_training_range(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.uniform(-1, 1, (600, 3)), rng.random(600) < 0.5])
    y = X[:, 0] * X[:, 1] + X[:, 2] ** 3 + X[:, 3] + rng.normal(0, 0.01, 600)
    model = quick(MDNRegressor, max_iter=30, n_members=1 + seed).fit(X, y)
    assert model._model.calibration.network_share < 1
    exported = to_onnx(model, X[:1])
    for reach in (1, 1.5, 10):  # Each stride beyond the range adds a rounding error.
        assert_same_mixture(
            model, exported, X * [reach, 1, reach, 1], y * (2 * reach - 1)
        )
    assert run(exported, X[:0])["means"].shape == (0, 3 * model.n_members)
    many = np.tile(X, (20, 1))
    assert_allclose(run(exported, many)["mean"], model.predict(many), atol=1e-4)


@pytest.mark.study
def test_a_table_with_no_continuous_column():
    X, y = messy(0)
    X = X[["flag", "town"]]
    model = quick(HeteroscedasticRegressor).fit(X, y)
    assert_same_mixture(model, to_onnx(model, X), X, y)


@pytest.mark.study
@pytest.mark.parametrize("name", ["MDNRegressor", "MLPClassifier"])
def test_a_model_saved_in_format_1(name):
    saved = pickle.loads((FOLDER / "v1" / f"{name}.pkl").read_bytes())
    model, X = saved["model"], saved["X"]
    outputs = run(to_onnx(model, X), pd.DataFrame(X).add_prefix("x"))
    if name == "MLPClassifier":
        expected = saved["expected"]["predict_proba"]
        assert_allclose(outputs["probabilities"], expected, atol=1e-5)
    else:
        assert_allclose(outputs["mean"], model.predict(X), 0, 1e-4 * np.std(saved["y"]))


def several_targets():
    X, y = table(MLPRegressor)
    Y = np.column_stack([y, y + X[:, 2], np.random.default_rng(1).normal(y, 0.1)])
    return X.astype(np.float32), 1 / (1 + np.exp(Y))


@pytest.mark.study
def test_several_correlated_targets():
    X, Y = several_targets()
    parameters = {"covariance_type": "full", "family": "student_t"}
    model = quick(HeteroscedasticRegressor, normalization="layer", **parameters).fit(
        X, Y
    )
    names = "weights", "means", "scales", "df"
    assert_same_mixture(model, to_onnx(model, X), X, Y, names)

    model = quick(MDNRegressor, covariance_type="lowrank", target_transform="logit")
    outputs, dist = untraced(model.fit(X, Y), X), model.predict_dist(X)
    assert_allclose(outputs["mean"], dist.mean(), atol=1e-5)
    assert_allclose(outputs["scales"], dist.scales, atol=1e-5)


@pytest.mark.study
def test_zero_inflated_counts_with_an_exposure():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=400), rng.uniform(1, 5, 400)])
    y = rng.poisson(X[:, 1] * np.exp(X[:, 0])) * (rng.random(400) < 0.7)
    parameters = {"family": "negative_binomial", "exposure_column": 1, "n_members": 2}
    model = quick(MDNRegressor, point_masses=[2, 0], **parameters).fit(X, y)
    outputs, dist = run(to_onnx(model, X), X), model.predict_dist(X)
    assert_allclose(outputs["mean"], dist.mean(), rtol=1e-4)
    assert_allclose(outputs["point_probabilities"], dist.pmf([[0, 2]]), atol=1e-5)


@pytest.mark.parametrize(
    "parameters",
    [
        {"family": "poisson"},
        {"family": "negative_binomial"},
        {"point_masses": [0, 6]},
        {"point_masses": [0, 3, 6], "target_transform": "log"},
        {"point_masses": [0, 6], "target_transform": "log1p"},
        {"point_masses": [0, 1], "family": "poisson"},
        {"target_resolution": 1},
    ],
)
def test_the_heads_agree_with_each_kind_of_distribution(parameters):
    X, y = table(MLPRegressor)
    y = np.clip(np.round(2 + 2 * y), 0, 6)
    model = quick(MDNRegressor, n_members=2, **parameters).fit(X, y)
    outputs, dist = untraced(model, X), model.predict_dist(X)
    # The graph's network is in float32, and a log link makes its error relative.
    assert_allclose(outputs.pop("mean"), dist.mean(), rtol=2e-6, atol=1e-5)
    if "point_masses" in parameters:
        expected = dist.pmf([parameters["point_masses"]])
        assert_allclose(outputs["point_probabilities"], expected, atol=1e-5)
        return
    for name, values in outputs.items():
        assert_allclose(values, getattr(dist, name), rtol=1e-4, atol=1e-5)


@pytest.mark.study
def test_a_classifier_behind_transformers_of_named_columns():
    X, y = messy(0)
    X, y = (
        X[["gaps", "time (s)", "town"]].fillna({"town": "Ely"}),
        np.digitize(y, [1, 2]),
    )
    X["time (s)"] -= 1.7e9
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["gaps", "time (s)"]),
        (OneHotEncoder(), ["town"]),
    )
    model = make_pipeline(
        columns, quick(MLPClassifier, n_members=2, normalization="batch")
    )
    outputs = run(to_onnx(model.fit(X, np.array(["low", "mid", "top"])[y]), X), X)
    assert list(outputs) == ["label", "probabilities"]
    assert_array_equal(outputs["label"], model.predict(X))
    assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-5)


def test_several_labels():
    X, _ = table(MLPClassifier)
    model = quick(MLPClassifier, feature_embedding=None).fit(X, X > 0)
    outputs = untraced(model, X)
    assert_array_equal(outputs["label"], model.predict(X))
    assert_allclose(outputs["probabilities"], model.predict_proba(X), atol=1e-5)


def test_an_old_torch_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0"))
    with pytest.raises(ImportError, match=r"torch 2\.7 or later.*pip install"):
        to_onnx(MLPRegressor(), [[0.0]])


def test_what_cannot_be_exported_is_refused_by_name():
    X, y = table(MLPRegressor)
    with pytest.raises(TypeError, match="cannot export a Ridge"):
        to_onnx(Ridge().fit(X, y), X)
    with pytest.raises(NotFittedError):
        to_onnx(MLPRegressor(), X)
    model = quick(MLPRegressor, hidden_layer_sizes=(), max_iter=1)
    with pytest.raises(ValueError, match="2 features"):
        to_onnx(model.fit(X, y), X[:, :2])
    with pytest.raises(TypeError, match=r"steps \(FunctionTransformer\).*outside"):
        to_onnx(make_pipeline(FunctionTransformer(np.cbrt), model).fit(X, y), X)
    capped = quick(MDNRegressor, family="poisson", point_masses=[2], max_iter=1)
    with pytest.raises(TypeError, match="point mass at 2 with family='poisson'"):
        to_onnx(capped.fit(X, y.round().clip(0, 2)), X)


def through_steps(step, X, later):
    """Return what the graph of a fitted step makes of ``later``, fed as it is."""
    width = step.transform(X).shape[1]
    graph = steps_graph(front.read_feed(X, {}), [step], width)
    return run(graph, later)[front.MATRIX]


@pytest.mark.parametrize(
    "step",
    [
        KBinsDiscretizer(encode="ordinal", strategy="uniform"),
        make_pipeline(OrdinalEncoder(), StandardScaler()),
        PolynomialFeatures(),
        PowerTransformer(),
        TargetEncoder(),
    ],
)
def test_a_step_in_float32_leaves_the_others_exact(step):
    X, y = messy(0, 100)
    X = X[["time (s)", "zip"]].astype(float)
    X.loc[::9, "time (s)"] = np.nan
    exact = make_pipeline(SimpleImputer(), StandardScaler())
    both = make_column_transformer((exact, ["time (s)"]), (step, ["zip"])).fit(X, y)
    assert_allclose(through_steps(both, X, X), both.transform(X), atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "later"),
    [
        (["Ayr", None], ["Ayr", np.nan, None, pd.NA, "", "NA", "Wick"]),
        (["Ayr", "None"], ["None", None, np.nan, ""]),
        (["NA", "EU", None], ["NA", None, np.nan, pd.NA, ""]),
        ([3, 4, None], [3, 3.0, np.float32(4), "4", np.nan, 5.0]),
        ([0.5, 2.0], [0.5, 2, 2.0]),
        (["01", "02"], [1, 2.0, "01"]),
        ([True, False], [True, 0, 1.0, "false"]),
        ([" Ayr", " Ely "], [" Ayr", " Ely ", "Ely"]),
        ([2**62 + 1, 2**62 + 2], [2**62 + 1, 2**62 + 2, 2**62 + 3]),
    ],
)
def test_cells_that_are_fed_as_they_are_get_the_codes_of_python(labels, later):
    X = pd.DataFrame({"code": pd.Categorical(labels * 30)})
    schema = Schema.learn(read_table(X), np.arange(len(X)), np.ones(len(X)))
    graph = front.columns_graph(front.read_feed(X, schema.levels), schema)
    later = pd.DataFrame({"code": later}, dtype=object)
    assert_array_equal(
        run(graph, later)[front.MATRIX], schema.to_matrix(read_table(later))
    )


@pytest.mark.parametrize("gap", [np.nan, None])
@pytest.mark.parametrize(
    "encoder",
    [OneHotEncoder(handle_unknown="ignore", sparse_output=False), TargetEncoder()],
)
def test_an_encoder_in_a_pipeline_knows_its_gaps_and_numbers(encoder, gap):
    X = pd.DataFrame({"town": ["Ayr", "Ely", gap] * 20, "zip": [3, 4] * 30})
    X["zip"] = X["zip"].astype("category")
    step = make_column_transformer((encoder, ["town"]), (encoder, ["zip"]))
    expected = step.fit(X, np.arange(60.0) % 6 + 0.5).transform(X)
    for later in (X, X.fillna({"town": ""}).astype({"zip": float})):
        assert_allclose(through_steps(step, X[:2], later), expected, atol=1e-6)


def test_an_imputer_fills_the_gaps_in_text():
    X = pd.DataFrame({"town": ["Ayr", "Ely", "Ely", np.nan]})
    imputer = SimpleImputer(strategy="most_frequent")
    step = make_pipeline(imputer, OneHotEncoder(sparse_output=False)).fit(X)
    for later in (X, X.fillna("")):
        assert_array_equal(through_steps(step, X[:2], later), step.transform(X))


@pytest.mark.study
def test_the_check_sees_every_output_and_tries_gaps(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "town": ["Ayr", "Ely", np.nan] * 100})
    y = X["x"] + X["town"].isna() + rng.normal(0, 0.01, 300)
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), remainder="passthrough"
    )
    model = make_pipeline(columns, quick(MDNRegressor, max_iter=30)).fit(X, y)
    sample = X.dropna()
    exported, feed = to_onnx(model, sample), front.read_feed(sample, {})
    assert_same_mixture(model, exported, X, y)
    deviation = predict_dist(model, sample).std().max()
    assert deviation < 0.05
    faults = [("mean", 0), ("weights", 0), ("means", 0), ("scales", 0), ("mean", -1)]
    for name, row in faults:

        def faulty(graph, feed, name=name, row=row):
            outputs = run_graph(graph, feed)
            outputs[name][row] += 0.01 * (1 if name == "weights" else deviation)
            return outputs

        monkeypatch.setattr(check, "run", faulty)
        where = "a row with a gap" if row else "row 0 of X_sample"
        with pytest.raises(ValueError, match=f"{where}, the graph's '{name}' differs"):
            check.check(exported, feed, [columns], model[-1], sample)


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DataWarning")
@pytest.mark.parametrize(
    ("parameters", "width"),
    [
        ({"family": "negative_binomial"}, 1),
        ({"family": "student_t"}, 2),
        ({"point_masses": [6, 0], "target_transform": "log1p"}, 1),
        ({"point_masses": [0], "family": "poisson"}, 1),
        ({"target_resolution": 1}, 1),
        ({"target_resolution": 1}, 2),
    ],
)
def test_the_check_passes_right_outputs_and_no_others(parameters, width, monkeypatch):
    X, y = table(MLPRegressor)
    Y = np.clip(np.round(2 + 2 * np.column_stack([y, -y])), 0, 6)[:, :width]
    model = quick(MDNRegressor, n_members=2, max_iter=2, **parameters).fit(X, Y)
    names = list(untraced(model, X))
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    graph = onnx.ModelProto(graph=onnx.GraphProto(output=outputs))

    def check_with(wrong):
        def run_untraced(graph, feed):
            outputs = untraced(model, feed["X"]).items()
            return {k: part.numpy() * (1 + 0.05 * (k == wrong)) for k, part in outputs}

        monkeypatch.setattr(check, "run", run_untraced)
        check.check(graph, {"X": X}, [], model, X)

    check_with(None)
    for name in names:
        with pytest.raises(ValueError, match=f"'{name}' differs"):
            check_with(name)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, pd.DataFrame.to_numpy]
)
def test_the_rows_with_gaps_are_the_same_for_the_graph_and_the_model(convert):
    X = convert(
        pd.DataFrame(
            {
                "count": [3, 4] * 30,
                "flag": True,
                "town": "Ayr",
                "kind": pd.Categorical(["a", "b"] * 30),
            }
        )
    )
    schema = Schema.learn(read_table(X), np.arange(60), np.ones(60))
    feed = front.read_feed(X, schema.levels)
    graph, rows = front.columns_graph(feed, schema), set()
    for row, fed in check._rows_with_gaps(X, feed):
        expected = schema.to_matrix(read_table(row))
        assert_array_equal(run_graph(graph, fed)[front.MATRIX], expected)
        rows.add(expected.tobytes())
    assert len(rows) == 4


@pytest.mark.study
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("positive", {"n_members": 2}),
        ("positive", {"family": "student_t"}),
        ("shares", {"monotonic_cst": [1, -1, 0]}),
        ("counts", {}),
        ("shares", {"estimator_class": MLPRegressor, "n_members": 2}),
        ("half stars", {"family": "student_t", "n_members": 2}),
        (
            "zeros",
            {"target_transform": "log", "point_masses": [0], "exposure_column": 2},
        ),
    ],
)
def test_supports_constraints_and_exposed_amounts(kind, options):
    X, y = draw(kind, 400, np.random.default_rng(0))
    X[:, 2] = np.exp(X[:, 2])
    model = quick(**{"estimator_class": MDNRegressor} | options).fit(X, y)
    later = X[:50] * np.linspace(1, 5, 50)[:, None]
    outputs, dist = run(to_onnx(model, X[:9]), later), model.predict_dist(later)
    assert_allclose((outputs["mean"] - dist.mean()) / dist.std(), 0, atol=5e-4)
    # A bounded component comes as a run of slices.
    weights = outputs["weights"].reshape(*dist.weights.shape, -1).sum(axis=2)
    assert_allclose(weights, dist.weights, atol=1e-4)
