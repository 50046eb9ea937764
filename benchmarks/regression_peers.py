"""Other libraries' regressors. Each function fits one and returns its predictor.

A predictor maps ``X`` to the mean and the standard deviation of a Gaussian, except that
the quantile forest's returns the quantiles at ``LEVELS``.
"""

from collections.abc import Callable
from math import comb

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

Predictor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
MAX_POLYNOMIAL_TERMS = 2000
# The midpoints of 50 equal steps, which include 0.05 and 0.95.
LEVELS = (np.arange(50) + 0.5) / 50


def polynomial(X: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
    """BayesianRidge on polynomial features, of degree 1 to 3 by validation."""
    X_fit, X_val, y_fit, y_val = train_test_split(
        X, y, test_size=0.2, random_state=seed
    )

    def model(degree: int) -> Pipeline:
        features = PolynomialFeatures(degree, include_bias=False)
        return make_pipeline(StandardScaler(), features, BayesianRidge())

    def error(degree: int) -> float:
        predicted = model(degree).fit(X_fit, y_fit).predict(X_val)
        return root_mean_squared_error(y_val, predicted)

    degrees = [p for p in (1, 2, 3) if comb(X.shape[1] + p, p) <= MAX_POLYNOMIAL_TERMS]
    best = model(min(degrees, key=error, default=1)).fit(X, y)
    return lambda X: best.predict(X, return_std=True)


def _with_constant_variance(
    model: BaseEstimator, X: np.ndarray, y: np.ndarray, seed: int
) -> Predictor:
    """Take the variance from a fifth of the rows, then refit on all of them."""
    X_fit, X_val, y_fit, y_val = train_test_split(
        X, y, test_size=0.2, random_state=seed
    )
    std = root_mean_squared_error(y_val, model.fit(X_fit, y_fit).predict(X_val))
    model.fit(X, y)
    return lambda X: (model.predict(X), np.full(len(X), std))


def sklearn_mlp(X: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
    mlp = MLPRegressor(
        hidden_layer_sizes=(128, 128),
        early_stopping=True,
        n_iter_no_change=30,
        max_iter=1000,
        random_state=seed,
    )
    model = TransformedTargetRegressor(
        make_pipeline(StandardScaler(), mlp), transformer=StandardScaler()
    )
    return _with_constant_variance(model, X, y, seed)


def hist_gradient_boosting(X: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
    model = HistGradientBoostingRegressor(
        max_iter=1000, early_stopping=True, random_state=seed
    )
    return _with_constant_variance(model, X, y, seed)


def ngboost(X: np.ndarray, y: np.ndarray, seed: int) -> Predictor:
    from ngboost import NGBRegressor

    X_fit, X_val, y_fit, y_val = train_test_split(
        X, y, test_size=0.2, random_state=seed
    )
    model = NGBRegressor(n_estimators=2000, verbose=False, random_state=seed)
    model.fit(X_fit, y_fit, X_val, y_val, early_stopping_rounds=50)

    def predict(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        params = model.pred_dist(X, max_iter=model.best_val_loss_itr + 1).params
        return params["loc"], params["scale"]

    return predict


def catboost(X: np.ndarray, y: np.ndarray, seed: int, **options: object) -> Predictor:
    from catboost import CatBoostRegressor

    X_fit, X_val, y_fit, y_val = train_test_split(
        X, y, test_size=0.2, random_state=seed
    )
    model = CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        thread_count=1,
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
        **options,
    ).fit(X_fit, y_fit, eval_set=(X_val, y_val), early_stopping_rounds=50)

    def predict(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = model.predict(X, thread_count=1).T
        return mean, np.sqrt(variance)

    return predict


def quantile_forest(X: np.ndarray, y: np.ndarray, seed: int) -> Callable:
    """A quantile regression forest of 100 trees, with five rows or more in a leaf."""
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(
        min_samples_leaf=5, max_samples_leaf=None, random_state=seed
    ).fit(X, y)
    return lambda X: forest.predict(X, quantiles=list(LEVELS), weighted_leaves=True)


GAUSSIAN_PEERS = {
    "polynomial": polynomial,
    "sklearn-MLP": sklearn_mlp,
    "HistGradientBoosting": hist_gradient_boosting,
    "NGBoost": ngboost,
    "CatBoost": catboost,
}
