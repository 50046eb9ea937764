"""Each query, on each kind of one-target distribution, against brute force."""

import pickle
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_mlp_mdn import metrics
from sklearn_mlp_mdn._data.censoring import censored
from sklearn_mlp_mdn.distributions import concatenate
from tests.distributions.kinds import KINDS, WHOLE, build

pytestmark = pytest.mark.filterwarnings("error")
# The tables place a density's mass to about this.
GRAIN = 3e-4


@pytest.fixture(
    scope="module",
    params=[(kind, seed) for kind in KINDS for seed in range(2)]
    + [(f"truncated_{kind}", 0) for kind in WHOLE],
    ids=lambda case: f"{case[0]}-{case[1]}",
)
def case(request):
    return build(*request.param)


@pytest.mark.study
def test_moments_and_expectations(case):
    dist, tables = case
    cut = float(dist.ppf(0.6)[0]) + 0.01
    for function, tolerance in [
        (lambda y: y**2, 1e-4),
        (lambda y: np.maximum(y - cut, 0), 1e-4),
        (lambda y: y > cut, GRAIN),
        (lambda y: y == 0, GRAIN),
        (np.tanh, 1e-4),
    ]:
        expected = [table.expect(function) for table in tables]
        assert_allclose(dist.expect(function), expected, tolerance, tolerance)
    assert_allclose(dist.expect(lambda y: y > cut), dist.sf(cut), atol=1e-8)
    assert_allclose(dist.expect(lambda y: 1), 1, atol=1e-9)
    assert_allclose(dist.expect(lambda y: y), dist.mean(), rtol=1e-8, atol=1e-8)
    assert_allclose(dist.expect(np.square), dist.var() + dist.mean() ** 2, rtol=1e-7)
    within, between = dist.variance_parts()
    assert_allclose(within + between, dist.var(), rtol=1e-7)
    for table, variance in zip(tables, between, strict=True):
        members = table.by_member[table.by_member.any(axis=1)]
        shares = members.sum(axis=1)
        scatter = (members @ table.y / shares - table.mass @ table.y) ** 2
        assert_allclose(variance, shares @ scatter, rtol=1e-3, atol=1e-4)


@pytest.mark.study
def test_each_row_s_arguments_reach_the_function(case):
    dist, tables = case
    cuts, units = dist.ppf([0.3, 0.8]).diagonal(), np.array([2.0, -1.0])
    result = dist.expect(lambda y, cut, unit: unit * (y > cut), cuts, units)
    assert_allclose(result, units * dist.sf(cuts), atol=1e-8)
    excess = dist.expect(lambda y, cut: np.maximum(y - cut, 0), cuts)
    for table, cut, value in zip(tables, cuts, excess, strict=True):
        assert_allclose(value, table.mass @ np.maximum(table.y - cut, 0), 1e-4, 1e-4)


@pytest.mark.study
def test_probabilities_and_quantiles(case):
    dist, tables = case
    q = np.random.default_rng(0).random((2, 9))
    y = dist.ppf(q)
    for i, table in enumerate(tables):
        assert_allclose(
            dist.cdf(y)[i], table.mass @ (table.y[:, None] <= y[i]), 0, GRAIN
        )
        assert_allclose(
            dist.pmf(y)[i], table.mass @ (table.y[:, None] == y[i]), 0, GRAIN
        )
        assert_allclose(dist.ppf(q[i])[i], y[i], rtol=1e-12)
    assert_allclose(dist.cdf(y) + dist.sf(y), 1)
    assert (dist.cdf(y) >= q - 1e-11).all()
    assert (dist.cdf(y) - dist.pmf(y) <= q + 1e-11).all()
    assert_allclose(dist.isf(1 - q), y, rtol=1e-9, atol=1e-9)
    assert_allclose(dist.ppf(dist.cdf(y)), y, rtol=1e-8, atol=1e-9)
    assert_allclose(dist.pdf(y)[dist.pmf(y) > 0], dist.pmf(y)[dist.pmf(y) > 0])
    assert_allclose(dist.cdf([[-np.inf, np.inf]]), [[0, 1]] * 2)
    assert_allclose(dist.cdf(dist.ppf(1)), 1)
    assert_array_equal(dist.isf(0), dist.ppf(1))
    assert_allclose(dist.cdf(dist.ppf(0) - 1e-2), 0)


@pytest.mark.study
def test_expected_shortfall_and_crps(case):
    dist, tables = case
    levels, points = [0, 0.1, 0.6, 0.975], np.array([-3.3, 0, 0.37, 4, 250.5])
    for i, table in enumerate(tables):
        y, mass = table.sorted()
        cdf = mass.cumsum()
        tails = [np.diff(np.maximum(cdf, q), prepend=q) @ y / (1 - q) for q in levels]
        assert_allclose(dist.expected_shortfall(levels)[i], tails, 2e-4, 2e-4)
        spread = np.diff(y) @ (cdf * (1 - cdf))[:-1]
        crps = mass @ np.abs(y[:, None] - points) - spread
        assert_allclose(dist.crps(points[None])[i], crps, rtol=5e-4, atol=1e-4)


@pytest.mark.study
def test_draws_have_a_flat_pit(case):
    dist, _ = case
    y = dist.sample(3000, random_state=0).ravel()
    many = dist[np.repeat([0, 1], 3000)]
    assert stats.kstest(metrics.pit_values(y, many), "uniform").pvalue > 1e-3
    limit = many.ppf(0.6)
    hidden = censored(np.minimum(y, limit), np.where(y >= limit, np.inf, y))
    assert stats.kstest(metrics.pit_values(hidden, many), "uniform").pvalue > 1e-3
    assert np.isfinite(many.logpdf(y)).all()


