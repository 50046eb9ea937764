"""The trunk and the head, for all members of an ensemble at once.

Tensors inside the network have shape ``(members, features, rows)``. With the rows
last, sums over a few components or frequencies run along contiguous memory, which
on a CPU is several times faster than with the rows first.
"""

from sklearn_mlp_mdn._model.network.layers import ACTIVATIONS
from sklearn_mlp_mdn._model.network.network import Architecture, Network

__all__ = ["ACTIVATIONS", "Architecture", "Network"]
