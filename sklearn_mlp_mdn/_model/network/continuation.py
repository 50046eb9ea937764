"""The range of the training inputs, and how predictions go on beyond it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.encoder import LINEAR_RANGE
from sklearn_mlp_mdn._likelihoods import Layout, Widening

ROUNDING = 2**-22


def _soften(x: Tensor, limit: float) -> Tensor:
    """Let values grow only logarithmically beyond ``limit``."""
    within = x.clamp(-limit, limit)
    return within + x.sign() * (1 + (x - within).abs()).log()


def _unsoften(x: Tensor, limit: float) -> Tensor:
    within = x.clamp(-limit, limit)
    return within + x.sign() * ((x - within).abs().clamp(max=30).exp() - 1)


class Box(nn.Module):
    """The least and the greatest value that each member has seen of each input.

    A network is arbitrary outside its data, so it is evaluated at the nearest point of
    the box, and one and two strides further in. With means m0, m1, m2 there, a row s
    strides outside has its means moved by ``s * (m0 - m1)``: the trend goes on. Its
    scales grow with s, and the faster the more the trend bends, ``m0 - 2 m1 + m2``.

    If ``compressed``, the encoder has softened large inputs. That is undone here, so
    that a straight line stays straight.
    """

    low: Tensor
    high: Tensor

    def __init__(self, n_members: int, n_continuous: int, compressed: bool) -> None:
        super().__init__()
        shape, self.compressed = (n_members, n_continuous, 1), compressed
        self.register_buffer("low", torch.full(shape, torch.inf, dtype=torch.float32))
        self.register_buffer("high", -self.low)

    def extend(self, x: Tensor) -> None:
        """Take in the rows of ``(members, inputs, rows)``."""
        continuous = x[:, : self.low.shape[1]].to(self.low)
        low, high = continuous.amin(2, keepdim=True), continuous.amax(2, keepdim=True)
        # The margin keeps these same rows inside when they come in float64.
        self.low = self.low.minimum(low - ROUNDING * low.abs())
        self.high = self.high.maximum(high + ROUNDING * high.abs())

    def continued(
        self, function: Callable[[Tensor], Tensor], x: Tensor, layout: Layout | None
    ) -> tuple[Tensor, Widening | None]:
        """Return ``function(x)`` inside the box. Without a layout it stays level."""
        low, is_traced = self.low, torch.compiler.is_compiling()
        continuous = x[:, : low.shape[1]]
        edge = continuous.clamp(low, self.high)
        if not is_traced and edge.equal(continuous):
            return function(x), None
        flags = x[:, low.shape[1] :]
        outputs = function(torch.cat([edge, flags], 1))
        if layout is None:
            return outputs, None
        parts = continuous, edge, flags, outputs
        if is_traced:  # A graph cannot choose rows.
            beyond = self._beyond(function, layout, *parts)
        else:
            (rows,) = (continuous != edge).flatten(0, 1).any(0).nonzero(as_tuple=True)
            beyond = [
                part.new_zeros(*part.shape[:2], x.shape[2]).index_copy_(2, rows, part)
                for part in self._beyond(
                    function, layout, *(p[..., rows] for p in parts)
                )
            ]
        return layout.moved(outputs, beyond[0]), Widening(*beyond[1:])

    def _beyond(
        self,
        function: Callable[[Tensor], Tensor],
        layout: Layout,
        x: Tensor,
        edge: Tensor,
        flags: Tensor,
        outputs: Tensor,
    ) -> list[Tensor]:
        """Return the predictors' shift, and the parts of a ``Widening``."""
        ends = torch.cat([self.low, self.high], 2)
        if self.compressed:
            x, edge, ends = (_unsoften(v, LINEAR_RANGE) for v in (x, edge, ends))
        stride = recipe.STRIDE * (ends[..., 1:] - ends[..., :1])
        varies = stride > 8 * ROUNDING * ends[..., 1:].abs()
        excess = torch.where(varies, (x - edge) / stride, 0.0).clamp(-1e12, 1e12)
        strides = excess.square().sum(1, keepdim=True).sqrt()
        inwards = stride * excess / strides.clamp(min=1e-12)

        probes = torch.cat([edge - inwards, edge - 2 * inwards], 2)
        probes = _soften(probes, LINEAR_RANGE) if self.compressed else probes
        probed = function(torch.cat([probes, torch.cat([flags, flags], 2)], 1))
        near, far = layout.predictors(probed).unflatten(2, (2, -1)).unbind(2)
        slope = layout.predictors(outputs) - near
        return [
            slope * _soften(strides, recipe.STRAIGHT_STRIDES),
            (strides * (slope - (near - far))).square(),
            (strides * recipe.SCALE_GROWTH).square(),
        ]
