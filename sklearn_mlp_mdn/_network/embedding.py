"""Periodic input features."""

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._network.layers import Stage, Tape, new_parameter


class PeriodicEmbedding(Stage):
    """Map each input x to ``gate * (x, a sin(f x), a cos(f x))``, learning f, gate.

    The waves let a small network follow sharp detail. Fast ones have a small fixed
    amplitude a, so that smooth explanations are found first. The gate lets the
    network turn off an input that does not matter, with all of its waves at once.
    Only the first ``n_continuous`` inputs get waves: they add nothing to a flag.
    """

    amplitude: Tensor

    def __init__(
        self, n_members: int, n_inputs: int, n_continuous: int, n_frequencies: int
    ) -> None:
        super().__init__()
        self.gate = new_parameter(n_members, n_inputs, 1, value=1.0)
        self.frequency = new_parameter(n_members, n_frequencies, n_continuous, 1)
        amplitude = torch.ones(n_members, n_frequencies, 1, 1, dtype=torch.float32)
        self.register_buffer("amplitude", amplitude)

    @torch.no_grad()
    def reset(self, generator: torch.Generator) -> None:
        n_slow, slow = recipe.N_SLOW_FREQUENCIES, recipe.SLOW_FREQUENCY
        self.frequency[:, :n_slow].normal_(0, slow, generator=generator)
        fast = self.frequency[:, n_slow:].uniform_(generator=generator)
        for i, frequency in enumerate(fast.unbind(1)):
            ratio = (recipe.HIGHEST_FREQUENCY / (2 * slow)) ** (1 / fast.shape[1])
            frequency.copy_(2 * slow * ratio ** (i + frequency))
            self.amplitude[:, n_slow + i] = 0.5 / ratio ** (i + 0.5)

    def forward(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        n_continuous = self.frequency.shape[2]
        continuous = x.narrow(1, 0, n_continuous).unsqueeze(1)
        gain = self.gate.narrow(1, 0, n_continuous).unsqueeze(1) * self.amplitude
        angle = continuous * self.frequency  # (members, frequencies, continuous, rows)
        sin, cos = angle.sin(), angle.cos()
        if tape is not None:
            tape.append((x, continuous, gain, sin, cos))
        return torch.cat(
            (x * self.gate, (sin * gain).flatten(1, 2), (cos * gain).flatten(1, 2)), 1
        )

    def backward(self, grad: Tensor, tape: Tape, propagate: bool) -> Tensor:
        x, continuous, gain, sin, cos = tape.pop()
        n_waves = sin.shape[1] * sin.shape[2]
        grad_x, grad_sin, grad_cos = grad.split_with_sizes(
            (x.shape[1], n_waves, n_waves), 1
        )
        grad_sin, grad_cos = grad_sin.view(sin.shape), grad_cos.view(sin.shape)

        grad_gate = torch.sum(grad_x * x, 2, keepdim=True, out=self.gate.grad)
        grad_gain = (grad_sin * sin).addcmul_(grad_cos, cos).sum(3, keepdim=True)
        grad_gate.narrow(1, 0, sin.shape[2]).add_(grad_gain.mul_(self.amplitude).sum(1))

        grad_angle = (grad_sin * cos).addcmul_(grad_cos, sin, value=-1).mul_(continuous)
        torch.sum(grad_angle, 3, keepdim=True, out=self.frequency.grad).mul_(gain)
        return grad
