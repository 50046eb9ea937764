"""Generated regression problems with multimodal or heteroscedastic targets."""

from numbers import Integral, Real

import numpy as np
from sklearn.utils import check_random_state

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.sklearn import Interval, validate_params

__all__ = [
    "make_heteroscedastic",
    "make_inverse_sine",
    "make_robot_arm",
    "make_two_branches",
]

_Seed = int | np.random.RandomState | None
_validated = validate_params(
    {
        "n_samples": [Interval(Integral, 1, None, closed="left")],
        "noise": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)


@_validated
def make_two_branches(
    n_samples: int = 1000, *, noise: float = 0.05, random_state: _Seed = None
) -> tuple[Array, Array]:
    """Generate x = y² + noise, so that y is near +√x or -√x and its mean is 0.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    noise : float, default=0.05
        The standard deviation of the Gaussian noise on x.
    random_state : int, RandomState instance or None, default=None
        Pass an int for repeatable data.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
    y : ndarray of shape (n_samples,)
        Uniform on (-2, 2).

    Examples
    --------
    >>> from sklearn_mlp_mdn.datasets import make_two_branches
    >>> X, y = make_two_branches(100, noise=0.0, random_state=0)
    >>> bool((X[:, 0] == y**2).all())
    True
    """
    rng = check_random_state(random_state)
    y = rng.uniform(-2, 2, n_samples)
    return (y**2 + rng.normal(0, noise, n_samples))[:, None], y


@_validated
def make_inverse_sine(
    n_samples: int = 1000, *, noise: float = 0.1, random_state: _Seed = None
) -> tuple[Array, Array]:
    """Generate Bishop's x = y + 0.3 sin(2πy) + noise, with three branches at x = 0.5.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    noise : float, default=0.1
        The noise on x is uniform on (-noise, noise).
    random_state : int, RandomState instance or None, default=None
        Pass an int for repeatable data.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
    y : ndarray of shape (n_samples,)
        Uniform on (0, 1).

    Examples
    --------
    >>> from sklearn_mlp_mdn.datasets import make_inverse_sine
    >>> X, y = make_inverse_sine(100, random_state=0)
    >>> X.shape, y.shape
    ((100, 1), (100,))
    """
    rng = check_random_state(random_state)
    y = rng.uniform(0, 1, n_samples)
    x = y + 0.3 * np.sin(2 * np.pi * y) + rng.uniform(-noise, noise, n_samples)
    return x[:, None], y


@_validated
def make_heteroscedastic(
    n_samples: int = 1000, *, noise: float = 1.0, random_state: _Seed = None
) -> tuple[Array, Array]:
    """Generate y = sin x plus Gaussian noise of standard deviation 0.1 + 0.2 ``|x|``.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    noise : float, default=1.0
        A factor on that standard deviation.
    random_state : int, RandomState instance or None, default=None
        Pass an int for repeatable data.

    Returns
    -------
    X : ndarray of shape (n_samples, 1)
        Uniform on (-3, 3).
    y : ndarray of shape (n_samples,)

    Examples
    --------
    >>> from sklearn_mlp_mdn.datasets import make_heteroscedastic
    >>> X, y = make_heteroscedastic(100, random_state=0)
    >>> X.shape, y.shape
    ((100, 1), (100,))
    """
    rng = check_random_state(random_state)
    x = rng.uniform(-3, 3, n_samples)
    return x[:, None], rng.normal(np.sin(x), noise * (0.1 + 0.2 * np.abs(x)))


@_validated
def make_robot_arm(
    n_samples: int = 1000, *, noise: float = 0.01, random_state: _Seed = None
) -> tuple[Array, Array]:
    """Generate the inverse kinematics of a planar arm with links of 0.8 and 0.5.

    With shoulder angle a and elbow angle b, the hand is at
    ``0.8 * (cos a, sin a) + 0.5 * (cos(a + b), sin(a + b))``. Most positions can be
    reached with the elbow bent either way.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    noise : float, default=0.01
        The standard deviation of the Gaussian noise on the position.
    random_state : int, RandomState instance or None, default=None
        Pass an int for repeatable data.

    Returns
    -------
    X : ndarray of shape (n_samples, 2)
        The hand's position.
    y : ndarray of shape (n_samples, 2)
        The angles in radians: a uniform on (-π/2, π/2), b uniform on (-2.5, 2.5).

    Examples
    --------
    >>> from sklearn_mlp_mdn.datasets import make_robot_arm
    >>> X, y = make_robot_arm(100, random_state=0)
    >>> X.shape, y.shape
    ((100, 2), (100, 2))
    """
    rng = check_random_state(random_state)
    angles = rng.uniform([-np.pi / 2, -2.5], [np.pi / 2, 2.5], (n_samples, 2))
    hand = np.exp(1j * angles.cumsum(axis=1)) @ [0.8, 0.5]
    return rng.normal(np.column_stack([hand.real, hand.imag]), noise), angles
