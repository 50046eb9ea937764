"""Refuse an X_val that has missed the scaler which X has been through."""

from typing import Any

import numpy as np

from sklearn_mlp_mdn._data import drift
from sklearn_mlp_mdn._data.columns import describe_column
from sklearn_mlp_mdn._data.tables import Matrix, dense_columns, take_rows
from sklearn_mlp_mdn._utils.arrays import Array

# X_val is refused if most of this many first rows are far outside the range of X.
N_FIRST_ROWS = 10


def check_scaled_alike(
    matrix: Matrix, valid: Matrix, columns: Array, names: Any
) -> None:
    """Refuse ``valid`` if it starts far outside a scaled column of ``matrix``.

    A column is scaled if it has mean 0 and variance 1, or spans exactly 0 to 1. Only
    the first rows of ``valid`` are compared, since the later rows of a time series
    start near its training range, however far they go from there.
    """
    first_rows = take_rows(valid, slice(N_FIRST_ROWS))
    for j, x in zip(columns.tolist(), dense_columns(matrix, columns), strict=True):
        x, first = x[~np.isnan(x)], first_rows[:, j]
        if len(x) < drift.MIN_ROWS_FOR_RANGE:
            continue
        low, high = x.min(), x.max()
        is_far = abs(first - first.clip(low, high)) > drift.FAR * (high - low)
        if is_far.sum() > N_FIRST_ROWS / 2 and any(
            np.allclose(marks, (0, 1), atol=1e-6)
            for marks in [(low, high), (x.mean(), x.std())]
        ):
            raise ValueError(
                f"{describe_column(names, j)}_val holds {first[is_far][0]:.4g}, but "
                f"lies between {low:.4g} and {high:.4g} in X. X_val seems to be in "
                "other units than X, which would ruin stopping and calibration. "
                f"{drift.PIPELINE_ADVICE} If the rows are meant to differ so, add them "
                "to X and mark them with a PredefinedSplit as validation_split."
            )
