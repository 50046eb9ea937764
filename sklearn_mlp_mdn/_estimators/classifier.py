"""The classifier."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from sklearn_mlp_mdn._data.targets import read_labels
from sklearn_mlp_mdn._estimators.base import BaseNetwork
from sklearn_mlp_mdn._estimators.docstrings import fill_docstring
from sklearn_mlp_mdn._estimators.sklearn_mlp import explain_sklearn_parameters
from sklearn_mlp_mdn._fit.data import AnyData, Data
from sklearn_mlp_mdn._fit.parameters import check_parameters
from sklearn_mlp_mdn._likelihoods import (
    Bernoulli,
    Categorical,
    LabelLikelihood,
    Likelihood,
)
from sklearn_mlp_mdn._model.model import Model
from sklearn_mlp_mdn._utils.arrays import (
    Array,
    Seed,
    Table,
    check_n_samples,
    draw_categories,
    make_generator,
)
from sklearn_mlp_mdn._utils.sklearn import StrOptions
from sklearn_mlp_mdn._utils.warn import warn
from sklearn_mlp_mdn.exceptions import DataWarning, DriftWarning

# A label that fit did not see is scored as having this probability.
UNSEEN_PROBABILITY = 1e-16


def _categorical(classes: Array) -> Categorical:
    """Return the likelihood of these classes, or raise if there is only one."""
    if len(classes) < 2:
        raise ValueError(
            "A classifier needs at least 2 classes, but y has only 1 class with any "
            f"weight: {classes.tolist()}."
        )
    return Categorical(classes)


def _label_likelihood(model: Model) -> Any:
    """Return the model's `Categorical` or `Bernoulli`, for the attributes of either."""
    return model.likelihood


def _log_mean_proba(members: Array) -> Array:
    """Average probabilities over the first axis, the members, all as logarithms."""
    if len(members) == 1:
        return members[0]
    return np.minimum(logsumexp(members, axis=0) - np.log(len(members)), 0)


def _probabilities(log_proba: Array) -> Array:
    """Return probabilities that are strictly between 0 and 1."""
    return np.exp(log_proba).clip(1e-300, 1 - 1e-16)


