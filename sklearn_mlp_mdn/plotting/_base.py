"""What the displays share."""

from abc import ABC, abstractmethod
from typing import Any, Self


class Display(ABC):
    """Holds what it shows, and after ``plot`` its ``ax_`` and ``figure_``."""

    @abstractmethod
    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or in a new figure, and return self."""

    def _use_axes(self, ax: Any) -> Any:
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
