"""Neural networks for scikit-learn that predict whole distributions."""

import lazy_loader

from sklearn_mlp_mdn._legacy import moved as _moved

__version__ = "0.5.0.dev0"

# __init__.pyi lists the public names. Each one's module is imported on first use, so a
# program that only reads distributions never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_moved.register()
