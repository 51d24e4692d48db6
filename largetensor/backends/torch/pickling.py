"""How PyTorch's objects that cannot pickle themselves reach the worker."""

import operator
import pickle
import pkgutil
import re
import sys
from collections.abc import Iterator
from types import MethodType, ModuleType
from typing import Any

import cloudpickle
import torch

from largetensor.backends import triton
from largetensor.backends.capabilities.pickling import PicklingSupport
from largetensor.backends.pickle_by_name import by_import
from largetensor.backends.torch.compile import (
    compilation_of,
    kept_from_compiler,
    options_in_place,
    prepare_compiler,
)

_APPLY = torch.autograd.Function.apply.__func__  # which would go by value, with its globals


def _compiled(source: Any, options: dict[str, Any]) -> Any:
    prepare_compiler(options)
    return torch.compile(source, **options)


def _restore_and_compile(module: Any, saved: tuple[Any, dict[str, Any]]) -> None:
    state, options = saved
    module.__setstate__(state)
    prepare_compiler(options)
    module.compile(**options)


def _importable_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    by_value = {"__main__", "__mp_main__", *cloudpickle.list_registry_pickle_by_value()}
    for name, module in list(sys.modules.items()):
        if name not in by_value and issubclass(type(module), ModuleType):
            yield name, vars(module)


def _by_name(definition: Any) -> Any:
    """An operator is registered when its module is imported, and cannot be pickled otherwise."""
    for module, names in _importable_modules():
        for name, value in list(names.items()):
            if value is definition:
                return pkgutil.resolve_name, (f"{module}:{name}",)
    return None


def _operator(path: str, *registrars: Any) -> Any:
    """Unpickling the registrars has registered it."""
    return operator.attrgetter(path)(torch.ops)


def registrars_of(value: Any) -> list[Any]:
    """The definition or the modules that register `torch.ops.space.name`, or an overload of it."""
    packet = getattr(value, "overloadpacket", value)
    name = packet._qualified_op_name
    if definition := torch._library.custom_ops.OPDEFS.get(name):
        return [definition]
    overloads = (f"{name}.{each}".removesuffix(".default") for each in packet.overloads())
    files = re.findall(
        r"registered at (.+?\.py):", "".join(map(torch._C._dispatch_dump, overloads))
    )
    libraries = (sys.modules[k] for k, v in _importable_modules() if v.get("__file__") in files)
    # A compiled extension records no Python file, but its namespace is mostly its package.
    package = [sys.modules[k] for k, _ in _importable_modules() if k == name.partition("::")[0]]
    return [*package, *libraries]


class TorchPickling(PicklingSupport):
    def reduce(self, value: Any) -> Any:
        """A compiled function is sent as its source, and is compiled again with its options."""
        if value is torch._C._functions:  # `once_differentiable` uses it, and it has no import name
            return getattr, (torch._C, "_functions")
        if isinstance(value, MethodType) and value.__func__ is _APPLY:
            return getattr, (value.__self__, "apply")
        if isinstance(value, torch.library.CustomOpDef):
            return _by_name(value)
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _operator, (str(value), *registrars_of(value))
        if compilation := compilation_of(value):
            return _compiled, tuple(compilation)
        if (source := kept_from_compiler(value)) is not None:
            return by_import(value, source) or (torch.compiler.disable, (source,))
        if options := options_in_place(value):
            make, arguments, state, *_ = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return make, arguments, (state, options), None, None, _restore_and_compile
        return triton.reduce(value)
