"""Which terms a table's regression uses, on what scale, and which share a penalty."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._model.network.input_range import uncompressed
from sklearn_mlp_mdn._model.regression import Basis, Terms
from sklearn_mlp_mdn._regression.kernel import Kernel


class Kind(IntEnum):
    """Plain effects are expected. Curves and the kernel have to prove themselves."""

    INTERCEPT = 0
    PLAIN = 1
    CURVE = 2
    KERNEL = 3


def make_terms(basis: Basis, x: Tensor, low: Tensor, high: Tensor) -> Terms:
    """Return terms whose curves span the range of ``(inputs, rows)``.

    A skewed input's c takes its median to the middle. For a log-normal input that
    makes u its logarithm, even after a scaler has moved it.
    """
    warp = torch.zeros(3, basis.n_curves, 1, dtype=torch.float32)  # As it is saved.
    for j in range(basis.n_curves):
        values = torch.cat([low[j], high[j], x[j].clamp(low[j], high[j])]).double()
        values = (uncompressed(values) if basis.compressed else values).unique()
        if len(values) > 1:
            factor = 1 / (values[-1] - values[0])
            middle = (values.quantile(0.5) - values[0]) * factor
            is_skewed = abs(middle - 0.5) > recipe.SKEW
            c = ((1 - 2 * middle) / middle**2).clamp(-1 + 1e-4, 1e10) * is_skewed
            warp[:, j, 0] = torch.stack([values[0], factor, c])
    return Terms(basis, warp.double(), x.new_zeros(0, 0))


def _principal_axes(columns: Tensor) -> Tensor:
    """Return the leading directions of centred ``(rows, columns)``, as columns."""
    is_wide = len(columns) < columns.shape[1]
    values, vectors = torch.linalg.eigh(
        columns @ columns.T if is_wide else columns.T @ columns
    )
    count = min(recipe.MAX_PLAIN_TERMS, int((values > 1e-12 * values[-1]).sum()))
    values, vectors = values[len(values) - count :], vectors[:, len(values) - count :]
    return columns.T @ (vectors / values.sqrt()) if is_wide else vectors


@dataclass(frozen=True)
class Design:
    """Its columns are 1 and ``(terms[used] - center) / scale``.

    Of very many plain inputs it takes the principal ``axes`` in their place.
    """

    terms: Terms
    used: Tensor
    center: Tensor
    scale: Tensor
    axes: Tensor | None
    # Each column's group, and each group's kind.
    groups: Tensor
    kinds: Tensor
    # What the kernel's variance is expected to be.
    kernel_variance: float = 0.0

    @classmethod
    def learn(cls, terms: Terms, x: Tensor, sources: list[int | None]) -> Self:
        """Learn from ``(inputs, rows)``.

        Inputs with the same source share a penalty, and one with None is left out.
        """
        basis, values = terms.basis, terms(x[None].double())[0]
        spread, start = values.std(1, correction=0), 1 + basis.n_inputs
        scale, n_curved = torch.ones_like(spread), terms.warp.shape[1]
        scale[1 : 1 + basis.n_continuous] = spread[1 : 1 + basis.n_continuous]
        plain: dict[int, list[int]] = {}
        signs, held = terms.signs(), []
        for j, source in enumerate(sources[n_curved:], n_curved):
            if signs[1 + j]:  # It is never mixed with others.
                held.append([1 + j])
            elif source is not None:
                plain.setdefault(source, []).append(1 + j)
        groups = [(Kind.PLAIN, members) for members in (*plain.values(), *held)]
        n_plain = sum(map(len, plain.values()))
        straight = []  # A skewed input is expected to act through its logarithm.
        for j, c in enumerate(terms.warp[2].flatten().tolist()):
            first = start + j * basis.n_shapes
            t, u, *sines = range(first, first + basis.n_shapes)
            scale[[t, u]] = spread[[t, u]]
            groups += [(Kind.PLAIN, [u if c else t]), (Kind.CURVE, sines)]
            straight += [t] if c else []
        groups.append((Kind.CURVE, straight))

        varies = (spread > 1e-9 * values.abs().amax(1)).tolist()
        groups = [(kind, [i for i in own if varies[i]]) for kind, own in groups]
        used = torch.tensor([i for _, own in groups for i in own], dtype=torch.int64)
        center, scale = values[used].mean(1), scale[used]
        sizes, axes = [(kind, len(own)) for kind, own in groups], None
        if n_plain > recipe.MAX_PLAIN_TERMS:
            width = sum(size for _, size in sizes[: len(plain)])
            scale[:width] = 1.0
            axes = _principal_axes(values[used[:width]].T - center[:width])
            sizes[: len(plain)] = [(Kind.PLAIN, axes.shape[1])]
        kinds, counts = torch.tensor([(0, 1), *(s for s in sizes if s[1])]).T
        return cls(
            terms, used, center, scale, axes, torch.repeat_interleave(counts), kinds
        )

    def with_kernel(self, kernel: Kernel) -> Self:
        """Return the design with one more group: the kernel's waves."""
        before, n_waves = self.terms.basis, len(kernel.frequencies)
        basis = replace(before, kernel_inputs=kernel.inputs, n_waves=n_waves)
        terms = Terms(basis, self.terms.warp, kernel.frequencies.float().double())
        waves = torch.arange(before.n_terms, terms.basis.n_terms)
        return type(self)(
            terms,
            torch.cat([self.used, waves]),
            pad(self.center, (0, len(waves))),
            pad(self.scale, (0, len(waves)), value=1.0),
            self.axes,
            pad(self.groups, (0, len(waves)), value=len(self.kinds)),
            pad(self.kinds, (0, 1), value=Kind.KERNEL),
            kernel.variance,
        )

    @property
    def signs(self) -> Tensor:
        """The way in which y must move with each column, or 0."""
        n_mixed = 0 if self.axes is None else len(self.axes)
        own = self.terms.signs()[self.used[n_mixed:]]
        return torch.cat([own.new_zeros(len(self.groups) - len(own)), own])

    def columns(self, x: Tensor) -> Tensor:
        """Map ``(inputs, rows)`` to ``(rows, columns)``."""
        values = (
            self.terms(x[None].double())[0, self.used].T - self.center
        ) / self.scale
        parts = [values.new_ones(len(values), 1), values]
        if self.axes is not None:
            width = len(self.axes)
            parts[1:] = values[:, :width] @ self.axes, values[:, width:]
        return torch.cat(parts, 1)

    def of_terms(self, coefficients: Tensor) -> Tensor:
        """Turn ``(predictors, columns)`` coefficients into those of all the terms."""
        intercept, slopes = coefficients[:, 0], coefficients[:, 1:]
        if self.axes is not None:
            count = self.axes.shape[1]
            slopes = torch.cat([slopes[:, :count] @ self.axes.T, slopes[:, count:]], 1)
        result = slopes.new_zeros(len(slopes), self.terms.basis.n_terms)
        result[:, self.used] = slopes = slopes / self.scale
        result[:, 0] = intercept - slopes @ self.center
        return result
