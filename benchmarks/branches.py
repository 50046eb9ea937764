"""Held-out log-likelihood on the generated problems whose y has several branches.

A seed draws the training rows and starts the fit. A ± is the standard error over seeds.
"""

import time
import warnings
from itertools import product

from benchmarks.harness import (
    Store,
    chosen_models,
    chosen_seeds,
    make_parser,
    parse_with_release,
    print_changes,
    print_table,
    threads,
)
from benchmarks.suite import build

N_TEST, TEST_SEED_OFFSET = 10_000, 1_000_000
# Name: the generator, the number of training rows, and the generator's parameters.
PROBLEMS = {
    "two_branches": ("make_two_branches", 1000, {}),
    "inverse_sine": ("make_inverse_sine", 1000, {}),
    # The noise and the training size of examples/demo.py.
    "noisy_branches": ("make_two_branches", 750, {"noise": 0.2}),
}
OURS = ["MDN"]


def evaluate(problem: str, name: str, seed: int) -> dict:
    from sklearn_mlp_mdn import datasets

    generator, n_rows, parameters = PROBLEMS[problem]
    make = getattr(datasets, generator)
    X, y = make(n_rows, random_state=seed, **parameters)
    X_test, y_test = make(N_TEST, random_state=TEST_SEED_OFFSET + seed, **parameters)
    model = build("regression", name, seed)
    start = time.process_time()
    model.fit(X, y)
    seconds = time.process_time() - start
    return {"log-likelihood": model.score(X_test, y_test), "seconds": seconds}


def main() -> None:
    parser = make_parser(__doc__, list(PROBLEMS), OURS, range(10))
    options = parse_with_release(parser)
    warnings.filterwarnings("ignore", "Training reached max_iter")
    store, seeds = Store(options, "branches"), chosen_seeds(options)
    models = chosen_models(options, OURS)
    with threads(1):
        for problem, seed, model in product(options.datasets, seeds, models):
            key = {"dataset": problem, "model": model, "seed": seed}
            store.measure(key, evaluate, problem, model, seed)
    records = store.select(dataset=options.datasets, seed=seeds)
    print_table(records, "log-likelihood", ".3f")
    print_changes(records, "log-likelihood")
    print_table(records, "seconds", ".2g")


if __name__ == "__main__":
    main()
