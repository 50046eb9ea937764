"""What each rule of the recipe is worth: the defaults, with one rule off at a time.

A ± is the standard error over seeds, which change the fits and not the split.
"""

import argparse
import warnings
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.data import Split, choosing_half
from benchmarks.harness import (
    Store,
    chosen_seeds,
    parse_options,
    run_on_splits,
    with_error,
)
from benchmarks.known_truth import run_scenario
from benchmarks.known_truth_tables import KINDS, Binary, Scenario
from benchmarks.suite import (
    SEEDS,
    YARDSTICK,
    evaluate_classifier,
    evaluate_regressor,
    mean_ratio_with_error,
)
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier
from sklearn_mlp_mdn import _recipe as recipe

FACTORS = "MIXTURE_SCALE_FACTOR", "MIXTURE_TEMPERATURE", "CLASS_TEMPERATURE"
# For each row: what it replaces in the recipe, and the estimator's parameters.
RULES = {
    "defaults": ({}, {}),
    "other seeds": ({}, {"random_state": 100}),
    "the textbook network": ({}, {"feature_embedding": None}),
    "one split, no folds": ({}, {"refit": False}),
    "any real y": ({}, {"target_support": "real"}),
    "Adam, for its own number of steps": ({}, {"solver": "adam"}),
    "no curves": ({"n_curves": lambda n_continuous: 0}, {}),
    "no warp of long tails": ({"LONG_TAIL": np.inf}, {}),
    "one rate for all": ({"FREQUENCY_RATE_FACTOR": 1.0}, {}),
    "no CRPS term": ({"CRPS_WEIGHT": 0.0}, {}),
    "no dropout": ({}, {"dropout": 0.0}),
    "weight decay of 0.01": ({}, {"weight_decay": 0.01}),
    "no lasso on inputs": ({"lasso": lambda *_: 0.0}, {}),
    "correlated inputs count in full": ({"CORRELATION_ALLOWANCE": np.inf}, {}),
    "no kernel": ({"KERNEL_INPUTS": 0}, {}),
    "no blend with the regression": ({}, {"blend_regression": False}),
    "no intercept for the totals": ({"EVENT_STEPS": 0, "MAX_STRETCH": 0.0}, {}),
    "no average of weights": ({"AVERAGED_SHARE": 0.0}, {}),
    "no clipping": ({"CLIP_FACTOR": 1e6, "CLIP_RATE": 0.0}, {}),
    "no calibration": (dict.fromkeys(FACTORS, recipe.SearchRange(1.0, 1.0, 0.05)), {}),
    "full patience": ({"PATIENCE_SHARE": 1e6}, {}),
}
# The suite's choosing half, and tables for the rules that it does not call on.
GROUPS = {
    "regression": choosing_half("regression"),
    "low noise": ["yacht", "energy"],
    "few inputs": ["mcycle", "speedflow"],
    "wide": ["wide"],
    "classification": choosing_half("classification"),
}
KNOWN_KINDS = "gaussian", "counts", "censored", "binary"
# These change nothing in the classifier.
FOR_MIXTURES = "no CRPS term", "any real y"


def evaluate(task: str, rule: str, seed: int, split: Split) -> dict:
    constants, parameters = RULES[rule]
    parameters = parameters | {"random_state": seed + parameters.get("random_state", 0)}
    with patch.dict(vars(recipe), constants):
        if task == "classification":
            return evaluate_classifier(MLPClassifier(**parameters), split)
        return evaluate_regressor(MDNRegressor(**parameters), split)


def judge_scenario(rule: str, scenario: Scenario) -> dict:
    constants, parameters = RULES[rule]
    state = scenario.seed + parameters.get("random_state", 0)
    if isinstance(KINDS[scenario.kind], Binary) and rule in FOR_MIXTURES:
        parameters = {}
    with patch.dict(vars(recipe), constants):
        result = run_scenario(scenario, **parameters | {"random_state": state})
    return {"shortfall": result["shortfall"] if result else np.nan}


def known_truth_shortfalls(options: argparse.Namespace) -> pd.Series:
    """Return each rule's mean shortfall in skill, on small tables of numbers."""
    store, rules = Store(options, "ablation-known-truth"), ["defaults", *options.models]
    for rule, kind, seed in product(rules, KNOWN_KINDS, chosen_seeds(options)):
        key = {"model": rule, "kind": kind, "seed": seed}
        store.measure(key, judge_scenario, rule, Scenario(kind, "numbers", 400, seed))
    by_seed = store.select(model=rules).groupby(["model", "seed"]).shortfall.mean()
    by_rule = by_seed.groupby("model")
    return by_rule.mean().combine(by_rule.sem(), with_error)


def main() -> None:
    datasets = [name for names in GROUPS.values() for name in names]
    options = parse_options(__doc__, datasets, list(RULES), SEEDS)
    warnings.simplefilter("ignore")
    columns, regressions = {}, []
    for group, names in GROUPS.items():
        task = group if group == "classification" else "regression"
        rules = dict.fromkeys(["defaults", *options.models])
        if task == "classification":
            rules = [rule for rule in rules if rule not in FOR_MIXTURES]
        if names := [name for name in names if name in options.datasets]:
            run = partial(evaluate, task)
            records = run_on_splits(options, "ablation", run, names, rules, 1)
            metric, _ = YARDSTICK[task]
            columns[group] = mean_ratio_with_error(records, metric, "defaults")
            regressions += [records] * (task == "regression")
    if regressions:
        records = pd.concat(regressions)
        columns["fit time"] = mean_ratio_with_error(records, "seconds", "defaults")
        means = records.groupby("model")[["NLL", "coverage"]].mean()
        columns["added NLL"] = (means.NLL - means.NLL["defaults"]).map("{:.3f}".format)
        columns["coverage"] = means.coverage.round(1)
    columns["known-truth shortfall"] = known_truth_shortfalls(options)
    table = pd.DataFrame(columns).reindex(RULES).dropna(how="all")
    print("CRPS, or log loss, over that of the defaults.\n")
    print(table.fillna("").to_markdown(disable_numparse=True))


if __name__ == "__main__":
    main()
