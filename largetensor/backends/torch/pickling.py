"""How PyTorch's objects that cannot pickle themselves reach the worker."""

import pickle
import pkgutil
import sys
from typing import Any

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


def _compiled(source: Any, options: dict[str, Any]) -> Any:
    prepare_compiler(options)
    return torch.compile(source, **options)


def _restore_and_compile(module: Any, saved: tuple[Any, dict[str, Any]]) -> None:
    state, options = saved
    module.__setstate__(state)
    prepare_compiler(options)
    module.compile(**options)


def _by_name(value: Any, fn: Any) -> Any:
    """An operator is registered when its module is imported, and cannot be pickled otherwise."""
    module = sys.modules.get(fn.__module__)
    if fn.__module__ == "__main__" or getattr(module, fn.__name__, None) is not value:
        return None
    return pkgutil.resolve_name, (f"{fn.__module__}:{fn.__name__}",)


class TorchPickling(PicklingSupport):
    def reduce(self, value: Any) -> Any:
        """A compiled function is sent as its source, and is compiled again with its options."""
        if value is torch._C._functions:  # `once_differentiable` uses it, and it has no import name
            return getattr, (torch._C, "_functions")
        if isinstance(value, torch.library.CustomOpDef):
            return _by_name(value, value._init_fn)
        if compilation := compilation_of(value):
            return _compiled, tuple(compilation)
        if (source := kept_from_compiler(value)) is not None:
            return by_import(value, source) or (torch.compiler.disable, (source,))
        if options := options_in_place(value):
            make, arguments, state, *_ = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            return make, arguments, (state, options), None, None, _restore_and_compile
        return triton.reduce(value)
