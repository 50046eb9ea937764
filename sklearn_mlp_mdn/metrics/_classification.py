"""Scores of a classifier's probabilities."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import (
    check_array,
    check_consistent_length,
    check_scalar,
    column_or_1d,
)

from sklearn_mlp_mdn._utils.arrays import check_weights


def expected_calibration_error(
    y_true: ArrayLike,
    proba: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    n_bins: int = 10,
    labels: ArrayLike | None = None,
) -> float:
    """Return the mean gap between predicted probabilities and observed frequencies.

    Parameters
    ----------
    y_true : array-like of shape (n,) or (n, n_labels)
        The classes, or a 0/1 matrix of labels.
    proba : array-like of shape (n, n_classes), (n,) or (n, n_labels)
        With a column per class, the most probable class's probability is checked. A
        vector is the greater class's probability. Labels are checked one by one and
        their errors averaged.
    sample_weight : array-like of shape (n,), default=None
        The rows' weights.
    n_bins : int, default=10
        The number of equally wide bins of probability.
    labels : array-like of shape (n_classes,), default=None
        The classes in the order of `proba`'s columns, if `y_true` lacks some.

    Returns
    -------
    float

    Examples
    --------
    >>> from sklearn_mlp_mdn.metrics import expected_calibration_error
    >>> round(expected_calibration_error(["a", "a", "a", "b"], [[0.95, 0.05]] * 4), 2)
    0.2
    """
    check_scalar(n_bins, "n_bins", Integral, min_val=1)
    predicted = check_array(
        proba, ensure_2d=False, dtype=np.float64, input_name="proba"
    )
    y = check_array(y_true, ensure_2d=False, dtype=None, input_name="y_true")
    check_consistent_length(y, predicted)
    if ((predicted < 0) | (predicted > 1)).any():
        raise ValueError("proba must hold probabilities between 0 and 1.")
    if y.ndim == 2 and y.shape[1] > 1:
        if y.shape != predicted.shape or not np.isin(y, (0, 1)).all():
            raise ValueError(
                "A two-dimensional y_true must be a 0/1 matrix shaped like proba."
            )
        outcomes = y
    else:
        y = column_or_1d(y)
        classes = np.unique(y) if labels is None else np.asarray(labels)
        n_classes = 2 if predicted.ndim == 1 else predicted.shape[1]
        if len(classes) != n_classes or not np.isin(y, classes).all():
            raise ValueError(
                f"proba describes {n_classes} classes, but the labels are "
                f"{classes.tolist()}. Pass labels=model.classes_."
            )
        predicted_class = classes[
            1 if predicted.ndim == 1 else predicted.argmax(axis=1)
        ]
        outcomes = (y == predicted_class)[:, None]
        predicted = predicted.reshape(len(y), -1).max(axis=1, keepdims=True)
    weights = check_weights(sample_weight, len(y), "sample_weight")
    bins = np.minimum((predicted * n_bins).astype(int), n_bins - 1)
    bins += n_bins * np.arange(bins.shape[1])  # Each label has its own bins.
    gaps = np.bincount(
        bins.ravel(), (weights[:, None] * (outcomes - predicted)).ravel()
    )
    return float(np.abs(gaps).sum() / (weights.sum() * bins.shape[1]))
