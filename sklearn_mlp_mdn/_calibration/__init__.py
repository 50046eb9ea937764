"""Corrections of the head's outputs, fitted to rows that the network has not seen."""

from sklearn_mlp_mdn._calibration.base import Calibration, Evaluated, tempered_mean
from sklearn_mlp_mdn._calibration.discrete import BaseScales, CountScales
from sklearn_mlp_mdn._calibration.kinds import (
    MixtureScales,
    NoiseScale,
    SingleScale,
    Temperature,
    initial_calibration,
)

__all__ = [
    "BaseScales",
    "Calibration",
    "CountScales",
    "Evaluated",
    "MixtureScales",
    "NoiseScale",
    "SingleScale",
    "Temperature",
    "initial_calibration",
    "tempered_mean",
]
