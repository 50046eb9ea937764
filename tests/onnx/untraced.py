"""The module that is exported, run without the seconds that an export takes."""

import torch

from sklearn_mlp_mdn._onnx.module import Predictor


def untraced(model, X):
    return Predictor(model._model).predict(torch.tensor(X, dtype=torch.float64))
