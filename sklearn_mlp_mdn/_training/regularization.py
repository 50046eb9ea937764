"""What keeps a network with periodic features from memorising a small table."""

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._network import Network


def jitter_size(inputs: Tensor) -> float:
    """Return the greatest jitter for ``(rows, inputs)``, from the gaps between rows."""
    n_rows, n_inputs = inputs.shape
    if n_rows < 2 or not n_inputs:
        return 0.0
    inputs = inputs.cpu().double()
    queries = inputs[:: -(-n_rows // 128)].split(16)
    gaps = torch.cat([torch.cdist(part, inputs).kthvalue(2).values for part in queries])
    return min(
        recipe.MAX_JITTER, recipe.JITTER_GAPS * gaps.mean().item() / n_inputs**0.5
    )


def add_jitter(
    inputs: Tensor, size: float, power: int, generator: torch.Generator
) -> None:
    """Move each row of ``(members, inputs, rows)`` by ``size * u**power``, u uniform.

    With a high power most rows stay where they are, so a density's peak stays sharp.
    The moved ones show the network how wrong it can be between training rows.
    """
    n_members, _, n_rows = inputs.shape
    share = inputs.new_empty(n_members, 1, n_rows).uniform_(generator=generator)
    noise = inputs.new_empty(inputs.shape).normal_(generator=generator)
    # The bound keeps the power from reaching subnormal numbers, which are slow.
    share.clamp_(min=1e-12 ** (1 / power)).pow_(power)
    inputs.addcmul_(share, noise, value=size)


def add_lasso_gradient(network: Network, on_all: float, on_waves: float) -> None:
    """Add the gradient of a lasso on each embedded input's weights, and on the gates.

    ``on_all`` drops inputs that do not matter. ``on_waves`` drops waves that would
    only make the fit wiggle.
    """
    gate, weight = network.input_weights()
    assert gate.grad is not None
    assert weight.grad is not None
    direction = weight / (weight * weight).sum(1, keepdim=True).add_(1e-8).sqrt_()
    if on_all:
        gate.grad.add_(gate.sign(), alpha=recipe.GATE_PENALTY * on_all)
        weight.grad.add_(direction, alpha=on_all)
    if on_waves:
        direction.narrow(2, 0, gate.shape[1]).zero_()
        weight.grad.add_(direction, alpha=on_waves)
