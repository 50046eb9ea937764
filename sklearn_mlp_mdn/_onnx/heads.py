"""From calibrated outputs, ``(members, outputs, rows)``, to predictions, rows first.

Distributions are in NumPy and cannot be traced, so their means are restated here.
"""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._likelihoods import (
    Bernoulli,
    Categorical,
    CountMixture,
    MixtureDensity,
    PointMasses,
    SquaredError,
)
from sklearn_mlp_mdn._likelihoods.families import TrainedStudentT
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS, Logit

Named: TypeAlias = dict[str, Tensor]


def constant(values: Any, dtype: torch.dtype = torch.float64) -> Tensor:
    return torch.tensor(np.array(values), dtype=dtype, device="cpu")


def _marginal_scales(mixture: MixtureDensity, scale: Tensor, extra: Tensor) -> Tensor:
    """Return the square roots of the covariance's diagonal."""
    n_targets = scale.shape[2]
    if not mixture.covariance.n_extra:
        return scale
    if mixture.covariance_type == "lowrank":
        factors = extra.unflatten(2, (n_targets, -1))
        return (scale.square() + factors.square().sum(3)).sqrt()
    # Forward substitution, for the rows of the Cholesky factor inv(U) @ diag(scale).
    rows: list[Tensor] = []
    for i, unit in enumerate(constant(np.eye(n_targets), scale.dtype).unbind()):
        row, start = scale * unit[:, None], i * (i - 1) // 2
        if rows:
            slopes = extra[:, :, start : start + i, None]
            row = row - (slopes * torch.stack(rows, 2)).sum(2)
        rows.append(row)
    return torch.stack(rows, 2).square().sum(3).sqrt()


def _components(likelihood: Any, outputs: Tensor) -> Named:
    """Return parameters in y's units, each ``(members, components, size, rows)``."""
    kind, others = type(likelihood), {}
    if kind is CountMixture:
        log_weights, log_means, log_dispersions = likelihood.components(outputs)
        means = log_means.exp()
        if log_dispersions is not None:
            others["dispersions"] = log_dispersions.exp()
    elif kind is MixtureDensity:
        log_weights, means, scales, covariance, extra = likelihood.components(outputs)
        others["scales"] = _marginal_scales(likelihood, scales, covariance)
        if likelihood.family == "student_t":
            others["df"] = TrainedStudentT()._df(extra).double()
    elif kind is SquaredError:
        means, scales = likelihood.means_and_scales(outputs)
        means, others["scales"] = means[:, None], scales[:, None]
    else:
        raise TypeError(f"to_onnx cannot export the likelihood {kind.__name__}.")
    if "scales" in others:
        unit = constant(likelihood.scaling.scale[:, None])
        means = means.double() * unit + constant(likelihood.scaling.center[:, None])
        others["scales"] = others["scales"].double() * unit
    # In float32 the weights would miss 1 by enough to show, where y has a large offset.
    weights = torch.ones_like(means[:, :, :1])
    if means.shape[1] > 1:
        weights = log_weights.double().softmax(1)
    return {"weights": weights, "means": means} | others


def _expectations(likelihood: Any, parts: Named) -> Tensor:
    """Return each component's mean of y."""
    means = parts["means"]
    if "scales" not in parts or likelihood.scaling.transform is None:
        return means
    if likelihood.scaling.transform == "logit":
        points = means[..., None] + parts["scales"][..., None] * constant(Logit._NODES)
        return (points.sigmoid() * constant(Logit._WEIGHTS)).sum(-1)
    shift = float(likelihood.scaling.transform == "log1p")
    return (means + parts["scales"].square() / 2).exp() - shift


def _pooled(likelihood: Any, mean: Tensor, parts: Named) -> Named:
    """Give ``(targets, rows)`` and the components the shapes that predictions have."""
    is_vector = getattr(likelihood, "scaling", likelihood).is_vector
    results = {"mean": mean.T if is_vector else mean[0]}
    for name, part in parts.items():
        part = part.flatten(0, 1).permute(2, 0, 1)
        has_targets = is_vector and name not in ("weights", "df")
        results[name] = part if has_targets else part[..., 0]
    return results


