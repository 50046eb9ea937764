"""The defaults on 36 tables of many kinds, beside other libraries.

``python -m benchmarks.suite_tables`` builds the tables. To compare with an earlier
version, run this first with ``--released`` and the folder of its checkout.
A ± is the standard error over seeds, which change the fits and not the splits.
The time to predict is that of the test rows' 90% intervals, or their probabilities.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.data import SUITE, Split, choosing_half
from benchmarks.harness import (
    RELEASED,
    Store,
    chosen_models,
    chosen_seeds,
    make_parser,
    parse_with_release,
    run_on_splits,
    with_error,
)
from benchmarks.regression_peers import LEVELS
from benchmarks.suite_peers import CLASSIFIERS, REGRESSORS

SEEDS = 0, 1, 2
# Name: the estimator's class, and its parameters.
OURS = {
    "regression": {
        "MDN": ("MDNRegressor", {}),
        "MDN x5": ("MDNRegressor", {"n_members": 5}),
        "MDN, 50 epochs": ("MDNRegressor", {"max_iter": 50}),
        "Heteroscedastic": ("HeteroscedasticRegressor", {}),
        "MLP": ("MLPRegressor", {}),
    },
    "classification": {
        "MLPClassifier": ("MLPClassifier", {}),
        "MLPClassifier x5": ("MLPClassifier", {"n_members": 5}),
    },
}
PEERS = {"regression": [*REGRESSORS], "classification": [*CLASSIFIERS]}
# The metric, and the model that it is divided by.
YARDSTICK = {
    "regression": ("CRPS", "polynomial"),
    "classification": ("log loss", "logistic regression"),
}


def build(task: str, name: str, seed: int) -> BaseEstimator:
    import sklearn_mlp_mdn  # Not before --released has chosen where it comes from.

    estimator, parameters = OURS[task][name.removeprefix(RELEASED)]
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

    # Where numba is installed, scoringrules truncates the scores of an integer y.
    y, quantiles = np.asarray(y, float), np.sort(quantiles, axis=1)
    lower, upper = (quantiles[:, np.abs(LEVELS - q).argmin()] for q in (0.05, 0.95))
    return {
        "CRPS": float(scoringrules.crps_quantile(y, quantiles, LEVELS).mean()),
        "RMSE": root_mean_squared_error(y, quantiles.mean(axis=1)),
        "coverage": 100 * np.mean((lower <= y) & (y <= upper)),
    }


def with_seconds(function: Callable, *arguments: object) -> tuple[Any, float]:
    """Return a call's result, and the processor time that it took."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def evaluate_regressor(model: BaseEstimator, split: Split) -> dict:
    X, y, X_test, y_test = split
    times = {
        "seconds": with_seconds(model.fit, X, y)[1],
        "predict seconds": with_seconds(model.predict_interval, X_test)[1],
    }
    return times | score_distribution(y_test, model.predict_dist(X_test))


def evaluate_peer(fit: Callable, seed: int, split: Split) -> dict:
    """Score a peer that predicts quantiles, or a Gaussian's mean and deviation."""
    from sklearn_mlp_mdn.distributions import GaussianMixture

    X, y, X_test, y_test = split
    predict, fit_seconds = with_seconds(fit, X, y, seed)
    prediction, predict_seconds = with_seconds(predict, X_test)
    times = {"seconds": fit_seconds, "predict seconds": predict_seconds}
    if not isinstance(prediction, tuple):
        return times | score_quantiles(y_test, prediction)
    mean, std = (part[:, None] for part in prediction)
    dist = GaussianMixture(np.ones_like(mean), mean, std)
    return times | score_distribution(y_test, dist)


def evaluate_classifier(model: BaseEstimator, split: Split) -> dict:
    X, y, X_test, y_test = split
    _, seconds = with_seconds(model.fit, X, y)
    proba, predict_seconds = with_seconds(model.predict_proba, X_test)
    return {
        "log loss": log_loss(y_test, proba, labels=model.classes_),
        "accuracy": 100 * np.mean(model.classes_[proba.argmax(axis=1)] == y_test),
        "seconds": seconds,
        "predict seconds": predict_seconds,
    }


def evaluate_regression(name: str, seed: int, split: Split) -> dict:
    if name in REGRESSORS:
        return evaluate_peer(REGRESSORS[name], seed, split)
    return evaluate_regressor(build("regression", name, seed), split)


def evaluate_classification(name: str, seed: int, split: Split) -> dict:
    if name in CLASSIFIERS:
        return evaluate_classifier(CLASSIFIERS[name](split[0], seed), split)
    return evaluate_classifier(build("classification", name, seed), split)


EVALUATE = {
    "regression": evaluate_regression,
    "classification": evaluate_classification,
}


def ratios(
    records: pd.DataFrame, metric: str, yardstick: str, by: Sequence[str] = ("dataset",)
) -> pd.DataFrame:
    """Divide each model's metric by the yardstick's on the same splits and seeds."""
    fits = ["dataset", "split", "seed"]
    values = records.pivot_table(metric, fits, "model", sort=False)
    values = values.dropna(subset=yardstick)
    reference = values.notna().mul(values[yardstick], axis=0)
    return values.groupby([*by]).sum(min_count=1) / reference.groupby([*by]).sum()


