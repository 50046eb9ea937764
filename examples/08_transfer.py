"""
Transfer learning
=================

Compare a linear probe, a frozen layer and fine-tuning, with 40 labelled digits.

The source model knows only whether a digit is even, over 4, prime, or has a loop. The
target task is to name the digit. Source, target and test rows do not overlap.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_mlp_mdn import MLPClassifier

X, y = load_digits(return_X_y=True)
X_source, X_rest, y_source, y_rest = train_test_split(
    X, y, train_size=1100, random_state=0
)
X, X_test, y, y_test = train_test_split(
    X_rest, y_rest, train_size=40, stratify=y_rest, random_state=0
)

groups = [0, 2, 4, 6, 8], [5, 6, 7, 8, 9], [2, 3, 5, 7], [0, 6, 8, 9]
properties = np.column_stack([np.isin(y_source, group) for group in groups])
trunk = MLPClassifier(random_state=0).fit(X_source, properties).export_trunk()

print(f"{'':<22} {'accuracy':>8} {'log loss':>9}")
for name, settings in {
    "random start": {},
    "linear probe": {"pretrained": trunk, "n_frozen_layers": "all"},
    "first layer frozen": {"pretrained": trunk, "n_frozen_layers": 1},
    "fine-tuning at 0.1": {"pretrained": trunk, "trunk_learning_rate_factor": 0.1},
    "default fine-tuning": {"pretrained": trunk},
}.items():
    model = MLPClassifier(random_state=0, **settings).fit(X, y)
    accuracy = np.mean(model.predict(X_test) == y_test)
    print(f"{name:<22} {accuracy:>8.3f} {-model.score(X_test, y_test):>9.3f}")
