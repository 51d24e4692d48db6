"""Finds and loads the C core, and mirrors its structures."""

import ctypes
import functools
import os
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

from largetensor.memory.native import build

EXEC_PREFIX = "LARGETENSOR_EXEC_"


class Unavailable(OSError):
    """This machine cannot run mocked memory."""


def _counters(names: str) -> list[tuple[str, type]]:
    return [(name, c_int64) for name in names.split()]


class Status(ctypes.Structure):
    """See core.h."""

    _fields_ = _counters(
        "frame_bytes mapped_bytes huge_frames stored_bytes spilled_bytes mocked_bytes "
        "touched_bytes peak_touched_bytes faults paging_ns refused_bytes stop_reason stop_errno "
        "crash_access crash_address crash_base crash_size largest_allocation "
        "peak_mocked_bytes inherited_bytes frame_limit"
    )


class RegionInfo(ctypes.Structure):
    _fields_ = _counters("base size written filler overrun")


class Stretch(ctypes.Structure):
    _fields_ = _counters("size period ramps")


_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "lt_status": (POINTER(Status), []),
    "lt_share_status": (c_int, [c_int]),
    "lt_stop_message": (c_char_p, [c_int]),
    "lt_watch_crashes": (c_int, []),
    "lt_start": (c_int, []),
    "lt_set_spill": (None, [c_char_p, c_int64]),
    "lt_configure": (None, [c_int64, c_int64, c_int64]),
    "lt_trim": (None, []),
    "lt_form_of_bytes": (c_void_p, [c_void_p, c_int64]),
    "lt_form_of_pieces": (c_void_p, [c_void_p, c_int64, c_int64]),
    "lt_form_release": (None, [c_void_p]),
    "lt_allocate": (c_void_p, [c_int64, c_void_p]),
    "lt_free": (None, [c_void_p]),
    "lt_describe": (c_bool, [c_void_p, POINTER(RegionInfo)]),
    "lt_read": (c_bool, [c_void_p, c_int64, c_int64, c_int64, c_void_p]),
    "lt_stretch": (c_bool, [c_void_p, c_int64, POINTER(Stretch)]),
}


def library_path() -> Path:
    """A checkout can shadow the installed package, so its library is looked for there too."""
    name = build.library_name()
    preloaded = Path(os.environ.get(EXEC_PREFIX + "LIBRARY", ""))
    if preloaded.name == name and preloaded.is_file():  # a process has room for one core
        return preloaded
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "largetensor").expanduser()
    installed = (Path(entry, "largetensor", "memory", "native") for entry in sys.path)
    for folder in (build.SOURCES, *installed, cache):
        if os.path.isfile(folder / name):
            return folder / name
    build.compile_library(cache / name)
    return cache / name


@functools.cache
def library() -> ctypes.CDLL:
    if sys.platform != "linux":
        raise Unavailable(f"mocked memory needs Linux, and this is {sys.platform}")
    try:
        loaded = ctypes.CDLL(str(library_path()))
    except OSError as error:
        raise Unavailable(f"the C core is missing: {error}. Install gcc or clang") from error
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def status() -> Status:
    return library().lt_status().contents


def stop_message(stopped: Status) -> str:
    message: str = library().lt_stop_message(stopped.stop_reason).decode()
    return f"{message} ({os.strerror(stopped.stop_errno)})" if stopped.stop_errno else message
