"""What each option does on the real tables that it is meant for."""

import warnings
from functools import partial

from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from benchmarks.data import Split, careful_preprocessing
from benchmarks.harness import parse_options, print_table, run_on_splits
from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    metrics,
    predict_dist,
)


def with_and_without_preprocessing(model: object) -> dict:
    return {
        "as read": model,
        "ColumnTransformer": make_pipeline(careful_preprocessing(), model),
    }


COVARIANCES = {
    f"{name}, {kind}": model(covariance_type=kind)
    for name, model in {
        "Heteroscedastic": HeteroscedasticRegressor,
        "MDN": MDNRegressor,
    }.items()
    for kind in ("diag", "lowrank", "full")
}
# For each table: the models to compare, and on how many of its splits.
STUDIES = {
    "adult": (with_and_without_preprocessing(MLPClassifier()), 3),
    "california_housing": (with_and_without_preprocessing(MDNRegressor()), 3),
    "enb": (COVARIANCES, 5),
    "jura": (COVARIANCES, 5),
    "wine": (
        {
            f"K={k}": MDNRegressor(n_components=k, target_resolution=1)
            for k in range(1, 11)
        },
        3,
    ),
    "bike_hourly": (
        {
            "rounded": MDNRegressor(target_resolution=1),
            "rounded, log": MDNRegressor(target_resolution=1, target_transform="log"),
        },
        1,
    ),
    "speedflow": ({"MDN": MDNRegressor()}, 3),
}


def evaluate(models: dict, name: str, seed: int, split: Split) -> dict:
    X, y, X_test, y_test = split
    model = clone(models[name])
    seeds = {key: seed for key in model.get_params() if key.endswith("random_state")}
    result = {"NLL": -model.set_params(**seeds).fit(X, y).score(X_test, y_test)}
    if y.ndim == 1 and not hasattr(model, "predict_proba"):
        dist = predict_dist(model, X_test)
        result["CRPS"] = metrics.crps(y_test, dist)
        result["90% region covers"] = 100 * dist.hdr(0.9).contains(y_test).mean()
    return result


def main() -> None:
    options = parse_options(__doc__, list(STUDIES))
    warnings.filterwarnings("ignore", "Components have collapsed")
    for dataset in options.datasets:
        models, n_splits = STUDIES[dataset]
        records = run_on_splits(
            options, "options", partial(evaluate, models), [dataset], models, n_splits
        )
        print_table(records, "NLL", ".3f")
        print_table(records, "CRPS", ".4g")
        print_table(records, "90% region covers", ".1f")


if __name__ == "__main__":
    main()
