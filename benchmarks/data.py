"""The benchmark tables and their train/test splits."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Split = tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]

# Name: folder under UCI_Datasets, and how many of its standard splits are used.
UCI = {
    "yacht": ("yacht", 20),
    "energy": ("energy", 20),
    "concrete": ("concrete", 20),
    "kin8nm": ("kin8nm", 5),
    "power": ("power-plant", 5),
    "naval": ("naval-propulsion-plant", 5),
    "protein": ("protein-tertiary-structure", 2),
    "wine": ("wine-quality-red", 20),
}
SMALL_OR_WIDE = ("geyser", "mcycle", "diabetes", "noisy", "wide")
CLASSIFICATION = ("phoneme", "adult", "satimage", "letter", "mammography")
N_TARGETS = {"enb": 2, "jura": 3, "yeast_multilabel": 14}
# Each table's task, source, target, dropped columns, size and credit, by name.
SUITE = pd.read_csv(Path(__file__).with_name("suite.csv"), index_col="name").fillna("")


def choosing_half(task: str) -> list[str]:
    """Return the tables that defaults may be chosen on: every other one by name."""
    return sorted(SUITE.index[SUITE.task == task])[::2]


def load_table(folder: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a generated table, one bundled with scikit-learn, or a CSV file."""
    if name == "noisy":
        X, y = datasets.make_regression(
            200, 20, n_informative=2, noise=60.0, random_state=0
        )
    elif name == "wide":
        X, y = datasets.make_friedman1(2000, 500, noise=1.0, random_state=0)
    elif name == "diabetes":
        X, y = datasets.load_diabetes(return_X_y=True)
    else:
        table = pd.read_csv(folder / "tables" / f"{name}.csv")
        n_targets = N_TARGETS.get(name, 1)
        X, y = table.iloc[:, :-n_targets], table.iloc[:, -n_targets:]
        return X, y.to_numpy().squeeze()
    return pd.DataFrame(X), y


def splits(folder: Path, name: str) -> Iterator[Split]:
    """Yield ``X_train, y_train, X_test, y_test`` for each split of a table."""
    if name in UCI:
        subfolder, n_splits = UCI[name]
        root = folder / "UCI_Datasets" / subfolder / "data"

        def index(stem: str) -> np.ndarray:
            return np.loadtxt(root / f"index_{stem}.txt").astype(int)

        values = np.loadtxt(root / "data.txt")
        X, y = pd.DataFrame(values[:, index("features")]), values[:, index("target")]
        rows = [(index(f"train_{i}"), index(f"test_{i}")) for i in range(n_splits)]
    elif name in SUITE.index:
        task = SUITE.task[name]
        table = pd.read_csv(folder / "suite" / task / f"{name}.csv")
        table, n_splits = (table[:1000], 2) if task == "regression" else (table, 1)
        X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
        fold = np.arange(len(y)) % 4
        rows = [(fold != i, fold == i) for i in range(n_splits)]
    else:
        X, y = load_table(folder, name)
        if name in CLASSIFICATION:
            splitter = StratifiedShuffleSplit(3, test_size=0.2, random_state=0)
        elif len(y) < 1000:
            splitter = RepeatedKFold(n_splits=5, n_repeats=4, random_state=0)
        else:
            splitter = ShuffleSplit(3, test_size=0.2, random_state=0)
        rows = list(splitter.split(X, y))
    for train, test in rows:
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def careful_preprocessing() -> ColumnTransformer:
    """Return the usual way to ready a mixed table for a network."""
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=True), StandardScaler()
    )
    labels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return ColumnTransformer(
        [("numbers", numbers, make_column_selector(dtype_include="number"))],
        remainder=labels,
    )
