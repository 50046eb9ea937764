"""Expectations, scores and far tails of any one-target distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit, logit, logsumexp

from sklearn_mlp_mdn._utils.arrays import Array, chunks
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors, weigh
from sklearn_mlp_mdn.distributions._grid import before, in_steps, multiples
from sklearn_mlp_mdn.distributions._primitives import (
    BOTH_SIDES,
    LAST_TAIL,
    Primitives,
    spread_log_odds,
)
from sklearn_mlp_mdn.distributions._quadrature import (
    NEGLIGIBLE_MASS,
    ORDER,
    PROBES,
    integrate,
    integrate_line,
    panel_rule,
    remainder,
)

# ``function(y, rows)``: the last axis of y, before any of targets, has those rows.
Function: TypeAlias = Callable[[Array, Array], Array]

N_NODES = 1025
# The most values of y, for each row, at which a user's function is scanned for jumps.
MAX_SCANNED = 2**21
# The difference of order ``ORDER``, which is 0 where a panel's rule is exact.
_DIFFERENCE = np.polynomial.polynomial.polypow([1, -1], ORDER)


class Detail(Enum):
    """How finely a quadrature must resolve the function whose mean it takes."""

    SMOOTH = auto()
    # It may have kinks, jumps and spikes, at the same y in every row or not.
    SHARED = auto()
    BY_ROW = auto()

    @property
    def n_panels(self) -> int:
        return 8 if self is Detail.SMOOTH else 32


@dataclass(frozen=True)
class Moment:
    """The function ``(y - center)**power``, for which closed forms may exist.

    ``power`` is 1 or 2. ``center`` is one number for all rows, or has shape (rows,).
    """

    power: int
    center: Array | float

    def __call__(self, y: Array, rows: Array) -> Array:
        return (y - self.take(rows).center) ** self.power

    def take(self, rows: Array) -> "Moment":
        """Return the function for the given rows."""
        if isinstance(self.center, float):
            return self
        return Moment(self.power, self.center[rows])


MEAN = Moment(1, 0.0)


def restrict(function: Function, lower: Array, upper: Array, rows: Array) -> Function:
    """Return ``function`` for the given rows, never called beyond their bounds.

    Rounding error can put a quadrature node just outside, where a user's function may
    be undefined.
    """
    if isinstance(function, Moment):
        return function.take(rows)

    def restricted(y: Array, positions: Array) -> Array:
        at = rows[positions]
        return function(np.clip(y, lower[at], upper[at]), at)

    return restricted


class Rule(NamedTuple):
    """A quadrature rule: values of y and their probabilities, ``(nodes, rows)``.

    ``landmarks`` are round numbers, which neighbouring rows have in common, that lie
    about as densely as every fourth node. Several targets have none.
    """

    y: Array
    mass: Array
    landmarks: Array | None


def rule_of_draws(y: Array) -> Rule:
    """Return the rule that weighs draws ``(draws, rows, targets)`` equally."""
    return Rule(y, np.full(y.shape[:2], 1 / len(y)), None)


@ignore_float_errors
def round_numbers(y: Array, spacing: Array) -> Array:
    """Round to a multiple of the greatest power of two that is within ``spacing``."""
    unit = np.ldexp(0.5, np.frexp(spacing)[1])
    return np.where((spacing > 0) & (spacing < np.inf), np.rint(y / unit) * unit, y)


@ignore_float_errors
def landmarks_of(nodes: Array) -> Array:
    """Return the landmarks of nodes that increase along their first axis."""
    kept = nodes[::4]
    gaps = np.diff(kept, axis=0)
    inner = round_numbers(kept[1:-1], np.minimum(gaps[:-1], gaps[1:]))
    return np.concatenate([kept[:1], inner, kept[-1:]])


def where_possible(function: Function, y: Array, rows: Array, mass: Array) -> Array:
    """Return ``mass * function(y, rows)``, and call it only where the mass is not 0."""
    possible = mass > 0
    if possible.all():
        return mass * function(y, rows)
    result = np.zeros(mass.shape)
    if possible.any():
        point_rows = np.broadcast_to(rows, mass.shape)[possible]
        result[possible] = mass[possible] * function(y[possible], point_rows)
    return result


def _support(dist: Primitives, step: float) -> tuple[Array, Array]:
    """Return each row's least and greatest value, in steps."""
    ends = dist._quantile(np.zeros((2, len(dist))), BOTH_SIDES)
    # SciPy's quantile at 0, for one, lies a step short of the support.
    is_finite = np.isfinite(ends)
    is_short = is_finite & (dist._logpdf(np.where(is_finite, ends, 0)) == -np.inf)
    first, last = in_steps(ends, step) + is_short * [[1], [-1]]
    return first, last


