"""Random distributions of every kind, each with an oracle made from SciPy alone."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from sklearn_mlp_mdn.distributions import (
    Distribution,
    GaussianMixture,
    NegativeBinomialMixture,
    PoissonMixture,
    StudentTMixture,
)
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses

N_ROWS, N_MEMBERS, N_COMPONENTS, N_NODES = 2, 2, 4, 20_001
CONTINUOUS = ["gaussian", "student_t", "log", "log1p", "logit", "gamma"]
DISCRETE = ["poisson", "negative_binomial", "binomial", "zero_inflated", "rounded"]
MIXED = ["hurdle", "tobit", "zero_one", "heaped", "capped_gamma"]
WHOLE = [*CONTINUOUS, *DISCRETE, "capped_counts", "rounded_hurdle", *MIXED]
STACKED = ["heaped_grid", "heaped_positive", "rounded_positive"]
KINDS = [*WHOLE, *STACKED]


class Gamma(Distribution):
    def __init__(self, shape, scale):
        self.shape, self.scale = shape, scale

    def __len__(self):
        return len(self.shape)

    def _take(self, rows):
        return Gamma(self.shape[rows], self.scale[rows])

    def _logpdf(self, y):
        return stats.gamma.logpdf(y, self.shape, scale=self.scale)

    def _cdf(self, y):
        return stats.gamma.cdf(y, self.shape, scale=self.scale)

    def _ppf(self, q):
        return stats.gamma.ppf(q, self.shape, scale=self.scale)


class Binomial(Distribution):
    step = 1

    def __init__(self, p):
        self.p = p

    def __len__(self):
        return len(self.p)

    def _take(self, rows):
        return Binomial(self.p[rows])

    def _logpdf(self, y):
        return stats.binom.logpmf(y, 30, self.p)

    def _cdf(self, y):
        return stats.binom.cdf(y, 30, self.p)

    def _ppf(self, q):
        return stats.binom.ppf(q, 30, self.p)


@dataclass
class Table:
    """One row, by brute force: values with their probabilities, by member."""

    y: np.ndarray
    by_member: np.ndarray

    @property
    def mass(self):
        return self.by_member.sum(axis=0)

    def expect(self, function):
        return self.mass @ function(self.y)

    def truncated(self, lower, upper):
        kept = (lower < self.y) & (self.y <= upper)
        return Table(self.y[kept], self.by_member[:, kept] / self.mass[kept].sum())

    def sorted(self):
        y, position = np.unique(self.y, return_inverse=True)
        return y, np.bincount(position, self.mass)


def _table(weights, components, n_members, inverse=np.asarray, n_nodes=N_NODES):
    """Tabulate counts whole, and densities at `n_nodes` quantiles per component."""
    if hasattr(components[0], "pmf"):
        counts = np.arange(3000.0)
        pairs = [(counts, one.pmf(counts)) for one in components]
    else:
        u = np.sinh(np.linspace(-4.1, 4.1, n_nodes))
        mass = special.expit(u) * special.expit(-u) * np.gradient(u)
        pairs = [
            (inverse(one.ppf(special.expit(u))), mass / mass.sum())
            for one in components
        ]
    y, mass = np.array(pairs).swapaxes(0, 1)
    owner = np.repeat(np.eye(n_members), len(weights) // n_members, axis=1)
    by_member = owner[..., None] * weights[:, None] * mass
    return Table(y.ravel(), by_member.reshape(n_members, -1))


def _mixture(kind, rng, n_nodes):
    shape = N_ROWS, N_COMPONENTS
    weights = rng.dirichlet([2, 2], (N_ROWS, N_MEMBERS)).reshape(shape) / N_MEMBERS
    means, scales = rng.normal(0, 1.5, shape), rng.uniform(0.15, 0.9, shape)
    rates, df = np.exp(rng.uniform(-1, 4, shape)), rng.uniform(4, 20, shape)
    inverse = {"log": np.exp, "log1p": np.expm1, "logit": special.expit}
    options = {"n_members": N_MEMBERS}
    if kind == "poisson":
        dist = PoissonMixture(weights, rates, **options)
        family, parameters = stats.poisson, [rates]
    elif kind == "negative_binomial":
        dist = NegativeBinomialMixture(weights, rates, scales**2, **options)
        family, parameters = stats.nbinom, [scales**-2, 1 / (1 + scales**2 * rates)]
    elif kind == "student_t":
        dist = StudentTMixture(weights, means, scales, df=df, **options)
        family, parameters = stats.t, [df, means, scales]
    else:
        transform = kind if kind in inverse else None
        dist = GaussianMixture(weights, means, scales, transform=transform, **options)
        family, parameters = stats.norm, [means, scales]
    to_y = inverse.get(kind, np.array)
    return dist, [
        _table(w, [family(*one) for one in row], N_MEMBERS, to_y, n_nodes)
        for w, row in zip(weights, np.stack(parameters, axis=-1), strict=True)
    ]


def build(kind, seed, n_nodes=N_NODES):
    """Return a distribution of two rows, and a ``Table`` for each."""
    rng = np.random.default_rng(seed)
    if kind == "gamma":
        shape, scale = rng.uniform(0.6, 5, (2, N_ROWS))
        frozen = [stats.gamma(a, scale=s) for a, s in zip(shape, scale, strict=True)]
        return Gamma(shape, scale), [_table(np.ones(1), [one], 1) for one in frozen]
    if kind == "binomial":
        p = rng.random(N_ROWS)
        return Binomial(p), [_table(np.ones(1), [stats.binom(30, q)], 1) for q in p]
    if kind == "positive":
        base, tables = build("gaussian", seed)
        return base.truncated(0), [table.truncated(0, np.inf) for table in tables]
    if kind.startswith("truncated_"):
        # A bound falls between two nodes, which a log scale sets far apart.
        n_nodes *= 5 if "log" in kind or "hurdle" in kind else 1
        base, tables = build(kind.removeprefix("truncated_"), seed, n_nodes)
        # One row keeps its middle, and the other its upper tail.
        lower = base.ppf([[0.02], [0.45]])[:, 0]
        lower[lower == base.ppf(0.9)] -= base.step or 0.5
        upper = np.array([base.ppf(0.9)[0], np.inf])
        bounded = map(Table.truncated, tables, lower, upper)
        return base.truncated(lower, upper), list(bounded)
    if kind.startswith("rounded"):
        base, tables = build(kind.partition("_")[2] or "student_t", seed, n_nodes)
        rounded = [Table(np.floor(t.y * 5 + 0.5) / 5, t.by_member) for t in tables]
        return base.rounded(0.2), rounded
    wrapped = {
        "zero_inflated": ("negative_binomial", [0], 0, np.inf),
        "capped_counts": ("poisson", [20, 3], -np.inf, 20),
        "hurdle": ("log", [0], 0, np.inf),
        "tobit": ("student_t", [0], 0, np.inf),
        "zero_one": ("logit", [1, 0], 0, 1),
        "heaped": ("gaussian", [-1, 0.5, 1.5], -np.inf, 1.5),
        "capped_gamma": ("gamma", [6], -np.inf, 6),
        "heaped_grid": ("rounded_gaussian", [-1, 0.4, 1.6], -1, 1.6),
        "heaped_positive": ("positive", [0], 0, np.inf),
    }
    if kind not in wrapped:
        return _mixture(kind, rng, n_nodes)
    name, values, lower, upper = wrapped[kind]
    base, tables = build(name, seed, n_nodes)
    n_members = len(tables[0].by_member)
    shares = rng.dirichlet([1] * len(values) + [4], (N_ROWS, n_members))
    parts = [table.by_member.sum(axis=1, keepdims=True) for table in tables]
    return WithPointMasses(base, values, np.log(shares), lower, upper), [
        Table(
            np.append(values, np.clip(table.y, lower, upper)),
            np.hstack([p[:, :-1] * part, p[:, -1:] * table.by_member]),
        )
        for table, p, part in zip(tables, shares, parts, strict=True)
    ]
