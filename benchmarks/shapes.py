"""Small tables of curves and branches: the defaults beside three classical models.

A loss is how far the mean log-likelihood on fresh rows falls short of the truth's. A
scenario is a shape, a size, a number of idle inputs and a seed. It fails if our loss is
0.15 nats above the least of a polynomial's, a Gaussian process's and a joint mixture's.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import BayesianRidge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures

from benchmarks.harness import Store, chosen_seeds, parse_options, threads
from sklearn_mlp_mdn import MDNRegressor, distributions

SIZES, IDLE, N_FRESH, MARGIN = (50, 150, 500), (0, 4), 4000, 0.15
# The number of inputs, which are uniform on (-1, 1), and from those the components'
# weights, means and scales.
SHAPES = {
    "wave": (1, lambda a: ([1], [np.sin(6 * a)], [0.15])),
    "step": (1, lambda a: ([1], [a > 0.2], [0.1])),
    "peak": (2, lambda a, b: ([1], [np.exp(-5 * np.hypot(a - 0.2, b) ** 2)], [0.05])),
    "ridge": (3, lambda a, b, c: ([1], [np.tanh(3 * (a + b - c))], [0.1])),
    "saddle": (2, lambda a, b: ([1], [np.sin(3 * a) * np.cos(3 * b)], [0.1])),
    "funnel": (1, lambda a: ([1], [a], [0.3 * np.exp(1.5 * a)])),
    "two lines": (1, lambda a: ([0.5, 0.5], [a + 1, a - 1], [0.15, 0.15])),
    "cross": (1, lambda a: ([0.5, 0.5], [a, -a], [0.08, 0.08])),
    "fork": (
        1,
        lambda a: ([0.5, 0.5], np.outer([1, -1], (a + 0.3).clip(0)), [0.07, 0.07]),
    ),
    "switch": (
        2,
        lambda a, b: (expit(np.outer([3, -3], b)), [1 + a / 2, -1 - a**2], [0.1, 0.2]),
    ),
    "outliers": (2, lambda a, b: ([0.92, 0.08], [a + b**2] * 2, [0.1, 1.5])),
    "skewed": (
        2,
        lambda a, b: (
            [0.6, 0.3, 0.1],
            np.add.outer([0, 0.3, 0.9], a - b),
            [0.1, 0.25, 0.5],
        ),
    ),
}


def draw(shape: str, n_rows: int, n_idle: int, rng: np.random.Generator) -> tuple:
    """Return X, y, and the truth's mean log-likelihood."""
    n_inputs, law = SHAPES[shape]
    X = rng.uniform(-1, 1, (n_rows, n_inputs + n_idle))
    parts = (
        np.column_stack([np.zeros(n_rows) + one for one in part])
        for part in law(*X.T[:n_inputs])
    )
    truth = distributions.GaussianMixture(*parts)
    y = truth.sample(1, rng)[:, 0]
    return X, y, truth.logpdf(y).mean()


def _polynomial(
    X: np.ndarray, y: np.ndarray, fresh: np.ndarray, truth: np.ndarray
) -> float:
    model = Pipeline([("terms", PolynomialFeatures()), ("ridge", BayesianRidge())])
    search = GridSearchCV(model, {"terms__degree": [1, 2, 3]}, cv=3).fit(X, y)
    return (
        norm(*search.best_estimator_.predict(fresh, return_std=True))
        .logpdf(truth)
        .mean()
    )


def _process(
    X: np.ndarray, y: np.ndarray, fresh: np.ndarray, truth: np.ndarray
) -> float:
    kernel = 1.0 * kernels.RBF([0.5] * X.shape[1]) + kernels.WhiteKernel(0.1)
    model = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)
    return norm(*model.predict(fresh, return_std=True)).logpdf(truth).mean()


def _joint_mixture(
    X: np.ndarray, y: np.ndarray, fresh: np.ndarray, truth: np.ndarray
) -> float:
    rows, options = (
        np.column_stack([X, y]),
        {"reg_covar": 1e-3, "n_init": 2, "random_state": 0},
    )
    fits = (GaussianMixture(count, **options).fit(rows) for count in (1, 2, 3, 4, 6))
    best = min(fits, key=lambda fit: fit.bic(rows))
    of_inputs = GaussianMixture(best.n_components)
    of_inputs.weights_, of_inputs.means_ = best.weights_, best.means_[:, :-1]
    roots = np.linalg.cholesky(best.covariances_[:, :-1, :-1])
    of_inputs.precisions_cholesky_ = np.linalg.inv(roots).swapaxes(1, 2)
    return best.score(np.column_stack([fresh, truth])) - of_inputs.score(fresh)


def measure(shape: str, n_rows: int, n_idle: int, seed: int) -> dict:
    rng = np.random.default_rng([seed, n_rows, n_idle, [*SHAPES].index(shape)])
    (X, y, _), (*fresh, best) = (draw(shape, n, n_idle, rng) for n in (n_rows, N_FRESH))
    peer = max(fit(X, y, *fresh) for fit in (_polynomial, _process, _joint_mixture))
    ours = MDNRegressor(random_state=seed).fit(X, y).score(*fresh)
    return {"ours": best - ours, "best peer": best - peer}


def main() -> None:
    options = parse_options(__doc__, seeds=range(3))
    store, records = Store(options, "shapes"), []
    warnings.simplefilter("ignore")
    for seed, *case in product(chosen_seeds(options), SHAPES, SIZES, IDLE):
        key = dict(zip(("shape", "rows", "idle", "seed"), (*case, seed), strict=True))
        with threads(1):
            records.append(store.measure(key, measure, *case, seed))
    found, losses = pd.DataFrame(records), ["ours", "best peer"]
    found["fails"] = found.ours > found["best peer"] + MARGIN
    print(
        found.pivot_table(losses, "shape", "rows", sort=False).to_markdown(
            floatfmt=".2f"
        )
    )
    print(f"\nMedian loss:\n\n{found[losses].median().to_markdown(floatfmt='.3f')}")
    failures = found.groupby("rows").fails.sum()
    print(f"\nFailures of {len(found)}, by rows:\n\n{failures.to_markdown()}")


if __name__ == "__main__":
    main()
