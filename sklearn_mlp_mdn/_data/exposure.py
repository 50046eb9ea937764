"""The column of X that multiplies the mean of a count."""

import numpy as np

from sklearn_mlp_mdn._data.schema import Schema
from sklearn_mlp_mdn._data.tables import Matrix, take_rows
from sklearn_mlp_mdn._utils.arrays import Array


def find_exposure(
    column: int | str | None, names: tuple[str, ...] | None, schema: Schema
) -> int | None:
    """Return the position of the column that ``exposure_column`` names."""
    if column is None:
        return None
    n_columns = len(schema.categories)
    if isinstance(column, str):
        if names is None:
            raise ValueError(
                f"exposure_column={column!r} is a name, but X has no column names. "
                'Pass a frame (in a pipeline, set_output(transform="pandas")), or a '
                "position."
            )
        if column not in names:
            raise ValueError(f"exposure_column={column!r} is not among {list(names)}.")
        position = names.index(column)
    elif -n_columns <= column < n_columns:
        position = int(column) % n_columns
    else:
        raise ValueError(f"exposure_column={column} is beyond X's {n_columns} columns.")
    if schema.categories[position] is not None or position in schema.dates:
        raise ValueError(
            f"exposure_column={column!r} holds text, categories or dates. Convert it "
            "to numbers."
        )
    return position


def log_exposure(matrix: Matrix, position: int, rows: slice | Array) -> Array:
    """Return the logarithm of some rows' exposures, as ``(rows, 1)``."""
    values = take_rows(matrix[rows, position : position + 1], slice(None))
    wrong = values[~(values > 0)]
    if len(wrong):
        raise ValueError(
            f"exposure_column must be positive, but column {position} of X holds "
            f"{wrong[0]:g}. Drop rows whose exposure is 0 or missing, and let no "
            "scaler change that column."
        )
    return np.log(values)
