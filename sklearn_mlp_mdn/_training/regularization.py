"""What keeps a network with periodic features from memorising a small table."""

import torch
from torch import Tensor

from sklearn_mlp_mdn._network import Network

NOISE, NPOW, NCAP = 5.0, 40, 0.2
GATE_RATIO = 1.5


def typical_gap(inputs: Tensor) -> float:
    """Return the mean distance, per input, from a row to its nearest neighbour."""
    n_rows, n_inputs = inputs.shape
    if n_rows < 2 or not n_inputs:
        return 0.0
    queries = inputs[:: -(-n_rows // 128)]
    distances = torch.cdist(queries.double(), inputs.double())
    return distances.kthvalue(2).values.mean().item() / n_inputs**0.5


def add_jitter(inputs: Tensor, gap: float, generator: torch.Generator) -> None:
    """Move a few rows of ``(members, inputs, rows)`` by about the gap between rows.

    Most rows stay where they are, so the peak of the density stays sharp. The moved
    ones show the network how wrong it can be between training rows, and a mixture
    answers with a heavier tail.
    """
    size = inputs.new_empty(len(inputs), 1, inputs.shape[2]).uniform_(generator=generator)
    noise = inputs.new_empty(inputs.shape).normal_(generator=generator)
    inputs.addcmul_(size.pow_(NPOW), noise, value=NOISE * min(gap, NCAP))


def add_sparsity_gradient(network: Network, strength: float) -> None:
    """Add the gradient of a lasso on the gates and on each embedded input's weights."""
    gate, weight = network.embedding.gate, (network._layers or [None])[0].linear.weight
    gate.grad.add_(gate.sign(), alpha=GATE_RATIO * strength)
    norms = (weight * weight).sum(1, keepdim=True).add_(1e-8).sqrt_()
    weight.grad.addcdiv_(weight, norms, value=strength)
