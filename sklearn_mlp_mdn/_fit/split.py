"""Split the rows into training and validation rows, for each member.

Masks here are over ``data.rows``.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.copies import count_earlier
from sklearn_mlp_mdn._data.hashing import hash_labels, mix
from sklearn_mlp_mdn._data.tables import is_out_of_core
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.split_record import RowCoordinates
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.exceptions import DataWarning


class Split(NamedTuple):
    """One member's row numbers. ``valid`` is empty if it trains on all the rows."""

    train: Array
    valid: Array


def locate_rows(model: Model, data: TrainingData) -> RowCoordinates:
    """Return the rows' positions and hashes, from which splits are made and recorded.

    A hash depends only on the row's class, its unit and the seed.
    """
    y, seed = data.y[data.rows], mix(np.array([model.seed]))
    uniform = (mix(data.units[data.rows] + seed) >> 32) / 2**32
    # The integer part is the stratum: the class, or the number of labels.
    is_labels = model.likelihood.layout.is_labels
    hashes = uniform + (
        model.likelihood.encode(y).value.sum(axis=1) if is_labels else 0
    )
    return RowCoordinates(data, hashes, data.origin[data.rows], hash_labels(y))


def _one_of_each_class(model: Model, rows: RowCoordinates, order: Array) -> Array:
    """Mark the first row of each class in this order, which must not be held out."""
    marked = np.zeros(len(order), bool)
    if model.likelihood.layout.is_labels:
        marked[order] = count_earlier(rows.hashes[order].astype(int)) == 0
    return marked


def _at_random(
    fraction: float, model: Model, rows: RowCoordinates, trained: Array
) -> Iterator[Array]:
    """Yield each member's validation mask, among the units that it has not trained on.

    In each class a member takes a range of consecutive hashes, at an offset of its own.
    So the masks are stratified, and overlap only if they must. ``trained`` is
    ``(members, rows)``.
    """
    data = rows.data
    units = data.units[data.rows]
    if data.unit_kind == "run":  # Cut the runs where an earlier fit's runs ended.
        units = units + hash_labels(trained.T)
    _, _, unit, sizes = np.unique_all(units)
    hashes = np.zeros(len(sizes))
    np.maximum.at(hashes, unit, rows.hashes)

    must_train = _one_of_each_class(model, rows, np.argsort(-rows.hashes))
    # A group larger than the whole validation share would set the calibration alone.
    is_eligible = sizes <= np.ceil(fraction * len(unit))
    if sizes[is_eligible].sum() < fraction * len(unit):
        is_eligible = sizes <= np.median(sizes)
    # A row that has to train keeps its whole unit in training, unless that is a run.
    must_train_alone = must_train & (data.unit_kind == "run")
    has_no_required_row = is_eligible & (
        np.bincount(unit, must_train ^ must_train_alone) == 0
    )
    if has_no_required_row.any() or len(sizes) == len(unit):
        is_eligible = has_no_required_row

    n_valid = round(fraction * len(unit))
    offsets = np.random.default_rng(model.seed).random(int(hashes.max()) + 1)
    for member, has_trained in enumerate(trained):
        is_new = is_eligible & (np.bincount(unit, has_trained) == 0)
        if not _are_enough(sizes @ is_new, min(n_valid, sizes @ is_eligible)):
            is_new = is_eligible
        candidates = np.flatnonzero(is_new)[np.argsort(hashes[is_new])]
        strata = hashes[candidates].astype(int)
        ranks = count_earlier(strata) + offsets[strata]
        quantiles = ranks / np.bincount(strata)[strata]
        chosen = candidates[np.argsort((quantiles - member / len(trained)) % 1)]
        count = max(
            1, (sizes[chosen].cumsum() - sizes[chosen] / 2).searchsorted(n_valid)
        )
        held = np.isin(unit, chosen[: min(count, len(sizes) - 1)]) & ~must_train_alone
        if len(sizes) == len(unit):
            held &= ~_first_of_held_levels(
                model, data, data.rows, held, recipe.MIN_KNOWN_LABEL_ROWS
            )
        yield held


def _first_of_held_levels(
    model: Model, data: Data, rows: Array, held: Array, min_rows: int = 1
) -> Array:
    """Mark the first half of the rows of each label or flag that is wholly ``held``.

    They should train. The final model will know such a label, so errors from a model
    that has never seen it would mislead the calibration. Labels with under ``min_rows``
    rows are left alone.
    """
    encoder, marked = model.encoder, np.zeros(len(held), bool)
    if is_out_of_core(data.matrix):
        return marked
    flags = slice(encoder.n_continuous, None)
    fills = dict(zip(encoder.numeric[flags], encoder.fill[flags], strict=True))
    for j in [*model.schema.levels, *fills]:
        values = data.matrix[rows, j]
        codes = (abs(values - fills[j]) > 0 if j in fills else values).astype(np.intp)
        n_trained, n_held = (np.bincount(codes, mask) for mask in (~held, held))
        is_late = (n_trained == 0) & (n_held >= min_rows)
        if len(late := np.flatnonzero(is_late[codes])):
            marked[late] |= 2 * count_earlier(codes[late]) < n_held[codes[late]]
    return marked


