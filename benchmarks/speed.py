"""The time of every public call, beside earlier checkouts and other libraries.

    python -m benchmarks.speed [--beside REVISION_OR_FOLDER ...] [--sections NAME ...]

Each checkout runs in a separate process, and the peers share this checkout's. They take
turns at each call, on one thread. The column "now" is this checkout's figure, and the
other columns divide it by theirs, so a ratio under 1 is in its favour. A call that an
earlier checkout lacks is skipped. Times are processor times, except for a step's.

Models have their defaults, and those that are queried were fitted on 1,000 rows. The
tables "pandas" and "polars" are real hotel bookings, and the others are generated
arrays. A ~ marks a slow call that was timed on fewer rows and scaled up.

A rerun skips what is finished, unless a checkout's source has changed. The sections
"columns", "rows" and "labels" measure memory and need Linux. The last two run only if
they are named.
"""

import argparse
import hashlib
import io
import logging
import subprocess
import sys
import tarfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks import speed_cases as cases
from benchmarks.harness import Store, make_parser
from benchmarks.speed_cases import CLASSIFIER, MDN, peers_of

ROOT, PACKAGE, NOW = Path(__file__).resolve().parents[1], "sklearn_mlp_mdn", "now"
SIMPLER_REGRESSORS = "HeteroscedasticRegressor", "MLPRegressor"
ESTIMATORS = MDN, *SIMPLER_REGRESSORS, CLASSIFIER
OTHER_TARGETS = "positive", "counts", "two counts", "5 targets"
QUERIES = "predict", "interval", "score", "10 draws", "crps", "mode"
# The call, the estimator and the table.
PREDICTIONS = [
    *((call, MDN, table) for table in ("plain", *OTHER_TARGETS) for call in QUERIES),
    *((call, MDN, "plain") for call in ("cdf", "hdr", "decide", "unfamiliarity")),
    *((call, name, "plain") for name in SIMPLER_REGRESSORS for call in QUERIES),
    *((call, CLASSIFIER, "plain") for call in ("predict", "predict_proba", "score")),
    *(("predict", name, "pandas") for name in (MDN, *SIMPLER_REGRESSORS)),
    ("predict_proba", CLASSIFIER, "pandas"),
    ("interval", MDN, "pandas"),
    ("predict", MDN, "polars"),
]
PREDICTIONS.remove(("mode", MDN, "two counts"))  # Discrete targets have no joint mode.


class Case(NamedTuple):
    """One measurement: ``measure(peer, *arguments)``, from ``speed_cases``."""

    name: str
    measure: Callable[..., dict]
    arguments: tuple
    peers: tuple[str, ...] = ()


def fit_cases(options: argparse.Namespace) -> Iterator[Case]:
    fits = [(name, "plain", n) for name in ESTIMATORS for n in (100, 1000, 10_000)]
    fits.insert(3, (MDN, "plain", 100_000))
    fits += [(MDN, table, 1000) for table in OTHER_TARGETS]
    fits += [(name, "pandas", 1000) for name in ESTIMATORS]
    for estimator, table, n_rows in fits:
        if not options.quick or n_rows == 100:
            name, peers = (
                f"{estimator}, {table}, {n_rows:,}",
                peers_of(estimator, table),
            )
            yield Case(name, cases.time_fit, (estimator, table, n_rows), peers)


def call_case(
    options: argparse.Namespace, call: str, estimator: str, table: str, *rows: float
) -> Case:
    """Return the case of a call. `rows` are the last arguments of ``time_call``."""
    return Case(
        f"{estimator}, {table}: {call}",
        cases.time_call,
        (call, estimator, table, options.n_train, *rows),
        peers_of(estimator, table, call),
    )


def one_row_cases(options: argparse.Namespace) -> Iterator[Case]:
    for prediction in PREDICTIONS:
        yield call_case(options, *prediction, 1)


def batch_cases(options: argparse.Namespace) -> Iterator[Case]:
    n_rows = 300 if options.quick else 100_000
    for prediction in PREDICTIONS:
        yield call_case(options, *prediction, n_rows, options.limit)


