"""Attributes that give the pretence to a user's code, and the truth to PyTorch and largetensor.

Patching them for everyone would send PyTorch itself looking for CUDA. A torch function mode would
not do either: it is off in other threads, in a backward pass and inside a custom operator.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

Audience = Callable[[str], bool]  # by the name of the module that asks

_INSIDERS = ("torch", "functorch", "largetensor")
# These only decide on their caller's behalf.
_DELEGATES = ("torch.amp.autocast_mode", "torch.cuda.amp.common", "torch.utils._triton")
# These keep tables of PyTorch's functions, by identity.
_TRACERS = ("torch._", "torch.jit", "torch.fx", "torch.overrides", "torch.utils._device")

undoing = contextlib.ExitStack()  # closing it takes every patch away


@functools.cache
def sees_gpu(module: str) -> bool:
    return module.partition(".")[0] not in _INSIDERS or module in _DELEGATES


@functools.cache
def may_name_gpu(module: str) -> bool:
    """PyTorch passes on the device that it is given, as `nn.Linear(device="cuda")` does."""
    return not module.startswith((*_TRACERS, "largetensor."))


def caller() -> str:
    """The module of the code that called the function that asks."""
    return str(sys._getframe(2).f_globals.get("__name__"))


class _ModuleAttribute:
    def __init__(self, name: str, pretence: Any, audience: Audience) -> None:
        self._name, self._pretence, self._audience = name, pretence, audience

    def __get__(self, module: ModuleType | None, _: type) -> Any:
        if module is None or self._audience(caller()):
            return self._pretence
        try:
            return vars(module)[self._name]
        except KeyError:
            raise AttributeError(self._name) from None

    def __set__(self, module: ModuleType, value: Any) -> None:
        if self._audience(caller()):  # as a test's monkeypatch does
            self._pretence = value
        else:
            vars(module)[self._name] = value


class _ClassAttribute:
    def __init__(self, truth: Any, pretence: Any, audience: Audience) -> None:
        self._truth, self._pretence, self._audience = truth, pretence, audience

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_shown = instance is not None and self._audience(caller())
        return (self._pretence if is_shown else self._truth).__get__(instance, owner)


def replace(owner: Any, name: str, value: Any) -> None:
    """For everyone."""
    if name in vars(owner):
        undoing.callback(setattr, owner, name, vars(owner)[name])
    else:
        undoing.callback(delattr, owner, name)
    setattr(owner, name, value)


def disguise_module(
    module: ModuleType, pretences: Mapping[str, Any], audience: Audience = sees_gpu
) -> None:
    """Names that this release of the module lacks stay missing."""
    attributes = {
        name: _ModuleAttribute(name, pretence, audience)
        for name, pretence in pretences.items()
        if name in vars(module)
    }
    undoing.callback(setattr, module, "__class__", type(module))
    module.__class__ = type("module", (type(module),), attributes)


def disguise_class(kind: type, pretences: Mapping[str, Any], audience: Audience = sees_gpu) -> None:
    """With methods and properties, for its instances."""
    for name, pretence in pretences.items():
        replace(kind, name, _ClassAttribute(inspect.getattr_static(kind, name), pretence, audience))
