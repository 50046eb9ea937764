"""When to stop, and which epoch to keep."""

import math

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe


class BestEpoch:
    """Keeps copies of some tensors as they were at the lowest validation loss."""

    def __init__(self, patience: int, tol: float, least: int | None = None) -> None:
        self.patience, self.tol, self.least = patience, tol, least or patience
        self.loss = self._last_gain = math.inf
        self._epochs = self._misses = 0
        self._copies: list[Tensor] = []

    def update(self, loss: float, tensors: list[Tensor]) -> bool:
        """Record an epoch, and tell whether it is the best so far."""
        is_best, self._epochs = loss < self.loss, self._epochs + 1
        if is_best:
            self.loss, self._copies = loss, [tensor.clone() for tensor in tensors]
        # The tolerance is absolute: a log-likelihood has no natural zero, and a
        # relative one would take a flat negative loss for progress.
        if loss < self._last_gain - self.tol:
            self._last_gain, self._misses = loss, 0
        else:
            self._misses += 1
        return is_best

    @property
    def out_of_patience(self) -> bool:
        """The later the last gain, the longer the wait: ``least`` to ``patience``."""
        wait = recipe.PATIENCE_SHARE * (self._epochs - self._misses)
        return self._misses >= min(self.patience, max(self.least, wait))

    def restore(self, tensors: list[Tensor]) -> None:
        for tensor, copy in zip(tensors, self._copies, strict=False):
            tensor.copy_(copy)
