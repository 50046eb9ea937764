from . import conformal as conformal
from . import datasets as datasets
from . import distributions as distributions
from . import exceptions as exceptions
from . import inspection as inspection
from . import metrics as metrics
from . import nn as nn
from . import plotting as plotting
from ._compose.cross_validation import cross_val_predict_dist as cross_val_predict_dist
from ._compose.pipeline import predict_dist as predict_dist
from ._compose.statistic import StatisticRegressor as StatisticRegressor
from ._data.censoring import censored as censored
from ._estimators.classifier import MLPClassifier as MLPClassifier
from ._estimators.density import HeteroscedasticRegressor as HeteroscedasticRegressor
from ._estimators.density import MDNRegressor as MDNRegressor
from ._estimators.features import LearnedFeatures as LearnedFeatures
from ._estimators.point import MLPRegressor as MLPRegressor
from ._model.trunk import Trunk as Trunk
from ._onnx import to_onnx as to_onnx
from .conformal import ConformalRegressor as ConformalRegressor

__version__: str
