"""Values of y with a probability of their own, beside any other likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.censoring import censored, is_censored
from sklearn_mlp_mdn._likelihoods.base import Likelihood, Observation
from sklearn_mlp_mdn._likelihoods.counts import CountMixture
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses


def ends_of(y: Array) -> tuple[Array, Array]:
    """Return the least and the most that each row of one target can be."""
    if is_censored(y):
        return y["lower"], y["upper"]
    if y.size != len(y):
        raise ValueError(
            f"point_masses takes one target, but y has {y.shape[1]}. Fit one model for "
            "each."
        )
    return y.ravel(), y.ravel()


@dataclass(frozen=True)
class PointMasses(Likelihood):
    """Y is ``values[j]`` with probability ``softmax([*logits, 0])_j``.

    Otherwise it is ``clip(Z, lower, upper)``, with Z from ``base``. The bounds are
    values, or infinite. So counts are zero-inflated, a log-normal becomes a hurdle
    model, and a Gaussian piles what lies beyond a bound on it, as in a Tobit model.
    The outputs are the logits, and then the base's.
    """

    base: Any
    values: Array
    lower: float
    upper: float

    @property
    def n_outputs(self) -> int:
        return len(self.values) + self.base.n_outputs

    def _for_base(self, y: Array) -> tuple[Array, Array]:
        """Return what y says of Z, and the rows that Z can account for at all."""
        lower, upper = ends_of(y)
        is_possible = (upper >= self.lower) & (lower <= self.upper)
        least, most = self.base.domain
        is_value = (lower == upper) & np.isin(lower, self.values)
        lower = np.where(lower <= self.lower, -np.inf, lower)
        upper = np.where(upper >= self.upper, np.inf, upper)
        is_possible &= ~is_value | ((upper > least) & (lower < most))
        if not isinstance(self.base, CountMixture):
            is_possible &= ~is_value | (lower < upper)
        # The other rows get a value that is harmless, and is then masked out.
        harmless = 0.5 if least == 0 else 0.0
        lower, upper = (np.where(is_possible, end, harmless) for end in (lower, upper))
        return lower if (lower == upper).all() else censored(lower, upper), is_possible

    def encode(self, y: Array) -> Observation:
        (lower, upper), (z, is_possible) = ends_of(y), self._for_base(y)
        holds = (lower[:, None] <= self.values) & (self.values <= upper[:, None])
        explains = np.column_stack([holds, is_possible])
        return self.base.encode(z)._replace(explains=explains)

    def log_jacobian(self, y: Array) -> Array:
        z, is_possible = self._for_base(y)
        return np.where(is_possible, self.base.log_jacobian(z), 0.0)

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        explains, weights = observed.explains, weights / weights.mean()
        # Where the base can explain a row too, it starts with half of that row.
        shares = explains / explains.sum(axis=1, keepdims=True)
        totals = weights @ shares + 0.5
        own = shares[:, -1] > 0
        of_base = self.base.initial_outputs(
            observed.map(lambda part: part[own]), (weights * shares[:, -1])[own]
        )
        return np.concatenate([np.log(totals[:-1] / totals[-1]), of_base])

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values' logits, and the base's outputs."""
        return outputs[:, : len(self.values)], outputs[:, len(self.values) :]

    def with_exposure(self, outputs: Tensor, log_exposure: Tensor) -> Tensor:
        logits, rest = self.split(outputs)
        return torch.cat([logits, self.base.with_exposure(rest, log_exposure)], 1)

    def log_shares(self, logits: Tensor) -> Tensor:
        """Return the log-probability of each value, and last that of the base."""
        return torch.nn.functional.pad(logits, (0, 0, 0, 1)).log_softmax(1)

    def log_joint(
        self, log_shares: Tensor, of_base: Tensor, explains: Tensor
    ) -> Tensor:
        """Return the log-probability that each part gives rise to the row."""
        terms = torch.nn.functional.pad(
            of_base.unsqueeze(1), (0, 0, len(self.values), 0)
        )
        return torch.where(explains, log_shares + terms, -torch.inf)

    def log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        logits, rest = self.split(outputs)
        of_base = self.base.log_prob(rest, observed)
        joint = self.log_joint(self.log_shares(logits), of_base, observed.explains)
        return joint.logsumexp(1)

    def distribution(self, outputs: Tensor) -> Distribution:
        logits, rest = self.split(outputs)
        log_shares = self.log_shares(logits).permute(2, 0, 1).numpy()
        return WithPointMasses(
            self.base.distribution(rest),
            self.values,
            log_shares,
            self.lower,
            self.upper,
        )
