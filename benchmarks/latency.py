"""The time to predict one row: of a wide frame with text, and of an array."""

import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

from benchmarks.harness import Store, parse_options, threads
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, MLPRegressor

N_ROWS, N_NUMBERS, N_TEXTS = 1000, 60, 20


def microseconds(calls: dict[str, Callable[[], object]], rounds: int) -> dict:
    """Time 50 calls of each in turn, and keep each one's quickest round."""
    best = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.process_time()
            for _ in range(50):
                call()
            best[name] = min(best[name], (time.process_time() - start) / 50 * 1e6)
    return best


def wide_frame() -> tuple[pd.DataFrame, np.ndarray]:
    """Every fourth column is text, with eight labels."""
    rng = np.random.default_rng(0)
    columns = {
        f"x{j}": rng.normal(size=N_ROWS)
        if j % 4
        else rng.choice([f"label {k}" for k in range(8)], N_ROWS)
        for j in range(N_NUMBERS + N_TEXTS)
    }
    y = columns["x1"] + (columns["x0"] == "label 0") + rng.normal(0, 0.5, N_ROWS)
    return pd.DataFrame(columns), y


def compare(rounds: int) -> dict:
    X, y = wide_frame()
    text = X.columns[::4].tolist()
    options = {"cat_features": text, "verbose": 0, "allow_writing_files": False}
    options |= {"iterations": 200, "thread_count": 1}
    cat = CatBoostRegressor(**options).fit(X, y)
    cat_classifier = CatBoostClassifier(**options).fit(X, y > 0)
    array = X.drop(columns=text).to_numpy()[:, :10]
    mlp = neural_network.MLPRegressor(hidden_layer_sizes=(128, 128), max_iter=20)
    mlp.fit(array, y)
    rows = {
        "pandas": X[:1],
        "pandas, from a dict": pd.DataFrame([X.iloc[0].to_dict()]),
        "pandas, categorical": X.astype(dict.fromkeys(text, "category"))[:1],
        "polars": pl.from_pandas(X[:1]),
    }
    pairs = {}
    for kind in MLPRegressor, MDNRegressor:
        model = kind(max_iter=20).fit(X, y)
        for name, row in rows.items():
            pairs[f"{kind.__name__}, {name} / CatBoost"] = (
                model.predict,
                cat.predict,
                row,
            )
        own = kind(max_iter=20).fit(array, y).predict
        pairs[f"{kind.__name__}, array / scikit-learn"] = own, mlp.predict, array[:1]
    own = MLPClassifier(max_iter=20).fit(X, y > 0).predict_proba
    pairs["MLPClassifier, pandas / CatBoost"] = own, cat_classifier.predict_proba, X[:1]

    def pair(own: Callable, peer: Callable, row: object) -> dict:
        calls = {"ours, µs": lambda: own(row), "peer, µs": lambda: peer(row)}
        times = microseconds(calls, rounds)
        return times | {"ratio": times["ours, µs"] / times["peer, µs"]}

    return {"times": {name: pair(*parts) for name, parts in pairs.items()}}


def main() -> None:
    options = parse_options(__doc__)
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threads(1):
        rounds = 3 if options.quick else 15
        record = Store(options, "latency").measure({}, compare, rounds)
    print(pd.DataFrame(record["times"]).T.to_markdown(floatfmt=".3g"))


if __name__ == "__main__":
    main()
