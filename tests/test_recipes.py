"""The manual's recipes do what they say."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_mlp_mdn import metrics
from tests.helpers import short_fits
from tests.test_docs import ROOT, code_of

pytestmark = short_fits


def run(page, folder):
    names = {"__name__": "__main__"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(compile(code_of(ROOT / "docs" / page), page, "exec"), names)
    return names


@pytest.mark.study
def test_recipes(tmp_path):
    page = run("recipes.md", tmp_path)
    X, y = page["X"], page["y"]

    assert (np.diff(page["centiles"]) > 0).all()
    assert (page["z"].mean(), page["z"].std()) == pytest.approx((0, 1), abs=0.15)
    variance = page["model"].predict_dist(page["X_test"]).var().sum()
    assert page["totals"].std() == pytest.approx(variance**0.5, rel=0.05)
    assert abs(page["totals"].mean() - page["y_test"].sum()) < 3 * variance**0.5
    passed, trials = page["passed"], page["trials"][900:]
    assert (passed.ppf(1.0) <= trials).all()
    assert metrics.interval_coverage(page["successes"][900:], passed) > 0.87
    assert passed.mean().sum() == pytest.approx(page["successes"][900:].sum(), rel=0.03)
    assert page["concordance"] > 0.85
    uncensored = np.mean((page["dist"].sf(45) - (y[900:] > 45)) ** 2)
    assert page["brier"] == pytest.approx(uncensored, abs=0.015)

    states = {trial.state.name for trial in page["study"].trials}
    assert states == {"COMPLETE", "PRUNED"}

    explanation, rows = page["explanation"], page["X_test"][:20]
    total = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(total, page["model"].predict_quantiles(rows, 0.95))
    assert ((explanation.values[:, 1] > 0) == (rows["weather"] == "snow")).all()

    # The noise alone gives an error of 4, and ignoring the day or the note over 7.
    assert np.abs(page["journeys"].mean() - page["minutes"][900:]).mean() < 5.5

    pairs = zip(page["length"][900:], page["sets"], strict=True)
    assert np.mean([label in labels for label, labels in pairs]) > 0.91
    assert page["in_set"].sum(axis=1).mean() < 1.6

    ends = pd.read_parquet(tmp_path / "ends").sort_index()
    assert_allclose(ends, page["conformal"].predict_interval(X))
    assert y.between(ends["lower"], ends["upper"]).mean() == pytest.approx(
        0.9, abs=0.05
    )


@pytest.mark.study
def test_dependent_rows(tmp_path):
    page = run("dependent-rows.md", tmp_path)
    for y, dist in [("outcome", "unseen"), ("observed", "later")]:
        assert 0.84 < metrics.interval_coverage(page[y], page[dist]) < 0.96
