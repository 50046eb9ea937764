"""The peaks of a bounded joint density, climbed from those of its Gaussian mixture."""

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import take_components
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._basins import Peaks
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._joint_modes import joint_peaks

MAX_STEPS = 300
# In a component's scales: the step at which a search ends, and how near is the same.
LEAST_STEP, SAME_PEAK = 1e-5, 0.02
# A search stays this much probability inside each target's ends.
MARGIN = 1e-9


def _climb(dist: Distribution, y: Array, axes: Array) -> tuple[Array, Array]:
    """Search along each row's axes, with a step that halves where nothing is higher."""
    lower, upper = dist.ppf(MARGIN), dist.isf(MARGIN)
    y, moves = (
        y.clip(lower, upper),
        np.concatenate([axes.mT, -axes.mT], 1).swapaxes(0, 1),
    )
    heights, steps = dist._height(y), np.full(len(y), 0.25)
    for _ in range(MAX_STEPS):
        if not len(own := np.flatnonzero(steps > LEAST_STEP)):
            break
        trials = (y[own] + steps[own, None] * moves[:, own]).clip(
            lower[own], upper[own]
        )
        found = dist._take(own)._height(trials)
        best = found.argmax(axis=0), np.arange(len(own))
        gains = found[best] > heights[own]
        y[own[gains]], heights[own[gains]] = trials[best][gains], found[best][gains]
        steps[own[~gains]] /= 2
    return y, heights


def bounded_peaks(dist: Distribution, mixture: Joint, with_mass: bool) -> Peaks:
    """A peak has the mass of the Gaussian mixture's peaks that lead to it."""
    rows, starts, mass = joint_peaks(mixture, with_mass)
    near = mixture.take(rows)
    nearest = near.log_components(starts)[0].argmax(axis=0)
    axes = np.linalg.cholesky(take_components(near.covariance, nearest).dense())
    y, heights = _climb(dist._take(rows), starts, axes)

    order = np.lexsort((-heights, rows))
    rows, y, whiteners = rows[order], y[order], np.linalg.inv(axes[order])
    leader = np.arange(len(rows))
    for i, first in enumerate(np.searchsorted(rows, rows)):
        gaps = np.linalg.norm((y[first : i + 1] - y[i]) @ whiteners[i].T, axis=1)
        leader[i] = leader[first + np.argmax(gaps < SAME_PEAK)]
    kept = np.unique(leader)
    totals = None if mass is None else np.bincount(leader, mass[order])[kept]
    return Peaks(rows[kept], y[kept], totals)
