"""A results file that is whole at every moment, and costs little to keep up to date."""

import contextlib
import errno
import glob
import json
import os
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

from largetensor.report.files import hidden_beside
from largetensor.report.json_format import FORMAT, result_line, write_results
from largetensor.report.result import (
    Result,
)

# Up to this many results, the file is simply written again.
_FEW = 64
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


class _Copy:
    """One result a line. A new one goes at the end, and spaces go over the one that it replaces."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: dict[Hashable, Result] = {}
        self._spans: dict[Hashable, tuple[int, int]] = {}  # each with the place of its comma
        self._end = path.write_bytes(b'{"format": %d, "results": [' % FORMAT)

    def update(self, about: Mapping[str, Any], results: Mapping[Any, Result]) -> None:
        with self.path.open("r+b") as file:
            for key, result in results.items():
                if self._written.get(key) is result:
                    continue
                line = b"\n" + result_line(result).encode() + b" "
                file.seek(self._end - 1)
                file.write((b"," if self._spans else b"[") + line)
                if key in self._spans:
                    start, length = self._spans[key]
                    file.seek(start)
                    file.write(b" " * length)
                self._written[key], self._spans[key] = result, (self._end, len(line))
                self._end += len(line)
            file.seek(self._end)
            file.write(b'\n], "environment": %s}\n' % json.dumps(about).encode())
            file.truncate()
            os.fsync(file.fileno())


class LiveFile:
    """Two hidden copies take turns: the one that is not the file is edited, and then becomes it.

    So a kill or a full disk can only ever tear a copy that nobody reads.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._copies: list[_Copy] = []  # the one to edit is first
        self._can_link = True

    def _hidden(self, suffix: str) -> Path:
        return Path(f"{hidden_beside(self._path)}.{suffix}")

    def save(self, about: dict[str, Any], results: Mapping[Any, Result]) -> None:
        """A result that has changed must be a new object."""
        if len(results) <= _FEW or not self._can_link:
            write_results(self._path, about, list(results.values()))
            return
        if len(self._copies) < 2:
            self._copies.insert(0, _Copy(self._hidden("ab"[len(self._copies)])))
        self._copies[0].update(about, results)
        try:
            os.link(self._copies[0].path, self._hidden("new"))
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            self._can_link = False
            self._copies[0].path.replace(self._path)
            return
        self._hidden("new").replace(self._path)
        if len(self._copies) == 2:
            self._copies.reverse()

    def _leftovers(self) -> Iterator[Path]:
        """This run's hidden files, and those of runs that were killed."""
        prefix = hidden_beside(self._path).name.removesuffix(str(os.getpid()))
        for path in self._path.parent.glob(glob.escape(prefix) + "*"):
            pid, _, suffix = path.name.removeprefix(prefix).partition(".")
            is_ours = pid.isdecimal() and len(pid) < 9 and suffix in ("", "a", "b", "new")
            if is_ours and (int(pid) == os.getpid() or not psutil.pid_exists(int(pid))):
                yield path

    def tidy(self) -> None:
        self._copies.clear()
        for path in self._leftovers():
            with contextlib.suppress(OSError):
                path.unlink()
