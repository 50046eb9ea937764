"""How a model of formats 1 to 4 widens, scores, and becomes one that can train on."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sklearn_mlp_mdn._data.tables import Matrix
from sklearn_mlp_mdn._legacy.predictor import Continuation, Format4Predictor, Mixing
from sklearn_mlp_mdn._likelihoods import Support
from sklearn_mlp_mdn._likelihoods.base import shrunken
from sklearn_mlp_mdn._model.model import Inputs, Model
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._utils.arrays import Array
from sklearn_mlp_mdn._utils.runtime import constant


@dataclass(frozen=True, kw_only=True)
class Format4Model(Model):
    """Its ``network`` has a head that was overwritten by the blend."""

    mixing: Mixing
    beyond: Continuation
    # How surely each numeric input matters, and the predictors' base rates.
    relevance: Tensor | None
    center: Tensor | None
    # All the members as training left them, with the kept ones first.
    trained: Network | None
    trained_mixing: Mixing | None

    @cached_property
    def predictor(self) -> Format4Predictor:
        return Format4Predictor(
            self.network,
            self.likelihood,
            self.calibration,
            self.regression,
            relevance=self.relevance,
            mixing=self.mixing,
            beyond=self.beyond,
        )

    def all_members(self) -> Network:
        return (self.trained or self.network).select()

    def _upgraded(self, network: Network, mixing: Mixing) -> Model:
        """Return a model of the current format, for training to start from."""
        network, n_kept = mixing.in_head(network), self.network.n_members
        values: dict[str, Any] = {f.name: getattr(self, f.name) for f in fields(Model)}
        if regression := self.regression:
            weight = regression.weight.mean(0, keepdim=True)
            values["regression"] = replace(regression, weight=weight, posterior=None)
        if network.n_members > n_kept:
            values["folds"] = network.select(slice(n_kept, None))
        kept, offset = network.select(slice(n_kept)), mixing.share.mean().item()
        return replace(Model(**values), network=kept, offset=offset, familiarity=None)

    def for_new_regression(self) -> Model:
        return self._upgraded(
            self.trained or self.network, self.trained_mixing or self.mixing
        )

    def with_blend_in_head(self) -> Model:
        return self._upgraded(self.network, self.mixing)

    def _novelty(self, x: Tensor) -> Array:
        return self.familiarity.novelty(x)  # type: ignore[union-attr]

    def _widened(self, inputs: Inputs) -> Tensor:
        """Add four variances, each in its own way, and only then calibrate."""
        likelihood, calibration, beyond = self.likelihood, self.calibration, self.beyond
        outputs, variance, n_strides = self.predictor(inputs.x)
        if (cells := inputs.unknown) is not None and self.importance:
            added = constant(self.importance.if_unknown.variances, cells) @ cells
            variance = variance + added
        x, of_levels = (
            self.predictor.shrink_excess(inputs.x),
            torch.zeros_like(variance),
        )
        if calibration.noise_scale:  # There is no scale until calibration gives one.
            outputs = likelihood.calibrated(outputs, calibration)
        elif self.regression and (count := self.regression.level_variance.shape[2]):
            of_levels = self.regression.level_variance @ x[:, -count:]
            of_levels = of_levels / min(1.0, float(calibration.scale_factor)) ** 2
        layout = likelihood.layout_of(outputs)
        parts, n = layout.split(outputs), layout.n_logits
        logits, scales = parts.logits, parts.scales
        if self.regression and (posterior := self.regression.posterior):
            assert self.center is not None
            free = x[:1] * self.network.is_free if self.network.monotone else x[:1]
            excess = posterior.factor * posterior.excess(self.regression.terms(free))
            added = excess[:, :n] / (1 + math.pi / 8 * posterior.usual[:n])
            offsets = shrunken(logits - self.center[:n], added.mean(1, keepdim=True))
            logits = self.center[:n] + offsets if n else logits
            variance = variance + torch.cat([0 * added, excess[:, n:]], 1)
        of_logits = (variance * bool(beyond.limit) + of_levels)[:, :n]
        if layout.is_labels and not likelihood.is_multilabel:
            of_logits = 2 * of_logits.mean(1, keepdim=True)
        if layout.n_scales:
            growth = (beyond.growth * n_strides[:, None]).square()
            added = variance[:, None, n:] + growth * likelihood.base.noise_variances(
                scales
            )
            added = added / (1 + added / beyond.limit) if beyond.limit else 0 * added
            scales = likelihood.base.widened_scales(
                scales, added + of_levels[:, None, n:]
            )
        outputs = parts._replace(
            logits=shrunken(logits, of_logits), scales=scales
        ).joined()
        return (
            outputs
            if calibration.noise_scale
            else likelihood.calibrated(outputs, calibration)
        )

    def log_likelihood(self, matrix: Matrix, y: Array) -> Array:
        """Divide only a grid's probabilities by a width. Nothing lies between."""
        likelihood, step = self.likelihood, self.support.step or 1.0
        if likelihood.targets:
            logs = self._by_distribution(
                matrix, y, lambda dist, y: dist._joint_logpdf(y)
            )
            steps = [target.base.support.step or 1 for target in likelihood.targets]
            return logs - ~np.isnan(y) @ np.log(steps)
        if likelihood.is_reshaped:
            logs = self._by_distribution(matrix, y, lambda dist, y: dist.logpdf(y))
            logs -= np.log(step)
        else:
            logs = self._log_probs(matrix, y)
            logs += 0 if self.support.levels else likelihood.log_jacobian(y)
        if self.support == Support():
            return logs
        is_possible = self.support.can_take(y) & (logs != -np.inf)
        return np.where(is_possible, logs, self.log_outside - np.log(step))
