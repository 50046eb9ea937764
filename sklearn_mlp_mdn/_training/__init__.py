"""The loop of gradient steps, inside a subclass of skorch's ``NeuralNet``.

It is given a network, rows and a ``Plan``. It knows nothing of tables, of estimators or
of the regression.
"""

from sklearn_mlp_mdn._training.net import Net
from sklearn_mlp_mdn._training.plan import Plan
from sklearn_mlp_mdn._training.rows import Rows

__all__ = ["Net", "Plan", "Rows"]
