"""Finds and loads the C core, and mirrors its structures."""

import ctypes
import enum
import functools
import os
import sys
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path

from largetensor.memory.budget import budget_for
from largetensor.memory.native import build
from largetensor.memory.system import is_portable
from largetensor.model.quantities import GIB

_MOST_FRAMES = 4 * GIB  # see pager.c
EXEC_PREFIX = "LARGETENSOR_EXEC_"
UNSEEN_FAULT = (
    "a fault never reached the pager. A thread that blocks SIGSEGV by a way that largetensor "
    "cannot see, or a handler put in front of the pager's, cannot use mocked memory"
)


class Unavailable(OSError):
    """This machine lacks what a case needs."""


class NoMockedMemory(Unavailable):
    """The core cannot be built, loaded or started."""


class StopReason(enum.IntEnum):
    """See core.h."""

    NONE, INCOMPRESSIBLE, THRASHING, SYSTEM = range(4)  # later ones name a call


def _counters(names: str) -> list[tuple[str, type]]:
    return [(name, c_int64) for name in names.split()]


class Status(ctypes.Structure):
    """See core.h."""

    _fields_ = (
        *_counters(
            "frame_bytes mapped_bytes huge_frames stored_bytes spilled_bytes mocked_bytes "
            "touched_bytes peak_touched_bytes faults paging_ns refused_bytes stop_reason "
            "stop_errno crash_access crash_address crash_base crash_size fatal_signal "
            "largest_allocation peak_mocked_bytes inherited_bytes frame_limit lap_base lap_size "
            "lap_reach aliased_bytes wanted_bytes stalls_on_reads gives_up_reads "
            "rows row_period gives_up_storing expects_no_room"
        ),
        ("stop_call", ctypes.c_char * 32),
    )


class RegionInfo(ctypes.Structure):
    _fields_ = _counters("base size written filler overrun")


class Footprint(ctypes.Structure):
    """See api.c."""

    _fields_ = _counters("unvisited_start unvisited_stop written_reach")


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
    "lt_add_tiling": (c_int, [c_void_p, c_int64]),
    "lt_form_of_tiles": (c_void_p, [c_int, c_int64, c_void_p, c_int64]),
    "lt_tiled_form": (c_void_p, [c_void_p, POINTER(c_int64), c_int]),
    "lt_read_tiles": (None, [c_void_p, c_void_p, c_void_p]),
    "lt_allocate": (c_void_p, [c_int64, c_void_p]),
    "lt_free": (None, [c_void_p]),
    "lt_describe": (c_bool, [c_void_p, POINTER(RegionInfo)]),
    "lt_footprint": (c_bool, [c_void_p, POINTER(Footprint)]),
    "lt_read": (c_bool, [c_void_p, c_int64, c_int64, c_int64, c_void_p]),
    "lt_gather": (c_bool, [c_void_p, c_int64, c_void_p, c_int64, c_int64, c_void_p]),
    "lt_render": (c_bool, [c_void_p, c_int64, c_void_p, c_int64]),
    "lt_stretch": (c_bool, [c_void_p, c_int64, POINTER(Stretch)]),
}


def _kind() -> str:
    return build.PORTABLE if is_portable() else build.LINUX


def cache_folder() -> Path:
    """Unlike machines may share a home folder."""
    import platform  # `largetensor exec` would wait for it at every launch

    machine = "-".join(filter(None, (sys.platform, platform.machine(), *platform.libc_ver())))
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "largetensor", machine).expanduser()


def library_path(kind: str = "") -> Path:
    """A checkout can shadow the installed package, so its library is looked for there too."""
    name = build.library_name(kind := kind or _kind())
    preloaded = Path(os.environ.get(EXEC_PREFIX + "LIBRARY", ""))
    if preloaded.name == name and preloaded.is_file():  # a process has room for one core
        return preloaded
    installed = (Path(entry, "largetensor", "memory", "native") for entry in sys.path)
    for folder in (build.SOURCES, *installed):
        if os.path.isfile(folder / name):
            return folder / name
    if not os.path.isfile(cached := cache_folder() / name):
        build.compile_library(kind, cached)
    return cached


def advice() -> str:
    if not build.kinds_here():
        return "Use WSL 2 or a Linux container, or the physical tier"
    compiler = (
        "run `xcode-select --install`" if sys.platform == "darwin" else "install gcc or clang"
    )
    return f"Install a wheel or {compiler}, or use the physical tier"


@functools.cache
def _loaded(kind: str) -> ctypes.CDLL | str:
    """Or why it cannot be, so that a compiler is tried only once."""
    if kind not in build.kinds_here():
        return f"the C core runs on Linux and macOS, and this is {sys.platform}"
    try:
        loaded = ctypes.CDLL(str(library_path(kind)))
    except (OSError, RuntimeError) as error:  # the latter where there is no home folder
        return f"the C core cannot be built or loaded: {error}"
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


def why_unavailable() -> str:
    """Why a process that starts now would have no mocked memory, if it would have none."""
    loaded = _loaded(_kind())
    return f"no mocked memory: {loaded}. {advice()}" if isinstance(loaded, str) else ""


@functools.cache
def library() -> ctypes.CDLL:
    """The first kind that this process uses is the one that it keeps."""
    if isinstance(loaded := _loaded(_kind()), str):
        raise NoMockedMemory(why_unavailable())
    return loaded


def status() -> Status:
    return library().lt_status().contents


def sufficient_budget(stopped: Status) -> str:
    """With which the pager would not have stopped where it did. Empty if there is none."""
    if stopped.stop_reason == StopReason.THRASHING and 0 < stopped.wanted_bytes < _MOST_FRAMES:
        return budget_for(stopped.wanted_bytes)
    return ""


def stop_message(stopped: Status) -> str:
    message: str = library().lt_stop_message(stopped.stop_reason).decode()
    if stopped.stop_call:
        return f"{stopped.stop_call.decode()}: {message}"
    return f"{message} ({os.strerror(stopped.stop_errno)})" if stopped.stop_errno else message
