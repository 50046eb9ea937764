"""Integrals under a mixture, taken in each component's standard score."""

from functools import cache

import numpy as np
from scipy.special import gammaln, ndtri

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._arrays import (
    ignore_float_errors,
    map_arrays,
    take_rows,
    weigh,
)
from sklearn_mlp_mdn.distributions._family import Family
from sklearn_mlp_mdn.distributions._integrals import (
    N_NODES,
    Detail,
    Function,
    Rule,
    landmarks_of,
    rule_of_draws,
)
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._primitives import LAST_TAIL
from sklearn_mlp_mdn.distributions._quadrature import NEGLIGIBLE_MASS, integrate_line
from sklearn_mlp_mdn.distributions._transforms import Transform
from sklearn_mlp_mdn.distributions._univariate import Univariate

TAIL_MASSES = (0.2, 0.03, 1e-3, 1e-5, 1e-8, 1e-11, LAST_TAIL)
_PANEL_NODES, _PANEL_WEIGHTS = np.polynomial.legendre.leggauss(8)


def fixed_rule(joint: Joint, seed: int) -> Rule:
    """Return the trapezoid rule in ``asinh`` of each component's standard score.

    It is fine near the centre and still reaches the end of a heavy tail. Several
    targets get draws instead.
    """
    if joint.n_targets > 1:
        return rule_of_draws(joint.transform.inverse(joint.common_draws(seed)))
    mixture = joint.target(0)
    reach = np.arcsinh(-mixture.family.ppf(LAST_TAIL))
    u = np.linspace(-1, 1, N_NODES)[:, None, None] * reach
    z = np.sinh(u)
    mass = np.exp(mixture.family.log_density(z * z, 1)) * np.cosh(u)
    # Laid out as (rows, components, nodes), so that each row's nodes lie together.
    weights, means, scales, z, mass = (
        np.ascontiguousarray(np.array(a, ndmin=3).T)
        for a in (mixture.weights, mixture.means, mixture.scales, z, mass / mass.sum(0))
    )
    y = mixture.transform.inverse(means + scales * z)
    arrays = y, weights * mass, landmarks_of(y.T).T
    y, mass, marks = (a.reshape(len(mixture), -1).T for a in arrays)
    return Rule(y, mass, marks)


def _reach(family: Family, count: int) -> Array:
    """Return ``asinh`` of the standard score at which components' tails end."""
    z = np.fmin(np.abs(family.ppf(NEGLIGIBLE_MASS)), 1e100)
    return np.broadcast_to(np.arcsinh(z), (1, count))[0]


def _inside(transform: Transform, t: Array) -> Array:
    """Return the y of each t, kept strictly inside the transform's domain."""
    low, high = transform.domain
    if transform.name is None:
        return t
    return np.clip(transform.inverse(t), np.nextafter(low, 1), np.nextafter(high, 0))


def _components(joint: Joint) -> tuple[Joint, Array]:
    """Return each component of positive weight as a row, and its original row."""
    components, rows = np.nonzero(joint.weights)
    return map_arrays(lambda a: a[components, rows][None], joint), rows


def expect_one(
    joint: Joint, function: Function, lower: Array, upper: Array, detail: Detail
) -> Array:
    """Return E[function(Y); lower < Y <= upper] for one target."""
    components, rows = _components(joint)
    mixture = components.target(0)
    (weights,), (means,), (scales,) = mixture.weights, mixture.means, mixture.scales

    def integrand(u: Array, active: Array) -> Array:
        z = np.sinh(u)
        density = np.exp(
            take_rows(mixture.family, active).log_density(z * z, 1)
        ) * np.cosh(u)
        y = _inside(mixture.transform, means[active] + scales[active] * z)
        return weigh(density, function(y, rows[active]))

    ends = (
        mixture.transform.forward(np.stack([lower, upper]))[:, rows] - means
    ) / scales
    first, last = np.arcsinh(ends)
    reach = _reach(mixture.family, len(rows))
    integrals = integrate_line(integrand, first, last, reach, detail.n_panels)
    return np.bincount(rows, weights * integrals, len(joint))


def spread_normals(count: int, n_dimensions: int) -> Array:
    """Return fixed Sobol' points of a standard Gaussian, (count, n_dimensions)."""
    from scipy.stats import qmc  # Slow to import, and only several targets need it.

    return ndtri(qmc.Sobol(n_dimensions, rng=0).random(count) + 2.0**-31)


