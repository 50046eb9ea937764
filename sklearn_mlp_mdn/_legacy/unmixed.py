"""Format 1's periodic input features, which go to the first layer as they are."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sklearn_mlp_mdn._model.network import Architecture
from sklearn_mlp_mdn._model.network.layers import Stage, Tape, new_parameter


@dataclass(frozen=True)
class Format1Architecture(Architecture):
    """Each wave is a feature of its own."""

    @property
    def n_embedded(self) -> int:
        return 2 * (self.n_frequencies or 0) * self.n_continuous

    def embedding(self, n_members: int) -> Any:
        sizes = n_members, self.n_inputs, self.n_continuous
        return (
            None
            if self.n_frequencies is None
            else UnmixedEmbedding(*sizes, self.n_frequencies)
        )


class UnmixedEmbedding(Stage):
    """Map each input x to ``gate * (x, a sin(f x), a cos(f x))``, learning f, gate."""

    amplitude: Tensor

    def __init__(
        self, n_members: int, n_inputs: int, n_continuous: int, n_frequencies: int
    ) -> None:
        super().__init__()
        self.gate = new_parameter(n_members, n_inputs, 1, value=1.0)
        self.frequency = new_parameter(n_members, n_frequencies, n_continuous, 1)
        amplitude = torch.ones(n_members, n_frequencies, 1, 1, dtype=torch.float32)
        self.register_buffer("amplitude", amplitude)

    def reset(self, generator: torch.Generator, sample: Tensor) -> None:
        """Do nothing: its weights always come from a saved model or a trunk."""

    def rate_factors(self) -> dict[Tensor, float]:
        return {}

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
