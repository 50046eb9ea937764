"""How far the ends of a 90% interval move from seed to seed, on small tables.

A fit has the first 300 rows of one of the suite's regressions, or three quarters of a
shorter table, and is asked about up to 300 more. The figure is the standard deviation
over seeds of an end, as a share of the interval's mean width, averaged over the rows.
"""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import SUITE
from benchmarks.harness import (
    Store,
    chosen_models,
    make_parser,
    parse_with_release,
    threads,
)
from benchmarks.suite import SEEDS, build, geometric_mean

N_ROWS = 300


def evaluate(folder: Path, dataset: str, model: str, seeds: list[int]) -> dict:
    table = pd.read_csv(folder / "suite" / "regression" / f"{dataset}.csv")
    X, y, n = table.iloc[:, :-1], table.iloc[:, -1], min(N_ROWS, 3 * len(table) // 4)
    fits = [build("regression", model, seed).fit(X[:n], y[:n]) for seed in seeds]
    ends = np.array([fit.predict_interval(X[n : n + N_ROWS]) for fit in fits])
    moves, widths = ends.std(axis=0, ddof=1).mean(axis=1), np.diff(ends).mean(axis=0)
    has_width = widths[:, 0] > 0  # A discrete interval may be a single value.
    return {"deviation": float(np.mean(moves[has_width] / widths[has_width, 0]))}


def main() -> None:
    datasets = list(SUITE.index[SUITE.task == "regression"])
    options = parse_with_release(make_parser(__doc__, datasets, ["MDN"], SEEDS))
    warnings.simplefilter("ignore")
    store, (model,) = Store(options, "steadiness"), chosen_models(options, ["MDN"])
    with threads(1):
        for dataset in options.datasets:
            key = {"dataset": dataset, "model": model}
            store.measure(key, evaluate, options.data, dataset, model, options.seeds)
    records = store.select(dataset=options.datasets)
    table = records.pivot_table("deviation", "dataset", "model")
    table.loc["mean"], table.loc["geometric mean"] = table.mean(), geometric_mean(table)
    print(table.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
