"""The speed of a distribution's queries, for 100,000 rows of 5 components."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scoringrules
from scipy import optimize, special, stats

from benchmarks.harness import Store, fastest, parse_options, threads
from sklearn_mlp_mdn.distributions import GaussianMixture

LEVEL, N_SCALAR_ROWS = 0.9, 1000
QUERIES = {
    "logpdf": lambda dist, y: dist.logpdf(y),
    "cdf": lambda dist, y: dist.cdf(y),
    "ppf": lambda dist, y: dist.ppf(LEVEL),
    "crps": lambda dist, y: dist.crps(y),
    "sample(10)": lambda dist, y: dist.sample(10, random_state=0),
    "mode": lambda dist, y: dist.mode(),
    "hdr": lambda dist, y: dist.hdr(LEVEL),
}


def problem(n_rows: int) -> tuple[GaussianMixture, np.ndarray]:
    rng, shape = np.random.default_rng(0), (n_rows, 5)
    weights = rng.dirichlet(np.ones(5), n_rows)
    dist = GaussianMixture(weights, rng.normal(0, 2, shape), rng.uniform(0.2, 2, shape))
    return dist, rng.normal(0, 2, n_rows)


def measure_query(name: str, n_rows: int) -> dict:
    small, large, query = problem(n_rows // 10), problem(n_rows), QUERIES[name]
    # Ten small calls in a row take as long as the large one, and meet the same noise.
    runs = {
        "tenths": lambda: [query(*small) for _ in range(10)],
        "whole": lambda: query(*large),
    }
    seconds = fastest(runs, 2 if name in ("mode", "hdr") else 10)
    growth = 10 * seconds["whole"] / seconds["tenths"]
    return {"seconds": seconds["whole"], "time for ten times the rows": growth}


def measure_peers(n_rows: int) -> dict:
    dist, y = problem(n_rows)
    weights, means, scales = dist.weights, dist.means, dist.scales
    own = (means + scales * special.ndtri(LEVEL))[:N_SCALAR_ROWS]

    def row_by_row(cdf: Callable) -> list[float]:
        def gap(t: float, i: int) -> float:
            return weights[i] @ cdf((t - means[i]) / scales[i]) - LEVEL

        return [optimize.brentq(gap, min(q), max(q), args=i) for i, q in enumerate(own)]

    runs = {
        "ppf": lambda: dist.ppf(LEVEL),
        "norm": lambda: row_by_row(stats.norm.cdf),
        "ndtr": lambda: row_by_row(special.ndtr),
        "crps": lambda: dist.crps(y),
        "scoringrules": lambda: scoringrules.crps_mixnorm(y, means, scales, weights),
    }
    seconds = fastest(runs, 10)
    ppf = seconds["ppf"] * N_SCALAR_ROWS / n_rows
    return {
        "brentq on stats.norm.cdf / ppf": seconds["norm"] / ppf,
        "brentq on special.ndtr / ppf": seconds["ndtr"] / ppf,
        "scoringrules / crps": seconds["scoringrules"] / seconds["crps"],
    }


def main() -> None:
    options = parse_options(__doc__)
    store, n_rows = Store(options, "queries"), 10_000 if options.quick else 100_000
    with threads(1):
        rows = [store.measure({"query": q}, measure_query, q, n_rows) for q in QUERIES]
        peers = store.measure({"query": "peers"}, measure_peers, n_rows)
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3g"), end="\n\n")
    print(pd.Series(peers, name="ratio").drop("query").to_markdown(floatfmt=".3g"))


if __name__ == "__main__":
    main()
