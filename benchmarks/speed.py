"""Training and prediction speed, as ratios to peers that run the same network."""

import warnings
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from sklearn import neural_network
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet
from torch.distributions import Categorical, MixtureSameFamily, Normal

from benchmarks.harness import Store, fastest, parse_options, threads
from sklearn_mlp_mdn import MDNRegressor, MLPRegressor

N_COMPONENTS, N_BATCHES = 5, 50
# Features, hidden layers, batch size and epochs.
CASES = {
    "small": (8, (64, 64), 128, 20),
    "medium": (20, (128, 128), 256, 10),
    "large": (100, (512, 512), 512, 2),
}


class StockMixtureLoss(torch.nn.Module):
    def forward(self, outputs: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        logits, means, raw = outputs.chunk(3, dim=1)
        components = Normal(means, torch.nn.functional.softplus(raw) + 1e-3)
        mixture = MixtureSameFamily(Categorical(logits=logits), components)
        return -mixture.log_prob(y).mean()


def stock_skorch(widths: tuple[int, ...], batch_size: int, epochs: int) -> NeuralNet:
    layers = []
    for n_inputs, n_outputs in pairwise(widths):
        layers += [torch.nn.Linear(n_inputs, n_outputs), torch.nn.ReLU()]
    return NeuralNet(
        torch.nn.Sequential(*layers[:-1]),
        StockMixtureLoss,
        optimizer=torch.optim.AdamW,
        lr=1e-3,
        batch_size=batch_size,
        max_epochs=epochs,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
    )


def matrix_products(widths: tuple[int, ...], batch_size: int, n_steps: int) -> Callable:
    """Return a function that does a fit's matrix products and nothing else."""
    products = []
    for depth, (n_inputs, n_outputs) in enumerate(pairwise(widths)):
        weight = torch.randn(n_outputs, n_inputs)
        x, grad = torch.randn(n_inputs, batch_size), torch.randn(n_outputs, batch_size)
        products += [(weight, x), (grad, x.T)] + [(weight.T, grad)] * (depth > 0)

    def run() -> None:
        for _ in range(n_steps):
            for left, right in products:
                torch.mm(left, right)

    return run


def measure(case: str, repeats: int) -> dict:
    n_features, hidden, batch_size, epochs = CASES[case]
    X, y = make_friedman1(N_BATCHES * batch_size, n_features, noise=1.0, random_state=0)
    X, y = (X - X.mean(0)) / X.std(0), (y - y.mean()) / y.std()
    X32, y32 = X.astype(np.float32), y.astype(np.float32)
    same = {
        "hidden_layer_sizes": hidden,
        "activation": "relu",
        "batch_size": batch_size,
        "max_iter": epochs,
        "early_stopping": False,
        "random_state": 0,
    }
    mdn = MDNRegressor(n_components=N_COMPONENTS, feature_embedding=None, **same)
    mlp = MLPRegressor(feature_embedding=None, **same)
    peer = neural_network.MLPRegressor(n_iter_no_change=epochs, **same)
    widths, n_steps = (n_features, *hidden, 3 * N_COMPONENTS), epochs * N_BATCHES
    fit = fastest(
        {
            "mdn": lambda: mdn.fit(X, y),
            "skorch": lambda: stock_skorch(widths, batch_size, epochs).fit(X32, y32),
            "products": matrix_products(widths, batch_size, n_steps),
            "mlp": lambda: mlp.fit(X, y),
            "sklearn32": lambda: peer.fit(X32, y32),
            "sklearn": lambda: peer.fit(X, y),
        },
        repeats,
    )
    row = X[:1]
    predict = fastest(
        {
            name: lambda model=model: [model.predict(row) for _ in range(200)]
            for name, model in {"mdn": mdn, "mlp": mlp, "sklearn": peer}.items()
        },
        3 * repeats,
    )
    return {
        "MDN step, µs": 1e6 * fit["mdn"] / n_steps,
        "stock skorch / MDN": fit["skorch"] / fit["mdn"],
        "MDN / matrix products alone": fit["mdn"] / fit["products"],
        "scikit-learn / MLP": fit["sklearn"] / fit["mlp"],
        "scikit-learn on float32 / MLP": fit["sklearn32"] / fit["mlp"],
        "one row: MLP / scikit-learn": predict["mlp"] / predict["sklearn"],
        "one row: MDN / scikit-learn": predict["mdn"] / predict["sklearn"],
    }


def main() -> None:
    options = parse_options(__doc__)
    warnings.simplefilter("ignore", ConvergenceWarning)
    store, columns = Store(options, "speed"), {}
    for n_threads in (1,) if options.quick else (1, 2):
        for case in list(CASES)[: 2 if options.quick else None]:
            key = {"case": f"{case}, {n_threads} thread{'s' * (n_threads > 1)}"}
            with threads(n_threads):
                record = store.measure(key, measure, case, 1 if options.quick else 3)
            columns[record.pop("case")] = record
    print(pd.DataFrame(columns).to_markdown(floatfmt=".2f"))


if __name__ == "__main__":
    main()
