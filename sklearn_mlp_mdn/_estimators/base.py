"""The life cycle that all four estimators share."""

import warnings
from abc import ABC, abstractmethod
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_mlp_mdn._arrays import Array, Table, check_weights, draw_seed
from sklearn_mlp_mdn._estimators import defaults, fitting, state
from sklearn_mlp_mdn._estimators.data import (
    MIN_DISTINCT_ROWS,
    Data,
    merge_if_tiny,
    resolve_device,
    to_rows,
)
from sklearn_mlp_mdn._estimators.model import Model
from sklearn_mlp_mdn._estimators.parameters import SharedParameters
from sklearn_mlp_mdn._inputs import Encoder, Schema, read_table
from sklearn_mlp_mdn._inputs.schema import Matrix
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._network import Network
from sklearn_mlp_mdn._training import Net, Rows
from sklearn_mlp_mdn._training.split import hold_out
from sklearn_mlp_mdn._training.threads import limit_threads
from sklearn_mlp_mdn._transfer import Trunk


class BaseNetwork(SharedParameters, ABC):
    """Subclasses say how to read y and which likelihood describes it."""

    _model: Model[Any, Any]
    net_: Net

    @abstractmethod
    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        """Return y as a checked array."""

    @abstractmethod
    def _learn_target(self, y: Array, weights: Array, classes: Array | None) -> Any:
        """Return the object that encodes y."""

    @abstractmethod
    def _make_likelihood(
        self, target: Any, encoded: Array, weights: Array
    ) -> Likelihood:
        """Return the likelihood for these encoded targets."""

    def _training_weights(self, target: Any, data: Data, training: Data) -> Array:
        """Return the weights that ``data`` has in the loss."""
        return data.weights

    def _strata(self, y: Array) -> tuple[Array, Array]:
        """Return what the validation rows should mirror, and which rows must train."""
        return y.reshape(len(y), -1)[:, 0], np.zeros(len(y), bool)

    def _finish(self, data: Data, rows: Rows, validated: bool, one_pass: bool) -> None:
        """Complete the calibration and look for trouble, after training."""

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
    ) -> Self:
        """Fit the model. If this raises or is interrupted, the earlier model is kept.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            Numbers, categories and missing values.
        y : array-like of shape (n,) or (n, d)
            The targets.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights in the loss. A row of weight 0 affects nothing.
        X_val : like X, of shape (n_val, n_features), default=None
            Rows to validate on, in place of a share of X. All of X then trains. A
            pipeline transforms them only if its ``transform_input`` says so.
        y_val : array-like of shape (n_val,) or (n_val, d), default=None
            Their targets.
        sample_weight_val : array-like of shape (n_val,), default=None
            Their weights.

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
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._fit_whole(X, y, sample_weight, validation=validation)

    def _fit_whole(
        self,
        X: Table,
        y: Any,
        sample_weight: Any,
        *,
        validation: tuple[Table, Any, Any] | None = None,
        one_pass: bool = False,
        classes: Array | None = None,
    ) -> Self:
        """Train a draft, and take its place only when nothing has gone wrong."""
        self._check_parameters()
        device = resolve_device(self.device)
        draft = copy(self)
        # Whatever mode the caller has put torch in, training needs plain tensors.
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            if self.__sklearn_is_fitted__() and (one_pass or self.warm_start):
                data = draft._resume(X, y, sample_weight)
            else:
                data = draft._start(X, y, sample_weight, classes)
            valid = draft._read(*validation, suffix="_val") if validation else None
            with limit_threads(draft._model.network):
                draft._train(data, valid, one_pass, device)
        self.__dict__ = draft.__dict__
        return self

    def _read_X(self, X: Table) -> Matrix:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = read_table(X)
        # For a bare array of the right width there is nothing to compare.
        bare = type(X) is np.ndarray and "feature_names_in_" not in vars(self)
        if not bare or X.shape[1] != self.n_features_in_:
            validate_data(self, X, reset=False, skip_check_array=True)
        return self._model.schema.to_matrix(table)

    def _read(self, X: Table, y: Any, sample_weight: Any, suffix: str = "") -> Data:
        matrix = self._read_X(X)
        y = self._read_y(y, f"y{suffix}", matrix.shape[0])
        weights = check_weights(sample_weight, len(y), f"sample_weight{suffix}")
        return Data(matrix, y, weights, np.flatnonzero(weights))

    def _start(
        self, X: Table, y: Any, sample_weight: Any, classes: Array | None
    ) -> Data:
        """Learn the input handling and the target's, and build an untrained model."""
        self.__dict__.pop("net_", None)
        table = read_table(X)
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_: int = table.data.shape[1]
        y = self._read_y(y, "y", len(table))
        weights = check_weights(sample_weight, len(y), "sample_weight")
        rows, trunk = np.flatnonzero(weights), self.pretrained
        if trunk is None:
            schema = Schema.learn(table, rows, weights)
        else:
            names = vars(self).get("feature_names_in_")
            schema, encoder, architecture = trunk._parts(self.n_features_in_, names)
        data = merge_if_tiny(Data(schema.to_matrix(table), y, weights, rows))
        if trunk is None:
            encoder = Encoder.learn(
                schema,
                data.matrix,
                data.rows,
                data.weights,
                standardize=bool(self.standardize),
                compress=not fitting.is_affine(self),
            )
            architecture = fitting.make_architecture(self, encoder, len(data.rows))

        y = data.y[data.rows]
        target = self._learn_target(y, data.weights[data.rows], classes)
        encoded = target.encode(y, training=True)
        weights = self._training_weights(target, data, data)[data.rows]
        likelihood = self._make_likelihood(target, encoded, weights)
        network = Network(architecture, int(self.n_members), likelihood.n_outputs)
        seed = draw_seed(self.random_state)
        network.reset(likelihood.initial_outputs(encoded, weights), seed)
        if trunk is not None:
            trunk._copy_into(network)
        self._model = Model(
            schema, encoder, target, network, likelihood, seed, self._structure()
        )
        return data

    def _resume(self, X: Table, y: Any, sample_weight: Any) -> Data:
        """Replace the model by a copy that can train on."""
        before = self._model.structure
        for name, value in self._structure().items():
            if value != before[name]:
                raise ValueError(
                    f"{name} was {before[name]!r} when this model was first fitted, "
                    f"and continued training cannot change it to {value!r}. Set it "
                    "back, or call fit with warm_start=False."
                )
        old = self._model.network
        network = Network(old.architecture, old.n_members, old.n_outputs)
        self._model = replace(self._model, network=network.load_arrays(old.to_arrays()))
        return merge_if_tiny(self._read(X, y, sample_weight))

    def _split(self, data: Data) -> list[Array]:
        """Return each member's training rows and, if any are held out, the others."""
        if data.n_merged is None:
            strata, must_train = self._strata(data.y[data.rows])
            # A few wild rows would set the calibration for all the others.
            wild = self._model.encoder.find_wild(data.matrix, data.rows)
            must_train |= wild & (wild.mean() < 0.1)
            fraction = self.validation_fraction
            if isinstance(fraction, str):
                fraction = defaults.validation_fraction(len(data.rows))
            rng = np.random.default_rng(self._model.seed)
            if not must_train.all():
                train, held = hold_out(
                    data.rows, strata, must_train, self.n_members, fraction, rng
                )
                return [train, held]
        if data.n_merged is None or data.n_merged < MIN_DISTINCT_ROWS:
            warnings.warn(
                "There are too few rows to hold any out, so the model trains on all of "
                "them and its probabilities will be overconfident. Add rows, or set "
                "early_stopping=False to accept this.",
                UserWarning,
                stacklevel=2,
            )
        return [self._all_rows(data)]

    def _all_rows(self, data: Data) -> Array:
        return np.tile(data.rows, (self.n_members, 1))

    def _train(
        self, data: Data, valid: Data | None, one_pass: bool, device: torch.device
    ) -> None:
        model = self._model

        def views(part: Data, split: bool) -> list[Rows]:
            weights = self._training_weights(model.target, part, data)
            part = replace(part, weights=weights, rows=np.flatnonzero(weights))
            indices = self._split(part) if split else [self._all_rows(part)]
            return to_rows(model, part, indices, device)

        holds_out = self.early_stopping and valid is None and not one_pass
        rows, *held = views(data, split=holds_out)
        if valid is not None:
            held = views(valid, split=False)
        history = list(self.net_.history) if "net_" in vars(self) else []
        plan = fitting.make_plan(self, model, rows, one_pass, data.n_merged is not None)
        self.net_ = net = fitting.train(
            self, model, history, rows, held[0] if held else None, plan
        )
        fitting.make_ready_to_predict(net)
        self._finish(data, rows, bool(held), one_pass)

        self.n_iter_ = len(net.history) - len(history)
        self.n_parameters_ = model.network.n_parameters
        self.loss_curve_ = [epoch["train_loss"] for epoch in net.history]
        scores = [
            -epoch["valid_loss"] for epoch in net.history if "valid_loss" in epoch
        ]
        self.validation_scores_ = scores or None
        self.best_validation_score_ = max(scores[-self.n_iter_ :]) if held else None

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
            In y's own units, with every constant; joint over several targets.
        """
        return self._log_likelihood(self._read(X, y, None))

    def _log_likelihood(self, data: Data) -> Array:
        """Return the values of ``data.rows``. The other rows' y may be anything."""
        y = data.y[np.full(len(data.y), data.rows[0])]
        y[data.rows] = data.y[data.rows]
        return self._model.log_likelihood(data.matrix, y)[data.rows]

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
        data = self._read(X, y, sample_weight)
        values = self._log_likelihood(data)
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
        matrix = self._read_X(X)
        return self._model.hidden_features(matrix)

    def export_trunk(self) -> Trunk:
        """Return a copy of the input handling and the hidden layers.

        Returns
        -------
        Trunk
            To pass to another estimator as ``pretrained``.
        """
        check_is_fitted(self)
        model, names = self._model, vars(self).get("feature_names_in_")
        return Trunk._export(model.schema, model.encoder, model.network, names)

    def __getstate__(self) -> dict[str, Any]:
        return state.to_state(self)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        state.from_state(self, saved)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        saved = state.to_state(self, keep_callbacks=True)
        state.from_state(twin, deepcopy(saved, memo))
        return twin
