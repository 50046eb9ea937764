"""The skorch net that trains a network under a likelihood."""

import math
import time
from typing import Any, Self

import numpy as np
import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from skorch.utils import TeeGenerator
from torch import Tensor
from tqdm.auto import tqdm

from sklearn_mlp_mdn._arrays import CHUNK_VALUES
from sklearn_mlp_mdn._network.layers import Tape
from sklearn_mlp_mdn._training.batches import Batch, Rows
from sklearn_mlp_mdn._training.calibration import Calibration, tempered_mean
from sklearn_mlp_mdn._training.optimizer import FlatAdamW
from sklearn_mlp_mdn._training.plan import Plan
from sklearn_mlp_mdn._training.regularization import (
    GATE_RATE_FACTOR,
    add_jitter,
    add_lasso_gradient,
)
from sklearn_mlp_mdn._training.scoring import ScorableNet
from sklearn_mlp_mdn._training.stopping import BestEpoch

# Validation sees a running average of the weights, over this share of the steps.
AVERAGED_SHARE = 0.03


def _by_row(tensor: Tensor) -> Tensor:
    """Reorder ``(members, columns, rows)`` to skorch's ``(all rows, columns)``."""
    return tensor.mT.flatten(0, 1)


class Net(ScorableNet):
    """Trains ``module``, a network, to maximise ``criterion``, a likelihood.

    skorch's history, callbacks and hooks work as usual. Batches are sliced from
    tensors, gradients skip autograd where a closed form exists, and events for
    single batches are sent only when there are callbacks to hear them.

    The history's ``train_loss`` and ``valid_loss`` are negative log-likelihoods in
    y's units. Batches hold the network's inputs and standardised targets, with the
    members' rows one after the other. A callback can end training by setting
    ``net.stop_training = True``.
    """

    def __init__(
        self, module: Any, criterion: Any, plan: Plan | None = None, **kwargs: Any
    ) -> None:
        self.plan = plan = plan or Plan()
        planned = {
            "max_epochs": plan.epochs,
            "batch_size": plan.batch_size,
            "lr": plan.learning_rate,
        }
        super().__init__(module, criterion, **planned | kwargs)

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_criterion(self) -> Self:
        self.criterion_ = self.criterion
        return self

    def initialize_optimizer(self) -> Self:
        plan = self.plan
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self.module_.named_parameters():
            if parameter.requires_grad:
                in_head = name.startswith("head")
                factor = 1.0 if in_head else plan.trunk_learning_rate_factor
                decay = plan.weight_decay if name.endswith("weight") else 0.0
                if name.endswith("gate") and plan.lasso:
                    factor *= GATE_RATE_FACTOR
                groups.setdefault((self.lr * factor, decay), []).append(parameter)
        self.optimizer_ = FlatAdamW(
            {
                "params": parameters,
                "lr": rate,
                "initial_lr": rate,
                "weight_decay": decay,
            }
            for (rate, decay), parameters in groups.items()
        )
        return self

    @property
    def _has_scheduler(self) -> bool:
        return any(isinstance(callback, LRScheduler) for _, callback in self.callbacks_)

    def partial_fit(self, X: Rows, y: None = None, valid: Rows | None = None) -> Self:
        """Run the plan. Unlike skorch's method, this lets Ctrl-C through."""
        for name, callback in self.callbacks_:
            if not valid and str(getattr(callback, "monitor", "")).startswith("valid"):
                raise ValueError(
                    f"The callback {name} monitors {callback.monitor}, but no rows "
                    "are held out here. Remove it, or have it monitor train_loss."
                )
        if self._has_scheduler and self.history and "event_lr" in self.history[-1]:
            # The optimiser is new, but the schedule goes on from where it was.
            groups = self.optimizer_.param_groups
            reached = self.history[-1, "event_lr"] / groups[0]["lr"]
            for group in groups:
                group["lr"] *= reached
        self.notify("on_train_begin", X=X, y=y)
        self.fit_loop(X, valid=valid)
        self.notify("on_train_end", X=X, y=y)
        return self

    def fit_loop(self, X: Rows, y: None = None, valid: Rows | None = None) -> Self:
        """Train for the plan's epochs, and keep the best where that is asked."""
        plan, weights = self.plan, self.optimizer_.weights
        self._rng, self._step = np.random.default_rng(plan.seed), 0
        self._generator = torch.Generator(self.device).manual_seed(plan.seed)
        self._calibration = Calibration(self.criterion_)
        self._average = weights.clone() if valid else None
        self._lowest: dict[str, float] = {}
        self.stop_training, self._loss_per_nat = False, 1.0
        self.module_.set_dropout(plan.dropout, self._generator)
        best = BestEpoch(plan.patience, plan.tol) if plan.patience and valid else None
        state, live = [weights, *self.module_.buffers()], None
        datasets = {"dataset_train": X, "dataset_valid": valid}

        epochs = range(self.max_epochs)
        with tqdm(epochs, unit="epoch", disable=not self.verbose) as bar:
            for _ in bar:
                if live is not None:
                    weights.copy_(live)
                self.notify("on_epoch_begin", **datasets)
                start = time.perf_counter()
                self._record("train_loss", self._train_epoch(X))
                if valid and self._average is not None:
                    # Until the next epoch, the network holds the average.
                    live = weights.clone()
                    weights.copy_(self._average)
                    self._record("valid_loss", self._validate(valid))
                self.history.record("dur", time.perf_counter() - start)
                self._end_epoch(datasets)
                losses = {
                    k: v for k, v in self.history[-1].items() if k.endswith("loss")
                }
                if self.verbose:
                    bar.set_postfix(losses, refresh=False)
                if best:
                    best.update(losses["valid_loss"], [*state, self.spread_])
                    self.stop_training |= best.out_of_patience
                if self.stop_training:
                    break
        if best:
            best.restore([*state, self.spread_])
        self.module_.set_dropout(0.0, None)
        return self

    def _record(self, name: str, loss: float) -> None:
        if not math.isfinite(loss):
            raise ValueError(
                f"Training diverged: {name} is {loss} in epoch {len(self.history)}. "
                f"Lower learning_rate_init (now {self.lr:g}), and keep "
                "standardize=True."
            )
        lowest = self._lowest.get(name, math.inf)
        self.history.record(name, loss)
        self.history.record(f"{name}_best", loss < lowest)
        self._lowest[name] = min(loss, lowest)

    def _end_epoch(self, datasets: dict[str, Rows | None]) -> None:
        self.on_epoch_end(self, **datasets)
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # skorch's EarlyStopping stops by imitating Ctrl-C.
                if (
                    not isinstance(callback, EarlyStopping)
                    or callback.misses_ < callback.patience
                ):
                    raise
                self.stop_training = True

    def _jitter(self, inputs: Tensor) -> None:
        if self.plan.jitter:
            continuous = inputs[:, : self.module_.architecture.n_continuous]
            power = self.criterion_.jitter_power
            add_jitter(continuous, self.plan.jitter, power, self._generator)

    def _train_epoch(self, rows: Rows) -> float:
        network, optimizer, plan = self.module_, self.optimizer_, self.plan
        if not network.training:
            network.train()
        step = self._observed_step if self.callbacks_ else self._plain_step
        scheduled = not self._has_scheduler  # A user's replaces the plan's.
        memory = max(1.0, AVERAGED_SHARE * plan.epochs * plan.steps_per_epoch)
        n_inputs, total, count = network.architecture.n_inputs, 0.0, 0
        lean = network.has_closed_form and not self.callbacks_
        batches = rows.batches(self.batch_size, n_inputs, self._rng, self._jitter)
        with torch.inference_mode(lean), torch.no_grad():
            for batch in batches:
                if scheduled:
                    optimizer.rate_factor = plan.rate_factor(
                        self._step, optimizer.n_steps
                    )
                total += step(batch)
                if self._average is not None:
                    share = 1 / min(memory, 1 + self._step / 5)
                    self._average.lerp_(optimizer.weights, share)
                self._step, count = self._step + 1, count + 1
        self.history.record("train_batch_count", count)
        loss = total / (count * network.n_members)
        self._loss_per_nat = self.criterion_.loss_per_nat(loss)
        return self.criterion_.loss_as_nll(loss) - rows.log_jacobian

    def _compute_gradients(self, batch: Batch) -> tuple[float, Tensor]:
        """Fill the gradients. Return the members' summed loss, and the outputs."""
        inputs, targets, weights = batch
        tape: Tape = []
        closed_form = self.module_.has_closed_form
        if closed_form:
            outputs = self.module_.outputs(inputs, tape)
        else:
            with torch.enable_grad():
                outputs = self.module_.outputs(inputs)
        losses, grad = self.criterion_.loss_and_gradient(outputs, targets)
        grad = self.optimizer_.clip(grad.mul_(weights))
        if closed_form:
            self.module_.backward(grad, tape)
        else:
            self.optimizer_.zero_grad()
            outputs.backward(grad)
        if self.plan.lasso or self.plan.wave_lasso:
            unit = self._loss_per_nat  # The lassos are set in nats.
            add_lasso_gradient(
                self.module_, unit * self.plan.lasso, unit * self.plan.wave_lasso
            )
        return torch.dot(losses.flatten().float(), weights.flatten()).item(), outputs

    def _plain_step(self, batch: Batch) -> float:
        loss, _ = self._compute_gradients(batch)
        self.optimizer_.step_all()
        return loss

    def _observed_step(self, batch: Batch) -> float:
        shown = self._begin_batch(batch, training=True)
        loss, outputs = self._compute_gradients(batch)
        parameters = TeeGenerator(self.get_all_learnable_params())
        self.notify(
            "on_grad_computed", named_parameters=parameters, batch=shown, training=True
        )
        self.optimizer_.step()
        self._end_batch(shown, loss / len(outputs), outputs, training=True)
        return loss

    def _begin_batch(self, batch: Batch, training: bool) -> tuple[Tensor, Tensor]:
        shown = _by_row(batch.inputs), _by_row(batch.targets).squeeze(1)
        self.notify("on_batch_begin", batch=shown, training=training)
        return shown

    def _end_batch(
        self, shown: tuple[Tensor, Tensor], loss: float, outputs: Tensor, training: bool
    ) -> None:
        prefix = "train" if training else "valid"
        self.history.record_batch(f"{prefix}_loss", loss)
        self.history.record_batch(f"{prefix}_batch_size", outputs.shape[2])
        y_pred = _by_row(outputs.detach()).unsqueeze(1)
        self.notify(
            "on_batch_end",
            batch=shown,
            training=training,
            loss=torch.tensor(loss),
            y_pred=y_pred,
        )

    @torch.no_grad()
    def evaluate(self, rows: Rows, observed: bool = False) -> Batch:
        """Return all the rows, with the network's outputs in place of its inputs."""
        # Switching modes takes time, and matters only for dropout and normalisation.
        if self.plan.dropout or not self.module_.has_closed_form:
            self.module_.eval()
        results = []
        size = max(self.batch_size, CHUNK_VALUES // self.module_.values_per_row)
        for batch in rows.batches(size, self.module_.architecture.n_inputs):
            shown = self._begin_batch(batch, training=False) if observed else None
            outputs = self.module_.outputs(
                batch.inputs.to(self.module_.head.bias.dtype)
            )
            if shown:
                losses = self.criterion_.loss(outputs, batch.targets).unsqueeze(1)
                loss = (losses * batch.weights).sum().item() / len(outputs)
                self._end_batch(shown, loss, outputs, training=False)
            results.append((outputs, batch.targets, batch.weights))
        return Batch(*(torch.cat(parts, 2) for parts in zip(*results, strict=True)))

    def _validate(self, rows: Rows) -> float:
        evaluated = self.evaluate(rows, observed=bool(self.callbacks_))
        self.spread_, loss = self._calibration.fit(*evaluated)
        return loss - rows.log_jacobian

    def uncalibrated_loss(self, rows: Rows) -> float:
        """Return the rows' mean loss as a negative log-likelihood of the targets."""
        outputs, targets, weights = self.evaluate(rows)
        losses = self.criterion_.loss(outputs, targets)
        return self.criterion_.loss_as_nll(
            tempered_mean(losses.flatten(), weights.flatten()).item()
        )
