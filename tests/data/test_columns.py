"""Columns behave at predict as they did in training, or the user hears of it."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mapie.regression import SplitConformalRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)

from sklearn_mlp_mdn import MDNRegressor, MLPRegressor
from sklearn_mlp_mdn.exceptions import DriftWarning
from tests.helpers import quick, short_fits

STRICT = [f"error::sklearn_mlp_mdn.exceptions.{k}Warning" for k in ("Data", "Drift")]
pytestmark = [short_fits, pytest.mark.filterwarnings(*STRICT)]


def houses(seed, n=300):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(30, 200, n), rng.choice(["Ayr", "Ely", "St Ives"], n)
    y = area + 300 * (town == "Ely") + 100 * (town == "St Ives") + rng.normal(0, 5, n)
    return pd.DataFrame({"area": area, "town": town}), y


def brief(X, y, **parameters):
    return quick(MLPRegressor, **{"max_iter": 2} | parameters).fit(X, y)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.study
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("dead", [np.nan, None, 0, 7.5, "same", False])
def test_a_column_that_was_constant_has_no_effect(seed, dead, standardize):
    X, y = houses(seed)
    model = brief(X.assign(extra=dead), y, standardize=standardize)
    expected = model.predict(X.assign(extra=dead))
    model = pickle.loads(pickle.dumps(model))
    for later in (4200, -1e300, np.nan, "text", True):
        assert_array_equal(model.predict(X.assign(extra=later)), expected)
        assert_allclose(model.predict(X[:1].assign(extra=later)), expected[:1])


@pytest.mark.parametrize("dead", [np.nan, 0])
def test_a_constant_column_of_an_array_may_hold_anything_too(dead):
    X, y = houses(0)
    model = brief(np.column_stack([X["area"], np.full(300, dead)]), y)
    assert len(set(model.predict([[90, dead], [90, 4200], [90, "text"]]))) == 1


def test_a_constant_with_gaps_says_only_whether_it_is_there():
    X, y = houses(0)
    model = brief(X.assign(tick=np.where(y > 300, 1, np.nan)), y)
    one, other = (model.predict(X[:3].assign(tick=value)) for value in (1, 4200))
    assert_array_equal(one, other)
    assert (model.predict(X[:3].assign(tick=np.nan)) != one).all()


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("labels", "respelt"),
    [
        (["Ayr", "St Ives", "Stra\u00dfe"], ["AYR", "st  ives", "STRASSE"]),
        (["St Ives", "d'Or", "a-b"], ["St\u00a0Ives", "d\u2019Or", "a\u2013b"]),
        (["Ayr", "Ely", "R&D"], ["<b>Ayr</b>", "**Ely**", "R&amp;D"]),
        (["<5", "St Ives", "***"], ["&lt;5", "St\nIves\x1a", "***\x00"]),
        (["01", "02", "010"], [1, 2, 10]),
        (["01", "1.50", "X"], [1.0, 1.5, None]),
        ([3, 4, 10], ["3.0", "04", "1e1"]),
        ([True, False], ["TRUE", "false"]),
        ([True, False], [1, 0]),
        (["true", "false"], [True, False]),
        (["None", "Some"], [None, "Some"]),
        ([None, "Some"], ["NA", "Some"]),
    ],
)
def test_a_respelt_label_is_that_label(library, labels, respelt):
    X = pd.DataFrame({"code": pd.Categorical(labels * 30)})
    model = brief(X, np.random.default_rng(0).normal(size=len(X)))
    pairs = [pair for pair in zip(labels, respelt, strict=True) if pair[0] != "X"]
    for copies in (1, 20):
        before, after = map(list, zip(*pairs * copies, strict=True))
        expected = model.predict(pd.DataFrame({"code": pd.Categorical(before)}))
        assert len(set(expected.round(9))) == len(pairs)
        assert_allclose(model.predict(library.DataFrame({"code": after})), expected)


def test_labels_that_fit_told_apart_are_not_guessed_between():
    X = pd.DataFrame({"code": pd.Categorical(["Aa", "aA", "1", "01", "B"] * 20)})
    model = brief(X, np.arange(100.0) % 5)
    labels = pd.DataFrame({"code": ["Aa", "aA", "AA", "new"]})
    one, other, neither, new = model.predict(labels)
    assert one != other != neither == new
    with pytest.warns(DriftWarning, match=r"'code'.*number 1.*\['01', '1'\].*dtype="):
        model.predict(pd.DataFrame({"code": [1]}))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_file_saved_another_way_gives_the_same_predictions(read):
    clean = "size,town,lift\n1.5,Ayr,True\n,Ely,False\n20,,True\n-3,Ayr,False\n"
    messy = "size,town,lift\n 1.50 ,AYR ,TRUE\nNA,ely,FALSE\n2e1,N/A,true\n-3.0,Ayr,0\n"
    X = read(io.StringIO(clean + clean.split("\n", 1)[1] * 20))
    model = brief(X, np.random.default_rng(0).normal(size=len(X)))
    assert_allclose(model.predict(read(io.StringIO(messy))), model.predict(X[:4]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"town": None}, "'town' of X is missing.* in 100%"),
        ({"area": np.nan}, "'area' of X is missing in 100% of the rows, against 0%"),
        ({"town": lambda X: X.town.replace("Ely", "Eli")}, "'town'.*did not see"),
        ({"area": lambda X: X.area * 10.76}, "'area' of X is far outside"),
        ({"area": lambda X: X.area / 1e4}, "'area' of X is far outside"),
        ({"area": lambda X: X.area.mask(X.index == 7, 999999)}, "'area'.*999999"),
        ({"area": np.nan, "town": "Wick"}, "'area' of X.*'town' of X"),
    ],
)
def test_drift_gets_one_warning_that_names_the_columns(seed, change, message):
    model = brief(*houses(seed))
    for n_rows in (40, 300):
        with pytest.warns(DriftWarning, match=message) as caught:
            model.predict(houses(seed + 10, n_rows)[0].assign(**change))
        assert len(caught) == 1


def test_blank_lines_get_a_warning():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=[*"abc"])
    with pytest.warns(DriftWarning, match="'a' of X is missing along with every other"):
        brief(X, X["a"]).predict(X.reindex(range(101)))


def test_new_rows_like_the_old_raise_no_warning(seed):
    rng, n = np.random.default_rng(seed), 900
    X = pd.DataFrame(
        {
            "skewed": rng.lognormal(0, 2, n),
            "heavy": rng.standard_t(2, n),
            "time": np.arange(n) / 7,
            "rarely_gone": np.where(rng.random(n) < 0.003, np.nan, rng.normal(size=n)),
            "often_gone": np.where(rng.random(n) < 0.6, np.nan, rng.normal(size=n)),
            "rare_flag": rng.random(n) < 0.005,
            "some": [f"k{k}" for k in rng.zipf(2.0, n)],
            "many": [f"k{k}" for k in rng.zipf(1.2, n)],
        }
    )
    y = rng.normal(size=n)
    model = quick(MLPRegressor, max_iter=1)
    model.fit(X[:450], y[:450], X_val=X[450:520], y_val=y[450:520])
    for size in (1, 5, 30, 450):
        for start in range(450, n, max(size, 10)):
            model.predict(X[start : start + size])


def fit_behind(scaler, X, n_train, *, misses):
    """Fit on the first rows, and validate on the others."""
    y, scaled = np.sin(np.arange(len(X))), scaler.fit(X[:n_train]).transform(X)
    X_val = (X if misses else scaled)[n_train:]
    model = quick(MLPRegressor, max_iter=1, hidden_layer_sizes=(2,))
    return model.fit(scaled[:n_train], y[:n_train], X_val=X_val, y_val=y[n_train:])


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(
    ("scaler", "law", "a", "b"),
    [
        *[
            (StandardScaler(), "normal", *p)
            for p in [(100, 30), (0, 10), (5, 1), (0, 0.01)]
        ],
        *[
            (StandardScaler(), "uniform", *p)
            for p in [(0, 1), (-1, 1), (-3, 3), (0, 3), (0, 10)]
        ],
        (MinMaxScaler(), "uniform", -1, 1),
        (RobustScaler(), "lognormal", 0, 1),
    ],
)
def test_validation_rows_that_missed_the_scaler_are_refused(
    seed, width, scaler, law, a, b
):
    X = getattr(np.random.default_rng(seed), law)(a, b, (340, width))
    pipeline = make_pipeline(scaler, quick(MLPRegressor, max_iter=1))
    held = {"mlpregressor__X_val": X[240:], "mlpregressor__y_val": X[240:, 0]}
    pipeline.set_params(transform_input=None)  # Not the default in scikit-learn 1.10.
    with pytest.raises(ValueError, match=r"other units than X.*transform_input"):
        pipeline.fit(X[:240], X[:240, 0], **held)


def test_a_time_index_that_missed_the_scaler_is_refused():
    with pytest.raises(ValueError, match="other units than X"):
        fit_behind(StandardScaler(), np.arange(300.0)[:, None], 240, misses=True)


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
def test_honest_validation_rows_pass_in_silence(seed, scaler):
    rng, time = np.random.default_rng(seed), np.arange(300.0)
    shuffled = np.r_[rng.permutation(240), 240 + rng.permutation(60)]
    for column in [
        time,
        time[shuffled],
        time + rng.normal(0, 5, 300),
        time + rng.normal(0, 40, 300),
        np.exp(time / 150),
        np.sin(time / 60),
        rng.normal(size=300).cumsum(),
        rng.lognormal(0, 2, 300),
        rng.poisson(0.3, 300),
    ]:
        assert fit_behind(scaler, column[:, None], 240, misses=False).n_iter_ == 1


@pytest.mark.study
@pytest.mark.parametrize(
    ("codes", "share"), [([999999], 0.1), ([999999], 0.3), ([-9999, 998, 999], 0.6)]
)
def test_sentinels_do_not_erase_a_column(seed, codes, share):
    rng = np.random.default_rng(seed)
    count, x = rng.poisson(6, 1500).astype(float), rng.normal(size=1500)
    y = 0.5 * count + x + rng.normal(0, 0.2, 1500)
    is_coded = rng.random(1500) < share
    X = np.column_stack([np.where(is_coded, rng.choice(codes, 1500), count), x])
    model = quick(MLPRegressor, max_iter=80).fit(X[:1000], y[:1000])
    X, y, is_coded = X[1000:], y[1000:], is_coded[1000:]
    assert rmse(model, X[~is_coded], y[~is_coded]) < 0.26
    assert rmse(model, X[is_coded], 3 + X[is_coded, 1]) < 0.6  # The mean count's term.


@pytest.mark.study
@pytest.mark.parametrize("sign", [1, -1])
def test_a_value_beyond_a_recurring_far_one_is_extrapolated(sign, seed):
    rng = np.random.default_rng(seed)
    x = sign * np.r_[rng.uniform(0, 10, 280), np.full(20, 500.0)]
    model = MLPRegressor(random_state=seed).fit(x[:, None], rng.normal(x / 2))
    beyond = sign * np.array([500, 510, 550, 600])
    with pytest.warns(DriftWarning):
        model.predict(np.full((100, 1), sign * 1500))
    predicted = [model.predict([[value]])[0] for value in beyond]
    assert predicted == pytest.approx(beyond / 2, abs=5)


def test_ordinary_extremes_are_not_sentinels(seed):
    rng = np.random.default_rng(seed)
    columns = [
        rng.choice(10.0 ** np.arange(-4, 1), 500),
        rng.choice([0, 1, 2], 500),
        rng.lognormal(0, 3, 500).round(),
        np.minimum(rng.exponential(size=500), 2),
        rng.choice([0, 999], 500),
    ]
    X = np.column_stack(columns)
    model = brief(X, X[:, 0], hidden_layer_sizes=())
    assert model.hidden_features(X).shape == X.shape


@pytest.mark.parametrize(
    "form",
    ["{} kg", "{}kg", "{}.5 m\u00b2", "-{} \u00b0C", "{} km/h", "USD {}", "{} m2"],
)
def test_numbers_with_a_unit_are_refused(seed, form):
    X, y = houses(seed)
    X["weight"] = [form.format(int(area / 2)) for area in X["area"]]
    with pytest.raises(ValueError, match=r"'weight' of X .*with a unit.*categorical"):
        brief(X, y)
    assert brief(X.astype({"weight": "category"}), y).n_features_in_ == 3


@pytest.mark.parametrize(
    "labels",
    [
        ["36 months", "60 months"],
        [f"{k}th" for k in range(4, 20)],
        [f"shop {k}" for k in range(30)],
        [f"{row}{seat}" for row in range(5) for seat in "ABCDEF"],
        [f"{k}-{k + 4} years" for k in range(0, 90, 5)],
        [f"{year}Q{k}" for year in range(2005, 2020) for k in range(1, 5)],
        [f"{year} Q3" for year in range(2000, 2020)],
        [f"{year}-{year % 100 + 1:02}" for year in range(2005, 2020)],
        [f"{row}{seat}" for row in range(20) for seat in "AB"],
        ["136A", *map(str, range(99, 130))],
        ["V57", *(f"250.{k}" for k in range(20))],
    ],
)
def test_labels_with_digits_are_labels(labels):
    X, y = houses(0)
    X = X.assign(label=np.resize(labels, len(X)))
    coded = X.astype({"label": "category"})
    assert_array_equal(brief(X, y).predict(X), brief(coded, y).predict(coded))


def test_a_gap_first_met_at_predict_is_filled_with_the_median(seed):
    x = np.random.default_rng(seed).lognormal(size=(201, 1))
    model = brief(x, x[:, 0])
    assert_allclose(model.predict([[np.nan]]), model.predict([[np.median(x)]]))


def test_a_row_of_zeros_is_checked_like_any_other():
    model = brief(*houses(0))
    with (
        pytest.warns(UserWarning, match="does not have valid feature names"),
        pytest.raises(ValueError, match="now holds numbers"),
    ):
        model.predict(np.zeros((1, 2)))


def test_mapie_takes_text_through_a_pipeline():
    columns = make_column_transformer(
        (OneHotEncoder(), ["town"]), remainder=StandardScaler()
    )
    model = make_pipeline(columns, quick(MDNRegressor)).fit(*houses(0))
    mapie = SplitConformalRegressor(model, confidence_level=0.9, prefit=True)
    X, y = houses(2, 1000)
    low, high = mapie.conformalize(*houses(1, 1000)).predict_interval(X)[1][..., 0].T
    assert 0.86 < np.mean((low <= y) & (y <= high)) < 0.94


@pytest.mark.study
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_stream_learns_the_levels_that_its_dtype_declares(seed, library):
    rng, towns = np.random.default_rng(seed), ["Ayr", "Ely", "Looe", "Wick"]

    def chunk(codes):
        X = pd.DataFrame({"town": pd.Categorical.from_codes(codes, towns)})
        X["x"] = rng.normal(size=len(X))
        if library == "polars":
            X = (
                pl.from_pandas(X)
                .cast({"town": pl.String})
                .cast({"town": pl.Enum(towns)})
            )
        return X, 2.0 * codes + rng.normal(0, 0.1, len(codes))

    model = quick(MLPRegressor, learning_rate_init=0.01)
    model.partial_fit(*chunk(rng.integers(2, size=200)))
    for _ in range(25):
        model.partial_fit(*chunk(rng.integers(4, size=600)))
    assert_allclose(model.predict(chunk(np.arange(4))[0]), [0, 2, 4, 6], atol=0.5)


def test_more_training_warns_of_labels_that_it_cannot_learn():
    X, y = houses(0)
    X.loc[0, "town"] = "Lone"
    model = brief(X.assign(note=None), y, warm_start=True).fit(X.assign(note=None), y)
    model.partial_fit(X.replace({"Ayr": None}).assign(note=None), y)
    with pytest.warns(DriftWarning, match="'town' of X holds 'Wick'.*declares every"):
        model.partial_fit(X.replace("Ayr", "Wick").assign(note=None), y)
    with pytest.warns(DriftWarning, match="'note' of X holds 'sold'"):
        model.partial_fit(X.assign(note="sold"), y)


@pytest.mark.study
@pytest.mark.parametrize("size", [1, 2, 10])
def test_a_stream_scales_its_inputs_from_small_chunks(seed, size):
    rng = np.random.default_rng(seed)
    X = rng.normal([2e5, 0, 3, 0], [4e4, 1e-6, 1, 50], (120, 4))
    X[:10, 2], X[:10, 3] = np.nan, 0
    model = quick(MLPRegressor, hidden_layer_sizes=())
    for start in range(0, 120, size):
        model.partial_fit(X[start : start + size], rng.normal(size=size))
    inputs = model.hidden_features(X[10:])[:, :4]
    assert_allclose(inputs.mean(axis=0), 0, atol=0.2)
    assert_allclose(inputs.std(axis=0), 1, atol=0.2)


@pytest.mark.study
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("dead", [0.0, np.nan])
def test_a_constant_column_comes_to_life_in_more_training(first, dead):
    rng = np.random.default_rng(0)
    model = quick(MLPRegressor, learning_rate_init=0.01, max_iter=1)
    X = pd.DataFrame({"a": rng.normal(size=300), "b": dead})
    getattr(model, first)(X, X["a"])
    for _ in range(20):
        X = pd.DataFrame({"a": rng.normal(size=600), "b": rng.normal(0, 4000, 600)})
        model.partial_fit(X, y := X["a"] + X["b"] / 4000)
    assert rmse(model, X, y) < 0.25


def test_long_ids_are_matched_digit_for_digit():
    ids = [1234567890123456789 + k for k in range(3)]
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": pd.Categorical(ids * 30), "x": 0.5})
    model = brief(X, rng.normal(size=90))
    nameless = brief(X.set_axis([0, 1], axis=1), rng.normal(size=90))
    for cells in (ids, [*ids, None], ids * 9, [*ids * 9, None]):
        texts = [cell and str(cell) for cell in cells]
        expected = model.predict(pd.DataFrame({"id": texts, "x": 0.5}))
        assert len(set(expected[:3].round(9))) == 3
        whole = pd.DataFrame({"id": pd.array(cells, "Int64"), "x": 0.5})
        frames = [
            whole,
            whole.assign(id=pd.Categorical(cells, ids)),
            pl.from_pandas(whole),
            pa.table(whole),
            *([] if None in cells else [whole.astype({"id": np.int64})]),
        ]
        for frame in frames:
            assert_allclose(model.predict(frame), expected)
    rows = [[cell, 0.5] for cell in ids]
    assert_allclose(nameless.predict(rows), nameless.predict(X[:3].to_numpy(object)))
    with pytest.raises(ValueError, match=r"'id'.*too few digits.*dtype="):
        model.predict(X[:3].astype(float))


def test_one_column_of_shares_is_no_sign_of_a_scaler():
    X = np.random.default_rng(0).uniform(2, 5, (300, 3))
    X[:, 0] = np.r_[0, 1, X[2:240, 0] % 1, X[240:, 0] % 1 / 3]
    assert fit_behind(FunctionTransformer(), X, 240, misses=False).n_iter_ == 1


def test_labels_with_a_few_rows_each_are_no_drift(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"team": rng.permutation(336) % 84}).astype("category")
    model = brief(X[:224], rng.normal(size=224))
    with warnings.catch_warnings(action="error"):
        model.predict(X[224:])
    with pytest.warns(DriftWarning, match="'team'.*did not see in 100%"):
        model.predict(X.map(lambda team: team + 100).astype("category"))
