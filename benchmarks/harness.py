"""What the benchmarks share: options, a resumable store of results, and tables."""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.data import Split, splits


def make_parser(
    description: str, datasets: Sequence[str] = (), models: Sequence[str] = ()
) -> argparse.ArgumentParser:
    """Return the shared options. Benchmarks on tables can choose among them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a short, rough run")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(__file__).parent / "results",
        help="where finished measurements are kept; a rerun skips them",
    )
    if datasets:
        parser.add_argument(
            "--data",
            type=Path,
            default=Path("data"),
            help="the folder that holds UCI_Datasets/, tables/ and suite/",
        )
        parser.add_argument("--datasets", nargs="+", choices=datasets, default=datasets)
    if models:
        parser.add_argument("--models", nargs="+", choices=models, default=models)
    return parser


def parse_options(
    description: str, datasets: Sequence[str] = (), models: Sequence[str] = ()
) -> argparse.Namespace:
    """Read the command line."""
    return make_parser(description, datasets, models).parse_args()


class Store:
    """Measurements kept as lines of JSON, so that an interrupted run resumes."""

    def __init__(self, options: argparse.Namespace, name: str) -> None:
        options.results.mkdir(parents=True, exist_ok=True)
        self.path = options.results / f"{name}{'-quick' * options.quick}.jsonl"
        self.path.touch()

    def records(self) -> list[dict]:
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def measure(self, key: dict, function: Callable[..., dict], *args: object) -> dict:
        """Return the record for ``key``, from ``function(*args)`` if it is new."""
        for record in self.records():
            if key.items() <= record.items():
                return record
        record = key | function(*args)
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        return record


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Hold torch, BLAS and OpenMP to ``count`` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    with threadpool_limits(count):
        yield
    torch.set_num_threads(before)


def timed(function: Callable[[], object]) -> float:
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def fastest(runs: dict[str, Callable], repeats: int) -> dict[str, float]:
    """Warm each run up, then time them in turns, so that all see the same machine."""
    rounds = [
        {name: timed(run) for name, run in runs.items()} for _ in range(repeats + 1)
    ]
    return {name: min(times[name] for times in rounds[1:]) for name in runs}


def run_on_splits(
    options: argparse.Namespace,
    name: str,
    evaluate: Callable[[str, int, Split], dict],
    datasets: Iterable[str] = (),
    models: Iterable[str] = (),
    n_splits: int | None = None,
) -> pd.DataFrame:
    """Evaluate each chosen model on each split of each chosen table, on one thread."""
    store, records = Store(options, name), []
    for dataset in datasets or options.datasets:
        try:
            chosen = list(
                islice(splits(options.data, dataset), options.quick or n_splits)
            )
        except FileNotFoundError as error:
            print(f"Skipping {dataset}; set --data to find it. {error}")
            continue
        for seed, split in enumerate(chosen):
            for model in models or options.models:
                key = {"dataset": dataset, "model": model, "split": seed}
                with threads(1):
                    records.append(store.measure(key, evaluate, model, seed, split))
    if not records:
        raise SystemExit("None of the chosen tables was found.")
    return pd.DataFrame(records)


def print_table(records: pd.DataFrame, metric: str, style: str = ".2f") -> None:
    """Print a metric's mean and standard error over splits as a Markdown table."""

    def cell(values: pd.Series) -> str:
        def text(value: float, style: str) -> str:
            return (
                f"{float(f'{value:{style}}'):g}" if "g" in style else f"{value:{style}}"
            )

        error = text(values.sem(), ".1g" if "g" in style else style)
        return text(values.mean(), style) + f" ± {error}" * (len(values) > 1)

    if metric in records:
        table = records.dropna(subset=metric).pivot_table(
            metric, "model", "dataset", aggfunc=cell, sort=False, fill_value=""
        )
        print(f"\n{table.rename_axis(metric).to_markdown(disable_numparse=True)}")


def print_geometric_means(records: pd.DataFrame, metric: str) -> pd.Series:
    """Print and return each model's geometric mean, over tables, of its mean metric."""
    if records.empty:
        return pd.Series()
    means = records.pivot_table(metric, "model", "dataset", sort=False)
    overall = np.exp(np.log(means).mean(axis=1, skipna=False))
    print(f"\nGeometric mean over {', '.join(means.columns)}:\n")
    print(overall.rename(metric).to_markdown(floatfmt=".3g"))
    return overall
