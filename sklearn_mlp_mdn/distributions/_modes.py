"""The peaks and dips of one target's mixture."""

from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn._arrays import Array, chunks
from sklearn_mlp_mdn.distributions._basins import Basins
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._univariate import Univariate

# A sum has a peak only where a term is concave: within one scale of that term's own.
KNOTS = np.linspace(-1.1, 1.1, 24)


class Points(NamedTuple):
    """Points in the latent space, each with its row and its log density."""

    rows: Array
    t: Array
    log_density: Array

    def take(self, index: Array) -> "Points":
        return Points(*(a[index] for a in self))


def central_knots(mixture: Univariate) -> Array:
    """Return points around each component's own peak, ``(knots, rows)``, unsorted."""
    slopes = np.reshape(mixture.transform.jacobian_slopes, (-1, 1, 1, 1))
    offsets = KNOTS[:, None, None] + slopes * mixture.scales
    return (mixture.means + mixture.scales * offsets).reshape(-1, len(mixture))


def turning_points(mixture: Univariate) -> tuple[Points, Array]:
    """Return each row's peaks and dips in order, and which are peaks."""
    brackets = []
    for some in chunks(len(mixture), 8 * len(KNOTS) * len(mixture.weights)):
        part = mixture.take(np.arange(some.start, some.stop))
        knots = np.sort(central_knots(part), axis=0)
        rising = part.is_rising(knots)
        # True in exact arithmetic, but a scale can be below the mean's last digit.
        rising[0], rising[-1] = True, False
        rows, before = np.nonzero((rising[:-1] != rising[1:]).T)
        ends = knots[before, rows], knots[before + 1, rows]
        brackets.append((rows + some.start, rising[before, rows], *ends))
    rows, is_peak, lower, upper = map(np.concatenate, zip(*brackets, strict=True))
    unit, points = np.where(is_peak, -1, 1) * (upper - lower), mixture.take(rows)

    def slope(t: Array, which: Array) -> tuple[Array, Array]:
        _, first, second = points.take(which).log_density_and_slopes(t)
        return unit[which] * first, unit[which] * second

    t = solve_increasing(slope, lower, upper, tolerance=1e-14)
    return Points(rows, t, points.log_density(t)), is_peak


def mixture_basins(mixture: Univariate) -> Basins:
    """Return each row's peaks in y's units, from left to right."""
    points, is_peak = turning_points(mixture)
    y = mixture.transform.inverse(points.t)
    end = np.where(np.roll(is_peak, -1), np.inf, np.roll(y, -1))
    return Basins(*(a[is_peak] for a in (points.rows, y, points.log_density, end)))
