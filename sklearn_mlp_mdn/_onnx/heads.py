"""Compute the graph's outputs from the network's calibrated outputs.

The distributions are in NumPy and cannot be traced, so this module restates their means
and point probabilities by operations that ONNX has. ``parts`` holds the parameters of
the components, each of shape ``(members, components, size, rows)``, in float64. A
``side`` is -1 for below a value, and 1 for above it.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import (
    ContinuousLikelihood,
    CountMixture,
    PointMasses,
    RegressorLikelihood,
    Support,
)
from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.layout import pooled_weights
from sklearn_mlp_mdn._likelihoods.support import rank_cuts
from sklearn_mlp_mdn._onnx.slices import as_mixture
from sklearn_mlp_mdn._onnx.tails import rounded_excess, tail
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS, Logit

# Under a transform, a mean sums this many cells of a grid on each side.
SUMMED_CELLS = 512


def _bound_error(bound: float, family: str) -> TypeError:
    return TypeError(
        f"to_onnx cannot export the point mass at {bound:g} with {family}: it is also "
        "a bound, and ONNX lacks the functions for the mean within it."
    )


class _Counts:
    """The components of a mixture of counts, with the methods of ``_Densities``."""

    def __init__(self, base: CountMixture, outputs: Tensor) -> None:
        log_weights, log_means, log_dispersions = base.components(outputs)
        self.family, self.is_vector = base.family, base.is_vector
        weights = pooled_weights(log_weights, log_means)
        self.trained = self.parts = {"weights": weights, "means": log_means.exp()}
        if log_dispersions is not None:
            self.parts["dispersions"] = log_dispersions.exp()

    def exported(self, parts: Named) -> Named:
        return parts

    def means(self) -> Tensor:
        return self.parts["means"]

    def pmf(self, value: float) -> Tensor:
        means, count = self.means(), int(value)
        log_term = count * means.log() - math.lgamma(count + 1)
        if (dispersions := self.parts.get("dispersions")) is None:
            return (log_term - means).exp()
        # The ratio of gamma functions, as a product: ONNX has none.
        log_factors = (1 + dispersions[..., None] * constant(range(count + 1))).log()
        decay = (count + 1 / dispersions) * (1 + dispersions * means).log()
        return (log_term + log_factors.sum(-1) - log_factors[..., -1] - decay).exp()

    def beyond(self, bound: float, side: int) -> tuple[Tensor, Tensor]:
        if side > 0 or bound > 0:
            raise _bound_error(bound, f"family={self.family!r}")
        return constant(0.0), constant(0.0)


class _Densities:
    """The components of a mixture of densities, on its support.

    ``trained`` holds their parameters before ``Shape.applied``, and ``parts`` after.
    """

    def __init__(self, base: ContinuousLikelihood, outputs: Tensor) -> None:
        self.base, self.is_vector = base, base.scaling.is_vector
        self.step, self.transform = base.support.step, base.scaling.transform
        # The components of a transformed y are not in the bounds' units.
        self.support = support = Support() if self.transform else base.support
        # A runtime's softplus needs float32.
        self.trained = base.parts(outputs.float())
        self.parts = parts = base.shape.applied(self.trained, support)
        # Each component's probability between the bounds, and its partial mean beyond
        # them. A Gaussian without a grid needs neither, since it keeps its mean.
        self.kept_mass, self.cut_off_mean = constant(1.0), constant(0.0)
        moves_means = self.step or not base.is_gaussian
        for name, side in ("lower", -1), ("upper", 1):
            if moves_means and math.isfinite(getattr(support, name)):
                edge = parts[name] + constant(side * (self.step or 0.0) / 2)
                z = side * (parts["means"] - edge) / parts["scales"]
                mass = tail(z, parts.get("df")).cdf
                excess = self._plain_excess(parts[name], side)
                self.kept_mass = self.kept_mass - mass
                self.cut_off_mean = (
                    self.cut_off_mean + parts[name] * mass + side * excess
                )

    def exported(self, parts: Named) -> Named:
        """Return the components that the graph outputs, with any bounds and skew."""
        if self.base.is_reshaped and self.base.is_gaussian:
            return as_mixture(
                self.base.shape.applied(parts, self.support), self.support
            )
        return parts

    def means(self) -> Tensor:
        """Return each component's mean of y."""
        means, scales, base = self.parts["means"], self.parts["scales"], self.base
        if levels := base.support.levels:
            above = self.masses_beyond(rank_cuts(levels)[1:-1], 1)
            return constant(levels[0]) + (above * constant(np.diff(levels))).sum(-1)
        if step := self.step:
            middle = TRANSFORMS[self.transform].inverse(base.scaling.center[0])
            start = step * round(float(middle) / step) if self.transform else 0.0
            means = constant(start) + self._excess(start, 1) - self._excess(start, -1)
        elif self.transform == "logit":
            points = means[..., None] + scales[..., None] * constant(Logit._NODES)
            means = (points.sigmoid() * constant(Logit._WEIGHTS)).sum(-1)
        elif self.transform:
            means = (means + scales.square() / 2).exp() + base.domain[0]
        for side, bound in (-1, base.support.lower), (1, base.support.upper):
            if self.transform and base.domain[0] < bound < base.domain[1]:
                means = means - side * self._excess(bound, side)
        return (means - self.cut_off_mean) / self.kept_mass

    def pmf(self, value: float) -> Tensor:
        """Return each component's probability of exactly this value."""
        if self.step is None:
            return constant(0.0)
        above = self.masses_beyond(value + self.step * np.array([-0.5, 0.5]), 1)
        return (above[..., 0] - above[..., 1]) / self.kept_mass

    def beyond(self, bound: float, side: int) -> tuple[Tensor, Tensor]:
        """Return the probability beyond a bound, and how clipping moves the mean."""
        edge = np.array([bound + side * (self.step or 0) / 2])
        mass = self.masses_beyond(edge, side)[..., 0]
        return mass / self.kept_mass, -side * self._excess(bound, side) / self.kept_mass

    def masses_beyond(self, values: Array, side: int, shift: Any = 0.0) -> Tensor:
        """Return each component's probability beyond each value, on a new last axis.

        ``shift`` is added to the components' means.
        """
        parts, edges = self.parts, constant(TRANSFORMS[self.transform].forward(values))
        offsets = (parts["means"] + shift)[..., None] - edges
        z = (side * offsets / parts["scales"][..., None]).clamp(-1e30, 1e30)
        return tail(z, parts["df"][..., None] if "df" in parts else None).cdf

    def _plain_excess(self, bound: Tensor, side: int) -> Tensor:
        """Like ``_excess``, for a y without a transform."""
        distance, scales = side * (self.parts["means"] - bound), self.parts["scales"]
        if self.step is None:
            return scales * tail(distance / scales, self.parts.get("df")).excess
        unit = constant(self.step)
        return unit * rounded_excess(
            distance / unit, scales / unit, self.parts.get("df")
        )

    def _excess(self, bound: float, side: int) -> Tensor:
        """Return each component's mean of ``max(0, side * (y - bound))``."""
        if self.transform is None:
            return self._plain_excess(constant(bound), side)
        summed, (least, most) = constant(0.0), self.base.domain
        if step := self.step:
            edges = bound + side * step * (np.arange(SUMMED_CELLS) + 0.5)
            summed = constant(step) * self.masses_beyond(edges, side).sum(-1)
            bound += side * step * SUMMED_CELLS
        if not least < bound < most:
            return summed
        if self.transform == "logit":
            raise _bound_error(bound, "a logit transform")
        means, variances = self.parts["means"], self.parts["scales"].square()
        mass, tilted = (
            self.masses_beyond(np.array([bound]), side, shift)[..., 0]
            for shift in (0.0, variances)
        )
        partial_mean = (means + variances / 2).exp() * tilted
        return summed + side * (partial_mean - constant(bound - least) * mass)


