"""The effects of many levels, cross-fitted so that no target reaches its own inputs."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_mlp_mdn._data.effects import N_FOLDS, Effects, Observed, trend_terms
from sklearn_mlp_mdn._data.encoder import Encoder
from sklearn_mlp_mdn._data.hashing import hash_rows, mix
from sklearn_mlp_mdn._data.schema import MAX_LEVELS, Schema
from sklearn_mlp_mdn._data.tables import Matrix
from sklearn_mlp_mdn._fit.data import Data
from sklearn_mlp_mdn._likelihoods import (
    Categorical,
    CountMixture,
    PointMasses,
    SquaredError,
)
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import Array, chunks

# More targets or classes than this are projected on this many random directions.
MAX_TARGETS = 16
# One row in this many has a column's level hidden, so that the network learns how
# little it knows about a level that is new.
HIDE_ONE_IN = 32
# In fewer rows than this, nothing tells copies from rows that are equal by chance.
MIN_ROWS_FOR_COPIES = 10


def _on_the_link_scale(likelihood: Any, values: Array) -> Array:
    if isinstance(likelihood, CountMixture):
        return np.log1p(values)
    # A stream's scaling may move, but its sums need one unit throughout.
    return values * likelihood.scaling.scale + likelihood.scaling.center


def effect_targets(likelihood: Any, y: Array) -> Array:
    """Return the few columns of numbers that levels have effects on."""
    if isinstance(likelihood, PointMasses):
        observed = likelihood.encode(y)
        of_base = _on_the_link_scale(likelihood.base, observed.value)
        return np.hstack([of_base, observed.explains[:, :-1]])
    values, is_class = likelihood.encode(y).value, isinstance(likelihood, Categorical)
    width = likelihood.n_outputs if is_class else values.shape[1]
    if width > MAX_TARGETS:
        directions = np.random.default_rng(0).normal(size=(width, MAX_TARGETS))
    elif isinstance(likelihood, ContinuousLikelihood | CountMixture):
        return _on_the_link_scale(likelihood, values)
    else:
        directions = np.eye(width)[:, int(is_class and width == 2) :]
    return directions[values[:, 0]] if is_class else values @ directions


def _trend_terms(
    encoder: Encoder, many: list[int], matrix: Matrix, rows: Array
) -> Array:
    """The trend is in every input but those that stand for the many levels."""
    others = encoder.coded[~np.isin(encoder.coded[:, 0], many)]
    inputs = replace(encoder, coded=others, effects=None).encode(matrix, rows)
    return trend_terms(inputs, encoder.n_continuous)


def with_effects(
    encoder: Encoder, schema: Schema, data: Data, likelihood: Any
) -> Encoder:
    """Give the encoder inputs for effects, all 0 as yet, if any column needs them."""
    if not schema.many:
        return encoder
    row = data.rows[:1]
    n_targets = effect_targets(likelihood, data.y[row]).shape[1]
    n_terms = _trend_terms(encoder, schema.many, data.matrix, row).shape[1]
    return replace(encoder, effects=Effects.empty(schema.many, n_targets, n_terms))


def _n_distinct(keys: Array) -> int:
    return len(np.unique(keys))


def _row_keys(data: Data, effects: Effects, targets: Array) -> Array:
    """Return a random 64-bit key for each row, the same for all of its copies.

    The key depends on the inputs alone where they tell rows apart, and otherwise on
    the targets too, so a row that comes again in a later call keeps its key. Where
    even both leave equals by chance, equal rows are separate observations: keeping
    them together would sort a level's rows into folds by their targets.
    """
    rows, positions = data.rows, np.arange(len(data.rows))
    if len(rows) < MIN_ROWS_FOR_COPIES:
        return mix(positions + round(effects.total_weight))
    of_inputs = mix(hash_rows(data.matrix, rows))
    of_targets = hash_rows(targets, positions)
    of_both = mix(of_inputs + of_targets)
    n_inputs, n_both = _n_distinct(of_inputs), _n_distinct(of_both)
    if n_both > 1.05 * n_inputs:  # Equal inputs often have different targets.
        if 2 * _n_distinct(of_targets) > n_both:
            return of_both
    elif n_inputs > 1.2 * max(
        _n_distinct(data.matrix[rows, j]) for j in effects.columns
    ):
        return of_inputs
    else:  # Levels have one row each here, but a later chunk may bring their equals.
        others = [
            np.delete(data.matrix[rows[part]], effects.columns, axis=1)
            for part in chunks(len(rows), data.matrix.shape[1])
        ]
        of_others = np.concatenate([hash_rows(a, np.arange(len(a))) for a in others])
        if 2 * _n_distinct(of_others) > n_inputs:
            return of_inputs
    return mix(of_both + positions.astype(np.uint64))


def cross_fit(
    model: Model, data: Data, train: list[Array], learn: bool
) -> tuple[Encoder, Array]:
    """Return the encoder to predict with, and each member's last inputs in training.

    Unless it is a trunk's, the encoder does ``learn`` its effects from all the rows.
    Member m sees effects from ``train[m]`` alone, and for each of those rows from the
    other folds alone. The inputs are ``(members, rows of the matrix, inputs)``.
    """
    encoder, schema, rows = model.encoder, model.schema, data.rows
    effects = encoder.effects
    assert effects is not None
    targets = effect_targets(model.likelihood, data.y[rows])
    keys = _row_keys(data, effects, targets)
    codes = data.matrix[np.ix_(rows, effects.columns)].astype(np.intp)
    folds, weights = (keys % N_FOLDS).astype(np.intp), data.weights[rows]
    subsets = [np.flatnonzero(np.isin(rows, own)) for own in train]
    members = [effects] * len(subsets)
    if learn:
        effects, members = effects.learn(
            Observed(codes, folds, weights[:, None] / weights.mean(), targets),
            lambda part: _trend_terms(encoder, schema.many, data.matrix, rows[part]),
            [schema.levels[j].unseen for j in schema.many],
            subsets,
            accumulate=data.is_chunk,
        )
    if not isinstance(model.likelihood, SquaredError):  # Its noise is the same for all.
        turn = (keys // N_FOLDS % HIDE_ONE_IN)[:, None]
        codes[turn == np.arange(codes.shape[1]) % HIDE_ONE_IN] = MAX_LEVELS
    inputs = np.zeros((len(members), len(data.y), effects.n_inputs), np.float32)
    for own, member, subset in zip(inputs, members, subsets, strict=True):
        # A row that is new to the effects sees all of them, as it would at predict.
        is_new = ~np.isin(keys, keys[subset]) & learn
        own[rows] = member.inputs(codes, np.where(is_new, N_FOLDS, folds))
    return replace(encoder, effects=effects), inputs
