"""How the outputs go on beyond the range of the training inputs.

A network is arbitrary outside its data. So it is evaluated at the nearest point of the
range, and its predictors are moved on by their slope over the last stride. Tensors are
``(members, size, rows)``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._model.network.input_range import (
    ROUNDING,
    InputRange,
    logarithmic_beyond,
)


class Extrapolated(NamedTuple):
    """The outputs, and what their uncertainty depends on. Both are 0 within range."""

    outputs: Tensor
    # The predictors' squared error, if the trend went on bending as it does.
    squared_bend: Tensor
    # How far the row lies beyond the range.
    n_strides: Tensor


@dataclass(frozen=True)
class Extrapolation:
    """Extrapolates a ``function`` from a network's inputs to outputs like its own."""

    function: Callable[[Tensor], Tensor]
    network: Network
    input_range: InputRange
    # Whether the trend of a constrained input may slow. Nothing widens along such an
    # input to cover a wrong guess, so it slows only where it could otherwise explode.
    slows_when_constrained: bool

    # The earlier slope is measured over this many strides, behind the last one.
    span: ClassVar[int] = 2

    def shift(self, slope: Tensor, earlier: Tensor, n_strides: Tensor) -> Tensor:
        """Return how far a predictor moves, given its last slope and an earlier one.

        A concave trend is extrapolated logarithmically. So a straight line stays
        straight under a log link, and exponential growth goes on.
        """
        is_concave = (slope * earlier > 0) & (earlier.abs() > 1.001 * slope.abs())
        decay = torch.where(is_concave, 1 - slope / earlier, 1.0) / 1.5
        slowed = (1 + decay * n_strides / (1 + decay / 2)).log() / decay
        return slope * torch.where(is_concave, slowed, n_strides)

    def comparable(self, probed: Tensor, outputs: Tensor, count: int) -> Tensor:
        """Give the probes of each row that row's own weights of the components.

        Otherwise the weight of a rare and distant component would set the trend.
        """
        layout = self.network.layout
        weights = torch.cat([layout.split(outputs).weights] * count, 3)
        return layout.split(probed)._replace(weights=weights).joined()

    def __call__(self, x: Tensor) -> Extrapolated:
        """Return the result for any inputs.

        Under monotonic constraints the free inputs' trend is taken with the others at
        their centres. Each of those adds a slope that is the same for all rows, and no
        uncertainty: some quantile would then move the wrong way.
        """
        network, edge = self.network, self.input_range.clamped(x)
        outputs = self.function(edge)
        if network.monotone:
            center = self.input_range.clamped(x.new_zeros(*x.shape[:2], 1))
            free_x, free_edge = (z.where(network.is_free, center) for z in (x, edge))
            shift, *rest = self._trend(free_x, free_edge, self.function(free_edge))
            shift = shift + self._constrained_trend(x, edge, center)
        else:
            shift, *rest = self._trend(x, edge, outputs)
        return Extrapolated(network.layout.moved(outputs, shift), *rest)

    def stride_shares(self, low: Tensor, high: Tensor) -> Tensor:
        """Return each number's stride, as a share of its range.

        The last part of a long tail holds few rows, and its slope is mostly noise. So
        the stride grows as the range is more asymmetric about the mean.
        """
        shares = self.input_range.stride_shares
        if not self.input_range.is_compressed:  # Then the mean is not 0.
            return shares
        asymmetry = high.maximum(-low) / high.minimum(-low).clamp(min=1e-3)
        return shares.maximum(
            frozen.STRIDE * (asymmetry / frozen.ASYMMETRY).clamp(max=3)
        )

    def edge_probes(self, n_strides: Tensor) -> list[Tensor]:
        """Return how many strides inside the edge its slope is also measured.

        A curve such as a logarithm is much steeper there than over a whole stride. The
        difference counts as a bend, since it may also be noise.
        """
        return [n_strides.clamp(max=1.0)]

    def measured_span(self, near: Tensor, far: Tensor, stride: Tensor) -> Tensor | int:
        """Return the strides between two probes. The range may hold under ``span``."""
        steps = (near - far) / stride.clamp(min=1e-12)
        return steps.square().sum(1, keepdim=True).sqrt().clamp(min=0.25)

    def _geometry(self, x: Tensor, edge: Tensor) -> tuple[Tensor, ...]:
        """Return each number's ends, its stride, and its distance beyond in strides."""
        bounds, count = self.input_range, self.input_range.low.shape[1]
        low, high = bounds.linear(bounds.low), bounds.linear(bounds.high)
        stride = self.stride_shares(low, high) * (high - low)
        excess = bounds.linear(x[:, :count]) - bounds.linear(edge[:, :count])
        excess = torch.where(stride > 8 * ROUNDING * high.abs(), excess / stride, 0.0)
        return low, high, stride, excess.clamp(-1e12, 1e12)

    def _trend(self, x: Tensor, edge: Tensor, outputs: Tensor) -> list[Tensor]:
        """Return the predictors' shift, their squared bend, and the strides."""
        bounds, layout = self.input_range, self.network.layout
        low, high, stride, excess = self._geometry(x, edge)
        n_strides = excess.square().sum(1, keepdim=True).sqrt()
        inwards = stride * excess / n_strides.clamp(min=1e-12)
        start, others = bounds.linear(edge[:, : low.shape[1]]), edge[:, low.shape[1] :]
        steps: list[Any] = [1, 1 + self.span, *self.edge_probes(n_strides)]
        places = [(start - n * inwards).clamp(low, high) for n in steps]
        probes = [torch.cat([bounds.encoded(place), others], 1) for place in places]
        span = self.measured_span(places[0], places[1], stride)
        probed = self.function(torch.cat(probes, 2))
        probed = layout.predictors(self.comparable(probed, outputs, len(steps)))
        near, far, *at_edge = probed.unflatten(2, (len(steps), -1)).unbind(2)
        last = layout.predictors(outputs)
        slope, earlier = last - near, (near - far) / span
        ahead = logarithmic_beyond(n_strides, frozen.STRAIGHT_STRIDES)
        squared_bend = (2 * n_strides * (slope - earlier) / (1 + span)).square()
        for value, step in zip(at_edge, steps[2:], strict=True):
            squared_bend = squared_bend + (last - value - step * slope).square()
        return [self.shift(slope, earlier, ahead), squared_bend, n_strides]

    def _constrained_trend(self, x: Tensor, edge: Tensor, center: Tensor) -> Tensor:
        """Return the predictors' shift from the constrained inputs, each by itself."""
        low, high, stride, excess = self._geometry(x, edge)
        excess = excess * ~self.network.is_free[: low.shape[1]]
        n_strides = logarithmic_beyond(excess, frozen.STRAIGHT_STRIDES)
        is_varied = torch.eye(x.shape[1], low.shape[1], device=x.device) > 0

        def at(values: Tensor) -> Tensor:
            """Return the predictors with each input in turn at its value."""
            values = self.input_range.encoded(values.clamp(low, high)).mT
            outputs = self.function(values.where(is_varied, center))
            return self.network.layout.predictors(outputs)[..., None]

        shifts = []
        for side, end in (1, high), (-1, low):
            last, near, far = (at(end - n * side * stride) for n in (0, 1, 3))
            earlier = (near - far) / 2 * self.slows_when_constrained
            ahead = (side * n_strides).clamp(min=0)[:, None]
            shifts.append(self.shift(last - near, earlier, ahead).sum(2))
        return shifts[0] + shifts[1]
