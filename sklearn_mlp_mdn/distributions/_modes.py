"""The peaks and dips of one target's mixture."""

from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._basins import Basins
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._univariate import Univariate

# A sum has a peak only where a term is concave: within one scale of that term's own.
# Knots crowd at the centre, where a narrow neighbour can put a dip beside the peak.
KNOTS = np.outer([-1, 1], [0.01, 0.07, 0.25, 0.55, 0.8, 1.0, 1.15]).ravel()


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


def _ripples(mixture: Univariate, knots: Array, rise: Array) -> tuple[Array, ...]:
    """Bracket a dip and a peak that lie so close that no knot separates them.

    The slope then comes near 0 at a knot. It is tried on a finer grid between that
    knot's neighbours, and at the vertex of the parabola through the three.
    """
    size = np.abs(rise)
    falls = size[1:] < size[:-1]
    rows, first = np.nonzero((falls[:-1] & ~falls[1:]).T)
    three = first + np.arange(3)[:, None]
    s = rise[three, rows]
    near = (np.abs(np.sign(s).sum(axis=0)) == 3) & (
        np.abs(s[0] + s[2]) > 4 * np.abs(s[1])
    )
    rows, s, t = rows[near], s[:, near], knots[three[:, near], rows[near]]
    with np.errstate(all="ignore"):
        left, right = np.diff(s, axis=0) / np.diff(t, axis=0)
        vertex = (t[0] + t[1] + (t[2] - t[0]) * left / (left - right)) / 2
    tried = np.vstack([np.fmax(vertex, t[0]), np.linspace(t[0], t[2], 10)[1:-1]])
    slopes = np.sign(s[1]) * mixture.take(rows).rise(tried)
    i = np.flatnonzero(slopes.min(axis=0) < 0)
    middle = tried[slopes[:, i].argmin(axis=0), i]
    is_peak = np.append(s[1, i] > 0, s[1, i] < 0)
    lower, upper = np.append(t[0, i], middle), np.append(middle, t[2, i])
    return np.tile(rows[i], 2), is_peak, lower, upper


def _brackets(mixture: Univariate) -> list[Array]:
    """Return the rows, the kinds and the bounds of the turning points, in order."""
    knots = np.sort(central_knots(mixture), axis=0)
    rise = mixture.rise(knots)
    rising = rise > 0
    # True in exact arithmetic, but a scale can be below the mean's last digit.
    rising[0], rising[-1] = True, False
    rows, i = np.nonzero((rising[:-1] != rising[1:]).T)
    plain = rows, rising[i, rows], knots[i, rows], knots[i + 1, rows]
    hidden = _ripples(mixture, knots[1:-1], rise[1:-1])
    both = [np.append(*pair) for pair in zip(plain, hidden, strict=True)]
    order = np.lexsort((both[2], both[0]))
    return [a[order] for a in both]


def turning_points(mixture: Univariate) -> tuple[Points, Array]:
    """Return each row's peaks and dips in order, and which are peaks."""
    found = []
    for some in chunks(len(mixture), 6 * len(KNOTS) * len(mixture.weights)):
        rows, *others = _brackets(mixture.take(np.arange(some.start, some.stop)))
        found.append((rows + some.start, *others))
    rows, is_peak, lower, upper = map(np.concatenate, zip(*found, strict=True))
    unit, points = np.where(is_peak, -1, 1) * (upper - lower), mixture.take(rows)

    def slope(t: Array, which: Array) -> tuple[Array, Array]:
        _, first, second = points.take(which).log_density_and_slopes(t)
        return unit[which] * first, unit[which] * second

    t = solve_increasing(slope, lower, upper, tolerance=1e-10)
    return Points(rows, t, points.log_density(t)), is_peak


def mixture_basins(mixture: Univariate) -> Basins:
    """Return each row's peaks in y's units, from left to right."""
    points, is_peak = turning_points(mixture)
    y = mixture.transform.inverse(points.t)
    end = np.where(np.roll(is_peak, -1), np.inf, np.roll(y, -1))
    return Basins(*(a[is_peak] for a in (points.rows, y, points.log_density, end)))
