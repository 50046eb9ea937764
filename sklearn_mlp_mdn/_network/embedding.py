"""Periodic input features."""

import math

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn._network.layers import Tape, new_parameter

FREQ = 0.3
FMODE = "normal"
FTOP = 8.0
GATE = 1.0


class PeriodicEmbedding(nn.Module):
    """Map each input x to ``gate * (x, sin(f x), cos(f x))``, with learned f and gate.

    The waves let a small network follow sharp detail. The gate, one per input, lets
    it turn down an input that does not matter, with all of its waves at once. Only
    the first ``n_continuous`` inputs get waves: they add nothing to a flag.
    """

    def __init__(
        self, n_members: int, n_inputs: int, n_continuous: int, n_frequencies: int
    ) -> None:
        super().__init__()
        self.gate = new_parameter(n_members, n_inputs, 1, value=1.0)
        self.frequency = new_parameter(n_members, n_frequencies, n_continuous, 1)

    @torch.no_grad()
    def reset(self, generator: torch.Generator) -> None:
        self.gate.fill_(GATE)
        if FMODE == "normal":
            self.frequency.normal_(0, 2 * math.pi * FREQ, generator=generator)
        else:
            n = self.frequency.shape[1]
            self.frequency.uniform_(generator=generator)
            self.frequency.add_(torch.arange(n)[:, None, None]).div_(max(n, 1))
            self.frequency.mul_(math.log(FTOP / FREQ)).exp_().mul_(FREQ)

    def forward(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        gate, frequency = self.gate, self.frequency
        n_continuous = frequency.shape[2]
        continuous = x.narrow(1, 0, n_continuous).unsqueeze(1)
        wave_gate = gate.narrow(1, 0, n_continuous).unsqueeze(1)
        angle = continuous * frequency  # (members, frequencies, continuous, rows)
        waves = torch.cat((angle.sin(), angle.cos()), 1)
        if tape is not None:
            tape.append((x, continuous, wave_gate, waves))
        return torch.cat((x * gate, (waves * wave_gate).flatten(1, 2)), 1)

    def backward(self, grad: Tensor, tape: Tape, propagate: bool) -> Tensor:
        x, continuous, wave_gate, waves = tape.pop()
        n_inputs, n_frequencies = x.shape[1], waves.shape[1] // 2
        grad_x, grad_waves = grad.tensor_split((n_inputs,), 1)
        grad_waves = grad_waves.view(waves.shape)

        grad_gate = torch.sum(grad_x * x, 2, keepdim=True, out=self.gate.grad)
        from_waves = (grad_waves * waves).sum(3, keepdim=True).sum(1)
        grad_gate.narrow(1, 0, waves.shape[2]).add_(from_waves)

        sin, cos = waves.tensor_split((n_frequencies,), 1)
        grad_sin, grad_cos = grad_waves.tensor_split((n_frequencies,), 1)
        grad_angle = (grad_sin * cos).addcmul_(grad_cos, sin, value=-1).mul_(continuous)
        torch.sum(grad_angle, 3, keepdim=True, out=self.frequency.grad).mul_(wave_gate)
        return grad
