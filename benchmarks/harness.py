"""What the benchmarks share: options, a resumable store of results, and tables.

A benchmark that takes ``--released`` must not import the package until it has read its
options, which choose where the package comes from.
"""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.data import Split, splits

RELEASED = "released "  # Starts the name of a model from another checkout.
SEED_STRIDE = 1000  # More than any table has splits, so no two fits share a state.


def make_parser(
    description: str,
    datasets: Sequence[str] = (),
    models: Sequence[str] = (),
    seeds: Sequence[int] = (),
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
    if seeds:
        parser.add_argument("--seeds", nargs="+", type=int, default=list(seeds))
    return parser


def parse_options(
    description: str,
    datasets: Sequence[str] = (),
    models: Sequence[str] = (),
    seeds: Sequence[int] = (),
) -> argparse.Namespace:
    """Read the command line."""
    return make_parser(description, datasets, models, seeds).parse_args()


def parse_with_release(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Read the command line, and import the package from ``--released`` if given."""
    parser.add_argument(
        "--released",
        type=Path,
        metavar="DIR",
        help="run only our estimators, from this checkout; later runs report beside it",
    )
    options = parser.parse_args()
    if options.released:
        folder = options.released.resolve()
        sys.path.insert(0, str(folder))
        source = Path(importlib.import_module("sklearn_mlp_mdn").__file__).parents[1]
        if source != folder:
            parser.error(f"sklearn_mlp_mdn came from {source}, not from {folder}")
    return options


def chosen_models(
    options: argparse.Namespace, ours: Iterable[str], peers: Iterable[str] = ()
) -> list[str]:
    """Name the models to run. With ``--released`` they are ours alone, marked so."""
    if options.released:
        return [RELEASED + name for name in ours if name in options.models]
    return [name for name in (*ours, *peers) if name in options.models]


def chosen_seeds(options: argparse.Namespace) -> list[int]:
    return options.seeds[:1] if options.quick else options.seeds


class Store:
    """Measurements kept as lines of JSON, so that an interrupted run resumes.

    Those of a release have a file of their own, which can be kept when the code changes
    and the other file has to go.
    """

    def __init__(self, options: argparse.Namespace, name: str) -> None:
        options.results.mkdir(parents=True, exist_ok=True)
        stem = name + "-quick" * options.quick
        self._paths = {
            True: options.results / f"{stem}-released.jsonl",
            False: options.results / f"{stem}.jsonl",
        }
        self._records = [
            json.loads(line)
            for path in self._paths.values()
            if path.exists()
            for line in path.read_text().splitlines()
        ]

    def matching(self, key: dict) -> list[dict]:
        return [record for record in self._records if key.items() <= record.items()]

    def measure(self, key: dict, function: Callable[..., dict], *args: object) -> dict:
        """Return the record for ``key``, from ``function(*args)`` if it is new."""
        if found := self.matching(key):
            return found[0]
        record = key | function(*args)
        is_released = key.get("model", "").startswith(RELEASED)
        with self._paths[is_released].open("a") as file:
            file.write(json.dumps(record) + "\n")
        self._records.append(record)
        return record

    def select(self, **allowed: Iterable) -> pd.DataFrame:
        """Return the records, from any run, whose named fields have allowed values."""
        records = self._records
        for field, values in allowed.items():
            values = set(values)
            records = [record for record in records if record.get(field) in values]
        return pd.DataFrame(records)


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


def run_on_splits(
    options: argparse.Namespace,
    name: str,
    evaluate: Callable[[str, int, Split], dict],
    datasets: Iterable[str] = (),
    models: Iterable[str] = (),
    n_splits: int | None = None,
) -> pd.DataFrame:
    """Evaluate each chosen model on each split of each chosen table, on one thread.

    ``evaluate`` takes the model's name, a random state and the split. The state is the
    split's number, and each of ``--seeds`` but 0 moves it to another.
    """
    store, records = Store(options, name), []
    repeats = (
        [{"seed": s} for s in chosen_seeds(options)] if "seeds" in options else [{}]
    )
    for dataset in datasets or options.datasets:
        try:
            chosen = list(
                islice(splits(options.data, dataset), options.quick or n_splits)
            )
        except FileNotFoundError as error:
            print(f"Skipping {dataset}; set --data to find it. {error}")
            continue
        for repeat, (i, split) in product(repeats, enumerate(chosen)):
            state = i + SEED_STRIDE * repeat.get("seed", 0)
            for model in models or options.models:
                key = {"dataset": dataset, "model": model, "split": i} | repeat
                with threads(1):
                    records.append(store.measure(key, evaluate, model, state, split))
    if not records:
        raise SystemExit("None of the chosen tables was found.")
    return pd.DataFrame(records)


def with_error(value: float, error: float, style: str = ".3f") -> str:
    """Write a value and its standard error, leaving out whichever is not known."""

    def text(value: float, style: str) -> str:
        return f"{float(f'{value:{style}}'):g}" if "g" in style else f"{value:{style}}"

    if np.isnan(value):
        return ""
    if np.isnan(error):
        return text(value, style)
    return f"{text(value, style)} ± {text(error, '.1g' if 'g' in style else style)}"


def print_table(
    records: pd.DataFrame, metric: str, style: str = ".2f", n_folds: float = np.inf
) -> None:
    """Print a metric's mean and standard error over splits as a Markdown table.

    Splits beyond ``n_folds`` hold out the same rows again, and do not shrink the error.
    """

    def cell(values: pd.Series) -> str:
        error = values.std() / np.sqrt(min(len(values), n_folds))
        return with_error(values.mean(), error, style)

    if metric in records:
        table = records.dropna(subset=metric).pivot_table(
            metric, "model", "dataset", aggfunc=cell, sort=False, fill_value=""
        )
        print(f"\n{table.rename_axis(metric).to_markdown(disable_numparse=True)}")


def print_changes(
    records: pd.DataFrame, metric: str, style: str = ".3f", n_folds: float = np.inf
) -> None:
    """Print each model's metric less its release's, paired on the splits both ran."""
    if metric not in records:
        return
    key = [field for field in ("model", "dataset", "split", "seed") if field in records]
    is_released = records.model.str.startswith(RELEASED)
    release = records[is_released].assign(
        model=records.model.str.removeprefix(RELEASED)
    )
    pairs = records[~is_released].merge(release, on=key, suffixes=("", " before"))
    title = f"{metric}, less the release's"
    pairs[title] = pairs[metric] - pairs[f"{metric} before"]
    if pairs[title].notna().any():
        print_table(pairs, title, style, n_folds)


def print_geometric_means(records: pd.DataFrame, metric: str) -> pd.Series:
    """Print and return each model's geometric mean, over tables, of its mean metric."""
    if records.empty:
        return pd.Series()
    means = records.pivot_table(metric, "model", "dataset", sort=False)
    overall = np.exp(np.log(means).mean(axis=1, skipna=False))
    print(f"\nGeometric mean over {', '.join(means.columns)}:\n")
    print(overall.rename(metric).to_markdown(floatfmt=".3g"))
    return overall
