"""The base class of the regressors' likelihoods: exposures, and delayed entry."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.censoring import censored, entry_of
from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.calibration import Calibration
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import Distribution


@dataclass(frozen=True)
class ExposureLaw:
    """The effects of an exposure e, beside that of multiplying the mean.

    Here e is relative to a typical exposure, whose logarithm is ``log_unit``. The odds,
    or the rate, of a nonzero y grow as ``e ** power``. The variance of the logarithm of
    a continuous y falls as ``1 / (1 + narrowing * e)``, as that of a sum does.
    """

    log_unit: float = 0.0
    power: float = 0.0
    narrowing: float = 0.0


class RegressorLikelihood(Likelihood[Distribution]):
    """Adds exposures and delayed entry (left truncation) to a likelihood.

    A subclass implements the methods for *plain* rows, which have neither.
    """

    # The bounds and the grid of the prediction, beyond those of the family itself.
    support: Support = Support()

    @property
    def domain(self) -> tuple[float, float]:
        """The open interval that y lies in."""
        return -np.inf, np.inf

    def calibrated_with_same_mean(
        self, outputs: Tensor, calibration: Calibration
    ) -> Tensor:
        """Like ``calibrated``, where a factor on the scales must not move the mean."""
        return self.calibrated(outputs, calibration)

    @abstractmethod
    def encode_plain(self, y: Array) -> Observation:
        """Like ``encode``, but ignoring any delayed entry."""

    @abstractmethod
    def plain_log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Like ``log_prob``, for plain rows."""

    def plain_loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        """Like ``loss_and_gradient``, for plain rows."""
        return super().loss_and_gradient(outputs, observed)

    @property
    def is_shifted_by_exposure(self) -> bool:
        """Whether ``with_exposure`` only adds to the outputs."""
        return False

    def encode(self, y: Array) -> Observation:
        observed, entry = self.encode_plain(y), entry_of(y)
        if entry is None:
            return observed
        from_entry = self.encode_plain(censored(entry, np.inf))
        # The cell of a rounded time may begin before the entry.
        least = observed.value if observed.lower is None else observed.lower
        from_base = True if observed.explains is None else observed.explains[:, -1:]
        start = np.where(
            from_base, np.minimum(from_entry.lower, least), from_entry.lower
        )
        return observed._replace(entry=start, lasts=from_entry.explains)

    def exposed(self, outputs: Tensor, observed: Observation) -> Tensor:
        """Return the outputs at the rows' exposures."""
        if observed.log_exposure is None:
            return outputs
        return self.with_exposure(outputs.double(), observed.log_exposure)

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        outputs = self.exposed(outputs, observed)
        logs = self.plain_log_prob(outputs, observed.plain())
        if observed.entry is None:
            return logs
        return logs - self.plain_log_prob(outputs, observed.reaching_entry())

    def _loss_and_gradient_given_entry(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        """Return the loss and its gradient, from outputs at the rows' exposures."""
        loss, gradient = self.plain_loss_and_gradient(outputs, observed.plain())
        if observed.entry is None:
            return loss, gradient
        of_entry = self.plain_loss_and_gradient(outputs, observed.reaching_entry())
        return loss - of_entry[0], gradient - of_entry[1]

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        if observed.log_exposure is None:
            return self._loss_and_gradient_given_entry(outputs, observed)
        if self.is_shifted_by_exposure:
            loss, gradient = self._loss_and_gradient_given_entry(
                self.exposed(outputs, observed), observed
            )
        else:
            with torch.inference_mode(False), torch.enable_grad():
                start = outputs.detach().clone().requires_grad_()
                exposed = self.exposed(start, observed.map(torch.clone))
                loss, by_exposed = self._loss_and_gradient_given_entry(
                    exposed.detach(), observed
                )
                (gradient,) = torch.autograd.grad(exposed, start, by_exposed)
        return loss.to(outputs.dtype), gradient.to(outputs.dtype)
