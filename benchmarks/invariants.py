"""Does a change to a table that carries no information leave the fit as good?

Skill is the share of a constant's loss on fresh rows that a model removes, by the CRPS
or the log loss. A scenario is a table, a change and a seed. It fails if the change
costs 0.05 of skill, takes the cover of 90% intervals under 80%, or moves a score by
0.25 nats.
"""

import warnings
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr, expit

from benchmarks.harness import Store, chosen_seeds, parse_options, threads
from sklearn_mlp_mdn import (
    HeteroscedasticRegressor,
    MDNRegressor,
    MLPClassifier,
    metrics,
)

N_FRESH = 2000
Rng = np.random.Generator


def _frame(values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(values).add_prefix("x")


def _curves(n: int, rng: Rng) -> tuple:
    group, x = rng.integers(5, size=n), rng.uniform(-1, 1, n)
    X = pd.DataFrame({"group": [f"g{k}" for k in group], "x": x})
    return X, rng.normal(np.sin((group + 2) * x + 2 * group), 0.15)


def _surface(n: int, rng: Rng) -> tuple:
    X = np.column_stack([rng.integers(8, size=n) / 7, rng.random((n, 2))])
    return _frame(X), rng.normal(np.sin(9 * X[:, 0] * X[:, 1]) + X[:, 2], 0.15)


def _survey(n: int, rng: Rng) -> tuple:
    X = rng.integers(3, size=(n, 6))
    return _frame(X), rng.logistic(1.2 * X[:, 0] - X[:, 1] - 0.7) > 0


def _classes(n: int, rng: Rng) -> tuple:
    X = rng.normal(size=(n, 4))
    logits = 2 * np.column_stack([X[:, 0] * X[:, 1], X[:, 2], -X[:, 2]])
    return _frame(X), rng.gumbel(logits).argmax(axis=1)


def _counts(n: int, rng: Rng) -> tuple:
    X = rng.integers(5, size=(n, 4))
    return _frame(X), 1.0 * rng.poisson(np.exp(X[:, :2] @ [0.5, -0.3]))


def _amounts(n: int, rng: Rng) -> tuple:
    X = rng.normal(size=(n, 2))
    is_paid = rng.random(n) < expit(2 * X[:, 0])
    return _frame(X), is_paid * rng.lognormal(X[:, 1] / 2, 0.4)


TABLES = {
    "curves": (_curves, MDNRegressor),
    "surface": (_surface, HeteroscedasticRegressor),
    "survey": (_survey, MLPClassifier),
    "classes": (_classes, MLPClassifier),
    "counts": (_counts, MDNRegressor),
    "amounts": (_amounts, MDNRegressor),
}


class Case(NamedTuple):
    """What a model is fitted on and asked about. ``unit`` multiplies every number y."""

    X: pd.DataFrame
    y: np.ndarray
    fresh: pd.DataFrame
    weights: np.ndarray | None = None
    unit: float = 1.0
    max_iter: int | str = "auto"

    def rows(self, index: np.ndarray) -> "Case":
        return self._replace(X=self.X.iloc[index], y=self.y[index])

    def inputs(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> "Case":
        both = change(pd.concat([self.X, self.fresh], ignore_index=True))
        return self._replace(X=both[: len(self.y)], fresh=both[len(self.y) :])


def _rescaled(X: pd.DataFrame) -> pd.DataFrame:
    numbers = 1000 * X.select_dtypes("number") + 1e5
    return X.assign(**numbers)[X.columns[::-1]]


def _imputed(case: Case, rng: Rng) -> Case:
    is_number = case.y.dtype.kind == "f"
    return case._replace(y=np.append(case.y.mean(), case.y[1:])) if is_number else case


CHANGES: dict[str, Callable[[Case, Rng], Case]] = {
    "none": lambda case, rng: case,
    "sorted by X": lambda case, rng: case.rows(case.X.sort_values([*case.X]).index),
    "sorted by y": lambda case, rng: case.rows(case.y.argsort(kind="stable")),
    "survey weights": lambda case, rng: case._replace(
        weights=rng.integers(800, 1200, len(case.y))
    ),
    "resampled": lambda case, rng: case.rows(rng.choice(len(case.y), 8 * len(case.y))),
    "other units": lambda case, rng: case.inputs(_rescaled)._replace(unit=1000.0),
    "row numbers": lambda case, rng: case.inputs(pd.DataFrame.reset_index),
    "one imputed y": _imputed,
    "fewer epochs": lambda case, rng: case._replace(max_iter=100),
}


def measure(table: str, change: str, seed: int, n_rows: int = 500) -> dict:
    """Return the skill, the cover and the score after a change."""
    (draw, estimator), rng = TABLES[table], np.random.default_rng(seed)
    (X, y), (fresh, truth) = draw(n_rows, rng), draw(N_FRESH, rng)
    case = CHANGES[change](Case(X, y, fresh), rng)
    model = estimator(max_iter=case.max_iter, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        if estimator is MLPClassifier:
            loss = -model.fit(case.X, case.y, case.weights).score(case.fresh, truth)
            constant = entr(np.bincount(truth) / N_FRESH).sum()
            return {"skill": 1 - loss / constant, "cover": np.nan, "score": np.nan}
        truth = truth * case.unit
        dist = model.fit(case.X, case.y * case.unit, case.weights).predict_dist(
            case.fresh
        )
        constant = np.abs(np.subtract.outer(truth, truth)).mean() / 2
        return {
            "skill": 1 - metrics.crps(truth, dist) / constant,
            "cover": metrics.interval_coverage(truth, dist),
            "score": model.score(case.fresh, truth) if case.unit == 1 else np.nan,
        }


def fails(before: dict, after: dict) -> bool:
    return bool(
        not after["skill"] > before["skill"] - 0.05
        or after["cover"] < 0.8
        or abs(after["score"] - before["score"]) > 0.25
    )


def main() -> None:
    options = parse_options(__doc__, seeds=range(3))
    store, records = Store(options, "invariants"), []
    for seed, table, change in product(chosen_seeds(options), TABLES, CHANGES):
        key = {"table": table, "change": change, "seed": seed}
        with threads(1):
            after = store.measure(key, measure, table, change, seed)
        if change == "none":
            before = after
        else:
            records.append(
                after | {"before": before["skill"], "fails": fails(before, after)}
            )
    found = pd.DataFrame(records)
    print(found[found.fails].to_markdown(index=False, floatfmt=".2f"))
    print(f"\n{found.fails.sum()} of {len(found)} scenarios fail.")


if __name__ == "__main__":
    main()
