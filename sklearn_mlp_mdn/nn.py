"""The mixture's likelihood as a torch loss, for a network of your own."""

from numbers import Integral
from typing import cast

import numpy as np
import torch
from sklearn.utils import check_scalar
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import (
    COVARIANCES,
    MixtureDensity,
    Observation,
    TargetScaling,
)
from sklearn_mlp_mdn._utils.runtime import plain_torch
from sklearn_mlp_mdn.distributions import Mixture

__all__ = ["MixtureDensityLoss"]

MIN_SCALE = 1e-4


class MixtureDensityLoss(torch.nn.Module):
    """The mean negative log-likelihood of a Gaussian mixture that a network describes.

    End your network in a linear layer of `n_outputs` units. Nothing here standardises
    y or calibrates, and no scale falls below 1e-4, so keep y's spread near 1.

    Parameters
    ----------
    n_components : int
        The number of components.
    n_targets : int, default=1
        The number of columns of y.
    covariance_type : {"diag", "lowrank", "full"}, default="diag"
        How several targets vary together within a component. "lowrank" has one shared
        factor.

    Examples
    --------
    >>> import torch
    >>> from sklearn_mlp_mdn.nn import MixtureDensityLoss
    >>> loss = MixtureDensityLoss(n_components=2)
    >>> outputs = torch.zeros(5, loss.n_outputs)
    >>> round(loss(outputs, torch.zeros(5)).item(), 2)
    0.55
    >>> loss.distribution(outputs)
    GaussianMixture(n_rows=5, n_components=2, n_targets=1)
    """

    def __init__(
        self, n_components: int, n_targets: int = 1, covariance_type: str = "diag"
    ) -> None:
        super().__init__()
        check_scalar(n_components, "n_components", Integral, min_val=1)
        check_scalar(n_targets, "n_targets", Integral, min_val=1)
        if covariance_type not in COVARIANCES:
            raise ValueError(
                f"covariance_type must be one of {[*COVARIANCES]}; got "
                f"{covariance_type!r}."
            )
        self.n_components, self.n_targets = int(n_components), int(n_targets)
        self.covariance_type = covariance_type

    @property
    def _likelihood(self) -> MixtureDensity:
        d = self.n_targets
        return MixtureDensity(
            TargetScaling(np.zeros(d), np.ones(d), is_vector=d > 1),
            (MIN_SCALE,) * d,
            self.n_components,
            covariance_type=self.covariance_type if d > 1 else "diag",
        )

    @property
    def n_outputs(self) -> int:
        """How many numbers the network must give for each row."""
        return self._likelihood.n_outputs

    def _as_one_member(self, outputs: Tensor) -> Tensor:
        """Check ``(n, n_outputs)`` outputs, and return ``(1, n_outputs, n)``."""
        if outputs.shape[1:] != (self.n_outputs,):
            raise ValueError(
                f"outputs has shape {tuple(outputs.shape)}, but this loss needs "
                f"(n, {self.n_outputs}). Give the last layer n_outputs units."
            )
        return outputs.T.contiguous()[None]

    def forward(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the mean negative log-likelihood.

        Parameters
        ----------
        outputs : Tensor of shape (n, n_outputs)
            The network's outputs.
        y : Tensor of shape (n,) or (n, n_targets)
            The observed targets.

        Returns
        -------
        Tensor of shape ()
        """
        stacked, shape = self._as_one_member(outputs), (len(outputs), self.n_targets)
        if (y[:, None] if y.ndim == 1 else y).shape != shape:
            raise ValueError(
                f"y has shape {tuple(y.shape)}, but needs {shape}: one row for each of "
                "the outputs', and n_targets columns."
            )
        dtype = torch.promote_types(outputs.dtype, torch.float32)
        value = y.reshape(shape).T[None].to(dtype)
        return -self._likelihood.log_prob(stacked, Observation(value)).mean()

    def distribution(self, outputs: Tensor | np.ndarray) -> Mixture:
        """Return the distribution of y that the outputs describe.

        Parameters
        ----------
        outputs : Tensor or ndarray of shape (n, n_outputs)
            The network's outputs, as from ``net.forward`` or ``net.predict``.

        Returns
        -------
        GaussianMixture
        """
        with plain_torch():
            values = torch.as_tensor(outputs).detach().to("cpu", torch.float64)
            return cast(
                Mixture, self._likelihood.distribution(self._as_one_member(values))
            )

    def extra_repr(self) -> str:
        return (
            f"n_components={self.n_components}, n_targets={self.n_targets}, "
            f"covariance_type={self.covariance_type!r}"
        )
