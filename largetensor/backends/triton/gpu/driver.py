"""Triton's driver for the card, and its benchmarks."""

import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton.testing
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import driver

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.gpu.card import H100, TRITON_PROPERTIES
from largetensor.backends.triton.gpu.disguise import replace
from largetensor.backends.triton.gpu.runtime import DEVICE, giving


def _timed_once(
    fn: Callable[[], Any], *_: Any, quantiles: Sequence[float] | None = None, **__: Any
) -> Any:
    started = time.perf_counter()
    fn()
    milliseconds = 1000 * (time.perf_counter() - started)
    return [milliseconds] * len(quantiles) if quantiles and len(quantiles) > 1 else milliseconds


def _no_binaries(*_: Any, **__: Any) -> None:
    raise Unsupported(
        "a compiled Triton kernel needs a GPU. Without one, pass its launcher to "
        "lt.check(..., device='interpreter')"
    )


class _Driver(CudaDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        self.utils = types.SimpleNamespace(
            get_device_properties=lambda device: dict(TRITON_PROPERTIES), load_binary=_no_binaries
        )
        self.launcher_cls = _no_binaries

    is_active = staticmethod(giving(True))
    get_current_device = get_current_stream = giving(0)
    set_current_device = clear_cache = get_empty_cache_for_benchmark = giving(None)
    get_device_capability = giving((H100.major, H100.minor))
    get_current_target = giving(GPUTarget("cuda", 10 * H100.major + H100.minor, H100.warp_size))
    get_active_torch_device = giving(DEVICE)
    get_device_interface = giving(torch.cuda)
    get_benchmarker = giving(_timed_once)


def install() -> None:
    card = _Driver()
    for name in {"active", "default", "_active", "_default"} & vars(driver).keys():
        replace(driver, name, card)
    for name in ("do_bench", "do_bench_cudagraph"):
        replace(triton.testing, name, _timed_once)
