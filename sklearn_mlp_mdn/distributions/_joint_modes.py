"""The peaks, their basins and the level sets of a mixture over several targets."""

from itertools import combinations

import numpy as np
from scipy.special import ndtr

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._basins import Peaks
from sklearn_mlp_mdn.distributions._component_integrals import spread_normals
from sklearn_mlp_mdn.distributions._family import log_sum_exp
from sklearn_mlp_mdn.distributions._joint import N_DRAWS, Joint
from sklearn_mlp_mdn.distributions._modes import Points
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS

MAX_CLIMBING_STEPS = 500
# Points that no peak has caught after so many plain steps go on with Newton's.
MAX_PLAIN_STEPS = 30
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
    found = []
    for rows in chunks(n_rows, n_components * size):
        part = mixture.take(rows)
        precision = part.covariance.precision()
        peaks = _find_peaks(part, precision)
        peaks = peaks.take(np.lexsort((-peaks.log_density, peaks.rows)))
        mass = _basin_mass(part, precision, peaks) if with_mass else peaks.rows
        found.append((peaks.rows + rows.start, peaks.t, mass))
    owners, t, mass = map(np.concatenate, zip(*found, strict=True))
    return Peaks(owners, mixture.transform.inverse(t), mass if with_mass else None)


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
    units = np.sqrt(np.diagonal(bound, axis1=1, axis2=2))
    scaled = matrices / (units[:, :, None] * units[:, None, :])
    return np.linalg.eigvalsh(scaled)[:, 0] > 1e-13


def _rows_of(mixture: Joint, precision: Array, rows: Array) -> tuple[Joint, Array]:
    """Return parameters for points of these rows; one row's broadcast, uncopied."""
    if len(mixture) == 1:
        return mixture, precision
    return mixture.take(rows), precision[:, rows]


def _climb(mixture: Joint, precision: Array, rows: Array, t: Array) -> Array:
    """Move the points t uphill, and tell which of them end at a maximum.

    The fixed-point step of Carreira-Perpiñán (2000) never descends, but is slow on a
    flat top. Newton's step replaces it where that is short and climbs further.
    """
    is_peak, active = np.zeros(len(t), bool), np.arange(len(t))
    for _ in range(MAX_CLIMBING_STEPS):
        part, matrices = _rows_of(mixture, precision, rows[active])
        gradient, concavity, bound = _derivatives(part, matrices, t[active])
        is_peak[active] = concave = _is_positive_definite(concavity, bound)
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
    return is_peak


