"""Newton's method inside brackets, for many equations at once.

SciPy's vectorised root finder takes no derivative, and needs about twice as many
evaluations here.
"""

from collections.abc import Callable

import numpy as np

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors

MAX_STEPS = 300


@ignore_float_errors
def solve_increasing(
    function: Callable[[Array, Array], tuple[Array, Array]],
    lower: Array,
    upper: Array,
    start: Array | None = None,
    tolerance: float = 1e-12,
) -> Array:
    """Find where each function crosses zero from below, between finite bounds.

    ``function(x, active)`` returns the values and the slopes of the equations numbered
    ``active``. An equation is solved when its value is within ``tolerance`` of zero,
    or when no float is nearer to the root. A last Newton step about squares the error.
    """
    x = lower / 2 + upper / 2 if start is None else np.clip(start, lower, upper)
    roots, active, last_step = x.copy(), np.arange(len(x)), 2 * (upper - lower)
    for _ in range(MAX_STEPS):
        if not len(active):
            break
        value, slope = function(x, active)
        below = value < 0
        lower, upper = np.where(below, x, lower), np.where(below, upper, x)
        newton = x - value / slope
        # Bisect where Newton's step leaves the bracket or has stopped shrinking.
        trusted = (newton >= lower) & (newton <= upper) & np.isfinite(slope)
        trusted &= np.abs(newton - x) <= 0.75 * last_step
        roots[active] = np.where(trusted, newton, x)
        new = np.where(trusted, newton, lower / 2 + upper / 2)
        last_step, x = np.abs(new - x), new
        unsolved = np.flatnonzero((np.abs(value) > tolerance) & (last_step > 0))
        if len(unsolved) < len(active):
            x, active, last_step = x[unsolved], active[unsolved], last_step[unsolved]
            lower, upper = lower[unsolved], upper[unsolved]
    return roots
