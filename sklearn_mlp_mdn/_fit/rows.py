"""A table's rows on the device, with the regression that is fitted before training."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.effects import Effects
from sklearn_mlp_mdn._data.hashing import hash_rows
from sklearn_mlp_mdn._fit.copies import Copies
from sklearn_mlp_mdn._fit.data import Data, to_source
from sklearn_mlp_mdn._fit.levels import fold_keys, level_inputs, make_folds
from sklearn_mlp_mdn._fit.regress import Regressed, regress
from sklearn_mlp_mdn._fit.relatives import may_be_serial
from sklearn_mlp_mdn._fit.split import Split
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._training import Rows
from sklearn_mlp_mdn._training.baseline import Fits
from sklearn_mlp_mdn._training.batches import Source
from sklearn_mlp_mdn._utils.arrays import Array


def _with_last_inputs(source: Source, last: Array) -> Source:
    """Repeat the rows per ``(rows, inputs)`` in ``last``, as their last inputs."""
    n_copies, n_rows, width = last.shape
    endings = torch.from_numpy(last).flatten(0, 1).to(source.weights.device)

    def take_inputs(rows: Array) -> Tensor:
        inputs = source.take_inputs(rows % n_rows)
        inputs[:, -width:] = endings[rows]
        return inputs

    return Source(
        take_inputs,
        source.observed.map(lambda part: torch.cat([part] * n_copies)),
        source.weights.repeat(n_copies),
        np.tile(source.log_jacobian, n_copies),
    )


def _joined(data: Data, other: Data) -> Data:
    return Data(
        np.concatenate([data.matrix, other.matrix]),
        np.concatenate([data.y, other.y]),
        np.concatenate([data.weights, other.weights]),
        np.concatenate([data.rows, len(data.y) + other.rows]),
    )


class TrainingRows:
    """The rows that train and validate, and the ``model`` that has regressed on them.

    ``more`` are given validation rows that the final model will learn from. ``fits``
    are there if they were ``wanted``, unless an earlier call's regression stays, and
    ``residuals`` if any regression was fitted.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        copies: Copies,
        more: Data | None,
        split: Split,
        device: torch.device,
        n_visits: int,
        wanted: bool,
    ) -> None:
        self._source, self._rows, self._split = (
            to_source(model, data, device),
            data.rows,
            split,
        )
        unit = float(data.weights.max())
        if more is not None:
            # Each source has its weights in units of its own greatest.
            other = to_source(model, more, device)
            other = other._replace(weights=other.weights * (more.weights.max() / unit))
            self._source = self._source.join(other)
            self._rows = np.concatenate([data.rows, len(data.y) + more.rows])
        effects, self._folds = model.encoder.effects, None
        if effects:
            taught, keys = data, fold_keys(copies, model.progress.n_steps)
            if more:
                taught = _joined(data, more)
                keys = np.append(keys, hash_rows(more.matrix, np.arange(len(more.y))))
            self._folds = make_folds(taught, keys, effects)
        is_shared = all(np.array_equal(rows, split.train[0]) for rows in split.train)
        self._subsets = split.train[:1] if is_shared else split.train
        learnt = self._folds if effects and not effects.is_fixed else None
        result = Regressed(model, None, [])
        is_exposed = model.exposure_column is not None and model.trend is None
        if wanted or learnt or is_exposed or (split.valid and may_be_serial(model)):
            result = regress(
                model,
                self._source,
                self._rows,
                unit,
                learnt,
                self._subsets,
                n_visits,
                data.is_chunk,
            )
        self.model, self._effects = result.model, result.effects
        self.residuals = result.residuals
        self.fits: tuple[Fits, Fits] | None = result.fits if wanted else None

    def _with_levels(self, members: list[Effects], subsets: list[Array]) -> Source:
        """Where members see different effects, the source holds the table for each."""
        effects, folds = self.model.encoder.effects, self._folds
        if effects is None or folds is None:
            return self._source
        # Constant noise could not tell a hidden level from a known one.
        hides = not self.model.calibration.noise_scale
        size = len(subsets), len(self._source.weights), effects.n_inputs
        last = np.zeros(size, np.float32)
        for own, member, subset in zip(
            last, members or [effects] * len(subsets), subsets, strict=True
        ):
            own[self._rows] = level_inputs(
                member, folds, np.isin(self._rows, subset), hides
            )
        return _with_last_inputs(self._source, last)

    def sides(self, given: Data | None) -> tuple[Rows, Rows | None]:
        """Return the training rows, and the given or the split's validation rows."""
        source, (train, valid, *_) = (
            self._with_levels(self._effects, self._subsets),
            self._split,
        )
        if self._folds and len(self._subsets) > 1:
            size = len(self._source.weights)
            train, valid = (
                [m * size + rows for m, rows in enumerate(side or ())]
                for side in (train, valid)
            )
        if given is None:
            held = Rows(source, valid, self._split.are_related) if valid else None
            return Rows(source, train), held
        model = self.model
        if self._effects:
            model = replace(
                model, encoder=replace(model.encoder, effects=self._effects[0])
            )
        other = to_source(model, given, source.weights.device)
        return Rows(source, train), Rows(other, [given.rows] * len(train))

    def everything(self, n_members: int) -> Rows:
        """Return all the rows, for every member to train on."""
        source = self._with_levels([], [self._rows])
        return Rows(source, [self._rows] * n_members)
