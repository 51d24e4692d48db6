"""How the portable core, which patches nothing, gets NumPy's allocations: by NumPy's own hook."""

import contextlib
import ctypes
import errno
import functools
import importlib
from collections.abc import Callable, Iterator
from ctypes import PYFUNCTYPE, c_char, c_void_p, py_object
from typing import Any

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


def may_have_caused(error: BaseException) -> bool:
    """Whether a system call met mocked memory. NumPy gives a short write no number."""
    return isinstance(error, OSError) and error.errno in (errno.EFAULT, None) and is_needed()


@functools.cache
def _guard_fromfile() -> None:
    """NumPy's own ignores a failed read, and returns the array unfilled."""
    fromfile = np.fromfile

    @functools.wraps(fromfile)
    def guarded(
        file: Any, dtype: Any = float, count: int = -1, sep: str = "", *more: Any, **options: Any
    ) -> Any:
        array = fromfile(file, dtype, count, sep, *more, **options)
        if (
            not sep
            and isinstance(array, np.ndarray)
            and core.library().lt_describe(array.ctypes.data, core.RegionInfo())
        ):
            raise OSError(errno.EFAULT, "portable mode cannot read a file into mocked memory")
        return array

    np.fromfile = guarded  # type: ignore[assignment]


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """For this thread. An array is freed by the handler that it came from, however late."""
    set_handler, handler = _setter_and_handler()
    _guard_fromfile()
    earlier = set_handler(handler)
    try:
        yield
    finally:
        set_handler(earlier)
