import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_mlp_mdn import datasets


def hand(y):
    a, b = y[:, 0], y.sum(axis=1)
    return np.column_stack(
        [0.8 * np.cos(a) + 0.5 * np.cos(b), 0.8 * np.sin(a) + 0.5 * np.sin(b)]
    )


@pytest.mark.parametrize(
    ("make", "residual"),
    [
        (datasets.make_two_branches, lambda X, y: X[:, 0] - y**2),
        (
            datasets.make_inverse_sine,
            lambda X, y: X[:, 0] - y - 0.3 * np.sin(2 * np.pi * y),
        ),
        (datasets.make_heteroscedastic, lambda X, y: y - np.sin(X[:, 0])),
        (datasets.make_robot_arm, lambda X, y: X - hand(y)),
    ],
)
def test_generators_follow_their_formulas(make, residual):
    assert_allclose(residual(*make(50, noise=0, random_state=0)), 0, atol=1e-12)
    assert residual(*make(50, random_state=0)).std() > 0
    assert_array_equal(make(50, random_state=1)[0], make(50, random_state=1)[0])
    with pytest.raises(ValueError, match="n_samples"):
        make(0)
