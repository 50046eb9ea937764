"""The training loop of the network, inside a subclass of skorch's ``NeuralNet``.

It is given a network, ``Rows`` and a ``Plan``. It does not read tables or estimators'
parameters, and does not fit the regression. A network stacks several *members*, which
train side by side, each on its own rows: the members of an ensemble, and any that are
only there to be validated on a held-out fold.
"""

from sklearn_mlp_mdn._training.net import Net
from sklearn_mlp_mdn._training.plan import Plan
from sklearn_mlp_mdn._training.rows import Rows

__all__ = ["Net", "Plan", "Rows"]
