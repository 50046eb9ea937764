import os
from pathlib import Path

import pytest

from sklearn_mlp_mdn import MDNRegressor
from tests.helpers import ESTIMATORS, REGRESSORS, bimodal


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("MLP_MDN_DATA", "data"))
    if not (folder / "tables").is_dir():
        pytest.skip(
            "needs the benchmark data: set MLP_MDN_DATA (see docs/benchmarks.md)"
        )
    return folder


@pytest.fixture(params=range(3))
def seed(request):
    return request.param


@pytest.fixture(params=ESTIMATORS)
def estimator_class(request):
    return request.param


@pytest.fixture(params=REGRESSORS)
def regressor_class(request):
    return request.param


@pytest.fixture(scope="session")
def two_branch_model():
    return MDNRegressor(n_components=2, random_state=0).fit(*bimodal())
