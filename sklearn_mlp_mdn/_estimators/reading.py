"""Validate the user's X, y, weights and groups, and turn them into `Data`.

For training, this also returns the model to start from: the fitted one, extended to the
new rows, or an untrained one.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from sklearn_mlp_mdn._data.exposure import find_exposure
from sklearn_mlp_mdn._data.groups import read_groups
from sklearn_mlp_mdn._data.scalers import check_scaled_alike
from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.tables import (
    Matrix,
    ReadTable,
    check_names,
    frame_columns,
    read_table,
    string_names,
)
from sklearn_mlp_mdn._data.targets import check_column_order, column_names
from sklearn_mlp_mdn._estimators.pickling import ModelHolder
from sklearn_mlp_mdn._fit.build import Columns, build_model
from sklearn_mlp_mdn._fit.copies import merge_copies
from sklearn_mlp_mdn._fit.data import AnyData, Data, TrainingData
from sklearn_mlp_mdn._fit.encode import extend_encoder
from sklearn_mlp_mdn._fit.parameters import (
    check_structure,
)
from sklearn_mlp_mdn._fit.stream_scaling import update_target_scaling
from sklearn_mlp_mdn._fit.support import clip_to_support, widen_support
from sklearn_mlp_mdn._likelihoods import Likelihood, Target
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.trunk import check_features, parts_of
from sklearn_mlp_mdn._utils.arrays import Array, Table, check_weights


class TableReader(ModelHolder, ABC):
    """Reads tables for an estimator. Subclasses define y's format and likelihood."""

    @abstractmethod
    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        """Return y as a validated array of ``n_rows``. Errors call it ``name``."""

    def _make_likelihood(self, y: Array, weights: Array) -> Likelihood:
        """Return the likelihood for y. Override either this or ``_make_target``."""
        raise NotImplementedError

    def _make_target(self, y: Array, weights: Array, units: Array) -> Target:
        """Return the likelihood together with y's support.

        ``units`` has an id for each row, which is equal for rows that are not
        independent.
        """
        return Target(self._make_likelihood(y, weights))

    def _exposure_column(self) -> int | str | None:
        """Return the column of X that goes to the likelihood and not to the network."""
        return None

    def _apply_class_weight(
        self, likelihood: Likelihood, data: AnyData, training: Data
    ) -> AnyData:
        """Return ``data`` with its weights in the loss, given the ``training`` rows."""
        return data

    def _read_for_training(
        self,
        X: Table,
        y: Any,
        sample_weight: Any,
        groups: Any,
        is_chunk: bool = False,
        likelihood: Likelihood | None = None,
    ) -> tuple[Model, TrainingData]:
        """Return the model to start from, and the training rows.

        That is the fitted model under ``warm_start`` or for a chunk of ``partial_fit``,
        and otherwise a new one. A given ``likelihood`` replaces the one that a new
        model would infer from y.
        """
        model = self._model if self.__sklearn_is_fitted__() else None
        if model is not None and (is_chunk or self.warm_start):
            table, schema = self._check_columns(read_table(X)), model.schema
            check_column_order(y, "y", model.target_names)
            check_structure(self, model.structure)
        else:
            model, schema, table = None, None, read_table(X)
            # Raise scikit-learn's error for column names of mixed types.
            validate_data(copy(self), table.data, skip_check_array=True)
            feature_names, target_names = string_names(table.data), column_names(y)
            if self.pretrained is not None:
                check_features(self.pretrained, table.data.shape[1], feature_names)
                schema = parts_of(self.pretrained).schema
        y = self._read_y(y, "y", len(table))
        weights = check_weights(sample_weight, len(y), "sample_weight")
        rows = np.flatnonzero(weights)
        if schema is None:
            schema = Schema.learn(table, rows, weights, stream=is_chunk)
        else:
            schema = schema.extended(table, rows)
        data = merge_copies(
            Data.weighted(schema.to_matrix(table), y, weights),
            schema.levels,
            read_groups(groups, len(y)),
            is_chunk,
        )
        if model is not None:
            model = widen_support(model, data, is_chunk)
            likelihood = update_target_scaling(model.likelihood, data, is_first=False)
            model = replace(model, schema=schema, likelihood=likelihood)
            return extend_encoder(self, model, data), data

        arrays = (part[data.rows] for part in (data.y, data.weights, data.units))
        target = Target(likelihood) if likelihood else self._make_target(*arrays)
        likelihood = target.likelihood
        if is_chunk:
            likelihood = update_target_scaling(likelihood, data, is_first=True)
        exposure = find_exposure(self._exposure_column(), feature_names, schema)
        columns = Columns(feature_names, target_names, exposure)
        model = build_model(self, schema, data, likelihood, columns)
        model = replace(model, support=target.support, log_outside=target.log_outside)
        if self.pretrained is not None:
            model = extend_encoder(self, model, data)
        return model, data

    def _with_validation(
        self, model: Model, data: TrainingData, X: Table, y: Any, weights: Any
    ) -> tuple[Model, Data]:
        """Read ``X_val`` and ``y_val``. Return the model and the validation rows.

        Under ``refit=True`` those rows train too, so they may widen the model's
        support.
        """
        matrix = copy(self)._store(model, None)._to_matrix(read_table(X))
        encoder, names = model.encoder, model.feature_names
        continuous = encoder.numeric[: encoder.n_continuous]
        check_scaled_alike(data.matrix[: data.n_table_rows], matrix, continuous, names)
        encoder.check_drift(model.schema, matrix, names, validation=True)
        valid = self._read_targets(model, matrix, y, weights, suffix="_val")
        if self.refit in (True,):
            model = widen_support(model, valid)
        valid = clip_to_support(model, valid)
        return model, self._apply_class_weight(model.likelihood, valid, data)

    def _check_columns(self, table: ReadTable) -> ReadTable:
        """Return the table, or raise if its columns are not those seen in fit."""
        model = self._model
        # scikit-learn's check is slower than a prediction, so it runs only on a
        # mismatch, to raise its usual error or warning.
        names = frame_columns(table.data)
        if names != model.feature_names or table.data.shape[1] != model.n_features:
            if model.feature_names and (given := string_names(table.data)):
                check_names(given, model.feature_names)
            validate_data(self, table.data, reset=False, skip_check_array=True)
        return table

    def _to_matrix(self, table: ReadTable) -> Matrix:
        """Return the table as the fitted model's matrix of numbers and label codes."""
        return self._model.schema.to_matrix(self._check_columns(table))

    def _read_targets(
        self, model: Model, matrix: Matrix, y: Any, sample_weight: Any, suffix: str = ""
    ) -> Data:
        """Validate y and the weights for an X that has been read.

        Errors append ``suffix`` to the arguments' names, as in ``y_val``.
        """
        check_column_order(y, f"y{suffix}", model.target_names)
        y = self._read_y(y, f"y{suffix}", matrix.shape[0])
        weights = check_weights(sample_weight, len(y), f"sample_weight{suffix}")
        return Data.weighted(matrix, y, weights)
