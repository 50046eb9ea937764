"""Mixtures of Poisson or negative binomial counts, with a log link."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._data.censoring import censored, is_censored
from sklearn_mlp_mdn._likelihoods.base import LogLink
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
)
from sklearn_mlp_mdn._likelihoods.covariance import to_components
from sklearn_mlp_mdn._likelihoods.layout import Layout, log_weights_of
from sklearn_mlp_mdn._likelihoods.observation import Observation, typical_values
from sklearn_mlp_mdn._likelihoods.regressor import RegressorLikelihood
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import weighted_quantile
from sklearn_mlp_mdn.distributions import (
    Distribution,
    NegativeBinomialMixture,
    PoissonMixture,
)

COUNT_FAMILIES = ("poisson", "negative_binomial")
# Past this, float64 no longer holds every whole number.
MAX_COUNT = 2.0**53
LOG_MEAN_RANGE, LOG_DISPERSION_RANGE = (-100.0, 50.0), (-16.0, 10.0)
# The finite difference in a log-parameter that gives an interval's gradient.
DIFFERENCE_STEP = 1e-6


class CountComponents(NamedTuple):
    """Each has shape ``(members, components, 1, rows)``, or is None for a Poisson."""

    log_weights: Tensor
    log_mean: Tensor
    log_dispersion: Tensor | None


def _mixture(weights: Array, logs: list[Array], n_members: int = 1) -> Distribution:
    """Return a mixture of counts, given the log of the means and of any dispersions."""
    kind = PoissonMixture if len(logs) == 1 else NegativeBinomialMixture
    return kind(weights, *np.exp(logs), n_members=n_members)


class _LogInterval(torch.autograd.Function):
    """The log-probability of lower <= Y <= upper, for flat tensors of single counts.

    torch has no incomplete beta function, so this uses SciPy's, with finite
    differences for the gradient. ``logs`` has the log-means and any log-dispersions.
    """

    @staticmethod
    def evaluate(lower: Array, upper: Array, logs: Array) -> Array:
        counts = _mixture(np.ones((len(lower), 1)), list(logs[..., None]))
        return counts.logpdf(censored(lower, upper))

    @staticmethod
    def forward(context: Any, lower: Tensor, upper: Tensor, logs: Tensor) -> Tensor:
        arrays = [tensor.detach().cpu().numpy() for tensor in (lower, upper, logs)]
        if context.needs_input_grad[2]:  # One call for all the differences.
            steps = DIFFERENCE_STEP * np.eye(len(logs) + 1)[1:]
            arrays[:2] = (np.tile(end, len(logs) + 1) for end in arrays[:2])
            arrays[2] = (arrays[2][:, None] + steps[..., None]).reshape(len(logs), -1)
        values = logs.new_tensor(_LogInterval.evaluate(*arrays)).view(-1, len(lower))
        context.slopes = (values[1:] - values[0]) / DIFFERENCE_STEP
        return values[0]

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, grad * context.slopes


def _log_pmf(k: Tensor, log_mean: Tensor, log_dispersion: Tensor | None) -> Tensor:
    """Return the log-probability of the count k; without a dispersion, a Poisson's."""
    if log_dispersion is None:
        return k * log_mean - log_mean.exp() - (k + 1).lgamma()
    shape, log_odds = (-log_dispersion).exp(), log_mean + log_dispersion
    log_coefficient = (k + shape).lgamma() - shape.lgamma() - (k + 1).lgamma()
    return log_coefficient + k * log_odds - (k + shape) * log_odds.exp().log1p()


