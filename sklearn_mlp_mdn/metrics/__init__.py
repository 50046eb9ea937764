"""Scores for predictive distributions, and scorers that use them in a search.

The pinball loss, the log loss, the Brier score and reliability curves are in
:mod:`sklearn.metrics` and :mod:`sklearn.calibration`.
"""

from functools import partial

from sklearn_mlp_mdn._legacy import moved as _moved
from sklearn_mlp_mdn.metrics._classification import expected_calibration_error
from sklearn_mlp_mdn.metrics._distribution import (
    crps,
    energy_score,
    interval_coverage,
    interval_score,
    mode_recall,
    negative_log_likelihood,
    pit_values,
)
from sklearn_mlp_mdn.metrics._scorer import make_dist_scorer

__all__ = [
    "crps",
    "energy_score",
    "expected_calibration_error",
    "interval_coverage",
    "interval_score",
    "make_dist_scorer",
    "mode_recall",
    "negative_log_likelihood",
    "pit_values",
]

__getattr__ = partial(_moved.find, "metrics")