@cache
def _directions(n_dimensions: int) -> tuple[Array, Array]:
    """Return evenly spread unit vectors, and weights exact for second moments."""
    if n_dimensions == 2:
        angles = (np.arange(64) + 0.5) * np.pi / 64
        return np.column_stack([np.cos(angles), np.sin(angles)]), np.full(64, 1 / 64)
    count = max(256, 2 ** (2 * n_dimensions).bit_length())
    points = spread_normals(count, n_dimensions)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    left, _, right = np.linalg.svd(points, full_matrices=False)
    points = left @ right
    lengths = np.linalg.norm(points, axis=1)
    return points / lengths[:, None], lengths**2 / n_dimensions


@ignore_float_errors
def expect_several(joint: Joint, function: Function) -> Array:
    """Return E[function(Y)] for several targets, of shape (rows,).

    It integrates along lines through each component's centre, and averages the lines.
    """
    components, rows = _components(joint)
    d = components.covariance.n_noises
    directions, shares = _directions(d)
    log_half_sphere = d / 2 * np.log(np.pi) - gammaln(d / 2)
    # The squared radius is about d, in a band of relative width sqrt(2 / d).
    unit, n_panels = np.sqrt(d), 8 * int(np.ceil(np.sqrt(d) / 2))
    total = np.zeros(len(joint))
    for batch in chunks(len(rows) * len(shares), 8 * n_panels * joint.n_targets):
        component, line = np.divmod(np.arange(batch.start, batch.stop), len(shares))
        lines = components.take(component)
        axes = lines.covariance.correlate(directions[line])[0]

        def integrand(
            u: Array,
            active: Array,
            lines: Joint = lines,
            axes: Array = axes,
            rows: Array = rows[component],
        ) -> Array:
            r = unit * np.sinh(u)
            log_density = take_rows(lines.family, active).log_density(r * r, d)
            log_density += log_half_sphere + (d - 1) * np.log(np.abs(r))
            t = lines.means[0, active] + r[..., None] * axes[active]
            values = function(_inside(joint.transform, t), rows[active])
            return weigh(np.exp(log_density) * unit * np.cosh(u), values)

        ends, reach = np.full(len(line), np.inf), _reach(lines.family, len(line))
        reach = np.arcsinh(1 + np.sinh(reach) / unit)
        integrals = integrate_line(integrand, -ends, ends, reach, n_panels, 1e-6)
        weights = lines.weights[0] * shares[line]
        total += np.bincount(rows[component], weights * integrals, len(joint))
    return total


def crps(mixture: Univariate, y: Array) -> Array:
    """Return the CRPS at ``y`` of shape ``(points, rows)``."""
    if mixture.transform.name is None:
        exact = mixture.family.crps(mixture.weights, mixture.means, mixture.scales, y)
        if exact is not None:
            return exact
    integrals = np.array([_integrate_crps(mixture, point) for point in y])
    has_mean = np.isfinite(mixture.family.moments()[0]) | (mixture.weights == 0)
    return np.where(has_mean.all(axis=0), integrals.reshape(y.shape), np.nan)


def tail_knots(mixture: Univariate) -> Array:
    """Return quantiles of each component, out to the ends of its tails, unsorted."""
    widths = [mixture.scales * mixture.family.ppf(q) for q in TAIL_MASSES]
    return np.concatenate(
        [mixture.means + sign * w for w in widths for sign in (1, -1)]
    )


@ignore_float_errors
def _integrate_crps(mixture: Univariate, y: Array) -> Array:
    """Integrate ``(cdf - step)**2`` on panels that end at components' quantiles."""
    knots = np.concatenate([tail_knots(mixture), mixture.means])
    t = np.clip(mixture.transform.forward(y), knots.min(axis=0), knots.max(axis=0))
    knots = np.sort(np.concatenate([knots, t[None]]), axis=0)
    half, middle = np.diff(knots, axis=0) / 2, (knots[1:] + knots[:-1]) / 2
    side = np.where(middle < t, 1.0, -1.0)[:, None]
    # Beyond the outermost knots the integrand is 1 all the way to y.
    total = np.abs(y - mixture.transform.inverse(t))
    for node, weight in zip(_PANEL_NODES, _PANEL_WEIGHTS, strict=True):
        points = middle + half * node
        z = side * (points[:, None] - mixture.means) / mixture.scales
        tail = (mixture.weights * mixture.family.cdf(z)).sum(axis=1)
        integrand = np.exp(2 * np.log(tail) - mixture.transform.log_jacobian(points))
        total += weight * (half * integrand).sum(axis=0)
    return total
