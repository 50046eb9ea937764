"""What each rule of the recipe is worth: the defaults, with one rule off at a time."""

import warnings
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.data import SUITE, Split, choosing_half
from benchmarks.harness import parse_options, run_on_splits
from benchmarks.suite import evaluate_ours, geometric_mean, ratios
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier
from sklearn_mlp_mdn import _recipe as recipe

# For each row: the constants of the recipe (in capitals or functions) that it
# replaces, and the estimator's parameters.
RULES = {
    "defaults": ({}, {}),
    "textbook network": ({}, {"feature_embedding": None}),
    "a quarter of the steps": ({"SOAP_STEP_SHARE": recipe.SOAP_STEP_SHARE / 4}, {}),
    "Adam, for its own number of steps": ({}, {"solver": "adam"}),
    "two layers of 128": ({}, {"hidden_layer_sizes": (128, 128)}),
    "no curves": ({"n_curves": lambda n_continuous: 0}, {}),
    "no fast waves": ({"n_frequencies": lambda *_: recipe.N_SLOW_FREQUENCIES}, {}),
    "no warp of long tails": ({"LONG_TAIL": np.inf}, {}),
    "one rate for all": ({"GATE_RATE_FACTOR": 1, "FREQUENCY_RATE_FACTOR": 1}, {}),
    "no CRPS term": ({"CRPS_WEIGHT": 0.0}, {}),
    "no dropout": ({}, {"dropout": 0.0}),
    "weight decay of 0.01": ({}, {"weight_decay": 0.01}),
    "no lasso on inputs": ({"lasso": lambda *_: 0.0}, {}),
    "correlated inputs count in full": ({"CORRELATION_ALLOWANCE": np.inf}, {}),
    "no lasso on waves": ({"wave_lasso": lambda *_: 0.0}, {}),
    "no polynomial": ({"degree": lambda *_: 0}, {}),
    "no average of weights": ({"AVERAGED_SHARE": 0.0}, {}),
    "no clipping": ({"CLIP_FACTOR": 1e6, "CLIP_RATE": 0.0}, {}),
    "no aim at coverage": ({"COVERAGE_PENALTY": 0.0}, {}),
    "no calibration": ({"MAX_SEARCH_STEPS": 1}, {}),
    "full patience": ({"least_patience": recipe.patience}, {}),
}
# Beside the suite's choosing half, tables for the rules that it does not call on.
GROUPS = {
    "regression": choosing_half("regression"),
    "low noise": ["yacht", "energy"],
    "few inputs": ["mcycle", "speedflow"],
    "wide": ["wide"],
    "polynomial": ["linear_targets"],
    "classification": choosing_half("classification"),
}


def evaluate(group: str, rule: str, seed: int, split: Split) -> dict:
    constants, parameters = RULES[rule]
    estimator = MLPClassifier if group == "classification" else MDNRegressor
    with patch.dict(vars(recipe), constants):
        return evaluate_ours(estimator(random_state=seed, **parameters), split)
