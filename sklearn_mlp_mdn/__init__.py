"""Neural networks for scikit-learn that predict whole distributions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

__all__ = [
    "ConformalRegressor",
    "HeteroscedasticRegressor",
    "LearnedFeatures",
    "MDNRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "StatisticRegressor",
    "Trunk",
    "censored",
    "cross_val_predict_dist",
    "datasets",
    "distributions",
    "metrics",
    "nn",
    "plotting",
    "predict_dist",
    "to_onnx",
]

# Each name's module is imported on first use, so that a program that only reads
# distributions never waits for torch. Type checkers and editors read the imports below.
_MODULES = {
    "ConformalRegressor": "conformal",
    "HeteroscedasticRegressor": "_estimators.density",
    "LearnedFeatures": "_estimators.features",
    "MDNRegressor": "_estimators.density",
    "MLPClassifier": "_estimators.classifier",
    "MLPRegressor": "_estimators.point",
    "StatisticRegressor": "_statistic",
    "Trunk": "_transfer",
    "censored": "_censoring",
    "conformal": "conformal",
    "cross_val_predict_dist": "_cross_validation",
    "datasets": "datasets",
    "distributions": "distributions",
    "metrics": "metrics",
    "nn": "nn",
    "plotting": "plotting",
    "predict_dist": "_pipeline",
    "to_onnx": "_onnx",
}

if TYPE_CHECKING:
    from sklearn_mlp_mdn import conformal as conformal
    from sklearn_mlp_mdn import datasets, distributions, metrics, nn, plotting
    from sklearn_mlp_mdn._censoring import censored
    from sklearn_mlp_mdn._cross_validation import cross_val_predict_dist
    from sklearn_mlp_mdn._estimators.classifier import MLPClassifier
    from sklearn_mlp_mdn._estimators.density import (
        HeteroscedasticRegressor,
        MDNRegressor,
    )
    from sklearn_mlp_mdn._estimators.features import LearnedFeatures
    from sklearn_mlp_mdn._estimators.point import MLPRegressor
    from sklearn_mlp_mdn._onnx import to_onnx
    from sklearn_mlp_mdn._pipeline import predict_dist
    from sklearn_mlp_mdn._statistic import StatisticRegressor
    from sklearn_mlp_mdn._transfer import Trunk
    from sklearn_mlp_mdn.conformal import ConformalRegressor
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_MODULES[name]}")
        return module if name == _MODULES[name] else getattr(module, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
