"""The calibration of each likelihood that has one."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._calibration.base import Calibration, Evaluated
from sklearn_mlp_mdn._calibration.discrete import BaseScales, CountScales
from sklearn_mlp_mdn._calibration.search import SearchedCalibration
from sklearn_mlp_mdn._likelihoods import (
    CountMixture,
    LabelLikelihood,
    Likelihood,
    MixtureDensity,
    Observation,
    PointMasses,
    SquaredError,
)
from sklearn_mlp_mdn._utils.arrays import Array


@dataclass(frozen=True)
class Temperature(SearchedCalibration):
    """Divides the logits' distance from those of the base rates, the ``center``."""

    temperature: Any = 1.0
    center: tuple[float, ...] = (0.0,)

    def ranges(self) -> dict[str, recipe.SearchRange]:
        return {"temperature": recipe.CLASS_TEMPERATURE}

    def apply(self, likelihood: Any, outputs: Tensor) -> Tensor:
        center = outputs.new_tensor(self.center)[:, None]
        return ((outputs - center).unsqueeze(1) / self.temperature).squeeze(1) + center

    def caution(self, rows: Evaluated, log_factors: Array) -> Array:
        """As if each class had a few more rows, at inputs drawn at random.

        Then one lucky row of a rare class cannot vouch for the network. A
        temperature under 1 needs further evidence.
        """
        labels, n_rows = rows.observed.value[0], rows.n_independent
        shares = (rows.weights / rows.weights.sum()).to(rows.outputs)
        temperatures = rows.outputs.new_tensor(np.exp(log_factors))[..., None, None]
        sample = slice(None, None, max(1, len(shares) // 256))
        trial = replace(self, temperature=temperatures)
        logits = trial.apply(None, rows.outputs[..., sample])
        if labels.is_floating_point():  # Each label has two classes.
            costs = softplus(torch.cat([-logits, logits], 1))
            rates, n_classes = torch.cat([labels, 1 - labels]).to(shares) @ shares, 2
        else:
            costs, n_classes = -logits.log_softmax(1), logits.shape[1]
            rates = torch.zeros_like(rows.outputs[0]).scatter_(0, labels, 1.0) @ shares
        added = recipe.imagined_rows(rates * n_rows, n_classes)
        sharpening = super().caution(rows, np.minimum(log_factors, 0))
        return (costs.mean(2) @ added / n_rows).cpu().numpy() + sharpening


def _widen(
    likelihood: MixtureDensity,
    outputs: Tensor,
    scale_factor: Any,
    temperature: Any = 1.0,
    floor_factor: Any = 1.0,
    is_capped: bool = False,
) -> Tensor:
    """Return the outputs of a mixture with these changes to its scales and weights."""
    logits, mean, raw, covariance, extra = likelihood.split(outputs)
    excess = softplus(raw) * scale_factor
    if is_capped:
        usual = (logits.softmax(1) * excess.square()).sum(1, keepdim=True)
        excess = excess.minimum(recipe.LIGHT_SCALE * (1 + usual).sqrt())
    excess = excess + likelihood.floor_like(raw) * (floor_factor - 1)
    parts = (
        logits / temperature,
        mean,
        excess + (-(-excess).expm1()).log(),  # The inverse of softplus.
        likelihood.covariance.widen(covariance, scale_factor),
        extra,
    )
    parts_of_each = [part.expand(excess.shape[0], -1, -1, -1) for part in parts]
    return torch.cat(parts_of_each, 2).flatten(1, 2)


@dataclass(frozen=True)
class MixtureScales(SearchedCalibration):
    """An overfitted network is too sure of its scales and of its weights.

    Nothing holds the scale of a component where it is light. Under a logarithm it
    could still set the mean, so there it ``is_capped``.
    """

    scale_factor: Any = 1.0
    temperature: Any = 1.0
    is_capped: bool = False

    def ranges(self) -> dict[str, recipe.SearchRange]:
        return {
            "scale_factor": recipe.MIXTURE_SCALE_FACTOR,
            "temperature": recipe.MIXTURE_TEMPERATURE,
        }

    def apply(self, likelihood: MixtureDensity, outputs: Tensor) -> Tensor:
        return _widen(
            likelihood,
            outputs,
            self.scale_factor,
            self.temperature,
            is_capped=self.is_capped,
        )

    def cdf(
        self, likelihood: MixtureDensity, outputs: Tensor, observed: Observation
    ) -> Tensor | None:
        if not likelihood.is_plain or observed.lower is not None:
            return None
        log_weights, mean, scale, *_ = likelihood.components(outputs)
        z = (observed.value.unsqueeze(1) - mean) / scale
        return (log_weights.exp() * torch.special.ndtr(z)).sum(1)


@dataclass(frozen=True)
class SingleScale(SearchedCalibration):
    """One component has no wider neighbour to catch the rows that it is wrongly sure
    of, so its floor rises. It could buy coverage only at the likelihood's expense.
    """

    scale_factor: Any = 1.0
    floor_factor: Any = 1.0

    def ranges(self) -> dict[str, recipe.SearchRange]:
        return {
            "scale_factor": recipe.SINGLE_SCALE_FACTOR,
            "floor_factor": recipe.SINGLE_FLOOR_FACTOR,
        }

    def apply(self, likelihood: MixtureDensity, outputs: Tensor) -> Tensor:
        return _widen(
            likelihood, outputs, self.scale_factor, floor_factor=self.floor_factor
        )

    def pooled(self, n_members: int) -> Self:
        floor_factor = max(1.0, self.floor_factor * n_members**-recipe.POOLING_POWER)
        return replace(super().pooled(n_members), floor_factor=floor_factor)


@dataclass(frozen=True)
class NoiseScale(Calibration):
    """Each target's constant noise: the root mean square of the residuals."""

    noise_scale: tuple[float, ...]

    def apply(self, likelihood: SquaredError, outputs: Tensor) -> Tensor:
        scales = outputs.new_tensor(self.noise_scale)[:, None].expand_as(outputs)
        return torch.cat([outputs, scales], 1)

    def fit(self, likelihood: SquaredError, rows: Evaluated) -> tuple[Self, float]:
        squares = (rows.outputs - rows.observed.value)[0].double().square()
        variance = squares @ rows.weights.double() / rows.weights.sum()
        shortfall = 1 / rows.n_independent - 1 / len(rows.weights)
        variance *= 1 + recipe.NOISE_CAUTION * shortfall
        scale = np.maximum(variance.sqrt().cpu().numpy(), likelihood.floor)
        fitted = replace(self, noise_scale=tuple(scale.tolist()))
        return Calibration.fit(fitted, likelihood, rows)

    def updated(self, newer: Self, n_rows: int) -> Self:
        """Average the variance with that of the next chunk of a stream."""
        variance = np.average(
            np.square([self.noise_scale, newer.noise_scale]),
            axis=0,
            weights=[recipe.NOISE_PRIOR_WEIGHT, n_rows],
        )
        return replace(self, noise_scale=tuple(np.sqrt(variance).tolist()))


def initial_calibration(likelihood: Likelihood) -> Calibration:
    """Return the kind of calibration that a likelihood gets, before it is fitted."""
    if isinstance(likelihood, LabelLikelihood):
        return Temperature()
    if isinstance(likelihood, SquaredError):
        return NoiseScale((1.0,) * likelihood.n_outputs)
    if isinstance(likelihood, MixtureDensity):
        if likelihood.n_components == 1:
            return SingleScale()
        return MixtureScales(is_capped=likelihood.scaling.transform in ("log", "log1p"))
    if isinstance(likelihood, CountMixture) and likelihood.family != "poisson":
        return CountScales()
    if isinstance(likelihood, PointMasses):
        base = initial_calibration(likelihood.base)
        return BaseScales(base) if isinstance(base, SearchedCalibration) else base
    return Calibration()