def test_censored_rows_have_their_intervals_probability(case):
    dist, tables = case
    low, high = dist.ppf([0.05, 0.93]).T
    for lower, upper in [(low, high), (low, np.inf), (-np.inf, high), (low - 0.3, low)]:
        y = censored(lower, upper)
        expected = [
            table.mass[(a <= table.y) & (table.y <= b)].sum()
            for table, (a, b) in zip(tables, y, strict=True)
        ]
        assert_allclose(dist.pdf(y), expected, atol=GRAIN)
    assert_allclose(dist.logpdf(censored(high, high)), dist.logpdf(high), atol=1e-14)


@pytest.mark.study
@pytest.mark.parametrize("coverage", [0.2, 0.9])
def test_regions_are_the_smallest_sets(case, coverage):
    dist, tables = case
    region = dist.hdr(coverage)
    for i, table in enumerate(tables):
        y, mass = table.sorted()
        if not dist.step:  # Pool a density's many values in runs, which is quicker.
            starts = np.isin(y, dist.point_masses)
            starts |= np.roll(starts, 1) | (np.arange(len(y)) % 8 == 0)
            y, mass = y[starts], np.add.reduceat(mass, np.flatnonzero(starts))
        y, mass = y[mass > 1e-9], mass[mass > 1e-9]
        row, pieces = dist[i], region.intervals[i]
        inside = ((pieces[:, :1] <= y) & (y <= pieces[:, 1:])).any(axis=0)
        assert_array_equal(row.hdr(coverage).contains(y[None])[0], inside)
        assert (pieces[1:, 0] > pieces[:-1, 1]).all()
        own = row.pmf(y[None])[0]
        least = own[inside].min()
        assert coverage - 5e-3 < mass[inside].sum() < coverage + least + 5e-3
        rank = np.where(own > 0, 1e9 * (1 + own), row.pdf(y[None])[0])
        assert rank[inside].min() >= rank[~inside].max(initial=0)
        if dist.step:
            assert region.size[i] == pytest.approx(inside.sum() * dist.step)
        some = np.unique(np.searchsorted(mass.cumsum(), np.linspace(0.01, 0.99, 7)))
        outside = row[[0] * len(some)].hdr_outside(y[some])
        assert_allclose(outside, mass @ (rank[:, None] <= rank[some]), atol=5e-3)
        assert_array_equal(outside > 1 - coverage, inside[some])


@pytest.mark.study
def test_the_whole_support_is_a_region(case):
    dist, _ = case
    region = dist.hdr(outside=0)
    assert region.contains(dist.ppf([1e-9, 0.5, 1 - 1e-9])).all()
    assert_array_equal([p[-1, 1] for p in region.intervals], dist.ppf(1))


def test_modes_and_their_basins(case):
    dist, tables = case
    peaks, masses = dist.modes(return_mass=True)
    assert_array_equal(dist.mode(), [row[0] for row in peaks])
    for i, table in enumerate(tables):
        y, mass = table.sorted()
        assert masses[i].sum() == pytest.approx(1, abs=1e-9)
        if dist.step:
            y = np.arange(y[mass > 1e-9].min() / dist.step - 1, 400) * dist.step
        else:
            y = y[~np.isin(y, dist.point_masses)][::16]
        heights = np.pad(dist[i].pdf(y[None])[0], 1)
        found = y[(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]
        own = dist[i].point_masses
        if dist.step or not len(own):
            assert_allclose(np.sort(peaks[i]), found, rtol=0.01, atol=0.01)
            assert (np.diff(dist[i].pdf(peaks[i][None])) <= 0).all()
            cuts = np.searchsorted(y, found)
            dips = [a + heights[1:][a:b].argmin() for a, b in pairwise(cuts)]
            basins = np.diff(dist[i].cdf(np.append(y[dips], np.inf)[None]), prepend=0)
            assert_allclose(masses[i][np.argsort(peaks[i])], basins[0], atol=5e-3)
        else:
            taken = y[[0, -1]][np.isin(dist[i].ppf([0, 1])[0], own)]
            expected = np.sort(np.append(np.setdiff1d(found, taken), own))
            assert_allclose(np.sort(peaks[i]), expected, rtol=0.01, atol=0.01)
            assert (np.diff(masses[i]) <= 0).all()
            assert (masses[i] >= dist[i].pmf(peaks[i][None])[0] - 1e-12).all()


@pytest.mark.study
def test_decisions_have_no_regret(case):
    dist, tables = case
    actions = np.linspace(dist.ppf(0.02).min(), dist.ppf(0.98).max(), 41)
    for cost in [
        lambda a, y: np.maximum(4 * (y - a), a - y),
        lambda a, y: abs(y - a) > 0.501,
    ]:
        for chosen, table in zip(dist.decide(cost, actions), tables, strict=True):
            costs = [table.expect(partial(cost, action)) for action in actions]
            assert table.expect(partial(cost, chosen)) <= min(costs) + 3e-3


@pytest.mark.study
def test_rows_summaries_and_saving(case):
    dist, _ = case
    frame = pd.DataFrame(dist.summary(), index=["a", "b"])
    assert list(frame) == ["mean", "std", "q0.05", "q0.5", "q0.95"]
    assert_allclose(frame, np.c_[dist.mean(), dist.std(), dist.ppf([0.05, 0.5, 0.95])])
    joined = pickle.loads(pickle.dumps(concatenate([dist, dist[1], dist[[]]])))
    assert_allclose(joined[[2, 0]].crps(1.0), dist.crps(1.0)[::-1])
    assert_allclose(dist[np.array([False, True])].mean(), dist.mean()[1:])
    assert len(list(dist)) == 2
    empty = dist[[]]
    for result in (empty.mean(), empty.var(), empty.mode(), empty.hdr().size):
        assert result.shape == (0,)
