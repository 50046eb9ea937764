"""The additive regression's terms, and its place in a network's outputs."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._model.network.continuation import uncompressed


@dataclass(frozen=True)
class Basis:
    """Which terms a regression has room for."""

    n_inputs: int
    n_continuous: int
    # How many terms make up each continuous input's curve: 0, or at least 2.
    n_shapes: int = 0
    # Whether the encoder compresses large inputs.
    compressed: bool = False
    # How many of the last inputs describe levels' effects.
    n_level_inputs: int = 0
    # The way in which y must move with each of the first inputs, or 0.
    signs: tuple[int, ...] = ()
    # The inputs that the kernel varies with, and how many frequencies stand for it.
    kernel_inputs: tuple[int, ...] = ()
    n_waves: int = 0

    # For the posterior, the linear terms go on this many ranges beyond their inputs'.
    reach: ClassVar[float] = math.inf

    @property
    def n_terms(self) -> int:
        return 1 + self.n_inputs + self.n_continuous * self.n_shapes + 2 * self.n_waves

    def terms(self) -> "Terms":
        return Terms(self)

    def regression(self, n_members: int, layout: Layout) -> "Regression":
        return Regression(self, n_members, layout)


class Terms(nn.Module):
    """Maps inputs to 1, the inputs, their curves, and a kernel's waves.

    With t an input's position in its range, from 0 to 1, its curve's terms are t,
    ``u = log(1 + c t) / log(1 + c)``, and ``sin(k pi u) / k²`` for k = 1, 2, ... Equal
    penalties on the sines are a penalty on the curve's squared second derivative, as a
    smoothing spline has. ``warp`` holds each input's least value, 1 over its range,
    and c, which is 0 unless the input is skewed. An input that has a sign gets
    ramps over equal parts of u in place of the sines, so that all its terms rise.
    """

    is_held: Tensor
    frequencies: Tensor
    kernel_inputs: Tensor
    orders: Tensor
    warp: Tensor

    def __init__(self, basis: Basis) -> None:
        super().__init__()
        self.basis = basis
        orders = torch.arange(1, max(1, basis.n_shapes - 1), dtype=torch.float32)
        n_curved = basis.n_continuous if basis.n_shapes else 0
        self.register_buffer("orders", orders[:, None], persistent=False)
        is_held = torch.tensor([*basis.signs, *[0] * n_curved])[:n_curved] != 0
        self.register_buffer("is_held", is_held.view(-1, 1, 1), persistent=False)
        self.register_buffer("warp", torch.zeros(3, n_curved, 1, dtype=torch.float32))
        inputs = torch.tensor(basis.kernel_inputs, dtype=torch.int64)
        self.register_buffer("kernel_inputs", inputs, persistent=False)
        frequencies = self.warp.new_zeros(basis.n_waves, len(inputs))
        self.register_buffer("frequencies", frequencies, persistent=bool(basis.n_waves))

    def signs(self) -> Tensor:
        """Return the sign of each term's input; 0 if it has none, or several."""
        basis = self.basis
        signs = torch.zeros(basis.n_terms, dtype=torch.float64)
        signs[1 : 1 + len(basis.signs)] = torch.tensor(basis.signs)
        curved = signs[1 : 1 + len(self.is_held)].repeat_interleave(basis.n_shapes)
        signs[1 + basis.n_inputs :][: len(curved)] = curved
        return signs

    def curves(self, x: Tensor, reach: float) -> Tensor:
        x, (least, factor, c) = x[:, : self.warp.shape[1]], self.warp
        if self.basis.compressed:
            x = uncompressed(x)
        # Further training can bring inputs beyond the range, and any rows an outlier.
        t = ((x - least) * factor).clamp(-reach, 1 + reach).unsqueeze(2)
        u, c = t.clamp(0, 1), c.unsqueeze(1)
        u = torch.where(c == 0, u, (1 + c * u).log() / (1 + c + (c == 0)).log())
        sines = (math.pi * self.orders * u).sin() / self.orders.square()
        if self.basis.signs and (count := len(self.orders)):
            ramps = (count * u - (self.orders - 1)).clamp(0, 1) / math.sqrt(count)
            sines = torch.where(self.is_held, ramps, sines)
        return torch.cat([t, u, sines], 2).flatten(1, 2)

    def waves(self, x: Tensor) -> Tensor:
        angles = self.frequencies @ x.index_select(1, self.kernel_inputs)
        return torch.cat([angles.sin(), angles.cos()], 1) / math.sqrt(
            self.basis.n_waves
        )

    def forward(self, x: Tensor, reach: float = 1.0) -> Tensor:
        """Map ``(members, inputs, rows)`` to ``(members, terms, rows)``."""
        parts = [torch.ones_like(x[:, :1]), x]
        if self.warp.shape[1]:
            parts.append(self.curves(x, reach))
        if self.basis.n_waves:
            parts.append(self.waves(x))
        return torch.cat(parts, 1)


class Regression(nn.Module):
    """With r = ``weight @ terms``, each predictor is ``share * r + unit * the head's``.

    ``level_variance`` maps the levels' inputs to the variance of their effects.
    """

    weight: Tensor
    share: Tensor
    unit: Tensor
    level_variance: Tensor

    def __init__(self, basis: Basis, n_members: int, layout: Layout) -> None:
        super().__init__()
        self.basis, self.layout, self.terms = basis, layout, basis.terms()
        for name, size, value in [
            ("weight", (layout.n_predictors, basis.n_terms), 0.0),
            ("share", (1, 1), 0.0),
            ("unit", (layout.n_predictors, 1), 1.0),
            ("level_variance", (layout.n_predictors, basis.n_level_inputs), 0.0),
        ]:
            buffer = torch.full((n_members, *size), value, dtype=torch.float32)
            self.register_buffer(name, buffer)
        self.refresh()

    def refresh(self) -> None:
        """Notice new weights, so that no step has to look at them."""
        self.in_use = bool(self.share.any())
        self._has_level_variance = bool(self.level_variance.any())

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.refresh()

    def predictors(self, x: Tensor, terms: Tensor | None = None) -> Tensor:
        """Return the regression's own. x's ``terms`` may be known."""
        return self.weight @ (self.terms.forward(x) if terms is None else terms)

    def forward(self, x: Tensor, outputs: Tensor, terms: Tensor | None) -> Tensor:
        """Combine them with the head's ``outputs``."""
        offset = self.share * self.predictors(x, terms)
        return self.layout.moved(outputs, offset, self.unit)

    def release(self) -> None:
        """Give the head's outputs their full size, so that it can train on."""
        self.unit.fill_(1.0)
        self.level_variance.zero_()
        self.refresh()

    def variance(self, x: Tensor) -> Tensor | None:
        """Return the predictors' variance from what is unknown of the rows' levels."""
        if not self._has_level_variance:
            return None
        return self.level_variance @ x[:, -self.basis.n_level_inputs :]

    def rescale(self, values: Tensor) -> Tensor:
        """Multiply by the unit, in place, the predictors of a gradient or the head."""
        n_logits, parts = self.layout.n_logits, self.layout.split(values)
        parts.logits.mul_(self.unit[:, :n_logits])
        parts.locations.mul_(self.unit[:, None, n_logits:])
        return values