@dataclass(frozen=True)
class CountMixture(RegressorLikelihood):
    """``sum_k softmax(logit)_k * family(exposure * exp(center + scale * raw_k))``.

    A negative binomial's variance is ``mean + dispersion * mean**2``.
    """

    n_components: int
    family: str
    is_vector: bool = False
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def learn(cls, n_components: int, family: str, y: Array, weights: Array) -> Self:
        """Return the likelihood whose ``center`` is the log of the mean count.

        Its ``scale`` is below 1 if the counts hardly differ, which makes training's
        steps finer.
        """
        counts = cls(n_components, family).encode(y).value[:, 0]
        center = np.log(np.average(counts, weights=weights) + 0.5 / len(y))
        logs = np.log(counts + 0.5)
        variance = np.average(
            (logs - np.average(logs, weights=weights)) ** 2, weights=weights
        )
        scale = np.clip(10 * np.sqrt(variance), 1e-3, 1.0) if np.ptp(logs) else 1.0
        return cls(n_components, family, y.ndim == 2, float(center), float(scale))

    @cached_property
    def layout(self) -> Layout:
        """A negative binomial's scale is the logarithm of its dispersion."""
        n_scales = int(self.family != "poisson")
        return Layout(n_components=self.n_components, n_locations=1, n_scales=n_scales)

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def is_shifted_by_exposure(self) -> bool:
        return True

    @property
    def domain(self) -> tuple[float, float]:
        return -1.0, np.inf

    def _check(self, values: Array) -> Array:
        """Return the values, or raise unless they are all counts."""
        for is_invalid, problem in [
            (values < 0, "negative"),
            (values % 1 != 0, "fractional"),
            (values > MAX_COUNT, "over 2**53"),
        ]:
            if is_invalid.any():
                raise ValueError(
                    f"family={self.family!r} needs counts, but {is_invalid.sum()} "
                    f"value(s) of y are {problem}, such as "
                    f"{values[is_invalid][0]:.10g}. For a rate, pass the count and set "
                    'exposure_column; else use family="gaussian".'
                )
        return values

    def encode_plain(self, y: Array) -> Observation:
        if not is_censored(y):
            if y.size != len(y):
                raise ValueError(
                    f"family={self.family!r} takes one target, but y has {y.shape[1]}. "
                    "Fit one model for each."
                )
            return Observation(self._check(y.reshape(-1, 1)))
        for end in (y["lower"], y["upper"]):
            self._check(end[np.isfinite(end)])
        lower, upper = np.maximum(y["lower"], 0)[:, None], y["upper"][:, None]
        value = typical_values(lower, upper)
        return (
            Observation(value)
            if (lower == upper).all()
            else Observation(value, lower, upper)
        )

    def prepare(self, observed: Observation) -> Observation:
        return observed  # In float64, which holds any count.

    def with_exposure(self, outputs: Tensor, log_exposure: Tensor) -> Tensor:
        return self.layout.moved(outputs, log_exposure / self.scale)

    def components(self, outputs: Tensor) -> CountComponents:
        """Return the components' parameters, in float64."""
        # The terms of a large count's log-probability cancel, and need float64.
        _, logits, raw, dispersion, _ = self.layout.split(outputs.double())
        log_mean = self.center + self.scale * raw
        return CountComponents(
            log_weights_of(logits),
            log_mean.clamp(*LOG_MEAN_RANGE),
            dispersion.clamp(*LOG_DISPERSION_RANGE) if dispersion.shape[2] else None,
        )

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        counts, offset = observed.value[:, 0], observed.log_exposure
        exposure = np.ones(len(counts)) if offset is None else np.exp(offset[:, 0])
        weights = weights / weights.mean()
        rate = (weights @ counts + 0.5) / (weights @ exposure)
        means = rate * exposure
        # The components start apart, at quantiles of the rows' counts over their means.
        levels = (np.arange(self.n_components) + 0.5) / self.n_components
        ratios = weighted_quantile((counts + 0.5) / (means + 0.5), weights, levels)
        ratios = ratios * np.exp(0.5 * self.scale * (levels - 0.5))
        raw_means = (np.log(rate * ratios / ratios.mean()) - self.center) / self.scale
        # The method of moments, with the excess variance shared among the components.
        excess = weights @ ((counts - means) ** 2 - means) / (weights @ means**2)
        dispersion = np.clip(excess / self.n_components, 0.01 * self.scale**2, 2.0)
        n_logits, _, n_dispersions, _ = self.layout.sizes
        rest = [np.log(dispersion)] * n_dispersions
        return np.concatenate([[*[0.0] * n_logits, raw, *rest] for raw in raw_means])

    def plain_log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        log_weights, log_mean, log_dispersion = self.components(outputs)
        logs = log_mean, log_dispersion
        log_components = _log_pmf(observed.value.unsqueeze(1), *logs)
        if observed.lower is not None:
            ends = observed.lower.unsqueeze(1), observed.upper.unsqueeze(1)
            lower, upper, *parameters = torch.broadcast_tensors(
                *ends, *(part for part in logs if part is not None)
            )
            if (is_interval := lower < upper).any():
                stacked = torch.stack([part[is_interval] for part in parameters])
                masses = _LogInterval.apply(
                    lower[is_interval], upper[is_interval], stacked
                )
                log_components = log_components.masked_scatter(is_interval, masses)
        return (log_weights + log_components).logsumexp(1).squeeze(1)

    def distribution(self, outputs: Tensor) -> Distribution:
        log_weights, *logs = (
            to_components(part).swapaxes(0, 1)
            for part in self.components(outputs)
            if part is not None
        )
        weights = np.exp(log_weights[..., 0]) / len(outputs)
        shaped = logs if self.is_vector else [part[..., 0] for part in logs]
        return _mixture(weights, shaped, len(outputs))

    def plain_loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        if observed.lower is not None:
            return super().plain_loss_and_gradient(outputs, observed)
        k = observed.value.unsqueeze(1)
        log_weights, log_mean, log_dispersion = self.components(outputs)
        excess = k - log_mean.exp()
        if log_dispersion is None:
            log_pmf, gradients = (k * log_mean).add_(excess).sub_(k), [excess]
        else:
            shape, log_odds = (-log_dispersion).exp_(), log_mean + log_dispersion
            trials, log_ratio = k + shape, log_odds.exp().log1p_()
            log_pmf = trials.lgamma().sub_(shape.lgamma())
            log_pmf.addcmul_(k, log_odds).addcmul_(trials, log_ratio, value=-1)
            by_mean = excess.div_(log_ratio.exp())
            digammas = shape.digamma().sub_(trials.digamma())
            gradients = [by_mean, by_mean.addcmul(shape, digammas.add_(log_ratio))]
        gradients[0] = gradients[0] * self.scale
        joint = log_pmf.add_(log_weights)
        responsibility = joint.softmax(1)
        parts = [part.mul_(responsibility) for part in gradients]
        if self.n_components > 1:
            parts.insert(0, responsibility - log_weights.exp())
        loss = (k[:, 0] + 1).lgamma_().sub(joint.logsumexp(1)).squeeze(1)
        gradient = torch.cat(parts, 2).view(outputs.shape).neg_()
        return loss.to(outputs.dtype), gradient.to(outputs.dtype)

    def simplest(self) -> Self:
        return replace(self, n_components=1)

    def calibration_ranges(
        self, observed: Observation
    ) -> dict[str, recipe.SearchRange]:
        """There is no temperature, which would move the predicted mean."""
        has_scale = self.layout.n_scales
        return {"scale_factor": recipe.COUNT_SCALE_FACTOR} if has_scale else {}

    def calibrated(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        """Multiply the root of the dispersion, which is the rate's deviation."""
        parts = self.layout.split(outputs)
        factor = outputs.new_ones(()) * calibration.scale_factor
        return parts._replace(scales=parts.scales + 2 * factor.log()).joined()

    def noise_variances(self, scales: Tensor) -> Tensor:
        """A dispersion is about the variance of a log rate."""
        return scales.clamp(*LOG_DISPERSION_RANGE).exp() / self.scale**2

    def widened_scales(self, scales: Tensor, added: Tensor) -> Tensor:
        dispersions = self.scale**2 * (self.noise_variances(scales) + added)
        return torch.where(added > 0, dispersions.log(), scales)

    @property
    def log_link(self) -> LogLink:
        return LogLink(self.scale)
