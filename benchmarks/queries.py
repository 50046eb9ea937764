"""The speed of a distribution's queries, for 100,000 rows of 5 components.

``decide`` has 1,000 rows and 1,000 actions. With ``--baseline``, the slow queries are
also timed in turns with another version of the package, and their answers compared.
"""

import importlib
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import scoringrules
from scipy import optimize, special, stats

from benchmarks.harness import Store, fastest, make_parser, threads
from sklearn_mlp_mdn.distributions import GaussianMixture

LEVEL, N_SCALAR_ROWS = 0.9, 1000
ACTIONS = np.linspace(-8, 8, 1000)


def pinball(action: float, y: np.ndarray) -> np.ndarray:
    return np.maximum(4 * (y - action), action - y)


QUERIES = {
    "logpdf": lambda dist, y: dist.logpdf(y),
    "cdf": lambda dist, y: dist.cdf(y),
    "ppf": lambda dist, y: dist.ppf(LEVEL),
    "crps": lambda dist, y: dist.crps(y),
    "sample(10)": lambda dist, y: dist.sample(10, random_state=0),
    "mode": lambda dist, y: dist.mode(),
    "hdr": lambda dist, y: dist.hdr(LEVEL),
    "decide, squared": lambda dist, y: dist.decide(lambda a, y: (a - y) ** 2, ACTIONS),
    "decide, pinball": lambda dist, y: dist.decide(pinball, ACTIONS),
}
SLOW = ["mode", "hdr", "decide, squared", "decide, pinball"]


def problem(
    n_rows: int, make: type = GaussianMixture
) -> tuple[GaussianMixture, np.ndarray]:
    rng, shape = np.random.default_rng(0), (n_rows, 5)
    weights = rng.dirichlet(np.ones(5), n_rows)
    dist = make(weights, rng.normal(0, 2, shape), rng.uniform(0.2, 2, shape))
    return dist, rng.normal(0, 2, n_rows)


def measure_query(name: str, n_rows: int) -> dict:
    small, large, query = problem(n_rows // 10), problem(n_rows), QUERIES[name]
    # Ten small calls in a row take as long as the large one, and meet the same noise.
    runs = {
        "tenths": lambda: [query(*small) for _ in range(10)],
        "whole": lambda: query(*large),
    }
    seconds = fastest(runs, 2 if name in SLOW else 10)
    growth = 10 * seconds["whole"] / seconds["tenths"]
    tracemalloc.start()
    query(*large)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return {
        "seconds": seconds["whole"],
        "time for ten times the rows": growth,
        "peak MB": peak / 1e6,
    }


def load_baseline(folder: Path) -> type:
    """Return ``GaussianMixture`` from the package in another folder."""
    ours = {k: v for k, v in sys.modules.items() if k.startswith("sklearn_mlp_mdn")}
    for name in ours:
        del sys.modules[name]
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        module = importlib.import_module("sklearn_mlp_mdn.distributions")
    sys.modules.update(ours)
    if not Path(module.__file__).is_relative_to(folder):
        raise SystemExit(f"{folder} holds no sklearn_mlp_mdn.")
    return module.GaussianMixture


def measure_baseline(name: str, n_rows: int, baseline: type) -> dict:
    problems = {"ours": problem(n_rows), "baseline": problem(n_rows, baseline)}
    seconds, answers = dict.fromkeys(problems, np.inf), {}
    for _ in range(3):
        for version, arguments in problems.items():
            start = time.process_time()
            answer = QUERIES[name](*arguments)
            seconds[version] = min(seconds[version], time.process_time() - start)
            answers[version] = answer.size if name == "hdr" else answer
    gaps = np.abs(answers["ours"] - answers["baseline"])
    return {
        "CPU seconds": seconds["ours"],
        "baseline's": seconds["baseline"],
        "times as fast": seconds["baseline"] / seconds["ours"],
        "rows that differ by 1e-6": int((gaps > 1e-6).sum()),
        "largest difference": gaps.max(),
    }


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
    parser = make_parser(__doc__)
    parser.add_argument(
        "--baseline", type=Path, help="a folder that holds another sklearn_mlp_mdn"
    )
    options = parser.parse_args()
    store, n_rows = Store(options, "queries"), 10_000 if options.quick else 100_000

    def show(table: str, names: Iterable[str], measure: Callable, *args: type) -> None:
        records = []
        for name in names:
            size = n_rows // 100 if "decide" in name else n_rows
            key = {"table": table, "query": name}
            records.append(store.measure(key, measure, name, size, *args))
        frame = pd.DataFrame(records).drop(columns="table")
        print(frame.to_markdown(index=False, floatfmt=".3g"), end="\n\n")

    with threads(1):
        show("alone", QUERIES, measure_query)
        peers = store.measure({"query": "peers"}, measure_peers, n_rows)
        ratios = pd.Series(peers, name="ratio").drop("query")
        print(ratios.to_markdown(floatfmt=".3g"), end="\n\n")
        if options.baseline:
            folder = options.baseline.resolve()
            show(f"beside {folder.name}", SLOW, measure_baseline, load_baseline(folder))


if __name__ == "__main__":
    main()
