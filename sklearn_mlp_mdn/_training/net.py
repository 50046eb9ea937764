"""The skorch net: the loop over epochs, its history and its callbacks."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import torch
from skorch.callbacks import EarlyStopping, LRScheduler
from tqdm.auto import tqdm

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._training.baseline import Baseline, Fits
from sklearn_mlp_mdn._training.batches import Rows
from sklearn_mlp_mdn._training.calibration import fit_calibration
from sklearn_mlp_mdn._training.callbacks import load_schedules, save_again
from sklearn_mlp_mdn._training.evaluation import evaluate, first_calibration
from sklearn_mlp_mdn._training.events import BatchEvents
from sklearn_mlp_mdn._training.plan import Choice, Departure, Plan
from sklearn_mlp_mdn._training.scoring import ScorableNet
from sklearn_mlp_mdn._training.step import Stepper, make_optimizer
from sklearn_mlp_mdn._training.stopping import BestEpoch


@dataclass(frozen=True)
class Outcome:
    """What a run did. Epochs are counted from 1, within the run."""

    n_epochs: int
    n_steps: int
    kept_epoch: int
    # The kept model's departure from the regression, calibration and validation loss.
    choice: Choice
    # The regularisation's strength after each epoch.
    strengths: tuple[float, ...]
    # When the network started afresh on top of the regression.
    handover: int | None
    # Whether a callback then loaded other weights.
    was_reloaded: bool = False


class Net(ScorableNet):
    """Trains ``module``, a network, to minimise ``criterion`` according to ``plan``.

    skorch's history and callbacks work as usual. Batches are sliced from tensors,
    gradients skip autograd where a closed form exists, and events for single batches
    are sent only when there are callbacks to hear them.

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
        # A callback may unfreeze a layer.
        self.optimizer_ = make_optimizer(
            self.module_, self.plan, self.lr, include_frozen=bool(self.callbacks_)
        )
        return self

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse: the net alone cannot read a table."""
        raise TypeError(
            "net_ sees only encoded rows, and cannot be fitted on its own. Call the "
            "estimator's fit, with warm_start=True to train on, or its partial_fit."
        )

    partial_fit = fit_loop = fit

    def run(
        self,
        train: Rows,
        valid: Rows | None,
        fits: tuple[Fits, Fits] | None,
        schedules: Mapping[str, Any] | None,
    ) -> Outcome:
        """Carry out the plan. Unlike skorch's ``fit``, this lets Ctrl-C through."""
        self.notify("on_train_begin", X=train, y=None)
        if schedules:
            load_schedules(self.callbacks_, self.optimizer_, schedules)
        baseline = fits and Baseline(self.module_, self.likelihood, train, *fits)
        outcome = self._run_epochs(train, valid, baseline)
        choice = self._conclude(outcome.choice, train, valid, baseline)
        if valid:
            epoch = self.history[outcome.kept_epoch - outcome.n_epochs - 1]
            epoch["valid_loss"] = choice.loss
            save_again(self.callbacks_, self)
        outcome = replace(outcome, choice=choice)
        state = [self.optimizer_.weights, *self.module_.buffers()]
        kept = [tensor.clone() for tensor in state]
        self.notify("on_train_end", X=train, y=None)
        return replace(outcome, was_reloaded=not all(map(torch.equal, kept, state)))

    def _conclude(
        self, choice: Choice, train: Rows, valid: Rows | None, baseline: Baseline | None
    ) -> Choice:
        """Combine the kept epoch with the regression."""
        plan = self.plan
        choice = plan.choice or choice
        if baseline:
            if not plan.choice:
                choice = (
                    baseline.choose(valid, choice) if valid else baseline.unjudged()
                )
            baseline.depart(choice.departure, baseline.whole)
        return choice

    def _run_epochs(
        self, train: Rows, valid: Rows | None, baseline: Baseline | None
    ) -> Outcome:
        network, plan, likelihood = self.module_, self.plan, self.likelihood
        events = BatchEvents(self) if self.callbacks_ else None
        scheduled = not any(isinstance(c, LRScheduler) for _, c in self.callbacks_)
        stepper = Stepper(network, likelihood, self.optimizer_, plan, events, scheduled)
        best = None
        if plan.patience and valid:
            best = BestEpoch(plan.patience, plan.tol, plan.least_patience)
        state = [self.optimizer_.weights, *network.buffers()]
        datasets = {"dataset_train": train, "dataset_valid": valid}
        self.calibration_ = calibration = first_calibration(likelihood, train)
        self._lowest: dict[str, float] = {}
        self.stop_training = False
        strengths: list[float] = []
        handover, took_over = plan.handover, None
        stepper.restrain(0.0)

        epochs = range(1, self.max_epochs + 1)
        with tqdm(epochs, unit="epoch", disable=not self.verbose) as bar:
            for epoch in bar:
                if stepper.average:
                    stepper.average.step_aside()
                self.notify("on_epoch_begin", **datasets)
                start, first_step = time.perf_counter(), stepper.n_steps
                losses = {"train_loss": stepper.run_epoch(train, self.batch_size)}
                self.history.record("train_batch_count", stepper.n_steps - first_step)
                if stepper.average:
                    stepper.average.stand_in()
                if valid:
                    evaluated = evaluate(network, likelihood, valid, events)
                    calibration, loss = fit_calibration(
                        likelihood, calibration, evaluated
                    )
                    losses["valid_loss"] = loss - valid.log_jacobian
                    self.calibration_ = calibration
                self._record(losses, time.perf_counter() - start)
                self._end_epoch(datasets)
                if self.verbose:
                    bar.set_postfix(losses, refresh=False)
                if not best or best.update(losses["valid_loss"], state):
                    loss = losses.get("valid_loss", math.nan)
                    kept = epoch, Choice(Departure(1.0, 1.0), calibration, loss)
                if plan.restraint:
                    loss = losses.get("valid_loss", losses["train_loss"])
                    strengths.append(plan.restraint.strength(epoch, loss))
                    stepper.restrain(strengths[-1])
                is_due = epoch == handover or (best and best.out_of_patience)
                if baseline and handover and is_due and epoch < epochs[-1]:
                    handover = None
                    if self._yields_to(baseline, stepper, best, valid):
                        took_over = epoch
                self.stop_training |= bool(best and best.out_of_patience)
                if self.stop_training:
                    break
        if best:
            best.restore(state)
        if network.regression:
            network.regression.refresh()
        network.set_dropout(0.0, 0.0, None)
        if took_over and took_over >= kept[0]:
            took_over = None
        return Outcome(epoch, stepper.n_steps, *kept, tuple(strengths), took_over)

    def _yields_to(
        self,
        baseline: Baseline,
        stepper: Stepper,
        best: BestEpoch | None,
        valid: Rows | None,
    ) -> bool:
        """Start afresh on the regression, unless the network has done better."""
        if self.stop_training or not self.module_.head.weight.requires_grad:
            return False
        if best and valid:
            # With nothing more to lose, a near miss is worth building on as well.
            margin = recipe.HANDOVER_MARGIN * best.out_of_patience
            if (
                not baseline.calibrated(Departure(0.0, 0.0), valid).loss
                < best.loss + margin
            ):
                return False
            best.wait_again()
        baseline.take_over()
        stepper.start_over()
        return True

    def _record(self, losses: dict[str, float], seconds: float) -> None:
        for name, loss in losses.items():
            if not math.isfinite(loss):
                raise ValueError(
                    f"Training diverged: {name} is {loss} in epoch "
                    f"{len(self.history)}. Lower learning_rate_init (now {self.lr:g}), "
                    "and keep standardize=True."
                )
            lowest = self._lowest.get(name, math.inf)
            self.history.record(name, loss)
            self.history.record(f"{name}_best", loss < lowest)
            self._lowest[name] = min(loss, lowest)
        self.history.record("dur", seconds)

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
