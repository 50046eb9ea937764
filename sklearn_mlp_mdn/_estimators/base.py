"""The life cycle that all four estimators share: fit, continue training, and score.

`reading` validates the user's tables, `pickling` stores the result, and the steps of a
fit are in ``_fit/steps.py``.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._data.tables import (
    Matrix,
    read_table,
)
from sklearn_mlp_mdn._estimators.advice import warn_of_unfamiliar_rows
from sklearn_mlp_mdn._estimators.reading import TableReader
from sklearn_mlp_mdn._estimators.sklearn_mlp import MLPAttributes
from sklearn_mlp_mdn._fit.data import Data, Reading, TrainingData
from sklearn_mlp_mdn._fit.parameters import (
    check_parameters,
)
from sklearn_mlp_mdn._fit.steps import fit_chunk, fit_table
from sklearn_mlp_mdn._likelihoods import Likelihood
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._model.trunk import Trunk, make_trunk
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn._utils.runtime import (
    limit_threads,
    resolve_device,
    trainable_torch,
)


class BaseNetwork(MLPAttributes, TableReader):
    """The base of all four estimators. Subclasses define y's format and likelihood."""

    # Request groups by default under metadata routing, as scikit-learn's group
    # splitters do.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def _check_result(self, model: Model, data: TrainingData) -> None:
        """Raise or warn if the trained model should not be trusted."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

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
            frequency table they are counts of observations.
        X_val : like X, of shape (n_val, n_features), default=None
            Rows to validate on, in place of a share of X. All of X is trained on. A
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
        validation = None if X_val is None else (X_val, y_val, sample_weight_val)
        return self._train(X, y, sample_weight, groups, validation)

    def _train(
        self,
        X: Table,
        y: Any,
        sample_weight: Any,
        groups: Any = None,
        validation: tuple[Table, Any, Any] | None = None,
        is_chunk: bool = False,
        likelihood: Likelihood | None = None,
    ) -> Self:
        """Run ``fit``, or ``partial_fit`` if ``is_chunk``, and store the new model.

        ``validation`` holds the user's ``X_val``, ``y_val`` and their weights.
        """
        check_parameters(self)
        device, valid = resolve_device(self.device), None
        with trainable_torch(device):
            model, data = self._read_for_training(
                X, y, sample_weight, groups, is_chunk, likelihood
            )
            if validation:
                model, valid = self._with_validation(model, data, *validation)
            data = self._apply_class_weight(model.likelihood, data, data)
            reading = Reading(model, data, valid)
            with limit_threads(model.network.n_parameters // model.network.n_members):
                steps = fit_chunk if is_chunk else fit_table
                model, net = steps(self, reading, device)
        if not is_chunk:
            self._check_result(model, data)
        return self._store(model, net)

    def _read_X(self, X: Table) -> tuple[Model, Matrix]:
        """Return the fitted model and X as its matrix, and warn if X has drifted."""
        fitted = copy(self)  # Another thread's fit may end at any moment.
        if not fitted.__sklearn_is_fitted__():
            check_is_fitted(fitted)
        model = fitted._model
        matrix = fitted._to_matrix(read_table(X))
        idle = model.importance.idle if model.importance else ()
        if not model.encoder.check_drift(
            model.schema, matrix, model.feature_names, idle=idle
        ):
            warn_of_unfamiliar_rows(model, matrix)
        return model, matrix

    def _summarize(self, X: Table, summary: Callable[[Any], Array]) -> Array:
        """Apply ``summary`` to a few rows' predictions at a time, to bound memory."""
        model, matrix = self._read_X(X)
        return np.concatenate([summary(part) for part in model.distributions(matrix)])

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
            In y's own units, with every constant; joint over several targets. Where a
            regressor gives a value a probability, that is divided by the width of the
            interval that the value stands for.
        """
        model, matrix = self._read_X(X)
        return self._log_likelihood(model, self._read_targets(model, matrix, y, None))

    def _log_likelihood(self, model: Model, data: Data) -> Array:
        """Return the log-likelihood of ``data.rows``. Other rows' y may be invalid."""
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
        model, matrix = self._read_X(X)
        data = self._read_targets(model, matrix, y, sample_weight)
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
        """Return a copy of the input preprocessing and the hidden layers.

        Returns
        -------
        Trunk
            To pass to another estimator as ``pretrained``.
        """
        return make_trunk(self._fitted().trunk_parts())
