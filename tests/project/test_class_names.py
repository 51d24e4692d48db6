"""A class's name has one meaning in the whole package, so that a search for it finds one thing."""

import ast
from collections import defaultdict
from pathlib import Path

import largetensor

PACKAGE = Path(largetensor.__file__).parent
# One role, which each of these siblings implements.
SAME_ROLE = {"_Descendants": {"memory/linux.py", "memory/portable.py"}}


def shared_names(sources):
    homes = defaultdict(set)
    for path, source in sources.items():
        for node in ast.parse(source).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].add(path)
    return {name: paths for name, paths in homes.items() if len(paths) > 1}


def test_no_two_classes_share_a_name():
    paths = PACKAGE.rglob("*.py")
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in paths}
    assert shared_names(sources) == SAME_ROLE
