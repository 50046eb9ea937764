"""Do the intervals of ``inspection.effect`` cover the true difference?

Each generated table has five correlated inputs, the last of them a flag. In each, two
differences are judged: the flag's, and that between the first input's quartiles.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

from benchmarks.harness import Store, chosen_seeds, parse_options, threads
from sklearn_mlp_mdn import MDNRegressor, MLPClassifier, inspection

SIZES, QUARTILE = (100, 300, 800, 2000), 0.674
# For each kind of y: its mean given the predictor, a draw, and the peer's family.
KINDS = {
    "gaussian": (np.positive, lambda rng, m: rng.normal(m), sm.families.Gaussian),
    "count": (np.exp, lambda rng, m: rng.poisson(m), sm.families.Poisson),
    "binary": (
        expit,
        lambda rng, m: 1 * (rng.random(len(m)) < m),
        sm.families.Binomial,
    ),
}
# What each truth adds to a linear predictor, given two random sizes.
TRUTHS = {
    "linear": lambda X, a, b: 0,
    "curved": lambda X, a, b: a * np.sin(2 * X[:, 0]) + b * np.abs(X[:, 1]),
    "interacting": lambda X, a, b: (
        (a * X[:, 4] + b * np.tanh(X[:, 1])) * np.tanh(X[:, 0])
    ),
}


def judge(kind: str, truth: str, n_rows: int, seed: int) -> dict:
    """Return each difference's cover, and its width over that of statsmodels."""
    rng = np.random.default_rng([seed, n_rows, *map(len, (kind, truth))])
    link, draw, family = KINDS[kind]
    X = np.sqrt(0.6) * rng.normal(size=(n_rows, 5)) + np.sqrt(0.4) * rng.normal(
        size=(n_rows, 1)
    )
    X[:, 4] = X[:, 4] > 0
    unit = 0.5 if kind == "count" else 1.0
    slopes, sizes = rng.normal(0, 0.5, 5), rng.normal(0, 0.7, 2)

    def mean(X: np.ndarray) -> np.ndarray:
        return link(0.3 + unit * (X @ slopes + TRUTHS[truth](X, *sizes)))

    y = draw(rng, mean(X))
    estimator = MLPClassifier if kind == "binary" else MDNRegressor
    model = estimator(random_state=seed).fit(X, y)
    peer, result = sm.GLM(y, sm.add_constant(X), family()).fit(), {}
    coefficients = rng.multivariate_normal(peer.params, peer.cov_params(), 1000).T
    for name, column, values in (
        ("flag", 4, [0, 1]),
        ("number", 0, [-QUARTILE, QUARTILE]),
    ):
        tables = [np.where(np.arange(5) == column, value, X) for value in values]
        true = np.diff([mean(table).mean() for table in tables]).item()
        lower, upper = inspection.effect(model, X, column, values).difference_interval[
            1
        ]
        first, second = (
            link(np.c_[np.ones(n_rows), t] @ coefficients).mean(0) for t in tables
        )
        result[f"covers {name}"] = bool(lower <= true <= upper)
        result[f"width {name}"] = (upper - lower) / np.ptp(
            np.quantile(second - first, [0.05, 0.95])
        )
    return result


def main() -> None:
    options = parse_options(__doc__, seeds=range(6))
    store, records = Store(options, "effects"), []
    warnings.simplefilter("ignore")
    for seed, *case in product(chosen_seeds(options), KINDS, TRUTHS, SIZES):
        key = dict(zip(("kind", "truth", "rows", "seed"), (*case, seed), strict=True))
        with threads(1):
            records.append(store.measure(key, judge, *case, seed))
    table = pd.DataFrame(records)
    table["cover"] = 100 * table.filter(like="covers").mean(axis=1)
    table["width"] = np.log(table.filter(like="width")).mean(axis=1)
    print(f"Cover of 90% intervals over {len(table)} tables, in percent:\n")
    print(
        table.pivot_table("cover", "kind", "truth", margins=True).round(1).to_markdown()
    )
    print("\nWidth over statsmodels', where the truth is linear in the link:\n")
    print(
        np.exp(table[table.truth == "linear"].groupby("kind").width.mean())
        .round(2)
        .to_markdown()
    )


if __name__ == "__main__":
    main()
