"""Training, inside a subclass of skorch's ``NeuralNet``."""

from sklearn_mlp_mdn._training.batches import Rows
from sklearn_mlp_mdn._training.choice import make_criterion
from sklearn_mlp_mdn._training.criteria import Criterion
from sklearn_mlp_mdn._training.net import Net
from sklearn_mlp_mdn._training.plan import Plan

__all__ = ["Criterion", "Net", "Plan", "Rows", "make_criterion"]
