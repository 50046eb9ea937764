"""AdamW on one flat buffer, and gradient clipping."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._arrays import Array

BETAS, EPS = (0.9, 0.95), 1e-8
# A batch's gradient may be this many times as long as that of recent batches.
CLIP_FACTOR = 2.0


class FlatAdamW(torch.optim.Optimizer):
    """AdamW whose parameters, gradients and moments are views of flat buffers.

    A step is then one fused call for each group, and the weights can be copied in
    one go. ``rate_factor`` multiplies every group's ``lr``.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"betas": BETAS})
        parameters = [p for group in self.param_groups for p in group["params"]]
        self.weights = torch.cat([p.detach().flatten() for p in parameters])
        self.gradient, *self._moments = (
            torch.zeros_like(self.weights) for _ in range(3)
        )
        buffers = self.weights, self.gradient, *self._moments

        def cut(sizes: list[int]) -> Iterable[tuple[Tensor, ...]]:
            return zip(*(buffer.split(sizes) for buffer in buffers), strict=True)

        for p, views in zip(
            parameters, cut([p.numel() for p in parameters]), strict=True
        ):
            p.data, p.grad, mean, square = (view.view_as(p) for view in views)
            self.state[p] = {"exp_avg": mean, "exp_avg_sq": square}
        sizes = [sum(p.numel() for p in group["params"]) for group in self.param_groups]
        self._whole_groups = [[[view] for view in views] for views in cut(sizes)]
        self._step = self.weights.new_zeros(())
        self._typical_norms: dict[int, float] = {}
        self.n_steps, self.rate_factor = 0, 1.0

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The base method imports torch's compiler, which takes longer than a small fit.
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self, set_to_none: bool = False) -> None:
        self.gradient.zero_()

    def clip(self, grad: Tensor) -> Tensor:
        """Shorten, in place, each member's unusually long gradient of the outputs.

        The limit follows recent batches, since a sharper density has longer gradients.
        A fixed limit would weigh down every batch with a large residual, and so would
        make the predicted scales too small.
        """
        norms = torch.linalg.vector_norm(grad, dim=(1, 2)).tolist()
        for member, norm in enumerate(norms):
            typical = self._typical_norms.get(member) or min(norm, 1.0)
            limit = CLIP_FACTOR * typical
            if norm > limit:
                grad[member] *= limit / norm
            self._typical_norms[member] = typical + 0.1 * (min(norm, limit) - typical)
        return grad

    def _update(self, groups: list[list[list[Tensor]]]) -> None:
        self.n_steps += 1
        self._step.fill_(self.n_steps)
        for group, (weights, grads, means, squares) in zip(
            self.param_groups, groups, strict=True
        ):
            if weights:
                torch._fused_adamw_(
                    weights,
                    grads,
                    means,
                    squares,
                    [],
                    [self._step] * len(weights),
                    lr=group["lr"] * self.rate_factor,
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    weight_decay=group["weight_decay"],
                    eps=EPS,
                    amsgrad=False,
                    maximize=False,
                )

    def step_all(self) -> None:
        """Update every parameter, without the hooks that torch wraps ``step`` in."""
        self._update(self._whole_groups)

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Update the parameters that no callback has frozen."""
        loss = closure() if closure else None
        groups: list[list[list[Any]]] = []
        for group in self.param_groups:
            live = [p for p in group["params"] if p.requires_grad]
            moments = [
                [self.state[p][key] for p in live] for key in ("exp_avg", "exp_avg_sq")
            ]
            groups.append([[p.data for p in live], [p.grad for p in live], *moments])
        self._update(groups)
        return loss

    def to_arrays(self) -> dict[str, Array]:
        """Copy what the next chunk of a stream needs in order to go on smoothly."""
        return {
            "moments": torch.stack(self._moments).cpu().numpy(),
            "step": np.array(self.n_steps),
            "typical_norms": np.array(list(self._typical_norms.values())),
        }

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        for buffer, saved in zip(self._moments, arrays["moments"], strict=True):
            buffer.copy_(torch.tensor(saved))
        self.n_steps = int(arrays["step"])
        self._typical_norms = dict(enumerate(arrays["typical_norms"].tolist()))
