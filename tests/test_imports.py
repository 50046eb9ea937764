import subprocess
import sys

import pytest

import sklearn_mlp_mdn as package


@pytest.mark.study
def test_distributions_and_metrics_need_no_torch():
    script = """
import pickle, sys
import sklearn_mlp_mdn.distributions, sklearn_mlp_mdn.metrics
from sklearn_mlp_mdn import exceptions
from sklearn_mlp_mdn import datasets, distributions, metrics, plotting, predict_dist
assert "MDNRegressor" in dir(sklearn_mlp_mdn)
dist = pickle.loads(pickle.dumps(distributions.GaussianMixture([[1]], [[0]], [[1]])))
assert metrics.crps([0.0], dist) > 0 and dist.hdr().contains(0.0)
assert not {"torch", "skorch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_listed_name_loads_and_no_other_does():
    for name in package.__all__:
        assert getattr(package, name).__name__.endswith(name)
    with pytest.raises(AttributeError, match="attribute MLP"):
        _ = package.MLP
