"""Ridge regression whose degree and penalty are chosen by leaving one row out."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe


class Ridge(NamedTuple):
    """``coefficients`` is ``(terms, targets)``, and the first term is the constant."""

    coefficients: Tensor
    # Each row's residuals from the fit to all the other rows.
    residuals: Tensor
    error: float


def _svd(terms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return U, S² and V, without null directions. This is faster than torch's SVD."""
    if len(terms) < terms.shape[1]:
        right, values, left = _svd(terms.T)
        return left, values, right
    values, right = torch.linalg.eigh(terms.T @ terms)
    kept = values > 1e-14 * values[-1].clamp(min=1e-300)
    values, right = values[kept], right[:, kept]
    return terms @ (right / values.sqrt()), values, right


def fit_ridge(terms: Tensor, y: Tensor, weights: Tensor) -> Ridge:
    """Fit ``(rows, targets)`` by ``(rows, terms)`` and a constant, in float64.

    A row's left-out residual is its residual over one minus its leverage.
    """
    share = weights / weights.sum()
    root, centers = share.sqrt()[:, None], (share @ terms, share @ y)
    terms, y = root * (terms - centers[0]), root * (y - centers[1])
    left, values, right = _svd(terms)
    penalties = terms.square().sum(0).mean() * y.new_tensor(recipe.RIDGE_PENALTIES)
    shrinkages = values / (values + penalties[:, None])
    leverages, projection = shrinkages @ left.square().T + share, left.T @ y

    def left_out(i: int) -> Tensor:
        fitted = left @ (shrinkages[i, :, None] * projection)
        # Where a row is fitted to within rounding, nothing is known of its residual.
        gap = 1 - leverages[i, :, None]
        return torch.where(gap > 1e-8, (y - fitted) / gap, y)

    # The geometric mean, over the targets, of the root mean square.
    squares = torch.stack([left_out(i).square().sum(0) for i in range(len(penalties))])
    errors = squares.clamp(min=1e-30).log().mean(1).div(2).exp()
    best = int(errors.argmin())
    slopes = right @ ((shrinkages[best] / values.sqrt())[:, None] * projection)
    constant = centers[1] - centers[0] @ slopes
    coefficients = torch.cat([constant[None], slopes])
    return Ridge(coefficients, left_out(best) / root, errors[best].item())


def fit_polynomial(
    terms: Tensor, sizes: Sequence[int], y: Tensor, weights: Tensor
) -> Ridge:
    """Return the best fit by the first ``size`` terms, of which the very first is 1."""
    best = fit_ridge(terms[:, 1 : sizes[0]], y, weights)
    for size in sizes[1:]:
        fit = fit_ridge(terms[:, 1:size], y, weights)
        if fit.error > best.error * (1 + recipe.DEGREE_MARGIN):
            break
        if fit.error < best.error * (1 - recipe.DEGREE_MARGIN):
            best = fit
    unused = y.new_zeros(terms.shape[1] - len(best.coefficients), y.shape[1])
    return best._replace(coefficients=torch.cat([best.coefficients, unused]))
