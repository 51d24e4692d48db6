"""Which of a package's attributes are its functions and methods."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from largetensor.scan.recorder.start import is_within

_TEST_MODULES = ("test", "tests", "testing", "_testing", "conftest")
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


def is_test_module(name: str) -> bool:
    parts = name.split(".")
    is_named_so = parts[-1].startswith("test_") or parts[-1].endswith("_test")
    return is_named_so or any(part in _TEST_MODULES for part in parts)


def is_own_module(name: str, packages: Sequence[str]) -> bool:
    """The tests that a package ships are its callers, and no part of it."""
    for package in packages:
        if is_within(name, [package]):
            return name == package or not is_test_module(name[len(package) + 1 :])
    return False


def is_function_of(module: ModuleType, name: str, value: Any, packages: Sequence[str]) -> bool:
    """Of any kind, compiled ones too, but not one that the module has only imported for use."""
    kind = type(value)
    # A Triton kernel, a type hint and their like are subscripted.
    if not callable(value) or isinstance(value, type) or hasattr(kind, "__getitem__"):
        return False
    is_mutable = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    if kind.__module__.startswith(("unittest.mock", "typing")) or _is_torch(kind, "nn", "Module"):
        return False
    if is_mutable and is_own_module(str(kind.__module__), packages):
        return False  # its class's methods are watched
    home = getattr(value, "__module__", None)
    if not isinstance(home, str) or home == kind.__module__ or is_own_module(home, packages):
        return True
    if is_test_module(home) or home.partition(".")[0] in sys.stdlib_module_names:
        return False
    # An extension module is often installed beside its package, under a private name.
    return home.startswith("_") or name in vars(module).get("__all__", ())


def _is_torch(kind: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(f"torch.{module}"), name, None)
    return isinstance(base, type) and issubclass(kind, base)


def is_torch_module(kind: type) -> bool:
    return _is_torch(kind, "nn", "Module")


def methods_of(kind: type) -> dict[str, Any]:
    """The public ones that it defines, as they stand in the class."""
    if _is_torch(kind, "autograd", "Function"):  # its other methods are for autograd to call
        homes = (vars(base) for base in kind.__mro__)
        return {"apply": next(home["apply"] for home in homes if "apply" in home)}
    found = {}
    for name, member in vars(kind).items():
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        is_method = callable(function) and hasattr(type(member), "__get__")
        is_public = name == "__call__" or not name.startswith("_")
        if is_public and is_method and not hasattr(type(function), "__getitem__"):
            found[name] = member
    return found
