"""Find the intercept at which a model's predicted totals are the observed ones.

Where a link, a bound or a grid lies between the outputs and y's mean, a good likelihood
does not imply the right total. Early stopping adds to the error, since a network learns
rare events and long tails last.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq, minimize_scalar
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import Likelihood, Target
from sklearn_mlp_mdn._likelihoods.base import LogLink
from sklearn_mlp_mdn._utils.arrays import Array, sample_positions


class Totals(NamedTuple):
    """Which of the observed totals the intercept should match."""

    # The number of rows in each class, label or point mass; and in each component.
    of_events: bool
    of_components: bool
    # The sum of y. Unless ``is_exact``, the correction is shrunk, and is 0 where the
    # difference is not significant.
    of_y: bool
    is_exact: bool


def _shifted(likelihood: Likelihood, outputs: Tensor, shift: float) -> Tensor:
    """Move all the locations by the same amount."""
    shifts = outputs.new_tensor([0.0] * likelihood.layout.n_logits + [shift])
    return likelihood.layout_of(outputs).moved(outputs, shifts[None, :, None])


def _means(likelihood: Likelihood, outputs: Tensor) -> Array:
    with np.errstate(all="ignore"):
        return likelihood.mean(outputs).ravel()


def with_skew(
    target: Target,
    link: LogLink,
    outputs_of: Callable[[Likelihood], Tensor],
    y: Array,
    weights: Array,
) -> Target:
    """Fit the skew of the components of log y, by maximum likelihood given y's total.

    A Gaussian that covers a long lower tail has as long an upper tail, which dominates
    the mean after exponentiation. No shift can correct that mean without spoiling the
    quantiles. The skew is 0 unless it clearly improves the likelihood.

    ``outputs_of`` returns the outputs for the rows of y. With an exposure, they depend
    on the likelihood's skew.
    """

    def loss(skew: float) -> float:
        trial = target.with_shape(skew=skew).likelihood
        outputs = outputs_of(trial)
        predicted = weights @ (_means(trial, outputs) + link.offset)
        ratio = weights @ (y + link.offset) / predicted
        if not 0 < ratio < np.inf:
            return 1e300
        shifted = _shifted(trial, outputs, math.log(ratio) / link.slope)
        logs = trial.distribution(shifted).marginal(0).logpdf(y)
        logs = np.maximum(logs, np.median(logs) - recipe.LOSS_RANGE)
        return -float(logs @ weights * weights.sum() / (weights @ weights))

    best = minimize_scalar(loss, bounds=recipe.SKEWS, options={"xatol": 0.05})
    is_significant = best.fun < loss(0.0) - recipe.EVIDENCE
    return target.with_shape(skew=float(best.x) if is_significant else 0.0)


def _log_ratios(gradient: Tensor, probabilities: Tensor, shares: Array) -> Tensor:
    """Return log(observed / predicted total) for each logit, from the loss's gradient.

    ``gradient`` and ``probabilities`` are ``(members, ..., rows)``, and the rows'
    ``shares`` sum to 1. This is a step of iterative scaling. Newton's step would be
    long where the classes are nearly separated, and a few rows would set it. One
    pseudo-observation keeps the ratio finite.
    """
    excess, predicted = (
        (part @ torch.from_numpy(shares)).mean(0) for part in (-gradient, probabilities)
    )
    return (excess / (predicted + shares @ shares)).log1p()[..., None]


def _location_shift(
    likelihood: Likelihood, outputs: Tensor, y: Array, shares: Array, is_exact: bool
) -> float:
    """Return the shift of all locations at which the predicted total is y's total."""
    means, limit = _means(likelihood, outputs), likelihood.max_intercept(outputs)
    observed, predicted = shares @ y, shares @ means
    gap = observed - predicted
    if not 0 < abs(gap) < np.inf:
        return 0.0
    if not is_exact:
        error = np.linalg.norm(shares * (y - means * observed / predicted))
        gap *= max(0.0, 1 - (recipe.TOTAL_EVIDENCE * error / gap) ** 2)
    if link := likelihood.log_link:
        ratio = 1 + gap / (predicted + link.offset)
        if not ratio > 0:
            return 0.0
        return float(np.clip(np.log(ratio) / link.slope, -limit, limit))
    sampled = sample_positions(len(y), recipe.SAMPLE_ROWS)

    @cache
    def error_at(shift: float) -> float:
        moved = _means(likelihood, _shifted(likelihood, outputs[..., sampled], shift))
        return float(np.average(moved - means[sampled], weights=shares[sampled]) - gap)

    end = math.copysign(limit, gap)
    if error_at(end) * error_at(0.0) > 0:
        return end
    return float(brentq(error_at, 0.0, end, xtol=limit / 100))


def find_intercept(
    likelihood: Likelihood,
    predict: Callable[[Tensor], Tensor],
    y: Array,
    weights: Array,
    totals: Totals,
) -> Tensor:
    """Return what to add to each output, as ``(1, outputs, 1)``, by iterative scaling.

    ``predict`` maps such an intercept to the outputs of the rows of y.
    """
    layout, shares = likelihood.layout, weights / weights.sum()
    intercept = torch.zeros(1, layout.n_outputs, 1, dtype=torch.float64)
    parts, outputs = layout.split(intercept), predict(intercept)

    def by_member(part: Array) -> Tensor:
        return torch.tensor(part).T.expand(len(outputs), -1, -1)

    n_steps = recipe.EVENT_STEPS * totals.of_events
    if n_steps := recipe.COMPONENT_STEPS if totals.of_components else n_steps:
        observed = likelihood.encode(y).map(by_member)
    for _ in range(n_steps):
        slopes = layout.split(likelihood.loss_and_gradient(outputs, observed)[1])
        events = likelihood.probabilities(outputs)
        if totals.of_events:
            parts.logits.add_(_log_ratios(slopes.logits, events, shares))
        if totals.of_components:
            rest = 1 - events.sum(1)[:, None, None]
            components = rest * layout.split(outputs).weights.softmax(1)
            parts.weights.add_(_log_ratios(slopes.weights, components, shares))
            # The location of an outlying component is learnt slowly too, so it takes an
            # EM step.
            variances = softplus(layout.split(outputs).scales).square().clamp(min=1e-8)
            precisions = (components - slopes.weights).clamp(min=1e-12) / variances
            slope, curvature = (
                (part * torch.from_numpy(shares)).sum((0, 3))
                for part in (slopes.locations, precisions)
            )
            parts.locations.sub_((slope / curvature)[..., None])
        outputs = predict(intercept)
    if totals.of_y:
        parts.locations.fill_(
            _location_shift(likelihood, outputs, y.ravel(), shares, totals.is_exact)
        )
    return intercept
