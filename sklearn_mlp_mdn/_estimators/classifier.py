"""The classifier."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._arrays import (
    Array,
    Seed,
    Table,
    check_n_samples,
    draw_categories,
    make_generator,
)
from sklearn_mlp_mdn._estimators.base import BaseNetwork
from sklearn_mlp_mdn._estimators.data import Data
from sklearn_mlp_mdn._estimators.docstrings import fill_docstring
from sklearn_mlp_mdn._likelihoods import Bernoulli, Categorical, Likelihood
from sklearn_mlp_mdn._sklearn import StrOptions
from sklearn_mlp_mdn._targets import LabelTarget, read_labels

UNSEEN_PROBABILITY = 1e-16


@fill_docstring
@dataclass(kw_only=True, repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseNetwork):
    """A network for class probabilities: binary, multiclass or multilabel.

    It minimises the cross-entropy, and then fits a temperature to its validation
    rows. Unlike scikit-learn's class of this name, its `score` is the **mean
    log-likelihood, not accuracy**.

    Parameters
    ----------
    {shared_parameters}
    class_weight : dict, "balanced" or None, default=None
        A weight for each label, which multiplies the rows' weights in training and
        in calibration. "balanced" gives every class the same total. Not for
        multilabel y.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels in sorted order; for multilabel y, the columns' numbers.
    {shared_attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_mlp_mdn import MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    class_weight: dict[Any, float] | str | None = None

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseNetwork._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    score = BaseNetwork.score  # The mixin's is accuracy.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> Array:
        """The labels in sorted order; for multilabel y, the columns' numbers."""
        check_is_fitted(self)
        return self._model.target.classes

    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        return read_labels(y, name, n_rows)

    def _learn_target(
        self, y: Array, weights: Array, classes: Array | None
    ) -> LabelTarget:
        return LabelTarget.learn(y, classes)

    def _make_likelihood(
        self, target: LabelTarget, encoded: Array, weights: Array
    ) -> Likelihood:
        kind = Categorical if target.multilabel_dtype is None else Bernoulli
        return kind(len(target.classes))

    def _training_weights(
        self, target: LabelTarget, data: Data, training: Data
    ) -> Array:
        if self.class_weight is None:
            return data.weights
        if target.multilabel_dtype is not None:
            raise ValueError(
                "class_weight does not support multilabel y. Use sample_weight."
            )

        def codes(part: Data) -> Array:
            return target.encode(part.y[part.rows], training=True)[:, 0]

        labels = target.classes.tolist()
        if isinstance(self.class_weight, dict):
            factors = np.array(
                [self.class_weight.get(label, 1) for label in labels], float
            )
            unknown = set(self.class_weight) - set(labels)
            if unknown and not set(labels) <= set(self.class_weight):
                raise ValueError(
                    f"class_weight names {unknown}, but the classes are {labels}."
                )
        else:
            totals = np.bincount(
                codes(training), training.weights[training.rows], len(labels)
            )
            factors = totals.mean() / np.where(totals > 0, totals, totals.mean())
        weights = data.weights.copy()
        weights[data.rows] *= factors[codes(data)]
        if not (np.isfinite(factors).all() and (factors >= 0).all() and weights.any()):
            raise ValueError(
                "class_weight must be finite and non-negative, and not zero for every "
                f"class in y; got {self.class_weight}."
            )
        return weights

    def _strata(self, y: Array) -> tuple[Array, Array]:
        must_train = np.zeros(len(y), bool)
        if y.ndim == 2:
            return y.sum(axis=1), must_train
        _, first, codes = np.unique(y, return_index=True, return_inverse=True)
        must_train[first] = True  # Every class keeps a row to train on.
        return codes, must_train

    def _log_likelihood(self, data: Data) -> Array:
        if data.y.ndim == 2:
            return super()._log_likelihood(data)
        labels, codes = np.unique(data.y[data.rows], return_inverse=True)
        classes = set(self.classes_.tolist())
        known = np.array([label in classes for label in labels.tolist()])[codes]
        if known.all() or not known.any():
            return super()._log_likelihood(data)
        # A fold can lack a rare class. A floor keeps a search's scores comparable.
        warnings.warn(
            f"{(~known).sum()} row(s) have a label that fit did not see. Each is "
            f"scored as having a probability of {UNSEEN_PROBABILITY:.0e}.",
            UserWarning,
            stacklevel=3,
        )
        values = np.full(len(known), np.log(UNSEEN_PROBABILITY))
        values[known] = super()._log_likelihood(replace(data, rows=data.rows[known]))
        return values

    def partial_fit(
        self,
        X: Table,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one pass over these rows. The first call fixes scaling and classes.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            One chunk of the inputs.
        y : array-like of shape (n,) or (n, n_labels)
            Its labels. A chunk may lack some classes.
        classes : array-like of shape (n_classes,), default=None
            Every class that will occur. The first call needs it, unless y is
            multilabel.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights within this chunk.

        Returns
        -------
        self : object
        """
        self._validate_params()
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" is not supported by partial_fit, which sees '
                "one chunk only. Pass a dict, such as one from compute_class_weight."
            )
        listed = None if classes is None else np.unique(np.asarray(classes))
        if self.__sklearn_is_fitted__():
            if listed is not None and not np.array_equal(listed, self.classes_):
                raise ValueError(
                    f"classes={listed.tolist()} is not the same as on the first call: "
                    f"{self.classes_.tolist()}. Call fit to start again."
                )
        elif listed is None and np.shape(y)[1:] in ((), (1,)):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return self._fit_whole(X, y, sample_weight, one_pass=True, classes=listed)

    def _member_log_proba(self, outputs: torch.Tensor) -> torch.Tensor:
        return self._model.likelihood.log_proba(outputs, self._model.spread.item())

    def predict_log_proba(self, X: Table) -> Array:
        """Return log-probabilities, exact also where the probability underflows.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n, n_classes)
        """
        matrix = self._read_X(X)
        result = np.empty((matrix.shape[0], len(self._model.target.classes)))
        for rows, outputs in self._model.iter_outputs(matrix):
            members = self._member_log_proba(outputs)
            pooled = members[0] if len(members) == 1 else members.logsumexp(0)
            result[rows] = pooled.numpy().T - np.log(len(members))
        return np.minimum(result, 0, out=result)

    def predict_proba(self, X: Table) -> Array:
        """Return the probability of each class, or of each label.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n, n_classes)
            Strictly between 0 and 1, in the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X)).clip(1e-300, 1 - 1e-16)

    def predict(self, X: Table) -> Array:
        """Return the most probable class, or the labels with a probability over 0.5.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n,) or (n, n_labels)
            Of the type of the y given to `fit`.
        """
        log_proba, target = self.predict_log_proba(X), self._model.target
        if target.multilabel_dtype is None:
            return target.classes[log_proba.argmax(axis=1)]
        return (log_proba > np.log(0.5)).astype(target.multilabel_dtype)

    def sample(self, X: Table, n_samples: int = 1, random_state: Seed = None) -> Array:
        """Draw labels for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.
        n_samples : int, default=1
            Draws per row.
        random_state : int, RandomState or Generator, default=None
            Pass an int for repeatable draws.

        Returns
        -------
        ndarray of shape (n, n_samples) or (n, n_samples, n_labels)
        """
        matrix, rng = self._read_X(X), make_generator(random_state)
        target = self._model.target
        n_columns = 1 if target.multilabel_dtype is None else len(target.classes)
        check_n_samples(n_samples, matrix.shape[0] * n_columns)
        draws = []
        for _, outputs in self._model.iter_outputs(matrix):
            proba = self._member_log_proba(outputs).exp().mT.numpy()
            n_members, n_rows, _ = proba.shape
            if target.multilabel_dtype is None:
                draws.append(
                    target.classes[draw_categories(proba.mean(0), n_samples, rng)]
                )
            else:  # All the labels of one draw come from the same member.
                members = rng.integers(n_members, size=(n_rows, n_samples))
                chosen = proba[members, np.arange(n_rows)[:, None]]
                draws.append(
                    (rng.random(chosen.shape) < chosen).astype(target.multilabel_dtype)
                )
        return np.concatenate(draws)
