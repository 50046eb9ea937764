"""The range of the inputs that a network has trained on."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _frozen as frozen

# The relative error of float32.
ROUNDING = 2**-22


def logarithmic_beyond(x: Tensor, limit: float) -> Tensor:
    """Let values grow only logarithmically beyond ``limit``, in either direction."""
    within = x.clamp(-limit, limit)
    return within + x.sign() * (1 + (x - within).abs()).log()


def uncompressed(x: Tensor) -> Tensor:
    """Undo the encoder's compression of large inputs."""
    within = x.clamp(-frozen.LINEAR_RANGE, frozen.LINEAR_RANGE)
    return within + x.sign() * ((x - within).abs().clamp(max=30).exp() - 1)


class InputRange(nn.Module):
    """The least and the greatest value that each member has seen of each number.

    The numbers are the first inputs of ``(members, inputs, rows)``. Distances beyond
    the range are measured in *strides*: a fixed share of the range for the first
    ``n_continuous`` inputs, and the whole range for the others, which have two values.
    """

    low: Tensor
    high: Tensor
    stride_shares: Tensor

    def __init__(
        self, n_members: int, n_inputs: int, n_continuous: int, is_compressed: bool
    ) -> None:
        super().__init__()
        shape, self.is_compressed = (n_members, n_inputs, 1), is_compressed
        self.register_buffer("low", torch.full(shape, torch.inf, dtype=torch.float32))
        self.register_buffer("high", -self.low)
        shares = torch.ones(n_inputs, 1, dtype=torch.float32)
        shares[:n_continuous] = frozen.STRIDE
        self.register_buffer("stride_shares", shares, persistent=False)

    def linear(self, x: Tensor) -> Tensor:
        """Return inputs on the scale of X, where a straight line is straight."""
        return uncompressed(x) if self.is_compressed else x

    def encoded(self, x: Tensor) -> Tensor:
        """Undo ``linear``."""
        return logarithmic_beyond(x, frozen.LINEAR_RANGE) if self.is_compressed else x

    def extend(self, x: Tensor) -> None:
        """Widen the range to hold these inputs."""
        low, high = x[:, : self.low.shape[1]].to(self.low).aminmax(dim=2, keepdim=True)
        # The margin keeps these same rows inside when they come in float64.
        self.low = self.low.minimum(low - ROUNDING * low.abs())
        self.high = self.high.maximum(high + ROUNDING * high.abs())

    def clamped(self, x: Tensor) -> Tensor:
        """Return the nearest inputs within the range."""
        count = self.low.shape[1]
        return torch.cat([x[:, :count].clamp(self.low, self.high), x[:, count:]], 1)

    def shrink_excess(self, x: Tensor, shares: Tensor) -> Tensor:
        """Keep only these shares of each number's distance beyond its range."""
        numbers, others = x[:, : len(shares)], x[:, len(shares) :]
        edge = numbers.clamp(self.low, self.high)
        drawn = self.encoded(self.linear(edge).lerp(self.linear(numbers), shares))
        return torch.cat([torch.where(edge == numbers, numbers, drawn), others], 1)

    def evaluate(
        self,
        x: Tensor,
        inside: Callable[[Tensor], Sequence[Tensor]],
        anywhere: Callable[[Tensor], Sequence[Tensor]],
    ) -> Sequence[Tensor]:
        """Return ``anywhere(x)``, by the quicker ``inside`` for rows within the range.

        Both return tensors whose last axis is the rows.
        """
        if torch.compiler.is_compiling():  # A graph cannot choose rows.
            return anywhere(x)
        numbers, results = x[:, : self.low.shape[1]], inside(x)
        if (edge := numbers.clamp(self.low, self.high)).equal(numbers):
            return results
        (rows,) = (numbers != edge).flatten(0, 1).any(0).nonzero(as_tuple=True)
        pairs = zip(results, anywhere(x[..., rows]), strict=True)
        return [whole.index_copy(-1, rows, part) for whole, part in pairs]
