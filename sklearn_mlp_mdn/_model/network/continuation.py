"""The range of the training inputs, and how predictions go on beyond it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.encoder import LINEAR_RANGE
from sklearn_mlp_mdn._likelihoods import Layout, Widening

ROUNDING = 2**-22


def _soften(x: Tensor, limit: float) -> Tensor:
    """Let values grow only logarithmically beyond ``limit``."""
    within = x.clamp(-limit, limit)
    return within + x.sign() * (1 + (x - within).abs()).log()


def uncompressed(x: Tensor) -> Tensor:
    """Undo the encoder's compression of large inputs."""
    within = x.clamp(-LINEAR_RANGE, LINEAR_RANGE)
    return within + x.sign() * ((x - within).abs().clamp(max=30).exp() - 1)


@dataclass(frozen=True)
class Continuation:
    """What a prediction does beyond the training inputs.

    Each stride adds ``growth`` of a scale to it, in quadrature, and all that is added
    to a variance is at most ``limit``. Some models of earlier formats do not widen,
    which a limit of 0 says, or stay level, or go on straight where the trend slows,
    or count a change of the components' weights as a trend of their locations.
    """

    growth: float = recipe.SCALE_GROWTH
    limit: float = math.inf
    follows_trend: bool = True
    slows: bool = True
    holds_weights: bool = True


def with_variance(
    widening: Widening | None, variance: Tensor, limit: float
) -> Widening | None:
    """Add to the predictors' variance, of which a location takes at most ``limit``."""
    if not limit:
        return widening
    if widening is None:
        zeros = torch.zeros_like(variance)
        return Widening(variance, zeros[:, :1], zeros, limit)
    return widening._replace(bend=widening.bend + variance, limit=limit)


def _slowed(last: Tensor, earlier: Tensor, strides: Tensor) -> Tensor:
    """Return how far a predictor moves, given its last slope and an earlier one.

    A trend that has been slowing goes on as a logarithm that slows alike. So a straight
    line stays straight under a log link, and exponential growth goes on.
    """
    is_slowing = (last * earlier > 0) & (earlier.abs() > 1.001 * last.abs())
    decay = torch.where(is_slowing, 1 - last / earlier, 1.0) / 1.5
    slowed = (1 + decay * strides / (1 + decay / 2)).log() / decay
    return last * torch.where(is_slowing, slowed, strides)


