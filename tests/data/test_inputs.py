import io
import pickle
import tracemalloc
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor, inspection
from sklearn_mlp_mdn._data.columns import as_array
from sklearn_mlp_mdn._fit import data
from tests.helpers import ESTIMATORS, quick, short_fits, table

pytestmark = short_fits


def messy_columns(n=400):
    rng = np.random.default_rng(0)

    def with_gaps(values):
        return [None if rng.random() < 0.15 else value for value in values.tolist()]

    columns = {
        "number": with_gaps(rng.normal(size=n)),
        "count": with_gaps(rng.integers(9, size=n)),
        "flag": with_gaps(rng.random(n) < 0.5),
        "text": with_gaps(rng.choice(["red", "green", "blue"], n)),
        "level": rng.choice(["low", "high"], n).tolist(),
    }
    frame = pd.DataFrame(columns)
    signals = (
        frame["number"].isna(),
        frame["text"] == "red",
        frame["text"].isna(),
        frame["flag"].eq(True),
    )
    return columns, np.dot([3, 2, -2, 1], signals) + rng.normal(0, 0.1, n)


def every_kind_of_frame(columns):
    frame, arrow = pd.DataFrame(columns), pa.table(columns)
    coded = arrow.set_column(3, "text", arrow["text"].dictionary_encode())
    return [
        frame.convert_dtypes().astype({"level": "category"}),
        frame.convert_dtypes(dtype_backend="pyarrow"),
        pd.read_csv(
            io.StringIO(frame.to_csv(index=False)), float_precision="round_trip"
        ),
        pl.DataFrame(columns).with_columns(pl.col("level").cast(pl.Categorical)),
        pl.DataFrame(columns).cast({"level": pl.Enum(["low", "unused", "high"])}),
        arrow,
        coded,
        coded.to_batches()[0],
        coded.to_pandas(types_mapper=pd.ArrowDtype),
    ]


def test_every_kind_of_frame_gives_the_same_model():
    columns, y = messy_columns()
    frame = pd.DataFrame(columns)
    errors = quick(MLPRegressor, max_iter=80).fit(frame, y).predict(frame) - y
    assert np.std(errors) < 0.2  # Gaps and categories carry the signal.
    model = quick(MLPRegressor).fit(frame, y)
    expected = model.predict(frame)
    for other in every_kind_of_frame(columns):
        assert_array_equal(model.predict(other), expected)
        assert_array_equal(quick(MLPRegressor).fit(other, y).predict(other), expected)
    rows = frame.to_numpy().tolist()
    assert_array_equal(quick(MLPRegressor).fit(rows, y).predict(rows), expected)


def test_new_rows_may_hold_unseen_categories_and_nothing_but_gaps():
    columns, y = messy_columns()
    frame = pd.DataFrame(columns)
    model = quick(MDNRegressor).fit(frame, y)
    unseen = [model.predict(frame[:3].assign(text=label)) for label in ("pink", "teal")]
    assert_array_equal(*unseen)
    assert_array_equal(
        model.predict(frame[:3].assign(text=" red ")),
        model.predict(frame[:3].assign(text="red")),
    )
    for gap in (None, np.nan):
        assert np.isfinite(
            model.predict(pd.DataFrame({name: [gap] for name in columns}))
        ).all()


def test_numbers_declared_as_categories_match_plain_numbers_later():
    X, y = table(MLPRegressor)
    frame = pd.DataFrame({"zip": pd.Categorical(np.digitize(X[:, 0], [-1, 0, 1]))})
    model = quick(MLPRegressor).fit(frame, y)
    assert_array_equal(model.predict(frame.astype(float)), model.predict(frame))


def test_both_spellings_of_an_accent_are_one_category():
    frame = pd.DataFrame({"town": ["K\u00f6ln", "Ko\u0308ln", "Ayr", "Ayr"] * 10})
    model = quick(MLPRegressor, hidden_layer_sizes=()).fit(frame, np.arange(40.0))
    assert model.hidden_features(frame).shape[1] == 2


