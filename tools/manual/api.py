"""The page of the Python API, from signatures and docstrings.

Both are read from the source, since `inspect.signature` and `__doc__` vary with Python's version.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from typing import Any

import largetensor as lt
from largetensor.catalog import Entry, Trait
from largetensor.model.outcome import SizeKind, SizeOutcome

from .markdown import code, joined, notice, table

SECTIONS = {
    "Running checks": [
        "check",
        "check_example",
        "find_limit",
        "check_consistency",
        "assert_matches",
    ],
    "Tensors": ["virtual", "indices", "formula", "empty", "Virtual", "mocked_memory"],
    "Patterns": ["integers", "uniform", "mask", "constant"],
    "Sizes": ["N", "derived", "under"],
    "Options": ["Gradients", "Variant", "pretend_gpu"],
    "Exceptions and warnings": ["CheckFailed", "CheckSkipped", "UsageError", "WeakCheckWarning"],
    "Results": ["Outcome", "Verdict", "Limit"],
}
# An instance has no docstring of its own.
_N = "The length that a check chooses. See [virtual tensors](tensors.md#making-one)."
_COLUMNS = {"Args:": "Argument", "Attributes:": "Attribute", "Raises:": "Raises"}
_WIDEST_SIGNATURE = 100


def _paragraph(text: str) -> str:
    """One of a docstring in Google's style."""
    first, _, rest = text.partition("\n")
    if first.startswith(">>>"):
        return code(text, "pycon")
    if first == "Returns:":
        return "**Returns:** " + " ".join(rest.split())
    if first not in _COLUMNS:
        return text
    rows = []
    for item in re.split(r"\n(?=    \S)", rest):
        name, meaning = item.split(":", 1)
        rows.append([f"`{name.strip()}`", " ".join(meaning.split())])
    return table([_COLUMNS[first], "Meaning"], rows)


def _signature(name: str, function: ast.FunctionDef) -> str:
    returned = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    arguments = ast.unparse(function.args).replace("=", " = ")
    line = f"{name}({arguments}){returned}"
    if len(line) <= _WIDEST_SIGNATURE:
        return line
    each = re.split(r", (?=\*|\w+: )", arguments)
    return "\n".join([f"{name}(", *(f"    {argument}," for argument in each), f"){returned}"])


def _fields(definition: ast.ClassDef, source: str) -> str:
    """As they are written, since their comments describe them."""
    fields = [node for node in definition.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    if not fields:
        return ""
    lines, start = source.splitlines(), fields[0].lineno - 1
    while lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return code(
        "\n".join([f"class {definition.name}:", *lines[start : fields[-1].end_lineno]]), "py"
    )


def _methods(definition: ast.ClassDef) -> str:
    """The public ones that have a docstring."""
    rows = []
    for node in definition.body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            summary = (ast.get_docstring(node) or "").partition("\n\n")[0]
            if summary:
                rows.append([f"`{node.name}`", " ".join(summary.split())])
    return table(["Member", "Meaning"], rows) if rows else ""


def _described(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if value is lt.N:
        yield _N
        return
    source = inspect.getsource(value)
    definition = ast.parse(source).body[0]
    assert isinstance(definition, ast.FunctionDef | ast.ClassDef)
    if isinstance(definition, ast.FunctionDef):
        yield code(_signature(name, definition), "py")
    yield from map(_paragraph, (ast.get_docstring(definition) or "").split("\n\n"))
    if isinstance(definition, ast.ClassDef):
        yield _fields(definition, source)
        yield _methods(definition)


def page() -> str:
    blocks = ["# Python API", notice("This page is", "the docstrings")]
    for title, names in SECTIONS.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += _described(f"lt.{name}", getattr(lt, name))
    blocks += [*_described("SizeOutcome", SizeOutcome), *_described("SizeKind", SizeKind)]
    blocks += ["## Catalog entries", "These are in `largetensor.catalog`."]
    blocks += [*_described("Entry", Entry), *_described("Trait", Trait)]
    return joined(blocks)
