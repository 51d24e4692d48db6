"""What the command gets in place of one of the package's functions, so that its calls are seen."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, Protocol, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
# `warnings` counts no frame whose file has these words in its name.
_UNCOUNTED_FILE = "<largetensor scan, hidden from warnings as importlib._bootstrap is>"


def uncounted(function: Function) -> Function:
    """So that a warning's `stacklevel` leads to the line that it would without the recorder."""
    function.__code__ = function.__code__.replace(co_filename=_UNCOUNTED_FILE)
    return function


class Observer(Protocol):
    def call(self, place: str, fn: Any, caller: Any, args: Any, kwargs: Any) -> Any: ...


def _is_compiling() -> bool:
    """torch.compile traces a stand-in like any Python code, and must meet only the original."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and compiler.is_dynamo_compiling()


class StandIn:
    """It has the original's attributes, class, hash and text, and is equal to it."""

    __slots__ = ("__weakref__", "_lt_observer", "_lt_original", "_lt_place")
    _lt_original: Any
    _lt_place: str  # as `pkgutil.resolve_name` reads it
    _lt_observer: Observer

    def __init__(self, original: Any, place: str, observer: Observer) -> None:
        object.__setattr__(self, "_lt_original", original)
        object.__setattr__(self, "_lt_place", place)
        object.__setattr__(self, "_lt_observer", observer)

    @uncounted
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if _is_compiling():
            return self._lt_original(*args, **kwargs)
        observer, caller = self._lt_observer, sys._getframe().f_back
        return observer.call(self._lt_place, self._lt_original, caller, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and hasattr(type(self._lt_original), "__get__")
        return MethodType(self, instance) if binds else self

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._lt_original, name)
        if name in _UFUNC_METHODS and callable(value):
            return StandIn(value, f"{self._lt_place}.{name}", self._lt_observer)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._lt_original, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._lt_original, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._lt_original == original_of(other))

    def __hash__(self) -> int:
        return hash(self._lt_original)

    def __repr__(self) -> str:
        return repr(self._lt_original)

    def __dir__(self) -> list[str]:
        return dir(self._lt_original)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pkgutil.resolve_name, (self._lt_place,)


def _passed_on(name: str) -> property:
    return property(lambda self: getattr(self._lt_original, name))


# Every class has these of its own, so `__getattr__` is not asked for them.
StandIn = type(  # type: ignore[misc,assignment]
    "StandIn",
    (StandIn,),
    {
        "__slots__": (),
        **{n: _passed_on(n) for n in ("__class__", "__doc__", "__module__", "__annotations__")},
    },
)


def original_of(value: Any) -> Any:
    return value._lt_original if type(value) is StandIn else value