@fill_docstring
@explain_sklearn_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseNetwork):
    """A network for class probabilities: binary, multiclass or multilabel.

    By default the network is blended with a penalised regression. For the network
    alone set ``blend_regression=False``, and for a textbook MLP, with no input
    embedding either, set ``feature_embedding=None``.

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
        return _label_likelihood(self._fitted()).classes

    def _read_y(self, y: Any, name: str, n_rows: int) -> Array:
        return read_labels(y, name, n_rows)

    def _make_likelihood(self, y: Array, weights: Array) -> LabelLikelihood:
        if y.ndim == 2:
            if len(y) > 20 and (y.sum(axis=1) == 1).all():
                warn(
                    "Every row of y has exactly one 1, like one-hot classes. "
                    "It is read as independent labels, and a row may be given none or "
                    "several. Pass one column of classes, such as y.argmax(axis=1).",
                    DataWarning,
                )
            return Bernoulli(np.arange(y.shape[1]), y.dtype.str)
        classes = np.unique(y)
        if len(y) > 20 and len(classes) > len(y) / 2:
            warn(
                f"y has {len(classes)} classes in {len(y)} rows, so it looks like an "
                "identifier or a regression target. Check which column is the target.",
                DataWarning,
            )
        return _categorical(classes)

    def _apply_class_weight(
        self, likelihood: Likelihood, data: AnyData, training: Data
    ) -> AnyData:
        if self.class_weight is None:
            return data
        if likelihood.is_multilabel:
            raise ValueError(
                "class_weight does not support multilabel y. Use sample_weight."
            )

        def codes(part: Data) -> Array:
            return likelihood.encode(part.y[part.rows]).value[:, 0]

        labels = cast(LabelLikelihood, likelihood).classes.tolist()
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
        return data.with_weights(weights)

    def _log_likelihood(self, model: Model, data: Data) -> Array:
        if data.y.ndim == 2:
            return super()._log_likelihood(model, data)
        labels, codes = np.unique_inverse(data.y[data.rows])
        classes = set(_label_likelihood(model).classes.tolist())
        known = np.array([label in classes for label in labels.tolist()])[codes]
        if known.all() or not known.any():
            return super()._log_likelihood(model, data)
        # A training fold can lack a rare class. A floor on its probability keeps a
        # search's scores finite and comparable.
        warn(
            f"{(~known).sum()} row(s) have a label that fit did not see. Each is "
            f"scored as having a probability of {UNSEEN_PROBABILITY:.0e}.",
            DriftWarning,
        )
        values = np.full(len(known), np.log(UNSEEN_PROBABILITY))
        values[known] = super()._log_likelihood(
            model, replace(data, rows=data.rows[known])
        )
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
            The rows' weights, which are also compared across chunks.

        Returns
        -------
        self : object
        """
        check_parameters(self)
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" is not supported by partial_fit, which sees '
                "one chunk only. Pass a dict, such as one from compute_class_weight."
            )
        listed = None if classes is None else np.unique(np.asarray(classes))
        likelihood = None
        if self.__sklearn_is_fitted__():
            if listed is not None and not np.array_equal(listed, self.classes_):
                raise ValueError(
                    f"classes={listed.tolist()} is not the same as on the first call: "
                    f"{self.classes_.tolist()}. Call fit to start again."
                )
        elif np.shape(y)[1:] in ((), (1,)):
            if listed is None:
                raise ValueError(
                    "classes must be passed on the first call to partial_fit."
                )
            likelihood = _categorical(listed)
        return self._train(X, y, sample_weight, is_chunk=True, likelihood=likelihood)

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
        return self._summarize(X, _log_mean_proba)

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
        return _probabilities(self.predict_log_proba(X))

    def predict_member_proba(self, X: Table) -> Array:
        """Return each member's probabilities, whose mean is `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n, n_members, n_classes)
        """
        return _probabilities(self._summarize(X, lambda part: part.swapaxes(0, 1)))

    def decision_function(self, X: Table) -> Array:
        """Return the log-odds of `predict_proba`, or its logarithm if multiclass.

        Parameters
        ----------
        X : {array-like, sparse matrix, data frame} of shape (n, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n,), (n, n_classes) or (n, n_labels)
            For two classes, the log-odds of ``classes_[1]``.
        """
        model, matrix = self._read_X(X)

        def decide(members: Array) -> Array:
            log_proba = _log_mean_proba(members)
            if model.likelihood.is_multilabel:
                # Near 0, a log-probability still holds 1 - p to full precision.
                absent = np.log(-np.expm1(np.minimum(members, -1e-300)))
                return log_proba - _log_mean_proba(absent)
            is_binary = log_proba.shape[1] == 2
            return log_proba[:, 1] - log_proba[:, 0] if is_binary else log_proba

        return np.concatenate([decide(part) for part in model.distributions(matrix)])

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
        model, matrix = self._read_X(X)
        labels = _label_likelihood(model)

        def most_probable(log_proba: Array) -> Array:
            if labels.is_multilabel:
                return (log_proba > np.log(0.5)).astype(labels.dtype)
            return labels.classes[log_proba.argmax(axis=1)]

        parts = model.distributions(matrix)
        return np.concatenate([most_probable(_log_mean_proba(part)) for part in parts])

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
        (model, matrix), rng = self._read_X(X), make_generator(random_state)
        labels = _label_likelihood(model)
        n_columns = len(labels.classes) if labels.is_multilabel else 1
        check_n_samples(n_samples, matrix.shape[0] * n_columns)
        draws = []
        for proba in map(np.exp, model.distributions(matrix)):
            n_members, n_rows, _ = proba.shape
            if labels.is_multilabel:
                # All the labels of one draw come from the same member.
                members = rng.integers(n_members, size=(n_rows, n_samples))
                chosen = proba[members, np.arange(n_rows)[:, None]]
                draws.append((rng.random(chosen.shape) < chosen).astype(labels.dtype))
            else:
                codes = draw_categories(proba.mean(0), n_samples, rng)
                draws.append(labels.classes[codes])
        return np.concatenate(draws)