def _normal_cdf(z: Tensor) -> Tensor:
    return (1 + (z / math.sqrt(2)).float().erf().double()) / 2  # Erf needs float32.


def _beyond(base: Any, parts: Named, bound: float, side: int) -> tuple[Tensor, Tensor]:
    """Return the probability past a bound, and how clipping it moves the mean."""
    transform = base.scaling.transform if "scales" in parts else None
    if "scales" not in parts or "df" in parts or transform == "logit":
        family = "a logit transform" if transform else f"family={base.family!r}"
        raise TypeError(
            f"to_onnx cannot export the point mass at {bound:g} with {family}: it is "
            "also a bound, and ONNX lacks the functions for the mean within it."
        )
    means, scales = parts["means"], parts["scales"]
    z = side * (means - float(TRANSFORMS[transform].forward(np.array(bound)))) / scales
    mass = _normal_cdf(z)
    if transform is None:
        density = (-z.square() / 2).exp() / math.sqrt(2 * math.pi)
        return mass, -side * scales * (z * mass + density)
    partial_mean = (means + scales.square() / 2).exp() * _normal_cdf(z + side * scales)
    return mass, (bound + (transform == "log1p")) * mass - partial_mean


def _count_pmf(parts: Named, count: int) -> Tensor:
    means, log_factorial = parts["means"], math.lgamma(count + 1)
    if "dispersions" not in parts:
        return (count * means.log() - means - log_factorial).exp()
    dispersions = parts["dispersions"]
    # The ratio of gamma functions, as a product: ONNX has none.
    ways = (1 + dispersions[..., None] * constant(range(count + 1))).log()
    ways = ways.sum(-1) - ways[..., -1]
    decay = (count + 1 / dispersions) * (1 + dispersions * means).log()
    return (count * means.log() + ways - decay - log_factorial).exp()


def _with_point_masses(likelihood: PointMasses, outputs: Tensor) -> Named:
    base, (logits, rest) = likelihood.base, likelihood.split(outputs)
    shares = likelihood.log_shares(logits).double().softmax(1) / outputs.shape[0]
    parts = _components(base, rest)
    weights = parts["weights"] * shares[:, -1:, None]
    expectations, masses = _expectations(base, parts), {}
    least, most = (0, np.inf) if "scales" not in parts else base.domain
    mean = constant(0.0)
    for j, value in enumerate(likelihood.values.tolist()):
        own = shares[:, j].sum(0)
        mean, masses[value] = mean + own * constant([[value]]), own
        if "scales" not in parts:
            masses[value] = own + (weights * _count_pmf(parts, int(value))).sum(
                (0, 1, 2)
            )
    for side, bound in (-1, likelihood.lower), (1, likelihood.upper):
        if least < bound < most:
            mass, shift = _beyond(base, parts, float(bound), side)
            masses[bound] = masses[bound] + (weights * mass).sum((0, 1, 2))
            expectations = expectations + shift
    mean = mean + (weights * expectations).sum((0, 1))
    parts["weights"] = weights / weights.sum((0, 1), keepdim=True)
    in_order = torch.stack([masses[value] for value in sorted(masses)], 1)
    return _pooled(base, mean, parts) | {"point_probabilities": in_order}


def predictions(likelihood: Any, outputs: Tensor) -> Named:
    """Return the graph's outputs. A class comes as its ``position``."""
    if type(likelihood) is Categorical:
        probabilities = outputs.softmax(1).mean(0).T.double()
        return {"position": probabilities.argmax(1), "probabilities": probabilities}
    if type(likelihood) is Bernoulli:
        probabilities = outputs.sigmoid().mean(0).T.double()
        return {"label": (probabilities > 0.5).long(), "probabilities": probabilities}
    if type(likelihood) is PointMasses:
        return _with_point_masses(likelihood, outputs)
    parts = _components(likelihood, outputs)
    parts["weights"] = parts["weights"] / outputs.shape[0]
    mean = (parts["weights"] * _expectations(likelihood, parts)).sum((0, 1))
    return _pooled(likelihood, mean, parts)
