"""Time and memory as rows, levels, classes and columns grow. Needs Linux's /proc."""

import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.harness import Store, parse_options, threads
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier
from sklearn_mlp_mdn._fit import steps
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
    """Time the search for copies, where a fifth of the rows are."""
    with threads(1):
        X, y = make_rows(n_rows)
        X[::5], y[::5] = X[1::5], y[1::5]
        start = time.process_time()
        merge_copies(Data.weighted(X, y, np.ones(n_rows)), ())
    return {"finding copies, s": time.process_time() - start}


def many_levels(size: int, rng: np.random.Generator) -> tuple:
    """Two rows a level, and 16 classes."""
    level, x = rng.permutation(2 * size) % size, rng.normal(size=2 * size)
    y = np.where(rng.random(2 * size) < 0.5, level % 16, np.abs(4 * x).astype(int) % 16)
    return MLPClassifier, pd.DataFrame({"level": pd.Categorical(level), "x": x}), y


def many_classes(size: int, rng: np.random.Generator) -> tuple:
    """20,000 rows of 10 columns."""
    y = rng.integers(size, size=20_000)
    return MLPClassifier, rng.normal(rng.normal(size=(size, 10))[y], 0.5), y


def many_columns(size: int, rng: np.random.Generator) -> tuple:
    """2,000 rows."""
    X = rng.standard_normal((2000, size), dtype=np.float32)
    return MDNRegressor, X, X[:, 0] + rng.normal(size=2000)


# What grows: its generator, the two sizes, and the epochs.
GROWTH = {
    "levels": (many_levels, (17_500, 70_000), 2),
    "classes": (many_classes, (500, 2000), 2),
    "columns": (many_columns, (5000, 20_000), 7),
}


def measure_growth(name: str, size: int) -> dict:
    (make, _, epochs), spent, regress = GROWTH[name], [], steps.prepare_table

    def timed_regression(*arguments: object) -> object:
        start, result = time.process_time(), regress(*arguments)
        spent.append(time.process_time() - start)
        return result

    with threads(1), patch.object(steps, "prepare_table", timed_regression):
        estimator, X, y = make(size, np.random.default_rng(0))
        warm_up()
        Path("/proc/self/clear_refs").write_text("5")
        before, start = megabytes("VmRSS"), time.process_time()
        estimator(max_iter=epochs, random_state=0).fit(X, y)
    return {
        "seconds": time.process_time() - start,
        "of which the regression": spent[-1],
        "peak, MB": megabytes("VmHWM") - before,
    }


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
    print(pd.DataFrame(rows).set_index("rows").to_markdown(floatfmt=("", *[".2f"] * 6)))
    grown = [
        store.measure(
            {"what grows": name, "size": size},
            in_new_process,
            partial(measure_growth, name),
            size,
        )
        for name, (_, sizes, _) in GROWTH.items()
        for size in sizes[: 1 if options.quick else None]
    ]
    print(f"\n{pd.DataFrame(grown).to_markdown(index=False, floatfmt='.1f')}")


if __name__ == "__main__":
    main()
