"""A warm worker must not judge a kernel that has been rebuilt since it was loaded."""

import contextlib
import os
import stat
import sys
from typing import Any

from largetensor.memory.system import host


class LoadedCode:
    def __init__(self) -> None:
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self._modules: dict[str, Any] = {}  # as last recorded

    @staticmethod
    def _version(path: str) -> tuple[int, ...] | None:
        with contextlib.suppress(OSError):
            found = os.stat(path)
            if stat.S_ISREG(found.st_mode):  # a device's times change with its use
                return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return None

    def record(self) -> bool:
        """Says whether there are new modules."""
        paths: set[Any] = host().loaded_libraries()
        if has_imported := sys.modules != self._modules:
            self._modules = dict(sys.modules)
            paths |= {
                getattr(each, "__dict__", {}).get("__file__") for each in self._modules.values()
            }
        for path in paths - self._versions.keys():
            if isinstance(path, str):
                self._versions[path] = self._version(path)
        return has_imported

    def has_changed(self) -> bool:
        return any(self._version(path) != version for path, version in self._versions.items())
