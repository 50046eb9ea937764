"""One run of training: from an estimator's parameters and data to a trained net."""

import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from skorch.history import History

from sklearn_mlp_mdn._arrays import CHUNK_VALUES
from sklearn_mlp_mdn._estimators import defaults
from sklearn_mlp_mdn._estimators.model import Model
from sklearn_mlp_mdn._estimators.parameters import SharedParameters
from sklearn_mlp_mdn._inputs import Encoder
from sklearn_mlp_mdn._network import Architecture
from sklearn_mlp_mdn._training import Net, Plan, Rows
from sklearn_mlp_mdn._training.regularization import jitter_size

# A loss that ends this many nats above its start has diverged.
DIVERGED = 3.0
# One that fell by this many over the second half of the epochs is still improving.
IMPROVING = 0.01


def is_affine(settings: SharedParameters) -> bool:
    return not settings._layer_sizes() or settings.activation == "identity"


def make_architecture(
    settings: SharedParameters, encoder: Encoder, n_rows: int
) -> Architecture:
    n_frequencies = None
    if settings.feature_embedding == "periodic":
        n_frequencies = max(1, defaults.n_frequencies(n_rows, encoder.n_continuous))
    elif settings.feature_embedding == "auto" and not is_affine(settings):
        n_frequencies = defaults.n_frequencies(n_rows, encoder.n_continuous)
    return Architecture(
        encoder.n_inputs,
        encoder.n_continuous,
        n_frequencies,
        settings._layer_sizes(),
        str(settings.activation),
        settings.normalization and str(settings.normalization),
        bool(settings.residual),
    )


def _regularized(
    plan: Plan, settings: SharedParameters, model: Model[Any, Any], rows: Rows
) -> Plan:
    """Add the lassos and the jitter, which come with an embedding that is learning."""
    shape = model.network.architecture
    if (
        shape.n_frequencies is None
        or not shape.hidden_layer_sizes
        or settings.n_frozen_layers
    ):
        return plan
    if settings.pretrained is None:  # A lasso would erase what a trunk knows.
        n_rows = rows.effective_size
        lasso = defaults.lasso(n_rows, shape.n_inputs)
        plan = replace(
            plan,
            lasso=min(lasso, model.likelihood.max_lasso),
            wave_lasso=defaults.wave_lasso(n_rows, shape.n_frequencies),
        )
    if model.likelihood.jitter_power and model.encoder.compress:  # Inputs are standard.
        sample = rows.sample(min(8192, max(256, 2 * CHUNK_VALUES // shape.n_inputs)))
        inputs = sample.gather(sample.index[:1]).inputs[0, : shape.n_continuous].T
        plan = replace(plan, jitter=jitter_size(inputs))
    return plan


def make_plan(
    settings: SharedParameters,
    model: Model[Any, Any],
    rows: Rows,
    one_pass: bool,
    merged: bool,
) -> Plan:
    """Resolve every "auto". A chunk or a merged table is not regularised."""
    n_rows = len(rows)

    def resolve(value: int | str, rule: int) -> int:
        return rule if value == "auto" else int(value)

    batch_size = min(n_rows, resolve(settings.batch_size, defaults.batch_size(n_rows)))
    steps_per_epoch = -(-n_rows // batch_size)
    epochs = (
        1 if one_pass else resolve(settings.max_iter, defaults.epochs(steps_per_epoch))
    )
    patience = resolve(settings.n_iter_no_change, defaults.patience(epochs))
    plan = Plan(
        epochs=epochs,
        batch_size=batch_size,
        steps_per_epoch=steps_per_epoch,
        learning_rate=float(settings.learning_rate_init),
        trunk_learning_rate_factor=float(settings.trunk_learning_rate_factor),
        weight_decay=float(settings.weight_decay),
        dropout=float(settings.dropout),
        patience=patience if settings.early_stopping else None,
        tol=float(settings.tol),
        seed=model.seed + 1 + model.n_steps,
        steps_before=model.n_steps if one_pass else None,
    )
    return plan if one_pass or merged else _regularized(plan, settings, model, rows)


def make_net(
    model: Model[Any, Any], history: list[dict[str, Any]], **options: Any
) -> Net:
    net = Net(model.network, model.likelihood, **options).initialize()
    net.history = History(history)
    return net


def make_ready_to_predict(net: Net) -> None:
    """Hold the network in float64, without the gradients that only training needs."""
    for parameter in net.module_.parameters():
        parameter.grad = None
    net.module_.eval().double()


def train(
    settings: SharedParameters,
    model: Model[Any, Any],
    history: list[dict[str, Any]],
    rows: Rows,
    valid: Rows | None,
    plan: Plan,
) -> Net:
    """Train ``model.network`` in place, and warn if that went badly."""
    one_pass = plan.steps_before is not None
    model.network.freeze(settings.n_frozen_layers)
    net = make_net(
        model,
        history,
        plan=plan,
        device=rows.targets.device,
        # Callbacks keep state, and a parameter must not change in fit.
        callbacks=deepcopy(list(settings.callbacks or [])),
        verbose=settings.verbose,
    )
    # The moments' layout follows these settings, so a change starts them afresh.
    layout = [
        str(settings.n_frozen_layers),
        plan.trunk_learning_rate_factor,
        plan.weight_decay,
    ]
    if one_pass and model.optimizer and model.optimizer["layout"] == layout:
        net.optimizer_.load_arrays(model.optimizer)

    probe = rows.sample(256)
    before = net.uncalibrated_loss(probe)
    net.partial_fit(rows, valid=valid)
    after = net.uncalibrated_loss(probe)
    model.n_steps += sum(
        epoch["train_batch_count"] for epoch in net.history[len(history) :]
    )
    if valid:
        spread = net.spread_.cpu().double().numpy()
        model.spread = model.likelihood.pooled_spread(spread, model.network.n_members)
    model.optimizer = (
        net.optimizer_.to_arrays() | {"layout": layout} if one_pass else None
    )

    message = (
        f"Training diverged: the loss went from {before:.3g} to {after:.3g}. Lower "
        f"learning_rate_init (now {plan.learning_rate:g}), and keep standardize=True."
    )
    if not np.isfinite(after) or not torch.isfinite(net.optimizer_.weights).all():
        raise ValueError(message)
    if after > max(before, 0) + DIVERGED:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    elif not one_pass and not net.stop_training:
        _warn_if_cut_short(net, plan, "valid_loss" if valid else "train_loss")
    return net


def _warn_if_cut_short(net: Net, plan: Plan, name: str) -> None:
    advised = defaults.epochs(plan.steps_per_epoch)
    losses = [epoch[name] for epoch in net.history[-plan.epochs :]]
    half = len(losses) // 2
    gain = min(losses[:half], default=np.inf) - min(losses[half:])
    if plan.epochs < advised and gain > max(IMPROVING, plan.tol):
        warnings.warn(
            f"Training reached max_iter={plan.epochs} while the loss was still "
            f'falling. Raise max_iter, or use "auto", which is {advised} for this '
            "table.",
            ConvergenceWarning,
            stacklevel=2,
        )
