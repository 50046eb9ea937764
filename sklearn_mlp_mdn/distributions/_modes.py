"""The local maxima of a mixture's density."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn.distributions._family import log_sum_exp
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._roots import solve_increasing
from sklearn_mlp_mdn.distributions._univariate import Univariate

# A sum has a peak only where a term is concave: within one scale of that term's own.
KNOTS = np.linspace(-1.1, 1.1, 24)
MAX_CLIMBING_STEPS = 500


class Points(NamedTuple):
    """Points in the latent space, each with its row and its log density."""

    rows: Array
    t: Array
    log_density: Array

    def take(self, index: Array) -> "Points":
        return Points(*(a[index] for a in self))


def turning_points(mixture: Univariate) -> tuple[Points, Array]:
    """Return each row's peaks and dips in order, and which are peaks."""
    tilts = np.reshape(mixture.transform.tilts, (-1, 1, 1, 1))
    knots = mixture.means + mixture.scales * (
        KNOTS[:, None, None] + tilts * mixture.scales
    )
    knots = np.sort(np.concatenate(np.concatenate(knots)), axis=0)
    rising = mixture.log_density_and_slopes(knots)[1] > 0
    # This holds in exact arithmetic, but a scale can be below the mean's last digit.
    rising[0], rising[-1] = True, False
    rows, before = np.nonzero((rising[:-1] != rising[1:]).T)
    is_peak = rising[before, rows]
    lower, upper = knots[before, rows], knots[before + 1, rows]
    unit = np.where(is_peak, -1, 1) * (upper - lower)

    def slope(t: Array, which: Array) -> tuple[Array, Array]:
        _, first, second = mixture.take(rows[which]).log_density_and_slopes(t)
        return unit[which] * first, unit[which] * second

    t = solve_increasing(slope, lower, upper, tolerance=1e-14)
    return Points(rows, t, mixture.take(rows).log_density(t)), is_peak


def find_modes(mixture: Joint) -> list[Array]:
    """Return each row's peaks in y's units, ``(peaks, targets)``, highest first."""
    if mixture.n_targets == 1:
        points, is_peak = turning_points(mixture.target(0))
        peaks = points._replace(t=points.t[:, None]).take(is_peak)
    else:
        peaks = _joint_peaks(mixture)
    peaks = peaks.take(np.lexsort((-peaks.log_density, peaks.rows)))
    ends = np.bincount(peaks.rows, minlength=len(mixture)).cumsum()
    return np.split(mixture.transform.inverse(peaks.t), ends)[:-1]


def _starts(mixture: Joint, precision: Array) -> Array:
    """Return each component's peak, and the places where components overlap most."""
    n_components = len(mixture.weights)
    groups = [[k] for k in range(n_components)]
    groups += [list(pair) for pair in combinations(range(n_components), 2)]
    groups += [list(range(n_components))] * (n_components > 2)
    pulls = precision @ mixture.means[..., None]
    tilts = {min(mixture.transform.tilts), max(mixture.transform.tilts)}
    starts = [
        np.linalg.solve(precision[group].mean(axis=0), pulls[group].mean(axis=0) + tilt)
        for group in groups
        for tilt in sorted(tilts)
    ]
    return np.stack(starts)[..., 0]


def _derivatives(
    mixture: Joint, precision: Array, t: Array
) -> tuple[Array, Array, Array]:
    """Return the log density's gradient, minus its Hessian, and a bound on that."""
    log_components, distance = mixture.log_components(t)
    shares = np.exp(log_components - log_sum_exp(log_components))
    first, second = mixture.family.slopes(distance, mixture.n_targets)
    outward = 2 * np.einsum("knij,knj->kni", precision, t - mixture.means)
    gradients = np.asarray(first)[..., None] * outward
    gradient = np.einsum("kn,kni->ni", shares, gradients)
    scatter = gradients - gradient
    bound = np.einsum("kn,knij->nij", -2 * first * shares, precision)
    concavity = bound - np.einsum("kn,kni,knj->nij", shares, scatter, scatter)
    concavity -= np.einsum("kn,kni,knj->nij", shares * second, outward, outward)
    tilt, bend = mixture.transform.slopes(t)
    concavity -= np.asarray(bend)[..., None] * np.eye(mixture.n_targets)
    return gradient + tilt, concavity, bound


def _is_positive_definite(matrices: Array, bound: Array) -> Array:
    units = np.sqrt(np.diagonal(bound, axis1=1, axis2=2))
    scaled = matrices / (units[:, :, None] * units[:, None, :])
    return np.linalg.eigvalsh(scaled)[:, 0] > 1e-13


def _joint_peaks(mixture: Joint) -> Points:
    """Climb from many starts, and keep the distinct ends that are maxima.

    The fixed-point step of Carreira-Perpiñán (2000) never descends, but is slow on a
    flat top. Newton's step replaces it where that is short and climbs further.
    """
    precision = mixture.covariance.precision()
    starts = _starts(mixture, precision)
    n_starts, n_rows, n_targets = starts.shape
    t, rows = starts.reshape(-1, n_targets), np.tile(np.arange(n_rows), n_starts)
    is_peak, metric = np.zeros(len(t), bool), np.empty((len(t), n_targets, n_targets))
    active = np.arange(len(t))
    for _ in range(MAX_CLIMBING_STEPS):
        part = mixture.take(rows[active])
        gradient, concavity, bound = _derivatives(
            part, precision[:, rows[active]], t[active]
        )
        concave = _is_positive_definite(concavity, bound)
        is_peak[active], metric[active] = concave, bound
        curvatures = np.stack(
            [np.where(concave[:, None, None], concavity, bound), bound]
        )
        steps = np.linalg.solve(curvatures, gradient[..., None])[..., 0]
        lengths = np.einsum("sni,nij,snj->sn", steps, bound, steps)
        newton, safe = part.log_density(t[active] + steps)
        use_newton = (newton >= safe - 1e-13) & (lengths[0] < 1)
        t[active] += np.where(use_newton[:, None], steps[0], steps[1])
        active = active[lengths[0] > 1e-14]
        if not len(active):
            break
    is_peak[active] = False

    heights = mixture.take(rows).log_density(t)
    best_starts = np.argsort(-heights.reshape(n_starts, n_rows), axis=0)
    order = best_starts * n_rows + np.arange(n_rows)
    ranked, keep = t[order], is_peak[order]
    keep[0] = True  # The highest point is the mode, even on a flat top.
    for i in range(n_starts - 1):
        if keep[i].any():
            gaps = ranked[i + 1 :] - ranked[i]
            distance = np.einsum("sni,nij,snj->sn", gaps, metric[order[i]], gaps)
            keep[i + 1 :] &= ~(keep[i] & (distance < 1e-4))
    return Points(rows, t, heights).take(order[keep])
