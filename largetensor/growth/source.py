"""The lines of a grown call, with their imports and their constants, to paste into a test."""

from __future__ import annotations

import base64
import contextlib
import pkgutil
import re
import sys
import textwrap
import zlib
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.case import name_of
from largetensor.engine.repro import arrays
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.namespace import Namespace
from largetensor.engine.worker.pickling import dumps_by_value
from largetensor.growth.example import Example
from largetensor.growth.lines import CheckLines
from largetensor.growth.recipe import Recipe

_WIDTH = 96
_LARGEST_PICKLE = 2**20
_IMPORTS = {
    "np": "import numpy as np",
    "lt": "import largetensor as lt",
    "closed_forms": "from largetensor.model import closed_forms",
}


class CheckSource(NamedTuple):
    imports: list[str]
    lines: list[str]
    definition: int = 0  # how many of them, at the start, define the function

    def __str__(self) -> str:
        return joined([self])


def joined(sources: Sequence[CheckSource]) -> str:
    imports = sorted({line for each in sources for line in each.imports}, key=_import_order)
    parts, defined = [imports], list[str]()
    for _, lines, count in sources:
        parts.append(lines[count:] if lines[:count] == defined else lines)
        defined = lines[:count]
    return "\n\n".join("\n".join(part) for part in parts) + "\n"


def _import_order(line: str) -> tuple[bool, bool, str]:
    return "largetensor" in line, line.startswith("from"), line


def _import_for(dotted: str) -> str:
    """Of the longest module that the name starts with."""
    parts = dotted.split(".")
    modules = (".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1))
    is_module = (name for name in modules if getattr(sys.modules.get(name), "__spec__", None))
    return f"import {next(is_module, parts[0])}"


def _resolves_to(dotted: str, value: Any) -> bool:
    if "<" in dotted or dotted.partition(".")[0] not in sys.modules.keys() - {"__main__"}:
        return False
    try:
        return bool(pkgutil.resolve_name(dotted) == value)
    except (ImportError, AttributeError, ValueError):
        return False


def _public_name(fn: Any) -> str:
    """The shortest dotted name by which it can be imported, or else nothing."""
    owner = getattr(fn, "__self__", None)
    if callable(owner) and (name := _public_name(owner)):
        return f"{name}.{name_of(fn)}"
    home = getattr(fn, "__module__", None) or getattr(
        getattr(fn, "__objclass__", fn), "__module__", ""
    )
    parts = (home or "numpy").split(".")
    names = [getattr(fn, "__qualname__", ""), getattr(fn, "__name__", "")]
    dotted = [f"{'.'.join(parts[: k + 1])}.{n}" for k in range(len(parts)) for n in names if n]
    dotted += [f"torch.nn.functional.{names[1]}", f"torch.Tensor.{names[1]}"]
    if type(fn).__module__ == "torch._ops":
        dotted.append(f"torch.ops.{fn}")
    dotted.sort(key=lambda name: "._" in name)
    return next((name for name in dotted if _resolves_to(name, fn)), "")


class _Constants:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.lines: list[str] = []

    def _pickled(self, value: Any) -> str:
        """Empty for what is too large to write down."""
        if len(data := dumps_by_value(value)) > _LARGEST_PICKLE:
            return ""
        self.imports |= {"import base64", "import pickle", "import zlib"}
        text = base64.b64encode(zlib.compress(data)).decode()
        lines = "".join(f'\n    "{line}"' for line in textwrap.wrap(text, _WIDTH - 8))
        return f"pickle.loads(zlib.decompress(base64.b64decode({lines}\n)))"

    def imported(self, dotted: str) -> str:
        """How to write it, once it is imported."""
        if (line := _import_for(dotted)) == "import numpy":
            return dotted.replace("numpy", "np", 1)
        self.imports.add(line)
        return dotted

    def _expression(self, value: Any) -> str:
        if callable(value) and (name := _public_name(value)):
            return self.imported(name)
        if type(value) is np.ndarray and value.size <= 2**11:
            with contextlib.suppress(NotPortable):
                if value.dtype.kind == "V" or value.dtype.name.startswith("float8"):
                    self.imports.add("import ml_dtypes")
                return arrays.literal(value)
        namespace = Namespace()
        with contextlib.suppress(NotPortable):
            if not isinstance(value, np.ndarray):
                text = namespace.to_source(value)
                self.imports |= namespace.imports - {"import sys", _IMPORTS["np"]}
                self.lines += [*namespace.functions[::-1], *namespace.assignments]
                return text
        return self._pickled(value)

    def define(self, name: str, value: Any) -> None:
        if not (text := self._expression(value)):
            self.lines.append(f"# `{name}` is the example's own {type(value).__name__}.")
        elif text != name:
            self.lines.append(f"{name} = {text}")


def _call(arguments: Iterable[str]) -> str:
    arguments = list(arguments)
    if len(line := f"lt.check({', '.join(arguments)})") <= _WIDTH:
        return line
    return "lt.check(\n" + "".join(f"    {each},\n" for each in arguments) + ")"


def source_of_check(
    example: Example, recipe: Recipe, name: str | None, comment: str
) -> CheckSource:
    """A function that cannot be imported is written out, unless it is in scope where it stands."""
    fn, constants = example.fn, _Constants()
    is_bound = not isinstance(getattr(fn, "__self__", None), type | type(sys) | None)
    is_object = not (hasattr(fn, "__name__") or hasattr(fn, "__qualname__"))
    function = (name if not (is_bound or is_object) else "") or _public_name(fn)
    if name and name.isidentifier():  # the caller defines it
        function = name
    elif function:
        function = constants.imported(function)
    else:
        function = name_of(fn) if name_of(fn).isidentifier() else "fn"
        function = function if isinstance(fn, FunctionType) else function.lower()
        constants.define(function, fn)
    definition = "\n".join([*constants.lines, ""]).split("\n") if constants.lines else []
    constants.lines = [f"# {comment}"]
    if example.parameters:
        constants.imports.add(f"import {example.backend}")
    modules = {line.split()[-1].partition(".")[0] for line in constants.imports}
    lines = CheckLines(example, recipe, function, avoided={"torch", "jax", "pickle", *modules})
    for own, value in lines.objects.items():
        constants.define(own, value)
    options = (f"{keyword}={text}" for keyword, text in lines.options.items())
    call = _call([*lines.arguments, *options])
    text = "\n".join([*definition, *constants.lines, *lines.statements, call])
    used = {line for module, line in _IMPORTS.items() if re.search(rf"\b{module}\.", text)}
    imports = sorted(used | constants.imports, key=_import_order)
    return CheckSource(imports, text.split("\n"), len(definition))
