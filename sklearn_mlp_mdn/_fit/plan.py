"""Resolve every "auto" into the plan of one run."""

import math
from dataclasses import replace

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.data import Data, TrainingData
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
from sklearn_mlp_mdn._training.regularization import n_independent
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES


def _resolve(value: int | str, rule: int) -> int:
    return rule if value == "auto" else int(value)


def _is_textbook(model: Model) -> bool:
    shape = model.network.architecture
    return shape.n_frequencies is None or not shape.hidden_layer_sizes


def _l2(settings: SharedParameters, n_rows: int) -> float:
    """scikit-learn divides ``alpha`` by a batch's rows, which "auto" makes 200."""
    return float(settings.alpha) / min(n_rows, _resolve(settings.batch_size, 200))


def _plan_pass(
    settings: SharedParameters,
    model: Model,
    n_rows: int,
    auto_solver: str,
    is_chunk: bool = False,
) -> Plan:
    """Plan one pass over some rows, with no regulariser of its own."""
    n_steps = model.progress.n_steps
    solver = auto_solver if settings.solver == "auto" else str(settings.solver)
    batch_size = _resolve(settings.batch_size, recipe.batch_size(n_rows, solver))
    batch_size, decay = min(n_rows, batch_size), settings.weight_decay
    rate = settings.learning_rate_init
    if rate == "auto":
        is_label = model.likelihood.layout.is_labels
        rate = recipe.learning_rate(solver, is_label)
    factor = settings.trunk_learning_rate_factor
    if factor == "auto":
        n_in_all = math.inf if is_chunk else n_rows
        factor = recipe.pretrained_rate_factor(n_in_all) if settings.pretrained else 1.0
    return Plan(
        n_kept=model.network.n_members,
        batch_size=batch_size,
        l2=_l2(settings, n_rows),
        steps_per_epoch=-(-n_rows // batch_size),
        schedule=StreamSchedule(n_steps),
        learning_rate=float(rate),
        trunk_learning_rate_factor=float(factor),
        solver=solver,
        weight_decay=recipe.PLAIN_WEIGHT_DECAY if decay == "auto" else float(decay),
        dropout=0.0 if settings.dropout == "auto" else float(settings.dropout),
        n_frozen_layers=settings.n_frozen_layers,
        seed=model.seed + 1 + n_steps,
    )


def plan_chunk(
    settings: SharedParameters, model: Model, data: Data
) -> tuple[Model, Plan]:
    """Plan a chunk of a stream. Its steps count by their weight beside the recent ones.

    The model that is returned remembers that weight.
    """
    plan = _plan_pass(settings, model, len(data.rows), "adam", is_chunk=True)
    weight = float(data.weights[data.rows].sum()) / plan.steps_per_epoch
    usual, n_chunks = model.progress.stream_weight
    n_chunks = min(n_chunks + 1, recipe.STREAM_MEMORY)
    usual += (weight - usual) / n_chunks
    progress = replace(model.progress, stream_weight=(usual, n_chunks))
    plan = replace(plan, weight_factor=weight / usual, betas=recipe.STREAM_BETAS)
    return replace(model, progress=progress), plan


def plan_length(settings: SharedParameters, model: Model, data: TrainingData) -> Plan:
    """Plan how long a fit is, which needs only the number of its training rows."""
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
    """Plan the rest. The textbook network and a tiny table get no regulariser."""
    model, data, rows, valid, _ = prepared
    epochs, n_steps = plan.epochs, plan.epochs * plan.steps_per_epoch
    patience = _resolve(settings.n_iter_no_change, recipe.patience(epochs))
    plan = replace(
        plan,
        averaged_steps=max(1.0, recipe.AVERAGED_SHARE * n_steps) if valid else None,
        patience=patience if settings.early_stopping else None,
        tol=float(settings.tol),
    )
    if settings.n_iter_no_change == "auto" and plan.solver == "soap":
        plan = replace(plan, least_patience=recipe.least_patience(plan.steps_per_epoch))
    if _is_textbook(model) or data.is_tiny:
        return plan
    if model.likelihood.has_crps(rows.observed.map(lambda part: part[rows.first])):
        plan = replace(plan, crps_weight=recipe.CRPS_WEIGHT)
    if (
        min(model.likelihood.layout.n_components, model.likelihood.layout.n_locations)
        > 1
    ):
        wait = round(patience * min(1, len(rows) / recipe.PATIENT_ROWS))
        least = plan.least_patience and max(plan.least_patience, wait)
        plan = replace(
            plan, uniform_prior=recipe.UNIFORM_WEIGHTS_PRIOR, least_patience=least
        )
    if settings.pretrained is not None:  # Regularisers would erase what it knows.
        return plan
    plan = _regularized(plan, settings, model, rows)
    if not model.encoder.compress:  # What follows needs inputs of one size.
        return plan
    n_inputs = model.network.architecture.n_inputs
    sample = rows.sample(min(1024, max(128, 2 * CHUNK_VALUES // n_inputs)))
    n_apart = max(1.0, n_independent(sample.take_inputs(sample.first).cpu()))
    # Correlated inputs are seldom idle, so for the lasso they count as fewer.
    n_counted = min(n_inputs, recipe.CORRELATION_ALLOWANCE * n_apart)
    plan = replace(plan, lasso=recipe.lasso(rows.effective_size, n_counted))
    if settings.learning_rate_init != "auto":
        return plan
    if (factor := recipe.input_rate_factor(n_inputs / n_apart)) == 1:
        return plan
    # At the lower rate, an early pause is no sign of overfitting.
    return replace(plan, input_rate_factor=factor, least_patience=None)


def _regularized(
    plan: Plan, settings: SharedParameters, model: Model, rows: Rows
) -> Plan:
    if settings.weight_decay == "auto":
        plan = replace(plan, weight_decay=recipe.LEAST_WEIGHT_DECAY)
    sample = rows.of([rows.first]).sample(2048)
    regularization = Regularization(
        recipe.MAX_DROPOUT * (settings.dropout == "auto"),
        recipe.MAX_ADDED_WEIGHT_DECAY * (settings.weight_decay == "auto"),
        model.likelihood,
        null_loss(model.likelihood, sample, sample),
        rows.effective_size,
        model.network.architecture.n_inputs,
    )
    return replace(plan, regularization=regularization)
