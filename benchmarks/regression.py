"""Regression quality and fit time, beside other libraries."""

import time

import numpy as np
import scoringrules
from scipy import stats
from sklearn.metrics import root_mean_squared_error

from benchmarks.data import SMALL_OR_WIDE, UCI, Split
from benchmarks.harness import parse_options, print_table, run_on_splits, timed
from benchmarks.regression_peers import GAUSSIAN_PEERS

OURS = {}


def evaluate(name: str, seed: int, split: Split) -> dict:
    X, y, X_test, y_test = (np.asarray(part, dtype=float) for part in split)
    if name == "quantile-forest":
        from quantile_forest import RandomForestQuantileRegressor

        forest = RandomForestQuantileRegressor(max_samples_leaf=None, random_state=seed)
        seconds = timed(lambda: forest.fit(X, y))
        levels = (np.arange(200) + 0.5) / 200
        quantiles = forest.predict(X_test, quantiles=list(levels))
        crps = scoringrules.crps_quantile(y_test, quantiles, levels).mean()
        return {"CRPS": crps, "seconds": seconds}

    start = time.perf_counter()
    predict = GAUSSIAN_PEERS[name](X, y, seed)
    seconds = time.perf_counter() - start
    mean, std = predict(X_test)
    return {
        "NLL": -stats.norm.logpdf(y_test, mean, std).mean(),
        "CRPS": scoringrules.crps_normal(y_test, mean, std).mean(),
        "RMSE": root_mean_squared_error(y_test, mean),
        "coverage": 100 * np.mean(abs(y_test - mean) <= stats.norm.ppf(0.95) * std),
        "seconds": seconds,
    }


def main() -> None:
    models = [*OURS, *GAUSSIAN_PEERS, "quantile-forest"]
    options = parse_options(__doc__, [*UCI, *SMALL_OR_WIDE], models)
    records = run_on_splits(options, "regression", evaluate)
    print_table(records, "NLL")
    print_table(records, "CRPS", ".3g")
    print_table(records, "RMSE", ".3g")
    print_table(records, "coverage", ".1f")
    print_table(records, "seconds")


if __name__ == "__main__":
    main()
