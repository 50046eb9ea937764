"""Distributions, regions and searches that a release has saved answer as they did."""

import pickle
import subprocess
import sys

import pytest
import skops.io
from numpy.testing import assert_allclose

from tests.fixtures import FOLDER
from tests.fixtures.others import answers

FILES = sorted(FOLDER.glob("v[0-9]_others/*.*"))


def from_skops(data):
    return skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))


@pytest.mark.study
@pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}-{p.name}")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_saved_object_answers_as_it_did(path):
    saved = pickle.loads(path.with_suffix(".pkl").read_bytes())
    objects = saved["objects"]
    if path.suffix == ".skops":
        objects = from_skops(path.read_bytes())
    for name, expected in saved["expected"].items():
        results = answers(pickle.loads(pickle.dumps(objects[name])))
        assert results.keys() == expected.keys()
        for query, values in expected.items():
            assert_allclose(results[query], values, 1e-8, 1e-12, err_msg=name + query)


def test_each_release_has_its_files():
    pickles = [f"{p.parent.name[:2]} {p.stem}" for p in FILES if p.suffix == ".pkl"]
    assert pickles == [
        "v1 regions",
        "v1 search",
        "v2 distributions",
        "v2 regions",
        "v2 search",
        "v3 distributions",
        "v3 regions",
        "v3 search",
        "v4 distributions",
        "v4 regions",
        "v4 search",
        "v5 distributions",
        "v5 regions",
        "v5 search",
    ]


def test_distributions_open_in_a_program_that_has_imported_nothing():
    script = """
import pickle, sys
saved = pickle.load(open(sys.argv[1], "rb"))
assert saved["objects"]["rounded"].step == 0.5 and "torch" not in sys.modules
"""
    path = FOLDER / "v2_others" / "distributions.pkl"
    subprocess.run([sys.executable, "-c", script, path], check=True)
