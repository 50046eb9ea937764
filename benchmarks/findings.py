"""Do a fit's own held-out figures agree with fresh rows? On the suite's regressions.

The fresh rows are the test rows of each table's first split.
"""

import warnings

import numpy as np

from benchmarks.data import SUITE, Split
from benchmarks.harness import parse_options, run_on_splits
from sklearn_mlp_mdn import MDNRegressor, inspection, metrics


def evaluate(name: str, seed: int, split: Split) -> dict:
    X, y, X_test, y_test = split
    model = MDNRegressor(random_state=seed).fit(X, y)
    found, scores = inspection.summary(model), model.log_likelihood(X_test, y_test)
    error = scores.std() * np.sqrt(1 / len(y_test) + 1 / (0.75 * len(y)))
    gap = scores.mean() - found.held_out["model"]
    return {
        "fresh score less the summary's": gap,
        "within two standard errors": bool(abs(gap) < 2 * error),
        "summary's cover": found.coverage,
        "fresh cover": metrics.interval_coverage(y_test, model.predict_dist(X_test)),
        "above 0.95": np.mean(inspection.unfamiliarity(model, X_test) > 0.95),
    }


def main() -> None:
    options = parse_options(
        __doc__, [*SUITE.index[SUITE.task == "regression"]], ["MDN"]
    )
    warnings.simplefilter("ignore")
    records = run_on_splits(options, "findings", evaluate, n_splits=1)
    table = records.set_index("dataset").drop(columns=["model", "split"]).astype(float)
    table.loc["mean"], table.loc["median"] = table.mean(), table.median()
    print(table.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
