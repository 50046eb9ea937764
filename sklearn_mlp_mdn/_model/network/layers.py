"""Hidden layers and their parts.

A layer that is given a ``tape`` leaves on it what its ``backward`` needs, and
``backward`` writes the parameters' gradients in place, without autograd. With a
tape a layer is not called through ``nn.Module``, whose hooks cost time and could change
an output behind the gradient's back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

Tape: TypeAlias = list[Any]
aten = torch.ops.aten


class Activation(NamedTuple):
    """A function, and its chain rule as a function of (gradient, input, output)."""

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor, Tensor], Tensor]


ACTIVATIONS = {
    "relu": Activation(
        torch.relu, lambda g, x, y: aten.threshold_backward.default(g, x, 0)
    ),
    "tanh": Activation(torch.tanh, lambda g, x, y: aten.tanh_backward.default(g, y)),
    "logistic": Activation(
        torch.sigmoid, lambda g, x, y: aten.sigmoid_backward.default(g, y)
    ),
    "gelu": Activation(
        nn.functional.gelu, lambda g, x, y: aten.gelu_backward.default(g, x)
    ),
    "silu": Activation(
        nn.functional.silu, lambda g, x, y: aten.silu_backward.default(g, x)
    ),
    "identity": Activation(lambda x: x, lambda g, x, y: g),
}


class Stage(nn.Module):
    """A module whose parameters and children are plain attributes too.

    ``nn.Module`` finds them through a failed lookup and three dictionaries, which
    takes a tenth of a small network's step.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, nn.Parameter | nn.Module):
            vars(self)[name] = value


def new_parameter(*shape: int, value: float = 0.0) -> nn.Parameter:
    """Return a float32 parameter, whatever torch's default type is."""
    return nn.Parameter(torch.full(shape, value, dtype=torch.float32))


class Linear(Stage):
    """One affine map per member, applied in one batched matrix product."""

    def __init__(self, n_members: int, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.weight = new_parameter(n_members, n_outputs, n_inputs)
        self.bias = new_parameter(n_members, n_outputs, 1)

    @torch.no_grad()
    def reset(self, generator: torch.Generator, gain: float = 1.0) -> None:
        bound = gain * self.weight.shape[2] ** -0.5
        self.weight.uniform_(-bound, bound, generator=generator)
        self.bias.uniform_(-bound, bound, generator=generator)

    def forward(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        if tape is not None:
            tape.append(x)
        return torch.baddbmm(self.bias, self.weight, x)

    def backward(self, grad: Tensor, tape: Tape, propagate: bool) -> Tensor:
        """Return the input's gradient if ``propagate``; else the result has no use."""
        weight = self.weight
        torch.bmm(grad, tape.pop().mT, out=weight.grad)
        torch.sum(grad, 2, keepdim=True, out=self.bias.grad)
        return torch.bmm(weight.mT, grad) if propagate else grad


class LayerNorm(nn.Module):
    """Standardise each row over its units, then scale and shift each unit."""

    def __init__(self, n_members: int, width: int) -> None:
        super().__init__()
        self.gain = new_parameter(n_members, width, 1, value=1.0)
        self.bias = new_parameter(n_members, width, 1)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean = x.mean(1, keepdim=True)
        return mean, (x - mean).square().mean(1, keepdim=True)

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.moments(x)
        return (x - mean) * torch.rsqrt(variance + 1e-5) * self.gain + self.bias


class BatchNorm(LayerNorm):
    """Standardise each unit over the batch, or by running moments when predicting."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, n_members: int, width: int) -> None:
        super().__init__(n_members, width)
        self.register_buffer("running_mean", torch.zeros_like(self.bias))
        self.register_buffer("running_var", torch.ones_like(self.bias))

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training or x.shape[2] == 1:  # One row has no spread.
            return self.running_mean, self.running_var
        mean = x.mean(2, keepdim=True)
        variance = (x - mean).square().mean(2, keepdim=True)
        self.running_mean.lerp_(mean.detach(), 0.1)
        self.running_var.lerp_(variance.detach(), 0.1)
        return mean, variance


NORMALIZATIONS = {"layer": LayerNorm, "batch": BatchNorm}


def _dropout_mask(
    like: Tensor, rate: float, generator: torch.Generator | None
) -> Tensor:
    """Dropout with a seeded generator. torch's uses the global one, and is slower."""
    bits = like.new_empty(-(-like.numel() // 4), dtype=torch.int64)
    draws = bits.random_(-(2**63), None, generator=generator).view(torch.int16)
    mask = draws[: like.numel()].view(like.shape).to(like.dtype)
    return mask.ge_(2**16 * (rate - 0.5)).div_(1 - rate)


class HiddenLayer(Stage):
    """Affine map, normalisation, activation, dropout and skip connection, in order."""

    def __init__(
        self, linear: Linear, activation: str, normalization: str | None, residual: bool
    ) -> None:
        super().__init__()
        n_members, width, n_inputs = linear.weight.shape
        self.linear = linear
        self.norm = (
            NORMALIZATIONS[normalization](n_members, width) if normalization else None
        )
        self.activation = activation
        self.residual = residual and width == n_inputs
        self.dropout = 0.0
        self.generator: torch.Generator | None = None

    def forward(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        before = self.linear.forward(x, tape)
        if self.norm is not None:
            before = self.norm(before)
        out = after = ACTIVATIONS[self.activation].forward(before)
        mask = None
        if self.dropout and self.training:
            mask = _dropout_mask(after, self.dropout, self.generator)
            out = after * mask
        if tape is not None:
            tape.append((before, after, mask))
        return out + x if self.residual else out

    def backward(self, grad: Tensor, tape: Tape, propagate: bool) -> Tensor:
        before, after, mask = tape.pop()
        inner = grad if mask is None else grad * mask
        inner = ACTIVATIONS[self.activation].backward(inner, before, after)
        inner = self.linear.backward(inner, tape, propagate)
        return inner + grad if self.residual else inner
