"""Sends every operator that a launcher calls, and every way out of PyTorch, to `Launcher`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from largetensor.backends.triton.gpu.overrides import replacement
from largetensor.backends.triton.launcher.operators import Launcher
from largetensor.backends.triton.sampling import Sampling, current_sampling

_ESCAPES = ("numpy", "tolist", "__array__", "__dlpack__")


def _is_in_python(func: Any) -> bool:
    """Of an operator: such a one is a launcher too, and can be watched from within."""
    prefix = f"{func.namespace}/{func.__name__.removesuffix('.default')}/"
    kinds = ("", "CPU", "CompositeExplicitAutograd")
    return func.namespace != "aten" and any(prefix + k in torch.library._impls for k in kinds)


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, sampling: Sampling) -> None:
        super().__init__()
        self._sampling = sampling

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or it would be imported, which takes seconds

    def __torch_dispatch__(self, func: Any, _: Any, inputs: Any = (), options: Any = None) -> Any:
        if call := replacement(func, inputs, options or {}):
            with _Escapes(self._sampling), self:
                return call()
        if _is_in_python(func):
            with _Escapes(self._sampling), self:
                on_cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return func.redispatch(on_cpu, *inputs, **options or {})
        return Launcher(self._sampling).call(func, inputs, options or {})


class _Escapes(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, sampling: Sampling) -> None:
        super().__init__()
        self._sampling = sampling

    def __torch_function__(self, func: Any, _: Any, inputs: Any = (), options: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_on_tensor = inputs and isinstance(inputs[0], torch.Tensor)
        if name == "data_ptr" and is_on_tensor and inputs[0].numel():
            self._sampling.buffer_of(inputs[0].untyped_storage())  # a kernel may get the number
        elif name in _ESCAPES and is_on_tensor:
            inputs = Launcher(self._sampling).computed(name, inputs[0]), *inputs[1:]
        return func(*inputs, **(options or {}))


@contextlib.contextmanager
def putting_off(sampling: Sampling) -> Iterator[None]:
    """While open, launches and heavy operators run only as far as their results are asked for."""
    token = current_sampling.set(sampling)
    try:
        with _Escapes(sampling), _Operators(sampling):
            yield
    finally:
        current_sampling.reset(token)
