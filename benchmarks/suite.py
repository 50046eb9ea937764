"""The defaults on 36 tables of many kinds, beside other libraries.

``python -m benchmarks.suite_tables`` builds the tables. To compare with an earlier
version, run this first with ``--released`` and the folder of its checkout.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.data import SUITE, Split, choosing_half
from benchmarks.harness import Store, make_parser, run_on_splits
from benchmarks.suite_peers import CLASSIFIERS, LEVELS, REGRESSORS, realmlp

# Name: the estimator's class, and its parameters.
OURS = {
    "regression": {
        "MDN": ("MDNRegressor", {}),
        "MDN x5": ("MDNRegressor", {"n_members": 5}),
        "Heteroscedastic": ("HeteroscedasticRegressor", {}),
        "MLP": ("MLPRegressor", {}),
    },
    "classification": {
        "MLPClassifier": ("MLPClassifier", {}),
        "MLPClassifier x5": ("MLPClassifier", {"n_members": 5}),
    },
}
PEERS = {"regression": [*REGRESSORS, "RealMLP-TD"], "classification": [*CLASSIFIERS]}
# The metric, and the model that it is divided by.
YARDSTICK = {
    "regression": ("CRPS", "released MDN"),
    "classification": ("log loss", "released MLPClassifier"),
}


def build(task: str, name: str, seed: int) -> object:
    import sklearn_mlp_mdn  # Not before --released has chosen where it comes from.

    estimator, parameters = OURS[task][name.removeprefix("released ")]
    return getattr(sklearn_mlp_mdn, estimator)(random_state=seed, **parameters)


def score_distribution(y: np.ndarray, dist: object) -> dict:
    from sklearn_mlp_mdn import metrics

    return {
        "NLL": metrics.negative_log_likelihood(y, dist),
        "CRPS": metrics.crps(y, dist),
        "RMSE": root_mean_squared_error(y, dist.mean()),
        "coverage": 100 * metrics.interval_coverage(y, dist),
    }


def score_quantiles(y: np.ndarray, quantiles: np.ndarray) -> dict:
    import scoringrules

    quantiles = np.sort(quantiles, axis=1)
    lower, upper = (quantiles[:, np.abs(LEVELS - q).argmin()] for q in (0.05, 0.95))
    return {
        "CRPS": float(scoringrules.crps_quantile(y, quantiles, LEVELS).mean()),
        "RMSE": root_mean_squared_error(y, quantiles.mean(axis=1)),
        "coverage": 100 * np.mean((lower <= y) & (y <= upper)),
    }


def evaluate_regression(name: str, seed: int, split: Split) -> dict:
    from sklearn_mlp_mdn.distributions import GaussianMixture

    X, y, X_test, y_test = split
    start = time.process_time()
    if name in PEERS["regression"]:
        predict = REGRESSORS.get(name, realmlp)(X, y, seed)
    else:
        predict = build("regression", name, seed).fit(X, y).predict_dist
    result = {"seconds": time.process_time() - start}
    predicted = predict(X_test)
    if name == "RealMLP-TD":
        return result | score_quantiles(y_test, predicted)
    if name in REGRESSORS:
        mean, std = (part[:, None] for part in predicted)
        predicted = GaussianMixture(np.ones_like(mean), mean, std)
    return result | score_distribution(y_test, predicted)


def evaluate_classification(name: str, seed: int, split: Split) -> dict:
    X, y, X_test, y_test = split
    if name in CLASSIFIERS:
        model = CLASSIFIERS[name](X, seed)
    else:
        model = build("classification", name, seed)
    start = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    proba = model.predict_proba(X_test)
    return {
        "log loss": log_loss(y_test, proba, labels=model.classes_),
        "accuracy": 100 * np.mean(model.classes_[proba.argmax(axis=1)] == y_test),
        "seconds": seconds,
    }


EVALUATE = {
    "regression": evaluate_regression,
    "classification": evaluate_classification,
}


def ratios(records: pd.DataFrame, metric: str, yardstick: str) -> pd.DataFrame:
    """Divide each model's metric by the yardstick's on the same splits, by table."""
    values = records.pivot_table(metric, ["dataset", "split"], "model", sort=False)
    reference = values.notna().mul(values[yardstick], axis=0)
    return (
        values.groupby("dataset").sum(min_count=1) / reference.groupby("dataset").sum()
    )


def geometric_mean(table: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(table).mean())


def report(task: str, records: pd.DataFrame) -> None:
    metric, yardstick = YARDSTICK[task]
    if yardstick not in set(records.model):
        yardstick = records.model.iloc[0]
    table = ratios(records, metric, yardstick)
    chosen_on = table.index.isin(choosing_half(task))
    summary = {
        "all": geometric_mean(table),
        "choosing half": geometric_mean(table[chosen_on]),
        "other half": geometric_mean(table[~chosen_on]),
        "median": table.median(),
        "worst": table.max(),
        "fit time": geometric_mean(ratios(records, "seconds", yardstick)),
    }
    if "coverage" in records:
        summary["coverage"] = records.groupby("model").coverage.mean()
    table.index += np.where(chosen_on, "*", "")
    show = partial(pd.DataFrame.to_markdown, floatfmt=".3f")
    print(f"\n{metric} over that of {yardstick}; * marks the choosing half.\n")
    print(show(pd.DataFrame(summary)), show(table), sep="\n\n")


def parse_options() -> argparse.Namespace:
    models = [name for task in OURS for name in (*OURS[task], *PEERS[task])]
    parser = make_parser(__doc__, list(SUITE.index), list(dict.fromkeys(models)))
    parser.add_argument(
        "--released", type=Path, help="run only our estimators, from this checkout"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.released:
        sys.path.insert(0, str(options.released))
    warnings.filterwarnings("ignore", "Components have collapsed")
    for task, evaluate in EVALUATE.items():
        datasets = [name for name in options.datasets if SUITE.task[name] == task]
        models = [name for name in OURS[task] if name in options.models]
        if options.released:
            models = [f"released {name}" for name in models]
        else:
            models += [name for name in PEERS[task] if name in options.models]
        if datasets and models:
            run_on_splits(options, f"suite-{task}", evaluate, datasets, models)
            records = pd.DataFrame(Store(options, f"suite-{task}").records())
            report(task, records[records.dataset.isin(datasets)])


if __name__ == "__main__":
    main()