def _whole_edges(dist: Primitives, step: float, is_fine: bool = True) -> Array:
    """Return the edges of panels for a sum, in steps, of shape ``(edges, rows)``.

    Where the likely values are few, the panels are short enough to be summed exactly.
    Each point mass gets a panel to itself.
    """
    knots, count = np.floor(in_steps(dist._knots(), step)), N_NODES // ORDER
    if not is_fine:  # Enough to find every component, for a rule that adapts.
        count = min(count, max(len(knots) // 8, 16))
    first, last = knots[0], knots[-1] + 1
    position = np.linspace(0, len(knots) - 1, count + 1)
    left = np.minimum(position.astype(int), len(knots) - 2)
    edges = knots[left] + (position - left)[:, None] * np.diff(knots, axis=0)[left]
    least = ORDER * np.arange(count + 1)[:, None]
    edges = least + np.maximum.accumulate(np.floor(edges) - least)
    edges = np.where(last - first <= least[-1], first + least, edges)
    edges[-1] = last
    edges = np.minimum(edges, last)
    edges = edges[: 2 + (edges[1:] < last).sum(axis=0).max(initial=0)]
    spikes = np.floor(in_steps(dist._spikes(), step))[:, None]
    alone = np.clip(np.concatenate([spikes, spikes + 1]), first, last)
    return np.sort(np.concatenate([edges, alone]), axis=0)


def fixed_rule(dist: Primitives) -> Rule:
    """Return about ``N_NODES`` nodes, which are all the values where those are few."""
    if dist.step is None:
        log_odds = spread_log_odds(N_NODES, len(dist))
        y = dist._quantiles_at(log_odds)
        mass = expit(log_odds) * expit(-log_odds) * np.gradient(log_odds, axis=0)
        return Rule(y, mass / mass.sum(axis=0), landmarks_of(y))
    edges = _whole_edges(dist, dist.step)
    lower, upper = edges[:-1].ravel(), edges[1:].ravel()
    nodes, weights = panel_rule(lower, upper, discrete=True)
    spacing = np.where(upper - lower > ORDER, (upper - lower) / 2, 1)
    marks = np.clip(round_numbers(nodes, spacing), lower, np.maximum(upper - 1, lower))
    shape = ORDER * (len(edges) - 1), len(dist)
    y, marks = (multiples(a.reshape(shape), dist.step) for a in (nodes, marks))
    mass = weights.reshape(shape) * np.exp(dist._logpdf(y))
    # A user's function must not see a value that y cannot take.
    likeliest = np.take_along_axis(y, mass.argmax(axis=0)[None], axis=0)
    y, marks = np.where(mass > 0, [y, marks], likeliest)
    ends = multiples(np.array(_support(dist, dist.step)), dist.step)
    return Rule(y, mass / mass.sum(axis=0), np.clip(marks, *ends))


@ignore_float_errors
def expect_continuous(
    dist: Primitives, function: Function, lower: Array, upper: Array, n_panels: int
) -> Array:
    """Integrate ``function`` of the quantile over the log-odds of its level."""

    def integrand(u: Array, rows: Array) -> Array:
        y = dist._take(rows)._quantiles_at(u)
        return weigh(expit(u) * expit(-u), function(y, rows))

    ends = [np.log(dist._cdf(end) / dist._sf(end)) for end in (lower, upper)]
    is_deep = np.isfinite(dist._isf(np.full(len(dist), NEGLIGIBLE_MASS)))
    reach = -logit(np.where(is_deep, NEGLIGIBLE_MASS, 100 * LAST_TAIL))
    return integrate_line(integrand, ends[0], ends[1], reach, n_panels)


@ignore_float_errors
def expect_discrete(
    dist: Primitives,
    step: float,
    function: Function,
    lower: Array,
    upper: Array,
    detail: Detail,
) -> Array:
    """Sum ``function`` times the probability, out to where that is negligible."""

    def log_mass(count: Array, active: Array) -> Array:
        return dist._take(active)._logpdf(multiples(count, step))

    edges = list(_whole_edges(dist, step, detail is not Detail.SMOOTH))
    rows = np.arange(len(dist))

    def terms(count: Array, active: Array, rows: Array = rows) -> Array:
        mass = np.exp(log_mass(count, rows[active]))
        return where_possible(function, multiples(count, step), rows[active], mass)

    center, total = edges[len(edges) // 2], np.zeros(len(dist))
    for side, limit in [(-1, lower), (1, upper)]:
        end = (edges[0] if side < 0 else edges[-1]).copy()
        growing = rows
        while len(growing):
            distance = np.abs(end - center)[growing]
            remains = log_mass(end[growing], growing) > np.log(NEGLIGIBLE_MASS)
            remains &= distance < 2**40
            growing, distance = growing[remains], distance[remains]
            end[growing] += side * np.ceil(distance / 2 + ORDER)
            edges.insert(0 if side < 0 else len(edges), end.copy())
        distance = np.abs(end - center)
        active = np.flatnonzero((side * limit == np.inf) & (distance > 2 * ORDER))
        if len(active):
            probes = np.rint(distance[active] ** PROBES)
            values = probes * terms(center[active] + side * probes, active)
            total[active] += remainder(values, np.log(probes))
    first, last = (np.floor(in_steps(end, step)) + 1 for end in (lower, upper))
    panels = np.clip(edges, first, last)
    if detail is Detail.SMOOTH:
        return total + integrate(terms, panels, discrete=True)
    rough = _rough_edges(dist, step, function, panels, detail)
    size = max(map(len, rough))
    for batch in chunks(len(dist), ORDER * size):
        batch_rows = rows[batch]
        more = np.tile(panels[0, batch_rows], (size, 1))
        for column, row in enumerate(batch_rows):
            more[: len(rough[row]), column] = rough[row]
        finer = np.sort(np.concatenate([panels[:, batch_rows], more]), axis=0)
        total[batch_rows] += integrate(
            partial(terms, rows=batch_rows), finer, discrete=True
        )
    return total


def _rough_edges(
    dist: Primitives, step: float, function: Function, panels: Array, detail: Detail
) -> list[Array]:
    """Return, for each row, the edges of short panels where the function is rough.

    A long panel's nodes would miss what happens at a single value. So the function,
    which costs far less than the probabilities do, is tried at every likely value.
    """
    first, last = _support(dist, step)
    inner = np.clip(panels, first, last + 1)
    starts, stops, widths = inner[:-1], inner[1:], np.diff(inner, axis=0)
    is_long = np.diff(panels, axis=0) > ORDER
    if not is_long.any():
        return [np.empty(0)] * len(dist)
    heights = dist._logpdf(multiples(inner, step))
    heights = np.maximum(heights[:-1], heights[1:])
    order = np.argsort(-heights, axis=0)
    spent = np.take_along_axis(widths, order, axis=0).cumsum(axis=0)
    scanned = np.take_along_axis(spent, order.argsort(axis=0), axis=0) <= MAX_SCANNED
    scanned &= is_long & (widths > 0)
    scanned &= (heights > np.log(LAST_TAIL)) | (widths <= N_NODES)

    def scan(rows: slice) -> Array:
        chosen = scanned[:, rows]
        spans = starts[:, rows][chosen], stops[:, rows][chosen]
        row = np.array([rows.start])
        return _scan(lambda count: function(multiples(count, step), row), *spans)

    if detail is Detail.BY_ROW:
        rough_edges = [scan(slice(row, row + 1)) for row in range(len(dist))]
    else:
        rough_edges = [scan(slice(0, None))] * len(dist)
    return [
        edges[slice(*np.searchsorted(edges, ends))]
        for edges, ends in zip(rough_edges, panels[[0, -1]].T, strict=True)
    ]


def _scan(function: Callable[[Array], Array], starts: Array, stops: Array) -> Array:
    """Return panel edges around the whole numbers where the function is not smooth.

    The ranges from ``starts`` to ``stops`` are scanned. Edges are multiples of
    ``ORDER``.
    """
    order = np.argsort(starts)
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    opens = starts > np.append(-np.inf, stops[:-1])
    rough_panels = [np.empty(0)]
    for start, stop in zip(starts[opens], stops[np.roll(opens, -1)], strict=True):
        for batch in chunks(int(stop - start), 4):
            counts = start + np.arange(max(batch.start - ORDER, 0), batch.stop)
            if len(counts) > ORDER:
                values = function(counts[:, None])[:, 0]
                bend = np.abs(np.convolve(values, _DIFFERENCE, "valid"))
                is_smooth = bend < 1e-10 * np.abs(values[ORDER:]) + 1e-300
                counts = counts[:-ORDER][~is_smooth]
            rough_panels.append(np.unique(counts // ORDER))
    return ORDER * np.unique(np.concatenate(rough_panels)[:, None] + np.arange(3))


def crps(dist: Primitives, y: Array) -> Array:
    """Integrate ``cdf**2`` up to y, of shape ``(rows,)``, and ``sf**2`` from there."""
    knots, step = dist._knots(), dist.step
    jumps = np.repeat(dist._spikes()[:, None], len(dist), axis=1)
    kept = knots[:: max(1, len(knots) // 24)]
    edges = np.sort(np.concatenate([kept, knots[-1:], jumps]), axis=0)
    first, last = edges[0], edges[-1]
    # Beyond the outermost knots the integrand is 1 all the way to y.
    split = np.clip(y, first, last)
    total = np.abs(y - split)

    def squared_tail(above: bool, x: Array, rows: Array) -> Array:
        return dist._take(rows)._tail(multiples(x, step) if step else x, above) ** 2

    cdf_squared, sf_squared = partial(squared_tail, False), partial(squared_tail, True)
    stop = start = split
    if step:
        # The cdf is constant from one value to the next, and y splits one such run.
        edges, position = np.floor(in_steps(edges, step)), in_steps(split, step)
        edges[-1] += 1
        edges[1:-1] -= (edges[1:-1] - edges[0]) % ORDER  # Fewer, fuller panels.
        stop, rows = np.floor(position), np.arange(len(dist))
        start = stop + 1
        total += step * (position - stop) * cdf_squared(stop, rows)
        total += step * (start - position) * sf_squared(stop, rows)
    area = partial(integrate, discrete=bool(step), monotone=True)
    total += (step or 1) * (
        area(cdf_squared, np.minimum(edges, stop))
        + area(sf_squared, np.maximum(edges, start))
    )
    # If the tail beyond the last knot is not negligible, the integral diverges.
    tails = dist._cdf(before(first, step)) ** 2 + dist._sf(last) ** 2
    return np.where(
        tails * (last - first) > 1e-4 * (total + (step or 0)), np.inf, total
    )


@ignore_float_errors
def log_between(dist: Primitives, lower: Array, upper: Array) -> Array:
    """Return log P(lower < Y <= upper), also where differences of the cdf fail.

    They underflow far in a tail, and cancel over a narrow interval or between modes.
    There the density is integrated instead.
    """
    if not (is_open := lower < upper).any():
        return np.full(is_open.shape, -np.inf)
    mass, term_size = dist._between(lower, upper)
    result = np.log(mass)
    if (is_inexact := is_open & (mass < 1e-6 * term_size + 1e-280)).any():
        lower, upper = np.broadcast_arrays(lower, upper)
        inexact = np.nonzero(is_inexact)
        for batch in chunks(len(inexact[0]), 16 * ORDER):
            at = tuple(axis[batch] for axis in inexact)
            integral = _log_integral(dist._take(at[-1]), lower[at], upper[at])
            error = np.abs(np.exp(integral) - mass[at])
            agrees = error <= 1e-12 * term_size[at] + 1e-280
            result[at] = np.where(agrees, integral, result[at])
    return result


def _log_integral(dist: Primitives, lower: Array, upper: Array) -> Array:
    """Return log P(lower < Y <= upper) by integrating the density; shapes are (rows,).

    The panels double in width from each end to the middle.
    """
    step, zeros = dist.step, np.zeros(len(dist))
    if step is not None:
        lower, upper = (np.floor(in_steps(end, step)) + 1 for end in (lower, upper))

    def log_density(x: Array) -> Array:
        return dist._logpdf(x if step is None else multiples(np.floor(x), step))

    def variation(lower: Array, upper: Array) -> Array:
        """Return how far the log density at the ends is from that in the middle."""
        logs = log_density(np.stack([lower, upper, lower / 2 + upper / 2]))
        return np.abs(logs[:2] - logs[2]).max(axis=0)

    fall = variation(lower, upper)
    endless = upper - lower > 1e3 * np.minimum(np.abs(lower), np.abs(upper))
    endless &= ~(fall < 1e-3)  # A narrow range that starts at 0 is no tail.
    if endless.any():
        # A tail ends with the support, or a million times as far from the median.
        first, center, last = (dist._ppf(zeros + q) / (step or 1) for q in (0, 0.5, 1))
        far = 1e6 * np.minimum(np.abs(lower - center), np.abs(upper - center))
        ends = (
            np.maximum(upper - far, first),
            np.minimum(lower + far, last + bool(step)),
        )
        lower = np.where(endless & (upper < center), np.fmax(lower, ends[0]), lower)
        upper = np.where(endless & (lower > center), np.fmin(upper, ends[1]), upper)
        fall = variation(lower, upper)
    half = np.maximum(upper - lower, 0) / 2
    doublings = np.log2(1 + np.nan_to_num(fall).max()) + 24 * endless.any()
    # The rule for sums is of half the degree, so its panels grow half as fast.
    powers = np.arange(min(int(doublings), 64), -0.1, -1 if step is None else -0.5)
    shares = np.append(0, 0.5**powers)[:, None]
    edges = np.concatenate([lower + half * shares, upper - half * shares[-2::-1]])
    edges = edges if step is None else np.rint(edges)
    nodes, weights = panel_rule(edges[:-1].ravel(), edges[1:].ravel(), step is not None)
    shape = -1, len(dist)
    log_weights = np.log(np.maximum(weights, 0)).reshape(shape)
    return logsumexp(log_density(nodes.reshape(shape)) + log_weights, axis=0)
