"""The modules of ``distributions`` import one another in one direction only."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from sklearn_mlp_mdn import distributions

PACKAGE = distributions.__name__


def imported(source, modules):
    """Yield the modules that are imported anywhere, in a function or a branch too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = ".".join(filter(None, [PACKAGE * (node.level == 1), node.module]))
            names = [f"{parent}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            if f"{name}.".startswith(f"{PACKAGE}."):
                first = name.removeprefix(PACKAGE).lstrip(".").partition(".")[0]
                yield first if first in modules else "__init__"


def in_order(sources):
    graph = {name: set(imported(text, sources)) for name, text in sources.items()}
    return list(TopologicalSorter(graph).static_order())


def test_the_imports_have_no_circle():
    files = Path(distributions.__file__).parent.glob("*.py")
    order = in_order({path.stem: path.read_text() for path in files})
    assert order.index("_primitives") < order.index("_base") < order.index("__init__")


@pytest.mark.parametrize(
    "source",
    [
        f"def f():\n    from {PACKAGE}._a import A",
        f"if TYPE_CHECKING:\n    import {PACKAGE}._a",
        "from . import _a",
        f"from {PACKAGE} import A",
    ],
)
def test_a_hidden_circle_is_found(source):
    sources = {"__init__": "from ._a import A", "_a": "from ._b import B", "_b": source}
    with pytest.raises(CycleError):
        in_order(sources)
