"""Student-t components."""

from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, gammaln, stdtr, stdtrit

from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions._arguments import check_parameters, check_shape
from sklearn_mlp_mdn.distributions._arrays import ignore_float_errors
from sklearn_mlp_mdn.distributions._family import Family
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._mixture import ContinuousMixture
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


@dataclass(frozen=True)
class StudentT(Family):
    """The standard Student-t density, with ``df`` of shape ``(components, rows)``."""

    df: Array

    def given(self, distance: Array, n_given: int) -> tuple[Self, Array]:
        df = self.df + n_given
        return type(self)(df), np.sqrt((self.df + distance) / df)

    def log_density(self, distance: Array, n_targets: int) -> Array:
        df, power = self.df, (self.df + n_targets) / 2
        constant = gammaln(power) - gammaln(df / 2) - n_targets / 2 * np.log(np.pi * df)
        return constant - power * np.log1p(distance / df)

    def slopes(self, distance: Array, n_targets: int) -> tuple[Array, Array]:
        first = -(self.df + n_targets) / (2 * (self.df + distance))
        return first, -first / (self.df + distance)

    def cdf(self, z: Array) -> Array:
        return stdtr(self.df, z)

    def ppf(self, q: Array | float) -> Array:
        return stdtrit(self.df, q)

    def moment_beyond(self, z: Array) -> Array:
        df = np.where(self.df == 1, 1 - 1e-8, self.df)  # The limit is a logarithm.
        top = np.exp(self.log_density(np.zeros(1), 1))
        return top * df / (df - 1) * np.exp((1 - df) / 2 * np.log1p(z * z / df))

    def square_between(self, mass: Array, edges: Array) -> Array:
        df = np.where(self.df > 2.01, self.df, np.nan)
        return (df * mass + (df - 1) * edges) / (df - 2)

    @ignore_float_errors
    def moments(self) -> tuple[Array, Array]:
        variance = self.df / np.maximum(self.df - 2, 0)
        return np.where(self.df > 1, 0.0, np.nan), variance

    def stretch(self, uniform: Array) -> Array:
        return np.sqrt(self.df / chdtri(self.df, uniform))


class StudentTMixture(ContinuousMixture):
    """A mixture of Student-t components for each row. See :class:`Mixture`.

    A component's variance is ``scale**2 * df / (df - 2)``. It is infinite for
    ``df <= 2``, and the mean and the CRPS are NaN for ``df <= 1``.

    Parameters
    ----------
    weights : array-like of shape (n, K)
        The components' probabilities. Each row sums to 1.
    means : array-like of shape (n, K) or (n, K, d)
        The components' centres.
    scales : array-like shaped like `means`, default=None
        The components' scales, for uncorrelated targets.
    df : array-like of shape (n, K)
        Degrees of freedom, which a component's targets share.
    covariances : array-like of shape (n, K, d, d), default=None
        Scale matrices, in place of `scales`.
    n_members : int, default=1
        How many equal runs of components come from different members of an ensemble.

    Examples
    --------
    >>> from sklearn_mlp_mdn.distributions import StudentTMixture
    >>> StudentTMixture([[1.0]], [[0.0]], [[1.0]], df=[[3.0]]).interval(0.95).round(2)
    array([[-3.18,  3.18]])
    """

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        scales: ArrayLike | None = None,
        *,
        df: ArrayLike,
        covariances: ArrayLike | None = None,
        n_members: int = 1,
    ) -> None:
        parts = check_parameters(weights, means, scales, covariances, n_members)
        family = StudentT(check_shape(df, "df", [np.shape(weights)], positive=True))
        super().__init__(
            Joint(*parts, family, TRANSFORMS[None]), n_members, np.ndim(means) == 3
        )

    @property
    def df(self) -> Array:
        """The components' degrees of freedom, of shape (n, K)."""
        return cast(StudentT, self._parts.family).df.T.copy()
