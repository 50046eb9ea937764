"""Decide which members train side by side, and on which rows.

The first ``n_members`` are kept as the model. Either they hold out rows themselves, or
they train on every row. In that case further members, the folds, hold out rows, which
sets the stopping epoch and the calibration.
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
    """Tell whether to cross-validate: for a small table and network, by default.

    Not if the user has specified the validation rows or their share.
    """
    network = reading.model.network
    # A warm fit keeps its folds even if the table has grown: the kept members have
    # trained on all the earlier rows, so they cannot validate on them.
    had_folds = reading.model.folds is not None
    return (
        (settings.validation_fraction, settings.validation_split) == ("auto", None)
        and reading.given_valid is None
        and not network.is_plain
        and (had_folds or len(reading.data.rows) < recipe.MAX_FOLDED_ROWS)
        and network.n_parameters <= network.n_members * SMALL_NETWORK
    )


def _validating_members(settings: SharedParameters, reading: Reading) -> Array:
    """Return, for each member that only validates, the member that it is copied from.

    The result is empty if the kept members hold out rows themselves.
    """
    model, has_folds = reading.model, _has_folds(settings, reading)
    kept, always_refits = np.arange(model.network.n_members), settings.refit in (True,)
    if not (always_refits or (settings.refit == "auto" and has_folds)):
        return kept[:0]
    if model.folds:
        return len(kept) + np.arange(model.folds.n_members)
    if has_folds and not model.progress.n_steps:
        return np.arange(recipe.N_FOLDS) % len(kept)
    return kept if always_refits else kept[:0]


def split_members(
    settings: SharedParameters, reading: Reading
) -> tuple[Model, list[Split]]:
    """Return the model of all the members that will train, and each one's split.

    The numbers of any given validation rows continue after those of the table's rows.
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
        fraction = recipe.FOLD_FRACTION if is_folded else settings.validation_fraction
        splits = split_rows(settings, model, rows, validating, fraction)
    if splits is None:
        members, splits = kept, [Split(data.rows, data.rows[:0])] * len(kept)
    elif len(extra):
        unvalidated = Split(learnt_rows(settings, reading), data.rows[:0])
        splits = [unvalidated] * len(kept) + splits

    trained = trained[: len(splits)] | [np.isin(data.rows, s.train) for s in splits]
    is_random = settings.validation_split is None and data.unit_kind != "run"
    record = SplitRecord.of(rows, trained, is_random, bool(settings.warm_start))
    progress = replace(model.progress, split=record, has_runs=data.unit_kind == "run")
    network = model.all_members().select(members)
    return replace(model, network=network, folds=None, progress=progress), splits


def learnt_rows(settings: SharedParameters, reading: Reading) -> Array:
    """Return the rows that the final model may train on, with ``X_val`` under refit."""
    data, given = reading.data, reading.given_valid
    if given is None or settings.refit not in (True,):
        return data.rows
    return np.append(data.rows, len(data.y) + given.rows)
