"""The action of least expected cost, for a user's cost function."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors, weigh
from sklearn_mlp_mdn.distributions._integrals import Rule

# ``cost(action, y)``, with the result in y's shape less any axis of targets.
Cost: TypeAlias = Callable[[Any, Array], Array]

# Screening costs about as much as evaluating this many actions.
MIN_SCREENED_ACTIONS = 16
MAX_LANDMARKS = 2**14


@ignore_float_errors
def least_cost(cost: Cost, actions: Array, rule: Rule) -> Array:
    """Return the position of each row's best action; the first wins a tie.

    Among many actions, most are ruled out on landmarks that the rows share. The rest
    are compared on each row's own nodes.
    """
    y, mass = (np.ascontiguousarray(a.swapaxes(0, 1)) for a in (rule.y, rule.mass))
    if rule.landmarks is None or len(actions) < MIN_SCREENED_ACTIONS:
        is_candidate = np.ones((len(actions), len(y)), bool)
    else:
        is_candidate = _screen(cost, actions, y, mass, rule.landmarks)
    best, least = is_candidate.argmax(axis=0), np.full(len(y), np.inf)
    if len(actions) > 1:  # A lone action's cost is still checked.
        is_candidate &= is_candidate.sum(axis=0) > 1
    for position in np.flatnonzero(is_candidate.any(axis=1)):
        rows = np.flatnonzero(is_candidate[position])
        for batch in chunks(len(rows), 4 * y[0].size):
            batch_rows = rows[batch]
            costs = cost(actions[position], y[batch_rows])
            expected = np.einsum("rn,rn->r", mass[batch_rows], costs)
            if np.isnan(expected).any():
                expected = weigh(mass[batch_rows], costs).sum(axis=1)
            better = expected < least[batch_rows]
            best[batch_rows[better]], least[batch_rows[better]] = (
                position,
                expected[better],
            )
    return best


@ignore_float_errors
def _screen(
    cost: Cost, actions: Array, y: Array, mass: Array, landmarks: Array
) -> Array:
    """Tell which actions may be the best, ``(actions, rows)``.

    ``y`` and ``mass`` are ``(rows, nodes)``. Costs are interpolated linearly between
    landmarks, so all rows' expected costs are one matrix product. The error in a cell
    is bounded by how far the costs at its ends lie from the lines through their
    neighbours.
    """
    grid = np.unique(landmarks)
    if len(grid) > MAX_LANDMARKS and len(y) > 1:
        # Distant rows share no landmarks, so split the rows by their location.
        is_candidate = np.empty((len(actions), len(y)), bool)
        for rows in np.array_split(np.argsort(landmarks[len(landmarks) // 2]), 2):
            half = y[rows], mass[rows], landmarks[:, rows]
            is_candidate[:, rows] = _screen(cost, actions, *half)
        return is_candidate
    if len(grid) < 3 or not np.isfinite(grid[[0, -1]]).all():
        return np.ones((len(actions), len(y)), bool)

    weights, between = np.zeros((2, len(y), len(grid)))
    for row in range(len(y)):
        position = np.interp(y[row], grid, np.arange(len(grid), dtype=float))
        cell = position.astype(np.intp)
        share = position - cell
        weights[row] = np.bincount(cell, mass[row], len(grid))
        moved = np.bincount(cell, mass[row] * share, len(grid))
        weights[row] -= np.diff(moved, prepend=0)
        inside = np.bincount(cell, mass[row] * (share > 0), len(grid))
        between[row] = inside + np.append(0, inside[:-1])
    between[:, [1, -2]] += between[:, [0, -1]]
    # An upper bound is enough, so each run of cells takes its greatest weight.
    runs = np.arange(0, len(grid) - 2, 8)
    between = 2 * np.maximum.reduceat(between[:, 1:-1], runs, axis=1)
    gaps = np.diff(grid)
    lever = gaps[:-1] / (gaps[:-1] + gaps[1:])

    expected, error = np.empty((2, len(actions), len(y)))
    for batch in chunks(len(actions), len(grid) // 2):
        costs = np.array([cost(action, grid) for action in actions[batch]])
        rises = np.diff(costs, axis=1)
        bends = np.abs(rises[:, :-1] * (1 - lever) - rises[:, 1:] * lever)
        expected[batch] = costs @ weights.T
        error[batch] = np.add.reduceat(bends, runs, axis=1) @ between.T
    error += 1e-12 * np.abs(expected)
    unknown = ~np.isfinite(error)
    expected[unknown], error[unknown] = 0, np.inf
    return expected - error <= (expected + error).min(axis=0)
