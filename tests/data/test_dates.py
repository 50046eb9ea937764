"""Columns of dates and durations."""

import io
import pickle
import warnings
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from matplotlib.dates import num2date
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_mlp_mdn
from sklearn_mlp_mdn import HeteroscedasticRegressor, MLPRegressor, inspection
from sklearn_mlp_mdn._data.dates import cycle_inputs
from sklearn_mlp_mdn.exceptions import DriftWarning
from sklearn_mlp_mdn.plotting import EffectDisplay
from tests.helpers import ESTIMATORS, quick, short_fits

STRICT = [f"error::sklearn_mlp_mdn.exceptions.{k}Warning" for k in ("Data", "Drift")]
pytestmark = [short_fits, pytest.mark.filterwarnings(*STRICT)]
zones = pytest.mark.parametrize("zone", [None, "UTC", "Europe/Berlin", "-03:00"])


def readings(zone=None, n=300, freq="7h"):
    """Return a frame with a date that has gaps and a number, and a daily cycle."""
    rng = np.random.default_rng(0)
    when = pd.Series(pd.date_range("2024-02-01", periods=n, freq=freq, tz=zone))
    X = pd.DataFrame({"when": when.mask(when.index % 50 == 3), "x": rng.normal(size=n)})
    return X, (np.sin(when.dt.hour / 4) + X["x"] + rng.normal(0, 0.1, n)).to_numpy()


def brief(X, y, **parameters):
    return quick(MLPRegressor, **{"max_iter": 2} | parameters).fit(X, y)


def typed_forms(X):
    return [
        X.assign(when=X["when"].dt.as_unit("s")),
        X.astype({"when": object}),
        pl.from_pandas(X),
        pa.table(X),
        pa.table(X).to_pandas(types_mapper=pd.ArrowDtype),
    ]


def text_forms(X):
    iso = X["when"].map(pd.Timestamp.isoformat, na_action="ignore")
    return [
        X.assign(when=iso),
        X.astype({"when": str}),
        pd.read_csv(io.StringIO(X.to_csv(index=False)), float_precision="round_trip"),
        pl.from_pandas(X.assign(when=iso.astype("string"))),
    ]


def n_cycles(X, **parameters):
    """Count the cycles of one column with no gaps. Each has two or three inputs."""
    model = brief(X, np.arange(len(X)) % 7.0, hidden_layer_sizes=(), **parameters)
    return np.ceil((model.hidden_features(X).shape[1] - 1) / 3)


@zones
def test_every_form_of_a_date_predicts_the_same(zone):
    X, y = readings(zone)
    model = brief(X, y)
    expected = model.predict(X)
    assert model.feature_names_in_.tolist() == ["when", "x"]
    coded = (
        X.astype({"when": "category"}),
        text_forms(X)[0].astype({"when": "category"}),
    )
    for other in (*typed_forms(X), *text_forms(X), *coded):
        assert_array_equal(model.predict(other), expected)
        for i in (0, 3, 299):
            assert_allclose(model.predict(other[i : i + 1]), expected[i])


@zones
def test_every_form_of_a_date_gives_the_same_model(zone):
    X, y = readings(zone)
    expected = brief(X, y).predict(X)
    # Text has an offset, but not the rules of daylight saving time.
    for other in typed_forms(X) + text_forms(X) * (zone != "Europe/Berlin"):
        assert_array_equal(brief(other, y).predict(X), expected)


def test_days_and_months_in_arrays_and_lists():
    days = np.arange("1960-01", "1975-01", dtype="M8[M]")[:, None]
    y, whole = np.sin(np.arange(len(days))), days.astype("M8[D]")
    expected = brief(days, y).predict(days)
    frame = pl.DataFrame({"day": whole[:, 0]})
    for X in (
        whole.astype("M8[ns]"),
        whole.tolist(),
        whole.astype(str),
        days.astype(str),
        np.fromiter(whole.flat, object)[:, None],
        frame,
        frame.to_arrow(),
        frame.to_pandas(use_pyarrow_extension_array=True),
        pd.DataFrame({"day": pd.period_range("1960-01", periods=len(y), freq="M")}),
    ):
        model = brief(X, y)
        assert_array_equal(model.predict(X), expected)
        assert_allclose(model.predict(X[:1]), expected[:1])


