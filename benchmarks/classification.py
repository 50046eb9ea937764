"""Classification quality and fit time, beside scikit-learn's classifiers."""

import warnings

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

from benchmarks.data import (
    CLASSIFICATION,
    MORE_CLASSIFICATION,
    Split,
    careful_preprocessing,
)
from benchmarks.harness import (
    parse_options,
    print_geometric_means,
    print_table,
    run_on_splits,
    timed,
)
from sklearn_mlp_mdn import MLPClassifier
from sklearn_mlp_mdn.metrics import expected_calibration_error

OURS = {
    "MLPClassifier": MLPClassifier(),
    "MLPClassifier x5": MLPClassifier(n_members=5),
}
PEERS = {
    "sklearn-MLP": neural_network.MLPClassifier(),
    "sklearn-MLP stopped": neural_network.MLPClassifier(
        (128, 128), early_stopping=True
    ),
    "HistGradientBoosting": HistGradientBoostingClassifier(),
}


def build(name: str, seed: int, multilabel: bool) -> BaseEstimator:
    model = (OURS | PEERS)[name].set_params(random_state=seed)
    if multilabel and name == "HistGradientBoosting":
        model = OneVsRestClassifier(model)
    return model if name in OURS else make_pipeline(careful_preprocessing(), model)


def evaluate(name: str, seed: int, split: Split) -> dict:
    X, y, X_test, y_test = split
    if y.ndim == 1:  # scikit-learn's MLP cannot stop early on string labels.
        classes, y = np.unique(y, return_inverse=True)
        y_test = np.searchsorted(classes, y_test)
    model = build(name, seed, y.ndim == 2)
    seconds = timed(lambda: model.fit(X, y))
    proba = model.predict_proba(X_test)
    pair = (y_test.ravel(), proba.ravel()) if y.ndim == 2 else (y_test, proba)
    return {
        "log loss": log_loss(*pair),
        "accuracy": 100 * np.mean(model.predict(X_test) == y_test),
        "calibration error": expected_calibration_error(y_test, proba),
        "seconds": seconds,
    }


def main() -> None:
    options = parse_options(
        __doc__, CLASSIFICATION + MORE_CLASSIFICATION, [*OURS, *PEERS]
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    records = run_on_splits(options, "classification", evaluate)
    print_table(records, "log loss", ".3f")
    print_table(records, "accuracy", ".1f")
    print_table(records, "calibration error", ".3f")
    print_table(records, "seconds", ".1f")
    print_geometric_means(records[records.dataset.isin(CLASSIFICATION)], "log loss")


if __name__ == "__main__":
    main()
