"""Likelihoods that allow for how long each row was exposed, and from when watched."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.censoring import censored, entry_of
from sklearn_mlp_mdn._likelihoods.base import Likelihood
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import Distribution


class ConditionalLikelihood(Likelihood[Distribution]):
    """A subclass describes a plain row: of unit exposure, watched from the start."""

    @abstractmethod
    def encode_plain(self, y: Array) -> Observation:
        """Like ``encode``, whatever the entry."""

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
        lasting = self.encode_plain(censored(entry, np.inf))
        # The cell of a rounded time may begin before the entry.
        own = observed.value if observed.lower is None else observed.lower
        is_own = True if observed.explains is None else observed.explains[:, -1:]
        start = np.where(is_own, np.minimum(lasting.lower, own), lasting.lower)
        return observed._replace(entry=start, lasts=lasting.explains)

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
        return logs - self.plain_log_prob(outputs, observed.lasting())

    def _at_exposure(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        loss, gradient = self.plain_loss_and_gradient(outputs, observed.plain())
        if observed.entry is None:
            return loss, gradient
        lasting = self.plain_loss_and_gradient(outputs, observed.lasting())
        return loss - lasting[0], gradient - lasting[1]

    def loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        if observed.log_exposure is None:
            if observed.entry is None:
                return self.plain_loss_and_gradient(outputs, observed)
            return self._at_exposure(outputs, observed)
        if self.is_shifted_by_exposure:
            loss, gradient = self._at_exposure(
                self.exposed(outputs, observed), observed
            )
        else:
            with torch.inference_mode(False), torch.enable_grad():
                start = outputs.detach().clone().requires_grad_()
                exposed = self.exposed(start, observed.map(torch.clone))
                loss, by_exposed = self._at_exposure(exposed.detach(), observed)
                (gradient,) = torch.autograd.grad(exposed, start, by_exposed)
        return loss.to(outputs.dtype), gradient.to(outputs.dtype)