@pytest.mark.parametrize("as_text", [False, True])
@zones
def test_the_same_instant_in_another_zone_predicts_the_same(zone, as_text):
    X, y = readings(zone)
    model = brief(text_forms(X)[0] if as_text else X, y)
    aware = X["when"] if zone else X["when"].dt.tz_localize("UTC")
    moved = X.assign(when=aware.dt.tz_convert("America/New_York"))
    for other in (moved, *typed_forms(moved), *text_forms(moved)):
        assert_array_equal(model.predict(other), model.predict(X))


def test_cycles_follow_wall_time_across_daylight_saving():
    X, y = readings("Europe/Berlin")
    naive = X.assign(when=X["when"].dt.tz_localize(None))
    expected = brief(naive, y).predict(naive)
    assert_array_equal(brief(X, y).predict(X), expected)
    assert_array_equal(brief(X, y).predict(naive), expected)


def test_the_inputs_of_cycles_keep_their_saved_meaning():
    monday_morning = np.datetime64("2024-01-01T06:00", "s").astype(float)
    phases = np.array([0.25, 0, 19_726 % 365.2425 / 365.2425])
    waves = [np.sqrt(2) * wave(2 * np.pi * phases) for wave in (np.sin, np.cos)]
    expected = np.column_stack([*waves, np.sqrt(12) * (phases - 0.5)]).ravel()
    inputs = cycle_inputs(np.array([[monday_morning], [np.nan]]), np.arange(9))
    assert_allclose(inputs, [expected, np.zeros(9)], atol=1e-12)


@pytest.mark.parametrize(
    ("freq", "n", "expected"),
    [
        ("min", 100, 0),
        ("h", 100, 1),
        ("h", 200, 2),
        ("11h", 800, 3),
        ("D", 100, 1),
        ("B", 300, 2),
        ("W", 100, 1),
        ("MS", 100, 1),
        ("YS", 100, 0),
    ],
)
def test_only_cycles_that_the_rows_resolve_and_span_are_used(freq, n, expected):
    when = pd.date_range("2020", periods=n, freq=freq, tz="Europe/London")
    assert n_cycles(pd.DataFrame({"when": when})) == expected


@pytest.mark.study
@pytest.mark.parametrize(("freq", "n"), [("h", 168), ("5min", 288), ("D", 365)])
def test_a_trend_over_exactly_one_cycle_goes_on(freq, n, seed):
    monday, steps = "2018-01-01", np.arange(n + n // 4)
    X = pd.DataFrame({"when": pd.date_range(monday, periods=len(steps), freq=freq)})
    truth = 50 + 20 * steps / n
    y = np.random.default_rng(seed).normal(truth)
    model = MLPRegressor(random_state=seed).fit(X[:n], y[:n])
    assert abs(np.mean(model.predict(X[n:]) - truth[n:])) < 1


@pytest.mark.study
@pytest.mark.parametrize("seed", range(6))
def test_the_time_between_two_dates_is_right_across_the_end_of_a_week(seed):
    rng = np.random.default_rng(seed)
    seconds, minutes = rng.integers(30 * 86400, size=2300), rng.integers(5, 120, 2300)
    start = pd.Timestamp("2021") + pd.to_timedelta(seconds, "s")
    X = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(minutes, "min")})
    y = rng.normal(0.3 * minutes)
    model = MLPRegressor(random_state=seed).fit(X[:300], y[:300])
    assert np.abs(model.predict(X[300:]) - 0.3 * minutes[300:]).max() < 3


def test_a_constrained_date_has_no_cycles():
    X, y = readings()
    model = brief(X, y, monotonic_cst={"when": 1})
    grid = pd.DataFrame({"when": pd.date_range("2024-02", "2024-06", freq="h"), "x": 0})
    assert (np.diff(model.predict(grid)) >= -1e-9).all()


def test_a_placeholder_date_does_not_erase_the_column():
    when = np.arange("2020-01-01", "2021-02-01", dtype="M8[D]")
    y = np.arange(len(when)) / 100
    when[::10], y[::10] = "9999-12-31", 0
    X = pl.DataFrame({"when": when})
    assert r2_score(y, brief(X, y, max_iter=30).predict(X)) > 0.9


