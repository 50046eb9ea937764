"""Tails of the standard Gaussian and Student's t, by operations that ONNX has."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sklearn_mlp_mdn._utils.runtime import constant

NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)
# The number of grid cells around a component's peak that are summed one by one.
N_SUMMED_CELLS = 8


class Tail(NamedTuple):
    """At z: the cdf, the density, and the mean of ``max(0, z - Z)``."""

    cdf: Tensor
    density: Tensor
    excess: Tensor


def _cosh_integral(end: Tensor, df: Tensor) -> Tensor:
    """Return the integral of ``cosh(u) ** -df`` from 0 to ``end``."""
    growth = (end[..., None] * constant((NODES + 1) / 2)).exp()
    heights = (-df[..., None] * ((growth + 1 / growth) / 2).log()).exp()
    return end * (heights * constant(WEIGHTS / 2)).sum(-1)


def tail(z: Tensor, df: Tensor | None) -> Tail:
    """Evaluate a standard Student's t at z, or a Gaussian if ``df`` is None.

    With ``z = sqrt(df) sinh(u)``, the density of u is proportional to ``cosh(u) **
    -df``, which is integrated by Gauss-Legendre quadrature.
    """
    if df is None:
        cdf = (1 + (z / math.sqrt(2)).float().erf().double()) / 2  # Erf needs float32.
        density = (-z.square() / 2).exp() / math.sqrt(2 * math.pi)
        return Tail(cdf, density, z * cdf + density)
    stretch, cosh_limit = 1 + z.square() / df, (25 / df).exp()
    u = (z.abs() / df.sqrt() + stretch.sqrt()).log()
    u_limit = (cosh_limit + (cosh_limit.square() - 1).sqrt()).log()
    total = 2 * _cosh_integral(u_limit, df)
    cdf = 0.5 + z.sign() * _cosh_integral(u.minimum(u_limit), df) / total
    density = (-(df + 1) / 2 * stretch.log()).exp() / (total * df.sqrt())
    return Tail(cdf, density, z * cdf + df * stretch / (df - 1) * density)


def rounded_excess(mean: Tensor, scale: Tensor, df: Tensor | None) -> Tensor:
    """Return the mean of ``max(0, round(Y))``, which sums P(Y > j + 1/2) over j >= 0.

    Away from the peak the sum is an integral, with the midpoint rule's correction.
    """
    start = mean - (mean.floor() - N_SUMMED_CELLS // 2).clamp(min=0)
    whole, first, last = (
        tail(y / scale, df) for y in (mean, start, start - N_SUMMED_CELLS)
    )
    cells = (start[..., None] - constant(np.arange(N_SUMMED_CELLS) + 0.5)) / scale[
        ..., None
    ]
    near = tail(cells, df if df is None else df[..., None]).cdf.sum(-1)
    integral = scale * (whole.excess - first.excess + last.excess)
    return (
        near + integral - (whole.density - first.density + last.density) / (24 * scale)
    )
