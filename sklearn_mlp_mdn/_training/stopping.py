"""Early stopping: when to stop, and which epoch's weights to keep."""

import math

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe


class BestEpoch:
    """Keeps copies of the given tensors as they were at the lowest validation loss."""

    def __init__(
        self, patience: int, tol: float, min_patience: int | None = None
    ) -> None:
        self.patience, self.tol, self.min_patience = (
            patience,
            tol,
            min_patience or patience,
        )
        self.loss = self._loss_at_last_gain = self._last_loss = math.inf
        self._is_falling = False
        self._epochs = self._epochs_since_gain = 0
        self._copies: list[Tensor] = []

    def update(self, loss: float, tensors: list[Tensor]) -> bool:
        """Record an epoch, and tell whether it is the best so far."""
        is_best, self._epochs = loss < self.loss, self._epochs + 1
        self._is_falling, self._last_loss = loss < self._last_loss, loss
        if is_best:
            self.loss, self._copies = loss, [tensor.clone() for tensor in tensors]
        # The tolerance is absolute: a log-likelihood has no natural zero, and a
        # relative one would take a flat negative loss for progress.
        if loss < self._loss_at_last_gain - self.tol:
            self._loss_at_last_gain, self._epochs_since_gain = loss, 0
        else:
            self._epochs_since_gain += 1
        return is_best

    @property
    def out_of_patience(self) -> bool:
        """Whether to stop training.

        The patience grows with the epoch of the last gain, from ``min_patience`` up to
        ``patience``. It is the full one while the loss is falling, since overfitting
        would raise it.
        """
        wait = recipe.PATIENCE_SHARE * (self._epochs - self._epochs_since_gain)
        wait = self.patience if self._is_falling else wait
        return self._epochs_since_gain >= min(
            self.patience, max(self.min_patience, wait)
        )

    def restore(self, tensors: list[Tensor]) -> None:
        """Copy the best epoch's values back into the tensors."""
        for tensor, copy in zip(tensors, self._copies, strict=False):
            tensor.copy_(copy)
