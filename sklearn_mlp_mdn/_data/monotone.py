"""Read ``monotonic_cst``: the way in which y must move with each column."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_mlp_mdn._data.columns import describe_column
from sklearn_mlp_mdn._data.schema import Schema


def read_signs(
    given: Any, names: tuple[str, ...] | None, schema: Schema, exposure: int | None
) -> dict[int, int]:
    """Return -1 or 1 for the number of each column that has a constraint."""
    n_columns = len(schema.categories)
    if given is None:
        return {}
    if isinstance(given, Mapping):
        if names is None:
            raise ValueError(
                "monotonic_cst is a dict of names, but X has no column names. Pass a "
                'frame (in a pipeline, set_output(transform="pandas")), or a list with '
                "-1, 0 or 1 for each column."
            )
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"monotonic_cst names {unknown}, but X has {list(names)}.")
        given = [given.get(name, 0) for name in names]
    values = np.asarray(given, dtype=object)
    if values.shape != (n_columns,) or any(v not in (-1, 0, 1) for v in values):
        raise ValueError(
            f"monotonic_cst needs -1, 0 or 1 for each of X's {n_columns} columns; got "
            f"{given!r}."
        )
    signs = {j: int(value) for j, value in enumerate(values) if value}
    for j in signs:
        if schema.categories[j] is not None:
            raise ValueError(
                f"{describe_column(names, j)} holds text or categories, which have no "
                "order for monotonic_cst. Convert it to numbers, or give it 0."
            )
        if j == exposure:
            raise ValueError(
                f"{describe_column(names, j)} is the exposure_column, which multiplies "
                "the mean and is no input. Give it 0 in monotonic_cst."
            )
    return signs
