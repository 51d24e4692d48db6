"""Compiles kernels.cu for a device, and launches what it has."""

import ctypes
import functools
from pathlib import Path
from typing import Any

from largetensor.memory.core import Unavailable
from largetensor.memory.cuda.driver import CudaError, Device, bindings

SOURCE = Path(__file__).with_suffix(".cu")
THREADS = 256


def compiled(source: str, capability: tuple[int, int]) -> bytes:
    """Machine code, since a driver cannot read the PTX of a newer NVRTC."""
    nvrtc = bindings("nvrtc")
    try:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    except RuntimeError as error:
        raise Unavailable(
            "GPU memory needs NVRTC, which was not found. Run `pip install 'cuda-bindings[all]'`"
        ) from error
    try:
        # Without fused multiply-adds, a tolerance's bound is the one that NumPy computes.
        options = [b"--gpu-architecture=sm_%d%d" % capability, b"--fmad=false"]
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
            log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise CudaError(f"NVRTC failed:\n{log[:-1].decode(errors='replace')}")
        image = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, image)
        return image
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.cache
def _module(device: Device) -> Any:
    return device.call("cuModuleLoadData", compiled(SOURCE.read_text(), device.capability))


@functools.cache
def _generated_module(device: Device, source: str) -> Any:
    return device.call("cuModuleLoadData", compiled(source, device.capability))


@functools.cache
def _function(device: Device, name: str, source: str) -> Any:
    module = _generated_module(device, source) if source else _module(device)
    return device.call("cuModuleGetFunction", module, name.encode())


def launch(
    device: Device, name: str, threads: int, rows: int, *arguments: int | float, source: str = ""
) -> None:
    """Every parameter of these kernels is 64 bits wide: a pointer, an integer or a double. They
    are those of kernels.cu, unless a `source` is given."""
    values = tuple(each if isinstance(each, float) else int(each) for each in arguments)
    types = tuple(ctypes.c_double if isinstance(e, float) else ctypes.c_longlong for e in values)
    shape = (-(-threads // THREADS), rows, 1, THREADS, 1, 1)
    device.call("cuLaunchKernel", _function(device, name, source), *shape, 0, 0, (values, types), 0)
