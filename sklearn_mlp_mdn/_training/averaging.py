"""A running average of the weights, which is less noisy than the weights themselves."""

from torch import Tensor

from sklearn_mlp_mdn import _recipe as recipe


class WeightAverage:
    """Follows a flat buffer over the last ``n_steps``, and can stand in for it."""

    def __init__(self, weights: Tensor, n_steps: float) -> None:
        self._weights, self._n_steps = weights, n_steps
        self._average, self._live = weights.clone(), weights.clone()
        self._is_standing_in, self._step = False, 0

    def update(self) -> None:
        span = min(self._n_steps, 1 + recipe.EARLY_AVERAGED_SHARE * self._step)
        self._step += 1
        self._average.lerp_(self._weights, 1 / span)

    def stand_in(self) -> None:
        """Put the average in the buffer, for validation and for callbacks."""
        self._live.copy_(self._weights)
        self._weights.copy_(self._average)
        self._is_standing_in = True

    def step_aside(self) -> None:
        """Put back the weights that training goes on from."""
        if self._is_standing_in:
            self._weights.copy_(self._live)
            self._is_standing_in = False