def geometric_mean(table: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(table).mean())


def ratios_with_errors(
    records: pd.DataFrame, metric: str, yardstick: str
) -> pd.DataFrame:
    """Write each table's ratios with their standard errors over seeds."""
    by_seed = ratios(records, metric, yardstick, ("dataset", "seed"))
    return ratios(records, metric, yardstick).combine(
        by_seed.groupby("dataset").sem(),
        lambda values, errors: values.combine(errors, with_error),
    )


def mean_ratio_with_error(
    records: pd.DataFrame, metric: str, yardstick: str
) -> pd.Series:
    """Write each model's geometric mean ratio with its standard error over seeds."""
    if yardstick not in set(records.model):
        return pd.Series(dtype=str)
    table = ratios(records, metric, yardstick)
    by_seed = np.log(ratios(records, metric, yardstick, ("dataset", "seed")))
    # A seed that has not reached every table yet would differ by its tables alone.
    is_complete = by_seed.groupby("seed").count() == table.count()
    errors = np.exp(by_seed.groupby("seed").mean()).where(is_complete).sem()
    return geometric_mean(table).combine(errors, with_error)


def plot(summary: pd.DataFrame, yardstick: str, path: Path) -> None:
    figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
    shown = [name for name in summary.index if "released" not in name]
    for name, row in summary.loc[list(dict.fromkeys([*shown, yardstick]))].iterrows():
        point = row["fit time"], row["all"]
        ax.scatter(*point, color="tab:blue" if name in OURS["regression"] else "gray")
        offset = {"MDN": (-20, -4), "MDN x5": (0, -14)}.get(name, (0, 6))  # Crowded.
        ax.annotate(name, point, offset, textcoords="offset points", ha="center")
    ax.set_xscale("log")
    ax.margins(0.15, 0.1)
    ax.set_xlabel(f"Fit time over that of the {yardstick}")
    ax.set_ylabel(f"CRPS over that of the {yardstick}")
    figure.savefig(path, dpi=110)


def report(task: str, records: pd.DataFrame, folder: Path, yardstick: str) -> None:
    metric, _ = YARDSTICK[task]
    if yardstick not in set(records.model):
        yardstick = records.model.iloc[0]
    table = ratios(records, metric, yardstick)
    half = choosing_half(task)
    chosen_on = records.dataset.isin(half)
    summary = {
        "all": mean_ratio_with_error(records, metric, yardstick),
        "choosing half": mean_ratio_with_error(records[chosen_on], metric, yardstick),
        "other half": mean_ratio_with_error(records[~chosen_on], metric, yardstick),
        "median": table.median().map("{:.3f}".format),
        "worst": table.max().map("{:.3f}".format),
        "fit time": mean_ratio_with_error(records, "seconds", yardstick),
        "fits": records.model.value_counts(),
    }
    for column in records.columns.intersection(["seconds", "predict seconds"]):
        by_table = records.pivot_table(column, "dataset", "model")
        summary[column] = geometric_mean(by_table).map("{:.2g}".format)
    if "coverage" in records:
        summary["coverage"] = records.groupby("model").coverage.mean().round(1)
    cells = ratios_with_errors(records, metric, yardstick)
    cells.index += np.where(cells.index.isin(half), "*", "")
    print(f"\n{metric} over that of {yardstick}; * marks the choosing half.")
    for shown in pd.DataFrame(summary, table.columns).fillna(""), cells[table.columns]:
        print(f"\n{shown.to_markdown(disable_numparse=True)}")
    if task == "regression":
        seconds = ratios(records, "seconds", yardstick)
        points = {"all": geometric_mean(table), "fit time": geometric_mean(seconds)}
        plot(pd.DataFrame(points), yardstick, folder / "quality_time.png")


def parse_options() -> argparse.Namespace:
    models = [name for task in OURS for name in (*OURS[task], *PEERS[task])]
    models = list(dict.fromkeys(models))
    return parse_with_release(make_parser(__doc__, list(SUITE.index), models, SEEDS))


def main() -> None:
    options = parse_options()
    warnings.filterwarnings("ignore", "Training reached max_iter")
    warnings.filterwarnings("ignore", "Stochastic Optimizer: Maximum iterations")
    for task, evaluate in EVALUATE.items():
        datasets = [name for name in options.datasets if SUITE.task[name] == task]
        models = chosen_models(options, OURS[task], PEERS[task])
        if datasets and models:
            run_on_splits(options, f"suite-{task}", evaluate, datasets, models)
            store = Store(options, f"suite-{task}")
            records = store.select(dataset=datasets, seed=chosen_seeds(options))
            releases = sorted({m for m in records.model if m.startswith(RELEASED)})
            for yardstick in *releases[:1], YARDSTICK[task][1]:
                report(task, records, options.results, yardstick)


if __name__ == "__main__":
    main()
