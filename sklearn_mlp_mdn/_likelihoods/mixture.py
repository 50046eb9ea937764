"""A mixture whose weights, means and scales all depend on x."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import softplus

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._likelihoods import gaussian_gradients
from sklearn_mlp_mdn._likelihoods.base import Named
from sklearn_mlp_mdn._likelihoods.calibration import (
    Calibration,
    Evaluated,
)
from sklearn_mlp_mdn._likelihoods.continuous import ContinuousLikelihood
from sklearn_mlp_mdn._likelihoods.covariance import COVARIANCES, Diagonal, to_components
from sklearn_mlp_mdn._likelihoods.families import FAMILIES
from sklearn_mlp_mdn._likelihoods.layout import Layout, log_weights_of, pooled_weights
from sklearn_mlp_mdn._likelihoods.observation import Observation
from sklearn_mlp_mdn._likelihoods.regressor import ExposureLaw
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.moments import (
    center_and_spread,
    find_extremes,
    find_outliers,
    weighted_quantile,
)
from sklearn_mlp_mdn.distributions import Distribution
from sklearn_mlp_mdn.distributions._joint import Joint
from sklearn_mlp_mdn.distributions._transforms import TRANSFORMS


class Components(NamedTuple):
    """A mixture's encoded parameters, each ``(members, components, size, rows)``."""

    log_weights: Tensor
    mean: Tensor
    scale: Tensor
    covariance: Tensor
    extra: Tensor


def exportable_softplus(x: Tensor) -> Tensor:
    """Return ``softplus(x)``, by operations that ONNX runtimes also have in float64."""
    return x.clamp(min=0) + (1 + (-x.abs()).exp()).log()


def inverse_softplus(x: Tensor) -> Tensor:
    return x + (-(-x).expm1()).log()


