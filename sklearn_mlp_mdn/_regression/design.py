"""Build the design matrix: choose and scale its terms, and group them by penalty."""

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
    """The kind of a group of columns. Curves and kernels need evidence to stay."""

    INTERCEPT = 0
    LINEAR = 1
    CURVE = 2
    KERNEL = 3


def make_terms(basis: Basis, x: Tensor) -> Terms:
    """Return terms whose curves span the ``(inputs, rows)`` of ``x``.

    A skewed input gets the warp ``u = log(1 + c t) / log(1 + c)`` of ``Terms``, with
    the c that maps its median to 1/2. For a log-normal input u is then linear in its
    logarithm, even after a scaler has shifted it.
    """
    warp = torch.zeros(3, basis.n_curves, 1, dtype=torch.float32)  # The saved dtype.
    for j in range(basis.n_curves):
        values = x[j].double()
        values = (uncompressed(values) if basis.compressed else values).unique()
        if len(values) > 1:
            inverse_range = 1 / (values[-1] - values[0])
            median = (values.quantile(0.5) - values[0]) * inverse_range
            is_skewed = abs(median - 0.5) > recipe.SKEW
            c = ((1 - 2 * median) / median**2).clamp(-1 + 1e-4, 1e10) * is_skewed
            warp[:, j, 0] = torch.stack([values[0], inverse_range, c])
    return Terms(basis, warp.double(), x.new_zeros(0, 0))


def _principal_axes(columns: Tensor) -> Tensor:
    """Return the leading principal axes of centred data, as ``(columns, axes)``."""
    is_wide = len(columns) < columns.shape[1]
    values, vectors = torch.linalg.eigh(
        columns @ columns.T if is_wide else columns.T @ columns
    )
    count = min(recipe.MAX_LINEAR_TERMS, int((values > 1e-12 * values[-1]).sum()))
    values, vectors = values[len(values) - count :], vectors[:, len(values) - count :]
    return columns.T @ (vectors / values.sqrt()) if is_wide else vectors


@dataclass(frozen=True)
class Design:
    """Maps inputs to a design matrix: 1, then ``(terms[used] - center) / scale``.

    If there are very many linear terms without a curve or a monotonic constraint, their
    principal components along ``axes`` replace them.
    """

    terms: Terms
    used: Tensor
    center: Tensor
    scale: Tensor
    axes: Tensor | None
    # Each column's group, and each group's kind. A group shares one prior variance.
    groups: Tensor
    kinds: Tensor
    # The initial prior variance of the kernel's coefficients.
    kernel_variance: float = 0.0

    @classmethod
    def learn(cls, terms: Terms, x: Tensor, sources: list[int | None]) -> Self:
        """Choose, scale and group the terms, from ``x`` of shape ``(inputs, rows)``.

        Of the inputs without a curve, those with the same source share a group, and
        those whose source is None are left out. Constant terms are left out too.
        """
        basis, values = terms.basis, terms(x[None].double())[0]
        std, curves_start = values.std(1, correction=0), 1 + basis.n_inputs
        scale = torch.ones_like(std)
        scale[1 : 1 + basis.n_continuous] = std[1 : 1 + basis.n_continuous]
        by_source: dict[int, list[int]] = {}
        signs, constrained = terms.signs(), []
        for j, source in enumerate(sources[basis.n_curves :], basis.n_curves):
            if signs[1 + j]:  # A constrained input is a group by itself.
                constrained.append([1 + j])
            elif source is not None:
                by_source.setdefault(source, []).append(1 + j)
        groups = [
            (Kind.LINEAR, indices) for indices in (*by_source.values(), *constrained)
        ]
        unwarped = []
        # A skewed input is expected to act through its logarithm u, so that is its
        # linear term. Its unwarped t needs evidence, as a curve does.
        for j, c in enumerate(terms.warp[2].flatten().tolist()):
            first = curves_start + j * basis.n_shapes
            t, u, *sines = range(first, first + basis.n_shapes)
            scale[[t, u]] = std[[t, u]]
            groups += [(Kind.LINEAR, [u if c else t]), (Kind.CURVE, sines)]
            unwarped += [t] if c else []
        groups.append((Kind.CURVE, unwarped))

        varies = (std > 1e-9 * values.abs().amax(1)).tolist()
        groups = [(kind, [i for i in indices if varies[i]]) for kind, indices in groups]
        used = torch.tensor(
            [i for _, indices in groups for i in indices], dtype=torch.int64
        )
        center, scale = values[used].mean(1), scale[used]
        sizes, axes = [(kind, len(indices)) for kind, indices in groups], None
        if sum(map(len, by_source.values())) > recipe.MAX_LINEAR_TERMS:
            width = sum(size for _, size in sizes[: len(by_source)])
            scale[:width] = 1.0
            axes = _principal_axes(values[used[:width]].T - center[:width])
            sizes[: len(by_source)] = [(Kind.LINEAR, axes.shape[1])]
        # The intercept is the first group. Empty groups are left out.
        kinds, counts = torch.tensor(
            [(Kind.INTERCEPT, 1), *(s for s in sizes if s[1])]
        ).T
        return cls(
            terms, used, center, scale, axes, torch.repeat_interleave(counts), kinds
        )

    def with_kernel(self, kernel: Kernel) -> Self:
        """Return the design with one more group: the kernel's Fourier features."""
        additive, n_waves = self.terms.basis, len(kernel.frequencies)
        basis = replace(additive, kernel_inputs=kernel.inputs, n_waves=n_waves)
        padding = 0, 2 * n_waves
        return type(self)(
            Terms(basis, self.terms.warp, kernel.frequencies.float().double()),
            torch.cat([self.used, torch.arange(additive.n_terms, basis.n_terms)]),
            pad(self.center, padding),
            pad(self.scale, padding, value=1.0),
            self.axes,
            pad(self.groups, padding, value=len(self.kinds)),
            pad(self.kinds, (0, 1), value=Kind.KERNEL),
            kernel.variance,
        )

    @property
    def column_kinds(self) -> Tensor:
        return self.kinds[self.groups]

    @property
    def signs(self) -> Tensor:
        """Each column's monotonic constraint: 1, -1, or 0 for none."""
        n_projected = 0 if self.axes is None else len(self.axes)
        signs = self.terms.signs()[self.used[n_projected:]]
        return pad(signs, (len(self.groups) - len(signs), 0))

    def columns(self, x: Tensor) -> Tensor:
        """Map ``(inputs, rows)`` to the design matrix, of shape ``(rows, columns)``."""
        values = (
            self.terms(x[None].double())[0, self.used].T - self.center
        ) / self.scale
        blocks = [values.new_ones(len(values), 1), values]
        if self.axes is not None:
            width = len(self.axes)
            blocks[1:] = values[:, :width] @ self.axes, values[:, width:]
        return torch.cat(blocks, 1)

    def term_coefficients(self, coefficients: Tensor) -> Tensor:
        """Map ``(predictors, columns)`` coefficients to ``(predictors, terms)``.

        The result applies to the raw terms, with no centring, scaling or projection.
        """
        intercept, slopes = coefficients[:, 0], coefficients[:, 1:]
        if self.axes is not None:
            count = self.axes.shape[1]
            slopes = torch.cat([slopes[:, :count] @ self.axes.T, slopes[:, count:]], 1)
        result = slopes.new_zeros(len(slopes), self.terms.basis.n_terms)
        result[:, self.used] = slopes = slopes / self.scale
        result[:, 0] = intercept - slopes @ self.center
        return result
