"""Training, inside a subclass of skorch's ``NeuralNet``."""

from sklearn_mlp_mdn._training.batches import Rows
from sklearn_mlp_mdn._training.net import Net
from sklearn_mlp_mdn._training.plan import Plan

__all__ = ["Net", "Plan", "Rows"]
