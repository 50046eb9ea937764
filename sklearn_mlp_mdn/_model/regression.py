"""A fitted regression: its terms, their coefficients, and its constant outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from sklearn_mlp_mdn import _frozen as frozen
from sklearn_mlp_mdn._model.network.input_range import uncompressed
from sklearn_mlp_mdn._model.posterior import Posterior


@dataclass(frozen=True)
class Basis:
    """Which terms a regression has."""

    n_inputs: int
    n_continuous: int
    # How many terms make up each continuous input's curve: 0, or at least 2.
    n_shapes: int = 0
    # Whether the encoder compresses large inputs.
    compressed: bool = False
    # How many of the last inputs describe levels' effects.
    n_level_inputs: int = 0
    # The way in which y must move with each of the first inputs, or 0.
    signs: tuple[int, ...] = ()
    # The inputs that the kernel varies with, and how many frequencies stand for it.
    kernel_inputs: tuple[int, ...] = ()
    n_waves: int = 0

    @property
    def n_curves(self) -> int:
        return self.n_continuous * bool(self.n_shapes)

    @property
    def n_terms(self) -> int:
        return 1 + self.n_inputs + self.n_continuous * self.n_shapes + 2 * self.n_waves


@dataclass(frozen=True)
class Terms:
    """Maps inputs to 1, the inputs, their curves, and a kernel's waves.

    With t an input's position in its range, from 0 to 1, its curve's terms are t,
    ``u = log(1 + c t) / log(1 + c)``, and ``sin(k pi u) / k²`` for k = 1, 2, ... Equal
    penalties on the sines are a penalty on the curve's squared second derivative, as a
    smoothing spline has. An input that has a sign gets ramps over equal parts of u in
    place of the sines, so that all its terms rise.
    """

    basis: Basis
    # (3, curves, 1): each input's least value, 1 over its range, and c, which is 0
    # unless the input is skewed.
    warp: Tensor
    frequencies: Tensor  # (waves, kernel inputs)
    # For how many ranges t goes on beyond the training inputs.
    reach: ClassVar[float] = frozen.LINEAR_REACH

    @cached_property
    def _orders(self) -> Tensor:
        return torch.arange(1, max(1, self.basis.n_shapes - 1)).to(self.warp)[:, None]

    @cached_property
    def _kernel_inputs(self) -> Tensor:
        return torch.tensor(self.basis.kernel_inputs, device=self.warp.device)

    def signs(self) -> Tensor:
        """Return the sign of each term's input; 0 if it has none, or several."""
        basis = self.basis
        signs = torch.zeros(basis.n_terms, dtype=torch.float64)
        signs[1 : 1 + len(basis.signs)] = torch.tensor(basis.signs)
        curved = signs[1 : 1 + basis.n_curves].repeat_interleave(basis.n_shapes)
        signs[1 + basis.n_inputs :][: len(curved)] = curved
        return signs

    def positions(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return t and u. Only t goes on beyond the range."""
        basis, (least, factor, c) = self.basis, self.warp
        x = x[:, : basis.n_curves]
        x = uncompressed(x) if basis.compressed else x
        t = ((x - least) * factor).clamp(-self.reach, 1 + self.reach)
        u = t.clamp(0, 1)
        return t, torch.where(c == 0, u, (1 + c * u).log() / (1 + c + (c == 0)).log())

    def shapes(self, u: Tensor, inputs: Tensor | slice = slice(None)) -> Tensor:
        """Return some inputs' sines or ramps: ``(members, inputs, orders, rows)``."""
        basis, orders, u = self.basis, self._orders, u[:, inputs, None]
        sines = (math.pi * orders * u).sin() / orders.square()
        if basis.signs and (count := len(orders)):
            ramps = (count * u - (orders - 1)).clamp(0, 1) / math.sqrt(count)
            signs = u.new_tensor(basis.signs[: basis.n_curves])[inputs]
            return torch.where(signs.view(-1, 1, 1) != 0, ramps, sines)
        return sines

    def angles(self, x: Tensor) -> Tensor:
        """Return the arguments of the waves, as ``(members, waves, rows)``."""
        return self.frequencies @ x.index_select(1, self._kernel_inputs)

    def waves(self, x: Tensor) -> Tensor:
        """Return the kernel's random Fourier features."""
        angles = self.angles(x)
        return torch.cat([angles.sin(), angles.cos_()], 1).div_(self.basis.n_waves**0.5)

    def __call__(self, x: Tensor) -> Tensor:
        """Map ``(members, inputs, rows)`` to ``(members, terms, rows)``."""
        parts = [torch.ones_like(x[:, :1]), x]
        if self.basis.n_curves:
            t, u = self.positions(x)
            curves = t[:, :, None], u[:, :, None], self.shapes(u)
            parts.append(torch.cat(curves, 2).flatten(1, 2))
        if self.basis.n_waves:
            parts.append(self.waves(x))
        return torch.cat(parts, 1)

    def weighted_sum(self, weight: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function ``weight @ self(x)``, for terms that have no waves.

        It skips the sines or ramps of each input whose weights for them are all 0.
        """
        basis = self.basis
        if not basis.n_curves:
            return lambda x: weight @ self(x)
        intercept, linear, curves = weight.tensor_split([1, 1 + basis.n_inputs], 2)
        curves = curves.unflatten(2, (basis.n_curves, basis.n_shapes))
        inputs = curves[..., 2:].any((0, 1, 3)).nonzero()[:, 0]
        shapes = curves[:, :, inputs, 2:].flatten(2)
        kept = torch.cat([linear, curves[..., 0], curves[..., 1], shapes], 2)

        def evaluate(x: Tensor) -> Tensor:
            t, u = self.positions(x)
            values = torch.cat([x, t, u, self.shapes(u, inputs).flatten(1, 2)], 1)
            return intercept + kept @ values

        return evaluate


@dataclass(frozen=True)
class Regression:
    """Its predictors are ``weight @ terms(x)``, and its other outputs are constant.

    A first axis has one entry for each member, or one that all the members share.
    """

    terms: Terms
    weight: Tensor  # (members, predictors, terms)
    # In the head's layout, with 0 for the predictors: (members, outputs, 1).
    constants: Tensor
    # From the levels' inputs to their effects' variance: (members, predictors, inputs).
    level_variance: Tensor
    # Later rows' levels are fitted against this regression. For that it keeps the
    # constants of its own likelihood, its number of rows, and the weight of one row.
    simplest_constants: Tensor
    n_rows: int
    row_weight: float
    posterior: Posterior | None = None

    @cached_property
    def without_kernel(self) -> "Regression":
        terms = replace(self.terms, basis=replace(self.terms.basis, n_waves=0))
        return replace(self, terms=terms, weight=self.weight[..., : self._n_additive])

    @property
    def _n_additive(self) -> int:
        return self.weight.shape[2] - 2 * self.terms.basis.n_waves

    @cached_property
    def _amplitudes_and_phases(self) -> tuple[Tensor, Tensor]:
        """Each wave's ``a sin(t) + b cos(t)``, as ``amplitude * sin(t + phase)``."""
        a, b = self.weight[..., self._n_additive :].chunk(2, 2)
        return a.hypot(b) / self.terms.basis.n_waves**0.5, b.atan2(a).mT

    def kernel(self, x: Tensor) -> Tensor:
        """Return the kernel's part of the predictors."""
        if self.weight.shape[1] > 1 or torch.compiler.is_compiling():
            return self.weight[..., self._n_additive :] @ self.terms.waves(x)
        # Sines take most of the time, and one predictor needs only half of them.
        amplitudes, phases = self._amplitudes_and_phases
        return amplitudes @ (self.terms.angles(x) + phases).sin_()

    @cached_property
    def _additive(self) -> Callable[[Tensor], Tensor]:
        return self.without_kernel.terms.weighted_sum(self.without_kernel.weight)

    def predictors(self, x: Tensor) -> Tensor:
        """Return ``weight @ terms(x)``, without computing the dropped curves."""
        if torch.compiler.is_compiling():
            return self.weight @ self.terms(x)
        predictors = self._additive(x)
        return predictors + self.kernel(x) if self.terms.basis.n_waves else predictors
