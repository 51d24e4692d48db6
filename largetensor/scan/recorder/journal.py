"""The folder that all of a command's processes record into.

Each call has a line of JSON in a file of its own, named by its signature, and its saved arguments
beside it. So processes need no lock, and one that is killed spoils nothing.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from typing import Any

CALL, ARGUMENTS, IMPORT_PATH = ".call", ".arguments", ".path"
# One byte of this file stands for a block of the folder, and appending needs no lock.
_TALLY, _BLOCK = "tally", 4096
LARGEST_RECORDING = 256 * 2**20


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]


def _is_standard_library(entry: str) -> bool:
    library = os.path.dirname(os.__file__)
    return entry == library or str(entry).endswith(("lib-dynload", "DLLs", ".zip"))


def absolute_entry(entry: str) -> str:
    """Of `sys.path`. An editable install may add one that is no path, but a key for its hook."""
    return os.path.abspath(entry) if os.path.exists(entry or os.curdir) else entry


class Journal:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._import_path: list[str] | None = None

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._folder, name + CALL))

    def used_bytes(self) -> int:
        try:
            return os.stat(os.path.join(self._folder, _TALLY)).st_size * _BLOCK
        except OSError:
            return 0

    def _write(self, name: str, data: bytes) -> None:
        """By descriptors, since a test may have replaced `open`."""
        path = os.path.join(self._folder, name)
        partial = f"{path}.{os.getpid()}"
        tally = os.path.join(self._folder, _TALLY)
        for target, content in ((tally, bytes(len(data) // _BLOCK + 1)), (partial, data)):
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
            descriptor = os.open(target, flags, 0o600)
            try:
                while content:
                    content = content[os.write(descriptor, content) :]
            finally:
                os.close(descriptor)
        os.replace(partial, path)

    def note_import(self) -> None:
        """The checks must find the package, and whatever else the command could import."""
        if sys.path != self._import_path:
            self._import_path = list(sys.path)
            with contextlib.suppress(OSError):
                entries = [absolute_entry(e) for e in sys.path if not _is_standard_library(e)]
                name = digest(entries) + IMPORT_PATH
                if not os.path.exists(os.path.join(self._folder, name)):
                    self._write(name, json.dumps(entries).encode())

    def add(self, name: str, call: dict[str, Any], arguments: bytes | None = None) -> None:
        if arguments is not None:
            self.note_import()
            self._write(name + ARGUMENTS, arguments)
        self._write(name + CALL, json.dumps(call).encode())
