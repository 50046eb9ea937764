"""What copies of rows do to the defaults, on the suite's first split of each table."""

import warnings

import numpy as np
import pandas as pd

from benchmarks.data import SUITE, Split
from benchmarks.harness import parse_options, run_on_splits
from benchmarks.suite import EVALUATE

TRIALS = ("once", "bootstrap", "four times")
MODELS = {
    "regression": ("MDN", "coverage"),
    "classification": ("MLPClassifier", "log loss"),
}


def resampled(trial: str, split: Split) -> Split:
    """Every trial trains on the same distinct rows: those of one bootstrap sample."""
    X, y, *test = split
    drawn = np.random.default_rng(0).integers(len(y), size=len(y))
    rows = {
        "once": np.unique(drawn),
        "bootstrap": drawn,
        "four times": np.tile(np.unique(drawn), 4),
    }[trial]
    return X.iloc[rows], y[rows], *test


def main() -> None:
    options = parse_options(__doc__, list(SUITE.index))
    warnings.simplefilter("ignore")
    means = {}
    for task, (model, metric) in MODELS.items():

        def evaluate(
            trial: str, seed: int, split: Split, task=task, model=model
        ) -> dict:
            return EVALUATE[task](model, seed, resampled(trial, split))

        if datasets := [name for name in options.datasets if SUITE.task[name] == task]:
            records = run_on_splits(options, "copies", evaluate, datasets, TRIALS, 1)
            means[f"{model}, {metric}"] = records.groupby("model", sort=False)[
                metric
            ].mean()
    print(pd.DataFrame(means).T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
