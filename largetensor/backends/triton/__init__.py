"""Triton: sending its kernels to a worker, and running them in its interpreter."""

import contextlib
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from largetensor.backends.triton import gpu
from largetensor.backends.triton.gpu.limits import need_of_a_gpu
from largetensor.backends.triton.sampling import Sampling
from largetensor.model.errors import UsageError
from largetensor.model.versions import require_supported


def require_installed() -> None:
    if "triton" not in sys.modules and not importlib.util.find_spec("triton"):
        raise UsageError(
            "device='interpreter' needs triton, which is not installed. Run `pip install triton`"
        )
    require_supported("triton")


@functools.cache
def start_interpreter() -> None:
    """For good, in a process that had TRITON_INTERPRET set before it imported Triton."""
    importlib.import_module("triton")
    require_supported("triton")  # only now is the version of a build without metadata known
    for part in ("releases", "patches"):
        importlib.import_module(f"{__name__}.{part}").install()
    gpu.install()


def reduce(value: Any) -> Any:
    """How to pickle a kernel, or None for anything else."""
    if not type(value).__module__.startswith(("triton.runtime.", f"{__name__}.kernels")):
        return None
    return importlib.import_module(f"{__name__}.pickling").reduce(value)


def script_writer() -> Any:
    """How a script writes Triton's objects, or None where there can be none."""
    return sys.modules.get("triton") and importlib.import_module(f"{__name__}.scripts")


def overriding() -> contextlib.AbstractContextManager[Any]:
    """While open, a library's replacements for PyTorch's own CUDA operators run."""
    return importlib.import_module(f"{__name__}.gpu.overrides").Overriding()


def sampled(fn: Callable[..., Any], sampling: Sampling) -> Callable[..., Any]:
    """The function, with its launches and heavy operators put off."""

    def call(*inputs: Any, **options: Any) -> Any:
        with importlib.import_module(f"{__name__}.launcher.watching").putting_off(sampling):
            try:
                return fn(*inputs, **options)
            except Exception as error:
                if need := need_of_a_gpu(error):
                    raise need from None
                raise

    return call
