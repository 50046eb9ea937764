"""How the outputs go on beyond the range of the training inputs.

A network is arbitrary outside its data. So it is evaluated at the nearest point of the
range, and its linear predictors continue with their slope at that edge. A *stride* is
the distance over which the slope is measured, usually a quarter of the range. A *probe*
is a point inside the range at which the function is evaluated for that purpose. Tensors
are ``(members, size, rows)``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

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
    """The outputs, and two measures of uncertainty that are 0 within the range."""

    outputs: Tensor
    # The predictors' squared error, if the trend kept its curvature.
    curvature_variance: Tensor
    # How far the row lies beyond the range.
    n_strides: Tensor


@dataclass(frozen=True)
class Extrapolation:
    """Extrapolates a ``function`` from a network's inputs to outputs like its own."""

    function: Callable[[Tensor], Tensor]
    network: Network
    input_range: InputRange
    # Whether a flattening trend in a constrained input continues logarithmically. That
    # is only for a link under which a straight line would make y grow exponentially.
    slows_when_constrained: bool

    # The earlier slope is measured over this many strides, behind the last one.
    span: ClassVar[int] = 2

    def decay(self, slope: Tensor, earlier: Tensor, span: Tensor | int) -> Tensor:
        """Return d, for a slope that falls as ``1 / (1 + d * strides)``.

        It is 0 unless the trend is concave. The last slope is measured over one stride,
        and the earlier one over the ``span`` before it.
        """
        is_concave = (slope * earlier > 0) & (earlier.abs() > 1.001 * slope.abs())
        distance = (1 + span) / 2  # Between the midpoints of the two.
        return torch.where(is_concave, 1 - slope / earlier, 0.0) / distance

    def shift(self, slope: Tensor, decay: Tensor, n_strides: Tensor) -> Tensor:
        """Return how far a predictor moves, given its last slope.

        A concave trend is extrapolated logarithmically. So a straight line stays
        straight under a log link, and exponential growth goes on.
        """
        slowed = (1 + decay * n_strides / (1 + decay / 2)).log() / decay
        # A lesser decay changes next to nothing, and is lost in float32's rounding.
        return slope * torch.where(decay > 1e-4, slowed, n_strides)

    def with_row_weights(self, probed: Tensor, outputs: Tensor, count: int) -> Tensor:
        """Give the probes of each row that row's own weights of the components.

        Otherwise the weight of a rare and distant component would set the trend.
        """
        layout = self.network.layout
        weights = torch.cat([layout.split(outputs).weights] * count, 3)
        return layout.split(probed)._replace(weights=weights).joined()

    def __call__(self, x: Tensor) -> Extrapolated:
        """Return the result for any inputs.

        The trend of the unconstrained inputs is measured with any constrained ones at
        their centres. Each constrained input adds a trend that is the same in all rows.
        It adds no variance, which would move some quantile against the constraint.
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
        """Return each numeric input's stride, as a share of its range.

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
        difference counts as curvature, since it may also be noise.
        """
        return [n_strides.clamp(1e-6, 0.5)]

    def measured_span(self, near: Tensor, far: Tensor, stride: Tensor) -> Tensor | int:
        """Return the strides between two probes. The range may hold under ``span``."""
        steps = (near - far) / stride.clamp(min=1e-12)
        return steps.square().sum(1, keepdim=True).sqrt().clamp(min=0.25)

    def _geometry(self, x: Tensor, edge: Tensor) -> tuple[Tensor, ...]:
        """Return each input's ends, its stride, and its distance beyond in strides."""
        bounds, count = self.input_range, self.input_range.low.shape[1]
        low, high = bounds.linear(bounds.low), bounds.linear(bounds.high)
        stride = self.stride_shares(low, high) * (high - low)
        excess = bounds.linear(x[:, :count]) - bounds.linear(edge[:, :count])
        excess = torch.where(stride > 8 * ROUNDING * high.abs(), excess / stride, 0.0)
        return low, high, stride, excess.clamp(-1e12, 1e12)

    def _trend(self, x: Tensor, edge: Tensor, outputs: Tensor) -> list[Tensor]:
        """Return the predictors' shift, their curvature variance, and the strides."""
        bounds, layout = self.input_range, self.network.layout
        low, high, stride, excess = self._geometry(x, edge)
        n_strides = excess.square().sum(1, keepdim=True).sqrt()
        inwards = stride * excess / n_strides.clamp(min=1e-12)
        start, others = bounds.linear(edge[:, : low.shape[1]]), edge[:, low.shape[1] :]
        steps: list[Tensor | int] = [1, 1 + self.span, *self.edge_probes(n_strides)]
        places = [(start - n * inwards).clamp(low, high) for n in steps]
        probes = [torch.cat([bounds.encoded(place), others], 1) for place in places]
        span = self.measured_span(places[0], places[1], stride)
        probed = self.function(torch.cat(probes, 2))
        probed = layout.predictors(self.with_row_weights(probed, outputs, len(steps)))
        near, far, *at_edge = probed.unflatten(2, (len(steps), -1)).unbind(2)
        last = layout.predictors(outputs)
        slope, earlier = last - near, (near - far) / span
        ahead = logarithmic_beyond(n_strides, frozen.STRAIGHT_STRIDES)
        # In a long tail the span is short, and ends where the rows are dense. The slope
        # there says little about this end, so the edge has to confirm its decay.
        trust, decay = (span / self.span) ** 3, self.decay(slope, earlier, span)
        squares = (trust * 2 * (slope - earlier) / (1 + span)).square()
        for value, step in zip(at_edge, steps[2:], strict=True):
            local, distance = (last - value) / step, (1 - step) / 2
            confirmed = (slope / local - 1).clamp(min=0) / distance
            confirmed = torch.where(slope * local > 0, confirmed.minimum(decay), decay)
            decay = confirmed + trust * (decay - confirmed)
            squares = squares + (local - slope / (1 + decay * distance)).square()
        curvature_variance = squares * n_strides.square()
        return [self.shift(slope, decay, ahead), curvature_variance, n_strides]

    def _constrained_trend(self, x: Tensor, edge: Tensor, center: Tensor) -> Tensor:
        """Return the predictors' shift from the constrained inputs, each by itself."""
        low, high, stride, excess = self._geometry(x, edge)
        excess = excess * ~self.network.is_free[: low.shape[1]]
        n_strides = logarithmic_beyond(excess, frozen.STRAIGHT_STRIDES)
        is_varied = torch.eye(x.shape[1], low.shape[1], device=x.device) > 0

        def at(values: Tensor) -> Tensor:
            """Return the predictors with each input in turn at its value."""
            values = self.input_range.encoded(values).mT
            outputs = self.function(values.where(is_varied, center))
            return self.network.layout.predictors(outputs)

        shifts = []
        for side, end in (1, high), (-1, low):
            places = [(end - n * side * stride).clamp(low, high) for n in (0, 1, 3)]
            last, near, far = map(at, places)
            span = self.measured_span(places[1].mT, places[2].mT, stride.mT)
            earlier = (near - far) / span * self.slows_when_constrained
            # The axes are (rows, members, predictors, inputs).
            ahead = (side * n_strides).clamp(min=0).permute(2, 0, 1)[:, :, None]
            decay = self.decay(last - near, earlier, span)
            shift = self.shift(last - near, decay, ahead)
            shifts.append(shift.sum(3).permute(1, 2, 0))
        return shifts[0] + shifts[1]