def inspection_cases(options: argparse.Namespace) -> Iterator[Case]:
    models = [(name, "plain") for name in ESTIMATORS]
    models += [(MDN, table) for table in ("positive", "counts", "two counts", "pandas")]
    for estimator, table in models:
        yield call_case(options, "effect", estimator, table, options.n_train)
    yield call_case(options, "summary", MDN, "plain", 1)


def saving_cases(options: argparse.Namespace) -> Iterator[Case]:
    for estimator, table in *((name, "plain") for name in ESTIMATORS), (MDN, "pandas"):
        for call in "save", "load":
            yield Case(
                f"{estimator}, {table}: {call}",
                cases.time_pickle,
                (call, estimator, table, options.n_train),
                peers_of(estimator, table, call),
            )


def onnx_cases(options: argparse.Namespace) -> Iterator[Case]:
    yield Case("1 target", cases.time_export, (MDN, "plain", options.n_train))
    table = "3 targets" if options.quick else "100 targets"
    yield Case(table, cases.time_export, (MDN, table, min(options.n_train, 300)))


def step_cases(options: argparse.Namespace) -> Iterator[Case]:
    for network in cases.NETWORKS:
        arguments = network, 2 if options.quick else 10
        yield Case(network, cases.time_step, arguments, (cases.SKORCH,))


def growth_cases(sizes: dict[Callable, int], options: argparse.Namespace) -> Iterator:
    for prepare, size in sizes.items():
        size //= 100 if options.quick else 1
        name = f"{size:,} {prepare.__name__.removeprefix('many_').replace('_', ' ')}"
        yield Case(name, cases.measure_memory, (prepare, size))


# Each section's title, and its cases.
SECTIONS = {
    "fit": ("Default fits, by the number of rows", fit_cases),
    "row": ("One row", one_row_cases),
    "batch": ("100,000 rows", batch_cases),
    "inspection": ("Inspection, on 1,000 rows", inspection_cases),
    "saving": ("Pickles", saving_cases),
    "onnx": ("to_onnx", onnx_cases),
    "steps": ("A training step", step_cases),
    "columns": ("Many columns", partial(growth_cases, {cases.many_columns: 20_000})),
    "rows": (
        "Many rows",
        partial(growth_cases, {cases.many_rows: 10**6, cases.streamed_rows: 10**6}),
    ),
    "labels": (
        "Many labels",
        partial(growth_cases, {cases.many_levels: 70_000, cases.many_classes: 2000}),
    ),
}
OPTIONAL_SECTIONS = "rows", "labels"