def _climb_all(
    mixture: Joint, precision: Array, rows: Array, starts: Array
) -> tuple[Points, Array]:
    """Climb from points ``(points, targets)``, in batches of bounded memory."""
    t = starts.copy()
    is_peak, heights = np.empty(len(t), bool), np.empty(len(t))
    for batch in chunks(len(t), precision[:, 0].size // 4):
        is_peak[batch] = _climb(mixture, precision, rows[batch], t[batch])
        part, _ = _rows_of(mixture, precision, rows[batch])
        heights[batch] = part.log_density(t[batch])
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


class _Traps:
    """A row's peaks, each with a neighbourhood that lies well within its basin."""

    def __init__(self, row: Joint, precision: Array, peaks: Array) -> None:
        _, concavity, self.metric = _derivatives(row, precision, peaks)
        self.peaks = peaks
        # The flatter a top is, the nearer to it a saddle may lie.
        curvatures = np.linalg.eigvals(np.linalg.solve(self.metric, concavity)).real
        gaps = np.sort(self.distances(peaks.T), axis=1)[:, 1]
        self.reach = np.minimum(gaps / 16, 1) * curvatures.min(axis=1).clip(0, 1) ** 2

    def distances(self, t: Array) -> Array:
        """Return squared distances ``(peaks, points)``, in units of peaks' widths."""
        offsets = t - self.peaks[..., None]
        return np.einsum("mip,mip->mp", offsets, self.metric @ offsets)


def _solve(matrices: Array, vectors: Array) -> Array:
    """Solve positive definite systems, laid side by side along the last axis."""
    if len(vectors) > 6:  # For fewer unknowns, calling LAPACK costs more than the work.
        return np.linalg.solve(matrices.T, vectors.T[..., None])[..., 0].T
    for i in range(len(vectors) - 1):
        factors = matrices[i + 1 :, i] / matrices[i, i]
        matrices[i + 1 :] -= factors[:, None] * matrices[i]
        vectors[i + 1 :] -= factors * vectors[i]
    for i in reversed(range(len(vectors))):
        vectors[i] /= matrices[i, i]
        vectors[:i] -= matrices[:i, i] * vectors[i]
    return vectors


def _approach(
    row: Joint, precision: Array, traps: _Traps, t: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Move one row's weighted points ``(targets, points)`` by fixed-point steps.

    Return the weight that each peak has caught, and the other points and weights.
    """
    caught, d = np.zeros(len(traps.peaks)), row.n_targets
    matrices, centers = precision[:, 0], row.means.mT
    with np.errstate(divide="ignore"):
        log_heights = np.log(row.weights) - row.covariance.measure(row.means)[1]
    for _ in range(MAX_PLAIN_STEPS):
        is_caught = traps.distances(t) < traps.reach[:, None]
        catchers = is_caught.sum(axis=0)
        caught += is_caught @ (weights * (catchers == 1))
        free = np.flatnonzero(catchers != 1)
        t, weights = t.take(free, axis=1), weights[free]
        if not len(free):
            break
        offsets = t - centers
        outward = matrices @ offsets
        distance = np.einsum("kip,kip->kp", offsets, outward)
        shares = log_heights + row.family.log_density(distance, d)
        shares -= shares.max(axis=0)
        # The exponential is slow where it underflows.
        np.exp(np.maximum(shares, -700, out=shares), out=shares)
        pulls = -2 * row.family.slopes(distance, d)[0] * shares
        gradient = row.transform.slopes(t)[0] * shares.sum(axis=0)
        gradient = gradient - np.einsum("kp,kip->ip", pulls, outward)
        t += _solve((matrices.reshape(-1, d * d).T @ pulls).reshape(d, d, -1), gradient)
    return caught, t.T, weights


def _basin_mass(mixture: Joint, precision: Array, peaks: Points) -> Array:
    """Share each component's weight among the peaks that its points climb to."""
    n_components, n_rows, n_targets = mixture.means.shape
    counts = np.bincount(peaks.rows, minlength=n_rows)
    first, mass = counts.cumsum() - counts, np.where(counts[peaks.rows] > 1, 0.0, 1.0)
    several = np.flatnonzero(counts > 1)
    if not len(several):
        return mass
    points = spread_normals(POINTS_PER_COMPONENT, mixture.covariance.n_noises + 1)
    noise, uniform = points[:, None, None, 1:], ndtr(points[:, :1, None])
    components = np.arange(n_components)[:, None]
    traps, slow = {}, []
    for row in several:
        one, matrices = mixture.take(slice(row, row + 1)), precision[:, row : row + 1]
        traps[row] = _Traps(one, matrices, peaks.t[first[row] :][: counts[row]])
        t = one.place(components, noise, uniform).reshape(-1, n_targets)
        weights = np.tile(one.weights[:, 0], len(points)) / len(points)
        for batch in chunks(len(t), n_targets * (n_components + n_targets)):
            caught, *rest = _approach(
                one, matrices, traps[row], t[batch].T, weights[batch]
            )
            mass[first[row] :][: counts[row]] += caught
            slow.append((np.full(len(rest[0]), row), *rest))
    rows, t, weights = map(np.concatenate, zip(*slow, strict=True))
    ends = _climb_all(mixture, precision, rows, t)[0].t if len(rows) else t
    for row in np.unique(rows):
        nearest = traps[row].distances(ends[rows == row].T).argmin(axis=0)
        np.add.at(mass, first[row] + nearest, weights[rows == row])
    return mass


class SampledLevelSets:
    """Level sets whose masses are counted among the heights of seeded draws."""

    def __init__(self, heights: Array) -> None:
        self.heights = np.sort(heights, axis=0)

    def mass_outside(self, level: Array) -> Array:
        # Below the lowest draw the mass falls with the density, so that far values
        # keep their order.
        beyond = np.exp(np.minimum(level - self.heights[0], 0)) / N_DRAWS
        return np.maximum((self.heights <= level).mean(axis=0), beyond)

    def level(self, outside: Array) -> Array:
        rank = np.maximum(np.ceil(outside * N_DRAWS).astype(int) - 1, 0)
        level = self.heights[rank, np.arange(len(rank))]
        with np.errstate(divide="ignore"):
            level += np.log(np.minimum(outside * N_DRAWS, 1))
        return np.where(outside > NEGLIGIBLE_MASS, level, -np.inf)

    def pieces(self, level: Array) -> None:
        return None
