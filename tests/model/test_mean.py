"""``predict`` takes a shorter way than ``predict_dist`` to the same mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import quick, short_fits, table


@pytest.mark.study
@short_fits
@pytest.mark.parametrize("n_members", [1, 3])
@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (-1, 2)])
def test_predict_is_the_distribution_s_mean(regressor_class, shape, n_members):
    X, y = table(regressor_class)
    y = 100 + 5 * (np.column_stack([y, y**2]) if shape[-1] == 2 else y.reshape(shape))
    model = quick(regressor_class, n_members=n_members)
    if shape[-1] == 2 and "family" in model.get_params():
        model.set_params(family="student_t", covariance_type="full")
    model.fit(X, y)
    for rows in (X, X[:1], 2 * X):
        expected = model.predict_dist(rows).mean()
        assert_allclose(model.predict(rows), expected, rtol=1e-12, strict=True)
