"""Issue warnings that point to the user's line of code."""

import sys
import warnings
from traceback import walk_stack

# A pipeline or a search calls the estimator through these.
LIBRARIES = "sklearn_mlp_mdn", "sklearn", "joblib"


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the innermost frame that is outside this package and scikit-learn."""
    level = 1
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES:
            break
        level += 1
    warnings.warn(message, category, stacklevel=level)
