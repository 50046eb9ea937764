"""From the network's inputs to the blended outputs, and to their one variance.

Tensors are ``(members, size, rows)``.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._likelihoods import Calibration, Likelihood
from sklearn_mlp_mdn._model.extrapolation import Extrapolated, Extrapolation
from sklearn_mlp_mdn._model.network import Network
from sklearn_mlp_mdn._model.network.layers import Tape
from sklearn_mlp_mdn._model.regression import Regression
from sklearn_mlp_mdn._utils.arrays import CHUNK_VALUES


@dataclass(frozen=True)
class Predictor:
    """A network and a regression, blended in the share that a calibration gives."""

    network: Network
    likelihood: Likelihood
    calibration: Calibration
    regression: Regression | None = None
    # The share of the regression's predictors that the network has trained to add to.
    offset: float = 0.0
    # How surely each numeric input matters, as (inputs, 1), if that was measured.
    relevance: Tensor | None = None

    @property
    def _regression_share(self) -> float:
        return 1 - self.calibration.network_share * (1 - self.offset)

    @cached_property
    def values_per_row(self) -> int:
        """The size of the largest tensor that one row gives rise to."""
        n_terms = self.regression.terms.basis.n_terms if self.regression else 0
        return max(self.network.values_per_row, n_terms)

    @property
    def _piece_size(self) -> int:
        return max(32, 2 * CHUNK_VALUES // self.values_per_row)

    def blend(
        self, x: Tensor, tape: Tape | None = None, terms: Tensor | None = None
    ) -> Tensor:
        """Interpolate the outputs of the two. The regression's ``terms`` may be known.

        This alone serves inputs within the range, as all training rows are.
        """
        network, regression = self.network, self.regression
        share = self.calibration.network_share
        if regression is None or not self._regression_share:
            return network.outputs(x, tape)
        outputs = regression.constants.expand(len(x), -1, x.shape[2])
        if share or network.has_hooks:
            outputs = outputs.lerp(network.outputs(x, tape), share)
        predictors = (
            regression.predictors(x) if terms is None else regression.weight @ terms
        )
        return network.layout.moved(outputs, self._regression_share * predictors)

    def shrink_excess(self, x: Tensor) -> Tensor:
        """Bring an input back to its range, as far as it is unlikely to matter."""
        if self.relevance is None or self.network.input_range is None:
            return x
        return self.network.input_range.shrink_excess(x, self.relevance)

    def _terms(self, x: Tensor) -> Tensor | None:
        """Return the regression's terms, if it has a posterior."""
        network, regression = self.network, self.regression
        if not (regression and regression.posterior):
            return None
        # A width that followed a constrained input would turn some quantile back.
        return regression.terms(x[:1] * network.is_free if network.monotone else x[:1])

    def _estimation_variance(
        self, x: Tensor, outputs: Tensor, terms: Tensor | None
    ) -> Tensor:
        """Return the level effects' variance, plus any ``terms``' excess variance."""
        regression, share = self.regression, self.calibration.network_share
        variance = x.new_zeros(len(x), self.network.layout.n_predictors, x.shape[2])
        if regression is None:
            return variance
        if terms is not None and (posterior := regression.posterior):
            excess = posterior.excess(terms)
            variance = variance + posterior.factor * excess
            # Where the network beats the regression, part of its noise is its own error
            # of estimation. That grows with the regression's. It exceeds neither that
            # nor its prior, which is the variance of y: 1, once y is standardised.
            if posterior.factor < 1 and (torch.compiler.is_compiling() or excess.any()):
                usual = frozen.ESTIMATION_SHARE * self.noise(outputs)
                ratio = (usual / posterior.usual).clamp(max=1)
                variance += (1 - posterior.factor) * (ratio * excess).clamp(max=1)
        if share < 1 and (count := regression.level_variance.shape[2]):
            # The network learns only about half of how unsure a new level is.
            variance += (1 - share / 2) * regression.level_variance @ x[:, -count:]
        return variance

    def _within_range(self, x: Tensor, with_variance: bool) -> tuple[Tensor, Tensor]:
        terms = self._terms(x) if with_variance else None
        outputs = self.blend(x, terms=None if self.network.monotone else terms)
        return outputs, self._estimation_variance(x, outputs, terms)

    def noise(self, outputs: Tensor) -> Tensor | float:
        """Return each predictor's calibrated noise variance, which is 0 for a logit."""
        outputs = self.likelihood.calibrated(outputs, self.calibration)
        layout = self.likelihood.layout_of(outputs)
        if not layout.n_scales:
            return 0.0
        # The geometric mean over the components, which no rare wide one dominates.
        parts = layout.split(outputs)
        logs = self.likelihood.base.noise_variances(parts.scales).clamp(min=1e-30).log()
        means = layout.predictors(parts._replace(locations=logs).joined())
        noise = means[:, layout.n_logits :].exp()
        return torch.nn.functional.pad(noise, (0, 0, layout.n_logits, 0))

    def _extrapolated(self, x: Tensor) -> Extrapolated:
        """Extrapolate all but the kernel, whose slope at an edge says little.

        Like any Gaussian process, that is evaluated at x itself.
        """
        network, regression = self.network, self.regression
        assert network.input_range is not None
        additive = replace(self, regression=regression and regression.without_kernel)
        can_explode = self.likelihood.widening_limit < math.inf
        found = Extrapolation(
            additive.blend, network, network.input_range, can_explode
        )(x)
        if not (regression and regression.terms.basis.n_waves):
            return found
        kernel = self._regression_share * regression.kernel(x)
        return found._replace(outputs=network.layout.moved(found.outputs, kernel))

    def _anywhere(self, x: Tensor, with_variance: bool) -> tuple[Tensor, Tensor]:
        """Also extrapolate. The curvature and the distance add to the variance."""
        calibration, network, x = self.calibration, self.network, self.shrink_excess(x)
        outputs, variance, n_strides = self._extrapolated(x)
        if calibration.fading:
            # No held-out row has shown that the network is the better one out here.
            regression = replace(
                self, calibration=replace(calibration, network_share=0.0)
            )
            target, target_variance, _ = regression._extrapolated(x)
            squares = n_strides.square()
            weight = calibration.fading * squares / (squares + frozen.HALF_FADED**2)
            # All the members move together, and so keep their disagreement.
            gap = network.layout.predictors(target) - network.layout.predictors(outputs)
            gap = gap.mean(0, keepdim=True)
            outputs = network.layout.moved(outputs, weight * gap)
            variance = variance.lerp(target_variance, weight)
            variance = variance + weight * (1 - weight) * gap.square()
        # The posterior grows for the regression's share, and this for the network's.
        growth = frozen.SCALE_GROWTH * calibration.network_share * n_strides
        variance = variance + growth.square() * self.noise(outputs)
        terms = self._terms(x) if with_variance else None
        return outputs, variance + self._estimation_variance(x, outputs, terms)

    def __call__(self, x: Tensor, with_variance: bool = True) -> Sequence[Tensor]:
        """Return the uncalibrated outputs, and the predictors' variance.

        That is the part which the noise does not hold already. It is complete only
        ``with_variance``.
        """

        def in_pieces(
            method: Callable[..., Sequence[Tensor]], x: Tensor
        ) -> Sequence[Tensor]:
            """Apply a method to as many rows at a time as fit the processor's cache."""
            if torch.compiler.is_compiling() or x.shape[2] <= self._piece_size:
                return method(x, with_variance)
            results = (
                method(part, with_variance) for part in x.split(self._piece_size, 2)
            )
            return [torch.cat(parts, 2) for parts in zip(*results, strict=True)]

        inside, anywhere = (
            partial(in_pieces, m) for m in (self._within_range, self._anywhere)
        )
        input_range = self.network.input_range
        if input_range is None or not input_range.low.shape[1]:
            return inside(x)
        return input_range.evaluate(x, inside, anywhere)