def test_durations_are_numbers_of_seconds():
    X, y = readings()
    spans = X.assign(when=X["when"] - X["when"][0])
    seconds = spans.assign(when=spans["when"].dt.total_seconds())
    expected = brief(seconds, y).predict(seconds)
    for other in (spans, *typed_forms(spans)):
        model = brief(other, y)
        assert_array_equal(model.predict(other), expected)
        assert_allclose(model.predict(other[3:5]), expected[3:5])
    array = spans[["when"]].to_numpy()
    model = brief(array, y)
    assert_allclose(model.predict(array[:2]), model.predict([[0], [7 * 3600]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"when": "3/11/21"},
            r"'when' of X held dates.*'3/11/21'.*pandas\.to_datetime",
        ),
        ({"when": 1.7e9}, "'when' of X now holds numbers"),
        ({"x": pd.Timestamp("2024")}, "'x' of X now holds dates"),
        ({"x": "2024-03-01"}, "'x' of X held numbers"),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 30])
def test_a_retyped_column_is_refused(change, message, n_rows):
    X, y = readings()
    with pytest.raises(ValueError, match=message):
        brief(X, y).predict(X[:n_rows].assign(**change))


def test_every_spelling_of_a_missing_date_is_a_gap():
    X, y = readings("Europe/Berlin")
    model = brief(X, y)
    for gap in (None, np.nan, pd.NaT, pd.NA, "", "NA", "NaT"):
        assert_allclose(model.predict(X[3:4].assign(when=gap)), model.predict(X)[3])


@pytest.mark.parametrize("dead", [pd.NaT, pd.Timestamp("2024"), "2024-01-01"])
def test_a_constant_date_has_no_effect(dead):
    X, y = readings()
    model = brief(X.assign(when=dead), y)
    for later in (X["when"], "soon", 3):
        assert_array_equal(model.predict(X.assign(when=later)), model.predict(X))


def test_a_date_is_no_exposure():
    model = HeteroscedasticRegressor(family="poisson", exposure_column="when")
    with pytest.raises(ValueError, match="'when' holds text, categories or dates"):
        model.fit(readings()[0], np.arange(300) % 5)


