"""Shows an H100 to code that was written for CUDA, while its tensors stay on the host."""

import contextlib
import functools
import importlib
import os
from collections.abc import Iterator

from largetensor.backends.triton.gpu.disguise import undoing

_PARTS = ("runtime", "tensors", "autocast", "products", "operators", "driver", "extensions")


@functools.cache
def install() -> None:
    """In any process. Call it before importing a library that looks for a GPU."""
    for part in _PARTS:
        importlib.import_module(f"{__name__}.{part}").install()
    if "GEMS_VENDOR" not in os.environ:  # FlagGems would run nvidia-smi
        os.environ["GEMS_VENDOR"] = "nvidia"
        undoing.callback(os.environ.pop, "GEMS_VENDOR", None)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """While open. It stays if it was there before."""
    with contextlib.ExitStack() as afterwards:
        if not install.cache_info().currsize:
            afterwards.callback(install.cache_clear)
            afterwards.callback(undoing.close)
            install()
        yield
