"""Train a copy of a model's network according to a plan."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.history import History

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._model.predictor import Predictor
from sklearn_mlp_mdn._training import Net, Plan, Rows
from sklearn_mlp_mdn._training.callbacks import (
    overwrite_checkpoints,
    prepare,
    save_schedules,
)
from sklearn_mlp_mdn._training.evaluation import initial_calibration, uncalibrated_loss
from sklearn_mlp_mdn._training.net import Outcome
from sklearn_mlp_mdn._training.plan import StreamSchedule
from sklearn_mlp_mdn._training.scoring import Criterion
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES
from sklearn_mlp_mdn._utils.runtime import converted
from sklearn_mlp_mdn._utils.warn import warn


class Run(NamedTuple):
    """The result of training: a model of all the members, not yet calibrated anew."""

    model: Model
    net: Net
    outcome: Outcome
    # The loss on some training rows, before and after.
    losses: tuple[float, float]


def make_net(model: Model, **options: Any) -> Net:
    """Return a skorch net that shares the model's network, and has its history."""
    criterion = Criterion(model.likelihood)
    options = {"device": model.network.head.bias.device, "verbose": 0, **options}
    net = Net(model.network, criterion, **options).initialize()
    net.predictor_ = model.predictor
    net.history = History(model.progress.history)
    return net


def _extend_range(network: Network, rows: Rows) -> None:
    """Extend the network's record of each input's range to cover these rows."""
    if network.input_range:
        n_inputs = network.architecture.n_inputs
        for batch in rows.batches(max(1, CHUNK_VALUES // n_inputs), n_inputs):
            network.input_range.extend(batch.inputs)


def fitted_net(model: Model, trained: Net) -> Net:
    """Return the final model's net, and overwrite the best checkpoints with it."""
    net = make_net(model, lr=trained.lr)
    # The checkpoints get the trained optimiser, but the fitted estimator does not.
    fresh = net.optimizer_
    net.optimizer_, net.callbacks_ = trained.optimizer_, trained.callbacks_
    overwrite_checkpoints(net.callbacks_, net)
    net.optimizer_ = fresh
    return net


def train(settings: SharedParameters, prepared: Prepared, plan: Plan) -> Run:
    """Train a copy of the prepared network, and raise if its loss is not finite.

    The inputs' recorded range includes the validation rows only if they are random.
    Those that the user gave or chose thus also test extrapolation.
    """
    model, _, rows, valid, regressions, has_default_split = prepared
    before, network = model.progress, model.network.select()
    network.freeze(plan.n_frozen_layers)
    seen = rows.members
    if valid and has_default_split:
        seen = [*map(np.append, rows.members, valid.members)]
    _extend_range(network, rows.of(seen))
    model = replace(model, network=network, importance=None)
    net = make_net(
        model,
        plan=plan,
        device=rows.weights.device,
        callbacks=prepare(settings.callbacks, valid is not None, bool(before.history)),
        verbose=settings.verbose,
    )
    regression = regressions.of_members if regressions else model.regression
    net.predictor_ = predictor = Predictor(
        network,
        model.likelihood,
        initial_calibration(model.likelihood, rows),
        converted(regression and replace(regression, posterior=None), rows.weights),
        model.offset,
    )
    # partial_fit continues with the optimiser's moments, unless a change of these
    # settings has rearranged its parameter groups.
    is_stream = isinstance(plan.schedule, StreamSchedule)
    layout = [
        str(plan.n_frozen_layers),
        plan.trunk_learning_rate_factor,
        plan.weight_decay,
        bool(plan.n_frozen_layers and net.callbacks_),
        plan.solver,
    ]
    if is_stream and before.optimizer and before.optimizer["layout"] == layout:
        memory = before.optimizer["memory"]
        net.optimizer_.load_memory({k: torch.tensor(v) for k, v in memory.items()})

    probe = rows.sample(recipe.DIVERGENCE_ROWS)
    first_loss = uncalibrated_loss(predictor, probe)
    outcome = net.run(rows, valid, before.schedules)
    last_loss = uncalibrated_loss(predictor, probe)
    if not (np.isfinite(last_loss) and net.optimizer_.weights.isfinite().all()):
        raise ValueError(_describe_divergence(net, first_loss, last_loss))

    optimizer = None
    if is_stream:
        memory = {k: v.numpy() for k, v in net.optimizer_.memory().items()}
        optimizer = {"layout": layout, "memory": memory}
    progress = replace(
        before,
        history=list(net.history),
        n_steps=before.n_steps + outcome.n_steps,
        n_iter=outcome.n_epochs,
        optimizer=optimizer,
        stream_weight=before.stream_weight if is_stream else (0.0, 0),
        schedules=save_schedules(net.callbacks_, net.optimizer_),
    )
    network.zero_grad()
    network.eval().double()
    # Round the regression as saving will, and put it where the network is.
    regression = converted(
        converted(model.regression, torch.float32), network.head.bias
    )
    model = replace(model, regression=regression, progress=progress)
    return Run(model, net, outcome, (first_loss, last_loss))


def _describe_divergence(net: Net, first: float, last: float) -> str:
    return (
        f"Training diverged: the loss went from {first:.3g} to {last:.3g}. Lower "
        f"learning_rate_init (now {net.lr:g}), and keep standardize=True."
    )


def warn_if_diverged(run: Run, plan: Plan) -> None:
    """Warn if the training loss rose far. That is tolerated in a chunk of low weight.

    Such a chunk's loss may well rise while the model follows the heavier ones.
    """
    first, last = run.losses
    if min(plan.weight_factor, 1) * (last - max(first, 0)) > recipe.DIVERGED:
        message = _describe_divergence(run.net, first, last)
        warn(message, ConvergenceWarning)


def check_convergence(run: Run, plan: Plan, prepared: Prepared) -> None:
    """Warn if the loss diverged, or was still falling at a low ``max_iter``."""
    if prepared.regressions and not prepared.valid:  # The regression predicts.
        return
    warn_if_diverged(run, plan)
    advised = recipe.epochs(plan.steps_per_epoch, plan.batch_size, plan.solver)
    if run.net.stop_training or plan.epochs >= advised:
        return
    epochs = run.model.progress.history[-plan.epochs :]
    losses = [epoch.get("valid_loss", epoch["train_loss"]) for epoch in epochs]
    half = len(losses) // 2
    gain = min(losses[:half], default=np.inf) - min(losses[half:])
    if gain > max(recipe.IMPROVING, plan.tol):
        warn(
            f"Training reached max_iter={plan.epochs} while the loss was still "
            f'falling. Raise max_iter, or use "auto", which is {advised} for this '
            "table.",
            ConvergenceWarning,
        )
