"""Time and memory as the rows grow, for 50 float32 features. Needs Linux's /proc."""

import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Store, parse_options, threads
from sklearn_mlp_mdn import MDNRegressor
from sklearn_mlp_mdn._fit.copies import merge_copies
from sklearn_mlp_mdn._fit.data import Data

N_FEATURES, CHUNK_ROWS = 50, 10_000


def make_rows(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, N_FEATURES), dtype=np.float32)
    return X, np.sin(X[:, 0]) + X[:, 1] * rng.standard_normal(n_rows, dtype=np.float32)


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def warm_up() -> None:
    """Touch torch's code, which the system loads on first use, with a tiny fit."""
    warnings.simplefilter("ignore")
    MDNRegressor(max_iter=1).fit(*make_rows(100))


def measure_fit(n_rows: int) -> dict:
    with threads(1):
        X, y = make_rows(n_rows)
        cold = megabytes("VmRSS")
        warm_up()
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = megabytes("VmRSS")
        model = MDNRegressor(max_iter=2, batch_size=256, random_state=0).fit(X, y)
    size, peak = X.nbytes / 2**20, megabytes("VmHWM")
    return {
        "seconds an epoch": min(model.net_.history[:, "dur"]),
        "input, MB": size,
        "peak of fit / input": (peak - before) / size,
        "first use of torch, MB": before - cold,
    }


def measure_copies(n_rows: int) -> dict:
    """Time the search for copies, where a fifth of the rows are, and a default fit."""
    with threads(1):
        warm_up()
        X, y = make_rows(n_rows)
        X[::5], y[::5] = X[1::5], y[1::5]
        times = [time.process_time()]
        merge_copies(Data.weighted(X, y, np.ones(n_rows)))
        times.append(time.process_time())
        MDNRegressor(random_state=0).fit(X, y)
    finding, fitting = np.diff([*times, time.process_time()])
    return {"finding copies, s": finding, "% of a default fit": 100 * finding / fitting}


def measure_stream(n_rows: int) -> dict:
    with threads(1):
        warm_up()
        model, before = MDNRegressor(random_state=0), megabytes("VmRSS")
        for seed in range(n_rows // CHUNK_ROWS):
            model.partial_fit(*make_rows(CHUNK_ROWS, seed))
    return {"peak of a stream, MB": megabytes("VmHWM") - before}


def in_new_process(function: Callable[[int], dict], n_rows: int) -> dict:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, n_rows).result()


def measure(n_rows: int) -> dict:
    parts = (measure_fit, measure_stream, measure_copies)
    return {k: v for part in parts for k, v in in_new_process(part, n_rows).items()}


def main() -> None:
    options = parse_options(__doc__)
    store = Store(options, "scale")
    sizes = (20_000, 200_000) if options.quick else (100_000, 1_000_000)
    rows = [store.measure({"rows": n}, measure, n) for n in sizes]
    print(pd.DataFrame(rows).set_index("rows").to_markdown(floatfmt=("", *[".2f"] * 7)))


if __name__ == "__main__":
    main()
