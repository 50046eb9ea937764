"""An exponential moving average of the weights, which is less noisy than they are."""

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe


class WeightAverage:
    """Averages a flat buffer of weights over about the last ``n_steps`` steps."""

    def __init__(self, weights: Tensor, n_steps: float) -> None:
        self._weights, self._n_steps, self._step = weights, n_steps, 0
        self._average, self._backup = weights.clone(), weights.clone()

    def update(self) -> None:
        """Add the current weights. Early on, the average spans fewer steps."""
        span = min(self._n_steps, 1 + recipe.EARLY_AVERAGED_SHARE * self._step)
        self._step += 1
        self._average.lerp_(self._weights, 1 / span)

    def swap_in(self) -> None:
        """Put the average in the buffer, for validation and for callbacks."""
        self._backup.copy_(self._weights)
        self._weights.copy_(self._average)

    def swap_out(self) -> None:
        """Restore the weights from before ``swap_in``, or at first the initial ones."""
        self._weights.copy_(self._backup)
