"""Plots in scikit-learn's Display convention. They need matplotlib."""

from sklearn_mlp_mdn.plotting._calibration import CoverageDisplay, PITDisplay
from sklearn_mlp_mdn.plotting._density import ConditionalDensityDisplay
from sklearn_mlp_mdn.plotting._distribution import DistributionDisplay
from sklearn_mlp_mdn.plotting._effect import EffectDisplay
from sklearn_mlp_mdn.plotting._intervals import PredictionIntervalDisplay
from sklearn_mlp_mdn.plotting._loss import LossCurveDisplay

__all__ = [
    "ConditionalDensityDisplay",
    "CoverageDisplay",
    "DistributionDisplay",
    "EffectDisplay",
    "LossCurveDisplay",
    "PITDisplay",
    "PredictionIntervalDisplay",
]
