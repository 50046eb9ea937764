"""The skorch net: the loop over epochs, its history and its callbacks."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Self

import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from tqdm.auto import tqdm

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Calibration
from sklearn_mlp_mdn._training.calibration import calibrated_loss, fit_calibration
from sklearn_mlp_mdn._training.callbacks import load_schedules
from sklearn_mlp_mdn._training.evaluation import evaluate
from sklearn_mlp_mdn._training.events import BatchEvents
from sklearn_mlp_mdn._training.plan import Plan
from sklearn_mlp_mdn._training.rows import Rows
from sklearn_mlp_mdn._training.scoring import ScorableNet
from sklearn_mlp_mdn._training.step import Stepper, make_optimizer
from sklearn_mlp_mdn._training.stopping import BestEpoch


class Outcome(NamedTuple):
    """The length of a run, and the calibration of the epoch whose weights it kept."""

    n_epochs: int
    n_steps: int
    calibration: Calibration


class Net(ScorableNet):
    """Trains ``module``, a network, to minimise ``criterion`` according to ``plan``.

    skorch's history and callbacks work as usual. Batches are sliced from tensors,
    gradients skip autograd where a closed form exists, and events for single batches
    are sent only when there are callbacks.

    The history's ``train_loss`` and ``valid_loss`` are negative log-likelihoods in
    y's units. A callback can end training by setting ``net.stop_training = True``.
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

    def initialize_optimizer(self) -> Self:
        # Include frozen layers if there are callbacks, since one may unfreeze them.
        self.optimizer_ = make_optimizer(
            self.module_, self.plan, self.lr, include_frozen=bool(self.callbacks_)
        )
        return self

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise an error, since only the estimator can encode a table."""
        raise TypeError(
            "net_ sees only encoded rows, and cannot be fitted on its own. Call the "
            "estimator's fit, with warm_start=True to train on, or its partial_fit."
        )

    partial_fit = fit_loop = fit

    def load_params(self, *args: Any, **kwargs: Any) -> None:
        """Load a checkpoint, which holds only the kept members.

        The other members' weights come with the optimiser's state.
        """

        def add_other_members(network: Any, state: dict[str, Any], *_: Any) -> None:
            current = network.state_dict()
            for name in state.keys() - current.keys():
                # Checkpoints of version 0.4 also hold these.
                if name.startswith(("regression", "uncertainty")):
                    del state[name]
            for name in state.keys() & current.keys():
                other_members = current[name][len(state[name]) :]
                state[name] = torch.cat([state[name].to(other_members), other_members])

        with self.module_._register_load_state_dict_pre_hook(
            add_other_members, with_module=True
        ):
            super().load_params(*args, **kwargs)

    def run(
        self, train: Rows, valid: Rows | None, schedules: Mapping[str, Any] | None
    ) -> Outcome:
        """Train by the plan, resuming any saved ``schedules``.

        Unlike skorch's ``fit``, this does not catch ``KeyboardInterrupt``.
        """
        if valid and valid.first_member:
            # Score the first member that validates, as the kept ones train on its rows.
            self.shown_ = slice(valid.first_member, valid.first_member + 1)
        self.notify("on_train_begin", X=train, y=None)
        if schedules:
            load_schedules(self.callbacks_, self.optimizer_, schedules)
        outcome = self._run_epochs(train, valid)
        self.notify("on_train_end", X=train, y=None)
        return outcome

    def _run_epochs(self, train: Rows, valid: Rows | None) -> Outcome:
        network, plan = self.module_, self.plan
        events = BatchEvents(self, plan.n_kept) if self.callbacks_ else None
        uses_plan_schedule = not any(
            isinstance(c, LRScheduler) for _, c in self.callbacks_
        )
        stepper = Stepper(
            self.predictor_, self.optimizer_, plan, events, uses_plan_schedule
        )
        stopper = None
        if plan.patience and valid:
            stopper = BestEpoch(plan.patience, plan.tol, plan.min_patience)
        state = [self.optimizer_.weights, *network.buffers()]
        datasets = {"dataset_train": train, "dataset_valid": valid}
        self.calibration_ = self.predictor_.calibration
        self._best_losses: dict[str, float] = {}
        self.stop_training = False
        stepper.regularize(0.0)

        epochs = range(1, self.max_epochs + 1)
        with tqdm(epochs, unit="epoch", disable=not self.verbose) as bar:
            for epoch in bar:
                if stepper.average:
                    stepper.average.swap_out()
                self.notify("on_epoch_begin", **datasets)
                start, first_step = time.perf_counter(), stepper.n_steps
                losses = {"train_loss": stepper.run_epoch(train, self.batch_size)}
                self.history.record("train_batch_count", stepper.n_steps - first_step)
                if stepper.average:
                    stepper.average.swap_in()
                if valid:
                    losses["valid_loss"] = self._validate(valid, epoch, events)
                self._record(losses, time.perf_counter() - start)
                self._end_epoch(datasets)
                if self.verbose:
                    bar.set_postfix(losses, refresh=False)
                loss = losses.get("valid_loss", losses["train_loss"])
                if not stopper or stopper.update(loss, state):
                    calibration = self.calibration_
                if plan.regularization:
                    stepper.regularize(plan.regularization.strength(loss))
                self.stop_training |= bool(stopper and stopper.out_of_patience)
                if self.stop_training:
                    break
        if stopper:
            stopper.restore(state)
        network.set_dropout(0.0, 0.0, None)
        return Outcome(epoch, stepper.n_steps, calibration)

    def _validate(self, valid: Rows, epoch: int, events: BatchEvents | None) -> float:
        """Update the calibration, and return the calibrated loss in y's units.

        The calibration changes slowly and its search is costly, so most epochs update
        only those parts of it that need no search.
        """
        likelihood = self.likelihood
        rows = evaluate(self.predictor_, valid, events)
        if epoch % math.ceil(self.max_epochs / recipe.N_CALIBRATIONS):
            calibration = likelihood.estimated(self.calibration_, rows)
            loss = calibrated_loss(likelihood, calibration, rows)
        else:
            calibration, loss = fit_calibration(likelihood, self.calibration_, rows)
        self.calibration_ = calibration
        return loss - valid.log_jacobian

    def _record(self, losses: dict[str, float], seconds: float) -> None:
        """Write an epoch's losses to the history, and raise if one is not finite."""
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise ValueError(
                    f"Training diverged: {name} is {loss} in epoch "
                    f"{len(self.history)}. Lower learning_rate_init (now {self.lr:g}), "
                    "and keep standardize=True."
                )
            best = self._best_losses.get(name, math.inf)
            self.history.record(name, loss)
            self.history.record(f"{name}_best", loss < best)
            self._best_losses[name] = min(loss, best)
        self.history.record("dur", seconds)

    def _end_epoch(self, datasets: dict[str, Rows | None]) -> None:
        """Send ``on_epoch_end`` to every callback, even if one stops training."""
        self.on_epoch_end(self, **datasets)
        for _, callback in self.callbacks_:
            try:
                callback.on_epoch_end(self, **datasets)
            except KeyboardInterrupt:
                # skorch's EarlyStopping stops by raising this. Let a real Ctrl-C pass.
                if (
                    not isinstance(callback, EarlyStopping)
                    or callback.misses_ < callback.patience
                ):
                    raise
                self.stop_training = True