class InputRange(nn.Module):
    """The least and the greatest value that each member has seen of each number.

    A network is arbitrary outside its data, so it is evaluated at the nearest point of
    the range, and at two points further in. A row outside has its predictors moved
    by the trend over the last stride, which slows on if it has been slowing. The more
    the trend bends, the less sure that is.

    Inputs after the first ``n_continuous`` have had two values, a stride apart. If
    ``compressed``, distances are measured before the encoder's compression, so that a
    straight line stays straight.
    """

    low: Tensor
    high: Tensor
    strides: Tensor

    def __init__(
        self, n_members: int, n_inputs: int, n_continuous: int, compressed: bool
    ) -> None:
        super().__init__()
        shape, self.compressed = (n_members, n_inputs, 1), compressed
        self.register_buffer("low", torch.full(shape, torch.inf, dtype=torch.float32))
        self.register_buffer("high", -self.low)
        strides = torch.ones(n_inputs, 1, dtype=torch.float32)
        strides[:n_continuous] = frozen.STRIDE
        self.register_buffer("strides", strides, persistent=False)

    def _plain(self, x: Tensor) -> Tensor:
        return uncompressed(x) if self.compressed else x

    def extend(self, batches: Iterable[Tensor], n_rows: int) -> None:
        """Take in batches of ``(members, inputs, rows)``, but for their outliers.

        One of the few most extreme values is an outlier if a gap parts it from the
        others that is wider than their range.
        """
        count = 1 + recipe.most_outliers(n_rows)
        # The greatest values of -x and of x, from the outside in.
        extremes = torch.stack([-self.low, self.high]).expand(-1, -1, -1, count)
        for x in batches:
            x = x[:, : self.low.shape[1]].to(self.low)
            extremes = torch.cat([extremes, torch.stack([-x, x])], 3).topk(count).values
        plain = self._plain(extremes)
        widths = plain[..., 1:] + plain[..., -1:].flip(0)
        is_parted = (-plain.diff() > widths) & (widths > 0)
        n_outliers = is_parted.flip(3).cumsum(3).count_nonzero(3).unsqueeze(3)
        ends = extremes.gather(3, n_outliers)
        # The margin keeps these same rows inside when they come in float64.
        ends += ROUNDING * ends.abs() * (ends != torch.stack([-self.low, self.high]))
        self.low, self.high = -ends[0], ends[1]

    def continued(
        self,
        function: Callable[[Tensor], Tensor],
        x: Tensor,
        layout: Layout,
        how: Continuation,
    ) -> tuple[Tensor, Widening | None]:
        """Return ``function(x)`` inside the range, and how much wider it is outside."""
        low, is_traced = self.low, torch.compiler.is_compiling()
        numbers = x[:, : low.shape[1]]
        edge = numbers.clamp(low, self.high)
        if not is_traced and edge.equal(numbers):
            return function(x), None
        rest = x[:, low.shape[1] :]
        outputs = function(torch.cat([edge, rest], 1))
        if not how.follows_trend or not low.shape[1]:
            return outputs, None
        parts = numbers, edge, rest, outputs
        if is_traced:  # A graph cannot choose rows.
            beyond = self._beyond(function, layout, how, *parts)
        else:
            (rows,) = (numbers != edge).flatten(0, 1).any(0).nonzero(as_tuple=True)
            beyond = [
                part.new_zeros(*part.shape[:2], x.shape[2]).index_copy_(2, rows, part)
                for part in self._beyond(
                    function, layout, how, *(p[..., rows] for p in parts)
                )
            ]
        shift, bend, strides = beyond
        growth = (how.growth * strides).square()
        widening = Widening(bend, growth, torch.zeros_like(bend), how.limit)
        return layout.moved(outputs, shift), widening if how.limit else None

    def clamped(self, x: Tensor) -> Tensor:
        count = self.low.shape[1]
        return torch.cat([x[:, :count].clamp(self.low, self.high), x[:, count:]], 1)

    def drawn_in(self, x: Tensor, shares: Tensor) -> Tensor:
        """Keep only these shares of each input's distance beyond its range."""
        numbers, rest = x[:, : len(shares)], x[:, len(shares) :]
        edge = numbers.clamp(self.low, self.high)
        if not torch.compiler.is_compiling() and edge.equal(numbers):
            return x
        drawn = self._plain(edge).lerp(self._plain(numbers), shares)
        drawn = _soften(drawn, LINEAR_RANGE) if self.compressed else drawn
        return torch.cat([torch.where(edge == numbers, numbers, drawn), rest], 1)

    def continued_in_order(
        self,
        function: Callable[[Tensor], Tensor],
        x: Tensor,
        layout: Layout,
        how: Continuation,
        is_free: Tensor,
    ) -> tuple[Tensor, Widening | None]:
        """Like ``continued``, for a function that is monotone in the inputs not free.

        The free inputs' trend and widening are taken with the others at their centres.
        Each other input goes on by a slope that is the same for all rows, and cannot
        widen: some quantile would then move the wrong way.
        """
        edge = self.clamped(x)
        outputs = function(edge)
        if not torch.compiler.is_compiling() and edge.equal(x):
            return outputs, None
        center = self.clamped(x.new_zeros(len(x), x.shape[1], 1))
        moved, widening = self.continued(
            function, torch.where(is_free, x, center), layout, how
        )
        inside = function(torch.where(is_free, edge, center))
        shift = layout.predictors(moved) - layout.predictors(inside)

        count = self.low.shape[1]
        low, high = self._plain(self.low), self._plain(self.high)
        stride = self.strides * (high - low)
        excess = self._plain(x[:, :count]) - self._plain(edge[:, :count])
        is_held = ~is_free[:count] & (stride > 8 * ROUNDING * high.abs())
        strides = torch.where(is_held, excess / stride, 0.0).clamp(-1e12, 1e12)
        strides = _soften(strides, frozen.STRAIGHT_STRIDES)
        alone = torch.eye(x.shape[1], count, device=x.device) > 0

        def at(values: Tensor) -> Tensor:
            """Return the predictors with each input in turn at its value."""
            values = _soften(values, LINEAR_RANGE) if self.compressed else values
            return layout.predictors(function(torch.where(alone, values.mT, center)))

        # With no width to cover a wrong guess, it slows only where it could explode.
        slows = how.slows and how.limit < math.inf
        for side, end in (1, high), (-1, low):
            near, far = (
                at(end - side * stride),
                at((end - 3 * side * stride).clamp(low, high)),
            )
            slope, ahead = (
                (at(end) - near)[..., None],
                (side * strides).clamp(min=0)[:, None],
            )
            earlier = (near - far)[..., None] / 2
            moves = _slowed(slope, earlier, ahead) if slows else slope * ahead
            shift = shift + moves.sum(2)
        return layout.moved(outputs, shift), widening

    def _beyond(
        self,
        function: Callable[[Tensor], Tensor],
        layout: Layout,
        how: Continuation,
        x: Tensor,
        edge: Tensor,
        rest: Tensor,
        outputs: Tensor,
    ) -> list[Tensor]:
        """Return the predictors' shift, their squared bend, and the strides."""
        x, edge, low, high = map(self._plain, (x, edge, self.low, self.high))
        stride = self.strides * (high - low)
        varies = stride > 8 * ROUNDING * high.abs()
        excess = torch.where(varies, (x - edge) / stride, 0.0).clamp(-1e12, 1e12)
        strides = excess.square().sum(1, keepdim=True).sqrt()
        inwards = stride * excess / strides.clamp(min=1e-12)

        span = 2 if how.slows else 1
        probes = torch.cat([edge - inwards, edge - (1 + span) * inwards], 2).clamp(
            low, high
        )
        probes = _soften(probes, LINEAR_RANGE) if self.compressed else probes
        probed = function(torch.cat([probes, torch.cat([rest, rest], 2)], 1))
        if how.holds_weights:  # A light, far component's weight would set the trend.
            weights = torch.cat([layout.split(outputs).weights] * 2, 3)
            probed = layout.split(probed)._replace(weights=weights).joined()
        near, far = layout.predictors(probed).unflatten(2, (2, -1)).unbind(2)
        slope = layout.predictors(outputs) - near
        earlier = (near - far) / span
        ahead = _soften(strides, frozen.STRAIGHT_STRIDES)
        return [
            _slowed(slope, earlier, ahead) if how.slows else slope * ahead,
            (strides * (slope - earlier) / (1 + span) * 2).square(),
            strides,
        ]
