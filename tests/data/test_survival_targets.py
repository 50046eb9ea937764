"""Times and events, written as other libraries write them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mlp_mdn import HeteroscedasticRegressor, censored
from sklearn_mlp_mdn.exceptions import DataWarning
from tests.helpers import quick, short_fits

pytestmark = short_fits


@pytest.mark.study
@pytest.mark.parametrize("seed", range(3))
def test_a_count_without_its_event_has_outlasted_its_time(seed):
    rng = np.random.default_rng(seed)
    X, count = rng.normal(size=(2000, 1)), rng.poisson(3, 2000)
    watched = rng.integers(6, size=2000) + rng.choice([0, 0.5], 2000)
    event = count <= watched
    y = np.rec.fromarrays([event, np.where(event, count, watched)], names="event,time")
    model = quick(HeteroscedasticRegressor, family="poisson", hidden_layer_sizes=(4,))
    dist = model.set_params(max_iter=30).fit(X, y).predict_dist(X)
    assert dist.mean().mean() == pytest.approx(3, abs=0.12)
    expected = np.where(event, dist.pmf(count), dist.sf(watched))
    assert_allclose(np.exp(model.log_likelihood(X, y)), expected, rtol=1e-6)
    at_least = censored(np.floor(watched) + 1, np.inf)
    assert_array_equal(
        model.log_likelihood(X, at_least)[~event], model.log_likelihood(X, y)[~event]
    )


def test_an_event_and_a_time_as_two_targets_are_sent_to_censored():
    rng = np.random.default_rng(0)
    X, time, event = rng.normal(size=(60, 1)), rng.lognormal(size=60), np.arange(60) > 9
    frame = pd.DataFrame({"died": event, "days": time})
    model = quick(HeteroscedasticRegressor, max_iter=1, target_transform="log")
    for y in (frame, pl.from_pandas(frame)[:, ::-1], frame.to_numpy(float)):
        with pytest.raises(ValueError, match=r"event flag.*censored\(time"):
            model.fit(X, y)
    with pytest.warns(DataWarning, match=r"'died'.*censored\(time"):
        model.set_params(target_transform=None).fit(X, frame)
