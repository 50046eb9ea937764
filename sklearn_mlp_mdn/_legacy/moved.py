"""Where the classes are that saved files look for under an earlier module's name.

pickle and skops store each class as a module and a name. When such a class moves, list
it here and add a fixture that names it to ``tests/fixtures``.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

PACKAGE = "sklearn_mlp_mdn"
# For each earlier module, the present module of each class that has left it, and
# after a colon any other name that it now has.
MOVED = {
    "_statistic": {"StatisticRegressor": "_compose.statistic"},
    "_transfer": {"Trunk": "_model.trunk"},
    "distributions._bounded": {
        "Bounded": "distributions._base:Truncated",
        "Clipped": "distributions._point_masses:WithPointMasses",
    },
    "distributions._rounded": {"Rounded": "distributions._base"},
    "metrics": {"_DistScorer": "metrics._scorer"},
}
# These still exist, and have `find` as their own ``__getattr__``.
PUBLIC = {"metrics"}


def find(module: str, name: str) -> type:
    """Return the class that a saved file means by this module and name."""
    if name not in MOVED[module]:
        raise AttributeError(f"module '{PACKAGE}.{module}' has no attribute {name!r}")
    present, _, other_name = MOVED[module][name].partition(":")
    return getattr(import_module(f"{PACKAGE}.{present}"), other_name or name)


def register() -> None:
    """Let the modules that are gone be imported, with no other import as yet."""
    for module in MOVED.keys() - PUBLIC:
        stand_in = ModuleType(f"{PACKAGE}.{module}")
        vars(stand_in)["__getattr__"] = partial(find, module)
        sys.modules[stand_in.__name__] = stand_in
