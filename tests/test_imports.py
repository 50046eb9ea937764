import ast
import subprocess
import sys
from pathlib import Path

import pytest

import sklearn_mlp_mdn as package


def test_distributions_and_metrics_need_no_torch():
    script = """
import pickle, sys
import sklearn_mlp_mdn.distributions, sklearn_mlp_mdn.metrics
from sklearn_mlp_mdn import datasets, distributions, metrics, plotting, predict_dist
assert "MDNRegressor" in dir(sklearn_mlp_mdn)
dist = pickle.loads(pickle.dumps(distributions.GaussianMixture([[1]], [[0]], [[1]])))
assert metrics.crps([0.0], dist) > 0 and dist.hdr().contains(0.0)
assert not {"torch", "skorch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_type_checkers_see_the_names_that_a_program_gets():
    tree = ast.parse(Path(package.__file__).read_text("utf-8"))
    (block,) = [node for node in tree.body if isinstance(node, ast.If)]
    seen = {}
    exec(ast.unparse(block.body), seen)
    del seen["__builtins__"]
    assert set(seen) == set(package._MODULES) >= set(package.__all__)
    for name, value in seen.items():
        assert package.__getattr__(name) is value
    with pytest.raises(AttributeError, match="no attribute 'MLP'"):
        _ = package.MLP
