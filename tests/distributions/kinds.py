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

N_ROWS, N_MEMBERS, N_COMPONENTS = 2, 2, 4
CONTINUOUS = ["gaussian", "student_t", "log", "log1p", "logit", "gamma"]
DISCRETE = ["poisson", "negative_binomial", "binomial", "zero_inflated", "rounded"]
MIXED = ["hurdle", "tobit", "zero_one", "heaped", "capped_gamma"]
KINDS = [*CONTINUOUS, *DISCRETE, "capped_counts", "rounded_hurdle", *MIXED]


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

    def sorted(self):
        y, position = np.unique(self.y, return_inverse=True)
        return y, np.bincount(position, self.mass)


def _table(weights, components, n_members, inverse=np.asarray):
    """Tabulate counts whole, and densities at 20,001 quantiles per component."""
    if hasattr(components[0], "pmf"):
        counts = np.arange(3000.0)
        pairs = [(counts, one.pmf(counts)) for one in components]
    else:
        u = np.sinh(np.linspace(-4.1, 4.1, 20_001))
        mass = special.expit(u) * special.expit(-u) * np.gradient(u)
        pairs = [
            (inverse(one.ppf(special.expit(u))), mass / mass.sum())
            for one in components
        ]
    y, mass = np.array(pairs).swapaxes(0, 1)
    owner = np.repeat(np.eye(n_members), len(weights) // n_members, axis=1)
    by_member = owner[..., None] * weights[:, None] * mass
    return Table(y.ravel(), by_member.reshape(n_members, -1))


def _mixture(kind, rng):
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
    return dist, [
        _table(w, [family(*one) for one in row], N_MEMBERS, inverse.get(kind, np.array))
        for w, row in zip(weights, np.stack(parameters, axis=-1), strict=True)
    ]


def build(kind, seed):
    """Return a distribution of two rows, and a ``Table`` for each."""
    rng = np.random.default_rng(seed)
    if kind == "gamma":
        shape, scale = rng.uniform(0.6, 5, (2, N_ROWS))
        frozen = [stats.gamma(a, scale=s) for a, s in zip(shape, scale, strict=True)]
        return Gamma(shape, scale), [_table(np.ones(1), [one], 1) for one in frozen]
    if kind == "binomial":
        p = rng.random(N_ROWS)
        return Binomial(p), [_table(np.ones(1), [stats.binom(30, q)], 1) for q in p]
    if kind.startswith("rounded"):
        base, tables = build("student_t" if kind == "rounded" else "hurdle", seed)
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
    }
    if kind not in wrapped:
        return _mixture(kind, rng)
    name, values, lower, upper = wrapped[kind]
    base, tables = build(name, seed)
    n_members = len(tables[0].by_member)
    shares = rng.dirichlet([1] * len(values) + [4], (N_ROWS, n_members))
    return WithPointMasses(base, values, np.log(shares), lower, upper), [
        Table(
            np.append(values, np.clip(table.y, lower, upper)),
            np.hstack([p[:, :-1] / n_members, p[:, -1:] * table.by_member]),
        )
        for table, p in zip(tables, shares, strict=True)
    ]
