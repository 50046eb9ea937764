"""The peaks, their basins and the level sets of a mixture over several targets."""

from itertools import combinations

import numpy as np
from scipy.special import ndtr

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors, log_sum_exp
from sklearn_mlp_mdn.distributions._basins import Peaks
from sklearn_mlp_mdn.distributions._component_integrals import spread_normals
from sklearn_mlp_mdn.distributions._joint import N_DRAWS, Joint
from sklearn_mlp_mdn.distributions._modes import Points
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS

MAX_CLIMBING_STEPS = 500
# An ascent stops at this squared step, in units of the peak's width. ``ROUGH`` is
# enough to tell which peak it leads to.
EXACT, ROUGH = 1e-14, 1e-2
# A row's precision matrices, K * d * d numbers, are held at once.
MAX_PRECISION_VALUES = 2**22
POINTS_PER_COMPONENT = 128


def joint_peaks(mixture: Joint, with_mass: bool) -> Peaks:
    """Return each row's peaks in y's units, the highest first."""
    n_components, n_rows, n_targets = mixture.means.shape
    size = n_components * n_targets**2
    if size > MAX_PRECISION_VALUES:
        raise ValueError(
            f"Joint modes need components * targets**2 <= {MAX_PRECISION_VALUES:,}, "
            f"and this mixture has {n_components} components and {n_targets} targets. "
            "Use marginal(j).mode(), or the components' means."
        )
    results = []
    for rows in chunks(n_rows, n_components * size):
        chunk = mixture.take(rows)
        precision = chunk.covariance.precision()
        peaks = _find_peaks(chunk, precision)
        peaks = peaks.take(np.lexsort((-peaks.log_density, peaks.rows)))
        mass = _basin_mass(chunk, precision, peaks) if with_mass else peaks.rows
        results.append((peaks.rows + rows.start, peaks.t, mass))
    peak_rows, t, mass = map(np.concatenate, zip(*results, strict=True))
    return Peaks(peak_rows, mixture.transform.inverse(t), mass if with_mass else None)


