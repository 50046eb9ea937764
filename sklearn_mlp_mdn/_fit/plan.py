"""Resolve the training parameters, including every "auto", into a `Plan`."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.data import TrainingData
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.prepare import Prepared
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Plan, Rows
from sklearn_mlp_mdn._training.evaluation import null_loss
from sklearn_mlp_mdn._training.plan import (
    CosineSchedule,
    Regularization,
    StreamSchedule,
)
from sklearn_mlp_mdn._training.regularization import InputCorrelations

T = TypeVar("T", int, float, str)


def _resolve(value: Any, auto: T) -> T:
    """Return ``auto`` in place of "auto", and any other value as the same type."""
    return auto if value == "auto" else type(auto)(value)


def _is_textbook(model: Model) -> bool:
    """Tell whether the network has no input embedding, or no hidden layer."""
    architecture = model.network.architecture
    return architecture.n_frequencies is None or not architecture.hidden_layer_sizes


def _plan_pass(
    settings: SharedParameters,
    model: Model,
    n_rows: int,
    auto_solver: str,
    is_chunk: bool = False,
) -> Plan:
    """Plan one pass over ``n_rows``, with no adaptive regularisation."""
    n_steps, solver = model.progress.n_steps, _resolve(settings.solver, auto_solver)
    batch_size = _resolve(settings.batch_size, recipe.batch_size(n_rows, solver))
    batch_size = min(n_rows, batch_size)
    rate = recipe.learning_rate(solver, model.likelihood.layout.is_labels)
    factor = 1.0
    if settings.pretrained:  # A stream's length is unknown.
        factor = recipe.pretrained_rate_factor(math.inf if is_chunk else n_rows)
    return Plan(
        n_kept=model.network.n_members,
        batch_size=batch_size,
        # scikit-learn divides alpha by the batch size, which is 200 by default there.
        l2=float(settings.alpha) / min(n_rows, _resolve(settings.batch_size, 200)),
        steps_per_epoch=-(-n_rows // batch_size),
        schedule=StreamSchedule(n_steps),
        learning_rate=_resolve(settings.learning_rate_init, rate),
        trunk_learning_rate_factor=_resolve(
            settings.trunk_learning_rate_factor, factor
        ),
        solver=solver,
        weight_decay=_resolve(settings.weight_decay, recipe.PLAIN_WEIGHT_DECAY),
        dropout=_resolve(settings.dropout, 0.0),
        n_frozen_layers=settings.n_frozen_layers,
        seed=model.seed + 1 + n_steps,
    )


def _rate_factor(model: Model, data: TrainingData) -> float:
    """Return under 1 if a model from ``fit`` predicts a chunk almost exactly.

    Adam's steps do not shrink with the error. At the full rate they would move such a
    prediction by many times its noise.
    """
    likelihood, rows = model.likelihood, data.rows[data.sample]
    if not (model.regression and likelihood.layout.n_locations):
        return 1.0
    outputs = model.outputs(data.matrix[rows])
    layout = likelihood.layout_of(outputs)
    locations = layout.predictors(outputs).mean(0)[layout.n_logits :].numpy().T
    errors = np.abs(locations - likelihood.encode(data.y[rows]).value)
    error = max(float(np.median(errors, axis=0).max()), recipe.MIN_NOISE)
    return min(1.0, error / recipe.FULL_RATE_ERROR)


def plan_chunk(
    settings: SharedParameters, model: Model, data: TrainingData
) -> tuple[Model, Plan]:
    """Plan one pass over a chunk, weighted relative to the recent chunks.

    Also return the model to train, with its blend in the head, and its running mean of
    the weight in a step updated.
    """
    plan = _plan_pass(settings, model, len(data.rows), "adam", is_chunk=True)
    if settings.learning_rate_init == "auto":
        rate = plan.learning_rate * _rate_factor(model, data)
        plan = replace(plan, learning_rate=rate)
    model = model.with_blend_in_head()
    weight = float(data.weights[data.rows].sum()) / plan.steps_per_epoch
    mean_weight, n_chunks = model.progress.stream_weight
    n_chunks = min(n_chunks + 1, recipe.STREAM_MEMORY)
    mean_weight += (weight - mean_weight) / n_chunks
    progress = replace(model.progress, stream_weight=(mean_weight, n_chunks))
    plan = replace(plan, weight_factor=weight / mean_weight, betas=recipe.STREAM_BETAS)
    return replace(model, progress=progress), plan


def plan_length(settings: SharedParameters, model: Model, data: TrainingData) -> Plan:
    """Plan the solver, the batches and the epochs, which do not depend on the split."""
    solver = "adam" if _is_textbook(model) or data.is_tiny else "soap"
    plan = _plan_pass(settings, model, len(data.rows), solver)
    epochs = _resolve(
        settings.max_iter,
        recipe.epochs(plan.steps_per_epoch, plan.batch_size, plan.solver),
    )
    return replace(
        plan, epochs=epochs, schedule=CosineSchedule(epochs * plan.steps_per_epoch)
    )


def plan_fit(settings: SharedParameters, prepared: Prepared, plan: Plan) -> Plan:
    """Complete the plan with early stopping, the extra loss terms and regularisation.

    A textbook network and a tiny table get only early stopping.
    """
    model, data, rows, valid, *_ = prepared
    epochs, n_steps = plan.epochs, plan.epochs * plan.steps_per_epoch
    patience = _resolve(settings.n_iter_no_change, recipe.patience(epochs))
    plan = replace(
        plan,
        averaged_steps=max(1.0, recipe.AVERAGED_SHARE * n_steps) if valid else None,
        patience=patience if settings.early_stopping else None,
        tol=float(settings.tol),
    )
    if settings.n_iter_no_change == "auto" and plan.solver == "soap":
        plan = replace(plan, min_patience=recipe.min_patience(plan.steps_per_epoch))
    if _is_textbook(model) or data.is_tiny:
        return plan
    if model.likelihood.has_crps(rows.observed.map(lambda part: part[rows.first])):
        plan = replace(plan, crps_weight=recipe.CRPS_WEIGHT)
    layout = model.likelihood.layout
    if min(layout.n_components, layout.n_locations) > 1:  # A multivariate mixture.
        wait = round(patience * min(1, len(rows) / recipe.PATIENT_ROWS))
        least = plan.min_patience and max(plan.min_patience, wait)
        plan = replace(
            plan, uniform_prior=recipe.UNIFORM_WEIGHTS_PRIOR, min_patience=least
        )
    if settings.pretrained is not None:  # Regularisers would undo the pretraining.
        return plan
    plan = _regularized(plan, settings, model, rows)
    if not model.encoder.compress:  # What follows needs inputs on a common scale.
        return plan
    n_inputs = model.network.architecture.n_inputs
    sample = rows.sample(recipe.correlation_rows(n_inputs))
    correlations = InputCorrelations(sample.take_inputs(sample.first).cpu())
    n_effective = correlations.n_independent()
    # Correlated inputs are seldom irrelevant, so for the lasso they count as fewer.
    n_counted = min(n_inputs, recipe.CORRELATION_ALLOWANCE * n_effective)
    plan = replace(plan, lasso=recipe.lasso(rows.effective_size, n_counted))
    if n_inputs < recipe.REDUNDANT * n_effective:
        return plan
    rank = recipe.input_rank(n_effective, correlations.eigenvalues())
    if settings.max_iter == "auto":
        epochs = min(recipe.MAX_EPOCHS, round(recipe.REDUNDANT_LENGTH * epochs))
    schedule = CosineSchedule(epochs * plan.steps_per_epoch)
    return replace(
        plan, input_rank=rank, epochs=epochs, schedule=schedule, min_patience=None
    )


def _regularized(
    plan: Plan, settings: SharedParameters, model: Model, rows: Rows
) -> Plan:
    """Add the dropout and the weight decay that adapt to y's noise, where "auto"."""
    if settings.weight_decay == "auto":
        plan = replace(plan, weight_decay=recipe.LEAST_WEIGHT_DECAY)
    sample = rows.of([rows.first]).sample(recipe.NULL_ROWS)
    regularization = Regularization(
        recipe.MAX_DROPOUT * (settings.dropout == "auto"),
        recipe.MAX_ADDED_WEIGHT_DECAY * (settings.weight_decay == "auto"),
        model.likelihood,
        null_loss(model.likelihood, sample, sample),
        rows.effective_size,
        model.network.architecture.n_inputs,
    )
    return replace(plan, regularization=regularization)
