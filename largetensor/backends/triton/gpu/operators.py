"""An operator's Python kernel for CUDA also serves the host's tensors, ahead of one for the CPU."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from largetensor.backends.triton.gpu import overrides
from largetensor.backends.triton.gpu.disguise import replace

_ON_HOST = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}
_ON_GPU = {host: gpu for gpu, host in _ON_HOST.items()}


def _name(operator: Any) -> str:
    return (operator if isinstance(operator, str) else operator.name()).rpartition("::")[2]


def _entry(library: Any, operator: Any, key: str) -> str:
    """As `torch.library._impls` lists a kernel."""
    return f"{library.ns}/{_name(operator)}/{key}"


def _registering(register: Callable[..., None]) -> Callable[..., None]:
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key, known = dispatch_key or library.dispatch_key, torch.library._impls
        if key in _ON_GPU and _entry(library, op_name, _ON_GPU[key]) in known:
            return
        if key == "CUDA" and library.ns == "aten":
            if whole := overrides.record(library, f"aten::{_name(op_name)}", fn):
                register(library, op_name, whole, "CPU")
            return
        register(library, op_name, fn, dispatch_key, **options)
        if key in _ON_HOST:
            known.discard(_entry(library, op_name, _ON_HOST[key]))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that a kernel for the CPU is overridden
                register(library, op_name, fn, _ON_HOST[key], **options)

    return impl


def install() -> None:
    replace(torch.library.Library, "impl", _registering(torch.library.Library.impl))
