"""
Learned and polynomial features
===============================

Compare learned features with polynomial features as the number of inputs D grows.

A polynomial of degree p has C(D + p, p) terms. The network's last layer has 64 units
whatever D is. Five of the inputs matter, and the noise alone has an RMSE of 0.5.
"""

import time
from math import comb

from sklearn.datasets import make_friedman1
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from sklearn_mlp_mdn import LearnedFeatures, MLPRegressor

DEGREE, MAX_TERMS = 3, 30_000
network = MLPRegressor(hidden_layer_sizes=(64, 64), random_state=0)

print(f"{'D':>4} {'features':<11} {'terms':>8} {'seconds':>8} {'RMSE':>6}")
for n_inputs in (5, 10, 20, 50, 100):
    X, y = make_friedman1(2000, n_inputs, noise=0.5, random_state=0)
    for name, features, n_terms in [
        ("polynomial", PolynomialFeatures(DEGREE), comb(n_inputs + DEGREE, DEGREE)),
        ("learned", LearnedFeatures(network), 64),
    ]:
        row = f"{n_inputs:>4} {name:<11} {n_terms:>8,}"
        if n_terms > MAX_TERMS:
            print(f"{row}  not run: {8e-9 * 1000 * n_terms:.1f} GB for 1,000 rows")
            continue
        start = time.perf_counter()
        model = make_pipeline(StandardScaler(), features, RidgeCV([0.01, 1, 100, 1e4]))
        model.fit(X[:1000], y[:1000])
        seconds = time.perf_counter() - start
        error = root_mean_squared_error(y[1000:], model.predict(X[1000:]))
        print(f"{row} {seconds:>8.2f} {error:>6.2f}")
