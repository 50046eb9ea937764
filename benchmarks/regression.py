"""Regression quality and fit time, beside other libraries."""

import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

from benchmarks.data import SMALL_OR_WIDE, UCI, Split
from benchmarks.harness import (
    parse_options,
    print_geometric_means,
    print_table,
    run_on_splits,
    timed,
)
from benchmarks.regression_peers import GAUSSIAN_PEERS
from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPRegressor,
    metrics,
)
from sklearn_mlp_mdn.distributions import GaussianMixture

OURS = {
    "MDN": MDNRegressor(),
    "MDN x5": MDNRegressor(n_members=5),
    "Heteroscedastic": HeteroscedasticRegressor(),
    "MLP": MLPRegressor(),
}


def evaluate(name: str, seed: int, split: Split) -> dict:
    X, y, X_test, y_test = (np.asarray(part, dtype=float) for part in split)
    if name == "quantile-forest":
        import scoringrules
        from quantile_forest import RandomForestQuantileRegressor

        forest = RandomForestQuantileRegressor(max_samples_leaf=None, random_state=seed)
        seconds = timed(lambda: forest.fit(X, y))
        levels = (np.arange(200) + 0.5) / 200
        quantiles = forest.predict(X_test, quantiles=list(levels))
        crps = scoringrules.crps_quantile(y_test, quantiles, levels).mean()
        return {"CRPS": crps, "seconds": seconds}

    start = time.perf_counter()
    if name in OURS:
        model = clone(OURS[name]).set_params(random_state=seed).fit(X, y)
        seconds = time.perf_counter() - start
        dist = model.predict_dist(X_test)
    else:
        predict = GAUSSIAN_PEERS[name](X, y, seed)
        seconds = time.perf_counter() - start
        mean, std = predict(X_test)
        dist = GaussianMixture(np.ones((len(mean), 1)), mean[:, None], std[:, None])
    return {
        "NLL": metrics.negative_log_likelihood(y_test, dist),
        "CRPS": metrics.crps(y_test, dist),
        "RMSE": root_mean_squared_error(y_test, dist.mean()),
        "coverage": 100 * metrics.interval_coverage(y_test, dist),
        "seconds": seconds,
    }


def main() -> None:
    models = [*OURS, *GAUSSIAN_PEERS, "quantile-forest"]
    options = parse_options(__doc__, [*UCI, *SMALL_OR_WIDE], models)
    warnings.filterwarnings("ignore", "Components have collapsed")
    records = run_on_splits(options, "regression", evaluate)
    # On wine's integer target a spike can buy any NLL.
    print_table(records[records.dataset != "wine"], "NLL")
    print_table(records, "CRPS", ".3g")
    print_table(records, "RMSE", ".3g")
    print_table(records, "coverage", ".1f")
    print_table(records, "seconds", ".2g")
    print_geometric_means(records[records.dataset.isin(UCI)], "seconds")


if __name__ == "__main__":
    main()
