"""How the portable core, which patches nothing, gets NumPy's allocations: by NumPy's own hook."""

import contextlib
import ctypes
import functools
import importlib
from collections.abc import Callable, Iterator
from ctypes import PYFUNCTYPE, c_char, c_void_p, py_object

import numpy as np

from largetensor.memory import core

_SET_HANDLER = 304  # PyDataMem_SetHandler's place in NumPy's C API, since 1.22


@functools.cache
def _setter_and_handler() -> tuple[Callable[[object], object], object]:
    python, library = ctypes.pythonapi, core.library()
    opened = PYFUNCTYPE(c_void_p, py_object, c_void_p)(("PyCapsule_GetPointer", python))
    capsule = PYFUNCTYPE(py_object, c_void_p, c_void_p, c_void_p)(("PyCapsule_New", python))
    home = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    table = opened(importlib.import_module(f"{home}._multiarray_umath")._ARRAY_API, None)
    setter = PYFUNCTYPE(py_object, py_object)(
        ctypes.cast(table, ctypes.POINTER(c_void_p))[_SET_HANDLER]
    )
    handler, name = (
        ctypes.addressof(c_char.in_dll(library, symbol))
        for symbol in ("lt_numpy_handler", "lt_numpy_capsule_name")
    )
    return setter, capsule(handler, name, None)


def is_needed() -> bool:
    return hasattr(core.library(), "lt_numpy_handler")


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """For this thread. An array is freed by the handler that it came from, however late."""
    set_handler, handler = _setter_and_handler()
    earlier = set_handler(handler)
    try:
        yield
    finally:
        set_handler(earlier)
