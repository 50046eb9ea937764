"""Build the optimiser, and take the gradient steps of an epoch."""

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._model.network.layers import Tape
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training.averaging import WeightAverage
from sklearn_mlp_mdn._training.crps import CrpsTerm
from sklearn_mlp_mdn._training.events import BatchEvents
from sklearn_mlp_mdn._training.optimizer import FlatAdamW
from sklearn_mlp_mdn._training.plan import Plan
from sklearn_mlp_mdn._training.regularization import (
    add_l2_gradient,
    add_lasso_gradient,
    add_uniform_prior_gradient,
)
from sklearn_mlp_mdn._training.rows import Batch, Rows
from sklearn_mlp_mdn._training.soap import FlatSoap


def make_optimizer(
    network: Network, plan: Plan, rate: float, include_frozen: bool
) -> FlatAdamW:
    """Return an optimiser with a group for each rate, weight decay and use of SOAP."""
    groups: dict[tuple[float, float, int], list[Tensor]] = {}
    # Schedulers report the first group's rate, so scaled rates come last.
    for p, role in sorted(network.roles(), key=lambda pair: pair[1].rate_factor != 1):
        if p.requires_grad or include_frozen:
            factor = plan.trunk_learning_rate_factor if role.in_trunk else 1.0
            decay = plan.weight_decay if role.is_matrix else 0.0
            rank = recipe.SOAP_MAX_WIDTH * (p.shape[-1] <= recipe.SOAP_MAX_WIDTH)
            if plan.input_rank and p is network.input_weights()[1]:
                rank = plan.input_rank
            rank *= plan.solver == "soap" and role.is_matrix
            factor *= role.rate_factor * (recipe.SOAP_RATE_FACTOR if rank else 1)
            groups.setdefault((rate * factor, decay, rank), []).append(p)
    return (FlatSoap if plan.solver == "soap" else FlatAdamW)(
        {
            "params": p,
            "lr": lr,
            "initial_lr": lr,
            "weight_decay": decay,
            "rank": rank,
            "betas": plan.betas,
        }
        for (lr, decay, rank), p in groups.items()
    )


class Stepper:
    """Takes the gradient steps of one run. No step itself waits for the device.

    With ``events``, callbacks are notified of each batch. Unless
    ``uses_plan_schedule``, a callback sets the learning rate.
    """

    def __init__(
        self,
        predictor: Predictor,
        optimizer: FlatAdamW,
        plan: Plan,
        events: BatchEvents | None,
        uses_plan_schedule: bool,
    ) -> None:
        self.network, self.likelihood = predictor.network, predictor.likelihood
        self.predictor, self.optimizer = predictor, optimizer
        self.plan, self.events, self.uses_plan_schedule = (
            plan,
            events,
            uses_plan_schedule,
        )
        self.rng = np.random.default_rng(plan.seed)
        self.generator = torch.Generator(optimizer.weights.device).manual_seed(
            plan.seed
        )
        self.n_steps, self._loss_per_nat = 0, 1.0
        self.average, self._crps = None, None
        if plan.averaged_steps:
            self.average = WeightAverage(self.optimizer.weights, plan.averaged_steps)
        if plan.crps_weight:
            self._crps = CrpsTerm(self.likelihood, plan.crps_weight)

    def regularize(self, strength: float) -> None:
        """Set dropout and weight decay to ``strength`` times the plan's maxima.

        That weight decay is added to the plan's fixed one. That dropout replaces the
        fixed one, except in the last hidden layer, unless it is negligible.
        """
        plan, maxima, rate = self.plan, self.plan.regularization, self.plan.dropout
        if maxima and strength * maxima.dropout > recipe.LEAST_DROPOUT:
            rate = strength * maxima.dropout
        # The head would pass the last layer's noise straight on to the prediction.
        self.network.set_dropout(rate, plan.dropout, self.generator)
        if maxima and maxima.weight_decay:
            added = strength * maxima.weight_decay
            self.optimizer.decay_factor = 1 + added / plan.weight_decay

    def run_epoch(self, rows: Rows, batch_size: int) -> float:
        """Train for one epoch, and return the kept members' mean loss.

        The loss is a negative log-likelihood in y's units.
        """
        network, optimizer, events = self.network, self.optimizer, self.events
        if events:
            network.follow_unfreezing()
        if events or not network.training:
            network.train()
        losses = []
        # Never clip below the gradient of one row that is REACH deviations out.
        max_row_weight = (
            rows.max_relative_weight * -(-len(rows) // batch_size) / len(rows)
        )
        self._min_clip_limit = 2 * recipe.REACH * max_row_weight
        is_inference = network.has_closed_form and not events
        with torch.inference_mode(is_inference), torch.no_grad():
            n_inputs = network.architecture.n_inputs
            for batch in rows.batches(batch_size, n_inputs, self.rng):
                if self.uses_plan_schedule:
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
                if network.monotone:
                    network.monotone.drop_signs()
                if self.average:
                    self.average.update()
                losses.append(torch.linalg.vecdot(loss, batch.weights[:, 0]))
                self.n_steps += 1
            kept_losses = torch.stack(losses)[:, : self.plan.n_kept]
            mean = kept_losses.mean(dtype=torch.float64).item()
        self._loss_per_nat = self.likelihood.loss_per_nat(mean)
        return self.likelihood.as_nll(mean) - rows.log_jacobian

    def _compute_gradients(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Set the parameters' gradients, and return each row's loss and the outputs."""
        network, plan, (inputs, observed, weights) = self.network, self.plan, batch
        tape: Tape = []
        closed_form = network.has_closed_form
        if closed_form:
            outputs = self.predictor.blend(inputs, tape)
        else:
            with torch.enable_grad():
                outputs = self.predictor.blend(inputs)
        losses, grad = self.likelihood.loss_and_gradient(outputs, observed)
        if self._crps:
            self._crps.add_gradient(grad, outputs, observed, weights)
        n_prior_steps = recipe.UNIFORM_PRIOR_STEPS * plan.epochs * plan.steps_per_epoch
        if plan.uniform_prior and self.n_steps < n_prior_steps:
            weight = plan.uniform_prior * (1 - self.n_steps / n_prior_steps)
            add_uniform_prior_gradient(grad, outputs, network.layout, weight)
        grad = self.optimizer.clip(grad.mul_(weights), self._min_clip_limit)
        if plan.weight_factor != 1:
            grad.mul_(plan.weight_factor)
        if closed_form:
            network.backward(grad, tape)
        else:
            self.optimizer.zero_grad()
            outputs.backward(grad)
        if plan.lasso:  # The penalty is given in nats, which the loss may not be in.
            add_lasso_gradient(network, self._loss_per_nat * plan.lasso)
        if plan.l2:
            add_l2_gradient(network, plan.l2, self.likelihood.l2_factors)
        return losses.to(weights.dtype), outputs
