"""Which members train side by side, and on which rows.

The first ``n_members`` are kept as the model. Either they hold out rows themselves, or
they train on every row, and further members hold out rows and choose for them.
"""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.data import Reading
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.split import Split, locate_rows, split_rows
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.split_record import SplitRecord
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import SMALL_NETWORK


def _has_folds(settings: SharedParameters, reading: Reading) -> bool:
    """Folds serve a small table, unless the user has said which rows validate."""
    network = reading.model.network
    # A table that grows keeps its folds: no other member has rows to validate on.
    had_folds = reading.model.folds is not None
    return (
        (settings.validation_fraction, settings.validation_split) == ("auto", None)
        and reading.given_valid is None
        and network.input_range is not None
        and (had_folds or len(reading.data.rows) < recipe.MAX_FOLDED_ROWS)
        and network.n_parameters <= network.n_members * SMALL_NETWORK
    )


def _validating_members(settings: SharedParameters, reading: Reading) -> Array:
    """Return the member that each of those which only validate starts as."""
    model, has_folds = reading.model, _has_folds(settings, reading)
    kept, is_asked = np.arange(model.network.n_members), settings.refit in (True,)
    if not (is_asked or (settings.refit == "auto" and has_folds)):
        return kept[:0]
    if model.folds:
        return len(kept) + np.arange(model.folds.n_members)
    if has_folds and not model.progress.n_steps:
        return np.arange(recipe.N_FOLDS) % len(kept)
    return kept if is_asked else kept[:0]


def split_members(
    settings: SharedParameters, reading: Reading
) -> tuple[Model, list[Split]]:
    """Return the model of all the members that will train, and each one's rows.

    Any given validation rows are numbered on from the table's.
    """
    model, data, given = reading
    kept = np.arange(model.network.n_members)
    extra = _validating_members(settings, reading)
    members, rows = np.append(kept, extra), locate_rows(model, data)
    trained = np.zeros((len(members), len(data.rows)), bool)
    if model.progress.n_steps:
        trained[:] = [
            model.progress.split.trained_rows(rows, m) for m in members.tolist()
        ]
    validating, splits = trained[len(kept) :] if len(extra) else trained, None
    if given is not None:
        splits = [Split(data.rows, len(data.y) + given.rows)] * len(validating)
    elif settings.early_stopping and not data.is_tiny:
        is_folded = len(extra) and _has_folds(settings, reading)
        fraction = recipe.FOLD_FRACTION if is_folded else None
        splits = split_rows(settings, model, rows, validating, fraction)
    if splits is None:
        members, splits = kept, [Split(data.rows, data.rows[:0])] * len(kept)
    elif len(extra):
        splits = [Split(learnt_rows(settings, reading), data.rows[:0])] * len(
            kept
        ) + splits

    trained = trained[: len(splits)] | [np.isin(data.rows, own.train) for own in splits]
    is_random = settings.validation_split is None and data.unit_kind != "run"
    record = SplitRecord.of(rows, trained, is_random, bool(settings.warm_start))
    progress = replace(model.progress, split=record, has_runs=data.unit_kind == "run")
    network = model.all_members().select(members)
    return replace(model, network=network, folds=None, progress=progress), splits


def learnt_rows(settings: SharedParameters, reading: Reading) -> Array:
    """Return the rows that the final model may learn from."""
    data, given = reading.data, reading.given_valid
    if given is None or settings.refit not in (True,):
        return data.rows
    return np.append(data.rows, len(data.y) + given.rows)
