"""Regression quality and fit time, beside other libraries and an earlier version."""

import time
import warnings

import numpy as np

from benchmarks.data import SMALL_OR_WIDE, UCI, Split
from benchmarks.harness import (
    RELEASED,
    Store,
    chosen_models,
    make_parser,
    parse_with_release,
    print_changes,
    print_geometric_means,
    print_table,
    run_on_splits,
    timed,
)
from benchmarks.regression_peers import GAUSSIAN_PEERS
from benchmarks.suite import build, score_distribution

OURS = "MDN", "MDN x5", "Heteroscedastic", "MLP"
PEERS = *GAUSSIAN_PEERS, "quantile-forest"


def evaluate(name: str, seed: int, split: Split) -> dict:
    from sklearn_mlp_mdn.distributions import GaussianMixture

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
    if name.removeprefix(RELEASED) in OURS:
        model = build("regression", name, seed).fit(X, y)
        seconds = time.perf_counter() - start
        dist = model.predict_dist(X_test)
    else:
        predict = GAUSSIAN_PEERS[name](X, y, seed)
        seconds = time.perf_counter() - start
        mean, std = predict(X_test)
        dist = GaussianMixture(np.ones((len(mean), 1)), mean[:, None], std[:, None])
    return score_distribution(y_test, dist) | {"seconds": seconds}


def main() -> None:
    parser = make_parser(__doc__, [*UCI, *SMALL_OR_WIDE], [*OURS, *PEERS])
    options = parse_with_release(parser)
    warnings.filterwarnings("ignore", "Components have collapsed")
    if not (models := chosen_models(options, OURS, PEERS)):
        parser.error("--released runs only our estimators, and --models names none")
    run_on_splits(options, "regression", evaluate, models=models)
    records = Store(options, "regression").select(
        dataset=options.datasets, model=models + [RELEASED + name for name in models]
    )
    # On wine's integer target a spike can buy any NLL.
    continuous = records[records.dataset != "wine"]
    print_table(continuous, "NLL")
    print_changes(continuous, "NLL")
    for metric in "CRPS", "RMSE":
        print_table(records, metric, ".3g")
        print_changes(records, metric, ".2g")
    print_table(records, "coverage", ".1f")
    print_table(records, "seconds", ".2g")
    print_geometric_means(records[records.dataset.isin(UCI)], "seconds")


if __name__ == "__main__":
    main()
