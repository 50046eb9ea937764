"""Which members train side by side, and on which rows.

The first ``n_members`` are kept as the model. Either they hold out rows themselves, or
they train on every row, and further members hold out rows and choose for them.
"""

from dataclasses import replace

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._fit.reading import Reading
from sklearn_mlp_mdn._fit.sides import recall
from sklearn_mlp_mdn._fit.split import Split, split_rows
from sklearn_mlp_mdn._model.model import Model, Sides
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import SMALL_NETWORK


def _has_folds(settings: SharedParameters, reading: Reading) -> bool:
    """Folds serve a small table, unless the user has said which rows validate."""
    network = reading.model.network
    return (
        (settings.validation_fraction, settings.validation_split) == ("auto", None)
        and reading.given_valid is None
        and network.regression is not None
        and len(reading.data.rows) < recipe.MAX_FOLDED_ROWS
        and network.n_parameters <= network.n_members * SMALL_NETWORK
    )


def _validating_members(settings: SharedParameters, reading: Reading) -> Array:
    """Return the member that each of those which only validate starts as."""
    model, has_folds = reading.model, _has_folds(settings, reading)
    kept, is_asked = np.arange(model.network.n_members), settings.refit in (True,)
    if not (is_asked or (settings.refit == "auto" and has_folds)):
        return kept[:0]
    if model.trained and model.trained.n_members > len(kept):
        return np.arange(len(kept), model.trained.n_members)
    if has_folds and not model.progress.n_steps:
        return np.arange(recipe.N_FOLDS) % len(kept)
    return kept if is_asked else kept[:0]


def with_members(model: Model, members: Array) -> Model:
    """Return the model that trains these members, as their last training left them."""
    sides = model.progress.sides
    sides = Sides(sides.seen, [sides.held[m] for m in members if sides.held])
    return replace(
        model,
        network=(model.trained or model.network).select(members),
        trained=None,
        progress=replace(model.progress, sides=sides),
    )


def without_folds(model: Model) -> Model:
    """Return the model that trains on from its fitted network, regression and all."""
    sides = model.progress.sides
    sides = Sides(sides.seen, sides.held[: model.network.n_members])
    return replace(model, trained=None, progress=replace(model.progress, sides=sides))


def split_members(
    settings: SharedParameters, reading: Reading, names: Array, runs: Array | None
) -> tuple[Array, list[Split]]:
    """Return the member that each starts as, and its rows.

    Any given validation rows are numbered on from the table's.
    """
    model, data, _, copies, given, groups = reading
    kept, extra = (
        np.arange(model.network.n_members),
        _validating_members(settings, reading),
    )
    validating, splits = extra if len(extra) else kept, None
    if given is not None:
        splits = [Split(data.rows, len(data.y) + given.rows)] * len(validating)
    elif settings.early_stopping and not copies.is_tiny:
        past = [
            recall(model.progress.sides, names[:, data.rows], m)
            for m in validating.tolist()
        ]
        is_folded = len(extra) and _has_folds(settings, reading)
        fraction = recipe.FOLD_FRACTION if is_folded else None
        splits = split_rows(settings, model, data, copies, groups, runs, past, fraction)
    if splits is None:
        return kept, [Split(data.rows, data.rows[:0])] * len(kept)
    if not len(extra):
        return kept, splits
    everything = Split(learnt_rows(settings, reading), data.rows[:0])
    return np.append(kept, extra), [everything] * len(kept) + splits


def learnt_rows(settings: SharedParameters, reading: Reading) -> Array:
    """Return the rows that the final model may learn from."""
    data, given = reading.data, reading.given_valid
    if given is None or settings.refit not in (True,):
        return data.rows
    return np.append(data.rows, len(data.y) + given.rows)
