"""Learn the length scales of a squared-exponential kernel for the regression.

The length scales maximise the marginal likelihood of an exact Gaussian process on a few
hundred residuals. Random Fourier features (Rahimi and Recht, 2007), which ``Terms``
calls waves, then approximate that kernel on all the rows, so no row is stored.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._utils.arrays import Array

# Bounds on the logarithms of the hyperparameters. The likelihood is flat beyond them.
MIN_LOG, MAX_LOG_RATIO = -9.0, 16.0
# The waves of a shorter length scale would vary with an input's rounding to float32.
MAX_LOG_INVERSE_SCALE = 5.0


class Kernel(NamedTuple):
    """The indices of a kernel's inputs, its Fourier frequencies, and its variance."""

    inputs: tuple[int, ...]
    frequencies: Tensor  # (waves, inputs)
    variance: float


class _GaussianProcess(NamedTuple):
    """A fitted Gaussian process. Its matrices are in units of the noise variance."""

    loss: float
    noise_variance: float  # As a share of the residuals' mean square.
    scaled_inputs: Tensor
    kernel_matrix: Tensor
    cholesky: Tensor  # Of the kernel matrix plus the identity.
    dual_coefficients: Tensor


class _MarginalLikelihood:
    """The negative log marginal likelihood of residuals, minus that of pure noise.

    ``x`` is ``(rows, inputs)``, ``sources`` numbers each input's source, and
    ``residuals`` are ``(rows, outputs)``. The parameters are the logarithms of each
    source's inverse length scale, and last of the ratio of signal to noise variance.
    The noise variance is profiled out.
    """

    def __init__(self, x: Tensor, sources: Tensor, residuals: Tensor) -> None:
        self.x, self.sources = x, sources
        self.y = residuals / residuals.square().mean().sqrt()

    def bounded(self, parameters: Array) -> Array:
        """Return the nearest parameters that are allowed."""
        greatest = [MAX_LOG_INVERSE_SCALE] * (len(parameters) - 1) + [MAX_LOG_RATIO]
        return parameters.clip(MIN_LOG, greatest)

    def evaluate(self, parameters: Array) -> _GaussianProcess:
        """Fit the Gaussian process that has these parameters."""
        logs = torch.from_numpy(parameters)
        z = self.x * logs[self.sources].exp()
        norms = z.square().sum(1) / 2
        signal = torch.addmm(logs[-1] - norms, z, z.T).sub_(norms[:, None])
        signal = signal.clamp_(min=-40).exp_()
        root = torch.linalg.cholesky_ex(signal + torch.eye(len(z)).to(z)).L
        dual = torch.cholesky_solve(self.y, root)
        noise = (dual * self.y).mean()
        loss = (root.diagonal().log().sum() + len(z) / 2 * noise.log()).item()
        return _GaussianProcess(
            self.y.shape[1] * loss, noise.item(), z, signal, root, dual
        )

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        """Return the loss plus a sparsity penalty, and the gradient of that sum."""
        parameters = self.bounded(parameters)
        loss, noise, z, signal, root, dual = self.evaluate(parameters)
        by_entry = torch.cholesky_inverse(root).mul_(self.y.shape[1])
        by_entry.addmm_(dual, dual.T, alpha=-1 / noise).mul_(signal)
        totals = by_entry.sum(1)
        by_input = ((by_entry @ z) * z).sum(0) - totals @ z.square()
        gradient = z.new_zeros(len(parameters)).index_add_(0, self.sources, by_input)
        gradient[-1] = totals.sum() / 2
        # The penalty favours kernels that vary with few inputs.
        ratios = np.exp(2 * parameters[:-1]) / recipe.NEGLIGIBLE_INVERSE_SCALE**2
        penalty = np.log1p(ratios).sum()
        slopes = np.append(2 * ratios / (1 + ratios), 0)
        return (
            loss + recipe.INVERSE_SCALE_PENALTY * penalty,
            gradient.numpy() + recipe.INVERSE_SCALE_PENALTY * slopes,
        )

    def optimize(self, start: Array, n_steps: int) -> tuple[float, Array]:
        """Return the least penalised loss met in ``n_steps``, and its parameters.

        The last point need not be the best: a long step can end where the loss is NaN.
        """
        visited = [(np.inf, start)]

        def recorded(parameters: Array) -> tuple[float, Array]:
            loss, gradient = self(parameters)
            visited.append((loss, self.bounded(parameters)))
            return loss, gradient

        # L-BFGS-B would wake the threads of SciPy's BLAS, which then spin.
        options = {"maxiter": n_steps, "gtol": 0.3}
        minimize(recorded, start, jac=True, method="BFGS", options=options)
        return visited[np.nanargmin([loss for loss, _ in visited])]


def _short_scale_start(objective: _MarginalLikelihood, smooth: Array) -> Array:
    """Return starting parameters in which one source has a short length scale.

    It is the source of the input along which neighbouring residuals agree most. From
    the long length scales of ``smooth``, an effect with many cycles looks like noise.
    """
    ordered = objective.y[objective.x.argsort(dim=0, stable=True)]
    source = objective.sources[(ordered[1:] * ordered[:-1]).sum((0, 2)).argmax()]
    starts = np.tile(smooth, (3, 1))
    starts[:, :-1] -= 1
    starts[:, source] = np.log(recipe.SHORT_SCALE_STARTS)
    return min(starts, key=lambda start: objective.evaluate(start).loss)


def learn_kernel(x: Tensor, sources: Array, residuals: Tensor) -> Kernel | None:
    """Fit a kernel to the residuals, or return None if there is no evidence for one.

    ``x`` is ``(rows, inputs)`` and ``residuals`` are ``(rows, outputs)``. Inputs with
    the same source, such as the one-hot codes of a column, share a length scale.
    """
    if residuals.shape[1] > recipe.KERNEL_OUTPUTS:
        axes = torch.linalg.svd(residuals, full_matrices=False).Vh
        residuals = residuals @ axes[: recipe.KERNEL_OUTPUTS].T
    if not (x.numel() and residuals.any()):
        return None
    distinct, source = np.unique(sources, return_inverse=True)
    objective = _MarginalLikelihood(x - x.mean(0), torch.from_numpy(source), residuals)
    smooth = np.append(np.full(len(distinct), -math.log(len(distinct)) / 2), 0.0)
    starts = smooth, smooth + 1, _short_scale_start(objective, smooth)
    n_trial_steps, n_final_steps = recipe.KERNEL_STEPS
    loss, best = min(
        (objective.optimize(s, n_trial_steps) for s in starts), key=lambda r: r[0]
    )
    if loss < recipe.EVIDENCE:
        loss, best = objective.optimize(best, n_final_steps)
    inverse_scales = torch.from_numpy(np.exp(best[source]))
    (used,) = (
        inverse_scales > recipe.UNUSED_INVERSE_SCALE * inverse_scales.max().clamp(max=1)
    ).nonzero(as_tuple=True)
    if loss > -recipe.EVIDENCE or not len(used):
        return None
    # Quasi-random frequencies approximate the kernel better than random ones.
    engine = torch.quasirandom.SobolEngine(len(used), scramble=True, seed=0)
    probabilities = engine.draw(recipe.N_WAVES, dtype=torch.float64).clamp(
        1e-6, 1 - 1e-6
    )
    signal_share = objective.evaluate(best).noise_variance * math.exp(best[-1])
    variance = signal_share * residuals.square().mean().item()
    frequencies = torch.special.ndtri(probabilities) * inverse_scales[used]
    return Kernel(tuple(used.tolist()), frequencies, variance)
