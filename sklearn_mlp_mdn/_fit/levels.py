"""Cross-fit the levels' effects, so that no row's y leaks into its own inputs."""

from dataclasses import replace

import numpy as np
import torch

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.effects import N_LEVEL_FOLDS, Effects, LevelCodes
from sklearn_mlp_mdn._data.hashing import hash_rows, mix
from sklearn_mlp_mdn._data.schema import MAX_LEVELS
from sklearn_mlp_mdn._fit.data import Data, TrainingData
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._utils.arrays import Array


def level_codes(
    model: Model, data: TrainingData, given: Data | None = None
) -> LevelCodes | None:
    """Return each row's level codes, and the key that assigns it to a fold.

    Any ``given`` validation rows follow the table's. Return None if no column has
    effects.
    """
    if (effects := model.encoder.effects) is None:
        return None
    # Equal observations in different chunks get different keys. Otherwise a level's
    # rows would be assigned to folds by their y.
    may_recur = data.is_chunk and data.unit_kind == "observation"
    keys = [mix(data.units + mix(np.array([model.progress.n_steps * may_recur])))]
    codes = [data.matrix[:, effects.columns].astype(np.intp)]
    if given:
        keys.append(hash_rows(given.matrix, np.arange(len(given.y))))
        codes.append(given.matrix[:, effects.columns].astype(np.intp))
    return LevelCodes(np.concatenate(keys), np.concatenate(codes))


def _inputs(effects: Effects, levels: LevelCodes, train: Array, hides: bool) -> Array:
    """Return one member's inputs from the levels' effects, as ``(rows, inputs)``.

    ``effects`` were estimated on the member's ``train`` rows. Each of those gets the
    estimate from the other folds, and every other row gets the full estimate, as at
    prediction. If ``hides``, a few training rows get the inputs of an unseen level.
    """
    keys, codes = levels.keys, levels.codes.copy()
    if hides:
        turn = (mix(np.arange(len(train))) % recipe.HIDE_ONE_IN)[:, None]
        is_hidden = turn == np.arange(codes.shape[1]) % recipe.HIDE_ONE_IN
        codes[train] = np.where(is_hidden, MAX_LEVELS, codes[train])
    is_known = np.isin(keys, keys[train]) | effects.is_fixed
    inputs = effects.inputs(codes, np.where(is_known, levels.folds, N_LEVEL_FOLDS))
    return inputs.astype(np.float32)


def with_level_inputs(
    rows: Rows,
    model: Model,
    levels: LevelCodes | None,
    member_effects: list[Effects | None],
) -> Rows:
    """Add each member's level inputs, from its effects or, if None, the model's."""
    if levels is None or model.encoder.effects is None:
        return rows
    # Hiding levels teaches the scale to widen for new ones. Constant noise cannot.
    hides = not model.calibration.noise_scale
    inputs = [
        _inputs(effects or model.encoder.effects, levels, train, hides)
        for effects, train in zip(member_effects, rows.members, strict=True)
    ]
    stacked = torch.from_numpy(np.stack(inputs)).to(rows.weights.device)
    return replace(rows, level_inputs=stacked)
