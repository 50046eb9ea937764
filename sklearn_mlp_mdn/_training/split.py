"""Which rows train and which validate."""

import numpy as np

from sklearn_mlp_mdn._arrays import Array


def hold_out(
    rows: Array,
    strata: Array,
    must_train: Array,
    n_members: int,
    fraction: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return each member's training and validation rows, as ``(members, rows)``.

    Validation rows are evenly spaced along the rows sorted by stratum, so they mirror
    the classes or the target's distribution. Each member starts at its own offset:
    folds have equal sizes, which batching needs, and overlap only if they must.
    """
    order = rng.permutation(np.flatnonzero(~must_train))
    order = order[np.argsort(strata[order], kind="stable")]
    n_valid = min(max(1, round(fraction * len(rows))), len(order), len(rows) - 1)
    offsets = (rng.random() + np.arange(n_members)[:, None] / n_members) % 1
    positions = (np.arange(n_valid) + offsets) * (len(order) / max(1, n_valid))
    held = order[positions.astype(int)]
    return np.stack([np.delete(rows, fold) for fold in held]), rows[held]
