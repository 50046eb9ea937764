"""Periodic input features."""

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.network.layers import Stage, Tape, new_parameter


def _warp(values: Tensor) -> tuple[float, float, float]:
    """Return c, s and g, so that ``g * asinh((x - c) / s)`` has a deviation of 1.

    That spreads out the bulk of a long-tailed column, and leaves others nearly linear.
    """
    center = values.median()
    offsets = (values - center).abs()
    if (offsets > 0).sum() < recipe.MIN_WARP_ROWS:
        return 0.0, recipe.LINEAR_WARP, recipe.LINEAR_WARP
    near, middle, far = offsets[offsets > 0].quantile(
        values.new_tensor([0.25, 0.5, 0.9])
    )
    scale = near if far > recipe.LONG_TAIL * middle else recipe.LINEAR_WARP * middle
    gain = 1 / ((values - center) / scale).asinh().std()
    return center.item(), scale.item(), gain.item()


class PeriodicEmbedding(Stage):
    """Map each input x to ``gate * (x, mix @ (a sin(f u), a cos(f u)))``.

    u is x after a fixed warp. The frequencies f, the mix and the gate are learnt, so
    each input gets a few curves of its own. The amplitudes a are 1, but for some waves
    of formats 2 and 3. The gate lets the network turn off an
    input that does not matter. Only the first ``n_continuous`` inputs get curves: they
    add nothing to a flag.
    """

    amplitude: Tensor
    warp: Tensor

    def __init__(
        self,
        n_members: int,
        n_inputs: int,
        n_continuous: int,
        n_frequencies: int,
        n_curves: int,
    ) -> None:
        super().__init__()
        n_continuous *= bool(n_curves)
        self.gate = new_parameter(n_members, n_inputs, 1, value=1.0)
        self.frequency = new_parameter(n_members, n_continuous, n_frequencies, 1)
        self.mix = new_parameter(n_members, n_continuous, n_curves, 2 * n_frequencies)
        amplitude = torch.ones(n_members, 1, 1, 2 * n_frequencies, dtype=torch.float32)
        self.register_buffer("amplitude", amplitude)
        self.register_buffer("warp", amplitude.new_ones(n_members, n_continuous, 3, 1))

    @torch.no_grad()
    def reset(self, generator: torch.Generator, sample: Tensor) -> None:
        """Draw the weights, and fit the warps to ``(rows, inputs)``."""
        for j in range(self.warp.shape[1]):
            self.warp[:, j, :, 0] = torch.tensor(_warp(sample[:, j].double()))
        self.frequency.normal_(0, recipe.FREQUENCY, generator=generator)
        bound = (2 * recipe.N_FREQUENCIES) ** -0.5
        self.mix.uniform_(-bound, bound, generator=generator)

    def rate_factors(self) -> dict[Tensor, float]:
        """Return the parameters that learn faster than others, and by how much."""
        return {self.frequency: recipe.FREQUENCY_RATE_FACTOR}

    def forward(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        n_continuous = self.frequency.shape[1]
        center, scale, gain = self.warp.chunk(3, 2)
        u = ((x[:, :n_continuous, None] - center) / scale).asinh_().mul_(gain)
        angle = u * self.frequency  # (members, continuous, frequencies, rows)
        waves = torch.cat([angle.sin(), angle.cos()], 2)
        gated = self.amplitude * self.gate[:, :n_continuous, None]
        mix = self.mix * gated
        if tape is not None:
            tape.append((x, u, waves, gated, mix))
        return torch.cat([x * self.gate, (mix @ waves).flatten(1, 2)], 1)

    def backward(self, grad: Tensor, tape: Tape, propagate: bool) -> Tensor:
        x, u, waves, gated, mix = tape.pop()
        grad_x = grad[:, : x.shape[1]]
        grad_curves = grad[:, x.shape[1] :].view(*mix.shape[:3], x.shape[2])
        grad_mix = grad_curves @ waves.mT
        torch.mul(grad_mix, gated, out=self.mix.grad)
        grad_gate = torch.sum(grad_x * x, 2, keepdim=True, out=self.gate.grad)
        through_mix = grad_mix.mul_(self.mix).mul_(self.amplitude).sum((2, 3))
        grad_gate[:, : mix.shape[1], 0].add_(through_mix)

        # d sin(f u) / df = u cos(f u), and d cos(f u) / df = -u sin(f u).
        by_sin, by_cos = ((grad_curves * u) @ waves.mT).tensor_split(2, 3)
        of_sin, of_cos = mix.tensor_split(2, 3)
        by_curve = by_cos.mul_(of_sin).addcmul_(by_sin, of_cos, value=-1)
        torch.sum(by_curve.mT, 3, keepdim=True, out=self.frequency.grad)
        return grad
