"""Which rows train and which validate."""

import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.hashing import hash_labels
from sklearn_mlp_mdn._data.tables import is_out_of_core
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._fit.parameters import SharedParameters
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.exceptions import DataWarning


class Split(NamedTuple):
    """One member's rows. One that has no ``valid`` rows trains on them all."""

    train: Array
    valid: Array


def hold_out(
    strata: Array,
    candidates: Array,
    n_valid: int,
    n_members: int,
    rng: np.random.Generator,
) -> Array:
    """Choose ``n_valid`` of the candidates for each member, as ``(members, n_valid)``.

    They are evenly spaced along the candidates sorted by stratum, so they mirror the
    classes or the target's distribution. Each member starts at its own offset, so
    the members' choices overlap only if they must.
    """
    order = rng.permutation(candidates)
    order = order[np.argsort(strata[order], kind="stable")]
    n_valid = min(n_valid, len(order))
    offsets = (rng.random() + np.arange(n_members)[:, None] / n_members) % 1
    positions = (np.arange(n_valid) + offsets) * (len(order) / max(1, n_valid))
    return order[positions.astype(int)]


@dataclass(frozen=True)
class _Units:
    """Sets of rows that stay on one side, numbered in the order of their last rows."""

    of_row: Array
    sizes: Array

    @classmethod
    def find(cls, keys: Array, groups: Array | None) -> "_Units":
        if groups is None and np.diff(np.sort(keys)).all():
            return cls(np.arange(len(keys)), np.broadcast_to(1, len(keys)))
        if groups is not None:  # Copies follow the first of them into its group.
            _, first, distinct, _ = np.unique_all(keys)
            keys = groups[first[distinct]]
        _, from_the_end, unit, _ = np.unique_all(keys[::-1])
        of_row = np.argsort(np.argsort(-from_the_end))[unit[::-1]]
        return cls(of_row, np.bincount(of_row))

    def any(self, marked: Array) -> Array:
        return np.bincount(self.of_row[marked], minlength=len(self.sizes)) > 0

    def mean(self, values: Array) -> Array:
        return np.bincount(self.of_row, values) / self.sizes


def _strata(model: Model, y: Array) -> tuple[Array, Array]:
    """Return what the validation rows should mirror, and which rows must train."""
    return model.likelihood.strata(model.likelihood.encode(y))


def _fraction(settings: SharedParameters, n_rows: int, n_units: int) -> float:
    if isinstance(settings.validation_fraction, str):
        return recipe.validation_fraction(
            n_rows, n_units, settings.validation_split == "last"
        )
    return settings.validation_fraction


