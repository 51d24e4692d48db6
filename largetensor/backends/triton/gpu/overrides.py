"""PyTorch's own operators, which a library replaces for CUDA, as `flag_gems.use_gems()` does.

The replacements are not registered for the host, since they would then serve largetensor too.
A dispatch mode calls them, and only during the call under test.
"""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from largetensor.backends.triton.gpu.runtime import DEVICE
from largetensor.backends.triton.gpu.tensors import is_on_gpu
from largetensor.backends.triton.sampling import current_sampling

# By the operator's name, for each library that is alive.
_kernels: weakref.WeakKeyDictionary[Any, dict[str, Callable[..., Any]]]
_kernels = weakref.WeakKeyDictionary()
_running: set[str] = set()


def _overload(name: str) -> Any:
    operator, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, operator), overload or "default")


def record(library: Any, name: str, kernel: Callable[..., Any]) -> Callable[..., Any] | None:
    """It returns a kernel to register for the host, if a mode would not see the operator."""
    _kernels.setdefault(library, {})[name] = kernel
    with contextlib.suppress(AttributeError, RuntimeError):  # this PyTorch may lack the operator
        has = torch._C._dispatch_has_kernel_for_dispatch_key
        if has(name, "CompositeImplicitAutograd") and not has(name, "CPU"):
            return _overload(name).decompose
    return None


def replacement(
    func: Any, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[[], Any] | None:
    """The call of the library's kernel. One that calls its own operator gets PyTorch's."""
    if not _kernels or (name := func.name()) in _running:
        return None
    # A library that was destroyed has lost its `m`.
    found = [own[name] for library, own in _kernels.items() if library.m and name in own]
    tensors = [x for x in tree_leaves((inputs, options)) if isinstance(x, torch.Tensor)]
    is_made_here = options.get("device") in (None, torch.device("cpu"))
    if not found or not (any(map(is_on_gpu, tensors)) if tensors else is_made_here):
        return None
    placed = {"device": DEVICE} if is_made_here and options.get("device") else {}

    def call() -> Any:
        _running.add(name)
        try:
            return found[-1](*inputs, **{**options, **placed})
        finally:
            _running.remove(name)

    return call


class Overriding(TorchDispatchMode):  # type: ignore[misc]
    """For small calls. In a sampled one, the mode that watches the launcher does this."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would be imported, which takes seconds

    def __torch_dispatch__(self, func: Any, _: Any, inputs: Any = (), options: Any = None) -> Any:
        if not current_sampling.get() and (call := replacement(func, inputs, options or {})):
            with self:
                return call()
        return func(*inputs, **options or {})
