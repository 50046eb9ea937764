"""AdamW on one flat buffer, and gradient clipping."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe


class FlatAdamW(torch.optim.Optimizer):
    """AdamW whose parameters, gradients and moments are views of flat buffers.

    A step is then one fused call for each group, and the weights can be copied in
    one go. ``rate_factor`` and ``decay_factor`` multiply every group's ``lr`` and
    ``weight_decay``.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {"betas": recipe.BETAS})
        parameters = [p for group in self.param_groups for p in group["params"]]
        self.weights = torch.cat([p.detach().flatten() for p in parameters])
        self.gradient, *self._moments = (
            torch.zeros_like(self.weights) for _ in range(3)
        )
        buffers = self.weights, self.gradient, *self._moments

        def split_buffers(sizes: list[int]) -> Iterable[tuple[Tensor, ...]]:
            return zip(*(buffer.split(sizes) for buffer in buffers), strict=True)

        for p, views in zip(
            parameters, split_buffers([p.numel() for p in parameters]), strict=True
        ):
            p.data, p.grad, mean, mean_square = (view.view_as(p) for view in views)
            self.state[p] = {"exp_avg": mean, "exp_avg_sq": mean_square}
        sizes = [sum(p.numel() for p in group["params"]) for group in self.param_groups]
        self._flat_groups = [
            [[view] for view in views] for views in split_buffers(sizes)
        ]
        self._step = self.weights.new_zeros(())
        self._norm_limit: Tensor | None = None
        self.n_steps, self.rate_factor, self.decay_factor = 0, 1.0, 1.0

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The base method imports torch's compiler, which takes longer than a small fit.
        self.param_groups.append(self.defaults | param_group)

    def zero_grad(self, set_to_none: bool = False) -> None:
        self.gradient.zero_()

    def clip(self, grad: Tensor, min_limit: float) -> Tensor:
        """Clip the norm of each member's gradient in place, and return it.

        ``grad`` is with respect to the outputs, of shape ``(members, outputs, rows)``.
        The limit follows recent batches, since a sharper density has larger gradients.
        It is never below ``min_limit``. Otherwise every batch with a rare event would
        be clipped, and the model would underestimate the rate of such events.
        """
        norms = torch.linalg.vector_norm(grad, dim=(1, 2), keepdim=True).clamp_(1e-12)
        if self._norm_limit is None:
            self._norm_limit = recipe.CLIP_FACTOR * norms.clamp(max=1.0)
        clipped = torch.minimum(norms, self._norm_limit.clamp(min=min_limit))
        # limit <- (1 - rate) * limit + rate * factor * clipped
        self._norm_limit = torch.lerp(
            self._norm_limit, clipped * recipe.CLIP_FACTOR, recipe.CLIP_RATE
        )
        return grad.mul_(clipped.div_(norms))

    def _update(self, groups: list[list[list[Tensor]]]) -> None:
        self.n_steps += 1
        self._step.fill_(self.n_steps)
        for group, tensors in zip(self.param_groups, groups, strict=True):
            if tensors[0]:
                self._update_group(group, tensors)

    def _update_group(self, group: dict[str, Any], tensors: list[list[Tensor]]) -> None:
        """Take an AdamW step. ``tensors`` are the weights, gradients and moments."""
        weights, grads, means, squares = tensors
        # torch.optim.adamw.adamw(fused=True) ends in this call, but its checks would
        # add a sixth to the step of a small network.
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
            weight_decay=group["weight_decay"] * self.decay_factor,
            eps=recipe.SOAP_EPS if group.get("rank") else recipe.EPS,
            amsgrad=False,
            maximize=False,
        )

    def step_all(self) -> None:
        """Update every parameter, without the hooks that torch wraps ``step`` in."""
        self._update(self._flat_groups)

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Update the parameters that no callback has frozen."""
        loss = closure() if closure else None
        groups: list[list[list[Any]]] = []
        for group, flat in zip(self.param_groups, self._flat_groups, strict=True):
            trainable = [p for p in group["params"] if p.requires_grad]
            moments = [
                [self.state[p][key] for p in trainable]
                for key in ("exp_avg", "exp_avg_sq")
            ]
            separate = [
                [p.data for p in trainable],
                [p.grad for p in trainable],
                *moments,
            ]
            # Flat buffers round as in step_all, so callbacks do not change the result.
            groups.append(flat if len(trainable) == len(group["params"]) else separate)
        self._update(groups)
        return loss

    def settings(self) -> list[dict[str, Any]]:
        """Return each group's hyperparameters, including any that a scheduler added."""
        return [
            {key: value for key, value in group.items() if key != "params"}
            for group in self.param_groups
        ]

    def load_settings(self, settings: list[dict[str, Any]]) -> None:
        for group, saved in zip(self.param_groups, settings, strict=True):
            group.update(saved)

    def memory(self) -> dict[str, Tensor]:
        """Return a copy of the moments, the step count and the clipping limit."""
        limit = self._norm_limit
        return {
            "moments": torch.stack(self._moments).cpu(),
            "step": torch.tensor(self.n_steps),
            "norm_limit": torch.zeros(0) if limit is None else limit.cpu().clone(),
        }

    def load_memory(self, memory: Mapping[str, Tensor]) -> None:
        for buffer, saved in zip(self._moments, memory["moments"], strict=True):
            buffer.copy_(saved)
        self.n_steps, limit = int(memory["step"]), memory["norm_limit"]
        self._norm_limit = limit.to(self.weights) if len(limit) else None

    def state_dict(self) -> dict[str, Any]:
        """Return the state, including the weights.

        A network's checkpoint lacks those of the members that only validate.
        """
        state = self.memory() | {"weights": self.weights.cpu().clone()}
        return {"state": state, "param_groups": self.settings()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # The base method would replace the views of the flat buffers.
        self.weights.copy_(state_dict["state"]["weights"])
        self.load_memory(state_dict["state"])
        self.load_settings(state_dict["param_groups"])