def test_a_forecast_is_no_drift_but_another_century_is():
    X, y = readings(n=900)
    y = y + np.arange(900) / 100
    model = MLPRegressor(random_state=0).fit(X[:600], y[:600])
    later = X[600:].dropna()
    assert r2_score(y[later.index], model.predict(later)) > 0.8
    model.predict(X[-2:])
    message = "range, 2024-02-01 to 2024-07-24T17:00, .*such as 1924-02-01"
    with pytest.warns(DriftWarning, match=message):
        model.predict(X.assign(when=X["when"] - pd.DateOffset(years=100)))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_dates_in_validation_warm_starts_and_saved_models(cls):
    X, y = readings("Europe/Berlin")
    y, text = y > 0 if cls is ESTIMATORS[-1] else y, text_forms(X)[0]
    model = quick(cls, max_iter=2, warm_start=True)
    model.fit(X[:240], y[:240], X_val=text[240:], y_val=y[240:])
    model.fit(text, y).partial_fit(pl.from_pandas(X), y)
    saved = skops.io.dumps(model)
    for loaded in (
        skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_array_equal(loaded.predict(text), model.predict(X))


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("first", [1, 10])
def test_a_stream_learns_cycles_that_its_first_chunk_does_not_span(first, standardize):
    X, y = readings(n=3000, freq="h")
    model = quick(MLPRegressor, standardize=standardize, learning_rate_init=0.01)
    model.partial_fit(X[:first], y[:first])
    for rows in np.random.default_rng(0).integers(3000, size=(30, 400)):
        model.partial_fit(X.iloc[rows], y[rows])
    assert r2_score(y, model.predict(X)) > 0.93  # x alone explains two thirds.


def test_dates_pass_through_a_pipeline_in_a_search():
    X, y = readings()
    scale = make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough")
    pipeline = make_pipeline(scale.set_output(transform="pandas"), quick(MLPRegressor))
    grid = {"mlpregressor__max_iter": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(2), error_score="raise")
    assert inspection.effect(search.fit(X, y), X, "when").values.dtype.kind == "M"


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_the_effect_of_a_date_is_in_dates(zone):
    X, y = readings(zone)
    model = brief(X, y)
    assert set(inspection.summary(model).columns) == {"when", "x"}
    first = inspection.effect(model, X, "when")
    assert len(first.values) == 13
    assert "2024-02-03 01:00" in repr(first)
    wall = X["when"].dt.tz_localize(None)
    assert np.isin(first.values, wall.to_numpy()).all()
    days = [date(2024, 2, 5), date(2024, 4, 9)]
    means = [model.predict(X.assign(when=day)).mean() for day in days]
    aware = [
        datetime(2024, *day, tzinfo=ZoneInfo(zone or "UTC")) for day in [(2, 5), (4, 9)]
    ]
    text = text_forms(X)[0]
    for frame in (X, *typed_forms(X)[1:4], text):
        assert_allclose(inspection.effect(model, frame, "when").mean, first.mean)
        # Text shows instants at one offset, whatever the season.
        instants = [aware] * (frame is not text or not zone)
        for given in (days, map(str, days), pd.to_datetime(days), *instants):
            found = inspection.effect(model, frame, "when", pd.Series(given))
            assert found.values.tolist() == days
            assert_allclose(found.mean, means)
    with pytest.raises(ValueError, match="values must be dates"):
        inspection.effect(model, X, "when", [1, 2])
    ax = EffectDisplay(first).plot(Figure().subplots()).ax_
    assert [num2date(end).year for end in ax.get_xlim()] == [2024, 2024]


def test_the_effect_of_a_duration_is_in_durations():
    X, y = readings()
    X = X.assign(when=X["when"] - X["when"][0])
    for table in (X, pl.from_pandas(X), X[["when"]].to_numpy()):
        found = inspection.effect(brief(table, y), table, 0)
        assert len(found.values) == 13
        assert isinstance(found.values[0], timedelta)
    EffectDisplay(found).plot(Figure().subplots())


def test_onnx_refuses_dates_and_says_what_to_do():
    pytest.importorskip("skl2onnx")
    X, y = readings()
    for frame in (X, text_forms(X)[0]):
        with pytest.raises(TypeError, match=r"reads dates.*Replace them with numbers"):
            sklearn_mlp_mdn.to_onnx(brief(frame, y), frame)


def hourly_series(seed, shape, n=3000):
    """Return some hours of three years, two tables of their features, and a target."""
    rng = np.random.default_rng(seed)
    hours = pd.date_range("2021", periods=3 * 8760, freq="h")
    when = hours[np.sort(rng.choice(len(hours), n, replace=False))]
    hour, weekday, day = parts = np.array([when.hour, when.dayofweek, when.dayofyear])
    years = (when - when[0]).days.to_numpy() / 365
    angles = 2 * np.pi * parts / [[24], [7], [365.25]]
    if shape == "waves":
        mean = 2 * np.sin(angles[0] + 1) + np.sin(angles[1] + angles[0] / 7)
    else:
        rush = 3 * np.exp(-((hour - 8) ** 2) / 2) + 2.5 * np.exp(
            -((hour - 17.5) ** 2) / 3
        )
        weekend = 1.5 * np.exp(-((hour - 14) ** 2) / 18) - 1
        mean = np.where(weekday < 5, rush, weekend) - ((day > 200) & (day < 235))
    y = mean + 1.5 * np.cos(angles[2]) + 0.3 * years + rng.normal(0, 0.4, n)
    by_hand = [years, *parts], [years, *np.sin(angles), *np.cos(angles)]
    return pd.DataFrame({"when": when}), [np.transpose(X) for X in by_hand], y


@pytest.mark.study
@pytest.mark.parametrize("shape", ["waves", "rush hours"])
@pytest.mark.parametrize("is_forecast", [False, True])
def test_a_date_is_as_good_as_features_made_by_hand(shape, is_forecast):
    def crps(X):
        model = HeteroscedasticRegressor(random_state=seed).fit(X[~test], y[~test])
        return model.predict_dist(X[test]).crps(y[test]).mean()

    scores = []
    for seed in range(3):
        dates, by_hand, y = hourly_series(seed, shape)
        test = np.arange(len(y)) >= 0.85 * len(y)
        if not is_forecast:
            test = np.random.default_rng(seed).permutation(test)
        with warnings.catch_warnings(action="ignore", category=DriftWarning):
            others = [crps(X) for X in by_hand]
        scores.append([crps(dates), *others])
    of_dates, *others = np.mean(scores, axis=0)
    assert of_dates < 1.05 * min(others)
