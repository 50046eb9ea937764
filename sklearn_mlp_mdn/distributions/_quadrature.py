"""Many one-dimensional integrals, or sums over whole numbers, at once.

SciPy's adaptive rules share one subdivision among all their integrands, whereas here
each row's kinks and jumps lie somewhere else.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.polynomial import legendre

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors, weigh

# ``integrand(x, numbers)``: x's last axis has the integrals with those numbers.
Integrand: TypeAlias = Callable[[Array, Array], Array]

# Where a tail is taken to end.
NEGLIGIBLE_MASS = 1e-100
ORDER = 8
MAX_DEPTH = 44
MAX_PANELS = 1024

# The Gauss-Lobatto rule on (0, 1). It includes the ends, to see jumps near them.
_LAST = legendre.Legendre.basis(ORDER - 1)
_ROOTS = np.concatenate([[-1], _LAST.deriv().roots().real, [1]])[:, None]
_NODES, _WEIGHTS = (_ROOTS + 1) / 2, 1 / (ORDER * (ORDER - 1) * _LAST(_ROOTS) ** 2)


def panel_rule(lower: Array, upper: Array, discrete: bool) -> tuple[Array, Array]:
    """Return nodes and weights, ``(ORDER, panels)``.

    A discrete panel is the whole numbers from ``lower`` to ``upper - 1``. Its rule has
    whole nodes, and is exact for polynomials, or for anything if the panel is short.
    """
    width = upper - lower
    if not discrete:
        # Just inside the ends, since a jump may lie exactly on one.
        return lower + width * np.clip(_NODES, 1e-13, 1 - 1e-13), width * _WEIGHTS
    order = np.arange(ORDER)[:, None]
    sizes, size_of = np.unique(np.maximum(width, ORDER), return_inverse=True)
    offsets = np.rint(_NODES * (sizes - ORDER)) + order
    # The discrete Chebyshev polynomials sum to 0 over the panel, but for the constant.
    x = (2 * offsets + 1) / sizes - 1
    basis = [np.ones_like(x), x]
    for m in range(1, ORDER - 1):
        beta = m**2 * (1 - (m / sizes) ** 2) / (4 * m**2 - 1)
        basis.append(x * basis[m] - beta * basis[m - 1])
    shares = np.linalg.solve(np.transpose(basis, (2, 0, 1)), np.eye(ORDER)[0]).T
    weights = np.where(width > ORDER, shares[:, size_of] * width, order < width)
    return lower + np.minimum(offsets[:, size_of], np.maximum(width - 1, 0)), weights


@ignore_float_errors
def integrate(
    integrand: Integrand,
    edges: Array,
    discrete: bool = False,
    tolerance: float = 1e-10,
    monotone: bool = False,
) -> Array:
    """Integrate over panels ``(edges, integrals)``, halving those that need it.

    The result is NaN where halving does not converge, as around a pole. A
    ``monotone`` integrand is bounded by its values at the nodes, so a panel with a
    negligible estimate is not halved. ``discrete`` asks for sums over whole numbers.
    """
    n = edges.shape[1]
    total, size = np.zeros(n), np.zeros(n)
    panel, integral = np.nonzero(edges[1:] > edges[:-1])
    lower, upper = edges[panel, integral], edges[panel + 1, integral]

    def estimate(lower: Array, upper: Array, integral: Array) -> Array:
        if not len(integral):
            return np.zeros(0)
        nodes, weights = panel_rule(lower, upper, discrete)
        return weigh(weights, integrand(nodes, integral)).sum(axis=0)

    value, error = estimate(lower, upper, integral), np.full(len(integral), np.inf)
    if monotone:
        error = np.abs(value) / _WEIGHTS.min()
    for depth in range(MAX_DEPTH + 1):
        scale = (size + np.bincount(integral, np.abs(value), n))[integral]
        done = (error <= tolerance * scale) | ~np.isfinite(scale)
        done |= discrete & (upper - lower <= ORDER)
        if depth:
            crowded = np.bincount(integral[~done], minlength=n) > MAX_PANELS
            abandoned = ~done & (crowded[integral] | (depth == MAX_DEPTH))
            value[abandoned & (error > 1e-3 * scale)] = np.nan
            done |= abandoned
        total += np.bincount(integral[done], value[done], n)
        size += np.bincount(integral[done], np.abs(value[done]), n)
        if done.all():
            break
        lower, upper, integral, undivided = (
            a[~done] for a in (lower, upper, integral, value)
        )
        middle = lower / 2 + upper / 2
        middle = np.floor(middle) if discrete else middle
        lower, upper = np.append(lower, middle), np.append(middle, upper)
        integral = np.tile(integral, 2)
        value = estimate(lower, upper, integral)
        error = np.tile(np.abs(value.reshape(2, -1).sum(axis=0) - undivided), 2)
    return total


@ignore_float_errors
def remainder(values: Array, u: Array) -> Array:
    """Extend integrands beyond ``u[0]`` at the rate at which they decay there.

    ``values`` are taken at the three points ``u``: the end, and two further in. Where
    u is the logarithm of y, this is exact for a power law. An integrand that does not
    decay has an infinite integral.
    """
    near, far = np.log(np.abs(values[1:] / values[0])) / np.abs(u[1:] - u[0])
    rate = np.where(far > 1e-3, far, near)
    # A function that is 0 until just before the end has no rate to estimate.
    last = np.where(values[1] == 0, 0, values[0])
    return weigh(last, np.where(rate > 1e-3, 1 / rate, np.inf))


# Where ``remainder`` looks, as shares of the way from the centre to the end.
PROBES = np.array([1, 63 / 64, 7 / 8])[:, None]


@ignore_float_errors
def integrate_line(
    integrand: Integrand,
    lower: Array,
    upper: Array,
    reach: Array,
    n_panels: int,
    tolerance: float = 1e-10,
) -> Array:
    """Integrate what is concentrated near 0 and decays exponentially, or diverges.

    ``lower`` and ``upper`` may be infinite. Beyond ``±reach`` tails are extrapolated.
    """
    # No edge falls on the centre, where the functions of users have their poles.
    shares = np.linspace(-1, 1, n_panels + 1)[:, None]
    shares[1:-1] += np.sqrt(0.5) / n_panels
    edges = np.clip(np.sinh(shares * np.arcsinh(reach)), lower, upper)
    total = integrate(integrand, edges, tolerance=tolerance)
    for side, end in [(-1, lower), (1, upper)]:
        active = np.flatnonzero((side * end == np.inf) & (lower < upper))
        if len(active):
            u = side * PROBES * reach[active]
            total[active] += remainder(integrand(u, active), u)
    return total