def find_checkout(name: str, scratch: Path) -> Path:
    """Return the folder `name`, or else extract that git revision under `scratch`."""
    if (Path(name) / PACKAGE).is_dir():
        return Path(name).resolve()
    archive = subprocess.run(
        ["git", "archive", name, PACKAGE], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        raise SystemExit(f"{name} is neither a checkout of {PACKAGE} nor a revision.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(scratch / name, filter="data")
    return (scratch / name).resolve()


def source_digest(folder: Path) -> str:
    sources = (path.read_bytes() for path in sorted((folder / PACKAGE).rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def use_checkout(folder: Path) -> None:
    """Import the package from `folder`, on one thread, and warm it up."""
    sys.path.insert(0, str(folder))
    if not Path(cases.package().__file__).is_relative_to(folder):
        raise ImportError(f"{PACKAGE} was not imported from {folder}.")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # The ONNX exporter logs each step that it skips.
    torch.set_num_threads(1)
    threadpool_limits(1)
    cases.package().MDNRegressor(max_iter=2).fit(*cases.float32_table(100, 4))


def make_process(folder: Path) -> ProcessPoolExecutor:
    """Return a process for one checkout, which starts when it is first used."""
    return ProcessPoolExecutor(1, get_context("spawn"), use_checkout, (folder,))


class CallError(Exception):
    """A measurement raised. Unlike the original error, any process can unpickle it."""


def attempt(case: Case, peer: str | None) -> dict:
    try:
        return case.measure(peer, *case.arguments)
    except Exception as error:
        raise CallError(repr(error)) from error


def measure_growth(case: Case, folder: Path) -> dict:
    """Measure a case at its size and at a tenth of it, and compare the two.

    Each has a new process, in which no memory is left over from an earlier fit.
    """
    prepare, size = case.arguments
    results = []
    for count in size, size // 10:
        with make_process(folder) as process:
            sized = case._replace(arguments=(prepare, count))
            results.append(process.submit(attempt, sized, None).result())
    whole, tenth = results
    return whole | {
        "time over a tenth's": whole["seconds"] / tenth["seconds"],
        "peak over a tenth's": whole["peak MB"] / max(tenth["peak MB"], 1),
    }


def measure_case(
    case: Case, folders: dict[str, Path], processes: dict[str, ProcessPoolExecutor]
) -> dict:
    """Return each checkout's and each peer's figures for one case."""
    figures = {}
    for name in *folders, *case.peers:
        peer = None if name in folders else name
        try:
            if case.measure is cases.measure_memory:
                figures[name] = measure_growth(case, folders[name])
            else:
                process = processes[NOW if peer else name]
                figures[name] = process.submit(attempt, case, peer).result()
        except CallError as error:
            if name == NOW:
                raise
            print(f"Skipping {case.name} for {name}: {error!s:.150}", file=sys.stderr)
    return {"figures": figures}


def format_figure(value: float, unit: str) -> str:
    if unit != "seconds":
        return f"{value:,.1f}"
    if value < 1e-3:
        return f"{1e6 * value:.0f} µs"
    return f"{1e3 * value:.3g} ms" if value < 1 else f"{value:.1f} s"


def table_rows(name: str, figures: dict[str, dict]) -> Iterator[dict]:
    """Yield a row for each of a case's figures: this checkout's, and its ratios."""
    for unit, value in figures[NOW].items():
        if unit == "is_scaled":
            continue
        row = {"": name if unit == "seconds" else f"{name}, {unit}"}
        for contender, found in figures.items():
            mark = "~" if found.get("is_scaled") else ""
            if contender == NOW:
                row[NOW] = mark + format_figure(value, unit)
            elif found[unit] > 0:
                row[f"/ {contender}"] = f"{mark}{value / found[unit]:.2f}"
        yield row


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--beside",
        nargs="+",
        default=[],
        metavar="CHECKOUT",
        help="earlier versions, as git revisions or folders",
    )
    parser.add_argument(
        "--sections",
        nargs="+",
        choices=SECTIONS,
        default=[name for name in SECTIONS if name not in OPTIONAL_SECTIONS],
    )
    parser.add_argument("--no-peers", action="store_true", help="time only checkouts")
    parser.add_argument(
        "--limit",
        type=float,
        default=1.5,
        help="the seconds above which a call on 100,000 rows gets fewer; inf for never",
    )
    options = parser.parse_args()
    options.n_train = 100 if options.quick else 1000
    return options


def main() -> None:
    options = parse_options()
    store, failures = Store(options, "speed"), []
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        folders = {NOW: ROOT}
        folders |= {name: find_checkout(name, scratch) for name in options.beside}
        sources = {name: source_digest(folder) for name, folder in folders.items()}
        processes = {
            name: stack.enter_context(make_process(folder))
            for name, folder in folders.items()
        }
        for section in options.sections:
            (title, make_cases), rows = SECTIONS[section], []
            for case in make_cases(options):
                if options.no_peers:
                    case = case._replace(peers=())
                key = {"section": section, "case": case.name, "limit": options.limit}
                key |= {"sources": sources, "peers": list(case.peers)}
                try:
                    record = store.measure(key, measure_case, case, folders, processes)
                    rows += table_rows(case.name, record["figures"])
                except CallError as error:
                    failures.append(f"{title}, {case.name}: {error}")
                    rows.append({"": case.name, NOW: "fails"})
            table = pd.DataFrame(rows).fillna("")
            text = table.to_markdown(index=False, disable_numparse=True)
            print(f"\n{title}{' (smaller, for --quick)' * options.quick}\n\n{text}")
            sys.stdout.flush()
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    main()
