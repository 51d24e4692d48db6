"""Stand-ins for the compiled extensions that a library imports, but that a check may never call."""

import linecache
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.gpu.disguise import undoing


def _is_unconditional(name: str) -> bool:
    """Under a `try` or an `if`, the library has a way to do without it."""
    frame: Any = sys._getframe(2)
    while frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return line.startswith((f"import {name}", f"from {name} "))


class _Missing(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        is_wanted = name.endswith("_cuda") and _is_unconditional(name)
        return ModuleSpec(name, self) if is_wanted else None

    def exec_module(self, module: ModuleType) -> None:
        def function(name: str) -> Callable[..., None]:
            def call(*_: Any, **__: Any) -> None:
                raise Unsupported(
                    f"`{module.__name__}.{name}` is in a compiled extension, which needs a GPU"
                )

            if name.startswith("_"):
                raise AttributeError(name)
            return call

        vars(module)["__getattr__"] = function


def install() -> None:
    sys.meta_path.append(finder := _Missing())  # last, so that one that is installed is found
    undoing.callback(sys.meta_path.remove, finder)
