"""The families of one component's density, in torch: Gaussian and Student's t.

``extra`` holds the family's further outputs, such as for the degrees of freedom, with
shape ``(members, components, n_extra, rows)``.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn._likelihoods.covariance import to_components
from sklearn_mlp_mdn.distributions import GaussianMixture, Mixture, StudentTMixture
from sklearn_mlp_mdn.distributions._family import Family
from sklearn_mlp_mdn.distributions._gaussian import Gaussian
from sklearn_mlp_mdn.distributions._student_t import StudentT

LOG_2PI = math.log(2 * math.pi)
# A number of targets: one for all the rows, or each row's number of measured ones.
Count: TypeAlias = int | Tensor


class TrainedFamily(ABC):
    """A standard elliptical density, in torch."""

    initial_extra: ClassVar[tuple[float, ...]] = ()
    mixture: ClassVar[type[Mixture]]

    @abstractmethod
    def log_density(self, distance: Tensor, n_targets: Count, extra: Tensor) -> Tensor:
        """Return the log density at a squared distance from the centre."""

    @abstractmethod
    def log_mass(self, lower: Tensor, upper: Tensor, extra: Tensor) -> Tensor:
        """Return each target's log-probability of an interval, stably in the tails."""

    @abstractmethod
    def predict(self, extra: Tensor) -> Family:
        """Return the same family in NumPy."""

    def named_parameters(self, extra: Tensor) -> dict[str, Tensor]:
        """Return the parameters beside location and scale, by name."""
        return {}


class TrainedGaussian(TrainedFamily):
    mixture = GaussianMixture

    def log_density(self, distance: Tensor, n_targets: Count, extra: Tensor) -> Tensor:
        return -0.5 * (distance + n_targets * LOG_2PI)

    def log_mass(self, lower: Tensor, upper: Tensor, extra: Tensor) -> Tensor:
        # Mirror the interval into the left tail, where the log of the cdf is exact.
        mirror = lower + upper > 0
        near = torch.special.log_ndtr(torch.where(mirror, -lower, upper))
        far = torch.special.log_ndtr(torch.where(mirror, -upper, lower))
        return near + torch.log(-torch.expm1((far - near).clamp(max=-1e-300)))

    def predict(self, extra: Tensor) -> Family:
        return Gaussian()


class TrainedStudentT(TrainedFamily):
    """Degrees of freedom depend on x and stay above 2, so the variance exists."""

    initial_extra = (2.0,)
    mixture = StudentTMixture
    _RULE = np.polynomial.legendre.leggauss(24)

    def _df(self, extra: Tensor) -> Tensor:
        return 2.05 + softplus(extra).clamp(max=1e3)

    def _log_normalizer(self, df: Tensor, n_targets: Count) -> Tensor:
        ratio = torch.lgamma((df + n_targets) / 2) - torch.lgamma(df / 2)
        return ratio - n_targets / 2 * torch.log(math.pi * df)

    def log_density(self, distance: Tensor, n_targets: Count, extra: Tensor) -> Tensor:
        df = self._df(extra).squeeze(2)
        decay = (df + n_targets) / 2 * torch.log1p(distance / df)
        return self._log_normalizer(df, n_targets) - decay

    def log_mass(self, lower: Tensor, upper: Tensor, extra: Tensor) -> Tensor:
        # torch has no t cdf. With z = sqrt(df) sinh(u) the density in u is
        # proportional to cosh(u)**-df. That is integrated by Gauss-Legendre on each
        # side of the interval's highest point, until it has fallen by exp(-25).
        df = self._df(extra)
        lower, upper = torch.asinh(lower / df.sqrt()), torch.asinh(upper / df.sqrt())
        peak = torch.zeros_like(lower).clamp(lower, upper)
        limit = torch.acosh(peak.cosh() * torch.exp(25 / df)).detach()
        nodes, weights = (lower.new_tensor(a).view(-1, 1, 1, 1, 1) for a in self._RULE)
        log_cosh_at_peak, total = peak.cosh().log(), torch.zeros_like(peak)
        for end in (lower.maximum(-limit), upper.minimum(limit)):
            half = (end - peak) / 2
            fall = (peak + half * (nodes + 1)).cosh().log() - log_cosh_at_peak
            total = total + half.abs() * (weights * torch.exp(-df * fall)).sum(0)
        log_total = total.clamp(min=1e-300).log()
        return (
            self._log_normalizer(df, 1)
            + df.log() / 2
            - df * log_cosh_at_peak
            + log_total
        )

    def predict(self, extra: Tensor) -> Family:
        return StudentT(to_components(self._df(extra).squeeze(2)))

    def named_parameters(self, extra: Tensor) -> dict[str, Tensor]:
        return {"df": self._df(extra).double()}


FAMILIES = {"gaussian": TrainedGaussian(), "student_t": TrainedStudentT()}
