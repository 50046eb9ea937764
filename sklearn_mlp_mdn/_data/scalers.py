"""Notice an X_val that has missed the scaler which X has been through.

On 203 public tables behind a ``StandardScaler``, these tests refuse 200 raw X_val and
no proper one. A rule on the range alone refuses 169.
"""

from typing import Any

import numpy as np
from scipy import stats

from sklearn_mlp_mdn._data import drift
from sklearn_mlp_mdn._data.columns import describe_column
from sklearn_mlp_mdn._data.tables import Matrix, dense_columns
from sklearn_mlp_mdn._utils.arrays import Array

# A column of X_val is unlike X's if chance is this unlikely to explain the difference.
UNLIKELY = 1e-4


def _is_scaled(x: Array) -> bool:
    """Tell whether a column has the moments or the range that a scaler leaves."""
    marks = [(x.mean(), x.std() - 1), (x.min(), x.max() - 1), (np.abs(x).max() - 1, 0)]
    is_centered = x.min() < 0 < x.max() and abs(np.median(x)) < 1e-6
    return bool(is_centered or (np.abs(marks) < 1e-6).all(axis=1).any())


def _is_serial(x: Array) -> bool:
    """By chance, the correlation of neighbouring ranks is 0 ± 1 / √n."""
    ranks = stats.rankdata(x) - (len(x) + 1) / 2
    return bool(np.sqrt(len(x)) * (ranks[1:] @ ranks[:-1]) > 3 * (ranks @ ranks))


def _differs(x: Array, later: Array) -> bool:
    """Tell whether two samples differ surely, and by much, in place or in spread."""
    outside = ((later < x.min()) | (later > x.max())).sum()
    shift = stats.ks_2samp(x, later, method="asymp")
    # The kurtosis, and so the error of a deviation, is bounded by the extremes.
    error = np.abs(x - x.mean()).max() / x.std() / np.sqrt(4 * len(later))
    return bool(
        (shift.pvalue < UNLIKELY and shift.statistic > 0.3)
        or (
            4 * outside > len(later)
            and stats.binom.sf(outside - 1, len(later), 6 / len(x)) < UNLIKELY
        )
        or 0 < later.std() < x.std() * min(0.7, np.exp(-3 * error))
    )


def _continues(x: Array, later: Array) -> bool:
    """Tell whether ``later`` could be the next rows of a trend or of a season."""
    gap = max(later.min() - x.max(), x.min() - later.max()) / np.ptp(x)
    span, growth = np.ptp(later) / np.ptp(x), len(later) / len(x)
    if _is_serial(later) or (_is_serial(x) and span < 2 + 2 * growth):
        return gap < drift.FAR
    # The rows of a trend may have been shuffled.
    is_beyond = not x.min() <= np.median(later) <= x.max()
    return is_beyond and span < 0.1 + 1.25 * growth and abs(gap) < 0.05


def check_scaled_alike(
    matrix: Matrix, valid: Matrix, columns: Array, names: Any
) -> None:
    """Refuse ``valid`` if most ``columns`` are scaled, and most of those differ."""
    n_scaled, found = 0, []
    pairs = dense_columns(matrix, columns), dense_columns(valid, columns)
    for j, *both in zip(columns.tolist(), *pairs, strict=True):
        x, later = (values[~np.isnan(values)] for values in both)
        if min(len(x), len(later)) < drift.MIN_ROWS_FOR_RANGE or not _is_scaled(x):
            continue
        n_scaled += 1
        if _differs(x, later) and not _continues(x, later):
            found.append(
                f"{describe_column(names, j)}_val lies between {later.min():.4g} and "
                f"{later.max():.4g}, but between {x.min():.4g} and {x.max():.4g} in X."
            )
    if 2 * len(found) > n_scaled >= len(columns) / 2:
        raise ValueError(
            f"{found[0]} X_val seems to be in other units than X, which would ruin "
            f"stopping and calibration. {drift.PIPELINE_ADVICE} If the rows are meant "
            "to differ so, add them to X and mark them with a PredefinedSplit as "
            "validation_split."
        )