def standard_score(end: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """Return ``(end - mean) / scale``, or ±1e30 for an infinite end.

    Infinity stays out of the arithmetic, since its gradient would be NaN.
    """
    is_open = end.isinf()
    score = (end.masked_fill(is_open, 0) - mean) / scale
    return torch.where(is_open, end.sign() * 1e30, score)


@dataclass(frozen=True)
class MixtureDensity(ContinuousLikelihood):
    """``sum_k softmax(logit)_k * family(mean_k, floor + softplus(raw_k))``.

    A row that is rounded or censored to an interval gets that interval's probability.
    """

    n_components: int
    family: str = "gaussian"
    covariance_type: str = "diag"
    covariance_rank: int = 1
    exposure: ExposureLaw = field(default_factory=ExposureLaw)

    @property
    def is_gaussian(self) -> bool:
        return self.family == "gaussian"

    @cached_property
    def covariance(self) -> Diagonal:
        return COVARIANCES[self.covariance_type](len(self.floor), self.covariance_rank)

    @cached_property
    def _sizes(self) -> tuple[int, ...]:
        """The number of outputs that one component has in each part of ``split``."""
        n_targets, n_extra = len(self.floor), len(FAMILIES[self.family].initial_extra)
        n_logits = int(self.n_components > 1)
        return n_logits, n_targets, n_targets, self.covariance.n_extra, n_extra

    @cached_property
    def layout(self) -> Layout:
        _, n_targets, _, *others = self._sizes
        return Layout(0, self.n_components, n_targets, n_targets, sum(others))

    def split(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return views of the logits, means, raw scales, and two kinds of ``extra``.

        Those are the covariance's and the family's. Each view has shape ``(members,
        components, size, rows)``.
        """
        by_component = outputs.view(
            outputs.shape[0], self.n_components, -1, outputs.shape[2]
        )
        return by_component.split_with_sizes(self._sizes, 2)

    def floor_like(self, scale: Tensor) -> Tensor | float:
        """Return the floor, as a number or a tensor that broadcasts with ``scale``."""
        if len(set(self.floor)) == 1:
            return self.floor[0]
        return scale.new_tensor(self.floor)[:, None]

    def components(self, outputs: Tensor) -> Components:
        logits, mean, raw, covariance, extra = self.split(outputs)
        scale = softplus(raw) + self.floor_like(raw)
        return Components(log_weights_of(logits), mean, scale, covariance, extra)

    def initial_outputs(self, observed: Observation, weights: Array) -> Array:
        """Start the components at y's quantiles, and the last at any outliers."""
        n_logits, _, _, n_covariance, _ = self._sizes
        columns = list(observed.columns(weights))
        is_outlier = self._outlying_rows(observed, weights)
        count = self.n_components - int(is_outlier.any())
        is_robust = n_logits > 0 or not self.is_gaussian
        levels = (np.arange(count) + 0.5) / count
        means = np.transpose([weighted_quantile(*column, levels) for column in columns])
        spreads = [center_and_spread(*column, is_robust)[1] for column in columns]
        scales = np.maximum(spreads, self.floor)
        is_censored = (
            observed.lower is not None
            and np.isinf(observed.upper - observed.lower).any()
        )
        if self.scaling.n_rows is not None or (
            is_censored and self.scaling.standardized
        ):
            # A stream's first rows, or censored ones, describe y less well than the
            # scaling does or will. So start from a standard Gaussian.
            means = np.outer(ndtri(levels), np.ones(len(columns)))
            scales = np.ones(len(columns))
        logits, scales = np.zeros((count, 1)), np.tile(scales, (count, 1))
        if is_outlier.any():
            values, share = (
                observed.value[is_outlier],
                np.average(is_outlier, weights=weights),
            )
            mean = np.average(values, axis=0, weights=weights[is_outlier])
            # A few outliers understate their spread, so add a share of their distance
            # from the centre, which falls with their number.
            spread = np.hypot(values.std(axis=0, dtype=float), mean / 4 / len(values))
            logits = np.vstack([logits, np.log(count * share / (1 - share))])
            means = np.vstack([means, mean])
            scales = np.vstack([scales, np.hypot(spread, scales[0])])
        raw_scales = scales + np.log(-np.expm1(-scales))  # The inverse of softplus.
        rest = [*[0.0] * n_covariance, *FAMILIES[self.family].initial_extra]
        parts = logits[:, :n_logits], means, raw_scales, np.tile(rest, (len(means), 1))
        return np.hstack(parts).ravel()

    def _outlying_rows(self, observed: Observation, weights: Array) -> Array:
        """Mark the outliers that no component would reach during training.

        Training does follow a smooth long tail. A component that started at its end
        would keep a little weight in the other rows, and raise their means.
        """
        marked = np.zeros(len(weights), bool)
        if self.n_components > 1 and self.is_gaussian and self.scaling.standardized:
            is_far = np.abs(observed.value) > recipe.REACH
            for j in np.flatnonzero(is_far.any(axis=0)):
                marked |= is_far[:, j] & find_outliers(observed.value[:, j], weights)
        return marked

    def location_unit(self, null_outputs: Tensor) -> float:
        """Return the encoded scale, at least 1. Outliers can make it much larger."""
        return max(1.0, self.components(null_outputs.view(1, -1, 1)).scale.max().item())

    def plain_log_prob(self, outputs: Tensor, observed: Observation) -> Tensor:
        log_weights, mean, scale, covariance, extra = self.components(
            outputs.to(observed.value.dtype)
        )
        family = FAMILIES[self.family]
        is_rounded, count = self.is_discrete, len(self.floor)
        is_missing = (
            None if observed.is_missing is None else observed.is_missing[:, None]
        )
        if not is_rounded:
            given = observed.value.unsqueeze(1) - mean, scale, covariance
            if is_missing is None:
                distance, log_volume = self.covariance.measure(*given)
            else:
                distance, log_volume = self.covariance.measure_observed(
                    *given, is_missing
                )
                count = (~is_missing).to(mean).sum(2)
            log_components = family.log_density(distance, count, extra) - log_volume
        if observed.lower is not None:
            lower, upper = (
                standard_score(end.unsqueeze(1), mean, scale)
                for end in (observed.lower, observed.upper)
            )
            if is_missing is not None:
                lower = lower.masked_fill(is_missing, -1e30)
                upper = upper.masked_fill(is_missing, 1e30)
            log_masses = family.log_mass(lower, upper, extra).sum(2)
            log_components = (
                log_masses
                if is_rounded
                else torch.where(
                    observed.lower < observed.upper, log_masses, log_components
                )
            )
        return (log_weights.squeeze(2) + log_components).logsumexp(1)

    def distribution(self, outputs: Tensor) -> Distribution:
        log_weights, mean, scale, covariance, extra = self.components(outputs)
        family, scaling = FAMILIES[self.family], self.scaling
        joint = Joint(
            np.exp(to_components(log_weights)[..., 0]) / len(outputs),
            to_components(mean) * scaling.scale + scaling.center,
            self.covariance.predict(scale, covariance, scaling.scale),
            family.predict(extra),
            TRANSFORMS[scaling.transform],
        )
        return self._on_support(
            family.mixture._wrap(joint, len(outputs), scaling.is_vector)
        )

    def plain_loss_and_gradient(
        self, outputs: Tensor, observed: Observation
    ) -> tuple[Tensor, Tensor]:
        is_exact = observed.lower is None and observed.is_missing is None
        if is_exact and self.is_gaussian and self.covariance_type != "lowrank":
            logits, mean, raw, slopes, _ = self.split(outputs)
            return gaussian_gradients.exact_loss_and_gradient(
                logits, mean, raw, self.floor_like(raw), observed.value, slopes
            )
        if observed.lower is None or self.family != "gaussian" or len(self.floor) > 1:
            return super().plain_loss_and_gradient(outputs, observed)
        logits, mean, raw, _, _ = self.split(outputs.double())
        given, result = (logits, mean, raw, self.floor[0], observed), None
        if self.is_discrete:
            result = gaussian_gradients.cell_loss_and_gradient(*given)
        loss, gradient = result or gaussian_gradients.interval_loss_and_gradient(*given)
        return loss.to(outputs.dtype), gradient.to(outputs.dtype)

    def simplest(self) -> Self:
        return replace(self, n_components=1, covariance_type="diag")

    @property
    def is_correlated(self) -> bool:
        return self.covariance.n_extra > 0

    @property
    def has_factors(self) -> bool:
        return self.covariance_type == "lowrank"

    def correlated(self, outputs: Tensor, rows: Evaluated) -> Tensor:
        # The loss's gradient serves as a residual for any family, and for intervals.
        gradient = self.simplest().loss_and_gradient(rows.outputs, rows.observed)[1]
        z = (gradient[0, : len(self.floor)] * rows.weights.sqrt()).T.numpy()
        z = z[z.any(axis=1)]
        if len(z) < 2:
            return outputs
        result = outputs.clone()
        scale, extra = self.covariance.estimate(
            self.components(outputs).scale[0, 0, :, 0].numpy(),
            z / np.linalg.norm(z, axis=0).clip(min=1e-300),
            (z != 0).astype(float),
            rows.n_independent,
        )
        _, _, raw, covariance, _ = self.split(result)
        excess = np.maximum(scale - self.floor, self.floor)
        raw[:] = inverse_softplus(torch.from_numpy(excess))[:, None]
        covariance[:] = torch.from_numpy(extra)[:, None]
        return result

    def has_crps(self, observed: Observation) -> bool:
        is_cheap = self.n_components**2 * len(self.floor) <= recipe.MAX_CRPS_PAIRS
        has_few_targets = len(self.floor) <= recipe.MAX_CRPS_TARGETS
        is_supported = self.family == "gaussian" and (
            has_few_targets or not self.covariance.n_extra
        )
        if observed.log_exposure is not None or observed.entry is not None:
            return False
        # A rounded value counts as exact.
        step = (self.scaling.resolution or 0.0) / self.scaling.scale.min()
        is_exact = observed.lower is None or bool(
            self.scaling.levels
            or (observed.upper - observed.lower <= 1.01 * step).all()
        )
        return is_supported and is_exact and is_cheap

    @cached_property
    def _clipping_edges(self) -> tuple[float, float] | None:
        """The encoded outer edges of the first and the last level, if y has levels."""
        levels = self.scaling.levels
        return self.scaling.cell_edges(levels[0], levels[-1]) if levels else None

    def crps_and_gradient(
        self, outputs: Tensor, y: Tensor, edges: tuple[float, float] | None = None
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Return each target's CRPS, and a function that gives its gradients.

        Correlated targets are scored by their marginal scales, which autograd
        differentiates.

        ``edges`` are the encoded limits beyond which all values are recorded as one.
        There y is not exact, so a row with most of its weight near them gets no
        gradient.
        """
        logits, mean, raw, extra, _ = self.split(outputs)
        raw, leaves = raw.contiguous(), []
        scale = marginal = softplus(raw).add_(self.floor_like(raw))
        if extra.shape[2]:
            with torch.inference_mode(False), torch.enable_grad():
                leaves = [
                    part.detach().clone().requires_grad_() for part in (scale, extra)
                ]
                marginal = self.covariance.marginal_scales(*leaves)
        crps, parts = gaussian_gradients.crps_and_gradient(
            logits, mean, marginal.detach(), y
        )
        if self.n_components == 1:
            # One Gaussian's CRPS is least near y's median, which would bias the mean
            # under skewed noise. So use the least-squares line of its gradient on the
            # residual, whose expectation is 0 at y's mean.
            parts[1] = (mean - y.unsqueeze(1)) / (
                math.sqrt(math.pi) * marginal.detach()
            )
        is_far_from_edges = None
        if edges := edges or self._clipping_edges:
            distance = (mean - edges[0]).minimum(edges[1] - mean)
            is_near = distance < recipe.CRPS_CLEARANCE * scale
            near_weight = (
                (logits.softmax(1) * is_near).sum(1, True)
                if logits.shape[2]
                else is_near
            )
            is_far_from_edges = near_weight < 0.5

        def gradients(factor: Tensor) -> list[Tensor]:
            factor = factor if is_far_from_edges is None else factor * is_far_from_edges
            by_logit, by_mean, *rest = (part.mul_(factor) for part in parts)
            if leaves:
                rest = list(torch.autograd.grad(marginal, leaves, rest))
            return [by_logit.sum(2, True), by_mean, rest[0] * raw.sigmoid(), *rest[1:]]

        return crps, gradients

    def initial_calibration(self) -> Calibration:
        """Cap the scales under a logarithm.

        Training leaves a component's scale free where it has little weight, and under
        a logarithm such a scale could still set the mean.
        """
        is_log = self.scaling.transform in ("log", "log1p")
        return Calibration(is_capped=is_log and self.n_components > 1)

    def is_tempered(self, observed: Observation) -> Tensor | bool:
        """A single plain Gaussian must span far values, or its mean would omit them."""
        if self.n_components > 1 or not self.has_plain_mean:
            return True
        columns = observed.value[0].cpu().numpy()
        is_far = [find_extremes(y, np.ones(len(y))) for y in columns]
        return torch.from_numpy(~np.any(is_far, axis=0))

    def calibration_ranges(
        self, observed: Observation
    ) -> dict[str, recipe.SearchRange]:
        """Tune the scales and the weights, of which an overfitted network is too sure.

        A single component has no wider one beside it for the rows where it is
        overconfident, so its floor is tuned too. The weights get no temperature under
        censoring, where one component holds the rows that outlast their follow-up and a
        temperature would move the predicted number of events. Nor do they under an
        exposure, where it would move the total.
        """
        if self.n_components == 1:
            return {
                "scale_factor": recipe.SINGLE_SCALE_FACTOR,
                "floor_factor": recipe.SINGLE_FLOOR_FACTOR,
            }
        ranges = {"scale_factor": recipe.MIXTURE_SCALE_FACTOR}
        is_rounded = self.is_discrete and not self.scaling.rounds_up
        if (observed.lower is None or is_rounded) and observed.log_exposure is None:
            ranges["temperature"] = recipe.MIXTURE_TEMPERATURE
        return ranges

    def calibrated(self, outputs: Tensor, calibration: Calibration) -> Tensor:
        logits, mean, raw, covariance, extra = self.split(outputs)
        excess = softplus(raw) * calibration.scale_factor
        if calibration.is_capped:
            mean_variance = (logits.softmax(1) * excess.square()).sum(1, keepdim=True)
            excess = excess.minimum(frozen.LIGHT_SCALE * (1 + mean_variance).sqrt())
        excess = excess + self.floor_like(raw) * (calibration.floor_factor - 1)
        parts = (
            logits / calibration.temperature,
            mean,
            inverse_softplus(excess),
            self.covariance.widen(covariance, calibration.scale_factor),
            extra,
        )
        parts_of_each = [part.expand(excess.shape[0], -1, -1, -1) for part in parts]
        return torch.cat(parts_of_each, 2).flatten(1, 2)

    def calibrated_with_same_mean(
        self, outputs: Tensor, calibration: Calibration
    ) -> Tensor:
        """Calibrate, and lower each location m to keep the mean exp(m + s² / 2)."""
        calibrated = self.calibrated(outputs, calibration)
        if self.scaling.transform != "log":
            return calibrated
        before, after = self.layout.split(outputs), self.layout.split(calibrated)
        added = softplus(after.scales).square() - softplus(before.scales).square()
        excess = added.clamp(min=0) * float(self.scaling.scale[0]) / 2
        return after._replace(locations=after.locations - excess).joined()

    def with_exposure_law(self, **law: float) -> Self:
        return replace(self, exposure=replace(self.exposure, **law))

    @property
    def exposure_ranges(self) -> dict[str, tuple[float, float]]:
        return {"narrowing": (0.0, recipe.MAX_NARROWING)}

    def with_exposure(self, outputs: Tensor, log_exposure: Tensor) -> Tensor:
        """Multiply each component's mean of y by the exposure."""
        law, unit = self.exposure, float(self.scaling.scale[0])
        parts, logs = self.layout.split(outputs), log_exposure[:, None] - law.log_unit
        locations, raw = parts.locations + logs / unit, parts.scales
        if law.narrowing:
            variance_factor = (1 + law.narrowing) / (1 + law.narrowing * logs.exp())
            scale = exportable_softplus(raw).clamp(min=1e-8)
            narrowed = scale * variance_factor.sqrt()
            before, after = (
                self.shape.log_mean_factors(unit * each) for each in (scale, narrowed)
            )
            locations = locations + (before - after) / unit
            raw = inverse_softplus(narrowed)
        return parts._replace(locations=locations, scales=raw).joined()

    def noise_variances(self, scales: Tensor) -> Tensor:
        return softplus(scales).square()

    def widened_scales(self, scales: Tensor, added: Tensor) -> Tensor:
        before = softplus(scales)
        gain = (before.square() + added).sqrt() - before
        # softplus(scales + d) = softplus(scales) + gain, solved for d.
        lost = (1 - (-gain).exp()).clamp(min=1e-30).log()
        after = scales + gain + softplus(lost - scales)
        return torch.where((added > 0) & (gain > 0), after, scales)

    def parts(self, outputs: Tensor) -> Named:
        log_weights, means, scales, covariance, extra = self.components(outputs)
        scales = self.covariance.marginal_scales(scales, covariance)
        weights = pooled_weights(log_weights, means)
        others = FAMILIES[self.family].named_parameters(extra)
        return {"weights": weights} | self._in_units(means, scales) | others
