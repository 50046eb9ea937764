"""The modes of a joint density with bounds, found from its Gaussian mixture's."""

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import take_components
from sklearn_mlp_mdn.distributions._base import Distribution
from sklearn_mlp_mdn.distributions._basins import Peaks
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._joint_modes import joint_peaks

MAX_STEPS = 300
# In units of a component's scale: the step at which a search ends, and the distance
# within which two peaks are the same.
LEAST_STEP, SAME_PEAK = 1e-5, 0.02
# A search stays this much probability inside each target's ends.
MARGIN = 1e-9


def _climb(dist: Distribution, y: Array, axes: Array) -> tuple[Array, Array]:
    """Maximize the density by compass search, and return the points and their heights.

    ``y`` is ``(rows, targets)`` and ``axes`` is ``(rows, targets, targets)``. The step
    along the axes is halved wherever no move gains.
    """
    lower, upper = dist.ppf(MARGIN), dist.isf(MARGIN)
    y, moves = (
        y.clip(lower, upper),
        np.concatenate([axes.mT, -axes.mT], 1).swapaxes(0, 1),
    )
    heights, steps = dist._height(y), np.full(len(y), 0.25)
    for _ in range(MAX_STEPS):
        if not len(active := np.flatnonzero(steps > LEAST_STEP)):
            break
        trials = (y[active] + steps[active, None] * moves[:, active]).clip(
            lower[active], upper[active]
        )
        trial_heights = dist._take(active)._height(trials)
        best = trial_heights.argmax(axis=0), np.arange(len(active))
        gains = trial_heights[best] > heights[active]
        y[active[gains]], heights[active[gains]] = (
            trials[best][gains],
            trial_heights[best][gains],
        )
        steps[active[~gains]] /= 2
    return y, heights


def bounded_peaks(dist: Distribution, mixture: Joint, with_mass: bool) -> Peaks:
    """Return the peaks of ``dist``, searching from those of ``mixture``.

    A peak's mass is that of the mixture's peaks from which the search reaches it.
    """
    rows, starts, mass = joint_peaks(mixture, with_mass)
    peak_mixture = mixture.take(rows)
    nearest = peak_mixture.log_components(starts)[0].argmax(axis=0)
    axes = np.linalg.cholesky(take_components(peak_mixture.covariance, nearest).dense())
    y, heights = _climb(dist._take(rows), starts, axes)

    order = np.lexsort((-heights, rows))
    rows, y, whiteners = rows[order], y[order], np.linalg.inv(axes[order])
    first_copy = np.arange(len(rows))
    for i, first in enumerate(np.searchsorted(rows, rows)):
        gaps = np.linalg.norm((y[first : i + 1] - y[i]) @ whiteners[i].T, axis=1)
        first_copy[i] = first_copy[first + np.argmax(gaps < SAME_PEAK)]
    kept = np.unique(first_copy)
    totals = None if mass is None else np.bincount(first_copy, mass[order])[kept]
    return Peaks(rows[kept], y[kept], totals)
