"""The one way by which an input with a monotone effect reaches the outputs."""

import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Layout
from sklearn_mlp_mdn._model.network.layers import Stage, Tape, new_parameter


class MonotonePath(Stage):
    """Adds ``rising * |V| @ (r, tanh(|W| @ r + A @ h + b))`` to the outputs.

    r are ramps that rise with each constrained input times its sign. The trunk is blind
    to those inputs, so its last layer h may bend their effects but never reverse them.
    ``rising`` is 0 for the weights and the scales: where only locations move, and all
    one way, so does every quantile.
    """

    index: Tensor
    signs: Tensor
    rising: Tensor
    limits: Tensor
    knots: Tensor

    def __init__(
        self,
        n_members: int,
        signs: tuple[int, ...],
        width: int,
        layout: Layout,
        rising: tuple[float, ...],
        is_affine: bool,
    ) -> None:
        super().__init__()
        n_ramps, n_units = (1, 0) if is_affine else frozen.MONOTONE_PATH
        index = torch.tensor([j for j, sign in enumerate(signs) if sign])
        self.n_ramps = len(index) * n_ramps
        zeros = torch.zeros(1, layout.n_outputs, 1, dtype=torch.float32)
        # The outermost ramps go on, for inputs that further training may bring.
        limits = zeros.new_tensor([-0.5, 0.5]).view(2, 1, 1).repeat(1, n_ramps, 1)
        limits[0, 0], limits[1, -1] = -1e30, 1e30
        for name, value in {
            "index": index,
            "signs": zeros.new_tensor(signs)[index, None],
            "rising": layout.moved(zeros, zeros.new_tensor(rising).view(1, -1, 1)),
            "limits": limits,
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.register_buffer(
            "knots", zeros.new_zeros(n_members, len(index), n_ramps + 1, 1)
        )
        self.inner = new_parameter(n_members, n_units, self.n_ramps)
        self.lateral = new_parameter(n_members, n_units, width)
        self.bias = new_parameter(n_members, n_units, 1)
        self.outer = new_parameter(n_members, layout.n_outputs, self.n_ramps + n_units)

    @torch.no_grad()
    def reset(self, generator: torch.Generator, sample: Tensor) -> None:
        """Draw the weights. Knots lie between the quantiles and even steps."""
        levels = torch.linspace(0, 1, self.knots.shape[2], dtype=torch.float32)
        quantiles = (sample[:, self.index].float() * self.signs.T).quantile(levels, 0)
        # An input that has hardly varied is standardised by rows that are yet to come.
        least, most = quantiles[0].clamp(max=-0.5), quantiles[-1].clamp(min=0.5)
        even = least + levels[:, None] * (most - least)
        self.knots.copy_(((quantiles + even) / 2).T[..., None])
        self.inner.uniform_(generator=generator).pow_(2).mul_(3 / self.n_ramps**0.5 / 2)
        self.lateral.uniform_(-1, 1, generator=generator).div_(
            self.lateral.shape[2] ** 0.5
        )
        self.bias.uniform_(-1.5, 1.5, generator=generator)
        self.outer.uniform_(generator=generator).mul_(
            recipe.HEAD_GAIN / self.outer.shape[2]
        )

    def drop_signs(self) -> None:
        """Replace V and W by their absolute values, which changes no output.

        Small weights cross 0 at every few steps. With their signs they would cancel in
        the average over steps, which would then be another function than any step's.
        """
        self.inner.abs_()
        self.outer.abs_()

    def forward(self, x: Tensor, hidden: Tensor, tape: Tape | None = None) -> Tensor:
        z = (x.index_select(1, self.index) * self.signs).unsqueeze(2)
        left, right = self.knots[:, :, :-1], self.knots[:, :, 1:]
        ramps = ((z - left) / (right - left) - 0.5).clamp(*self.limits).flatten(1, 2)
        features = ramps
        if self.bias.shape[1]:
            before = torch.baddbmm(self.bias, self.inner.abs(), ramps)
            units = torch.baddbmm(before, self.lateral, hidden).tanh()
            features = torch.cat([ramps, units], 1)
        outer = self.outer.abs() * self.rising
        if tape is not None:
            tape.append((hidden, features, outer))
        return outer @ features

    def backward(self, grad: Tensor, tape: Tape) -> Tensor:
        """Return the gradient of the trunk's last layer. V and W have no signs."""
        hidden, features, outer = tape.pop()
        ramps, units = features.tensor_split([self.n_ramps], 1)
        torch.bmm(grad, features.mT, out=self.outer.grad).mul_(self.rising)
        inner = (outer[..., self.n_ramps :].mT @ grad).mul_(1 - units * units)
        torch.bmm(inner, ramps.mT, out=self.inner.grad)
        torch.bmm(inner, hidden.mT, out=self.lateral.grad)
        torch.sum(inner, 2, keepdim=True, out=self.bias.grad)
        return self.lateral.mT @ inner
