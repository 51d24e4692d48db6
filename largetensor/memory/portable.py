"""`system.System` anywhere, from psutil. Memory is known only as the resident size."""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from largetensor.memory.cpus import usable_cpus as usable_cpus
from largetensor.memory.usage import Usage

_UNREADABLE = (psutil.Error, OSError)  # psutil passes on the errors that it has no class for
_sentries: list[subprocess.Popen[bytes]] = []


def usage(pid: int) -> Usage:
    with contextlib.suppress(*_UNREADABLE):
        resident = psutil.Process(pid).memory_info().rss
        return Usage(resident, 0, resident, 0, 0)
    return Usage(0, 0, 0, 0, 0)


def outside_frames(usage: Usage, frames: int) -> int:
    return max(0, usage.private - frames)


def proportional_usage(pid: int) -> int:
    with contextlib.suppress(*_UNREADABLE):
        return psutil.Process(pid).memory_full_info().uss
    return usage(pid).private


class _Descendants:
    def __init__(self, pid: int) -> None:
        self._pid = pid

    def now(self) -> list[int]:
        with contextlib.suppress(*_UNREADABLE):
            return [child.pid for child in psutil.Process(self._pid).children(recursive=True)]
        return []


def descendants(pid: int) -> _Descendants:
    return _Descendants(pid)


def program_name(pid: int) -> str:
    with contextlib.suppress(*_UNREADABLE):
        return psutil.Process(pid).name()
    return ""


def reset_peak(pid: int) -> bool:
    return False


def oom_kills() -> int:
    return 0


def prefer_as_oom_victim() -> None:
    """Only Linux lets a process volunteer."""


def return_free_memory() -> None:
    """Only glibc has to be told."""


def die_when_closed(descriptor: int) -> None:
    # A thread or a Python handler would wait for the kernel to return.
    _sentries.append(subprocess.Popen("read _; kill -9 0", shell=True, stdin=descriptor))


def die_with_parent() -> None:
    parent = psutil.Process(os.getppid())

    def watch() -> None:
        parent.wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def file_systems() -> dict[Path, str]:
    return {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}


def loaded_libraries() -> set[str]:
    if sys.platform == "darwin":  # where psutil lists no mappings
        loader = ctypes.CDLL(None)
        loader._dyld_get_image_name.restype = ctypes.c_char_p
        names = map(loader._dyld_get_image_name, range(loader._dyld_image_count()))
        paths = map(os.fsdecode, filter(None, names))
    else:
        paths = (each.path for each in psutil.Process().memory_maps())
    return set(filter(os.path.isfile, paths))