def _at_random(
    fraction: float,
    model: Model,
    data: Data,
    units: _Units,
    past: list[tuple[Array, Array]],
    are_runs: bool,
) -> Iterator[Array]:
    """Mark each member's validation rows: its earlier ones, topped up with new ones.

    A row that has to train keeps its whole unit in training, unless that is a run.
    """
    rows, n_units = data.rows, len(units.sizes)
    strata, must_train = _strata(model, data.y[rows])
    # A few outlying rows would set the calibration for all the others.
    outlying = model.encoder.find_extremes(data.matrix, rows)
    must_train |= outlying & (outlying.mean() < recipe.MAX_OUTLIER_SHARE)
    # So would one group that is larger than the whole validation share.
    is_free = units.sizes <= np.ceil(fraction * len(rows))
    if units.sizes[is_free].sum() < fraction * len(rows):
        is_free = units.sizes <= np.median(units.sizes)
    pinned = units.any(must_train & (not are_runs))
    if (is_free & ~pinned).any():
        is_free &= ~pinned
    elif n_units == len(rows):
        return
    n_valid, strata = (
        min(max(1, round(fraction * n_units)), n_units - 1),
        units.mean(strata),
    )

    def draw(candidates: Array, count: int, member: int) -> Array:
        rng = np.random.default_rng(model.seed)
        return hold_out(strata, np.flatnonzero(candidates), count, len(past), rng)[
            member
        ]

    for member, (trained, held) in enumerate(past):
        trained = units.any(trained)
        held = units.any(held) & ~trained
        is_new = is_free & ~trained & ~held
        n_new = max(0, n_valid - held.sum())
        if trained.any():  # Half of what is new goes to training, at least.
            n_new = min(n_new, is_new.sum() // 2)
        held[draw(is_new, n_new, member)] = True
        if trained.any() and 4 * held.sum() < n_valid:
            _warn_of_trained_rows()
            held[draw(is_free & ~held, n_valid - held.sum(), member)] = True
        yield held[units.of_row] & ~(must_train & are_runs)


def _first_of_late_levels(model: Model, data: Data, held: Array) -> Array:
    """Mark the earlier half of the rows of each level that only ``held`` rows have.

    The final model knows such a level, so its errors on all of them would mislead.
    """
    encoder, marked = model.encoder, np.zeros(len(held), bool)
    if is_out_of_core(data.matrix):
        return marked
    for j in [*model.schema.levels, *encoder.numeric[encoder.n_continuous :]]:
        values = data.matrix[data.rows, j]
        late = np.flatnonzero(held & ~np.isin(values, values[~held]))
        late = late[np.argsort(values[late], kind="stable")]
        _, starts, level, counts = np.unique_all(values[late])
        marked[late] |= 2 * (np.arange(len(late)) - starts[level]) < counts[level]
    return marked


def _last(settings: SharedParameters, model: Model, data: Data, units: _Units) -> Array:
    """Mark the final rows, in whole units."""
    n_rows, n_units = len(data.rows), len(units.sizes)
    wanted = max(1, round(_fraction(settings, n_rows, n_units) * n_rows))
    n_valid = min(int(units.sizes[::-1].cumsum().searchsorted(wanted)) + 1, n_units - 1)
    held = np.arange(n_units) >= n_units - n_valid
    must_train = _strata(model, data.y[data.rows])[1]
    if n_units == n_rows:
        must_train |= _first_of_late_levels(model, data, held)
    is_free = held & ~units.any(must_train)
    return (is_free if is_free.any() else held)[units.of_row]


def _from_splitter(
    splitter: Any, data: Data, copies: Copies, groups: Array | None, n_members: int
) -> Iterator[tuple[Array, Array]]:
    """Mark each member's training and validation rows among ``data.rows``."""
    given = slice(copies.n_given)
    if len(getattr(splitter, "test_fold", data.y[given])) != copies.n_given:
        raise ValueError(
            f"validation_split has {len(splitter.test_fold)} entries, but X has "
            f"{copies.n_given} rows. Give PredefinedSplit one for each row."
        )
    splits = splitter.split(data.matrix[given], data.y[given], groups)
    last = deque(splits, maxlen=n_members)
    if not last:
        raise ValueError(f"validation_split={splitter!r} gives no split.")
    _, first, distinct, _ = np.unique_all(copies.keys[data.rows])
    for member in range(n_members):
        marks = np.zeros((2, copies.n_given), bool)
        for mark, rows in zip(marks, last[member % len(last)], strict=True):
            mark[rows] = True
        # Each row goes where its first copy does.
        train, valid = marks[:, copies.origin[data.rows[first[distinct]]]]
        if not (train.any() and valid.any()) or (train & valid).any():
            raise ValueError(
                f"validation_split={splitter!r} must give training and validation "
                f"rows that do not overlap, but gives {train.sum()} and {valid.sum()} "
                "distinct rows with any weight. Choose another splitter."
            )
        yield train, valid


def _warn_of_trained_rows() -> None:
    warnings.warn(
        "Under warm_start, too few of these rows are new to the model, so it validates "
        "on rows that it has trained on and will be overconfident. Pass new rows as "
        "X_val, or fit with warm_start=False.",
        DataWarning,
        stacklevel=2,
    )


def _respecting_the_past(
    train: Array, valid: Array, trained: Array
) -> tuple[Array, Array]:
    """Leave rows that have already trained in training, if others can validate."""
    if 4 * (valid & ~trained).sum() < valid.sum():
        _warn_of_trained_rows()
        return train, valid
    return train | (valid & trained), valid & ~trained


def _check_groups(n_groups: int) -> None:
    if n_groups < 2:
        raise ValueError(
            "groups has only 1 group with any weight, so none can be held out. Leave "
            "groups out, or pass X_val."
        )
    if n_groups < recipe.MIN_GROUPS:
        warnings.warn(
            f"There are only {n_groups} groups, too few to tell how much a new one may "
            "differ, so its intervals may be far off. Add groups; or, to predict for "
            "these same ones, make them a categorical column.",
            DataWarning,
            stacklevel=2,
        )


def split_rows(
    settings: SharedParameters,
    model: Model,
    data: Data,
    copies: Copies,
    groups: Array | None,
    runs: Array | None,
    past: list[tuple[Array, Array]],
    fraction: float | None,
) -> list[Split] | None:
    """Hold out rows that are as new to each member as the user's later rows will be.

    ``runs`` number stretches of ``data.rows`` that stand in for groups. ``past`` marks
    the rows that each member has trained on before, and those that it has held out.
    Return None if no row can be held out.
    """
    rows, how = data.rows, settings.validation_split
    keys = None if groups is None else hash_labels(groups)[copies.origin[rows]]
    if runs is not None:  # Rows that an earlier fit has met stay where they were.
        keys = np.where(
            np.logical_or(*past[0]), copies.keys[rows], runs.astype(np.uint64)
        )
    if how is None or isinstance(how, str):
        units = _Units.find(copies.keys[rows], keys)
        if groups is not None:
            _check_groups(len(units.sizes))
    if how is None:
        fraction = fraction or _fraction(settings, len(rows), len(units.sizes))
        held = _at_random(fraction, model, data, units, past, runs is not None)
        marks = [(~valid, valid) for valid in held]
    else:
        if isinstance(how, str):
            valid = _last(settings, model, data, units)
            marks = [(~valid, valid)] * len(past)
        else:
            marks = list(_from_splitter(how, data, copies, groups, len(past)))
        marks = [
            _respecting_the_past(*pair, trained)
            for pair, (trained, _) in zip(marks, past, strict=True)
        ]
    if not marks or not all(train.any() and valid.any() for train, valid in marks):
        return None
    # Side by side, a group's rows show how alike they are.
    order = (
        slice(None) if groups is None or keys is None else keys.argsort(kind="stable")
    )
    return [Split(rows[train], rows[order][valid[order]]) for train, valid in marks]


def warn_of_few_rows() -> None:
    warnings.warn(
        "There are too few rows to hold any out, so the model trains on all of them "
        "and its probabilities will be overconfident. Add rows, or set "
        "early_stopping=False to accept this.",
        DataWarning,
        stacklevel=2,
    )
