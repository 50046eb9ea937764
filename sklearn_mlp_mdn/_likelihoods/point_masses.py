"""A likelihood that adds point masses, such as excess zeros, to another one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import censored, ends_of
from sklearn_mlp_mdn._likelihoods.base import LogLink, Rescale
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
)
from sklearn_mlp_mdn._likelihoods.layout import Layout
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.regressor import ExposureLaw, RegressorLikelihood
from sklearn_mlp_mdn._likelihoods.support import Support
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._cells import Cells
from sklearn_mlp_mdn.distributions._grid import snap
from sklearn_mlp_mdn.distributions._point_masses import WithPointMasses

LOG_RATE_RANGE = -16.0, 8.0


def one_target(y: Array) -> tuple[Array, Array]:
    """Return the ends of each row's interval, or raise if y has several targets."""
    if y.size != len(y):
        raise ValueError(
            f"point_masses takes one target, but y has {y.shape[1]}. Fit one model for "
            "each."
        )
    return ends_of(y)


@dataclass(frozen=True)
class PointMasses(RegressorLikelihood):
    """Y is ``values[j]`` with probability ``softmax([*logits, 0])_j``.

    Otherwise it is ``clip(Z, lower, upper)``, with Z from ``base``. A bound need not be
    one of the values. So counts become zero-inflated, a log-normal becomes a hurdle
    model, and a clipped Gaussian is a Tobit model. The outputs are the logits, and then
    the base's.
    """

    base: Any = field()  # A mixture of densities or of counts.
    values: Array
    lower: float
    upper: float
    exposure: ExposureLaw = field(default_factory=ExposureLaw)

    @classmethod
    def around(cls, likelihood: Any) -> "PointMasses":
        """Return the likelihood as one with point masses, even if it has none."""
        if likelihood.base is likelihood:
            return cls(likelihood, np.empty(0), -np.inf, np.inf)
        return likelihood

    def with_base(self, **changes: Any) -> Self:
        return replace(self, base=replace(self.base, **changes))

    @property
    def is_reshaped(self) -> bool:
        return self.base.is_reshaped

    @property
    def is_scored_by_distribution(self) -> bool:
        return self.base.is_scored_by_distribution or not self.base.is_discrete

    @property
    def cells(self) -> Cells:
        return self.base.cells

    @property
    def log_link(self) -> LogLink | None:
        return self.base.log_link

    @property
    def matches_total(self) -> bool:
        return self.base.matches_total or self.base.is_gaussian

    def max_intercept(self, outputs: Tensor) -> float:
        return self.base.max_intercept(self.split(outputs)[1])

    def location_unit(self, null_outputs: Tensor) -> float:
        return self.base.location_unit(null_outputs[len(self.values) :])

    def within(self, support: Support) -> Self:
        return replace(
            self,
            base=self.base.within(support),
            lower=min(self.lower, support.lower),
            upper=max(self.upper, support.upper),
        )

    @cached_property
    def layout(self) -> Layout:
        return replace(self.base.layout, n_logits=len(self.values))

    def _ends(self, y: Array) -> tuple[Array, Array]:
        """Return the ends of each row's interval, snapped to the base's grid."""
        lower, upper = (snap(end, self.base.support.step) for end in one_target(y))
        return lower, upper

    def _values_for_base(self, y: Array) -> tuple[Array, Array]:
        """Return each row's value or interval of Z, and whether Z can produce y."""
        lower, upper = self._ends(y)
        is_possible = (upper >= self.lower) & (lower <= self.upper)
        (least, most), half = self.base.domain, (self.base.support.step or 0.0) / 2
        is_value = (lower == upper) & np.isin(lower, self.values)
        lower = np.where(lower <= self.lower, -np.inf, lower)
        upper = np.where(upper >= self.upper, np.inf, upper)
        is_possible &= ~is_value | ((upper + half > least) & (lower - half < most))
        if not self.base.is_discrete:
            is_possible &= ~is_value | (lower < upper)
        # The other rows get a valid placeholder, which is masked out later.
        placeholder = 0.5 if least == 0 else 0.0
        lower, upper = (
            np.where(is_possible, end, placeholder) for end in (lower, upper)
        )
        return lower if (lower == upper).all() else censored(lower, upper), is_possible

    def encode_plain(self, y: Array) -> Observation:
        (lower, upper), (z, is_possible) = self._ends(y), self._values_for_base(y)
        contains_value = (lower[:, None] <= self.values) & (
            self.values <= upper[:, None]
        )
        explains = np.column_stack([contains_value, is_possible])
        return self.base.encode(z)._replace(explains=explains)

    def log_jacobian(self, y: Array) -> Array:
        z, is_possible = self._values_for_base(y)
        lower, upper = one_target(y)
        if self.base.is_discrete:  # A bound's probability is over the step as well.
            return self.base.log_jacobian(censored(lower, upper))
        is_mass = (lower == upper) & np.isin(
            lower, [*self.values, self.lower, self.upper]
        )
        of_base = np.where(is_possible, self.base.log_jacobian(z), 0.0)
        return np.where(is_mass, -self.cells.log_widths(lower), of_base)

    def rescaled(self, change: Rescale, y: Array, weights: Array) -> Self:
        lower, upper = one_target(y)
        of_base = (lower < upper) | ~np.isin(lower, self.values)
        of_base |= self.base.is_discrete and self.base.domain[0] == -np.inf
        return replace(
            self, base=self.base.rescaled(change, y[of_base], weights[of_base])
        )

    def prepare(self, observed: Observation) -> Observation:
        n_beyond = (~observed.explains.any(axis=1)).sum()
        if n_beyond:
            raise ValueError(
                f"{n_beyond} value(s) of y lie outside [{self.lower:g}, "
                f"{self.upper:g}]. A point mass that was the least or the "
                "greatest target of the first fit is a bound. Drop those rows, or fit "
                "a new model on rows that include them."
            )
        return self.base.prepare(observed)

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        explains, weights = observed.explains, weights / weights.mean()
        # If the base can produce a point mass's value too, each starts with half of
        # that row.
        shares = explains / explains.sum(axis=1, keepdims=True)
        totals = weights @ shares + 0.5
        rows = shares[:, -1] > 0
        of_base = self.base.initial_outputs(
            observed.map(lambda part: part[rows]), (weights * shares[:, -1])[rows]
        )
        return np.concatenate([np.log(totals[:-1] / totals[-1]), of_base])

    def split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values' logits, and the base's outputs."""
        return outputs[:, : len(self.values)], outputs[:, len(self.values) :]

    @property
    def is_shifted_by_exposure(self) -> bool:
        return self.base.is_shifted_by_exposure

    def with_exposure_law(self, **law: float) -> Self:
        base = self.base.with_exposure_law(**law)
        return replace(self, base=base, exposure=replace(self.exposure, **law))

    @property
    def exposure_ranges(self) -> dict[str, tuple[float, float]]:
        are_counts = self.is_shifted_by_exposure
        powers = recipe.COUNT_POWERS if are_counts else recipe.AMOUNT_POWERS
        return (
            {"power": powers} if 0 in self.values else {}
        ) | self.base.exposure_ranges

    def with_exposure(self, outputs: Tensor, log_exposure: Tensor) -> Tensor:
        """Return the outputs at an exposure e, which changes the logits too.

        A continuous amount is taken as the sum of a Poisson number of parts, whose mean
        is ``exp(-logit) * e ** power``. The mean of y is then proportional to e,
        whatever the power.
        """
        (logits, base_outputs), law = self.split(outputs), self.exposure
        growth = law.power * (log_exposure - law.log_unit)
        if self.is_shifted_by_exposure:
            logits = logits - growth * constant(self.values[:, None] == 0, logits)
        else:
            log_rate = (growth - logits).clamp(*LOG_RATE_RANGE)
            log_nonzero = (1 - (-log_rate.exp()).exp()).log()
            shift = (log_rate - log_nonzero - growth) / float(
                self.base.scaling.scale[0]
            )
            logits = -log_rate.exp() - log_nonzero
            base_outputs = self.base.layout.moved(base_outputs, shift)
        return torch.cat(
            [logits, self.base.with_exposure(base_outputs, log_exposure)], 1
        )

    @property
    def rising(self) -> tuple[float, ...]:
        """A value's probability moves every quantile one way only if it is a bound."""
        signs = (self.values == self.upper) - 1.0 * (self.values == self.lower)
        return (*signs.tolist(), *self.base.rising)

    def log_shares(self, logits: Tensor) -> Tensor:
        """Return the log-probability of each value, and last that of the base."""
        return torch.nn.functional.pad(logits, (0, 0, 0, 1)).log_softmax(1)

    def log_joint(
        self, log_shares: Tensor, of_base: Tensor, explains: Tensor
    ) -> Tensor:
        """Return the log-probability that each value, and last the base, produces y.

        The shape is ``(members, values + 1, rows)``.
        """
        terms = torch.nn.functional.pad(
            of_base.unsqueeze(1), (0, 0, len(self.values), 0)
        )
        return torch.where(explains, log_shares + terms, -torch.inf)

    def plain_log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        logits, base_outputs = self.split(outputs)
        of_base = self.base.log_prob(base_outputs, observed)
        joint = self.log_joint(self.log_shares(logits), of_base, observed.explains)
        return joint.logsumexp(1)

    @property
    def _clipping_bounds(self) -> tuple[float, float]:
        """``lower`` and ``upper``, or the base's bound where that is a point mass."""
        support = self.base.support
        return (
            support.lower if support.lower in self.values else self.lower,
            support.upper if support.upper in self.values else self.upper,
        )

    def distribution(self, outputs: Tensor) -> Distribution:
        logits, base_outputs = self.split(outputs)
        dist = self.base.distribution(base_outputs)
        # A bound that is not among the values has only what is clipped to it.
        bounds = np.setdiff1d([self.lower, self.upper], [-np.inf, *self.values, np.inf])
        if not len(values := [*bounds, *self.values]):
            return dist
        log_shares = self.log_shares(logits).permute(2, 0, 1).numpy()
        log_shares = np.pad(
            log_shares, [(0, 0), (0, 0), (len(bounds), 0)], constant_values=-np.inf
        )
        return WithPointMasses(dist, values, log_shares, *self._clipping_bounds)

    def plain_loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        """Weight the base's gradient by its posterior probability in each row."""
        if not len(self.values):
            return self.base.loss_and_gradient(outputs, observed)
        logits, base_outputs = self.split(outputs)
        base_loss, base_gradient = self.base.loss_and_gradient(
            base_outputs.contiguous(), observed
        )
        log_shares = self.log_shares(logits)
        joint = self.log_joint(log_shares, -base_loss, observed.explains)
        posterior = joint.softmax(1)
        parts = (
            (log_shares.exp_() - posterior)[:, :-1],
            base_gradient * posterior[:, -1:],
        )
        return -joint.logsumexp(1), torch.cat(parts, 1)

    def has_crps(self, observed: Observation) -> bool:
        """Ask the base, about the rows that lie on none of the values."""
        is_base = ~observed.explains[:, :-1].any(1)
        if self._clipping_edges:
            is_base &= abs(observed.upper - observed.lower)[:, 0] < np.inf
        return bool(is_base.any()) and self.base.has_crps(
            observed.map(lambda part: part[is_base])
        )

    def crps_rows(self, observed: Observation) -> Tensor:
        return ~observed.explains[:, :-1].any(1, keepdim=True)

    def crps_and_gradient(
        self, outputs: Tensor, y: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        return self.base.crps_and_gradient(
            self.split(outputs)[1], y, self._clipping_edges
        )

    @cached_property
    def _clipping_edges(self) -> tuple[float, float] | None:
        """The encoded outer edges of the cells of a grid's bounds, if it has any."""
        if not self.base.support.step or np.isinf([self.lower, self.upper]).all():
            return None
        return self.base.scaling.cell_edges(self.lower, self.upper)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return self.log_shares(self.split(outputs)[0])[:, :-1].exp()

    def simplest(self) -> Self:
        return replace(self, base=self.base.simplest())

    def initial_calibration(self) -> Calibration:
        return self.base.initial_calibration()

    def calibration_ranges(
        self, observed: Observation
    ) -> dict[str, recipe.SearchRange]:
        """There is no temperature, which would move the predicted mean."""
        has_scale = self.layout.n_scales
        return {"scale_factor": recipe.BASE_SCALE_FACTOR} if has_scale else {}

    def calibrated(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        logits, base_outputs = self.split(outputs)
        base_outputs = self.base.calibrated_with_same_mean(base_outputs, calibration)
        return torch.cat([logits.expand(len(base_outputs), -1, -1), base_outputs], 1)
