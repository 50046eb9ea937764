"""Which equal rows belong together, for the split, the levels and conformal sets.

Copies of a row, as in a bootstrap sample, are one observation, and must never test
each other. But inputs may recur by nature, and then so do rows: by chance if y takes
few values, or always if X fixes y. Those are independent draws, and must train.
"""

from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.hashing import mix
from sklearn_mlp_mdn._utils.arrays import Array


class Design(NamedTuple):
    """What the columns say of whether new rows will repeat these inputs."""

    # Every column takes labels, recurring values or evenly spaced ones.
    is_discrete: bool = False
    # The distinct inputs are much of all the combinations of labels and such values.
    fills_its_grid: bool = False

    @classmethod
    def of(cls, patterns: Array, is_label: Array) -> "Design":
        """Judge a matrix of the distinct inputs, in which labels are numbered."""
        if not patterns.size:
            return cls()
        columns = [np.unique(column) for column in patterns.T]
        sizes, most = (
            np.array([*map(len, columns)]),
            len(patterns) / recipe.RECURRING_SHARE,
        )
        recurs = is_label | (sizes <= len(patterns) / 2)
        is_even = [len(c) < 2 or np.ptp(c) <= most * np.diff(c).min() for c in columns]
        is_full = recurs.all() and np.log(sizes).sum() <= np.log(most)
        return cls(bool((recurs | is_even).all()), bool(is_full))


def count_draws(
    inputs: Array, targets: Array, counts: Array, design: Design
) -> tuple[Array, Array]:
    """Judge the distinct rows, given their hashes and how often each occurs.

    Return how many independent draws each is, or 0 if its repeats are copies; and
    whether it leads a recurring pattern of inputs, and so has to train.
    """
    _, first, pattern, n_targets = np.unique_all(inputs)
    is_varied, is_tiny = n_targets[pattern] > 1, len(counts) < recipe.MIN_DISTINCT_ROWS
    # A table that was repeated whole has no count that is not a multiple.
    unit, usual = np.gcd.reduce(counts), np.median(counts)
    is_fixed = not is_varied.any()
    is_lookup = (
        usual >= recipe.RESAMPLED_REPEATS * unit
        or (is_fixed and design.fills_its_grid and usual > 1)
        or (
            usual >= recipe.PATTERN_REPEATS
            and (is_tiny or (is_fixed and design.is_discrete))
        )
    )
    often = counts[is_varied].sum() >= recipe.RECURRING_SHARE * counts.sum()
    recurs = is_varied | (often or is_lookup or design.fills_its_grid)
    is_whole = is_lookup or design.fills_its_grid or (is_tiny and is_varied.all())
    draws = counts if is_whole else counts // unit
    _, _, target, n_inputs = np.unique_all(targets)
    is_common = n_inputs[target] >= max(2, recipe.COMMON_TARGET_SHARE * len(first))
    is_common |= is_lookup | (draws >= recipe.PATTERN_REPEATS)
    draws, leads = np.where(recurs & is_common, draws, 0), np.zeros(len(counts), bool)
    if recurs.all():
        # Each draw is as likely to lead, or the others would lack the rare targets.
        luck = -np.log1p((mix(mix(inputs) + mix(targets)) >> 11) / -(2.0**53)) / counts
        order = np.lexsort((luck, pattern))
        first = order[np.unique(pattern[order], return_index=True)[1]]
        leads[first] = (is_varied | (draws > 1))[first]
    return draws, leads
