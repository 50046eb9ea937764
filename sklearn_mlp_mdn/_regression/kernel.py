"""Learn the lengths of a squared-exponential kernel, for the regression's waves.

The lengths maximise the marginal likelihood of an exact Gaussian process on a few
hundred residuals. Random Fourier features (Rahimi and Recht, 2007) of that kernel then
serve all the rows, so no row is stored.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe
from sklearn_mlp_mdn._utils.arrays import Array

# The parameters are logarithms, and beyond these nothing can be told apart.
LOG_RANGE = -9.0, 16.0


class Kernel(NamedTuple):
    """The inputs that it varies with, its waves' frequencies, and its variance."""

    inputs: tuple[int, ...]
    frequencies: Tensor  # (waves, inputs)
    variance: float


class _Evidence:
    """Minus the log marginal likelihood of ``(rows, outputs)``, beside that of noise.

    The parameters are the logarithms of each source's inverse length, and last of the
    ratio of signal to noise. The noise's variance is profiled out.
    """

    def __init__(self, x: Tensor, sources: Tensor, residuals: Tensor) -> None:
        self.x, self.sources = x, sources
        self.y = residuals / residuals.square().mean().sqrt()

    def _solved(self, parameters: Array) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        logs = torch.from_numpy(parameters)
        z = self.x * logs[self.sources].exp()
        norms = z.square().sum(1) / 2
        signal = torch.addmm(logs[-1] - norms, z, z.T).sub_(norms[:, None])
        signal = signal.clamp_(min=-40).exp_()
        root = torch.linalg.cholesky_ex(signal + torch.eye(len(z)).to(z)).L
        return z, signal, root, torch.cholesky_solve(self.y, root)

    def signal_variance(self, parameters: Array) -> float:
        """Return it as a share of the residuals' own."""
        noise = (self._solved(parameters)[3] * self.y).mean().item()
        return noise * math.exp(parameters[-1])

    def loss(self, parameters: Array) -> float:
        return self._loss(*self._solved(parameters)[2:])

    def _loss(self, root: Tensor, solved: Tensor) -> float:
        noise, (n_rows, n_outputs) = (solved * self.y).mean(), self.y.shape
        return (
            n_outputs * (root.diagonal().log().sum() + n_rows / 2 * noise.log()).item()
        )

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        parameters = parameters.clip(*LOG_RANGE)
        z, signal, root, solved = self._solved(parameters)
        noise = (solved * self.y).mean()
        by_entry = torch.cholesky_inverse(root).mul_(self.y.shape[1])
        by_entry.addmm_(solved, solved.T, alpha=-1 / noise.item()).mul_(signal)
        totals = by_entry.sum(1)
        by_input = ((by_entry @ z) * z).sum(0) - totals @ z.square()
        gradient = z.new_zeros(len(parameters)).index_add_(0, self.sources, by_input)
        gradient[-1] = totals.sum() / 2
        # Each input that the kernel varies with has a price.
        use = np.exp(2 * parameters[:-1]) / recipe.IDLE_SHARPNESS**2
        price, slopes = np.log1p(use).sum(), np.append(2 * use / (1 + use), 0)
        return (
            self._loss(root, solved) + recipe.SHARPNESS_PRICE * price,
            gradient.numpy() + recipe.SHARPNESS_PRICE * slopes,
        )

    def descend(self, start: Array, n_steps: int) -> tuple[float, Array]:
        # L-BFGS-B would wake the threads of SciPy's BLAS, which then spin.
        options = {"maxiter": n_steps, "gtol": 0.3}
        found = minimize(self, start, jac=True, method="BFGS", options=options)
        return float(np.nan_to_num(found.fun, nan=np.inf)), found.x.clip(*LOG_RANGE)


def _sharp_start(evidence: _Evidence, smooth: Array) -> Array:
    """Make sharp the input along which neighbouring residuals agree most.

    From a smooth start, many cycles look like noise.
    """
    ordered = evidence.y[evidence.x.argsort(dim=0, stable=True)]
    source = evidence.sources[(ordered[1:] * ordered[:-1]).sum((0, 2)).argmax()]
    starts = np.tile(smooth, (3, 1))
    starts[:, :-1] -= 1
    starts[:, source] = np.log([3, 10, 30])
    return min(starts, key=evidence.loss)


def learn_kernel(x: Tensor, sources: Array, residuals: Tensor) -> Kernel | None:
    """Return the kernel of ``(rows, inputs)``, if ``(rows, outputs)`` show any.

    Inputs of one source, such as a column's one-hot levels, share a length.
    """
    if residuals.shape[1] > recipe.KERNEL_OUTPUTS:
        axes = torch.linalg.svd(residuals, full_matrices=False).Vh
        residuals = residuals @ axes[: recipe.KERNEL_OUTPUTS].T
    if not (x.numel() and residuals.any()):
        return None
    distinct, source = np.unique(sources, return_inverse=True)
    evidence = _Evidence(x - x.mean(0), torch.from_numpy(source), residuals)
    smooth = np.append(np.full(len(distinct), -math.log(len(distinct)) / 2), 0.0)
    starts = smooth, smooth + 1, _sharp_start(evidence, smooth)
    trial, rest = recipe.KERNEL_STEPS
    loss, best = min((evidence.descend(s, trial) for s in starts), key=lambda r: r[0])
    if loss < recipe.EVIDENCE:
        loss, best = evidence.descend(best, rest)
    sharpness = torch.from_numpy(np.exp(best[source]))
    (used,) = (sharpness > 0.02 * sharpness.max().clamp(max=1)).nonzero(as_tuple=True)
    if loss > -recipe.EVIDENCE or not len(used):
        return None
    # Evenly spread frequencies stand for the kernel better than random ones.
    engine = torch.quasirandom.SobolEngine(len(used), scramble=True, seed=0)
    levels = engine.draw(recipe.N_WAVES, dtype=torch.float64).clamp(1e-6, 1 - 1e-6)
    variance = evidence.signal_variance(best) * residuals.square().mean().item()
    frequencies = torch.special.ndtri(levels) * sharpness[used]
    return Kernel(tuple(used.tolist()), frequencies, variance)
