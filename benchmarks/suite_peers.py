"""Other libraries on frames with missing values and text columns."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from benchmarks.data import careful_preprocessing
from benchmarks.regression_peers import GAUSSIAN_PEERS, LEVELS, quantile_forest


def _text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def _name_gaps(X: pd.DataFrame) -> pd.DataFrame:
    return X.astype(dict.fromkeys(_text_columns(X), str))


def _on_encoded(fit: Callable, X: pd.DataFrame, y: np.ndarray, seed: int) -> Callable:
    encoder = careful_preprocessing()
    predict = fit(encoder.fit_transform(X), y, seed)
    return lambda X: predict(encoder.transform(X))


def _catboost_regressor(X: pd.DataFrame, y: np.ndarray, seed: int) -> Callable:
    fit = GAUSSIAN_PEERS["CatBoost"]
    predict = fit(_name_gaps(X), y, seed, cat_features=_text_columns(X))
    return lambda X: predict(_name_gaps(X))


def realmlp(X: pd.DataFrame, y: np.ndarray, seed: int) -> Callable:
    """Fit RealMLP-TD on the pinball loss. Its predictor returns quantiles."""
    from pytabkit import RealMLP_TD_Regressor

    numbers = list(X.select_dtypes("number"))
    imputer = ColumnTransformer(
        [("numbers", SimpleImputer(strategy="median", add_indicator=True), numbers)],
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    loss = f"multi_pinball({','.join(f'{level:g}' for level in LEVELS)})"
    model = RealMLP_TD_Regressor(
        device="cpu",
        n_threads=1,
        random_state=seed,
        train_metric_name=loss,
        val_metric_name=loss,
    )
    model.fit(imputer.fit_transform(_name_gaps(X)), y, cat_col_names=_text_columns(X))
    return lambda X: model.predict(imputer.transform(_name_gaps(X)))


def _catboost_classifier(X: pd.DataFrame, seed: int) -> BaseEstimator:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        500,
        cat_features=_text_columns(X),
        thread_count=1,
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
    )
    return make_pipeline(FunctionTransformer(_name_gaps), model)


REGRESSORS = {
    "polynomial": partial(_on_encoded, GAUSSIAN_PEERS["polynomial"]),
    "HistGradientBoosting": partial(
        _on_encoded, GAUSSIAN_PEERS["HistGradientBoosting"]
    ),
    "CatBoost": _catboost_regressor,
    "NGBoost": partial(_on_encoded, GAUSSIAN_PEERS["NGBoost"]),
    "quantile-forest": partial(_on_encoded, quantile_forest),
    "RealMLP-TD": realmlp,
}
CLASSIFIERS = {
    "logistic regression": lambda X, seed: make_pipeline(
        careful_preprocessing(), LogisticRegression(max_iter=1000)
    ),
    "HistGradientBoosting": lambda X, seed: make_pipeline(
        careful_preprocessing(),
        HistGradientBoostingClassifier(
            max_iter=1000, early_stopping=True, random_state=seed
        ),
    ),
    "CatBoost": _catboost_classifier,
    "sklearn-MLP": lambda X, seed: make_pipeline(
        careful_preprocessing(), MLPClassifier(random_state=seed)
    ),
    "sklearn-MLP, early stopping": lambda X, seed: make_pipeline(
        careful_preprocessing(), MLPClassifier(early_stopping=True, random_state=seed)
    ),
}