def _by_row(mean: Tensor, parts: Named, is_vector: bool) -> Named:
    """Return a ``(targets, rows)`` mean and the parts with the rows first."""
    results = {"mean": mean.T if is_vector else mean[0]}
    for name, part in parts.items():
        part = part.flatten(0, 1).permute(2, 0, 1)
        has_targets = is_vector and name not in ("weights", "df")
        results[name] = part if has_targets else part[..., 0]
    return results


def _regressor_outputs(likelihood: Any, outputs: Tensor) -> Named:
    """Return the mean, the components, and any probabilities of single values."""
    base, likelihood = likelihood.base, PointMasses.around(likelihood)
    logits, of_base = likelihood.split(outputs)
    kind: Any = _Counts if isinstance(base, CountMixture) else _Densities
    mixture, values = kind(base, of_base), likelihood.values.tolist()
    shares = likelihood.log_shares(logits).double().softmax(1)
    weights, means = mixture.parts["weights"] * shares[:, -1:, None], mixture.means()
    masses = {
        value: (weights * mixture.pmf(value)).sum((0, 1, 2))
        for value in sorted({*values, likelihood.lower, likelihood.upper})
        if np.isfinite(value)
    }
    for side, bound in (-1, likelihood.lower), (1, likelihood.upper):
        if base.domain[0] < bound < base.domain[1]:
            mass, shift = mixture.beyond(float(bound), side)
            masses[bound] = masses[bound] + (weights * mass).sum((0, 1, 2))
            means = means + shift
    mean = (weights * means).sum((0, 1))
    for value, share in zip(values, shares.mean(0), strict=False):
        mean, masses[value] = mean + share * constant([[value]]), masses[value] + share
    exported = mixture.trained["weights"] * shares[:, -1:, None]
    exported = mixture.trained | {
        "weights": exported / exported.sum((0, 1), keepdim=True)
    }
    results = _by_row(mean, mixture.exported(exported), mixture.is_vector)
    if levels := base.support.levels:
        above = weights[..., None] * mixture.masses_beyond(rank_cuts(levels), 1)
        above = above.sum((0, 1, 2))
        results["point_probabilities"] = above[:, :-1] - above[:, 1:]
    elif masses:
        results["point_probabilities"] = torch.stack([*masses.values()], 1)
    return results


def graph_outputs(likelihood: Any, outputs: Tensor) -> Named:
    """Return the graph's outputs by name. A class comes as its ``position``."""
    if likelihood.is_multilabel:
        probabilities = outputs.sigmoid().mean(0).T.double()
        return {"label": (probabilities > 0.5).long(), "probabilities": probabilities}
    if likelihood.layout.is_labels:
        probabilities = outputs.softmax(1).mean(0).T.double()
        return {"position": probabilities.argmax(1), "probabilities": probabilities}
    if not isinstance(likelihood.base, RegressorLikelihood):
        name = type(likelihood).__name__
        raise TypeError(f"to_onnx cannot export the likelihood {name}.")
    if not likelihood.targets:
        return _regressor_outputs(likelihood, outputs)
    means = likelihood.target_means(
        outputs.float(),
        lambda target, part: _regressor_outputs(target.likelihood, part)["mean"],
    )
    return _by_row(means, likelihood.parts(outputs.float()), True)
