"""A plot of the loss by epoch."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_mlp_mdn._compose.pipeline import unwrap
from sklearn_mlp_mdn.plotting._base import Display


class LossCurveDisplay(Display):
    """The training and the validation loss by epoch, as negative log-likelihoods.

    Parameters
    ----------
    train_loss : array-like of shape (n_epochs,)
        The training loss.
    validation_loss : array-like of shape (n_epochs,), default=None
        The validation loss; NaN for an epoch that had none.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D

    Examples
    --------
    >>> from sklearn_mlp_mdn.plotting import LossCurveDisplay
    >>> display = LossCurveDisplay([1.4, 0.9, 0.7], [1.3, 1.0, 1.1]).plot()
    >>> len(display.lines_)
    2
    """

    def __init__(
        self,
        train_loss: Sequence[float],
        validation_loss: Sequence[float] | None = None,
    ) -> None:
        self.train_loss, self.validation_loss = train_loss, validation_loss

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fitted model's losses.

        Parameters
        ----------
        estimator : estimator
            Any of the four estimators, or a pipeline or search that ends in one.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        LossCurveDisplay
        """
        _, model = unwrap(estimator)
        check_is_fitted(model)
        if not hasattr(model, "net_"):
            raise TypeError(
                f"{type(model).__name__} is not one of this package's networks."
            )
        valid = [epoch.get("valid_loss", np.nan) for epoch in model.net_.history]
        display = cls(model.loss_curve_, valid if model.validation_scores_ else None)
        return display.plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax = self._use_axes(ax)
        epochs = np.arange(1, len(self.train_loss) + 1)
        self.lines_ = ax.plot(epochs, self.train_loss, label="training")
        if self.validation_loss is not None:
            self.lines_ += ax.plot(epochs, self.validation_loss, label="validation")
            best = epochs[np.nanargmin(self.validation_loss)]
            ax.axvline(best, color="gray", linestyle=":", label="best epoch")
        ax.set(xlabel="Epoch", ylabel="Negative log-likelihood")
        ax.legend()
        return self
