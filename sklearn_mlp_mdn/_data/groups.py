"""Read the labels that say which rows belong together."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from sklearn_mlp_mdn._data.columns import as_array, find_missing
from sklearn_mlp_mdn._utils.arrays import Array


def read_groups(groups: Any, n_rows: int) -> Array | None:
    """Return ``groups`` as a checked array of shape ``(n_rows,)``."""
    if groups is None:
        return None
    labels = as_array(groups)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups has shape {labels.shape}, but needs one label for each of X's "
            f"{n_rows} rows. Join several columns into one label."
        )
    missing = find_missing(np.array(groups, object) if type(groups) is list else labels)
    if missing.any():
        raise ValueError(
            f"groups has {missing.sum()} missing label(s), the first in row "
            f"{missing.argmax()}. Give each such row a label of its own."
        )
    return column_or_1d(labels)
