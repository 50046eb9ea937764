"""
Classes and labels
==================

Multiclass and multilabel probabilities for the bundled digits.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_mlp_mdn import MLPClassifier
from sklearn_mlp_mdn.metrics import expected_calibration_error


def properties(digits):
    return np.column_stack([digits % 2 == 0, digits > 4, np.isin(digits, [2, 3, 5, 7])])


X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
for title, encode, names in [
    ("Which digit? The probabilities sum to 1.", np.asarray, range(10)),
    (
        "Which properties? Each has its own probability.",
        properties,
        ["even", "over 4", "prime"],
    ),
]:
    model = MLPClassifier(random_state=0).fit(X, encode(y))
    proba, truth = model.predict_proba(X_test), encode(y_test)
    print(f"\n{title}")
    print(f"  accuracy {np.mean(model.predict(X_test) == truth):.3f}")
    print(f"  log-likelihood {model.score(X_test, truth):.3f}")
    print(f"  calibration error {expected_calibration_error(truth, proba):.3f}")
    for row in np.argsort(np.abs(proba - 0.5).min(axis=1))[:3]:
        stated = [
            f"{name}: {p:.2f}"
            for name, p in zip(names, proba[row], strict=True)
            if p > 0.02
        ]
        print(f"  a hard {y_test[row]} gets {', '.join(stated)}")