def _last(fraction: float, model: Model, rows: RowCoordinates) -> Array:
    """Mark the last ``fraction`` of the table for validation, in whole units."""
    data, n_rows = rows.data, len(rows.positions)
    _, _, unit, sizes = np.unique_all(data.units[data.rows])
    order, ends = np.argsort(rows.positions), np.zeros(len(sizes), np.intp)
    np.maximum.at(ends, unit, rows.positions)
    latest = np.argsort(-ends)
    n_valid = sizes[latest].cumsum().searchsorted(max(1, round(fraction * n_rows))) + 1
    held = np.isin(unit, latest[: min(n_valid, len(sizes) - 1)])
    must_train = _one_of_each_class(model, rows, order)
    if len(sizes) == n_rows:
        must_train[order] |= _first_of_held_levels(
            model, data, data.rows[order], held[order]
        )
    is_eligible = held & ~np.isin(unit, unit[must_train])
    return is_eligible if is_eligible.any() else held


def _from_splitter(
    splitter: Any, data: TrainingData, n_members: int
) -> Iterator[tuple[Array, Array]]:
    """Yield each member's training and validation masks from the last splits."""
    given = slice(data.n_table_rows)
    if len(getattr(splitter, "test_fold", data.y[given])) != data.n_table_rows:
        raise ValueError(
            f"validation_split has {len(splitter.test_fold)} entries, but X has "
            f"{data.n_table_rows} rows. Give PredefinedSplit one for each row."
        )
    splits = splitter.split(data.matrix[given], data.y[given], data.groups)
    last = deque(splits, maxlen=n_members)
    if not last:
        raise ValueError(f"validation_split={splitter!r} gives no split.")
    origin = data.origin[data.rows]
    for member in range(n_members):
        train, valid = (np.isin(origin, rows) for rows in last[member % len(last)])
        if not (train.any() and valid.any()) or (train & valid).any():
            raise ValueError(
                f"validation_split={splitter!r} must give training and validation "
                f"rows that do not overlap, but gives {train.sum()} and {valid.sum()} "
                "distinct rows with any weight. Choose another splitter."
            )
        yield train, valid


def _are_enough(n_untrained: int, n_wanted: int) -> bool:
    """Tell whether enough rows are new to a warm-started model, and warn if not."""
    if n_untrained >= recipe.MIN_UNTRAINED_SHARE * n_wanted:
        return True
    warn(
        "Under warm_start, too few of these rows are known to be new to the model. If "
        "it validates on rows that it has trained on, it will be overconfident. Pass "
        "new rows as X_val, or fit with warm_start=False.",
        DataWarning,
    )
    return False


def _check_groups(n_groups: int) -> None:
    """Raise if no group can be held out, and warn if there are few."""
    if n_groups < 2:
        raise ValueError(
            "groups has only 1 group with any weight, so none can be held out. Leave "
            "groups out, or pass X_val."
        )
    if n_groups < recipe.MIN_GROUPS:
        warn(
            f"There are only {n_groups} groups, too few to tell how much a new one may "
            "differ, so its intervals may be far off. Add groups; or, to predict for "
            "these same ones, make them a categorical column.",
            DataWarning,
        )


def split_rows(
    settings: SharedParameters,
    model: Model,
    rows: RowCoordinates,
    trained: Array,
    fraction: float | str,
) -> list[Split] | None:
    """Return a split for each member that validates, or None if that is impossible.

    The held-out rows should be as new to the member as the user's later rows will be.
    ``trained``, of shape ``(members, rows)``, masks the rows that each may have trained
    on in earlier fits.
    """
    data, how = rows.data, settings.validation_split
    units = data.units[data.rows]
    n_units = len(np.unique(units))
    if isinstance(fraction, str):
        fraction = recipe.validation_fraction(len(units), n_units, how == "last")
    if data.groups is not None and how in (None, "last"):
        _check_groups(n_units)
    if how is None:
        masks = [(~held, held) for held in _at_random(fraction, model, rows, trained)]
    else:
        if isinstance(how, str):
            held = _last(fraction, model, rows)
            masks = [(~held, held)] * len(trained)
        else:
            masks = list(_from_splitter(how, data, len(trained)))
        for member, (train, valid) in enumerate(masks):
            is_new = valid & ~trained[member]
            if _are_enough(is_new.sum(), valid.sum()):
                masks[member] = train | valid & ~is_new, is_new
    if not all(train.any() and valid.any() for train, valid in masks):
        return None
    splits = [Split(data.rows[train], data.rows[valid]) for train, valid in masks]
    if data.groups is not None or not (how or data.unit_kind == "run"):
        return splits
    # Put the validation rows in time order, so that the correlation of neighbours can
    # be measured. A group's rows are adjacent already.
    return [Split(train, np.sort(valid)) for train, valid in splits]


def warn_of_few_rows() -> None:
    """Warn that early stopping was asked for, but no row can be held out."""
    warn(
        "There are too few rows to hold any out, so the model trains on all of them "
        "and its probabilities will be overconfident. Add rows, or set "
        "early_stopping=False to accept this.",
        DataWarning,
    )
