"""The suite's regressions with a region left out: do the predictions allow for it?

A "gap" is the middle third of the most telling number, after Foong et al. (2019,
arXiv:1906.11537). A "cluster" is the one of five, by k-means, that is nearest to a
fifth of the rows. A random fifth of the remaining rows is held out too, as "familiar".
A split fails if 90% intervals cover under 75% of its rows.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.preprocessing import scale

from benchmarks.data import SUITE
from benchmarks.harness import RELEASED, Store, make_parser, parse_with_release, threads

N_ROWS = 700


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a table's first rows as standardised numbers."""
    table = pd.read_csv(folder / "suite" / "regression" / f"{name}.csv", nrows=N_ROWS)
    numbers = pd.get_dummies(table.iloc[:, :-1], dtype=float)
    numbers = numbers.fillna(numbers.median()).loc[:, numbers.nunique() > 1]
    return scale(numbers), scale(table.iloc[:, -1])


def regions(X: np.ndarray, y: np.ndarray) -> dict[str, np.ndarray]:
    """Mark the rows to leave out. A wide table, or one of few values, has none."""
    is_number = pd.DataFrame(X).nunique().to_numpy() > 8
    if X.shape[1] > 60 or not is_number.any():
        return {}
    forest = ExtraTreesRegressor(30, random_state=0).fit(X, y)
    order = X[:, np.argmax(forest.feature_importances_ * is_number)].argsort()
    labels = KMeans(5, n_init=2, random_state=0).fit_predict(X.clip(-3, 3))
    return {
        "gap": np.isin(np.arange(len(y)), np.array_split(order, 3)[1]),
        "cluster": labels == np.abs(np.bincount(labels) - len(y) / 5).argmin(),
    }


def measure(X: np.ndarray, y: np.ndarray, is_left_out: np.ndarray) -> dict:
    import sklearn_mlp_mdn as package  # Not before --released has chosen its source.

    is_familiar = (np.random.default_rng(0).random(len(y)) < 0.2) & ~is_left_out
    trains, result = ~(is_left_out | is_familiar), {}
    model = package.MDNRegressor(target_support="real", random_state=0).fit(
        X[trains], y[trains]
    )
    for name, rows in ("left out", is_left_out), ("familiar", is_familiar):
        dist = model.predict_dist(X[rows])
        result[name] = {
            "cover": package.metrics.interval_coverage(y[rows], dist),
            "NLL": package.metrics.negative_log_likelihood(y[rows], dist),
            "log CRPS": np.log(package.metrics.crps(y[rows], dist)),
        }
        if hasattr(package, "inspection"):
            ranks = package.inspection.unfamiliarity(model, X[rows])
            result[name]["unfamiliar"] = np.mean(ranks > 0.95)
    return result


def main() -> None:
    options = parse_with_release(
        make_parser(__doc__, [*SUITE.index[SUITE.task == "regression"]])
    )
    store, model = (
        Store(options, "unfamiliar"),
        RELEASED * bool(options.released) + "MDN",
    )
    warnings.simplefilter("ignore")
    for name in options.datasets[: 2 if options.quick else None]:
        X, y = load(options.data, name)
        with threads(1):
            for region, rows in regions(X, y).items():
                store.measure(
                    {"dataset": name, "region": region, "model": model},
                    measure,
                    X,
                    y,
                    rows,
                )
    found = pd.DataFrame(
        record[rows] | {"rows": rows, "model": record["model"]}
        for record in store.matching({})
        for rows in ("left out", "familiar")
    )
    groups = found.assign(fails=found.cover < 0.75).groupby(["rows", "model"])
    means = groups.mean().assign(fails=groups.fails.sum(), splits=groups.size())
    print(
        means.assign(CRPS=np.exp(means.pop("log CRPS")))
        .drop(columns="log CRPS", errors="ignore")
        .to_markdown(floatfmt=".3f")
    )


if __name__ == "__main__":
    main()
