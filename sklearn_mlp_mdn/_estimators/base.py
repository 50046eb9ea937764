"""The life cycle that all four estimators share."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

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
from sklearn_mlp_mdn._estimators.advice import warn_of_unfamiliar_rows
from sklearn_mlp_mdn._estimators.sklearn_mlp import MLPAttributes
from sklearn_mlp_mdn._fit.build import Columns, build_model
from sklearn_mlp_mdn._fit.copies import merge_copies
from sklearn_mlp_mdn._fit.data import AnyData, Data, Reading, TrainingData
from sklearn_mlp_mdn._fit.encode import extend_encoder
from sklearn_mlp_mdn._fit.parameters import (
    SharedParameters,
    check_parameters,
    check_structure,
    defaults_of,
)
from sklearn_mlp_mdn._fit.steps import fit_chunk, fit_table
from sklearn_mlp_mdn._fit.stream_scaling import following_a_stream
from sklearn_mlp_mdn._fit.support import brought_within, widen_support
from sklearn_mlp_mdn._fit.train import make_net
from sklearn_mlp_mdn._likelihoods import Likelihood, Target
from sklearn_mlp_mdn._model import saving
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.trunk import Trunk, check_features, make_trunk, parts_of
from sklearn_mlp_mdn._training import Net
from sklearn_mlp_mdn._training.callbacks import shallow_copy
from sklearn_mlp_mdn._utils.arrays import Array, Table, check_weights
from sklearn_mlp_mdn._utils.runtime import (
    limit_threads,
    plain_torch,
    resolve_device,
    trainable_torch,
)
from sklearn_mlp_mdn._utils.warn import warn

FITTED = (
    "_model",
    "net_",
    "n_features_in_",
    "feature_names_in_",
    "n_iter_",
    "n_parameters_",
    "loss_curve_",
    "validation_scores_",
    "best_validation_score_",
)


def _fitted_attributes(model: Model, net: Net | None = None) -> dict[str, Any]:
    """Return all that a fitted estimator holds. ``_model`` is what the rest is from."""
    if net is None:
        with plain_torch():
            net = make_net(model)
    history = model.progress.history
    scores = [-epoch["valid_loss"] for epoch in history if "valid_loss" in epoch]
    attributes = {
        "_model": model,
        "net_": net,
        "n_features_in_": model.n_features,
        "n_iter_": model.progress.n_iter,
        "n_parameters_": model.network.n_parameters,
        "loss_curve_": [epoch["train_loss"] for epoch in history],
        "validation_scores_": scores or None,
        "best_validation_score_": max(scores, default=None),
    }
    if model.feature_names is not None:
        attributes["feature_names_in_"] = np.array(model.feature_names, dtype=object)
    return attributes


def _on_its_threads(model: Model) -> AbstractContextManager[None]:
    return limit_threads(model.network.n_parameters // model.network.n_members)


class BaseNetwork(MLPAttributes, SharedParameters, ABC):
    """Subclasses say how to read y and which likelihood describes it."""

    _model: Model
    net_: Net
    n_features_in_: int

    # As scikit-learn's group splitters do, take groups without being asked to.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    @abstractmethod
    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        """Return y as a checked array."""

    def _make_likelihood(self, y: Array, weights: Array) -> Likelihood:
        """Return the likelihood for these targets. Write this, or ``_make_target``."""
        raise NotImplementedError

    def _make_target(self, y: Array, weights: Array, units: Array) -> Target:
        """Return the likelihood, and what it takes for y's support."""
        return Target(self._make_likelihood(y, weights))

    def _exposure_column(self) -> int | str | None:
        """Return the column of X that goes to the likelihood and not to the network."""
        return None

    def _weigh(self, likelihood: Likelihood, data: AnyData, training: Data) -> AnyData:
        """Return ``data`` with the weights that it has in the loss."""
        return data

    def _check_result(self, model: Model, reading: Reading) -> None:
        """Raise or warn if the trained model should not be trusted."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Table = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. If this raises or is interrupted, the earlier model is kept.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            Numbers, categories and missing values.
        y : array-like of shape (n,) or (n, d)
            The targets.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights in the loss. A row of weight 0 affects nothing. In a
            frequency table they count rows.
        X_val : like X, of shape (n_val, n_features), default=None
            Rows to validate on, in place of a share of X. All of X then trains. A
            pipeline transforms them only if its ``transform_input`` says so.
        y_val : array-like of shape (n_val,) or (n_val, d), default=None
            Their targets.
        sample_weight_val : array-like of shape (n_val,), default=None
            Their weights.
        groups : array-like of shape (n,), default=None
            A label for each row, such as the person that it describes. A group's rows
            stay on one side of the validation split, and a splitter receives them.
            Equal rows in different groups are separate observations, not copies.

        Returns
        -------
        self : object
        """
        if (X_val is None) != (y_val is None) or (
            X_val is None and sample_weight_val is not None
        ):
            raise ValueError(
                "X_val and y_val go together, and sample_weight_val needs both."
            )
        check_parameters(self)
        device = resolve_device(self.device)
        with trainable_torch(device):
            model, data = self._read_for_training(X, y, sample_weight, groups)
            valid = None
            if X_val is not None:
                model, valid = self._with_validation(
                    model, data, X_val, y_val, sample_weight_val
                )
                valid = self._weigh(model.likelihood, valid, data)
            reading = Reading(model, self._weigh(model.likelihood, data, data), valid)
            with _on_its_threads(reading.model):
                model, net = fit_table(self, reading, device)
        self._check_result(model, reading)
        return self._store(model, net)

    def _partial_fit(
        self, X: Table, y: Any, sample_weight: Any, likelihood: Likelihood | None = None
    ) -> Self:
        check_parameters(self)
        device = resolve_device(self.device)
        with trainable_torch(device):
            model, data = self._read_for_training(
                X, y, sample_weight, None, True, likelihood
            )
            reading = Reading(model, self._weigh(model.likelihood, data, data))
            with _on_its_threads(reading.model):
                model, net = fit_chunk(self, reading, device)
        return self._store(model, net)

    def _read_for_training(
        self,
        X: Table,
        y: Any,
        sample_weight: Any,
        groups: Any,
        is_chunk: bool = False,
        likelihood: Likelihood | None = None,
    ) -> tuple[Model, TrainingData]:
        """Read the rows as the fitted model does, or learn how and build a new one."""
        model = self._model if self.__sklearn_is_fitted__() else None
        if model is not None and (is_chunk or self.warm_start):
            table, schema = self._read_table(X), model.schema
            check_column_order(y, "y", model.target_names)
            check_structure(self, model.structure)
        else:
            model, schema, table = None, None, read_table(X)
            # This refuses names of mixed types.
            validate_data(copy(self), table.data, skip_check_array=True)
            feature_names = string_names(table.data)
            names = feature_names, column_names(y)
            if self.pretrained is not None:
                check_features(self.pretrained, table.data.shape[1], feature_names)
                schema = parts_of(self.pretrained).schema
        y = self._read_y(y, "y", len(table))
        weights = check_weights(sample_weight, len(y), "sample_weight")
        if schema is None:
            schema = Schema.learn(
                table, np.flatnonzero(weights), weights, stream=is_chunk
            )
        else:
            schema = schema.extended(table, np.flatnonzero(weights))
        data = merge_copies(
            Data.weighted(schema.to_matrix(table), y, weights),
            schema.levels,
            read_groups(groups, len(y)),
            is_chunk,
        )
        if model is not None:
            model = widen_support(model, data, is_chunk)
            likelihood = following_a_stream(model.likelihood, data, is_first=False)
            model = replace(model, schema=schema, likelihood=likelihood)
            return extend_encoder(self, model, data), data

        own = (part[data.rows] for part in (data.y, data.weights, data.units))
        target = Target(likelihood) if likelihood else self._make_target(*own)
        likelihood = target.likelihood
        if is_chunk:
            likelihood = following_a_stream(likelihood, data, is_first=True)
        weighted = self._weigh(likelihood, data, data)
        exposure = find_exposure(self._exposure_column(), feature_names, schema)
        columns = Columns(*names, exposure)
        model = build_model(self, schema, data, likelihood, weighted, columns)
        model = replace(model, support=target.support, log_outside=target.log_outside)
        if self.pretrained is not None:
            model = extend_encoder(self, model, data)
        return model, data

    def _with_validation(
        self, model: Model, data: TrainingData, X: Table, y: Any, weights: Any
    ) -> tuple[Model, Data]:
        matrix = model.schema.to_matrix(copy(self)._store(model, None)._read_table(X))
        encoder, names = model.encoder, model.feature_names
        continuous = encoder.numeric[: encoder.n_continuous]
        check_scaled_alike(data.matrix[: data.n_table_rows], matrix, continuous, names)
        encoder.check_drift(model.schema, matrix, names, validation=True)
        valid = self._with_y(model, matrix, y, weights, suffix="_val")
        if self.refit in (True,):
            model = widen_support(model, valid)
        return model, brought_within(model, valid)

    def _store(self, model: Model, net: Net | None) -> Self:
        """Become the new model in one step, so that no thread sees half of each."""
        self.__dict__ = self._unfitted() | _fitted_attributes(model, net)
        return self

    def _unfitted(self) -> dict[str, Any]:
        """Return the attributes that no fit has set."""
        return {name: value for name, value in vars(self).items() if name not in FITTED}

    def _read_table(self, X: Table) -> ReadTable:
        """Read X, and refuse it unless it has the columns that fit saw."""
        model, table = self._model, read_table(X)
        # scikit-learn's check takes longer than one prediction, so it only explains.
        names = frame_columns(table.data)
        if names != model.feature_names or table.data.shape[1] != model.n_features:
            if model.feature_names and (given := string_names(table.data)):
                check_names(given, model.feature_names)
            validate_data(self, table.data, reset=False, skip_check_array=True)
        return table

    def _read_X(self, X: Table) -> tuple[Model, Matrix]:
        """Return the model that answers this call, and X as that model reads it."""
        fitted = copy(self)  # Another thread's fit may end at any moment.
        if not fitted.__sklearn_is_fitted__():
            check_is_fitted(fitted)
        model = fitted._model
        matrix = model.schema.to_matrix(fitted._read_table(X))
        idle = model.importance.idle if model.importance else ()
        if not model.encoder.check_drift(
            model.schema, matrix, model.feature_names, idle=idle
        ):
            warn_of_unfamiliar_rows(model, matrix)
        return model, matrix

    def _read(self, X: Table, y: Any, sample_weight: Any) -> tuple[Model, Data]:
        model, matrix = self._read_X(X)
        return model, self._with_y(model, matrix, y, sample_weight)

    def _with_y(
        self, model: Model, matrix: Matrix, y: Any, sample_weight: Any, suffix: str = ""
    ) -> Data:
        check_column_order(y, f"y{suffix}", model.target_names)
        y = self._read_y(y, f"y{suffix}", matrix.shape[0])
        weights = check_weights(sample_weight, len(y), f"sample_weight{suffix}")
        return Data.weighted(matrix, y, weights)

    def log_likelihood(self, X: Table, y: ArrayLike) -> Array:
        """Return the log density, or log-probability, of each row's y.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        y : array-like of shape (n,) or (n, d)
            The observed targets.

        Returns
        -------
        ndarray of shape (n,)
            In y's own units, with every constant; joint over several targets. For a
            regressor, a value's probability is divided by the width of its cell.
        """
        return self._log_likelihood(*self._read(X, y, None))

    def _log_likelihood(self, model: Model, data: Data) -> Array:
        """Return the values of ``data.rows``. The other rows' y may be anything."""
        if len(data.rows) == len(data.y):
            return model.log_likelihood(data.matrix, data.y)
        return model.log_likelihood(data.matrix[data.rows], data.y[data.rows])

    def score(
        self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-likelihood. This is **not** R² or accuracy.

        For those, pass ``scoring="r2"`` or ``scoring="accuracy"`` to the search.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        y : array-like of shape (n,) or (n, d)
            The observed targets.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights in the mean.

        Returns
        -------
        float
            Minus the negative log-likelihood: greater is better. A density can exceed
            1, so a regressor's score can be positive.
        """
        model, data = self._read(X, y, sample_weight)
        values = self._log_likelihood(model, data)
        return float(np.average(values, weights=data.weights[data.rows]))

    def hidden_features(self, X: Table) -> Array:
        """Return the last hidden layer: the basis functions that the model has learnt.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n, n_members * width)
            The members side by side. With no hidden layer, the encoded inputs.
        """
        model, matrix = self._read_X(X)
        return model.hidden_features(matrix)

    def export_trunk(self) -> Trunk:
        """Return a copy of the input handling and the hidden layers.

        Returns
        -------
        Trunk
            To pass to another estimator as ``pretrained``.
        """
        check_is_fitted(self)
        return make_trunk(self._model.trunk_parts())

    def __getstate__(self) -> dict[str, Any]:
        attributes, model = self._unfitted(), vars(self).get("_model")
        parameters = {name: attributes.pop(name) for name in defaults_of(self)}
        if isinstance(self.device, torch.device):
            parameters["device"] = str(self.device)
        # skops reads the key False back as True, but keeps a list as it is.
        weights = parameters.get("class_weight")
        if isinstance(weights, dict) and {bool, np.bool_} & set(map(type, weights)):
            parameters["class_weight"] = {
                int(key) if isinstance(key, bool | np.bool_) else key: weight
                for key, weight in weights.items()
            }
            attributes["class_weight_keys"] = list(weights)
        trunk = None
        if isinstance(self.pretrained, Trunk):
            trunk, parameters["pretrained"] = parts_of(self.pretrained), None
        # An unfitted estimator keeps its callbacks: a search sends it to its workers.
        if model is not None and self.callbacks:
            parameters["callbacks"] = None
            warn(
                "A fitted model is saved without its callbacks, which are code. Set "
                "them again with set_params(callbacks=...) before you train the "
                "loaded model.",
                UserWarning,
            )
        return saving.write_estimator(
            saving.SavedEstimator(parameters, trunk, model, attributes)
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = saving.read_estimator(state, type(self).__name__, defaults_of(self))
        values = saved.attributes | saved.parameters
        if keys := values.pop("class_weight_keys", None):
            values["class_weight"] = {key: values["class_weight"][key] for key in keys}
        self.__dict__.update(values)
        if saved.trunk is not None:
            self.pretrained = make_trunk(saved.trunk)
        if saved.model is not None:
            self._store(saved.model, None)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        twin.__dict__.update(deepcopy(self._unfitted() | {"callbacks": None}, memo))
        twin.callbacks = shallow_copy(self.callbacks)
        if self.__sklearn_is_fitted__():
            with plain_torch():
                twin._store(deepcopy(self._model, memo), None)
        return twin
