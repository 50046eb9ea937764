"""The range of the inputs that a network has trained on."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe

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

    def extend(self, batches: Iterable[Tensor], n_rows: int) -> None:
        """Widen the range to hold some batches, but for their outliers.

        One of the few most extreme values is an outlier if a gap parts it from the
        others that is wider than their range. In a long tail such gaps are ordinary. So
        if the others reach k times as far from the mean on this side as on the other,
        the gap has to be k² times as wide.
        """
        count = 1 + recipe.most_outliers(n_rows)
        # The greatest values of -x and of x, from the outside in.
        extremes = torch.stack([-self.low, self.high]).expand(-1, -1, -1, count)
        for x in batches:
            x = x[:, : self.low.shape[1]].to(self.low)
            extremes = torch.cat([extremes, torch.stack([-x, x])], 3).topk(count).values
        values = self.linear(extremes)
        widths = values[..., 1:] + values[..., -1:].flip(0)
        if self.is_compressed:  # Then the inputs are standardised too.
            sides = values[..., -1:].clamp(min=1e-3)
            widths = widths * (sides / sides.flip(0)).clamp(min=1).square()
        is_parted = (-values.diff() > widths) & (widths > 0)
        n_outliers = is_parted.flip(3).cumsum(3).count_nonzero(3).unsqueeze(3)
        ends = extremes.gather(3, n_outliers)
        # The margin keeps these same rows inside when they come in float64.
        ends += ROUNDING * ends.abs() * (ends != torch.stack([-self.low, self.high]))
        self.low, self.high = -ends[0], ends[1]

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
