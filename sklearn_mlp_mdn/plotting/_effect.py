"""How the mean prediction moves with one column."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import sklearn_mlp_mdn
from sklearn_mlp_mdn._utils.arrays import Seed, Table
from sklearn_mlp_mdn.plotting._base import Display


class EffectDisplay(Display):
    """The mean prediction at each value of one column, with its interval.

    Numbers and dates get a curve in a band. Labels or two values get points with bars.

    Parameters
    ----------
    effect : Effect
        From :func:`sklearn_mlp_mdn.inspection.effect`.
    difference : bool, default=False
        Whether to show the difference from the first value in place of the mean.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    lines_ : list of matplotlib Line2D
        One for each target or class.

    Examples
    --------
    >>> from sklearn_mlp_mdn import MLPRegressor, datasets
    >>> from sklearn_mlp_mdn.plotting import EffectDisplay
    >>> X, y = datasets.make_heteroscedastic(300, random_state=0)
    >>> model = MLPRegressor(random_state=0).fit(X, y)
    >>> len(EffectDisplay.from_estimator(model, X, 0).lines_)
    1
    """

    def __init__(self, effect: Any, *, difference: bool = False) -> None:
        self.effect, self.difference = effect, difference

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        column: str | int,
        values: ArrayLike | None = None,
        *,
        coverage: float = 0.9,
        sample_weight: ArrayLike | None = None,
        random_state: Seed = 0,
        difference: bool = False,
        ax: Any = None,
    ) -> Self:
        """Compute a column's effect, and plot it.

        Parameters
        ----------
        estimator : estimator
            Any of the four estimators, alone or inside a pipeline, a search or a
            wrapper.
        X, column, values, coverage, sample_weight, random_state
            As in :func:`sklearn_mlp_mdn.inspection.effect`.
        difference : bool, default=False
            Whether to show the difference from the first value in place of the mean.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        EffectDisplay
        """
        # The package loads `inspection`, and so torch, only when it is first used.
        found = sklearn_mlp_mdn.inspection.effect(
            estimator,
            X,
            column,
            values,
            coverage=coverage,
            sample_weight=sample_weight,
            random_state=random_state,
        )
        return cls(found, difference=difference).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""
        ax, effect = self._use_axes(ax), self.effect
        values, outputs = effect.values, effect.outputs
        means = effect.difference if self.difference else effect.mean
        ends = effect.difference_interval if self.difference else effect.interval
        means, ends = means.reshape(len(values), -1), ends.reshape(len(values), 2, -1)
        is_curve = effect.is_numeric and len(values) > 2
        order = np.argsort(values) if is_curve else np.arange(len(values))
        self.lines_ = []
        for k, name in enumerate(outputs):
            mean, (lower, upper) = means[order, k], ends[order, :, k].T
            x = (
                values[order]
                if is_curve
                else order + 0.4 * (k - (len(outputs) - 1) / 2) / len(outputs)
            )
            self.lines_ += ax.plot(x, mean, "-" if is_curve else "o", label=name)
            color = self.lines_[-1].get_color()
            if is_curve:
                ax.fill_between(x, lower, upper, color=color, alpha=0.25, linewidth=0)
            else:
                ax.vlines(x, lower, upper, color=color)
        if not is_curve:
            labels = [str(value) for value in values.tolist()]
            tilt = (
                {"rotation": 30, "ha": "right"}
                if len(labels) * max(map(len, labels)) > 40
                else {}
            )
            ax.set_xticks(order, labels, parse_math=False, **tilt)
            ax.set_xlim(-0.5, len(values) - 0.5)
        elif values.dtype.kind == "M":
            ax.tick_params(axis="x", labelrotation=30)
        if self.difference:
            ax.axhline(0, color="gray", linestyle=":")
        shown = f"mean {outputs[0]}" if len(outputs) == 1 else "the mean"
        shown = f"Change in {shown}" if self.difference else shown.removeprefix("the ")
        label = effect.column if isinstance(effect.column, str) else f"x{effect.column}"
        ax.set_xlabel(label, parse_math=False)
        ax.set_ylabel(
            f"{shown[0].upper()}{shown[1:]}, with its {effect.coverage:.0%} interval",
            parse_math=False,
        )
        if len(outputs) > 1:
            ax.legend()
        return self
