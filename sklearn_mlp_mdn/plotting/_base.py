"""The displays' base class, and how they select and name one target."""

from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import narwhals as nw
from sklearn.utils import check_scalar

from sklearn_mlp_mdn._data.tables import is_frame
from sklearn_mlp_mdn._utils.arrays import Array, Table
from sklearn_mlp_mdn.distributions import Distribution, _arguments
from sklearn_mlp_mdn.metrics._distribution import _observed, check_distribution


def check_target(target: int | str, dist: Distribution) -> int:
    """Return the number of a target that is given by number or by name."""
    check_distribution(dist)
    if isinstance(target, str):
        return _arguments.check_target(target, dist.n_targets, dist.target_names)
    last = dist.n_targets - 1
    return check_scalar(target, "target", Integral, min_val=0, max_val=last)


def observed_target(y: Table, dist: Distribution, target: int) -> Array:
    """Return one target's observations, of shape (n,). They may be censored."""
    return _observed(y, dist, takes_censored=True).reshape(len(dist), -1)[:, target]


def target_name(y: Table, target: int, dist: Distribution) -> str:
    """Return a target's axis label: its name in `dist` or in y, or else a default."""
    if dist.target_names:
        return dist.target_names[target]
    if is_frame(y):
        return str(nw.from_native(y, eager_only=True).columns[target])
    return str(
        getattr(y, "name", None) or ("y" if dist.n_targets == 1 else f"y{target}")
    )


class Display(ABC):
    """Base class of the displays. ``plot`` sets ``ax_`` and ``figure_``."""

    @abstractmethod
    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""

    def _use_axes(self, ax: Any) -> Any:
        """Store and return `ax`, or new axes if it is None."""
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError(
                f"{type(self).__name__} needs matplotlib. Run `pip install "
                'matplotlib`, or install this package with its extra "plot".'
            ) from error
        self.ax_ = plt.subplots(layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_