def _starts(mixture: Joint, precision: Array) -> Array:
    """Return each component's peak, and the places where components overlap most."""
    n_components = len(mixture.weights)
    groups = [[k] for k in range(n_components)]
    groups += [list(pair) for pair in combinations(range(n_components), 2)]
    groups += [list(range(n_components))] * (n_components > 2)
    pulls = precision @ mixture.means[..., None]
    slopes = mixture.transform.jacobian_slopes
    starts = [
        np.linalg.solve(
            precision[group].mean(axis=0), pulls[group].mean(axis=0) + slope
        )
        for group in groups
        for slope in sorted({min(slopes), max(slopes)})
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
    bound = np.einsum("kn,knij->nij", -2 * first * shares, precision)
    concavity = bound.copy()
    for weights, vectors in [
        (shares, gradients - gradient),
        (shares * second, outward),
    ]:
        weighted = weights[..., None] * vectors
        concavity -= weighted.transpose(1, 2, 0) @ vectors.swapaxes(0, 1)
    slope, curvature = mixture.transform.slopes(t)
    concavity -= np.asarray(curvature)[..., None] * np.eye(mixture.n_targets)
    return gradient + slope, concavity, bound


def _is_positive_definite(matrices: Array, bound: Array) -> Array:
    """Test matrices ``(points, d, d)``, scaled by the diagonal of ``bound``."""
    units = np.sqrt(np.diagonal(bound, axis1=1, axis2=2))
    scaled = matrices / (units[:, :, None] * units[:, None, :])
    return np.linalg.eigvalsh(scaled)[:, 0] > 1e-13


def _rows_of(mixture: Joint, precision: Array, rows: Array) -> tuple[Joint, Array]:
    """Return parameters for points of these rows; one row's broadcast, uncopied."""
    if len(mixture) == 1:
        return mixture, precision
    return mixture.take(rows), precision[:, rows]


def _climb(
    mixture: Joint, precision: Array, rows: Array, t: Array, tolerance: float
) -> Array:
    """Move the points t uphill, and tell which of them end at a maximum.

    The fixed-point step of Carreira-Perpiñán (2000) never descends, but is slow on a
    flat top. Newton's step replaces it where that is short and climbs further.
    """
    is_peak, active = np.zeros(len(t), bool), np.arange(len(t))
    for _ in range(MAX_CLIMBING_STEPS):
        point_mixture, matrices = _rows_of(mixture, precision, rows[active])
        gradient, concavity, bound = _derivatives(point_mixture, matrices, t[active])
        is_peak[active] = concave = _is_positive_definite(concavity, bound)
        curvatures = np.stack(
            [np.where(concave[:, None, None], concavity, bound), bound]
        )
        steps = np.linalg.solve(curvatures, gradient[..., None])[..., 0]
        lengths = np.einsum("sni,nij,snj->sn", steps, bound, steps)
        newton, safe = point_mixture.log_density(t[active] + steps)
        use_newton = (newton >= safe - 1e-13) & (lengths[0] < 1)
        t[active] += np.where(use_newton[:, None], steps[0], steps[1])
        active = active[lengths[0] > np.where(concave, tolerance, EXACT)]
        if not len(active):
            break
    is_peak[active] = False
    return is_peak


def _climb_all(
    mixture: Joint,
    precision: Array,
    rows: Array,
    starts: Array,
    tolerance: float = EXACT,
) -> tuple[Points, Array]:
    """Run ``_climb`` from points ``(points, targets)``, in batches of bounded size."""
    t = starts.copy()
    is_peak, heights = np.empty(len(t), bool), np.empty(len(t))
    for batch in chunks(len(t), precision[:, 0].size // 4):
        is_peak[batch] = _climb(mixture, precision, rows[batch], t[batch], tolerance)
        point_mixture, _ = _rows_of(mixture, precision, rows[batch])
        heights[batch] = point_mixture.log_density(t[batch])
    return Points(rows, t, heights), is_peak


def _distances(mixture: Joint, precision: Array, peak: Array, t: Array) -> Array:
    """Return squared distances from each row's peak, in units of its width."""
    gaps = t - peak
    return np.einsum(
        "sni,nij,snj->sn", gaps, _derivatives(mixture, precision, peak)[2], gaps
    )


def _find_peaks(mixture: Joint, precision: Array) -> Points:
    """Climb from many starts, and keep the distinct ends that are maxima."""
    starts = _starts(mixture, precision)
    rows = np.tile(np.arange(len(mixture)), len(starts))
    ends, is_peak = _climb_all(mixture, precision, rows, starts.reshape(len(rows), -1))
    best_starts = np.argsort(-ends.log_density.reshape(-1, len(mixture)), axis=0)
    order = best_starts * len(mixture) + np.arange(len(mixture))
    ranked, keep = ends.t[order], is_peak[order]
    keep[0] = True  # The highest point is the mode, even on a flat top.
    for i in range(len(order) - 1):
        if keep[i].any():
            distance = _distances(mixture, precision, ranked[i], ranked[i + 1 :])
            keep[i + 1 :] &= ~(keep[i] & (distance < 1e-4))
    return ends.take(order[keep])


def _basin_mass(mixture: Joint, precision: Array, peaks: Points) -> Array:
    """Share each component's weight among the peaks that its points climb to."""
    counts = np.bincount(peaks.rows, minlength=len(mixture))
    mass = np.where(counts[peaks.rows] > 1, 0.0, 1.0)
    points = spread_normals(POINTS_PER_COMPONENT, mixture.covariance.n_noises + 1)
    noise, uniform = points[:, None, None, 1:], ndtr(points[:, :1, None])
    components = np.arange(len(mixture.weights))[:, None]
    for row in np.flatnonzero(counts > 1):
        row_mixture, matrices = (
            mixture.take(slice(row, row + 1)),
            precision[:, row : row + 1],
        )
        t = row_mixture.place(components, noise, uniform).reshape(
            -1, row_mixture.n_targets
        )
        ends = _climb_all(row_mixture, matrices, np.zeros(len(t), int), t, ROUGH)[0].t
        row_peaks = np.flatnonzero(peaks.rows == row)
        nearest = _distances(
            row_mixture, matrices, peaks.t[row_peaks], ends[:, None]
        ).argmin(axis=1)
        np.add.at(
            mass,
            row_peaks[nearest],
            np.tile(row_mixture.weights[:, 0], len(points)) / len(points),
        )
    return mass


class SampledLevelSets:
    """Level sets estimated from the log densities of draws, ``(draws, rows)``."""

    def __init__(self, heights: Array) -> None:
        self.heights = np.sort(heights, axis=0)

    def mass_outside(self, level: Array) -> Array:
        # Below the lowest draw the mass falls with the density, so that far values
        # keep their order.
        beyond = np.exp(np.minimum(level - self.heights[0], 0)) / N_DRAWS
        return np.maximum((self.heights <= level).mean(axis=0), beyond)

    @ignore_float_errors
    def level(self, outside: Array) -> Array:
        rank = np.maximum(np.ceil(outside * N_DRAWS).astype(int) - 1, 0)
        level = self.heights[rank, np.arange(len(rank))]
        level += np.log(np.minimum(outside * N_DRAWS, 1))
        return np.where(outside > NEGLIGIBLE_MASS, level, -np.inf)

    def pieces(self, level: Array) -> None:
        return None
