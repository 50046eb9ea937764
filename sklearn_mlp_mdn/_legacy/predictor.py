"""How formats 1 to 4 blend the network with the regression, and extrapolate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.extrapolation import Extrapolation
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._model.network.layers import Tape
from sklearn_mlp_mdn._model.predictor import Predictor


@dataclass(frozen=True)
class Mixing:
    """With r the regression's, each predictor is ``share * r + unit * the head's``.

    Then all the components go ``mean_share`` of the way from their mean to r, and on by
    ``shift``. The head's other outputs were blended in its weights.
    """

    share: Tensor
    unit: Tensor
    mean_share: Tensor
    shift: Tensor

    def scaled(self, network: Network, values: Tensor) -> Tensor:
        """Multiply the predictors of outputs, or of the head's weights, by ``unit``."""
        parts, n_logits = network.layout.split(values), network.layout.n_logits
        unit = self.unit.to(values)
        return parts._replace(
            logits=parts.logits * unit[:, :n_logits],
            locations=parts.locations * unit[:, None, n_logits:],
        ).joined()

    @torch.no_grad()
    def in_head(self, network: Network) -> Network:
        """Return a copy of the network that has the unit and the shift in its head."""
        network, layout = network.select(), network.layout
        head, locations = network.head, layout.split(network.head.bias).locations
        apart = locations - locations.mean(1, keepdim=True)
        matrices = [network.monotone.outer] if network.monotone else []
        for values in head.weight, head.bias, *matrices:
            values.copy_(self.scaled(network, values))
        if not self.unit.any():  # Equal components could never part.
            locations.copy_(recipe.HEAD_GAIN * apart)
        head.bias.copy_(layout.moved(head.bias, self.shift.to(head.bias)))
        return network


@dataclass(frozen=True)
class Continuation:
    """Each stride adds ``growth`` of a scale to it, and all adds at most ``limit``.

    Some models do not widen, which a limit of 0 says. Some stay level, and some go on
    straight where the trend slows.
    """

    growth: float
    limit: float
    follows_trend: bool
    slows: bool


class Format4Extrapolation(Extrapolation):
    """A change in the components' weights counts as a trend of their locations.

    The stride is a fixed share of the range, and no curvature within it is measured.
    """

    def with_row_weights(self, probed: Tensor, outputs: Tensor, count: int) -> Tensor:
        return probed

    def stride_shares(self, low: Tensor, high: Tensor) -> Tensor:
        return self.input_range.stride_shares

    def edge_probes(self, n_strides: Tensor) -> list[Tensor]:
        return []

    def measured_span(self, near: Tensor, far: Tensor, stride: Tensor) -> Tensor | int:
        return self.span


class Format3Extrapolation(Format4Extrapolation):
    """No trend slows."""

    span = 1

    def decay(self, slope: Tensor, earlier: Tensor, span: Tensor | int) -> Tensor:
        return torch.zeros_like(slope)


@dataclass(frozen=True)
class Format4Predictor(Predictor):
    """Returns the outputs, the curvature variance, and the strides beyond."""

    mixing: Mixing = field(kw_only=True)
    beyond: Continuation = field(kw_only=True)

    def blend(
        self, x: Tensor, tape: Tape | None = None, terms: Tensor | None = None
    ) -> Tensor:
        network, regression, mixing = self.network, self.regression, self.mixing
        outputs = mixing.scaled(network, network.outputs(x))
        r = regression.weight @ regression.terms(x) if regression else 0.0
        gap = (1 - mixing.share) * r - network.layout.predictors(outputs)
        shift = mixing.share * r + mixing.mean_share * gap + mixing.shift
        return network.layout.moved(outputs, shift)

    def __call__(self, x: Tensor, with_variance: bool = True) -> Sequence[Tensor]:
        network, bounds, beyond = self.network, self.network.input_range, self.beyond

        def inside(x: Tensor) -> Sequence[Tensor]:
            outputs = self.blend(x)
            zeros = torch.zeros_like(network.layout.predictors(outputs))
            return outputs, zeros, zeros[:, :1]

        if bounds is None or not bounds.low.shape[1]:
            return inside(x)
        if not beyond.follows_trend:
            return inside(bounds.clamped(x))
        kind = Format4Extrapolation if beyond.slows else Format3Extrapolation
        extrapolate = kind(self.blend, network, bounds, beyond.limit < math.inf)
        return bounds.evaluate(x, inside, lambda x: extrapolate(self.shrink_excess(x)))
