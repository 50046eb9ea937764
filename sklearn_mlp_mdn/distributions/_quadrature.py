"""Integrals that have no closed form. For one target, no draws are involved."""

import numpy as np
from numpy.typing import ArrayLike

from sklearn_mlp_mdn._arrays import Array
from sklearn_mlp_mdn.distributions._arguments import as_floats
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._univariate import Univariate

N_NODES = 1025
_TAIL_MASSES = (0.2, 0.03, 1e-3, 1e-5, 1e-8, 1e-11, 1e-15)
_PANEL_NODES, _PANEL_WEIGHTS = np.polynomial.legendre.leggauss(8)


def expectation_rule(joint: Joint, seed: int) -> tuple[Array, Array]:
    """Return values of y, ``(nodes, rows, targets)``, and their probabilities.

    For one target this is the trapezoid rule in ``asinh`` of each component's standard
    score, which is fine near the centre and still reaches the end of a heavy tail.
    """
    if joint.n_targets > 1:
        y = joint.transform.inverse(joint.common_draws(seed))
        return y, np.full(y.shape[:2], 1 / len(y))
    mixture = joint.target(0)
    reach = np.arcsinh(-mixture.family.ppf(1e-15))
    u = np.linspace(-1, 1, N_NODES)[:, None, None] * reach
    z = np.sinh(u)
    mass = np.exp(mixture.family.log_density(z * z, 1)) * np.cosh(u)
    mass = mixture.weights * mass / mass.sum(axis=0)
    y = mixture.transform.inverse(mixture.means + mixture.scales * z)
    shape = (N_NODES * len(mixture.weights), len(mixture))
    return y.reshape(*shape, 1), mass.reshape(shape)


def expected_cost(costs: ArrayLike, mass: Array) -> Array:
    """Average what a user's cost function returned for the flattened nodes."""
    values = as_floats(costs, "The result of cost")
    if values.shape not in ((), (mass.size,), (mass.size, 1)):
        raise ValueError(
            f"cost must return one number for each of the {mass.size} values of y that "
            f"it is given; got shape {values.shape}."
        )
    values = values.reshape(mass.shape) if values.ndim else values
    return (mass * np.where(mass > 0, values, 0)).sum(axis=0)


def crps(mixture: Univariate, y: Array) -> Array:
    """Return the CRPS at ``y`` of shape ``(points, rows)``."""
    if mixture.transform.name is None:
        exact = mixture.family.crps(mixture.weights, mixture.means, mixture.scales, y)
        if exact is not None:
            return exact
    integrals = np.array([_integrate_crps(mixture, point) for point in y])
    has_mean = np.isfinite(mixture.family.moments()[0]) | (mixture.weights == 0)
    return np.where(has_mean.all(axis=0), integrals.reshape(y.shape), np.nan)


def _integrate_crps(mixture: Univariate, y: Array) -> Array:
    """Integrate ``(cdf - step)**2`` on panels that end at components' quantiles."""
    widths = [mixture.scales * mixture.family.ppf(q) for q in _TAIL_MASSES]
    knots = np.concatenate(
        [mixture.means + sign * w for w in widths for sign in (1, -1)]
    )
    knots = np.concatenate([knots, mixture.means])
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
        with np.errstate(divide="ignore", over="ignore"):
            integrand = np.exp(
                2 * np.log(tail) - mixture.transform.log_jacobian(points)
            )
        total += weight * (half * integrand).sum(axis=0)
    return total
