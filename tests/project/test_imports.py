"""No files import each other in a circle. Imports inside functions, and for types, count too."""

import ast
import graphlib
from pathlib import Path

import pytest

import largetensor

PACKAGE = Path(largetensor.__file__).parent


def imports_of(source, modules):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                found.add(member if member in modules else node.module)
    return found & set(modules)


def require_no_circle(sources):
    graph = {name: imports_of(source, sources) for name, source in sources.items()}
    graphlib.TopologicalSorter(graph).prepare()


def test_the_package_has_no_circle():
    sources = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        sources[name.removesuffix(".__init__")] = path.read_text("utf-8")
    require_no_circle(sources)


@pytest.mark.parametrize(
    "back",
    ["def f():\n    import p.a", "if TYPE_CHECKING:\n    from p.a import A", "from p import a"],
)
def test_a_late_import_closes_a_circle_too(back):
    with pytest.raises(graphlib.CycleError):
        require_no_circle({"p": "", "p.a": "from p.b import f", "p.b": back})
