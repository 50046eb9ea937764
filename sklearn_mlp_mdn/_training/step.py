"""One epoch of gradient steps."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._network import Network
from sklearn_mlp_mdn._network.layers import Tape
from sklearn_mlp_mdn._training.averaging import WeightAverage
from sklearn_mlp_mdn._training.batches import Batch, Rows
from sklearn_mlp_mdn._training.criteria import Criterion
from sklearn_mlp_mdn._training.events import BatchEvents
from sklearn_mlp_mdn._training.optimizer import FlatAdamW
from sklearn_mlp_mdn._training.plan import Plan
from sklearn_mlp_mdn._training.regularization import add_jitter, add_lasso_gradient


def make_optimizer(
    network: Network, plan: Plan, rate: float, include_frozen: bool
) -> FlatAdamW:
    """Group the parameters by their learning rate and their weight decay."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter, role in network.roles():
        if parameter.requires_grad or include_frozen:
            factor = plan.trunk_learning_rate_factor if role.in_trunk else 1.0
            if role.is_gate and plan.lasso:
                factor *= recipe.GATE_RATE_FACTOR
            decay = plan.weight_decay if role.is_matrix else 0.0
            groups.setdefault((rate * factor, decay), []).append(parameter)
    return FlatAdamW(
        {"params": parameters, "lr": lr, "initial_lr": lr, "weight_decay": decay}
        for (lr, decay), parameters in groups.items()
    )


class Stepper:
    """Takes the steps of one run. No step waits for a result from the device.

    With ``events``, callbacks hear of each batch. Unless ``scheduled``, one of them
    sets the learning rate.
    """

    def __init__(
        self,
        network: Network,
        criterion: Criterion,
        optimizer: FlatAdamW,
        plan: Plan,
        events: BatchEvents | None,
        scheduled: bool,
    ) -> None:
        self.network, self.criterion, self.optimizer = network, criterion, optimizer
        self.plan, self.events, self.scheduled = plan, events, scheduled
        self.rng = np.random.default_rng(plan.seed)
        self.generator = torch.Generator(optimizer.weights.device).manual_seed(
            plan.seed
        )
        self.average = None
        if plan.averaged_steps:
            self.average = WeightAverage(optimizer.weights, plan.averaged_steps)
        self.n_steps, self._loss_per_nat = 0, 1.0

    def _batches(self, rows: Rows, batch_size: int) -> Iterator[Batch]:
        plan, shape = self.plan, self.network.architecture

        def jitter(inputs: Tensor) -> None:
            continuous = inputs[:, : shape.n_continuous]
            add_jitter(continuous, plan.jitter, plan.jitter_power, self.generator)

        perturb = jitter if plan.jitter else None
        return rows.batches(batch_size, shape.n_inputs, self.rng, perturb)

    def run_epoch(self, rows: Rows, batch_size: int) -> float:
        """Return the epoch's mean loss, as a negative log-likelihood in y's units."""
        network, optimizer, events = self.network, self.optimizer, self.events
        if events:
            network.follow_unfreezing()
        if events or not network.training:
            network.train()
        first_step, losses = self.n_steps, []
        lean = network.has_closed_form and not events
        with torch.inference_mode(lean), torch.no_grad():
            for batch in self._batches(rows, batch_size):
                if self.scheduled:
                    optimizer.rate_factor = self.plan.schedule.rate_factor(
                        self.n_steps, optimizer.n_steps
                    )
                if events:
                    events.begin(batch, training=True)
                loss, outputs = self._compute_gradients(batch)
                if events:
                    events.gradients_computed()
                    optimizer.step()
                    events.end(loss, outputs)
                else:
                    optimizer.step_all()
                if self.average:
                    self.average.update(self.n_steps)
                losses.append(loss)
                self.n_steps += 1
            total = torch.stack(losses).sum(dtype=torch.float64).item()
        mean = total / ((self.n_steps - first_step) * network.n_members)
        self._loss_per_nat = self.criterion.loss_per_nat(mean)
        return self.criterion.as_nll(mean) - rows.log_jacobian

    def _compute_gradients(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Fill the gradients. Return the members' summed loss, and the outputs."""
        network, plan, (inputs, observed, weights) = self.network, self.plan, batch
        tape: Tape = []
        closed_form = network.has_closed_form
        if closed_form:
            outputs = network.outputs(inputs, tape)
        else:
            with torch.enable_grad():
                outputs = network.outputs(inputs)
        losses, grad = self.criterion.loss_and_gradient(outputs, observed)
        grad = self.optimizer.clip(grad.mul_(weights))
        if closed_form:
            network.backward(grad, tape)
        else:
            self.optimizer.zero_grad()
            outputs.backward(grad)
        if plan.lasso or plan.wave_lasso:
            unit = self._loss_per_nat  # The lassos are set in nats.
            add_lasso_gradient(network, unit * plan.lasso, unit * plan.wave_lasso)
        return torch.dot(losses.flatten(), weights.flatten()), outputs