@pytest.mark.filterwarnings("ignore::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_validation_rows_teach_the_input_handling_nothing():
    columns, y = messy_columns()
    frame = pd.DataFrame(columns)
    other = frame.assign(number=1e3, text="pink")
    models = [
        quick(MLPRegressor, hidden_layer_sizes=()).fit(frame, y, X_val=v, y_val=y)
        for v in (frame, other)
    ]
    assert_array_equal(*(model.hidden_features(other) for model in models))


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, np.inf], "infinity.*NaN"),
        (["2020-01-31", "2021-02-30"], r"dates.*pandas\.to_datetime"),
        (["31/01/2020", "5 Mar 2021"], r"dates.*pandas\.to_datetime"),
        (["13:30:00", "9:15"], "dates or times"),
        (["0 days 11:48:51", "-1 days +23:00:00"], r"pandas\.to_timedelta"),
        (["1 day, 2:03:04", "3 days, 0:00:00"], r"pandas\.to_timedelta"),
        (["1,5", "2,25"], "numbers stored as text.*decimal="),
        (["1 200", "3\u00a0400"], "numbers stored as text"),
        (["1.5", "?", "2", "7"], r"numbers stored as text.*'\?'.*na_values="),
        (["$1,200.50", "12%"], "numbers stored as text"),
    ],
)
def test_ambiguous_columns_are_refused_by_name(library, values, message):
    X, y = table(MLPRegressor)
    frame = library.DataFrame({"fine": X[:, 0], "odd": values * (200 // len(values))})
    with pytest.raises(ValueError, match=f"Column 'odd'.*{message}"):
        quick(MLPRegressor).fit(frame, y)


def test_changed_columns_and_missing_targets_are_refused_by_name():
    columns, y = messy_columns()
    frame = pd.DataFrame(columns)
    model = quick(MLPRegressor).fit(frame, y)
    for changed, message in [
        (frame.rename(columns={"text": "colour"}), "colour"),
        (frame[frame.columns[::-1]], "same order.*\n.*'level' where fit saw 'number'"),
        (frame.assign(number="1,5"), "'number' of X held numbers"),
        (frame[[]], "empty frame"),
        (frame.assign(text=3), "'text' of X held categories"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(changed)
    with pytest.raises(ValueError, match=r"row 0 of column 'price'\. Drop"):
        model.fit(frame, pd.Series([None, *y[1:]], name="price", dtype="Float64"))


def test_a_column_that_numbers_the_rows_gets_a_note_and_no_warning():
    X, y = table(MLPRegressor)
    X = pd.DataFrame({"x": X[:, 0].round(1), "id": np.arange(200) + 1000})
    (note,) = inspection.summary(quick(MLPRegressor, max_iter=1).fit(X, y)).notes
    assert note.startswith("'id' numbers the rows")


@pytest.mark.filterwarnings("error::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_an_identifier_in_text_has_no_effect():
    X, y = table(MLPRegressor)
    X = pd.DataFrame({"x": X[:, 0], "id": [f"user_{i}" for i in range(200)]})
    model = quick(MLPRegressor, max_iter=2).fit(X, y)
    assert_array_equal(model.predict(X.assign(id="new" + X["id"])), model.predict(X))


def test_every_kind_of_array_gives_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(
        data, "MAX_DENSE_VALUES", 0
    )  # Read sparse and mapped rows lazily.
    X, y = table(MDNRegressor)
    X = np.round(2 * X)
    np.save(tmp_path / "X.npy", X)
    expected = quick(MDNRegressor).fit(X, y).predict(X)
    for other in (
        X.tolist(),
        X.astype(np.int8),
        X.astype(np.float16),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        sparse.csr_matrix(X),
        sparse.coo_array(X),
    ):
        assert_allclose(
            quick(MDNRegressor).fit(other, y[::-1].copy()[::-1]).predict(other),
            expected,
            rtol=1e-12,
        )


@pytest.mark.study
def test_a_sparse_table_is_never_dense_all_at_once():
    X = sparse.random_array((80_000, 1000), density=0.002, rng=0, format="csr")
    y = np.random.default_rng(0).normal(size=80_000)
    tracemalloc.start()
    MLPRegressor(hidden_layer_sizes=(4,), max_iter=1).fit(X, y).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # A quarter of the dense table. The regression's sample takes about 50 MB at any
    # size, so a smaller table could not show this.
    assert peak < 80_000 * 1000 * 4 / 4


def random_case(rng):
    def pick(*options):
        return options[rng.integers(len(options))]

    n, width, cls = pick(1, 2, 7, 25, 90), pick(1, 2, 6), pick(*ESTIMATORS)
    X = rng.normal(size=(n, width)) * pick(0, 1e-200, 1e-8, 1, 1, 1e12, 1e200) + pick(
        0, 0, 1e9
    )
    X[rng.random(X.shape) < pick(0, 0, 0.3, 1)] = np.nan
    X = pick(
        np.asarray,
        np.float32,
        pd.DataFrame,
        sparse.csr_array,
        lambda X: X > 0,
        np.ndarray.tolist,
    )(X)
    y = rng.normal(size=pick((n,), (n,), (n, 1), (n, 3)))
    parameters = {
        "hidden_layer_sizes": pick((), (1,), (5, 5)),
        "activation": pick("relu", "tanh", "gelu", "identity"),
        "normalization": pick(None, None, "layer", "batch"),
        "feature_embedding": pick("auto", "periodic", None),
        "residual": pick(True, False),
        "dropout": pick(0, 0.5),
        "n_members": pick(1, 3),
        "batch_size": pick("auto", 1, 8),
        "standardize": pick(True, True, True, False),
        "early_stopping": pick(True, False),
        "validation_fraction": pick("auto", 0.01, 0.99),
        "learning_rate_init": pick(1e-3, 1e-3, 1e-3, 1e4),
    }
    if cls is MLPClassifier:
        y, parameters["class_weight"] = y > 0, pick(None, None, "balanced")
    else:
        parameters["target_transform"] = pick(None, None, "log", "log1p", "logit")
        y = (
            1 / (1 + np.exp(y))
            if parameters["target_transform"]
            else y * pick(0, 1e-100, 1, 1e100)
        )
    if cls in ESTIMATORS[1:3]:
        parameters["covariance_type"] = pick("diag", "lowrank", "full")
        parameters["family"] = pick("gaussian", "gaussian", "student_t")
        parameters["target_resolution"] = pick(None, None, 0.1)
    weights = pick(None, None, rng.integers(3, size=n), rng.random(n) * 1e30)
    return cls(max_iter=2, random_state=0, **parameters), X, y, weights


@pytest.mark.study
@pytest.mark.parametrize("seed", range(10))
def test_any_input_ends_in_finite_predictions_or_a_clear_error(seed):
    rng, n_fitted = np.random.default_rng(seed), 0
    for _ in range(40):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model, X, y, weights = random_case(rng)
            try:
                model.fit(X, y, weights)
            except (ValueError, TypeError) as error:
                innermost = pytest.ExceptionInfo.from_exception(error).traceback[-1]
                assert {"sklearn", "sklearn_mlp_mdn"} & set(innermost.path.parts), model
                assert str(innermost.statement).lstrip().startswith("raise"), model
                continue
            n_fitted += 1
            if isinstance(model, MLPClassifier):
                assert np.isfinite(model.predict_proba(X)).all(), model
            else:
                assert np.isfinite(model.predict(X)).all(), model
                assert np.isfinite(model.predict_interval(X)).all(), model
    assert n_fitted >= 15


def test_categories_survive_weights_and_the_global_output_setting():
    frame, y = pd.DataFrame({"town": [f"t{i}" for i in range(60)]}), np.arange(60.0)
    model = quick(MLPRegressor, hidden_layer_sizes=())
    with sklearn.config_context(transform_output="pandas"):
        model.fit(frame, y, np.full(60, 100))
    assert model.hidden_features(frame).shape == (60, 60)


def test_numbers_are_not_mistaken_for_unseen_labels():
    frame = pd.DataFrame({"code": pd.Categorical(["11th", "Masters"] * 20)})
    model = quick(MLPRegressor).fit(frame, np.arange(40.0))
    with pytest.raises(ValueError, match="now holds numbers"):
        model.predict(pd.DataFrame({"code": [1, 2]}))


@pytest.mark.filterwarnings("error::sklearn_mlp_mdn.exceptions.DriftWarning")
def test_a_few_rows_are_read_as_they_are_among_many():
    columns, y = messy_columns()
    model = quick(MLPRegressor, max_iter=1).fit(pd.DataFrame(columns), y)
    columns["text"][:3] = "pink", " RED", "n/a"
    expected = model.predict(pd.DataFrame(columns))
    for frame in (pd.DataFrame(columns), *every_kind_of_frame(columns)):
        assert_allclose(model.predict(frame[:12]), expected[:12], rtol=1e-12)
        rows = [model.predict(frame[i : i + 1])[0] for i in range(12)]
        assert_allclose(rows, expected[:12], rtol=1e-12)


def test_the_values_of_an_arrow_dictionary_are_labels_even_if_they_are_numbers():
    zips = [None, 30, 10, 20] * 25
    y = np.tile([5.0, 0, 0, 9], 25) + np.random.default_rng(0).normal(size=100)
    frame = pd.DataFrame({"zip": pd.Categorical(zips)})
    expected = quick(MLPRegressor).fit(frame, y).predict(frame)
    arrow = pa.table({"zip": pa.array(zips).dictionary_encode()})
    for X in arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype):
        assert_array_equal(quick(MLPRegressor).fit(X, y).predict(X), expected)


@pytest.mark.parametrize(
    ("convert", "remedy"),
    [
        (lambda X: X.to_dict("list"), r"a dict.*pandas\.DataFrame\(X\)"),
        (lambda X: X.to_dict("records"), r"list of dicts.*pandas\.DataFrame\(X\)"),
        (lambda X: X.to_records(), r"structured.*pandas\.DataFrame\(X\)"),
        (lambda X: pl.from_pandas(X).lazy(), r"LazyFrame.*X\.collect\(\)"),
        (lambda X: dd.from_pandas(X, 2), r"Dask.*X\.compute\(\).*partial_fit"),
    ],
)
def test_what_is_not_yet_a_table_is_refused_with_the_conversion(convert, remedy):
    X, y = table(MLPRegressor)
    X = pd.DataFrame(X, columns=list("abc"))
    model = quick(MLPRegressor, max_iter=1).fit(X, y)
    for call in (lambda X: model.fit(X, y), model.predict):
        with pytest.raises(TypeError, match=remedy):
            call(convert(X))


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match=r"limit of 2,097,152.*TruncatedSVD"):
        MLPRegressor().fit(sparse.csr_array((50, 2**24)), np.arange(50))


@pytest.mark.parametrize("cls", [MLPRegressor, MLPClassifier])
def test_integers_of_128_bits_are_read(cls):
    X, y = table(MLPClassifier)
    X = pl.DataFrame({"k": [None, *(3 * X[1:, 0]).astype(int).tolist()], "x": X[:, 1]})
    expected = quick(cls, max_iter=1).fit(X, y).predict(X)
    X, y = X.cast({"k": pl.Int128}), pl.Series(y, dtype=pl.Int128)
    model = quick(cls, max_iter=1).fit(X, y)
    assert_array_equal(model.predict(X), expected)
    assert_allclose(model.predict(X[:2]), expected[:2])
    assert_array_equal(as_array(pl.DataFrame({"a": y, "b": y})).T, [y.to_list()] * 2)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_names_are_checked_where_scikit_learn_cannot_see_them(make, monkeypatch):
    monkeypatch.setattr(sklearn.utils.validation, "_get_feature_names", lambda X: None)
    X, y = table(MLPRegressor)
    a, b, _ = X.T
    model = quick(MLPRegressor, max_iter=1).fit(make({"a": a, "b": b}), y)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    for columns, message in [
        ({"b": b, "a": a}, "same order"),
        ({"a": a, "c": b}, "unseen at fit time:\n- c\n.*now missing:\n- b"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(make(columns))


@pytest.mark.parametrize(
    "weights", [{True: 3, False: 1}, {np.False_: 2.5}, {0: 1, 1: 3}, "balanced"]
)
def test_class_weights_survive_saving(weights):
    X, y = table(MLPRegressor)
    model = quick(MLPClassifier, class_weight=weights, max_iter=1).fit(X, y > 0)
    saved = skops.io.dumps(model)
    for loaded in (
        skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)),
        pickle.loads(pickle.dumps(model)),
    ):
        assert repr(loaded.class_weight) == repr(model.class_weight) == repr(weights)
        assert vars(loaded).keys() == vars(model).keys()
