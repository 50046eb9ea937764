"""Regression quality and fit time, beside other libraries and an earlier version."""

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
)
from benchmarks.regression_peers import GAUSSIAN_PEERS, quantile_forest
from benchmarks.suite import build, evaluate_peer, evaluate_regressor

OURS = "MDN", "MDN x5", "Heteroscedastic", "MLP"
PEERS = GAUSSIAN_PEERS | {"quantile-forest": quantile_forest}


def evaluate(name: str, seed: int, split: Split) -> dict:
    arrays = tuple(np.asarray(part, dtype=float) for part in split)
    if name in PEERS:
        return evaluate_peer(PEERS[name], seed, arrays)
    return evaluate_regressor(build("regression", name, seed), arrays)


def main() -> None:
    parser = make_parser(__doc__, [*UCI, *SMALL_OR_WIDE], [*OURS, *PEERS])
    parser.add_argument(
        "--splits", type=int, help="use at most this many of each table"
    )
    options = parse_with_release(parser)
    warnings.filterwarnings("ignore", "Components have collapsed")
    if not (models := chosen_models(options, OURS, PEERS)):
        parser.error("--released runs only our estimators, and --models names none")
    run_on_splits(
        options, "regression", evaluate, models=models, n_splits=options.splits
    )
    records = Store(options, "regression").select(
        dataset=options.datasets, model=models + [RELEASED + name for name in models]
    )
    if options.splits:
        records = records[records.split < options.splits]
    # On wine's integer target, a narrow peak can make the NLL arbitrarily low.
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
