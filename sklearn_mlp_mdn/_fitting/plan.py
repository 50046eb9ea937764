"""Resolve every "auto" into the plan of one run."""

from dataclasses import replace

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._arrays import CHUNK_VALUES
from sklearn_mlp_mdn._likelihoods import LabelLikelihood, MixtureDensity
from sklearn_mlp_mdn._model import Model
from sklearn_mlp_mdn._parameters import SharedParameters
from sklearn_mlp_mdn._training import Plan, Rows
from sklearn_mlp_mdn._training.plan import CosineSchedule, StreamSchedule
from sklearn_mlp_mdn._training.regularization import jitter_size


def _resolve(value: int | str, rule: int) -> int:
    return rule if value == "auto" else int(value)


def plan_chunk(settings: SharedParameters, model: Model, rows: Rows) -> Plan:
    """Plan one pass over a chunk of a stream, with no regulariser of its own."""
    n_rows, n_steps = len(rows), model.progress.n_steps
    batch_size = min(n_rows, _resolve(settings.batch_size, recipe.batch_size(n_rows)))
    return Plan(
        batch_size=batch_size,
        steps_per_epoch=-(-n_rows // batch_size),
        schedule=StreamSchedule(n_steps),
        learning_rate=float(settings.learning_rate_init),
        trunk_learning_rate_factor=float(settings.trunk_learning_rate_factor),
        weight_decay=float(settings.weight_decay),
        dropout=float(settings.dropout),
        n_frozen_layers=settings.n_frozen_layers,
        seed=model.seed + 1 + n_steps,
    )


def plan_fit(
    settings: SharedParameters, model: Model, rows: Rows, validated: bool, is_tiny: bool
) -> Plan:
    """Plan a whole fit. A tiny table gets no regulariser."""
    plan = plan_chunk(settings, model, rows)
    epochs = _resolve(settings.max_iter, recipe.epochs(plan.steps_per_epoch))
    n_steps = epochs * plan.steps_per_epoch
    patience = _resolve(settings.n_iter_no_change, recipe.patience(epochs))
    plan = replace(
        plan,
        epochs=epochs,
        schedule=CosineSchedule(n_steps),
        averaged_steps=max(1.0, recipe.AVERAGED_SHARE * n_steps) if validated else None,
        patience=patience if settings.early_stopping else None,
        tol=float(settings.tol),
    )
    return plan if is_tiny else _regularized(plan, settings, model, rows)


def plan_refit(plan: Plan, rows: Rows, n_epochs: int) -> Plan:
    """Plan the same run on more rows, up to the epoch that validation chose."""
    steps_per_epoch = -(-len(rows) // plan.batch_size)
    return replace(
        plan,
        epochs=n_epochs,
        steps_per_epoch=steps_per_epoch,
        schedule=CosineSchedule(plan.epochs * steps_per_epoch),
        patience=None,
    )


def _jitter_power(model: Model) -> int:
    likelihood = model.likelihood
    if isinstance(likelihood, LabelLikelihood):
        return recipe.JITTER_POWER_FOR_LABELS
    if isinstance(likelihood, MixtureDensity) and likelihood.n_components > 1:
        return recipe.JITTER_POWER_FOR_MIXTURES
    return 0


def _regularized(
    plan: Plan, settings: SharedParameters, model: Model, rows: Rows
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
        is_label = isinstance(model.likelihood, LabelLikelihood)
        most = recipe.MAX_LASSO_FOR_LABELS if is_label else recipe.MAX_LASSO
        plan = replace(
            plan,
            lasso=min(recipe.lasso(n_rows, shape.n_inputs), most),
            wave_lasso=recipe.wave_lasso(n_rows, shape.n_frequencies),
        )
    power = _jitter_power(model)
    if power and model.encoder.compress:  # The inputs are standardised.
        sample = rows.sample(min(8192, max(256, 2 * CHUNK_VALUES // shape.n_inputs)))
        size = jitter_size(sample.X[:, : shape.n_continuous])
        plan = replace(plan, jitter=size, jitter_power=power)
    return plan
