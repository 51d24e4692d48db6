"""Tensors that say that they are on the GPU, and are made on the host when asked for there.

Every tensor passes for the GPU's, except one that was expressly put on the CPU.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from largetensor.backends.triton.gpu.disguise import (
    caller,
    disguise_class,
    disguise_module,
    may_name_gpu,
    replace,
    sees_gpu,
)
from largetensor.backends.triton.gpu.runtime import DEVICE, giving

_ON_CPU = "_largetensor_is_on_cpu"
_OTHER_FACTORIES = ("normal", "from_dlpack", "load", "sparse_csr_tensor", "hamming_window")


def _kind(device: Any) -> str:
    """Empty for what names no device, such as a dtype."""
    if isinstance(device, str | torch.device):
        return str(device).partition(":")[0]
    return "cuda" if type(device) is int else ""


def _real(device: Any) -> Any:
    return "cpu" if _kind(device) == "cuda" else device


def is_on_gpu(tensor: Any) -> bool:
    return tensor.is_cpu and _ON_CPU not in vars(tensor)


def _marked(tensor: Any) -> Any:
    vars(tensor)[_ON_CPU] = True
    return tensor


def _made(make: Callable[..., Any], inputs: Any, options: dict[str, Any], asker: str) -> Any:
    kind = _kind(options.get("device"))
    for name in {"device", "map_location"} & options.keys():
        options[name] = _real(options[name])
    if "pin_memory" in options:
        options["pin_memory"] = False
    made = make(*inputs, **options)
    is_new = isinstance(made, torch.Tensor) and not any(made is each for each in inputs)
    return _marked(made) if kind == "cpu" and is_new and sees_gpu(asker) else made


class _Factory:
    """Equal to the function that it wraps, as `__torch_function__` looks that up in tables."""

    def __init__(self, name: str) -> None:
        self._name, self._make = name, getattr(torch, name)
        functools.update_wrapper(self, self._make)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return _made(self._make, inputs, options, caller())

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._make

    def __hash__(self) -> int:
        return hash(self._make)

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"torch:{self._name}",)


def _factory_method(name: str) -> Callable[..., Any]:
    make = getattr(torch.Tensor, name)
    return lambda *inputs, **options: _made(make, inputs, options, caller())


def _moved(tensor: Any, inputs: Any, options: dict[str, Any], asker: str) -> Any:
    """Between the CPU and the GPU it is a copy, so that a write to one spares the other."""
    kind = _kind(inputs[0] if inputs else options.get("device"))
    if "device" in options:
        options["device"] = _real(options["device"])
    moved = torch.Tensor.to(tensor, *map(_real, inputs[:1]), *inputs[1:], **options)
    if kind == "cpu" and sees_gpu(asker):
        return _marked(moved.clone() if moved is tensor and is_on_gpu(tensor) else moved)
    return moved.clone() if kind == "cuda" and _ON_CPU in vars(moved) else moved


def _to(tensor: Any, *inputs: Any, **options: Any) -> Any:
    return _moved(tensor, inputs, options, caller())


def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return _moved(tensor, ("cuda",), options, caller())


def _cpu(tensor: Any, **options: Any) -> Any:
    return _moved(tensor, ("cpu",), options, caller())


def _type(tensor: Any, dtype: Any = None, *inputs: Any, **options: Any) -> Any:
    if dtype is None:
        return tensor.type().replace("torch.", "torch.cuda." if is_on_gpu(tensor) else "torch.")
    name = dtype.replace("torch.cuda.", "torch.") if isinstance(dtype, str) else dtype
    return tensor.type(name, *inputs, **options)


class _AnyGenerator(type):
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch.Generator(_real(device))

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Generator)


def _with_real_default(start: Callable[..., None]) -> Callable[..., None]:
    return lambda context, device: start(context, _real(device))


def install() -> None:
    names = {each.__name__ for each in _device_constructors()} | {*_OTHER_FACTORIES}
    names |= {name for name in vars(torch) if name.endswith(("_like", "_window"))}
    factories = {name: _Factory(name) for name in names if name in vars(torch)}
    disguise_module(torch, factories, may_name_gpu)
    disguise_module(torch, {"Generator": _AnyGenerator("Generator", (), {})})
    methods = {name: _factory_method(name) for name in dir(torch.Tensor) if name.startswith("new_")}
    moves = {"to": _to, "cuda": _cuda, "pin_memory": lambda tensor, device=None: tensor}
    disguise_class(torch.Tensor, methods | moves, may_name_gpu)
    appearance = {
        "device": property(lambda x: DEVICE if is_on_gpu(x) else x.device),
        "is_cuda": property(lambda x: is_on_gpu(x) or x.is_cuda),
        "is_cpu": property(lambda x: x.is_cpu and not is_on_gpu(x)),
        "get_device": lambda x: 0 if is_on_gpu(x) else x.get_device(),
        "record_stream": giving(None),
        "cpu": _cpu,
        "type": _type,
    }
    disguise_class(torch.Tensor, appearance)
    replace(DeviceContext, "__init__", _with_real_default(DeviceContext.__init__))
